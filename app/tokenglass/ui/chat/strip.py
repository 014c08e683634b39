"""The live strip: phase, speed and KV-cache memory of the reply on show."""

from collections import deque

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QFrame, QHBoxLayout, QLayout, QSizePolicy

from tokenglass.core.events import Stats
from tokenglass.core.units import (
    UNKNOWN,
    count_of,
    format_bytes,
    format_rate,
    format_seconds,
    split_bytes,
)
from tokenglass.store.records import GenerationInfo
from tokenglass.ui.chat.reply_facts import ending
from tokenglass.ui.state.conversation import Conversation
from tokenglass.ui.state.reading_ahead import ReadingAhead
from tokenglass.ui.widgets.charts import Dot, Sparkline, StackedBar
from tokenglass.ui.widgets.controls import ElidedLabel, Label, set_plain_tooltip
from tokenglass.ui.widgets.layouts import column, framed, row

REFRESH_MS = 120  # numbers that change faster are unreadable
SAMPLE_S = 0.25
SAMPLES = 48
SPEED_MEANING = (
    "Tokens written a second. A token is a word, or a piece of one.\n"
    "The limit is how fast this computer's memory can deliver the model.\n"
    "To beat it, likely tokens are guessed ahead and checked together. The reply is the same."
)
CACHE_MEANING = (
    "Memory that holds what the model has read, so that it need not reread it.\n"
    "A reply's last token joins it only when the model reads that token."
)
PHASES = {"stop": "done", "failed": "failed"}
NOTABLE_DRAFTS = 10  # they are shown once they have spared one pass in this many
ROOM_FOR_TIMING = 760
ROOM_FOR_CELLS = 560


class SpeedHistory:
    """Tokens a second over consecutive short spans of one reply."""

    def __init__(self, generation: GenerationInfo | None) -> None:
        self.generation = generation
        self.rates: deque[float] = deque(maxlen=SAMPLES)
        self._steps = 0
        self._seconds = 0.0

    def observe(self, stats: Stats) -> None:
        if (span := stats.decode_s - self._seconds) >= SAMPLE_S:
            self.rates.append((stats.decode_steps - self._steps) / span)
            self._steps = stats.decode_steps
            self._seconds = stats.decode_s


