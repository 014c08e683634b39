"""The user's projects, which are stored as assistants."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event as CancelFlag

from PySide6.QtCore import QObject, Signal

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import StoreError, TokenglassError
from tokenglass.core.messages import (
    Document,
    Picture,
    check_size,
    latest_versions,
    only_documents,
)
from tokenglass.store.records import Assistant, Chat, short_name
from tokenglass.store.setups import Setup
from tokenglass.ui.state.attaching import Outcome, read_all
from tokenglass.ui.state.chats import Chats
from tokenglass.ui.state.decoding import DecodingState
from tokenglass.ui.state.encodings import Encodings
from tokenglass.ui.state.notices import Notices
from tokenglass.ui.state.relay import Relay
from tokenglass.ui.state.tasks import Tasks


class Assistants(QObject):
    changed = Signal()
    started = Signal()

    def __init__(
        self,
        chats: Chats,
        decoding: DecodingState,
        encodings: Encodings,
        tasks: Tasks,
        notices: Notices,
        parent: QObject,
    ) -> None:
        super().__init__(parent)
        self._chats = chats
        self._decoding = decoding
        self._encodings = encodings
        self._tasks = tasks
        self._notices = notices
        relay = Relay(self)
        chats.session.projects.on_files_read = lambda *read: relay.send(self._keep_files, read)
        chats.reloaded.connect(self._read_again)

    @property
    def all(self) -> list[Assistant]:
        return sorted(self._by_id.values(), key=lambda each: each.name.casefold())

    def named(self, name: str) -> Assistant:
        """Return the project of a folder of chats, or a draft of one."""
        return next((each for each in self.all if each.name == name), Assistant(name=name))

    def from_chat(self) -> Assistant:
        """Draft one that works as the chat on show does."""
        chat = self._chats.session.chat
        attached = [each for message in chat.branch() for each in message.attachments]
        attached += chat.draft_attachments
        attachments = tuple(attached[place] for place in latest_versions(attached))
        setup = Setup(
            model=chat.setup.model,
            decoding=self._decoding.value,
            json_schema=chat.setup.json_schema,
            tools_off=chat.setup.tools_off,
            tool_sources=chat.setup.tool_sources,
            links=tuple(dict.fromkeys(filter(None, map(link_of, only_documents(attachments))))),
        )
        return Assistant(system_prompt=chat.system_prompt, setup=setup, attachments=attachments)

    def save(self, assistant: Assistant) -> None:
        """Raise TokenglassError, and change nothing, if it is not valid."""
        if not assistant.name:
            raise TokenglassError("Give the project a name.")
        if any(each.name == assistant.name and each.id != assistant.id for each in self.all):
            raise TokenglassError(f"There is already a project named {assistant.name}.")
        check_size(_pictures_of(assistant))  # each link's files were counted as they were read
        old = self._by_id.get(assistant.id)
        with self._chats.changing() as session:
            session.projects.put(assistant)
            self._write(assistant)
            if old:
                self._follow_edit(old, assistant)
        self.changed.emit()

    def rename_folder(self, folder: str, name: str) -> None:
        """Rename a folder of chats, and any project that it is."""
        project = self.named(folder)
        try:
            if project.id in self._by_id:
                self.save(replace(project, name=short_name(name)))
                return
        except TokenglassError as error:
            self._notices.report_mistake(str(error))
            return
        with self._chats.changing() as session:
            session.move(session.ids_in(folder), name)

    def delete(self, assistant: Assistant) -> None:
        """Delete it for good. The new chat loses what it took from it; begun chats keep theirs."""
        with self._chats.changing() as session:
            session.autosave.note_write(
                lambda store: store.delete_assistant(assistant.id), deletes=True
            )
            if session.new_chat.setup.assistant == assistant.name:
                self._set_up(session.new_chat, None)
            session.projects.remove(assistant)
        self.changed.emit()

    def start(self, assistant: Assistant | None) -> None:
        """Show a blank chat in this project, or in none. What was typed in it stays."""
        with self._chats.changing() as session:
            if session.chat.messages:
                session.open(None)
            self._set_up(session.chat, assistant)
        self.started.emit()

    def read_files(
        self, paths: list[Path], done: Callable[[Outcome], object], progressed: ProgressCallback
    ) -> CancelFlag:
        """Read them on a thread. If that is cancelled, `done` gets an empty outcome."""
        return self._tasks.start(
            partial(read_all, paths, self._encodings),
            done,
            lambda problem: done(Outcome.failure(problem)),
            progressed,
        )

    def _write(self, assistant: Assistant) -> None:
        autosave = self._chats.session.autosave
        autosave.note_write(lambda store: store.save_assistant(assistant))
        autosave.note_removed_file()  # if it was edited

    def _follow_edit(self, old: Assistant, new: Assistant) -> None:
        session = self._chats.session
        if old.system_prompt != new.system_prompt:
            session.replace_system_prompt(old.name, old.system_prompt, new.system_prompt)
        if old.name != new.name:
            session.move(session.ids_in(old.name), new.name)
        for chat in (session.new_chat, *session.temporary.values()):
            if chat.setup.assistant == old.name:
                chat.setup = chat.setup.changed(assistant=new.name)
                if chat.system_prompt == old.system_prompt:
                    chat.system_prompt = new.system_prompt

    def _keep_files(self, read: tuple[Assistant, list[Document]]) -> None:
        """Store what a project's files now hold, so that they aren't read again after a restart."""
        before, documents = read
        project = self._by_id.get(before.id)
        if project and project.setup is before.setup:  # it has not been edited meanwhile
            project = replace(project, attachments=(*_pictures_of(project), *documents))
            self._by_id[project.id] = project
            self._write(project)
            self.changed.emit()

    def _set_up(self, chat: Chat, assistant: Assistant | None) -> None:
        before = (each for each in self.all if each.name == chat.setup.assistant)
        brought = {each for old in before for each in _pictures_of(old)}
        own = [each for each in chat.draft_attachments if each not in brought]
        if assistant:
            chat.system_prompt = assistant.system_prompt
            chat.setup = assistant.setup.changed(assistant=assistant.name, links=())
            chat.draft_attachments = [*dict.fromkeys([*_pictures_of(assistant), *own])]
        else:
            chat.system_prompt = self._chats.session.usual_system_prompt
            chat.setup = Setup()
            chat.draft_attachments = own

    @property
    def _by_id(self) -> dict[str, Assistant]:
        try:
            return self._chats.session.projects.by_id
        except StoreError as error:
            self._notices.report_mistake(str(error))
            return {}

    def _read_again(self) -> None:
        with suppress(StoreError):  # saving reports it
            if self._chats.session.projects.read_again_if_changed():
                self.changed.emit()


def link_of(document: Document) -> str:
    """Return the path of the file or folder that was attached; empty if that isn't known."""
    depth = document.name.count("/")
    return str(Path(document.path).parents[depth - 1]) if depth and document.path else document.path


def _pictures_of(project: Assistant) -> list[Picture]:
    return [each for each in project.attachments if isinstance(each, Picture)]
