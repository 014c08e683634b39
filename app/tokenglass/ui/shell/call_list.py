"""Shows the latest calls of other apps: who called, what was reused, and what went wrong."""

from datetime import datetime

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QFrame, QWidget

from tokenglass.core.events import PromptChanged, Stats
from tokenglass.core.units import count_of, format_rate, format_seconds
from tokenglass.server.calls import CallLog, CallRecord
from tokenglass.ui.widgets.controls import Button, ElidedLabel, Label, say, set_plain_tooltip
from tokenglass.ui.widgets.layouts import column, discard, row

LOOK_EVERY_MS = 500
MOST_SHOWN = 30


class CallCard(QFrame):
    def __init__(self, record: CallRecord) -> None:
        super().__init__()
        self.setObjectName("card")
        self._record = record
        self.client = ElidedLabel(record.client.partition(" (")[0] or "An unnamed app", "heading")
        set_plain_tooltip(self.client, record.client)
        self.model = ElidedLabel(look="small")
        self.figures = Label(look="plain", wrap=True)
        self.miss = Label(look="small", wrap=True)
        self.change = Label(look="code", wrap=True)
        self.error = Label(look="error", wrap=True)
        for label in (self.change, self.error):
            label.setMinimumWidth(1)
            label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        time = Label(datetime.fromtimestamp(record.began).strftime("%H:%M:%S"), "small")
        lines = self.model, self.figures, self.miss, self.change, self.error
        self.setLayout(
            column(row(self.client, None, time), *lines, spacing=4, margins=(14, 10, 14, 10))
        )

    def refresh(self) -> None:
        record = self._record
        stats, change = record.stats, record.change
        self.model.setText(" · ".join(filter(None, (record.model, record.route))))
        doing = record.doing and f"{record.doing}…"
        say(self.figures, " · ".join(filter(None, (doing, *(_figures(stats) if stats else ())))))
        say(self.error, record.error)
        if not (stats and change and stats.reused_tokens <= change.at):
            change = None
        say(self.miss, _cost_of(change, stats) if change and stats else "")
        say(self.change, _quoted(change) if change else "")


class CallList(QWidget):
    def __init__(self, log: CallLog) -> None:
        super().__init__()
        self._log = log
        self.cards: dict[CallRecord, CallCard] = {}
        self.clear = Button("Clear", look="quiet", name="Clear the list of calls")
        self._nothing = Label("No app has called yet. Calls are never saved.", "small")
        self._list = column()
        heading = row(Label("Recent calls", "section"), None, self.clear)
        self.setLayout(column(heading, self._nothing, self._list))
        self._timer = QTimer(self, interval=LOOK_EVERY_MS)
        self._timer.timeout.connect(self._refresh)
        self.clear.clicked.connect(log.clear)
        self.clear.clicked.connect(self._refresh)

    def showEvent(self, event: QShowEvent) -> None:
        self._timer.start()
        self._refresh()

    def hideEvent(self, event: QHideEvent) -> None:
        self._timer.stop()

    def _refresh(self) -> None:
        records = self._log.latest()[:MOST_SHOWN]
        for gone in self.cards.keys() - records:
            discard(self.cards.pop(gone))
        for record in reversed(records):
            if record not in self.cards:
                self.cards[record] = CallCard(record)
                self._list.insertWidget(0, self.cards[record])
            self.cards[record].refresh()
        self._nothing.setVisible(not records)
        self.clear.setVisible(bool(records))


def _figures(stats: Stats) -> list[str]:
    origin = " from disk" if stats.cache_origin == "disk" else ""
    figures = [
        f"{count_of(stats.reused_tokens, 'token')} reused{origin}",
        f"{stats.prefilled_tokens:,} read in {format_seconds(stats.prefill_s)}",
    ]
    if stats.reply_tokens:
        speed = f" at {format_rate(stats.decode_tok_s)} tok/s" if stats.decode_tok_s else ""
        figures.append(f"{stats.reply_tokens:,} written{speed}")
    if stats.left_out_turns:
        figures.append(f"{count_of(stats.left_out_turns, 'old message')} left out")
    return figures


def _cost_of(change: PromptChanged, stats: Stats) -> str:
    return (
        f"After {count_of(change.at, 'token')}, this prompt differs from the most similar earlier "
        f"one. Reading the rest took {format_seconds(stats.prefill_s)}."
    )


def _quoted(change: PromptChanged) -> str:
    before, was, now = (text.replace("\n", "↵") for text in (change.before, change.was, change.now))
    return f"Both:   …{before}\nBefore: {was}…\nNow:    {now}…"
