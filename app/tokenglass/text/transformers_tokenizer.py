"""A tokenizer from transformers: the reference, and the source of a standalone one."""

from collections.abc import Callable, Sequence
from threading import Lock
from typing import Any

import tokenizers

from tokenglass.text.standalone_tokenizer import StandaloneTokenizer
from tokenglass.text.template import control_tokens
from tokenglass.text.tokenizer import TemplateMessages, TemplateVariables, Tokenizer, TokenizerInfo

# A class that overrides one of these does something that its saved backend would not.
TEXT_METHODS = {"__call__", "encode", "_encode_plus", "decode", "_decode", "apply_chat_template"}
SAMPLE = " In  1905, don't\n\n\tÉcrit 日本 🦩 "


class TransformersTokenizer:
    def __init__(self, native: Any) -> None:
        self._native = native
        self._encoding = Lock()  # the library takes an option as a change to the tokenizer
        added = native.added_tokens_decoder
        self.special_tokens = {at: token.content for at, token in added.items() if token.special}
        template = native.chat_template or ""
        if isinstance(template, dict):
            template = template.get("default", "")
        declared = getattr(native, "chat_control_tokens", None)
        self.info = TokenizerInfo(
            size=len(native),
            chat_template=template,
            named_tokens=dict(native.special_tokens_map),
            eos_token_id=native.eos_token_id,
            control_tokens=control_tokens(added.values(), template, declared),
        )

    def encode(
        self, text: str, *, add_special_tokens: bool = False, split_special_tokens: bool = False
    ) -> list[int]:
        options = {"split_special_tokens": True} if split_special_tokens else {}
        with self._encoding:
            return list(self._native.encode(text, add_special_tokens=add_special_tokens, **options))

    def decode(self, token_ids: Sequence[int]) -> str:
        return str(self._native.decode(list(token_ids), clean_up_tokenization_spaces=False))

    def id_to_token(self, token_id: int) -> str | None:
        token: str | None = self._native.convert_ids_to_tokens(token_id)
        return token

    def render_chat(self, messages: TemplateMessages) -> str:
        return str(self._native.apply_chat_template(messages, tokenize=False))

    def encode_chat(self, messages: TemplateMessages, variables: TemplateVariables) -> list[int]:
        with self._encoding:
            token_ids = self._native.apply_chat_template(
                messages,
                add_generation_prompt=True,
                sanitize_control_tokens=True,
                return_dict=False,
                **variables,
            )
        return list(token_ids)

    def standalone(self) -> StandaloneTokenizer | None:
        """Return a copy that needs no transformers, if it gives the same results on samples."""
        backend = getattr(self._native, "backend_tokenizer", None)
        if not isinstance(backend, tokenizers.Tokenizer) or _has_own_rules(self._native):
            return None
        copy = StandaloneTokenizer(tokenizers.Tokenizer.from_str(backend.to_str()), self.info)
        return copy if _samples(copy) == _samples(self) else None


def _has_own_rules(native: Any) -> bool:
    for kind in type(native).__mro__:
        if "backend_tokenizer" in vars(kind):
            return False
        if TEXT_METHODS & vars(kind).keys():
            return True
    return True


def _samples(tokenizer: Tokenizer) -> list[object]:
    typed = SAMPLE + " x".join(tokenizer.info.control_tokens[:50])
    user = {"role": "user", "content": typed}
    reply = {"role": "assistant", "content": SAMPLE}
    system = {"role": "system", "content": SAMPLE}
    results = [
        _result(tokenizer.encode, typed, add_special_tokens=True),
        _result(tokenizer.encode, typed, split_special_tokens=True),
        _result(tokenizer.decode, tokenizer.encode(typed)),
    ]
    if tokenizer.info.chat_template:
        for chat in ([user], [user, reply, user], [system, user]):
            results.append(_result(tokenizer.render_chat, chat))
            for variables in ({}, {"enable_thinking": True}, {"enable_thinking": False}):
                results.append(_result(tokenizer.encode_chat, chat, variables))
    return results


def _result(call: Callable[..., object], *arguments: object, **options: object) -> object:
    try:
        return call(*arguments, **options)
    except Exception:  # a template may refuse a chat with any error
        return None
