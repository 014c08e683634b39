"""Keeps a project's linked files and folders current, and reads only what has changed."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from threading import Event as CancelFlag
from threading import Lock
from typing import NamedTuple

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import Cancelled, TokenglassError
from tokenglass.core.events import LoadProgress
from tokenglass.core.messages import MAX_DOCUMENT_CHARACTERS, Document
from tokenglass.core.units import count_of
from tokenglass.documents.folders import files_under, is_empty
from tokenglass.documents.reading import Reader, stamp_of

MOST_PROBLEMS = 3


class Linked(NamedTuple):
    documents: Sequence[Document] = ()
    missing: Sequence[str] = ()  # sentences for the user and the model
    problems: Sequence[str] = ()  # for the user


class LinkedFiles:
    """Any thread may refresh it."""

    def __init__(
        self,
        links: Sequence[str],
        known: Sequence[Document],
        on_change: Callable[[list[Document]], object] = bool,
    ) -> None:
        """`known` are as they were last read. `on_change` gets what to keep in their place."""
        self.links = links
        self._known = [replace(each, linked=True) if not each.linked else each for each in known]
        self._on_change = on_change
        self._failures: dict[tuple[str, str], str] = {}  # by a file's path and stamp
        self._refreshing = Lock()

    def refresh(self, report: ProgressCallback, cancel: CancelFlag) -> Linked:
        while not self._refreshing.acquire(timeout=0.1):
            if cancel.is_set():
                raise Cancelled
        try:
            with Reader(report, cancel) as reader:
                return self._refresh(reader)
        finally:
            self._refreshing.release()

    def _refresh(self, reader: Reader) -> Linked:
        by_path = {each.path: each for each in self._known}
        found: dict[str, Document] = {}
        away: list[Document] = []  # kept for when their drive is back
        missing: list[str] = []
        problems: list[str] = []
        try:
            for link in self.links:
                name = Path(link).name or link
                if _is_missing(link):
                    missing.append(f"{name} is missing. Its drive may not be connected.")
                    away += [each for each in self._known if Path(each.path).is_relative_to(link)]
                    continue
                try:
                    found |= dict(self._read(link, name, by_path, reader, problems))
                except TokenglassError as error:
                    missing.append(f"{error} Until then it is left out.")
                    away += [each for each in self._known if Path(each.path).is_relative_to(link)]
        except Cancelled:
            self._keep([*(by_path | found).values()] if "" not in by_path else self._known)
            raise
        copies = [each for each in self._known if not each.path]  # 0.2 stored no paths
        documents = [*copies, *found.values()]
        self._keep([*documents, *away])
        if len(problems) > MOST_PROBLEMS:
            more = count_of(len(problems) - MOST_PROBLEMS, "more file")
            problems[MOST_PROBLEMS:] = [f"{more} can't be read either."]
        return Linked(documents, missing, problems)

    def _read(
        self, link: str, name: str, known: dict[str, Document], reader: Reader, problems: list[str]
    ) -> Iterator[tuple[str, Document]]:
        """Yield a link's files by their paths. Those that it reads are added to `known`."""
        is_folder = Path(link).is_dir()
        remarks: list[str] = []
        files = files_under(Path(link), name, remarks.append) if is_folder else [(link, name)]
        problems += (each for each in remarks if not each.startswith("Left out"))
        length = 0
        for done, (path, inner_name) in enumerate(files):
            try:
                stamp = stamp_of(os.stat(path))  # noqa: PTH116  (a Path for each takes too long)
            except OSError:  # it was deleted just now
                continue
            document = known.get(path)
            if not document or document.stamp != stamp:
                if (path, stamp) not in self._failures:
                    reader.report(LoadProgress(f"Reading {name}", done, len(files)))
                    try:
                        document = replace(reader.read_file(Path(path), inner_name), linked=True)
                    except TokenglassError as error:
                        self._failures[path, stamp] = "" if is_empty(Path(path)) else str(error)
                if (path, stamp) in self._failures or not document:
                    problems += filter(None, [self._failures[path, stamp]])
                    continue
                known[path] = document
                if reader.cancel.is_set():
                    raise Cancelled
            if (length := length + len(document.text)) > MAX_DOCUMENT_CHARACTERS:
                raise TokenglassError(
                    f"{name} has over {MAX_DOCUMENT_CHARACTERS:,} characters. Link a part of it."
                )
            yield path, document

    def _keep(self, documents: list[Document]) -> None:
        if [*map(id, documents)] != [*map(id, self._known)]:
            self._known = documents
            self._on_change(documents)


def _is_missing(link: str) -> bool:
    """An empty folder counts, since that is what a drive leaves behind on Linux."""
    try:
        return not any(Path(link).iterdir()) if Path(link).is_dir() else not Path(link).is_file()
    except OSError:
        return True
