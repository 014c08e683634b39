"""Reads prompts from arguments, standard input and message files."""

import json
import os
from pathlib import Path
from typing import BinaryIO

from tokenglass.core.errors import TokenglassError
from tokenglass.core.requests import ROLES, Turn
from tokenglass.core.textfiles import decode_text, well_formed
from tokenglass.core.units import format_bytes

MAX_INPUT_BYTES = 16 * 2**20
MESSAGES_SHAPE = 'a JSON list such as [{"role": "user", "content": "Hello"}]'


def clean_argument(text: str) -> str:
    """An argument in another encoding than the terminal's arrives with half characters."""
    return text if well_formed(text) == text else decode_text(os.fsencode(text), "An argument")


def read_text(stream: BinaryIO, name: str) -> str:
    data = stream.read(MAX_INPUT_BYTES + 1)
    if len(data) > MAX_INPUT_BYTES:
        raise TokenglassError(f"{name} is over the limit of {format_bytes(MAX_INPUT_BYTES)}.")
    return decode_text(data, name)


def read_messages(file: Path) -> list[Turn]:
    """A list of messages in OpenAI's shape, bare or under the key "messages"."""
    try:
        with file.open("rb") as stream:
            content = json.loads(read_text(stream, str(file)))
    except OSError as error:
        raise TokenglassError(f"{file} can't be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise TokenglassError(f"{file} is not JSON ({error}). Give {MESSAGES_SHAPE}.") from error
    messages = content.get("messages") if isinstance(content, dict) else content
    if not isinstance(messages, list):
        raise TokenglassError(f"{file} holds no messages. Give {MESSAGES_SHAPE}.")
    return [_turn(entry, f"Message {n} of {file}") for n, entry in enumerate(messages, start=1)]


def _turn(message: object, where: str) -> Turn:
    if not isinstance(message, dict) or message.get("role") not in ROLES:
        raise TokenglassError(f"{where} needs a role: {', '.join(ROLES)}.")
    content = message.get("content")
    if isinstance(content, list):
        texts = [part.get("text") if isinstance(part, dict) else None for part in content]
        if all(isinstance(text, str) for text in texts):
            content = "\n".join(map(str, texts))
    if not isinstance(content, str):
        raise TokenglassError(f"{where} needs text as its content.")
    return Turn(message["role"], well_formed(content))
