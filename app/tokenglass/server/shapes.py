"""Checks a call's body against its shape. What can't be honoured is refused by name."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError

from tokenglass.core.durations import seconds_in
from tokenglass.core.textfiles import well_formed
from tokenglass.server.errors import ApiError

Text = Annotated[str, AfterValidator(well_formed)]
KeepAlive = Annotated[float, BeforeValidator(seconds_in)]
OPENAI_LABELS = frozenset(
    {
        "user",
        "metadata",
        "safety_identifier",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "service_tier",
        "storage_routing",
        "access_programs",
    }
)


class Shape(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class Loose(BaseModel):
    """An inner object whose other keys are hints, such as where to cache."""

    model_config = ConfigDict(strict=True, extra="ignore")


class CallBody(Shape):
    ignored: ClassVar[frozenset[str]] = frozenset()
    # Options that we lack, with the values at which they ask for nothing.
    idle: ClassVar[Mapping[str, list[object]]] = {}

    @classmethod
    def parse(cls, content: bytes) -> Self:
        try:
            given = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise ApiError(400, f"The body is not JSON: {error}.", "invalid_json") from error
        if not isinstance(given, dict):
            raise ApiError(400, "The body must be a JSON object.", "invalid_json")
        return cls.of(given)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        asked = {
            name: value
            for name, value in given.items()
            if value is not None and name not in cls.ignored and value not in cls.idle.get(name, ())
        }
        try:
            return cls.model_validate(asked)
        except ValidationError as error:
            problems = error.errors(include_url=False)
            first = min(problems, key=lambda each: each["type"] != "extra_forbidden")
            where = ".".join(str(step)[:100] for step in first["loc"] if step != "[key]")
            if first["type"] == "extra_forbidden":
                raise unsupported(where, cls.idle.get(where)) from error
            raise invalid(where, first["msg"]) from error


def unsupported(name: str, idle: list[object] | None = None) -> ApiError:
    unless = f", other than as {json.dumps(idle[0])}" if idle else ""
    message = f"Tokenglass doesn't support {name[:100]}{unless}."
    return ApiError(400, message, "unsupported_parameter", name[:100])


def invalid(where: str, problem: str) -> ApiError:
    return ApiError(400, f"{where}: {problem}.", "invalid_value", where)


def objects_in(content: object, where: str, text_type: str) -> list[dict[str, Any]]:
    """Return a message's parts. A string stands for one part of text."""
    if isinstance(content, str):
        return [{"type": text_type, "text": content}]
    if not (isinstance(content, list) and all(isinstance(each, dict) for each in content)):
        raise invalid(where, "it must be text, or a list of objects")
    return content
