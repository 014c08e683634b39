"""Reads text, code, CSV and Markdown as they are."""

import re

from tokenglass.core.errors import EncodingInDoubt, TokenglassError
from tokenglass.core.textfiles import decode_text
from tokenglass.documents.readers.pieces import Pieces

CONTROL_CODES = re.compile("[\x01-\x08\x0e-\x1a\x1c-\x1f]")


def read(data: bytes, name: str) -> Pieces:
    binary = TokenglassError(f"{name} is a binary file, of no kind that Tokenglass reads.")
    try:
        text = decode_text(data, name)
    except EncodingInDoubt:
        if _is_binary(data.decode("latin-1")):
            raise binary from None
        raise
    except TokenglassError:
        raise binary from None
    if _is_binary(text):
        raise binary
    yield text


def _is_binary(text: str) -> bool:
    return len(CONTROL_CODES.findall(text)) > len(text) / 100
