"""The ids of what was deleted for good, kept apart from the database to outlive damage to it.

Recovery reads it, so as not to bring them back from a backup. Each line is one of:

    ID            a chat, a message or an assistant was deleted
    restored ID   it is back, by an undo or an import
    erased N      no text is left of the first N deletions, in the database or in any copy
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tokenglass.core.private_files import create_private
from tokenglass.store.home import DELETIONS

ERASED = "erased"
RESTORED = "restored"


class Deletions:
    def __init__(self, home: Path) -> None:
        self._file = home / DELETIONS
        self._size = 0  # of the file, when it was last read
        self._ids: set[str] = set()
        self._in_order: list[str] = []
        self._erased = 0

    def add(self, *ids: str) -> None:
        self._append(ids)

    def restore(self, ids: Iterable[str]) -> None:
        """Take back the deletion of any of these."""
        self._append(f"{RESTORED} {each}" for each in self.ids().intersection(ids))

    def ids(self) -> set[str]:
        self._read()
        return self._ids

    def unerased(self) -> tuple[list[str], int]:
        """Return the deletions whose text may remain, and the count to give `mark_erased`."""
        self._read()
        return self._in_order[self._erased :], len(self._in_order)

    def mark_erased(self, count: int) -> None:
        self._append([f"{ERASED} {count}"])

    def _read(self) -> None:
        data = b""
        with suppress(FileNotFoundError):
            if self._file.stat().st_size == self._size:
                return
            data = self._file.read_bytes()
        self._size, self._ids, self._in_order, self._erased = len(data), set(), [], 0
        for line in filter(None, data.decode(errors="replace").splitlines()):
            word, _, rest = line.partition(" ")
            if word == RESTORED:
                self._ids.discard(rest)
            elif word == ERASED:
                self._erased = min(int(rest), len(self._in_order)) if rest.isdecimal() else 0
            else:
                self._ids.add(line)
                self._in_order.append(line)

    def _append(self, lines: Iterable[str]) -> None:
        if text := "\n".join(lines):
            create_private(self._file)
            with self._file.open("a", encoding="utf-8") as stream:
                stream.write(f"\n{text}\n")  # a full disk may have cut the line before it
