"""The message that is being written, with its files."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event as CancelFlag

from PySide6.QtCore import QBuffer, QObject, Qt, Signal
from PySide6.QtGui import QImage, QImageWriter

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import TokenglassError
from tokenglass.core.events import ModelInfo
from tokenglass.core.messages import (
    Attachment,
    Document,
    Picture,
    check_size,
    documents_in,
    latest_versions,
    only_documents,
)
from tokenglass.core.pictures import read_picture
from tokenglass.store.records import Chat
from tokenglass.ui.state.attaching import Outcome, read_all, read_pictures
from tokenglass.ui.state.chats import Chats
from tokenglass.ui.state.conversation import Conversation
from tokenglass.ui.state.decoding import DecodingState
from tokenglass.ui.state.encodings import Encodings
from tokenglass.ui.state.notices import Notices
from tokenglass.ui.state.tasks import Tasks

Reading = Callable[[ProgressCallback, CancelFlag], Outcome]
NOT_SENT = "The message was not sent, since it or the chat changed while its pictures were read."


class Draft(QObject):
    changed = Signal()
    typed = Signal()
    model_changed = Signal()
    counted = Signal(object, int)  # some files, and their tokens
    progressed = Signal(object)  # in reading files; None at the end
    overflowed = Signal(object)  # with an Outcome that has too much to tell for the banner

    def __init__(
        self,
        chats: Chats,
        conversation: Conversation,
        decoding: DecodingState,
        encodings: Encodings,
        tasks: Tasks,
        notices: Notices,
        parent: QObject,
    ) -> None:
        super().__init__(parent)
        self._chats = chats
        self._conversation = conversation
        self._decoding = decoding
        self._encodings = encodings
        self._tasks = tasks
        self._notices = notices
        self._readings: set[CancelFlag] = set()
        self._queued_in: Chat | None = None
        conversation.changed.connect(self.changed)
        conversation.changed.connect(self._send_if_queued, Qt.ConnectionType.QueuedConnection)
        conversation.pictures_unseen.connect(self._send_pictures_as_text)
        decoding.model_changed.connect(self.model_changed)

    @property
    def text(self) -> str:
        return self._conversation.chat.draft

    @property
    def assistant(self) -> str:
        chat = self._conversation.chat
        project = self._chats.session.projects.of(chat)
        return project.name if project else chat.setup.assistant

    @property
    def has_documents(self) -> bool:
        """Whether the chat has any to ask about."""
        chat = self._conversation.chat
        project = self._chats.session.projects.of(chat)
        is_linked = project and (project.setup.links or only_documents(project.attachments))
        return bool(is_linked or self.files or documents_in(chat.branch()))

    @property
    def read_all(self) -> bool:
        return self._conversation.chat.setup.read_all

    def set_read_all(self, is_on: bool) -> None:
        with self._chats.changing() as session:
            session.set_up(session.chat, read_all=is_on)

    @property
    def files(self) -> list[Document]:
        return only_documents(self.attachments)

    @property
    def pictures(self) -> list[Picture]:
        return [each for each in self.attachments if isinstance(each, Picture)]

    @property
    def attachments(self) -> list[Attachment]:
        return self._conversation.chat.draft_attachments

    @property
    def reading(self) -> bool:
        return bool(self._readings)

    @property
    def model(self) -> ModelInfo | None:
        return self._conversation.model

    @property
    def waits_for_reply(self) -> bool:
        return self._conversation.pending is not None

    @property
    def thinking(self) -> bool:
        return self._decoding.value.thinking

    def set_text(self, text: str) -> None:
        self._chats.session.set_draft(text)
        if self.is_queued:  # or it could be sent in the middle of a word
            self.unqueue()
        self.typed.emit()

    def set_thinking(self, thinking: bool) -> None:
        self._decoding.set(replace(self._decoding.value, thinking=thinking))

    @property
    def is_queued(self) -> bool:
        return self._queued_in is self._conversation.chat

    def send(self) -> None:
        """Send the draft. During a reply, queue it until that reply has ended well."""
        if self.waits_for_reply and (self.text.strip() or self.attachments):
            self._queued_in = self._conversation.chat
            self.changed.emit()
        elif not self.reading:
            self._conversation.send(self.text)

    def unqueue(self) -> None:
        self._queued_in = None
        self.changed.emit()

    def _send_if_queued(self) -> None:
        if self.is_queued and not self.waits_for_reply:
            last = self._conversation.last("assistant")
            self.unqueue()
            if last and last.generation and last.generation.status in ("stop", "length"):
                self.send()

    def stop_reply(self) -> None:
        self.unqueue()
        self._conversation.stop()

    def refuse(self, reason: str) -> None:
        self._notices.report_mistake(reason)

    def attach(self, paths: list[Path]) -> None:
        if paths:
            self._add(partial(read_all, paths, self._encodings))

    def attach_image(self, image: QImage) -> None:
        """Attach what was pasted or dropped."""
        self._add(lambda *_: Outcome.of([read_picture(_as_png(image), "Pasted picture")], []))

    def _add(self, read: Reading) -> None:
        chat = self._conversation.chat

        def add(outcome: Outcome) -> None:
            with self._chats.changing() as session:
                present = session.present_copy(chat)
                both = [*present.draft_attachments, *outcome.attachments]
                files = [both[place] for place in latest_versions(both)]
                try:
                    check_size(files)
                    session.attach(present, files)
                except TokenglassError as error:
                    outcome = Outcome(problems=[str(error), *outcome.problems])
            self._report(outcome)

        self._start(read, add)

    def _send_pictures_as_text(self, text: str) -> None:
        """Read the pictures by OCR, and send their text. The draft keeps them until then."""
        chat, typed, attachments = self._conversation.chat, self.text, [*self.attachments]

        def send(outcome: Outcome) -> None:
            is_shown = self._conversation.chat is chat and not self.waits_for_reply
            if not (is_shown and (self.text, self.attachments) == (typed, attachments)):
                self._notices.report_mistake(NOT_SENT)
                return
            self._conversation.send(text, outcome.attachments)
            if not self.attachments:
                self._report(outcome)

        if not self.reading:
            self._start(partial(read_pictures, attachments), send)

    def _start(self, read: Reading, take: Callable[[Outcome], None]) -> None:
        def end(then: Callable[[Outcome], None], outcome: Outcome) -> None:
            self._readings.discard(cancel)
            self.progressed.emit(None)
            if not cancel.is_set():
                then(outcome)

        cancel = self._tasks.start(
            read,
            partial(end, take),
            lambda problem: end(self._report, Outcome.failure(problem)),
            self.progressed.emit,
        )
        self._readings.add(cancel)

    def cancel_reading(self) -> None:
        for cancel in self._readings:
            cancel.set()

    def remove(self, files: Sequence[Attachment]) -> None:
        with self._chats.changing() as session:
            session.attach(session.chat, [each for each in self.attachments if each not in files])

    def count_tokens(self, files: Sequence[Document]) -> None:
        """Emit `counted`, if a local model is open."""
        text = "\n\n".join(each.prompt_text for each in files)
        model = self._conversation.loaded_model
        if model and (backend := model.backend) and not model.info.estimates_tokens:
            show = partial(self.counted.emit, files)
            self._tasks.start(lambda *_: backend.count_tokens(text), show, bool)

    def _report(self, outcome: Outcome) -> None:
        if outcome.is_long:
            self.overflowed.emit(outcome)
        if outcome.remarks and not outcome.problems:
            self._notices.report_news(outcome.summary)
        else:
            self._notices.report_mistake(outcome.summary)


def _as_png(image: QImage) -> bytes:
    buffer = QBuffer()
    writer = QImageWriter(buffer, b"png")
    writer.setQuality(90)  # little compression, which is quick
    writer.write(image)
    return bytes(buffer.data().data())
