"""Reads stored JSON through pydantic, so that a wrong value costs only itself."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel

from tokenglass.core.errors import TokenglassError
from tokenglass.core.textfiles import well_formed

CleanText = Annotated[str, AfterValidator(well_formed)]
MAX_ITEMS_TRIED = 500  # one by one, each beside those before it


def is_valid(model: type[BaseModel], stored: object) -> bool:
    try:
        model.model_validate(stored)
    except (ValueError, TypeError, TokenglassError):
        return False
    return True


def without_nulls(stored: Any) -> Any:
    """Copy an object without its null keys, so that their defaults apply."""
    if isinstance(stored, dict):
        return {key: without_nulls(value) for key, value in stored.items() if value is not None}
    return stored


def usable_part(
    stored: Any, accepts: Callable[[Any], bool], dropped: list[str], path: str = ""
) -> Any:
    """Copy an object or a list without the values that make `accepts` refuse it, at any depth.

    The paths of those values are added to `dropped`.
    """
    is_list = isinstance(stored, list)
    kept: dict[Any, Any] = {}

    def whole(parts: dict[Any, Any]) -> Any:
        return list(parts.values()) if is_list else parts

    def accepts_with(key: Any, value: Any) -> bool:
        return accepts(whole(kept | {key: value}))

    for key, value in enumerate(stored) if is_list else stored.items():
        inner_path = f"{path}.{key}" if path else str(key)
        accepts_value = partial(accepts_with, key)
        if accepts_value(value):
            kept[key] = value
            continue
        inner_dropped: list[str] = []
        if isinstance(value, dict | list) and len(value) <= MAX_ITEMS_TRIED:
            value = usable_part(value, accepts_value, inner_dropped, inner_path)
        if inner_dropped and value and accepts_value(value):
            kept[key] = value
            dropped += inner_dropped
        else:
            dropped.append(inner_path)
    return whole(kept)
