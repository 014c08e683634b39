"""The ways in which models mark their reasoning, told from the vocabulary and the template."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from tokenglass.text.lark import ANY_TEXT, GAP, Framing, Lark
from tokenglass.text.splitters import (
    CHANNEL,
    END,
    END_MESSAGE,
    INVOKE,
    MESSAGE,
    MODEL,
    RESPONSE_CLOSE,
    RESPONSE_OPEN,
    START,
    TEXT,
    THINK,
    THINKING,
    HarmonySplitter,
    InklingSplitter,
    Tags,
    TagSplitter,
)
from tokenglass.text.streaming import Splitter
from tokenglass.text.tokenizer import TemplateVariables, Tokenizer

GEMMA = Tags("<|channel>", "<channel|>", label="thought", after_opener="\n")
MISTRAL = Tags("[THINK]", "[/THINK]")
SEED = Tags("<seed:think>", "</seed:think>")
ALL_TAGS = (GEMMA, MISTRAL, SEED, THINK)
INKLING_MARKS = MODEL, THINKING, TEXT, INVOKE, END_MESSAGE
PROMPT_TAIL = 8  # tokens, enough to tell how a prompt leaves the reply

Pieces = list[int | str]  # token ids, and plain text


class ReasoningFormat(Protocol):
    marks: Mapping[int, str]  # the tokens that its splitter acts on
    can_switch: bool

    def stop_ids(self, declared: set[int]) -> set[int]: ...

    def variables(self, thinking: bool, effort: str = "") -> TemplateVariables:
        """Return what tells the template whether the model is to reason."""

    def prompt_end(self, prompt_ids: Sequence[int], thinking: bool) -> Pieces:
        """Return what follows the template's text."""

    def splitter(self, prompt_ids: Sequence[int], has_tools: bool = False) -> Splitter: ...

    def reply_start(self, prompt_ids: Sequence[int], text: str, reasoning: str) -> Pieces:
        """Write a reply's beginning as the model would have."""

    def closing(self) -> Pieces:
        """Return what ends the reasoning, and opens the answer."""

    def rules(self, lark: Lark, prompt_ids: Sequence[int], thinking: bool) -> Framing: ...


def reasoning_format(tokenizer: Tokenizer) -> ReasoningFormat:
    template = tokenizer.info.chat_template
    if START in template and (ids := single_tokens(tokenizer, (START, CHANNEL, MESSAGE, END))):
        return Harmony(tokenizer, ids)
    if MODEL in template and (ids := single_tokens(tokenizer, INKLING_MARKS)):
        return Inkling(tokenizer, ids)
    # A vocabulary may have inherited tags that its model doesn't use, so the template comes first.
    written = (tags for tags in ALL_TAGS if tags.opener in template or tags.closer in template)
    known = (tags for tags in ALL_TAGS if single_tokens(tokenizer, (tags.opener, tags.closer)))
    return Tagged(tokenizer, next(written, None) or next(known, THINK))


class Tagged:
    """Reasoning between two tags."""

    def __init__(self, tokenizer: Tokenizer, tags: Tags) -> None:
        self._tokenizer = tokenizer
        self._tags = tags
        self._ids = single_tokens(tokenizer, (tags.opener, tags.closer))
        self.marks: Mapping[int, str] = {token_id: tag for tag, token_id in self._ids.items()}
        template = tokenizer.info.chat_template
        self._wraps_answer = RESPONSE_OPEN + RESPONSE_CLOSE in template  # as Granite 3.3 asks
        gap = RESPONSE_OPEN if self._wraps_answer else tags.after_closer
        self._closer: Pieces = [self._ids.get(tags.closer, tags.closer), gap]
        self.can_switch = "enable_thinking" in template

    def stop_ids(self, declared: set[int]) -> set[int]:
        return declared

    def variables(self, thinking: bool, effort: str = "") -> TemplateVariables:
        variables: dict[str, bool | str] = {"enable_thinking": thinking} if self.can_switch else {}
        template = self._tokenizer.info.chat_template
        if effort and thinking and "reasoning_effort" in template:
            is_renamed = effort == "high" and "xhigh" in template  # as Qwen3.8 calls its highest
            variables["reasoning_effort"] = "xhigh" if is_renamed else effort
        return variables

    def closing(self) -> Pieces:
        return [self._tags.after_opener, *self._closer]

    def prompt_end(self, prompt_ids: Sequence[int], thinking: bool) -> Pieces:
        return []

    def splitter(self, prompt_ids: Sequence[int], has_tools: bool = False) -> Splitter:
        splitter = TagSplitter(self._tags, THINK if self._ids else self._tags, self._wraps_answer)
        if self._is_left_open(prompt_ids):
            splitter.open(by_token=bool(self._ids))
        return splitter

    def reply_start(self, prompt_ids: Sequence[int], text: str, reasoning: str) -> Pieces:
        tags = self._tags
        is_open = self._is_left_open(prompt_ids)
        if not (reasoning or is_open):
            return [text]
        pieces: Pieces = [reasoning]
        if not is_open:
            pieces[:0] = [self._ids.get(tags.opener, tags.opener), tags.label + tags.after_opener]
        if text or not reasoning:
            pieces += [*self._closer, text]
        return pieces

    def rules(self, lark: Lark, prompt_ids: Sequence[int], thinking: bool) -> Framing:
        tags = self._tags
        rest = f"{lark.text_through(tags.closer)} {GAP}"
        if self._is_left_open(prompt_ids):
            return Framing(rest, unclosed=f"{ANY_TEXT}?")
        may_reason = thinking and (self._ids or tags.closer in self._tokenizer.info.chat_template)
        if not may_reason:
            return Framing()
        opener = lark.marker(tags.opener)
        return Framing(f"({opener} {rest})?", unclosed=f"{opener} {ANY_TEXT}?")

    def _is_left_open(self, prompt_ids: Sequence[int]) -> bool:
        opening = self._tags.opener + self._tags.label
        tail = prompt_ids[-PROMPT_TAIL - len(opening) :]  # it may be spelled a letter at a time
        if self._ids and self._ids[self._tags.opener] not in tail:
            return False
        return self._tokenizer.decode(tail).rstrip().endswith(opening)


