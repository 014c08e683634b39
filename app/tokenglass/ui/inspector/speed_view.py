"""What limits decode, and what it would cost without the cache."""

from statistics import mean

from tokenglass.chat.comparing import written_records
from tokenglass.core.events import Stats
from tokenglass.core.trace import TokenRecord
from tokenglass.core.units import format_bytes
from tokenglass.store.records import ChatMessage, GenerationInfo
from tokenglass.ui.inspector.plots import MARK_TINT, LineChart
from tokenglass.ui.inspector.view import InspectionView
from tokenglass.ui.state.inspection import Inspection
from tokenglass.ui.widgets.charts import Key, StackedBar
from tokenglass.ui.widgets.controls import Button, Label, say, set_plain_tooltip

DRAFTS = (
    "Speculative decoding guesses the next tokens, and one pass checks them all.\n"
    "Each one that is right saves a pass, so the time dips."
)
RUNS = {True: ("decode", "With the cache"), False: ("danger", "Without")}


class SpeedView(InspectionView):
    def __init__(self, inspection: Inspection) -> None:
        super().__init__(inspection)
        self.share = Label(look="plain", wrap=True)
        self.verdict = Label(look="plain", wrap=True)
        self._bar = StackedBar("Decode speed as a share of the memory's bandwidth")
        self.times = LineChart(
            "Time per token", lambda seconds: f"{1000 * seconds:,.0f} ms per token"
        )
        self._keys = {cached: Key(tint) for cached, (tint, _) in RUNS.items()}
        self.drafted = Key(MARK_TINT)
        set_plain_tooltip(self.drafted, DRAFTS)
        self.drafts = Label(look="plain", wrap=True)
        self.rerun = Button("Run without the cache")
        self.rerun.clicked.connect(self._rerun)
        self.lay_out(
            "Speed",
            "Each new token reads all the weights and the cache, so the memory's speed is the "
            "limit. Without the cache, each token redoes the work of all before it.",
            *(
                self.share,
                self._bar,
                self.times,
                *self._keys.values(),
                self.drafted,
                self.drafts,
                self.verdict,
                self.rerun,
            ),
        )

    def refresh(self) -> None:
        reply = self.inspection.last_reply
        generation = reply.generation if reply else None
        first = self.inspection.chat.messages.get(generation.rerun_of) if generation else None
        runs = {_is_cached(each): self._records(each) for each in (first, reply) if each}
        lines = {}
        for cached, (tint, name) in RUNS.items():
            times = [record.seconds for record in runs.get(cached, ())][1:]  # the first is prefill
            lines[tint] = list(enumerate(times, start=2))
            self._keys[cached].show_text(
                f"{name}: {1000 * mean(times):,.1f} ms per token" if times else ""
            )
        self.times.show_lines(**lines)
        trace = self.inspection.trace_of(reply)
        taken = (generation.taken_tokens or 0) if generation else 0
        drafted = {place - taken + 1 for place in trace.drafted} if trace else set()
        self.times.marks = [point for point in lines[RUNS[True][0]] if point[0] in drafted]
        count = len(self.times.marks)
        self.drafted.show_text(f"{count:,} came at once, after a right guess" if count else "")
        stats = generation.stats if generation else None
        say(self.drafts, stats.drafts_in_words if stats and stats.drafted_tokens else "")
        say(
            self.verdict,
            _verdict(runs[True], runs[False], generation) if generation and len(runs) == 2 else "",
        )
        self._show_share(stats if reply and _is_cached(reply) else None)
        obstacle = self.inspection.why_not_again(reply)
        self.rerun.set_face(f"Run with{'out' if not reply or _is_cached(reply) else ''} the cache")
        self.rerun.setEnabled(not obstacle and not (generation and generation.beam > 1))
        set_plain_tooltip(
            self.rerun, obstacle or "Writes the last reply again, with the same settings and seed."
        )

    def _show_share(self, stats: Stats | None) -> None:
        share = stats.bandwidth_share if stats else None
        self._bar.setVisible(share is not None)
        say(self.share, "")
        if stats and stats.bandwidth_bytes_s and share is not None:
            self._bar.show_parts(1, decode=min(share, 1))
            say(
                self.share,
                f"{share:.0%} of this machine's limit: it reads "
                f"{stats.bandwidth_bytes_s / 1e9:.1f} "
                f"GB/s, and a step reads {format_bytes(stats.step_bytes + stats.kv_bytes)}",
            )

    def _records(self, reply: ChatMessage) -> list[TokenRecord]:
        trace = self.inspection.trace_of(reply)
        if not (trace and reply.generation):
            return []
        return written_records(reply, trace)[reply.generation.taken_tokens or 0 :]

    def _rerun(self) -> None:
        if reply := self.inspection.last_reply:
            self.inspection.rerun(reply)


def _is_cached(reply: ChatMessage) -> bool:
    return (
        not (reply.generation and reply.generation.settings)
        or reply.generation.settings[0][1].cache
    )


def _verdict(one: list[TokenRecord], other: list[TokenRecord], generation: GenerationInfo) -> str:
    for place, (first, second) in enumerate(zip(one, other, strict=False)):
        if first.chosen.token_id != second.chosen.token_id:
            cause = (
                "rounding"
                if not generation.stats or generation.stats.kv_format == "auto"
                else "compression"
            )
            return (
                f"The texts part at token {place + 1:,}: a setting or the model has changed, "
                f"or {cause} decided a close call."
            )
    is_whole = len(one) == len(other) and generation.status != "writing"
    return "The same text." if is_whole else ("The same text so far." if one and other else "")
