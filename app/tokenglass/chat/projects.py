"""Projects: a folder of chats, with the instructions and files that they share.

A project is stored as an `Assistant`. It belongs to the folder of chats that has its name.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from tokenglass.core.messages import Document, only_documents
from tokenglass.store.database import ChatStore
from tokenglass.store.records import Assistant, Chat

if TYPE_CHECKING:
    from tokenglass.documents.linked import LinkedFiles


class Projects:
    def __init__(self, store: ChatStore) -> None:
        self._store = store
        self._read: dict[str, Assistant] | None = None
        self._files: dict[str, LinkedFiles] = {}  # by a project's id
        # It is called on any thread, when a project's files have been read anew.
        self.on_files_read: Callable[[Assistant, list[Document]], object] = lambda *_: None

    @property
    def by_id(self) -> dict[str, Assistant]:
        """All projects. Raise StoreError if they can't be read."""
        if self._read is None:
            self._read = {each.id: each for each in self._store.assistants()}
        return self._read

    def named(self, name: str) -> Assistant | None:
        return next((p for p in self.by_id.values() if p.name == name), None) if name else None

    def of(self, chat: Chat) -> Assistant | None:
        """Find a chat's project: by its folder, or by its setup if it is empty or temporary."""
        is_unfiled = chat.temporary or not chat.messages
        return self.named(chat.folder or chat.setup.assistant * is_unfiled)

    def instructions_for(self, chat: Chat) -> str:
        """Return the project's instructions, unless the chat's system prompt has them already."""
        project = self.of(chat)
        if not project or project.name == chat.setup.assistant:
            return ""
        return "" if project.system_prompt in chat.system_prompt else project.system_prompt

    def files_of(self, chat: Chat) -> "LinkedFiles | None":
        project = self.of(chat)
        known = only_documents(project.attachments) if project else []
        if not (project and (project.setup.links or known)):
            return None
        from tokenglass.documents.linked import LinkedFiles

        if project.id not in self._files:
            on_change = partial(self.on_files_read, project)
            self._files[project.id] = LinkedFiles(project.setup.links, known, on_change)
        return self._files[project.id]

    def put(self, project: Assistant) -> None:
        self.by_id[project.id] = project
        self._files.pop(project.id, None)

    def remove(self, project: Assistant) -> None:
        self.by_id.pop(project.id, None)
        self._files.pop(project.id, None)

    def read_again_if_changed(self) -> bool:
        """Take in those that an import or a recovery has added."""
        if self._read is None or self._store.assistant_ids() == self._read.keys():
            return False
        self._read = None
        self._files.clear()  # they would report to projects that are no longer these
        return True
