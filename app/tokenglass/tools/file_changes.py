"""Changes one piece of a text file, in a way that can be shown before and undone after."""

import os
import re
import shutil
import tempfile
from difflib import unified_diff
from pathlib import Path
from typing import NamedTuple

from tokenglass.core.messages import FileChange
from tokenglass.tools.source import ToolError

MOST_BYTES = 2**21
LINE_END = re.compile(r"\r?\n")
HUNK_HEADER = re.compile(r"^@@ -(\d+).*")
KEPT_AROUND = 40  # characters, by which an undo finds the place again
SHOWN_OF_A_LINE = 200  # characters on each side of a change


class Edit(NamedTuple):
    """A file's text, and what is to replace a part of it."""

    file: Path
    text: str
    start: int
    end: int
    new: str

    @property
    def result(self) -> str:
        return self.text[: self.start] + self.new + self.text[self.end :]

    def difference(self) -> str:
        """Show all that changes, but only the near part of long lines around it."""
        most = SHOWN_OF_A_LINE
        above = self.text[: self.start].lstrip("\ufeff").split("\n")
        below = self.text[self.end :].split("\n")
        lead = "\n".join(f"…{line[-most:]}" if len(line) > most else line for line in above)
        tail = "\n".join(f"{line[:most]}…" if len(line) > most else line for line in below)
        before, after = (
            LINE_END.split(lead + each + tail)
            for each in (self.text[self.start : self.end], self.new)
        )
        lines = [*unified_diff(before, after, lineterm="", n=2)][2:]
        return "\n".join(HUNK_HEADER.sub(r"From line \1:", line) for line in lines)

    def apply(self) -> FileChange:
        """Write the file whole or not at all, and return what undoes that."""
        result, around = self.result, KEPT_AROUND
        _write(self.file, result)
        while True:
            lead, tail = self.text[: self.start][-around:], self.text[self.end :][:around]
            if _is_unique(after := lead + self.new + tail, result):
                before = lead + self.text[self.start : self.end] + tail
                return FileChange(str(self.file), before, after)
            around *= 2


def plan_edit(file: Path, old: str, new: str) -> Edit:
    """Find the one place that has `old`. New lines end as the line does on which it begins."""
    text = read_exactly(file)
    plain, old, new = (LINE_END.sub("\n", each) for each in (text, old, new))
    if old not in plain:
        raise ToolError(
            f"{file.name} doesn't have that old_text. Read it, and copy from it exactly."
        )
    if not _is_unique(old, plain):
        raise ToolError(f"{file.name} has that old_text more than once. Give more of it.")
    if old == new:
        raise ToolError("The new_text is the same as the old_text.")
    endings, at = LINE_END.findall(text), plain.index(old)
    line = plain.count("\n", 0, at)
    start = at + endings[:line].count("\r\n")
    end = start + len(old) + endings[line : line + old.count("\n")].count("\r\n")
    ending = endings[min(line, len(endings) - 1)] if endings else "\n"
    return Edit(file, text, start, end, new.replace("\n", ending))


def undo(change: FileChange) -> None:
    """Put the old text back, and keep what has been changed elsewhere in the file since."""
    file = Path(change.path)
    text = read_exactly(file)
    if not _is_unique(change.after, text):
        raise ToolError(
            f"That part of {file.name} has changed again since, so it is left as it is."
        )
    _write(file, text.replace(change.after, change.before))


def read_exactly(file: Path) -> str:
    """Read a file whose path has no links in it, so that writing it back would change no byte."""
    try:
        if file.resolve() != file or not file.is_file():
            raise ToolError(f"{file.name} is gone, or has become a link.")
        if file.stat().st_size > MOST_BYTES:
            raise ToolError(
                f"{file.name} has over {MOST_BYTES // 2**20} MiB, so it can't be changed."
            )
        return file.read_bytes().decode()
    except UnicodeDecodeError as error:
        raise ToolError(f"{file.name} is not UTF-8 text, so it can't be changed.") from error
    except OSError as error:
        raise ToolError(f"{file.name} can't be read: {error.strerror}.") from error


def _is_unique(part: str, text: str) -> bool:
    return 0 <= text.find(part) == text.rfind(part)


def _write(file: Path, text: str) -> None:
    if not os.access(file, os.W_OK):
        raise ToolError(f"{file.name} is read-only.")
    try:
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".") as folder:
            with (partial := Path(folder, "new")).open("wb") as stream:
                stream.write(text.encode())
                stream.flush()
                os.fsync(stream.fileno())
            shutil.copymode(file, partial)
            partial.replace(file)
    except OSError as error:
        raise ToolError(f"{file.name} can't be saved: {error.strerror}.") from error
