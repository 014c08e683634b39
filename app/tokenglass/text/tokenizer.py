"""What the app needs of a model's tokenizer and chat template."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

TemplateMessages = Sequence[Mapping[str, Any]]
TemplateVariables = Mapping[str, Any]


class WithMarkers(str):
    """A message's content in which some control tokens are meant as such."""

    pieces: Sequence[str]  # every second one, from the first on, is a marker

    def __new__(cls, pieces: Sequence[str]) -> Self:
        joined = super().__new__(cls, "".join(pieces))
        joined.pieces = pieces
        return joined


@dataclass(frozen=True, kw_only=True)
class TokenizerInfo:
    size: int
    chat_template: str  # empty if there is none
    named_tokens: dict[str, str]  # such as bos_token; a template sees them as variables
    eos_token_id: int | None
    control_tokens: list[str]  # added tokens that mean something to the template, special or not
    first_token_id: int | None = None  # begins each chat's prompt, whatever the template writes


class Tokenizer(Protocol):
    """Any thread may use it."""

    info: TokenizerInfo
    special_tokens: dict[int, str]

    def encode(
        self, text: str, *, add_special_tokens: bool = False, split_special_tokens: bool = False
    ) -> list[int]:
        """Turn text into token ids. The two options mean what they do in transformers."""

    def decode(self, token_ids: Sequence[int]) -> str:
        """Special tokens are spelled out."""

    def id_to_token(self, token_id: int) -> str | None: ...

    def render_chat(self, messages: TemplateMessages) -> str:
        """Apply the chat template, without opening a reply."""

    def encode_chat(self, messages: TemplateMessages, variables: TemplateVariables) -> list[int]:
        """Return the prompt for the next reply. Control tokens in the messages stay text."""
