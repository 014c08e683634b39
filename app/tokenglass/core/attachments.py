"""A file's text, as part of a message."""

import json
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Attachment:
    name: str
    text: str

    @property
    def for_model(self) -> str:
        return f"<file name={json.dumps(self.name, ensure_ascii=False)}>\n{self.text}\n</file>"


def with_attachments(text: str, attachments: Iterable[Attachment]) -> str:
    """Files come first, so that the model reads the question last."""
    return "\n\n".join(filter(None, [*(each.for_model for each in attachments), text]))
