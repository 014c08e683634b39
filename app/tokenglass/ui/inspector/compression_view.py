"""Chooses the cache's format, and measures each on the chat."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QGridLayout

from tokenglass.core.events import Compression, LoadProgress
from tokenglass.core.units import count_of, format_bytes
from tokenglass.ui.inspector.view import View
from tokenglass.ui.state.compression import CompressionState
from tokenglass.ui.widgets.controls import Button, Choice, Label, form, say
from tokenglass.ui.widgets.layouts import framed

FORMATS = {
    "auto": "Uncompressed",
    "q8": "q8: 8 bits",
    "q4": "q4: 4 bits",
    "q3": "q3: 3 bits, lossy",
}
HEADINGS = ("", "Memory", "Smaller", "KL", "Same")


class CompressionView(View):
    def __init__(self, state: CompressionState) -> None:
        super().__init__()
        self._state = state
        self.format = Choice("Format", FORMATS.values())
        self.measure = Button("Measure on this chat")
        self.remark = Label(look="hint", wrap=True)
        grid = QGridLayout()
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setVerticalSpacing(2)
        self.cells = [[Label(look="plain") for _ in HEADINGS] for _ in FORMATS]
        for line, labels in enumerate([[Label(name, "small") for name in HEADINGS], *self.cells]):
            for place, label in enumerate(labels):
                grid.addWidget(
                    label,
                    line,
                    place,
                    Qt.AlignmentFlag.AlignRight if place else Qt.AlignmentFlag.AlignLeft,
                )
        self._table = framed(grid)
        self.lay_out(
            "Compression",
            "TurboQuant stores keys and values in a few bits each. A long chat then takes less "
            "memory, and the model's predictions move a little.",
            *(form(self.format), self.measure, self._table, self.remark),
        )
        self.format.activated.connect(lambda index: state.use_kv([*FORMATS][index]))
        state.changed.connect(self.refresh_if_shown)
        self.measure.clicked.connect(self._measure_or_stop)

    def refresh(self) -> None:
        news = self._state.measurement
        obstacle = self._state.obstacle
        self.format.setEnabled(self._state.can_choose)
        self.format.setCurrentText(FORMATS[self._state.kv])
        if isinstance(news, LoadProgress):
            self.measure.set_face(f"{news} · Stop")
        else:
            self.measure.set_face("Measure on this chat")
        self.measure.setEnabled(not obstacle)
        self._table.setVisible(isinstance(news, list))
        if isinstance(news, list):
            self._show_results(news)
        else:
            say(self.remark, news if isinstance(news, str) else obstacle)

    def _show_results(self, results: list[Compression]) -> None:
        first = results[0]
        lines = [("plain", format_bytes(first.plain_bytes), "", "", "")] + [
            (
                each.kv,
                format_bytes(each.packed_bytes),
                f"{each.plain_bytes / each.packed_bytes:.1f}×",
                f"{each.mean_kl:.4f}",
                f"{each.same_best:.0%}",
            )
            for each in results
        ]
        for labels, texts in zip(self.cells, lines, strict=True):
            for label, text in zip(labels, texts, strict=True):
                label.setText(text)
        say(
            self.remark,
            f"For {count_of(first.tokens, 'token')}, and the last {first.compared:,} predictions. "
            "KL is how far the probabilities moved: 0 is not at all. Same is how often the "
            f"likeliest token stayed. {exact_tokens_note(results)}",
        )

    def _measure_or_stop(self) -> None:
        if isinstance(self._state.measurement, LoadProgress):
            self._state.stop_measuring()
        else:
            self._state.measure()


def exact_tokens_note(results: list[Compression]) -> str:
    sizes = {each.kv: each.packed_bytes for each in results}
    if sizes["q3"] > sizes["q4"]:
        return (
            "Here q3 is bigger than q4, because it keeps twice as many of the latest tokens exact. "
            "In a longer chat it is smaller."
        )
    return "The latest tokens are also kept exact, so a short chat saves little."
