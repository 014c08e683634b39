"""Asks the user for a file's encoding, while the thread that reads the file waits."""

from contextlib import suppress
from dataclasses import dataclass, field
from threading import Event
from threading import Event as CancelFlag

from PySide6.QtCore import QObject, Signal

from tokenglass.core.errors import Cancelled, EncodingInDoubt, TokenglassError
from tokenglass.core.textfiles import as_utf8
from tokenglass.ui.state.relay import Relay

LOOK_EVERY_S = 0.05


@dataclass(eq=False)
class EncodingQuestion:
    doubt: EncodingInDoubt
    cancel: CancelFlag  # it stops the reading of all the files
    encoding: str = ""  # empty to skip the file
    is_for_all: bool = False
    answered: Event = field(default_factory=Event)

    def answer(self, encoding: str, is_for_all: bool) -> None:
        self.encoding, self.is_for_all = encoding, is_for_all
        self.answered.set()

    def line_in(self, encoding: str) -> str | None:
        """Return the sample line in any encoding, or None if there is none of this name."""
        data = b"?"
        for likely, line in self.doubt.samples.items():
            if "\ufffd" not in line:  # no byte was lost, so the line gives its bytes back
                with suppress(UnicodeError):
                    data = line.encode(likely)
                    break
        try:
            return as_utf8(data, encoding, self.doubt.name).decode("utf-8-sig")
        except TokenglassError:
            return None


class Encodings(QObject):
    asked = Signal(object)  # with an EncodingQuestion
    withdrawn = Signal(object)  # with one whose reading was cancelled

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._relay = Relay(self)

    def ask(self, doubt: EncodingInDoubt, cancel: CancelFlag) -> EncodingQuestion:
        """Wait for the answer. Only a reading thread may call it."""
        question = EncodingQuestion(doubt, cancel)
        self._relay.send(self._show, question)
        while not question.answered.wait(LOOK_EVERY_S):
            if cancel.is_set():
                self._relay.send(self._withdraw, question)
                raise Cancelled
        return question

    def _show(self, question: EncodingQuestion) -> None:
        if not question.cancel.is_set():
            self.asked.emit(question)

    def _withdraw(self, question: EncodingQuestion) -> None:
        self.withdrawn.emit(question)


@dataclass
class EncodingChooser:
    """Chooses for the files that are attached together. One answer can stand for the rest."""

    encodings: Encodings
    cancel: CancelFlag
    _last: EncodingQuestion | None = None

    def __call__(self, doubt: EncodingInDoubt) -> str:
        if not (self._last and self._last.is_for_all):
            self._last = self.encodings.ask(doubt, self.cancel)
        if not self._last.encoding:
            raise TokenglassError(f"{doubt.name} was skipped, since no encoding was chosen.")
        return self._last.encoding