class Strip(QFrame):
    def __init__(self, conversation: Conversation, ahead: ReadingAhead) -> None:
        super().__init__()
        self.setObjectName("strip")
        self.setAccessibleName("Live figures")
        self._conversation = conversation
        self._ahead = ahead
        self._history = SpeedHistory(None)
        self.speed = Label(look="figure")
        self.kv_size = Label(look="figure")
        self.sparkline = Sparkline("Speed over time")
        self.time_bar = StackedBar("Time in prefill and decode")
        self.kv_bar = StackedBar("KV cache against the context limit")
        self.first_token, self.phase, self.prefill, self.decode, self.share = _small_labels(5)
        self.kv_fill, self.reused, self.prefilled, self.decoded = _small_labels(4)

        speed = column(
            Label("Speed", "small"),
            _figure(self.speed, Label("tok/s", "small"), self.sparkline),
            None,
            self.share,
            self.first_token,
            spacing=2,
        )
        timing = column(
            self.phase,
            None,
            self.time_bar,
            None,
            _key("prefill", self.prefill),
            _key("decode", self.decode),
            spacing=2,
        )
        keys = _key("accent", self.reused), _key("prefill", self.prefilled)
        cache = column(
            Label("KV cache", "small"),
            _figure(self.kv_size, self.kv_fill),
            self.kv_bar,
            None,
            row(*keys, _key("decode", self.decoded), None),
            spacing=2,
        )
        self._timing = _cell(
            timing, "Prefill reads the prompt in bulk. Decode writes one token at a time."
        )
        layout = row(spacing=24)
        layout.addWidget(_cell(speed, SPEED_MEANING), 5)
        layout.addWidget(self._timing, 6)
        layout.addWidget(_cell(cache, CACHE_MEANING), 9)
        cells = self._cells = framed(layout)
        self.line = ElidedLabel(look="small")  # in place of the cells, where there is no room
        self._is_low = False
        self.gpu = ElidedLabel(look="small")
        cells.setFixedHeight(76)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        self._layout = column(cells, self.line, self.gpu, spacing=6)
        self.setLayout(self._layout)
        self._next_refresh = QTimer(self, singleShot=True, interval=REFRESH_MS)
        self._next_refresh.timeout.connect(self._refresh)
        conversation.frame.connect(self._refresh_soon)
        ahead.changed.connect(self._refresh_soon)
        conversation.changed.connect(self._refresh)
        self._refresh()

    def set_low(self, is_low: bool) -> None:
        """In a low window it takes one line."""
        self._is_low = is_low
        self._fit()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._fit()

    def _fit(self) -> None:
        is_line = self._is_low or self.width() < ROOM_FOR_CELLS
        self._cells.setVisible(not is_line)
        self._timing.setVisible(self.width() >= ROOM_FOR_TIMING)
        self.line.setVisible(is_line)
        margin = 6 if is_line else 12
        self._layout.setContentsMargins(24, margin, 24, margin)

    def _refresh_soon(self) -> None:
        if not self._next_refresh.isActive():
            self._next_refresh.start()

    def _refresh(self) -> None:
        conversation = self._conversation
        chat = conversation.chat
        leaf = chat.messages.get(chat.leaf_id or "")
        generation = leaf.generation if leaf else None
        if generation is not self._history.generation:
            self._history = SpeedHistory(generation)
        stats = (generation and generation.stats) or Stats.blank(conversation.model)
        live = generation is not None and generation.status == "writing"
        self.phase.setText(self._phase(generation))
        self._show_speed(stats, live)
        self._show_timing(stats)
        self._show_cache(stats)
        self._show_gpu(stats)
        speed = f"{self.speed.text()} tok/s" if stats.decode_tok_s else self.phase.text()
        size = f"{self.kv_size.text()} " if stats.kv_tokens else ""
        cache = f"KV cache {size}{self.kv_fill.text()}" if self.kv_fill.text() else ""
        self.line.setText(" · ".join(filter(None, [speed, cache])))

    def _show_gpu(self, stats: Stats) -> None:
        model = self._conversation.model
        free = stats.gpu_free_bytes
        self.gpu.setVisible(bool(model and model.gpu_weight_bytes))
        if model and model.gpu_weight_bytes:
            self.gpu.setText(
                f"GPU memory: {format_bytes(model.gpu_weight_bytes)} weights · "
                f"{format_bytes(stats.kv_reserved_bytes)} reserved for the cache · "
                f"{UNKNOWN if free is None else format_bytes(free)} free"
            )

    def _phase(self, generation: GenerationInfo | None) -> str:
        if self._conversation.is_model_loading:
            return "Loading the model"
        if ahead := self._ahead.stats:
            if ahead.kv_tokens < ahead.prompt_tokens:
                return f"Reading ahead · {_prefilled_share(ahead):.0%}"
            return f"Read ahead · {count_of(ahead.ahead_tokens + ahead.prefilled_tokens, 'token')}"
        if generation is None:
            return "Ready" if self._conversation.has_model else "No model"
        if generation.status != "writing":
            return f"Last reply · {PHASES.get(generation.status) or ending(generation).lower()}"
        if not (stats := generation.stats) or (stats.remote and stats.ttft_s is None):
            return "This reply · waiting"
        if stats.ttft_s is None:
            return f"This reply · prefill {_prefilled_share(stats):.0%}"
        return "This reply · decoding"

    def _show_speed(self, stats: Stats, live: bool) -> None:
        if live:
            self._history.observe(stats)
        rates = list(self._history.rates)
        recent = rates[-4:] if live else []
        self.speed.setText(format_rate(sum(recent) / len(recent) if recent else stats.decode_tok_s))
        self.sparkline.show_values(rates)
        share = stats.bandwidth_share
        remark = "an estimate, from chunks" if stats.estimated and stats.decode_steps > 0 else ""
        if share is not None:  # over 100% means that the machine was busy when it was measured
            remark = f"{share:.0%} of top speed" if share <= 1 else "at top speed"
        if stats.accepted_tokens * NOTABLE_DRAFTS > stats.decode_steps:
            remark = f"guessed ahead: {stats.accepted_tokens:,} of {stats.drafted_tokens:,}"
        self.share.setText(remark)
        self.first_token.setText(f"first token {format_seconds(stats.ttft_s)}")

    def _show_timing(self, stats: Stats) -> None:
        if stats.ttft_s is None:
            self.time_bar.show_parts(1, prefill=_prefilled_share(stats))
        else:
            whole = stats.prefill_s + stats.decode_s
            self.time_bar.show_parts(whole, prefill=stats.prefill_s, decode=stats.decode_s)
        for label, name, tokens, seconds in (
            (self.prefill, "prefill", stats.prefilled_tokens, stats.prefill_s),
            (self.decode, "decode", stats.reply_tokens, stats.decode_s),
        ):
            time = format_seconds(seconds if seconds or not stats.remote else None)
            work = f"{'≈' if stats.estimated else ''}{count_of(tokens, 'token')}, {time}"
            label.setText(f"{name} {work if tokens else UNKNOWN}")

    def _show_cache(self, stats: Stats) -> None:
        if stats.remote:
            self._show_remote_cache(stats)
            return
        # Counted down from the cache's length, since a stopped pass may have shortened it.
        reused = min(stats.reused_tokens, stats.kv_tokens)
        prefilled = min(stats.prefilled_tokens, stats.kv_tokens - reused)
        decoded = stats.kv_tokens - reused - prefilled
        size, unit = split_bytes(stats.kv_bytes) if stats.prompt_tokens else (UNKNOWN, "")
        self.kv_size.setText(size)
        self.kv_fill.setText(
            f"{unit} · {stats.kv_tokens:,} of {stats.context:,} tokens"
            if unit
            else (f"room for {stats.context:,} tokens" if stats.context else "")
        )
        if not stats.prompt_tokens:
            self._show_parts(0, None, None, None)
            return
        self._show_parts(stats.context, reused, prefilled, decoded)
        for label, name, cached, whole in (
            (self.reused, "reused", reused, stats.reused_tokens),
            (self.prefilled, "prefilled", prefilled, stats.prefilled_tokens),
            (self.decoded, "decoded", decoded, stats.reply_tokens),
        ):
            if cached != whole:  # so that it agrees with the reply's own figures
                label.setText(f"{cached:,} of {whole:,} {name}")
        if stats.ahead_tokens * 2 > reused:
            self.reused.setText(f"{min(stats.ahead_tokens, reused):,} read ahead")

    def _show_remote_cache(self, stats: Stats) -> None:
        tokens = stats.prompt_tokens + stats.reply_tokens
        limit = f" of {stats.context:,}" if stats.context else ""
        self.kv_size.setText(UNKNOWN)
        self.kv_fill.setText(
            "size unknown" + (f" · {tokens:,}{limit} tokens" if stats.prompt_tokens else "")
        )
        if stats.knows_reuse and stats.prompt_tokens:
            self._show_parts(
                stats.context, stats.reused_tokens, stats.prefilled_tokens, stats.reply_tokens
            )
        else:
            self._show_parts(0, None, None, None)

    def _show_parts(self, context: int, *counts: int | None) -> None:
        reused, prefilled, decoded = ((count or 0) * bool(context) for count in counts)
        self.kv_bar.show_parts(context, accent=reused, prefill=prefilled, decode=decoded)
        labels = {"reused": self.reused, "prefilled": self.prefilled, "decoded": self.decoded}
        for (name, label), count in zip(labels.items(), counts, strict=True):
            label.setText(f"{UNKNOWN if count is None else f'{count:,}'} {name}")


def _prefilled_share(stats: Stats) -> float:
    return stats.prefilled_tokens / max(stats.prompt_tokens - stats.reused_tokens, 1)


def _small_labels(count: int) -> list[ElidedLabel]:
    return [ElidedLabel(look="small") for _ in range(count)]


def _figure(number: Label, unit: Label, chart: Sparkline | None = None) -> QHBoxLayout:
    unit.setAlignment(Qt.AlignmentFlag.AlignBottom)
    layout = row(number, row(unit, margins=(0, 0, 0, 2)), chart, spacing=6)
    layout.setStretch(2, 1)
    return layout


def _key(tint: str, label: Label) -> QHBoxLayout:
    return row(Dot(tint), label, spacing=5)


def _cell(layout: QLayout, meaning: str) -> QFrame:
    cell = framed(layout)
    # Its width must not follow its text, which changes with every token.
    cell.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    set_plain_tooltip(cell, meaning)
    return cell
