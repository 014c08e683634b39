"""A model's tokenizer and chat template: messages in, token ids out, and back to text."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import groupby
from typing import TYPE_CHECKING, Protocol

from tokenglass.core.errors import PromptError, first_line
from tokenglass.core.messages import Message, Picture, pictures_in
from tokenglass.core.picture_tokens import text_tokens
from tokenglass.core.requests import Request
from tokenglass.core.tools import Tool, ToolOffer
from tokenglass.text.calls.formats import call_format
from tokenglass.text.calls.parser import CallParser
from tokenglass.text.calls.references import without_references
from tokenglass.text.reasoning import Pieces, reasoning_format, single_tokens
from tokenglass.text.splitters import THINK, PlainText
from tokenglass.text.standalone_tokenizer import StandaloneTokenizer
from tokenglass.text.streaming import Detokenizer, ReplyText, StopText
from tokenglass.text.token_bytes import TokenBytes
from tokenglass.text.tokenizer import TemplateVariables, Tokenizer
from tokenglass.text.turns import Turns

if TYPE_CHECKING:
    from tokenglass.text.grammar import Constraint, Grammars


class Sight(Protocol):
    """What a prompt needs to know of a model that takes pictures."""

    @property
    def placeholder(self) -> str:
        """What the chat template writes for a picture."""

    @property
    def token_id(self) -> int:
        """The token that stands for each row of a picture's embedding."""

    def expansion(self, picture: Picture) -> str: ...

    def token_ids(self, picture: Picture) -> Sequence[int]: ...