class _InMessages:
    """A format whose reply is several messages, and whose template takes an effort."""

    can_switch = True
    message_end: str
    reply_ends: tuple[str, ...]
    least_effort: str

    def __init__(self, tokenizer: Tokenizer, ids: Mapping[str, int]) -> None:
        self._tokenizer = tokenizer
        self._ids = ids
        self.marks: Mapping[int, str] = {token_id: token for token, token_id in ids.items()}

    def stop_ids(self, declared: set[int]) -> set[int]:
        ends = (single_tokens(self._tokenizer, [token]).values() for token in self.reply_ends)
        return declared.union(*ends) - {self._ids[self.message_end]}

    def variables(self, thinking: bool, effort: str = "") -> TemplateVariables:
        effort = effort if thinking else self.least_effort
        return {"reasoning_effort": effort} if effort else {}


class Harmony(_InMessages):
    """gpt-oss's format. It has no switch, so a reply without reasoning is begun for it."""

    message_end = END
    reply_ends = "<|return|>", "<|call|>"
    least_effort = "low"

    def closing(self) -> Pieces:
        return [self._ids[END], self._ids[START], "assistant", *self._header("final")]

    def prompt_end(self, prompt_ids: Sequence[int], thinking: bool) -> Pieces:
        return [] if thinking else self._header("final")

    def splitter(self, prompt_ids: Sequence[int], has_tools: bool = False) -> Splitter:
        return HarmonySplitter(self._open_channel(prompt_ids), has_tools)

    def reply_start(self, prompt_ids: Sequence[int], text: str, reasoning: str) -> Pieces:
        pieces: Pieces = []
        current = self._open_channel(prompt_ids)
        for channel, written in (("analysis", reasoning), ("final", text)):
            if not written:
                continue
            if current != channel:
                if current is not None:
                    pieces += [self._ids[END], self._ids[START], "assistant"]
                pieces += self._header(channel)
                current = channel
            pieces.append(written)
        return pieces

    def rules(self, lark: Lark, prompt_ids: Sequence[int], thinking: bool) -> Framing:
        if self._open_channel(prompt_ids):
            return Framing()
        header = f'{lark.marker(CHANNEL)} "{{}}" {lark.marker(MESSAGE)}'
        rest = f'{lark.text_through(END)} {lark.marker(START)} "assistant"'
        return Framing(f"({header.format('analysis')} {rest})?", heading=header.format("final"))

    def _header(self, channel: str) -> Pieces:
        return [self._ids[CHANNEL], channel, self._ids[MESSAGE]]

    def _open_channel(self, prompt_ids: Sequence[int]) -> str | None:
        if not prompt_ids or prompt_ids[-1] != self._ids[MESSAGE]:
            return None
        tail = self._tokenizer.decode(prompt_ids[-2 * PROMPT_TAIL : -1])
        return tail.rpartition(CHANNEL)[2].strip()


class Inkling(_InMessages):
    """Inkling's format. Some of its templates open the model's first message, and some don't."""

    message_end = END_MESSAGE
    reply_ends = ("<|content_model_end_sampling|>",)
    least_effort = "none"

    def closing(self) -> Pieces:
        return [self._ids[each] for each in (END_MESSAGE, MODEL, TEXT)]

    def prompt_end(self, prompt_ids: Sequence[int], thinking: bool) -> Pieces:
        pieces: Pieces = [] if self._ends_with(prompt_ids, MODEL) else [self._ids[MODEL]]
        return pieces if thinking else [*pieces, self._ids[TEXT]]

    def splitter(self, prompt_ids: Sequence[int], has_tools: bool = False) -> Splitter:
        return InklingSplitter(self._ends_with(prompt_ids, TEXT), has_tools)

    def reply_start(self, prompt_ids: Sequence[int], text: str, reasoning: str) -> Pieces:
        is_in_text = self._ends_with(prompt_ids, TEXT)
        if not reasoning:
            return [text] if is_in_text or not text else [self._ids[TEXT], text]
        pieces: Pieces = [self._ids[END_MESSAGE], self._ids[MODEL]] if is_in_text else []
        return [*pieces, self._ids[THINKING], reasoning, *([*self.closing(), text] if text else [])]

    def rules(self, lark: Lark, prompt_ids: Sequence[int], thinking: bool) -> Framing:
        ending, opener = lark.marker(END_MESSAGE), lark.marker(MODEL)
        if self._ends_with(prompt_ids, TEXT):
            return Framing(ending=ending)
        thought = f"{lark.marker(THINKING)} {lark.text_through(END_MESSAGE)} {opener}"
        return Framing(f"({thought})?", "", lark.marker(TEXT), ending, before_calls=opener)

    def _ends_with(self, prompt_ids: Sequence[int], token: str) -> bool:
        return list(prompt_ids[-1:]) == [self._ids[token]]


def single_tokens(tokenizer: Tokenizer, tokens: Iterable[str]) -> dict[str, int]:
    """Return their ids, or nothing unless each is one token."""
    found = {}
    for token in tokens:
        token_ids = tokenizer.encode(token)
        if not token_ids or tokenizer.id_to_token(token_ids[-1]) != token:
            return {}
        found[token] = token_ids[-1]
    return found
