"""A tokenizer that needs only `tokenizers` and Jinja, and gives transformers' token ids."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from threading import Lock
from typing import Any

import jinja2
import tokenizers

from tokenglass.text.template import compile_template
from tokenglass.text.tokenizer import (
    TemplateMessages,
    TemplateVariables,
    TokenizerInfo,
    WithMarkers,
)

# A control token in a message goes through the template between these private-use characters.
OPEN, CLOSE = "\U000f0000", "\U000f0001"


class StandaloneTokenizer:
    def __init__(self, backend: tokenizers.Tokenizer, info: TokenizerInfo) -> None:
        self.backend = backend
        self.info = info
        self._encoding = Lock()  # the library takes an option as a change to the tokenizer
        backend.no_truncation()
        backend.no_padding()
        added = backend.get_added_tokens_decoder()
        self.special_tokens = {at: token.content for at, token in added.items() if token.special}
        self._added_ids = {token.content: at for at, token in added.items()}

    def encode(
        self, text: str, *, add_special_tokens: bool = False, split_special_tokens: bool = False
    ) -> list[int]:
        with self._encoding:
            self.backend.encode_special_tokens = split_special_tokens
            # Unlike `encode`, this releases the GIL, so a long text doesn't freeze the window.
            (found,) = self.backend.encode_batch_fast([text], add_special_tokens=add_special_tokens)
        return list(found.ids)

    def decode(self, token_ids: Sequence[int]) -> str:
        return str(self.backend.decode(list(token_ids), skip_special_tokens=False))

    def id_to_token(self, token_id: int) -> str | None:
        token: str | None = self.backend.id_to_token(token_id)
        return token

    def render_chat(self, messages: TemplateMessages) -> str:
        return self._render(messages, {"add_generation_prompt": False})

    def encode_chat(
        self,
        messages: TemplateMessages,
        variables: TemplateVariables,
        placeholder: str = "",
        expansions: Sequence[str] = (),
    ) -> list[int]:
        """Each `placeholder` that the template writes is replaced by the next of `expansions`."""
        prompt = self._render(
            self._mark_all(messages), {"add_generation_prompt": True, **self._mark_all(variables)}
        )
        if expansions:
            around = re.split(f"(?<!{OPEN}){re.escape(placeholder)}", prompt)
            if len(around) != len(expansions) + 1:
                raise ValueError("it doesn't mark the place of each picture")
            prompt = "".join(map(str.__add__, around, [*expansions, ""]))
        first, *rest = re.split(f"([{OPEN}{CLOSE}])", prompt)
        token_ids = self.encode(first)
        marks = [*rest[::2], ""]
        for index, text in enumerate(rest[1::2]):
            if marks[index : index + 2] == [OPEN, CLOSE] and text in self._added_ids:
                token_ids += self._control_token_as_text(text)
            elif text:
                token_ids += self._in_mid_text(text, self.encode)
        return token_ids

    @cached_property
    def _template(self) -> jinja2.Template:
        return compile_template(self.info.chat_template)

    def _render(self, messages: TemplateMessages, variables: TemplateVariables) -> str:
        given = {"messages": messages, "tools": None, "documents": None, **variables}
        return self._template.render(self.info.named_tokens, **given)

    def _mark_all(self, value: Any) -> Any:
        if isinstance(value, WithMarkers):
            pieces = enumerate(value.pieces)
            return "".join(self._mark(piece) if at % 2 else piece for at, piece in pieces)
        if isinstance(value, str):
            return self._mark(value)
        if isinstance(value, Mapping):
            return {self._mark_all(key): self._mark_all(each) for key, each in value.items()}
        if isinstance(value, Sequence):
            return [self._mark_all(each) for each in value]
        return value

    def _mark(self, text: str) -> str:
        text = text.replace(OPEN, "").replace(CLOSE, "")  # a message can't bring marks of its own
        if self._any_control_token is None:
            return text
        return self._any_control_token.sub(lambda found: OPEN + found[0] + CLOSE, text)

    @cached_property
    def _any_control_token(self) -> re.Pattern[str] | None:
        tokens = sorted(self.info.control_tokens, key=len, reverse=True)
        return re.compile("|".join(map(re.escape, tokens))) if tokens else None

    def _control_token_as_text(self, token: str) -> list[int]:
        token_ids = self._in_mid_text(token, self._encode_without_added_tokens)
        if self._added_ids[token] in token_ids:
            raise ValueError(f"the tokenizer can't write {token} as plain text")
        return token_ids

    def _in_mid_text(self, text: str, encode: Callable[[str], list[int]]) -> list[int]:
        """Encode behind a newline, since some tokenizers put a space before a text's start."""
        newline = self.encode("\n")
        token_ids = encode("\n" + text)
        return token_ids[len(newline) :] if token_ids[: len(newline)] == newline else encode(text)

    def _encode_without_added_tokens(self, text: str) -> list[int]:
        bare = tokenizers.Tokenizer(self.backend.model)
        bare.normalizer = self.backend.normalizer
        bare.pre_tokenizer = self.backend.pre_tokenizer
        return list(bare.encode(text).ids)
