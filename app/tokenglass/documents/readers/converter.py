"""Turns an office file into text, through the tree that the anydoc library makes of it.

That tree has no pages, superscripts, comments or symbol fonts. So a reader first edits the file,
and writes them into its text as the marks below, which come through the library unchanged.
Only `to_document` is called, which runs on this machine alone.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from string import ascii_lowercase
from typing import Any

import anydoc

from tokenglass.core.errors import TokenglassError
from tokenglass.documents.readers.pieces import (
    LONGEST_REPEATED,
    NewPage,
    Pieces,
    encrypted_error,
    heading,
    lowered,
    one_line,
    paragraph,
    raised,
    struck_out,
    table,
    unread,
)
from tokenglass.documents.readers.symbols import without_private

# Private characters that no font uses.
PAGE_BREAK, RAISE, LOWER, LEVEL, INSERT = map(chr, range(0x10FF00, 0x10FF05))
SHIFTED = re.compile(f"([{RAISE}{LOWER}])((?:[^{RAISE}{LOWER}{LEVEL}]|{LEVEL}\\1)*){LEVEL}")
INSERTED = re.compile(rf"{INSERT}(\d+){INSERT}")
BINOMIAL = re.compile(r"\\left\(\{([^{}]*)\\atop ?([^{}]*)\}\\right\)")

Restyle = Callable[[str, Any], str]  # from a run's text and style to what is written


def as_raised(text: str) -> str:
    return f"{RAISE}{text}{LEVEL}"


def as_lowered(text: str) -> str:
    return f"{LOWER}{text}{LEVEL}"


SHIFTS = {"superscript": as_raised, "subscript": as_lowered}  # by Office's `vertAlign`


def parse(data: bytes, name: str, kind: "anydoc.Format") -> anydoc.Document:
    try:
        return anydoc.to_document(data, kind)
    except anydoc.EncryptedError as error:
        raise encrypted_error(name) from error
    except anydoc.ResourceLimitError as error:
        raise TokenglassError(
            f"{name} is too large or too deeply nested ({error.limit}). Attach a part of it."
        ) from error


def keeping_strikes(text: str, style: Any) -> str:
    return struck_out(text) if style.strike else text


def raising_italics(text: str, style: Any) -> str:
    """For a file that was edited so that italic stands for raised text."""
    return keeping_strikes(as_raised(text) if style.italic else text, style)


class Writer:
    """Writes one document's tree as text."""

    def __init__(self, page_name: str = "page", restyle: Restyle = keeping_strikes) -> None:
        self._page = NewPage(page_name)
        self._restyle = restyle
        self._inserts: list[str] = []
        self._note_numbers: dict[str, int] = {}

    def insert(self, text: str) -> str:
        """Return a mark for the file's text, which will be written as this text, lines and all."""
        self._inserts.append(text)
        return f"{INSERT}{len(self._inserts) - 1}{INSERT}"

    def write(self, document: anydoc.Document, quote_prefix: str = "") -> Pieces:
        for text in self._blocks(document.blocks, quote_prefix):
            first, *later = text.split(PAGE_BREAK)
            yield paragraph(first) if later else first
            for part in later:
                yield self._page
                yield paragraph(part)
        for note in document.notes:
            text = self._flat(note.blocks).replace(PAGE_BREAK, "")
            yield paragraph(text, f"{self._note_mark(note.id)}: ")

    def rows(self, grid: "list[list[anydoc.CellSlot]]") -> list[list[str]]:
        """Return a table's cells. A merged one stands in each of its places, but for a title."""
        rows: list[list[str]] = []
        for slots in grid:
            rows.append(row := [])
            for slot in slots:
                if cell := slot.cell:
                    row.append(self._flat(blocks) if (blocks := cell.blocks) else "")
                else:
                    row.append(rows[slot.origin_row or 0][slot.origin_col or 0][:LONGEST_REPEATED])
        for row, slots in zip(rows, grid, strict=True):
            if row[1:] and not slots[1].cell and (first := slots[0].cell):
                is_title = first.row_span == 1 and not any(row[first.col_span :])
                del row[1 if is_title else len(row) :]
        return rows

    def finished(self, text: str) -> str:
        """Replace the marks, but for page breaks."""
        if text.isascii():
            return text

        def shift(found: re.Match[str]) -> str:
            inner = found[2].replace(LEVEL + found[1], "")
            before = found.string[max(found.start() - 1, 0) : found.start()]
            return raised(inner) if found[1] == RAISE else lowered(inner, before)

        text = INSERTED.sub(lambda found: self._inserts[int(found[1])], text)
        return without_private(re.sub(f"[{RAISE}{LOWER}{LEVEL}]", "", SHIFTED.sub(shift, text)))

    def _blocks(self, blocks: "Iterable[anydoc.Block]", quote_prefix: str = "") -> Iterator[str]:
        for block in blocks:
            kind = block.kind
            if kind == "paragraph":
                yield paragraph(self._inlines(block.content))
            elif kind == "heading":
                text = self._inlines(block.content)
                yield PAGE_BREAK * text.count(PAGE_BREAK)
                yield heading(text.replace(PAGE_BREAK, ""), block.level or 1)
            elif kind == "list" and block.list:
                yield from self._list(block.list)
            elif kind == "table" and block.table:
                yield from self._table(block.table)
            elif kind == "block_quote":
                yield paragraph("".join(self._blocks(block.blocks or ())), quote_prefix)
            elif kind == "code_block":
                yield paragraph(f"```\n{self.finished(block.text or '')}\n```")
            elif kind == "math":
                yield paragraph(_formula(block.text or ""))

    def _list(self, items: anydoc.List) -> Iterator[str]:
        for number, item in enumerate(items.items, items.start):
            mark = item.marker_label or f"{_numeral(number, items.marker)}."
            mark = "-" if items.marker == "bullet" else one_line(mark)
            for block in item.blocks:
                for text in self._blocks([block]):
                    rest = text.lstrip(PAGE_BREAK)
                    if block.kind == "list":
                        rest = f"  {rest}" if rest else ""
                    elif rest.strip() and mark and not rest.startswith("|"):
                        rest, mark = f"{mark} {rest}", ""
                    yield text[: len(text) - len(text.lstrip(PAGE_BREAK))] + rest

    def _table(self, found: anydoc.Table) -> Iterator[str]:
        """Write a table. Its first row is repeated on each page, since it names the columns."""
        grid = found.grid
        if found.kind == "layout":
            for cell in (slot.cell for slots in grid for slot in slots if slot.cell):
                yield from self._blocks(cell.blocks)
            return
        on_page: list[list[str]] = []
        for row, slots in zip(self.rows(grid), grid, strict=True):
            own = (text for text, slot in zip(row, slots, strict=False) if slot.cell)
            if any(PAGE_BREAK in text for text in own):  # each cell may mark the same break
                yield table(on_page) + PAGE_BREAK
                on_page = on_page[:1]
            on_page.append([text.replace(PAGE_BREAK, "") for text in row])
        yield table(on_page)

    def _flat(self, blocks: "list[anydoc.Block]") -> str:
        if len(blocks) == 1 and blocks[0].kind == "paragraph":  # most cells of a sheet
            runs = blocks[0].content or ()
            if len(runs) == 1 and runs[0].kind == "text":
                return self.finished(self._restyle(runs[0].text or "", runs[0].style))
            return self._inlines(runs)
        text = "".join(self._blocks(blocks))
        return re.sub(r"(?m)^\| | \|$", "", text.replace(" |\n| ", "; ")).replace(" | ", ", ")

    def _inlines(self, inlines: "Iterable[anydoc.Inline] | None") -> str:
        return self.finished("".join(map(self._inline, inlines or ())).replace("~~~~", ""))

    def _inline(self, inline: anydoc.Inline) -> str:
        kind = inline.kind
        if kind == "text":
            return self._restyle(inline.text or "", inline.style)
        if kind == "link":
            return "".join(map(self._inline, inline.content or ()))
        if kind == "image":
            return unread("Picture", inline.alt or "")
        if kind == "note_ref":
            return self._note_mark(inline.note_id or "")
        if kind == "math":
            return _formula(inline.text or "")
        if kind == "checkbox":
            return "☒ " if inline.checked else "☐ "
        return "\n" if kind == "line_break" else ""

    def _note_mark(self, note_id: str) -> str:
        return f"[^{self._note_numbers.setdefault(note_id, len(self._note_numbers) + 1)}]"


def _formula(tex: str) -> str:
    return "${}$".format(BINOMIAL.sub(r"\\binom{\1}{\2}", tex))


def _numeral(number: int, marker: str) -> str:
    written = str(number)
    if marker.endswith("alpha") and 0 < number < 1000:
        written = ascii_lowercase[(number - 1) % 26] * ((number + 25) // 26)
    elif marker.endswith("roman") and 0 < number < 100:
        tens = ("", "x", "xx", "xxx", "xl", "l", "lx", "lxx", "lxxx", "xc")[number // 10]
        written = tens + ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")[number % 10]
    return written.upper() if marker.startswith("upper") else written
