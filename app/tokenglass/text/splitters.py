"""Sets a reply's reasoning apart from its answer while it streams."""

import copy
from dataclasses import dataclass

from tokenglass.text.streaming import MarkerScanner, TextDelta


@dataclass(frozen=True)
class Tags:
    """What stands around a block of reasoning."""

    opener: str
    closer: str
    label: str = ""  # a word after the opener
    after_opener: str = ""  # the white space that the model writes
    after_closer: str = ""
    is_prose: bool = False  # an answer may mention them, so they count only at its start


THINK = Tags("<think>", "</think>", after_opener="\n", after_closer="\n\n", is_prose=True)
RESPONSE_OPEN, RESPONSE_CLOSE = "<response>", "</response>"
START, CHANNEL, MESSAGE, END = "<|start|>", "<|channel|>", "<|message|>", "<|end|>"
RECIPIENT = "to="
# Inkling's: a message has an opener, a tool's name if it is a call, its kind, and an end.
MODEL, END_MESSAGE = "<|message_model|>", "<|end_message|>"
THINKING, TEXT, INVOKE = "<|content_thinking|>", "<|content_text|>", "<|content_invoke_tool_json|>"


class PlainText:
    """Takes everything for the answer."""

    is_reasoning = False

    def push(self, text: str) -> TextDelta:
        return TextDelta(text)

    def mark(self, token: str) -> TextDelta | None:
        return None

    def fork(self) -> "PlainText":
        return self

    def flush(self) -> TextDelta:
        return TextDelta()


class TagSplitter:
    """Sets apart a block between two tags, which are tokens of their own or else spelled out.

    A block that a token opened is closed only by a token, so the model can quote the tag in it.
    """

    def __init__(
        self, tags: Tags = THINK, spelled: Tags = THINK, wraps_answer: bool = False
    ) -> None:
        """With `wraps_answer`, the answer after the reasoning stands in <response> tags."""
        self._tags = tags
        self._spelled = spelled
        self._wraps_answer = wraps_answer
        self._opening: str | None = ""  # the reply so far, while it may yet be an opener
        self._closer: MarkerScanner | None = None  # None outside the reasoning
        self._answer_end: MarkerScanner | None = None
        self._trim = False  # drop the white space after a tag
        self._skipped = ""  # and this word, if it comes next
        self._held = ""  # what may yet be that word

    @property
    def is_reasoning(self) -> bool:
        return self._closer is not None

    def open(self, by_token: bool, label: str = "") -> None:
        self._opening = None
        self._closer = MarkerScanner([] if by_token else [self._spelled.closer])
        self._trim = True
        self._skipped = label

    def mark(self, token: str) -> TextDelta | None:
        if self._tags.is_prose and not self._closer and (self._opening is None or self._has_text):
            return None
        if self._tags.is_prose and self._closer and token == self._tags.opener:
            return None
        held = self.flush() if self._has_text or self._closer else TextDelta()
        self._held = ""
        if token == self._tags.opener:
            self.open(by_token=True, label=self._tags.label)
        elif self._closer or self._opening is not None:
            self._close()
        return held

    def push(self, text: str) -> TextDelta:
        if self._opening is not None:
            text = self._opening + text
            opener = self._spelled.opener
            if text.lstrip().startswith(opener):
                text = text.lstrip().removeprefix(opener)
                self.open(by_token=False, label=self._spelled.label)
            elif opener.startswith(text.lstrip()):
                self._opening = text
                return TextDelta()
            self._opening = None
        if self._closer is None:
            return TextDelta(self._answer(text))
        reasoning = self._trimmed(self._closer.push(text))
        if not self._closer.found:
            return TextDelta("", reasoning)
        rest = self._closer.held
        self._close()
        return TextDelta(self._answer(rest), reasoning)

    def fork(self) -> "TagSplitter":
        twin = copy.copy(self)
        twin._closer = copy.copy(self._closer)
        twin._answer_end = copy.copy(self._answer_end)
        return twin

    def flush(self) -> TextDelta:
        if self._closer:
            return TextDelta("", self._held + self._closer.held)
        unclosed = self._answer_end.held if self._answer_end else ""
        return TextDelta((self._opening or "") + self._held + unclosed)

    @property
    def _has_text(self) -> bool:
        return bool(self._opening and self._opening.strip())

    def _close(self) -> None:
        self._opening = None
        self._closer = None
        self._trim = True
        self._held = ""
        self._skipped = RESPONSE_OPEN if self._wraps_answer else ""
        self._answer_end = MarkerScanner([RESPONSE_CLOSE]) if self._wraps_answer else None

    def _answer(self, text: str) -> str:
        text = self._trimmed(text)
        if self._answer_end:
            text = self._answer_end.push(text)
            if self._answer_end.found:
                text += self._answer_end.held
                self._answer_end = None
        return text

    def _trimmed(self, text: str) -> str:
        if not self._trim:
            return text
        text = (self._held + text).lstrip()
        self._held = ""
        if len(text) < len(self._skipped) and self._skipped.startswith(text):
            self._held = text
            return ""
        text = text.removeprefix(self._skipped).lstrip()
        self._skipped = ""
        self._trim = not text
        return text


