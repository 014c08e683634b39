"""The user's assistants: what a new chat can begin with."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Event as CancelFlag

from PySide6.QtCore import QObject, Signal

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import StoreError, TokenglassError
from tokenglass.core.messages import check_size
from tokenglass.store.records import Assistant, Chat
from tokenglass.store.setups import Setup
from tokenglass.ui.state.attaching import Outcome, read_all
from tokenglass.ui.state.chats import Chats
from tokenglass.ui.state.decoding import DecodingState
from tokenglass.ui.state.encodings import Encodings
from tokenglass.ui.state.notices import Notices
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
        self._read: dict[str, Assistant] | None = None
        chats.reloaded.connect(self._read_again)

    @property
    def all(self) -> list[Assistant]:
        return sorted(self._by_id.values(), key=lambda each: each.name.casefold())

    def from_chat(self) -> Assistant:
        """Draft one that works as the chat on show does."""
        chat = self._chats.session.chat
        attached = (each for message in chat.branch() for each in message.attachments)
        setup = Setup(
            model=chat.setup.model,
            decoding=self._decoding.value,
            json_schema=chat.setup.json_schema,
            use_tools=chat.setup.use_tools,
            tool_sources=chat.setup.tool_sources,
        )
        attachments = tuple(dict.fromkeys([*attached, *chat.draft_attachments]))
        return Assistant(system_prompt=chat.system_prompt, setup=setup, attachments=attachments)

    def save(self, assistant: Assistant) -> None:
        """Raise TokenglassError, and change nothing, if it is not valid."""
        if not assistant.name:
            raise TokenglassError("Give the assistant a name.")
        if any(each.name == assistant.name and each.id != assistant.id for each in self.all):
            raise TokenglassError(f"There is already an assistant named {assistant.name}.")
        check_size(assistant.attachments)
        self._by_id[assistant.id] = assistant
        with self._chats.changing() as session:
            session.autosave.note_write(lambda store: store.save_assistant(assistant))
            session.autosave.note_removed_file()  # if it was edited
        self.changed.emit()

    def delete(self, assistant: Assistant) -> None:
        """Delete it for good. The new chat loses what it took from it; begun chats keep theirs."""
        with self._chats.changing() as session:
            session.autosave.note_write(
                lambda store: store.delete_assistant(assistant.id), deletes=True
            )
            if session.new_chat.setup.assistant == assistant.name:
                self._set_up(session.new_chat, None)
            self._by_id.pop(assistant.id, None)
        self.changed.emit()

    def start(self, assistant: Assistant | None) -> None:
        """Show a blank chat with this assistant, or with none. What was typed in it stays."""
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

    def _set_up(self, chat: Chat, assistant: Assistant | None) -> None:
        before = (each for each in self.all if each.name == chat.setup.assistant)
        brought = [each for old in before for each in old.attachments]
        own = [each for each in chat.draft_attachments if each not in brought]
        if assistant:
            chat.system_prompt = assistant.system_prompt
            chat.setup = assistant.setup.changed(assistant=assistant.name)
            chat.draft_attachments = [*dict.fromkeys([*assistant.attachments, *own])]
        else:
            chat.system_prompt = self._chats.session.usual_system_prompt
            chat.setup = Setup()
            chat.draft_attachments = own

    @property
    def _by_id(self) -> dict[str, Assistant]:
        if self._read is None:
            try:
                self._read = {each.id: each for each in self._chats.store.assistants()}
            except StoreError as error:
                self._notices.report_mistake(str(error))
                return {}
        return self._read

    def _read_again(self) -> None:
        with suppress(StoreError):  # saving reports it
            if self._read is not None and self._chats.store.assistant_ids() != self._read.keys():
                self._read = None
                self.changed.emit()
