"""A beam search as it runs, and the beams that finished."""

from functools import partial

from PySide6.QtWidgets import QDialog, QFrame

from tokenglass.core.settings import MAX_BEAMS, NO_BEAMS
from tokenglass.core.trace import Trace
from tokenglass.store.records import ChatMessage
from tokenglass.ui.inspector.beam_tree import BeamTree
from tokenglass.ui.inspector.view import InspectionView
from tokenglass.ui.state.inspection import Inspection
from tokenglass.ui.widgets.controls import Button, Label, ScrollPane, say
from tokenglass.ui.widgets.dialogs import resize_within_screen
from tokenglass.ui.widgets.layouts import column, row

LEAD_IN, EXCERPT = 14, 110  # characters


class EndingRow(QFrame):
    def __init__(self) -> None:
        super().__init__()
        self.score = Label(look="small")
        self.text = Label(look="plain", wrap=True)
        self.text.setMinimumWidth(1)
        self.keep = Button("Keep", look="pill")
        self.setLayout(column(row(self.score, None, self.keep), self.text, spacing=0))


class BeamsView(InspectionView):
    def __init__(self, inspection: Inspection, large: bool = False) -> None:
        super().__init__(inspection)
        self.advice = Label(look="hint", wrap=True)
        self.tree = BeamTree()
        self.enlarge = Button("Wide view", "arrows-out-simple", "quiet")
        self.endings = [EndingRow() for _ in range(MAX_BEAMS)]
        self._is_large = large
        self.lay_out(
            "",
            "Beam search follows several likely replies at once, drops the weakest at each step, "
            "and gives the best that finishes.",
            *(self.tree, self.tree.scroll_bar, self.advice, row(self.enlarge, None)),
            *self.endings,
        )
        self.enlarge.clicked.connect(self._open_large)
        for place, each in enumerate(self.endings):
            each.keep.clicked.connect(partial(self._keep, place))

    def refresh(self) -> None:
        reply = self.inspection.reply
        trace = self.inspection.trace_of(reply)
        searched = bool(trace and trace.beams)
        for part in (self.tree, self.tree.scroll_bar):
            part.setVisible(searched)
        self.enlarge.setVisible(searched and not self._is_large)
        for place, each in enumerate(self.endings):
            each.setVisible(trace is not None and place < len(trace.endings))
        if reply and trace and searched:
            say(
                self.advice,
                "Each number is the log probability of a beam so far: nearer 0 is likelier. "
                "× was dropped, ✓ finished. The score is that, adjusted for length.",
            )
            self._show_search(reply, trace)
        elif self.inspection.model and self.inspection.model.is_server:
            say(self.advice, NO_BEAMS)
        else:
            say(self.advice, "Choose Beam under Sampling, then send a message or regenerate.")

    def _show_search(self, reply: ChatMessage, trace: Trace) -> None:
        is_live = bool(reply.generation and reply.generation.status == "writing")
        texts = [ending.reasoning + ending.text for ending in trace.endings]
        shown = [text == reply.reasoning + reply.text and not is_live for text in texts]
        leader = len(trace.beams) - 1
        while leader and trace.beams[leader - 1].step == trace.beams[-1].step:
            leader -= 1
        if any(shown):
            leader = trace.endings[shown.index(True)].node
        self.tree.show_trace(trace, leader, is_live)

        for place, (each, ending) in enumerate(zip(self.endings, trace.endings, strict=False)):
            # From where it parts from the beam that is most like it.
            shared = (
                _shared_start(texts[place], other) for other in texts if other != texts[place]
            )
            start = max(max(shared, default=0) - LEAD_IN, 0)
            start = max(texts[place].rfind(" ", max(start - LEAD_IN, 0), start), start - LEAD_IN, 0)
            excerpt = " ".join(texts[place][start : start + EXCERPT].split())
            excerpt = (
                ("…" if start else "")
                + excerpt
                + ("…" if len(texts[place]) > start + EXCERPT else "")
            )
            each.text.setText(texts[place] if self._is_large else excerpt)
            length = trace.beams[ending.node].step + 1
            each.score.setText(f"Beam {place + 1} · {length:,} tokens · score {ending.score:.3f}")
            each.score.setToolTip(
                "The log probability, divided by the length to the power of the length penalty."
            )
            each.keep.set_face("Shown" if shown[place] else "Keep", name=f"Keep beam {place + 1}")
            each.keep.setEnabled(not (shown[place] or self.inspection.is_writing))

    def _keep(self, place: int, *_: object) -> None:
        self.inspection.keep_beam(place)

    def _open_large(self) -> None:
        dialog = QDialog(self.window())
        dialog.setWindowTitle("Beams")
        resize_within_screen(dialog, 1000, 560)
        view = BeamsView(self.inspection, large=True)
        close = Button("Close", look="primary")
        close.clicked.connect(dialog.accept)
        pane = ScrollPane(column(view, None, margins=(20, 18, 20, 0)), "Beams")
        dialog.setLayout(column(pane, row(None, close, margins=(20, 0, 20, 18))))
        dialog.finished.connect(dialog.deleteLater)
        dialog.show()


def _shared_start(one: str, other: str) -> int:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
