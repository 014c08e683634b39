"""Reads prompts from arguments, standard input and message files."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from tokenglass.core.errors import EncodingInDoubt, TokenglassError
from tokenglass.core.messages import Message, showing_pictures
from tokenglass.core.openai_messages import MessageError, from_openai
from tokenglass.core.textfiles import as_utf8, decode_text, well_formed
from tokenglass.core.tools import read_schema
from tokenglass.core.units import format_bytes

MAX_INPUT_BYTES = 16 * 2**20
MESSAGES_SHAPE = 'a JSON list such as [{"role": "user", "content": "Hello"}]'


def clean_argument(text: str) -> str:
    """Replace the half characters that an argument in another encoding arrives with."""
    if well_formed(text) == text:
        return text
    return decode_text(os.fsencode(text), "An argument", may_guess=True)


def encoding_chooser(encoding: str | None) -> Callable[[EncodingInDoubt], str]:
    """Settle doubts by --encoding, or else refuse, and say that it exists."""

    def choose(doubt: EncodingInDoubt) -> str:
        if not encoding:
            example = next(iter(doubt.samples))
            raise TokenglassError(f"{doubt.cause} Name the right one, as in --encoding {example}.")
        return encoding

    return choose


def read_text(stream: BinaryIO, name: str, encoding: str | None) -> str:
    data = stream.read(MAX_INPUT_BYTES + 1)
    if len(data) > MAX_INPUT_BYTES:
        raise TokenglassError(f"{name} is over the limit of {format_bytes(MAX_INPUT_BYTES)}.")
    try:
        return decode_text(data, name)
    except EncodingInDoubt as doubt:
        return decode_text(as_utf8(data, encoding_chooser(encoding)(doubt), name), name)


def read_messages(file: Path, encoding: str | None = None) -> list[Message]:
    """Read a list of messages in OpenAI's shape, bare or under the key "messages"."""
    try:
        content = json.loads(_read_file(file, encoding))
    except (ValueError, RecursionError) as error:
        raise TokenglassError(f"{file} is not JSON ({error}). Give {MESSAGES_SHAPE}.") from error
    messages = content.get("messages") if isinstance(content, dict) else content
    if not isinstance(messages, list):
        raise TokenglassError(f"{file} holds no messages. Give {MESSAGES_SHAPE}.")
    try:
        return [*showing_pictures(from_openai(messages))]
    except MessageError as error:
        raise TokenglassError(f"Message {error.index + 1} of {file} {error}.") from error


def read_schema_file(file: Path, encoding: str | None) -> dict[str, Any]:
    return read_schema(_read_file(file, encoding), str(file))


def _read_file(file: Path, encoding: str | None) -> str:
    try:
        with file.open("rb") as stream:
            return read_text(stream, str(file), encoding)
    except OSError as error:
        raise TokenglassError(f"{file} can't be read: {error.strerror}.") from error
