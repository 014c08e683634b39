"""From token ids to text that is safe to show: whole characters, no stop text, reasoning apart."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

UNFINISHED = "\N{REPLACEMENT CHARACTER}"
# In stop text, each control token is replaced by one of these. No decoded text has a surrogate.
STAND_INS = [chr(code) for code in range(0xD800, 0xE000)]

Decode = Callable[[Sequence[int]], str]


class TextDelta(NamedTuple):
    text: str = ""
    reasoning: str = ""

    def then(self, more: "TextDelta") -> "TextDelta":
        return TextDelta(self.text + more.text, self.reasoning + more.reasoning)

    def after(self, start: "TextDelta") -> "TextDelta":
        return TextDelta(self.text[len(start.text) :], self.reasoning[len(start.reasoning) :])


class Detokenizer:
    """Decodes each token behind the one before it, since a word's leading space depends on that."""

    def __init__(self, decode: Decode, before: Sequence[int] = ()) -> None:
        self._decode = decode
        self._before = list(before)
        self._pending: list[int] = []
        self._released = 0  # characters of the pending tokens that are already out

    def push(self, token_id: int) -> str:
        self._pending = [*self._pending, token_id]  # a copy of this object may share the list
        known = self._decode(self._before)
        joined = self._decode(self._before + self._pending)
        # An invalid byte can turn the valid bytes before it into replacement characters too.
        text = joined[len(known) :] if joined.startswith(known) else self._decode(self._pending)
        whole = text.rstrip(UNFINISHED)
        fresh = whole[self._released :]
        self._released += len(fresh)
        if text and whole == text:
            self._before = self._pending
            self._pending = []
            self._released = 0
        elif not text and not self._before:  # a first space, which decoders strip
            self._before = self._pending
            self._pending = []
        return fresh


class MarkerScanner:
    """Passes text on up to the first marker, holding back what may yet become one."""

    def __init__(self, markers: Sequence[str]) -> None:
        self._markers = markers
        self.held = ""  # once found, the text after the marker
        self.found = False
        self.marker = ""  # the one that was found

    def push(self, text: str) -> str:
        text = self.held + text
        hits = [(text.index(marker), len(marker)) for marker in self._markers if marker in text]
        if hits:
            start, length = min(hits)
            self.found = True
            self.marker = text[start : start + length]
            self.held = text[start + length :]
            return text[:start]
        safe = next(
            (at for at in range(len(text)) if any(m.startswith(text[at:]) for m in self._markers)),
            len(text),
        )
        self.held = text[safe:]
        return text[:safe]


class Splitter(Protocol):
    """Sets reasoning apart from the answer."""

    @property
    def is_reasoning(self) -> bool: ...

    def push(self, text: str) -> TextDelta: ...

    def mark(self, token: str) -> TextDelta | None:
        """Act on one of the format's own tokens. Return None if it means nothing here."""

    def fork(self) -> "Splitter": ...

    def flush(self) -> TextDelta: ...


class CallReader(Protocol):
    """Takes tool calls out of the answer."""

    @property
    def has_ended(self) -> bool: ...

    def push(self, text: str) -> str: ...

    def flush(self) -> str: ...


class StopText:
    """A request's stop sequences. They may hold control tokens, which a reply doesn't show."""

    def __init__(self, stop: Sequence[str], control_tokens: Mapping[int, str]) -> None:
        self.token_ids = {at for at, token in control_tokens.items() if token in stop}
        joined = "\0".join(stop)
        inner = [at for at, token in control_tokens.items() if token in joined]
        self.stand_ins = dict(zip(inner, STAND_INS, strict=False))
        self._hidden = dict.fromkeys(map(ord, self.stand_ins.values()))
        self.markers = list(stop)
        for text in stop:
            for token_id, stand_in in self.stand_ins.items():
                text = text.replace(control_tokens[token_id], stand_in)
            if text not in stop:
                self.markers.append(text)

    def shown(self, text: str) -> str:
        return text.translate(self._hidden) if self._hidden else text


class ReplyText:
    """The steps in a row. Stop text ends only the answer; a stop token, the reasoning too."""

    def __init__(
        self,
        detokenizer: Detokenizer,
        splitter: Splitter,
        marks: Mapping[int, str],
        stop: StopText,
        calls: CallReader | None = None,
        call_opener_id: int | None = None,
    ) -> None:
        self._call_opener_id = call_opener_id
        self._calls = calls
        self._detokenizer = detokenizer
        self._splitter = splitter
        self._marks = marks
        self._stop = stop
        self._scanner = MarkerScanner(stop.markers)

    @property
    def stopped(self) -> bool:
        return self._scanner.found or bool(self._calls and self._calls.has_ended)

    @property
    def is_reasoning(self) -> bool:
        return self._splitter.is_reasoning

    @property
    def stop_text(self) -> str:
        """The stop text that ended the reply, without any control tokens."""
        return self._stop.shown(self._scanner.marker)

    def push(self, token_id: int, may_stop: bool = True) -> TextDelta:
        if may_stop and token_id in self._stop.token_ids:
            held_back = self.flush()
            self._scanner.found = True
            return held_back
        piece = self._splitter.mark(self._marks[token_id]) if token_id in self._marks else None
        text = ""
        if piece is None:
            ends_reasoning = token_id == self._call_opener_id and self.is_reasoning
            closing = self._splitter.mark("") if ends_reasoning else None
            text = self._detokenizer.push(token_id)
            piece = self._splitter.push(text)
            piece = closing.then(piece) if closing else piece
        if self._calls:
            piece = TextDelta(self._calls.push(piece.text), piece.reasoning)
        if not may_stop:
            return piece
        unseen = "" if text else self._stop.stand_ins.get(token_id, "")
        return TextDelta(self._stop.shown(self._scanner.push(piece.text + unseen)), piece.reasoning)

    def fork(self) -> "ReplyText":
        """Return an independent copy."""
        assert not self._calls
        twin = copy.copy(self)
        twin._detokenizer = copy.copy(self._detokenizer)
        twin._scanner = copy.copy(self._scanner)
        twin._splitter = self._splitter.fork()
        return twin

    def flush(self) -> TextDelta:
        """Release the text that was held back. Half a character is dropped."""
        if self._scanner.found:
            return TextDelta()
        text, reasoning = self._splitter.flush()
        if self._calls:
            text = self._calls.push(text) + self._calls.flush()
        text = self._scanner.push(text)
        if not self._scanner.found:
            text += self._scanner.held
        return TextDelta(self._stop.shown(text), reasoning)
