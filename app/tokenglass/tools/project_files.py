"""Lets a model list, search, read and change the files that are linked to a project.

A name that the model gives is only looked up among the project's documents, and is never used as
a path. Those leave out hidden files, and links to files elsewhere.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from tokenglass.core.messages import Document
from tokenglass.tools.file_changes import Edit, plan_edit, read_exactly
from tokenglass.tools.source import Asking, Output, ToolError, ToolSource, text_argument, text_tool

MOST_MATCHES = 40
LONGEST_MATCH = 200
MOST_LINES = 200
CONVERTED = (".rtf", ".eml", ".ipynb", ".pdf")  # they can be UTF-8, but are not meant to be read so
LIST = text_tool("list_files", "List the project's files.")
SEARCH = text_tool(
    "search_files", "Find the lines of the project's files that have a text.", "text"
)
READ = text_tool("read_file", "Read one of the project's files.", "name", optional="first_line")
EDIT = text_tool(
    "edit_file",
    "Change one of the project's files. old_text must be copied exactly from one place in it.",
    *("name", "old_text", "new_text"),
)


class ProjectFiles(ToolSource):
    name = "Project files"

    def __init__(self, links: Sequence[str], current: Callable[[], Sequence[Document]]) -> None:
        """`current` reads the files that have changed, and returns them all."""
        self.tools = [LIST, SEARCH, READ, EDIT]
        self._links = links
        self._current = current

    def asking(self, name: str) -> Asking:
        return "always" if name == EDIT.name else "never"

    def preview(self, name: str, arguments: dict[str, Any]) -> str:
        document = self._find(arguments)
        return f"{document.name}\n{self._plan(document, arguments).difference()}"

    async def call(self, name: str, arguments: dict[str, Any]) -> Output:
        if name != EDIT.name:
            return Output(await asyncio.to_thread(self._look, name, arguments))
        # A thread would go on after Stop, so only the planning is left to one.
        document = await asyncio.to_thread(self._find, arguments)
        edit = await asyncio.to_thread(self._plan, document, arguments)
        return Output(f"{document.name} is changed:\n{edit.difference()}", change=edit.apply())

    def _look(self, name: str, arguments: dict[str, Any]) -> str:
        if name == LIST.name:
            return "\n".join(each.name for each in self._current()) or "There are none."
        if name == SEARCH.name:
            return self._search(text_argument(arguments, "text"))
        return _part(self._lines(self._find(arguments)), arguments.get("first_line"))

    def _search(self, text: str) -> str:
        wanted = text.casefold()
        matches = (
            f"{document.name}:{number}: {line[max(at - LONGEST_MATCH // 2, 0) :][:LONGEST_MATCH]}"
            for document in self._current()
            for number, line in enumerate(self._lines(document), 1)
            if (at := line.casefold().find(wanted)) >= 0
        )
        found = [*islice(matches, MOST_MATCHES + 1)]
        if len(found) > MOST_MATCHES:
            found[-1] = "[More lines have it.]"
        return "\n".join(found) or "No line has that text."

    def _find(self, arguments: dict[str, Any]) -> Document:
        """Find a file by its name as it is listed, or by an end of that which only one has."""
        name = text_argument(arguments, "name").strip().replace("\\", "/").removeprefix("./")
        documents = self._current()
        found = [each for each in documents if each.name == name]
        found = found or [each for each in documents if each.name.endswith(f"/{name}")]
        if len(found) == 1:
            return found[0]
        some = ", ".join(each.name for each in (found or documents)[:MOST_MATCHES])
        raise ToolError(f"{'Several files are' if found else 'No file is'} named so. See: {some}.")

    def _plan(self, document: Document, arguments: dict[str, Any]) -> Edit:
        old, new = (text_argument(arguments, key, True) for key in ("old_text", "new_text"))
        return plan_edit(self._text_file(document), old, new)

    def _lines(self, document: Document) -> list[str]:
        """Give a text file as it is written, so that an edit can quote it."""
        text = document.text
        with suppress(ToolError):
            text = read_exactly(self._text_file(document))
        return text.lstrip("\ufeff").replace("\r\n", "\n").split("\n")

    def _text_file(self, document: Document) -> Path:
        file = Path(document.path).resolve()
        if not (document.path and any(file.is_relative_to(Path(e).resolve()) for e in self._links)):
            raise ToolError(f"{document.name} is not in the project's folders.")
        if file.suffix.lower() in CONVERTED:
            raise ToolError(f"{document.name} is not plain text, so it can't be changed.")
        return file


def _part(lines: list[str], first_line: object) -> str:
    start = max(first_line, 1) - 1 if isinstance(first_line, int) else 0
    if start >= len(lines):
        raise ToolError(f"The file has {len(lines):,} lines.")
    text, end = "\n".join(lines[start : start + MOST_LINES]), start + MOST_LINES
    if end < len(lines):  # said first, since the end may be cut off to fit the context
        return f"[Lines {start + 1} to {end} of {len(lines)}. For others, give first_line.]\n{text}"
    return text
