"""Several continuations from the chosen token."""

from collections import Counter
from functools import partial
from threading import Event as CancelFlag

from PySide6.QtCore import QObject, Signal

from tokenglass.chat.samples import draw_samples, request_at
from tokenglass.ui.state.inspection import BUSY, Inspection
from tokenglass.ui.state.worker import Worker


class Samples(QObject):
    changed = Signal()

    def __init__(self, inspection: Inspection, worker: Worker, parent: QObject) -> None:
        super().__init__(parent)
        self._inspection = inspection
        self._worker = worker
        self._subject: object = None
        self._drawing: CancelFlag | None = None
        self.drawn: Counter[bytes] = Counter()
        self.problem = ""
        inspection.changed.connect(self._follow)
        inspection.decoding_changed.connect(self._follow)

    @property
    def is_drawing(self) -> bool:
        return self._drawing is not None

    @property
    def obstacle(self) -> str:
        inspection = self._inspection
        if not inspection.chosen:
            return "Choose a token first."
        if inspection.decoding.is_greedy:
            return "Greedy would write the same text each time. Choose Sample."
        if inspection.is_writing:  # they would both want the chat's cache
            return BUSY
        return inspection.why_not_inspectable(inspection.chosen.message)

    def draw(self) -> None:
        inspection = self._inspection
        chosen = inspection.chosen
        model = inspection.model_for(inspection.reply)
        if self.obstacle or not (chosen and model):
            return
        self._clear()
        cancel = self._drawing = CancelFlag()
        request = request_at(inspection.chat, *chosen, inspection.decoding)
        tell = self._worker.relayed(partial(self._add, cancel))
        job = self._worker.host.submit(
            model, partial(draw_samples, request, tell), cancelled=cancel
        )
        end = partial(self._end, cancel)
        self._worker.follow(job, end, end, end)
        self.changed.emit()

    def _add(self, cancel: CancelFlag, text: bytes) -> None:
        if cancel is self._drawing:
            self.drawn[text] += 1
            self.changed.emit()

    def _end(self, cancel: CancelFlag, problem: str | None = None) -> None:
        if cancel is self._drawing:
            self.problem = problem or ""
            self._drawing = None
            self.changed.emit()

    def _clear(self) -> None:
        if self._drawing:
            self._drawing.set()
        self._drawing = None
        self.drawn = Counter()
        self.problem = ""

    def _follow(self) -> None:
        chosen = self._inspection.chosen
        subject = chosen and (chosen.message.id, chosen.place, self._inspection.decoding)
        if subject != self._subject:
            self._subject = subject
            self._clear()
        elif self._drawing and self._inspection.is_writing:
            self._drawing.set()
        self.changed.emit()
