"""Reads the files that the user picked for a message or an assistant."""

from pathlib import Path
from threading import Event as CancelFlag

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import TokenglassError
from tokenglass.core.heavy_imports import importing
from tokenglass.core.messages import Attachment, check_size

MOST_PROBLEMS_SHOWN = 4


def read_all(
    paths: list[Path], problems: list[str], report: ProgressCallback, cancel: CancelFlag
) -> list[Attachment]:
    with importing():
        from tokenglass.documents.attaching import read_attachments
        from tokenglass.documents.reading import Reader

    attachments: list[Attachment] = []
    with Reader(report, cancel, problems.append) as reader:
        for path in paths:
            try:
                attachments += read_attachments(path, reader)
            except TokenglassError as error:
                problems.append(str(error))
            check_size(attachments)
    return attachments


def problems_text(problems: list[str]) -> str:
    shown = problems[:MOST_PROBLEMS_SHOWN]
    if len(problems) > len(shown):
        shown.append(f"There are {len(problems) - len(shown):,} more like these.")
    return "\n".join(shown)
