"""Reads the files that the user picked for a message or a project."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event as CancelFlag
from typing import Self

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import TokenglassError
from tokenglass.core.events import LoadProgress
from tokenglass.core.heavy_imports import importing
from tokenglass.core.messages import Attachment, check_size
from tokenglass.ui.state.encodings import EncodingChooser, Encodings

MOST_LINES_SHOWN = 4


@dataclass
class Outcome:
    """What reading some files gave, and what the user should be told."""

    attachments: list[Attachment] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # with files that are left out
    remarks: list[str] = field(default_factory=list)  # on files that were read

    @classmethod
    def of(cls, attachments: list[Attachment], warnings: list[str]) -> Self:
        """Sort a reader's warnings. A remark begins with the name of a file that was read."""
        outcome = cls(attachments)
        names = tuple(f"{each.name} " for each in attachments)
        for warning in warnings:
            (outcome.remarks if warning.startswith(names) else outcome.problems).append(warning)
        for each in attachments:
            _ = each.digest  # it is cached, so that saving needn't hash on the GUI thread
        return outcome

    @classmethod
    def failure(cls, problem: str) -> Self:
        """A reading that was cancelled has an empty problem."""
        return cls(problems=[problem] if problem else [])

    @property
    def is_long(self) -> bool:
        return len(self.problems) + len(self.remarks) > MOST_LINES_SHOWN

    @property
    def summary(self) -> str:
        """A few lines, with the problems first."""
        problems = self.problems[:MOST_LINES_SHOWN]
        remarks = self.remarks[: MOST_LINES_SHOWN - len(problems)]
        if more := len(self.problems) - len(problems):
            problems.append(f"There are {more:,} more like these.")
        if more := len(self.remarks) - len(remarks):
            remarks.append(f"Further notes on the files that are attached: {more:,}.")
        return "\n".join([*problems, *remarks])

    @property
    def details(self) -> str:
        lists = {"Left out:": self.problems, "Attached, with a note:": self.remarks}
        return "\n\n".join("\n".join([title, *lines]) for title, lines in lists.items() if lines)


def read_all(
    paths: list[Path], encodings: Encodings, report: ProgressCallback, cancel: CancelFlag
) -> Outcome:
    with importing():
        from tokenglass.documents.attaching import read_attachments
        from tokenglass.documents.reading import Reader

    attachments: list[Attachment] = []
    warnings: list[str] = []
    errors = []
    with Reader(report, cancel, warnings.append, EncodingChooser(encodings, cancel)) as reader:
        for path in paths:
            try:
                attachments += read_attachments(path, reader)
            except TokenglassError as error:
                errors.append(str(error))
            check_size(attachments)
    outcome = Outcome.of(attachments, warnings)
    outcome.problems += errors
    return outcome


def read_pictures(
    attachments: Sequence[Attachment], report: ProgressCallback, cancel: CancelFlag
) -> Outcome:
    """Replace each picture by its text. One without text stays."""
    report(LoadProgress("Reading the text of the pictures"))
    with importing():
        from tokenglass.documents.attaching import with_pictures_read
        from tokenglass.documents.reading import Reader

    warnings: list[str] = []
    with Reader(report, cancel, warnings.append) as reader:
        return Outcome.of(with_pictures_read(attachments, reader), warnings)
