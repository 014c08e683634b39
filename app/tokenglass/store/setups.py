"""What a chat or an assistant remembers of how its replies are to be made."""

from contextlib import suppress
from functools import partial
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, field_validator

from tokenglass.core.errors import TokenglassError
from tokenglass.core.settings import Decoding, ModelRef
from tokenglass.core.tools import ANY_OBJECT, read_schema
from tokenglass.store.validation import CleanText, is_valid, usable_part


class Setup(BaseModel):
    model_config = ConfigDict(frozen=True)

    model: ModelRef | None = None  # None means the one that is loaded
    decoding: Decoding | None = None  # None means that of new chats
    json_schema: CleanText | None = None  # as the user wrote it; empty means any object
    tool_sources: tuple[CleanText, ...] = ()  # the servers and built-in tools that are on, by name
    tools_off: tuple[CleanText, ...] = ()  # of theirs, each as "source/tool"
    read_all: bool = False  # the model reads the documents whole, however long that takes
    links: tuple[CleanText, ...] = ()  # a project's files and folders, which are kept current
    assistant: CleanText = ""  # the name of the one that the chat began with
    # Each stands in for the messages up to the one whose id is its key.
    history_summaries: dict[CleanText, CleanText] = {}
    needs_title: bool = False  # its title is still its first line
    named_by_user: bool = False  # so its title quotes no message

    @field_validator("model")
    @classmethod
    def _is_named(cls, ref: ModelRef | None) -> ModelRef | None:
        return ref if ref and ref.model.strip() else None

    def changed(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def answer_schema(self) -> dict[str, Any] | None:
        if self.json_schema is not None:
            with suppress(TokenglassError):  # it was edited by hand
                return parse_schema(self.json_schema)
        return None

    def as_json(self) -> dict[str, Any]:
        """Leave out the defaults, but not those inside `decoding`, which a version may change."""
        usual = Setup().model_dump()
        return {k: v for k, v in self.model_dump().items() if v != usual[k]}


def parse_schema(text: str) -> dict[str, Any]:
    """Raise TokenglassError if it is no JSON Schema."""
    return read_schema(text, "That") if text.strip() else dict(ANY_OBJECT)


def read_setup(stored: object) -> Setup:
    """A wrong value takes its default, and the others are kept."""
    if not isinstance(stored, dict):
        return Setup()
    if stored.get("use_tools") is False:  # release 0.2's switch for all of them
        stored = stored | {"tool_sources": ()}
    accepts = partial(is_valid, Setup)
    return Setup.model_validate(stored if accepts(stored) else usable_part(stored, accepts, []))
