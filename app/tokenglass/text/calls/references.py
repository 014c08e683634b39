"""Writes out a schema's references, which most chat templates can't follow."""

from typing import Any

from tokenglass.core.tools import Schema
from tokenglass.text.calls.base import DEFINITIONS

MOST_PARTS = 20_000  # a few references that each use the next twice would fill the memory


def without_references(schema: Schema) -> Schema:
    """Put each `$ref`'s definition in its place. A recursive or huge schema is left as it is."""
    known = {
        f"#/{key}/{name}": definition
        for key in DEFINITIONS
        if isinstance(definitions := schema.get(key), dict)
        for name, definition in definitions.items()
    }
    parts = 0

    def written_out(part: Any, inside: tuple[str, ...]) -> Any:
        nonlocal parts
        if (parts := parts + 1) > MOST_PARTS:
            raise ValueError("it is too large")
        if isinstance(part, list):
            return [written_out(each, inside) for each in part]
        if not isinstance(part, dict):
            return part
        own = {key: written_out(value, inside) for key, value in part.items()}
        if not isinstance(reference := own.get("$ref"), str):
            return own
        if reference in inside or not isinstance(known.get(reference), dict):
            raise ValueError("it is recursive, or refers to something else")
        del own["$ref"]
        return written_out(known[reference], (*inside, reference)) | own

    try:
        rest = {key: value for key, value in schema.items() if key not in DEFINITIONS}
        return dict(written_out(rest, ())) if known else schema
    except (ValueError, RecursionError):
        return schema