class ChatFormat:
    def __init__(self, tokenizer: Tokenizer, declared_stop_ids: Iterable[int | None]) -> None:
        self._tokenizer = tokenizer
        info = tokenizer.info
        self.has_template = bool(info.chat_template)
        self.sight: Sight | None = None
        self.why_blind = "This model can't see pictures."
        self._reasoning = reasoning_format(tokenizer)
        self.can_think = self._reasoning.can_switch
        self._calls = call_format(info.chat_template)
        self._turns = Turns(tokenizer, self._reasoning.variables(True), self._calls)
        self._control_ids = {
            token_id
            for token_id, token in tokenizer.special_tokens.items()
            if token not in (THINK.opener, THINK.closer)
        }
        stop_ids = *declared_stop_ids, info.eos_token_id, self._end_of_turn_id()
        self.stop_ids = self._reasoning.stop_ids({each for each in stop_ids if each is not None})
        self.piece = cache(TokenBytes(tokenizer))
        sample = [tokenizer.id_to_token(token_id) for token_id in range(0, info.size, 13)]
        self.vocabulary = hashlib.sha256(ascii((info.size, sample)).encode()).hexdigest()[:16]

    @property
    def knows_tools(self) -> bool:
        return self._turns.takes_tools

    def encode(
        self,
        messages: Sequence[Message],
        thinking: bool = True,
        tools: Sequence[Tool] = (),
        effort: str = "",
    ) -> list[int]:
        """Return the prompt for the next reply. Control tokens in the messages stay text."""
        pictures = pictures_in(messages)
        if pictures and not self.sight:
            raise PromptError(self.why_blind)
        variables = dict(self._reasoning.variables(thinking, effort))
        tools = _written_out(tools)
        if tools and self.knows_tools:
            variables["tools"] = [tool.as_openai() for tool in tools]
        elif tools:
            messages = self._turns.describing(tools, messages)
        if not self.has_template:
            text = _plain_text(messages)
            return self._tokenizer.encode(text, add_special_tokens=True, split_special_tokens=True)
        if pictures:
            token_ids = self._with_pictures(messages, variables, pictures)
        else:
            with _template_at_work():
                token_ids = self._tokenizer.encode_chat(self._turns.arrange(messages), variables)
        first = self._tokenizer.info.first_token_id
        if first is not None and token_ids[:1] != [first]:
            token_ids.insert(0, first)
        # A reply that is begun as an answer could no longer be a call.
        end = self._reasoning.prompt_end(token_ids, thinking or bool(tools))
        return token_ids + self._encode_pieces(end)

    def constraint(self, request: Request, prompt_ids: Sequence[int]) -> "Constraint | None":
        """Any call is held to its tool's schema, as far as that can be compiled."""
        is_demanded = request.schema is not None or request.offer.needs_grammar or request.grammar
        # A reply that is taken up again may have begun in a way that the grammar doesn't allow.
        is_begun = request.prefix_tokens or request.next_token is not None
        if not (is_demanded or (request.offer.tools and not is_begun)):
            return None
        rules = partial(
            self._reasoning.rules,
            prompt_ids=text_tokens(prompt_ids),
            thinking=request.decoding.thinking,
        )
        try:
            offer = replace(request.offer, tools=_written_out(request.offer.tools))
            return self._grammars.constraint(request.schema, offer, rules, request.grammar)
        except PromptError:
            if is_demanded:
                raise
            return None

    def call_parser(self, offer: ToolOffer) -> CallParser | None:
        return CallParser(self._calls, offer) if offer.tools else None

    def encode_raw(self, prompt: str | Sequence[int]) -> list[int]:
        """Encode without the template. The caller may have applied one, so control tokens count."""
        info = self._tokenizer.info
        if isinstance(prompt, str):
            bos_token = info.named_tokens.get("bos_token")
            has_start = bos_token and prompt.startswith(bos_token)
            prompt = self._tokenizer.encode(prompt, add_special_tokens=not has_start)
        if not prompt:
            raise PromptError("The prompt is empty.")
        self.check_ids(prompt, "The prompt")
        return list(prompt)

    def check_ids(self, token_ids: Collection[int], holder: str) -> None:
        """Raise PromptError unless all are in the vocabulary."""
        size = self._tokenizer.info.size
        if token_ids and not 0 <= min(token_ids) <= max(token_ids) < size:
            raise PromptError(
                f"{holder} has an unknown token. This model's token ids run from 0 to {size - 1:,}."
            )

    def encode_prefix(self, prompt_ids: Sequence[int], text: str, reasoning: str) -> list[int]:
        """Encode a reply's beginning as the model would have written it."""
        return self._encode_pieces(self._reasoning.reply_start(prompt_ids, text, reasoning))

    def encode_closing(self) -> list[int]:
        """Encode the end of the reasoning, as the model would write it."""
        return self._encode_pieces(self._reasoning.closing())

    def kept_reasoning(self, message: Message) -> str:
        """Return a message's reasoning if the model is shown it again."""
        return self._turns.kept_reasoning(message)

    def count(self, text: str) -> int:
        return len(self._tokenizer.encode(text))

    def decode(self, token_ids: Sequence[int], with_calls: bool = False) -> str:
        """Control tokens are left out; `with_calls`, not those that mark a tool call."""
        hidden = self._hidden_beside_calls if with_calls else self._control_ids
        return self._tokenizer.decode([each for each in token_ids if each not in hidden])

    def reply_text(
        self,
        prompt_ids: Sequence[int],
        stop: Sequence[str],
        raw_prompt: bool = False,
        calls: CallParser | None = None,
    ) -> ReplyText:
        marks = self._reasoning.marks
        stop_text = StopText(stop, {**self._tokenizer.special_tokens, **marks} if stop else {})
        decode = partial(self.decode, with_calls=calls is not None)
        if raw_prompt or not self.has_template:  # it goes on from the prompt, leading space and all
            detokenizer = Detokenizer(decode, prompt_ids[-8:])
            return ReplyText(detokenizer, PlainText(), {}, stop_text, calls)
        splitter = self._reasoning.splitter(text_tokens(prompt_ids), calls is not None)
        opener_id = self._call_markers.get(self._calls.opener) if calls else None
        return ReplyText(Detokenizer(decode), splitter, marks, stop_text, calls, opener_id)

    @cached_property
    def _call_markers(self) -> dict[str, int]:
        """Those that are tokens of their own."""
        calls = self._calls
        markers = filter(
            None, (calls.opener, calls.closer, *calls.other_openers, *calls.other_markers)
        )
        found = (single_tokens(self._tokenizer, [marker]) for marker in markers)
        return {marker: token_id for each in found for marker, token_id in each.items()}

    @cached_property
    def _hidden_beside_calls(self) -> set[int]:
        return self._control_ids - set(self._call_markers.values())

    @cached_property
    def _grammars(self) -> "Grammars":
        from tokenglass.text.grammar import Grammars

        if not isinstance(self._tokenizer, StandaloneTokenizer):
            raise PromptError("A schema can't be enforced with this model's kind of tokenizer.")
        markers = self._call_markers | {text: at for at, text in self._reasoning.marks.items()}
        return Grammars(self._tokenizer.backend, markers, self.stop_ids, self._calls)

    def _with_pictures(
        self, messages: Sequence[Message], variables: TemplateVariables, pictures: list[Picture]
    ) -> list[int]:
        sight = self.sight
        assert sight and isinstance(self._tokenizer, StandaloneTokenizer)
        expansions = [sight.expansion(picture) for picture in pictures]
        with _template_at_work():
            entries = self._turns.arrange(messages)
            token_ids = self._tokenizer.encode_chat(
                entries, variables, sight.placeholder, expansions
            )
        own = [token_id for picture in pictures for token_id in sight.token_ids(picture)]
        if token_ids.count(stand_in := sight.token_id) != len(own):
            raise PromptError("The model's chat template and its processor don't fit together.")
        upcoming = iter(own)
        return [next(upcoming) if each == stand_in else each for each in token_ids]

    def _encode_pieces(self, pieces: Pieces) -> list[int]:
        token_ids: list[int] = []
        for is_text, run in groupby(pieces, lambda piece: isinstance(piece, str)):
            if is_text:
                text = "".join(map(str, run))
                token_ids += self._tokenizer.encode(text, split_special_tokens=True)
            else:
                token_ids += map(int, run)
        return token_ids

    def _end_of_turn_id(self) -> int | None:
        """Find the control token that closes a reply. Not every model declares it."""
        closing = self._tokenizer.encode(self._turns.after_reply().strip())
        return closing[0] if closing and closing[0] in self._control_ids else None


def _written_out(tools: Sequence[Tool]) -> tuple[Tool, ...]:
    return tuple(replace(each, parameters=without_references(each.parameters)) for each in tools)


@contextmanager
def _template_at_work() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a template is a program, and may raise anything
        raise PromptError(
            f"The model's chat template refused this chat: {first_line(error)}."
        ) from error


def _plain_text(messages: Sequence[Message]) -> str:
    text = ""
    for message in messages:
        gap = "\n\n" if text and message.role != "assistant" else ""
        text += gap + message.all_text
    return text