class HarmonySplitter:
    """Reads gpt-oss's replies: several messages, each with a header that names its channel.

    `final` is the answer, and so is `commentary` unless it is addressed to a tool.
    """

    def __init__(self, header: str | None = None, passes_calls: bool = False) -> None:
        """Give a `header` if the prompt has written the first one.

        With `passes_calls`, a message to a tool goes into the answer, with its header.
        """
        self._passes_calls = passes_calls
        self._header: str | None = ""  # None in a message's text
        self._is_sure = False  # that this is a header, and not an answer without one
        self._is_answer = True
        self._begun: frozenset[bool] = frozenset()  # the values of _is_answer that have text
        self._gap = ""  # before the next text
        if header is not None:
            self._header = header
            self.mark(MESSAGE)

    @property
    def is_reasoning(self) -> bool:
        return self._header is None and not self._is_answer

    def mark(self, token: str) -> TextDelta:
        header = self._header or ""
        self._is_sure = True
        if token == MESSAGE and self._passes_calls and RECIPIENT in header:
            return self._begin_call(CHANNEL + header + MESSAGE)
        if token == MESSAGE:
            self._begin(is_answer="analysis" not in header and RECIPIENT not in header)
        else:
            self._header = header + " " if token == CHANNEL else ""
        return TextDelta()

    def push(self, text: str) -> TextDelta:
        if self._header is not None:
            text = self._header + text
            if self._is_sure or RECIPIENT.startswith(text.lstrip()[: len(RECIPIENT)]):
                self._header = text
                return TextDelta()
            self._header = None
        if not text:
            return TextDelta()
        text = self._gap + text
        self._gap = ""
        self._begun |= {self._is_answer}
        return TextDelta(text) if self._is_answer else TextDelta("", text)

    def fork(self) -> "HarmonySplitter":
        return copy.copy(self)

    def flush(self) -> TextDelta:
        return TextDelta("" if self._is_sure else self._header or "")

    def _begin(self, is_answer: bool) -> None:
        self._is_answer = is_answer
        self._gap = "\n\n" if is_answer in self._begun else ""
        self._header = None

    def _begin_call(self, opener: str) -> TextDelta:
        self._begin(is_answer=True)
        self._gap = ""
        return TextDelta(opener)


class InklingSplitter(HarmonySplitter):
    """Reads Inkling's replies: several messages, each with a token that tells its kind."""

    def __init__(self, is_in_text: bool, passes_calls: bool) -> None:
        super().__init__(passes_calls=passes_calls)
        self.mark(TEXT if is_in_text else MODEL)

    def mark(self, token: str) -> TextDelta:
        self._is_sure = True
        if token == INVOKE and self._passes_calls:
            return self._begin_call(INVOKE)
        if token in (THINKING, TEXT, INVOKE):
            self._begin(is_answer=token == TEXT)
        else:
            self._header = ""
        return TextDelta()


class ServerSplitter:
    """Reads a server's text, where the unseen prompt may have opened the reasoning.

    That shows only when a lone </think> comes. The text that has gone out as the answer by then
    is given again as reasoning, so that whoever still holds it can move it.
    """

    def __init__(self, may_be_open: bool) -> None:
        self._tags = TagSplitter()
        self._lone_closer = MarkerScanner([THINK.closer]) if may_be_open else None
        self._shown: list[str] = []
        self._has_reasoned = False
        self._trim = False

    def push(self, text: str, reasoning: str = "") -> TextDelta:
        """`reasoning` is what the server has set apart itself."""
        piece = TextDelta("", reasoning).then(self._tags.push(text))
        self._has_reasoned |= bool(piece.reasoning)
        if self._lone_closer:
            piece = TextDelta("", piece.reasoning).then(self._scan(self._lone_closer, piece.text))
        if self._trim:
            piece = TextDelta(piece.text.lstrip(), piece.reasoning)
            self._trim = not piece.text
        return piece

    def flush(self) -> TextDelta:
        return TextDelta(self._lone_closer.held if self._lone_closer else "").then(
            self._tags.flush()
        )

    def _scan(self, scanner: MarkerScanner, text: str) -> TextDelta:
        fresh = scanner.push(text)
        if not scanner.found:
            self._shown += [fresh] if fresh else []
            return TextDelta(fresh)
        self._lone_closer = None
        before = "".join(self._shown) + fresh
        is_quoted = THINK.opener in before or before.endswith(("`", '"', "'"))
        if is_quoted or (self._has_reasoned and before.strip()):
            return TextDelta(fresh + THINK.closer + scanner.held)
        self._trim = not self._shown  # or else it parts the answer from what went before
        return TextDelta(scanner.held, before)
