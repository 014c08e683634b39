"""Finds the paragraphs and tables of a page, from words in reading order and their places.

A page is first cut into lines: runs of words with no wide gap. Lines beside one another make a
row, rows under one another make a table, and a cell's column is told by where it stands.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile

from tokenglass.documents.readers.pieces import table

# Distances are in heights of a line.
CELL_GAP = 0.9
PARAGRAPH_GAP = 0.7
TABLE_GAP = 2.5
MOST_CELL_LINES = 12
MOST_LONE_LINES = 3  # between two rows of a table
MOST_PAGE_HEAD_LINES = 3  # above a table that goes on from the page before
MOST_RUNNING_LINES = 12  # that stand at the top of every page, and are not counted there
MOST_HEADER_LINES = 40
SHORTEST_WRAPPED = 20  # characters of a line that goes on in the next
SURELY_PROSE = 50  # a shorter line may be one of a list or an address
LIST_MARK = re.compile(r"[^\w\s]|\(?(\d{1,2}|[a-zA-Z]|[ivx]{1,4})[.)]|\[\d+\]|o")
LIST_START = re.compile(r"([-–•●▪■□☐☒◦➢*]|\(?(\d{1,2}|[a-z])[.)]|\[\d+\]) ")
RIGHT_TO_LEFT = re.compile("[\u0590-\u06ff]")
FIGURE = re.compile(r"\W{0,3}\d[\d\W]*")
YEAR = re.compile(r"(19|20)\d\d")
NO_SPACES = re.compile("[\u0e00-\u0e7f\u3000-\u9fff\uff00-\uffef]")
BROKEN = "\ufffe"  # ends the first part of a word that is broken at a line's end


@dataclass(slots=True)
class Word:
    text: str
    left: float
    right: float
    top: float  # less than `bottom`
    bottom: float
    is_spaced: bool = True  # from the word before it


class Block:
    """Words that belong together, and the box around them: a line, or a cell of some lines."""

    __slots__ = ("bottom", "height", "left", "lines", "right", "top", "words")

    def __init__(self, words: list[Word]) -> None:
        self.words = words
        self.lines = [self]
        self.left = min(word.left for word in words)
        self.right = max(word.right for word in words)
        longest = max(words, key=lambda word: len(word.text))
        self.top, self.bottom = longest.top, longest.bottom
        self.height = max(self.bottom - self.top, 1e-3)

    @property
    def text(self) -> str:
        return "".join(f" {w.text}" if w.is_spaced else w.text for w in self.words).lstrip()

    def above(self, other: "Block") -> "Block":
        """Return a cell of both blocks' lines."""
        cell = Block(self.words + other.words)
        cell.lines = self.lines + other.lines
        cell.top, cell.bottom = self.top, other.bottom
        return cell


Row = list[Block]


@dataclass
class Column:
    left: float
    right: float


class Layout:
    """Lays out the pages of one document, so that a table can go on from one to the next."""

    def __init__(self) -> None:
        self._columns: list[Column] = []  # of the last table, like its header
        self._header: list[str] = []
        self._page_head: set[str] = set()  # the first lines of the last page, without their digits

    def text(self, words: Sequence[Word]) -> str:
        parts: list[str] = []
        prose: list[Block] = []
        may_go_on = bool(self._columns)
        for rows in _groups(_rows(_lines(words))):
            lines = [line for row in rows for cell in row for line in cell.lines]
            may_go_on = may_go_on and self._count_new(prose) <= MOST_PAGE_HEAD_LINES
            is_page_head = may_go_on and len(rows) == 1 and not self._count_new(lines)
            if is_page_head or not (cells := self._table(rows, prose, may_go_on)):
                prose += lines
                continue
            if not parts:
                self._page_head = {*map(_without_digits, prose[:MOST_RUNNING_LINES])}
            parts += [_prose(prose), table(cells)]
            prose, may_go_on = [], False
        if not parts:
            self._columns = []
        return "\n\n".join(filter(None, (part.strip("\n") for part in [*parts, _prose(prose)])))

    def _count_new(self, lines: list[Block]) -> int:
        return sum(_without_digits(line) not in self._page_head for line in lines)

    def _table(self, rows: list[Row], above: list[Block], may_go_on: bool) -> list[list[str]]:
        """Return the rows' cells by column; nothing if they are no table.

        Lines that belong to its header are taken out of `above`.
        """
        rows = [each for row in rows for each in _unfolded(row)]
        full = [row for row in rows if len(row) > 1]
        if not full:
            return []
        is_as_wide = 2 * max(map(len, full)) > len(self._columns) > 2 and max(map(len, full)) > 2
        if may_go_on and is_as_wide and all(_fits(row, self._columns) for row in full):
            cells = [_placed(row, self._columns) for row in rows]
            if cells[0] != self._header and _begins_with_data(cells):
                return [self._header, *cells]
        columns = _columns(full)
        if len(full) < (2 if len(columns) > 2 else 3):
            return []
        if upper := _take_header(above, rows[0], columns):
            columns = _columns([upper, *full])  # a column may have only its name
        cells = [_placed(row, columns, is_header=row is rows[0]) for row in rows]
        if upper:
            is_data = cells[0][0] or any(map(FIGURE.fullmatch, cells[0]))
            own = [""] * len(columns) if is_data else cells.pop(0)
            names = zip(_placed(upper, columns, is_header=True), own, strict=True)
            cells.insert(0, [" ".join(pair).strip() for pair in names])
        edges = [*(column.left for column in columns[1:]), math.inf]
        for place, column in enumerate(columns):
            if not any(row[place] for row in cells[1:]):  # its first figure may be on the next page
                column.right = max(column.right, edges[place])
        self._columns, self._header = columns, cells[0]
        return cells


def _without_digits(line: Block) -> str:
    return re.sub(r"\d+", "", line.text)


def _begins_with_data(cells: list[list[str]]) -> bool:
    """Tell whether the first row has a figure, a gap, or a value that stands again under it."""
    first, *later = cells
    if figures := [*filter(FIGURE.fullmatch, first)]:
        return len(figures) == 1 or not all(map(YEAR.fullmatch, figures))
    repeats = (text and text == row[place] for row in later for place, text in enumerate(first))
    return (bool(first[0]) and any(first[1:]) and not all(first)) or any(repeats)


def _take_header(above: list[Block], first: Row, columns: list[Column]) -> Row:
    """Take out the lines just over a table that name its columns, on several levels or turned."""
    top, bottom = min(cell.top for cell in first), max(cell.bottom for cell in first)
    reach = TABLE_GAP * first[0].height
    taken: Row = []

    def names_most() -> bool:
        named = sum(any(_overlap(column, line) for line in taken) for column in columns)
        return 2 * named > len(columns) > 2 and len(taken) > 1

    for line in reversed(above[-MOST_HEADER_LINES:]):
        spanned = sum(_overlap(column, line) for column in columns)
        is_near = top - reach - line.height < line.bottom <= bottom
        is_caption = len(line.text) >= SURELY_PROSE or (line.bottom <= top and names_most())
        if is_caption or not is_near or spanned > (len(columns) + 1) // 2:
            break
        taken.insert(0, line)
        top = min(top, line.top)
    has_names = len(first) >= len(columns) and not any(FIGURE.fullmatch(c.text) for c in first)
    if has_names or not names_most():
        return []
    del above[-len(taken) :]
    return taken


def _lines(words: Sequence[Word]) -> Iterator[Block]:
    line: list[Word] = []
    for word in words:
        if line:
            last = line[-1]
            height = max(last.bottom - last.top, word.bottom - word.top)
            is_level = min(last.bottom, word.bottom) - max(last.top, word.top) > 0.15 * height
            gap = max(word.left - last.right, last.left - word.right)  # either way of writing
            is_mark = len(line) == 1 and gap < 3 * height and LIST_MARK.fullmatch(last.text)
            if not (is_level and (gap < CELL_GAP * height or is_mark)):
                yield Block(line)
                line = []
        line.append(word)
    if line:
        yield Block(line)


def _rows(lines: Iterator[Block]) -> list[Row]:
    rows: list[Row] = []
    for line in lines:
        if rows and _join_beside(rows, line):
            continue
        if rows and len(row := rows[-1]) > 1 and _goes_on_below(row, line):
            row[-1] = row[-1].above(line)
        else:
            rows.append([line])
    return rows


def _join_beside(rows: list[Row], line: Block) -> bool:
    """Add a line to the last row as another cell, if it stands beside that."""
    row = rows[-1]
    if any(_overlap(cell, line) for cell in row):
        return False
    if line.top > max(cell.bottom for cell in row) - 0.2 * line.height:
        return False
    first, taken = row[0], 1
    while len(row) == 1 and taken < min(len(rows), MOST_CELL_LINES):  # a first cell of some lines
        earlier, *others = rows[-1 - taken]
        is_level = line.top + 0.3 * line.height < earlier.bottom < first.bottom
        if others or not is_level or _overlap(earlier, line):
            break
        first, taken = earlier.above(first), taken + 1
    before = rows[-1 - taken] if taken < len(rows) else []
    is_in_table = len(before) > 1 and all(cell.bottom < line.bottom for cell in before)
    if line.bottom < min(cell.top for cell in (first, *row)) - line.height and not is_in_table:
        return False  # the top of the page's next column
    rows[-taken:] = [[first, *row[1:], line]]
    return True


def _goes_on_below(row: Row, line: Block) -> bool:
    cell = row[-1]
    is_next = abs(line.top - cell.bottom) < PARAGRAPH_GAP * line.height
    if not is_next or [each for each in row if _overlap(each, line)] != [cell]:
        return False
    are_figures = FIGURE.fullmatch(line.text) and FIGURE.fullmatch(cell.text)
    return len(cell.lines) < MOST_CELL_LINES and not are_figures


def _unfolded(row: Row) -> list[Row]:
    """Cut up what only looks like one row, since the page has its table column by column."""
    tops = sorted({round(line.top) for line in row[0].lines})
    lines = [line for cell in row for line in cell.lines]
    has_figures = sum(bool(FIGURE.fullmatch(line.text)) for line in lines) >= len(tops)
    if len(tops) < 3 or not has_figures or any(round(line.top) not in tops for line in lines):
        return [row]
    return [[line for line in lines if round(line.top) == top] for top in tops]


def _groups(rows: list[Row]) -> Iterator[list[Row]]:
    """Group the rows that could be one table. The lines of prose come one by one."""
    group: list[Row] = []
    lone: list[Row] = []  # after the group: a section's name, or a cell that goes on
    for row in rows:
        if group:
            last = (lone or group)[-1]
            gap = min(cell.top for cell in row) - max(cell.bottom for cell in last)
            belongs = -row[0].height < gap < TABLE_GAP * row[0].height
            if len(row) == 1:
                fullest = max(group[:5] + group[-20:], key=len)
                spanned = sum(_overlap(cell, row[0]) for cell in fullest)
                is_narrow = spanned < 2 or 2 * spanned < len(fullest)
                belongs = belongs and is_narrow and len(lone) < MOST_LONE_LINES
            elif lone or gap > 1.5 * row[0].height:
                recent = _columns([each for each in group[:5] + group[-20:] if len(each) > 1])
                # A column's first figure need not stand under its heading.
                known = [
                    c
                    for c in row
                    if any(_overlap(c, each) for each in recent) or not FIGURE.fullmatch(c.text)
                ]
                belongs = belongs and _fits(known if len(known) > 2 else row, recent)
            if not belongs:
                yield from _ended(group, lone)
                group, lone = [], []
        if len(row) > 1:
            group, lone = [*group, *lone, row], []
        elif group:
            lone.append(row)
        else:
            yield [row]
    yield from _ended(group, lone) if group else ()


def _ended(group: list[Row], lone: list[Row]) -> list[list[Row]]:
    """A lone figure under a table is a last row. Other lines there are prose."""
    figures = [*takewhile(lambda row: FIGURE.fullmatch(row[0].text), lone)]
    return [group + figures, *([each] for each in lone[len(figures) :])]


def _columns(rows: list[Row]) -> list[Column]:
    """Find them from the narrowest cells up, so that one that spans columns joins none."""
    columns: list[Column] = []
    cells = [cell for row in rows for cell in row]
    for cell in sorted(cells, key=lambda cell: cell.right - cell.left):
        match [column for column in columns if _overlap(column, cell)]:
            case []:
                columns.append(Column(cell.left, cell.right))
            case [column]:
                column.left, column.right = (
                    min(column.left, cell.left),
                    max(column.right, cell.right),
                )
    columns.sort(key=lambda column: column.left)
    return _mended(columns, rows)


def _mended(columns: list[Column], rows: list[Row]) -> list[Column]:
    """Join neighbours that are one column, whose heading is not aligned as its cells are."""
    used = [
        {n: cell for n, row in enumerate(rows) for cell in row if _overlap(column, cell)}
        for column in columns
    ]

    def join(belong_together: Callable[[dict[int, Block], dict[int, Block]], bool]) -> None:
        for place in reversed(range(len(columns) - 1)):
            first, second = used[place : place + 2]
            shared = first.keys() & second.keys()
            if all(first[n] is second[n] for n in shared) and belong_together(first, second):
                columns[place].right = columns.pop(place + 1).right
                used[place] |= used.pop(place + 1)

    join(lambda first, second: any(first.keys() & second.keys()))  # a cell of the body spans both
    # A heading is more often left of its figures than right of them.
    if 0 in used[0] or [*used[-1]] != [0]:
        join(lambda first, second: [*first] == [0] and 0 not in second)
    join(lambda first, second: [0] in ([*first], [*second]) and not (0 in first and 0 in second))
    return columns


def _fits(row: Row, columns: list[Column]) -> bool:
    places = [[n for n, column in enumerate(columns) if _overlap(column, cell)] for cell in row]
    return all(len(each) == 1 for each in places) and len({p[0] for p in places}) == len(row)


def _placed(row: Row, columns: list[Column], is_header: bool = False) -> list[str]:
    texts = [""] * len(columns)
    for cell in row:
        places = [n for n, column in enumerate(columns) if _overlap(column, cell)]
        parts = _parts_of(cell, columns) if len(places) > 1 else {}
        if not parts:
            nearest = min(range(len(columns)), key=lambda n: abs(columns[n].left - cell.left))
            parts = dict.fromkeys(places if is_header else places[:1] or [nearest], _joined(cell))
        for place, text in parts.items():
            texts[place] += f" {text}"
    return [text.strip() for text in texts]


def _parts_of(cell: Block, columns: list[Column]) -> dict[int, str]:
    """Split a line that is several cells with too little room between them."""
    words: dict[int, list[Word]] = {}
    for word in cell.words:
        places = [n for n, column in enumerate(columns) if _overlap(column, word)]
        if len(places) != 1:
            return {}
        words.setdefault(places[0], []).append(word)
    blocks = [Block(words[place]) for place in sorted(words)]
    for first, second in pairwise(blocks):
        are_figures = FIGURE.fullmatch(first.text) and FIGURE.fullmatch(second.text)
        if second.left - first.right < (0.15 if are_figures else 0.33) * cell.height:
            return {}
    return {place: block.text for place, block in zip(sorted(words), blocks, strict=True)}


def _joined(cell: Block) -> str:
    text = ""
    for line in cell.lines:
        text += _space_between(text, line.text) + line.text
    return text.lstrip()


def _prose(lines: list[Block]) -> str:
    """Write lines, and join those that were only wrapped."""
    parts = [line.text for line in lines[:1]]
    for place, (line, following) in enumerate(pairwise(lines)):
        text, upcoming = parts[-1], following.text
        gap = following.top - line.bottom
        if text.endswith(BROKEN):
            between = ""
        elif -1.5 * line.height < gap < -0.5 * line.height:  # on the same line
            between = " "
        elif gap > PARAGRAPH_GAP * max(line.height, _usual_gap(lines, place) * 2):
            between = "\n\n"
        elif _is_wrapped(lines, place, text, upcoming):
            between = _space_between(text, upcoming)
        else:
            between = "\n"
        parts += [between, upcoming]
    return "".join(parts)


def _usual_gap(lines: list[Block], place: int) -> float:
    """Return the least gap nearby, which is wide in a double-spaced text."""
    gaps = (b.top - a.bottom for a, b in pairwise(lines[max(place - 1, 0) : place + 3]))
    return min((gap for gap in gaps if gap > -0.5 * lines[place].height), default=0.0) * (
        len(lines) > 3
    )


def _is_wrapped(lines: list[Block], place: int, text: str, upcoming: str) -> bool:
    """Tell whether a line ended only because the next word had no room on it."""
    line, following = lines[place : place + 2]
    length = len(text) + len(NO_SPACES.findall(text))
    if length < SHORTEST_WRAPPED or LIST_START.match(upcoming) or upcoming.startswith("["):
        return False
    if text[-1].isdigit() and upcoming[0].isdigit():
        return False
    if not 0.9 < following.height / line.height < 1.1:
        return False
    near = [each for each in lines[max(place - 2, 0) : place + 3] if _overlap(each, line)]
    if length < SURELY_PROSE and not any(map(_is_in_a_sentence, near)):
        return False
    word = following.words[0]
    needed = line.height if NO_SPACES.match(upcoming) else word.right - word.left
    room = max(each.right for each in near) - line.right
    if RIGHT_TO_LEFT.search(text):
        room = line.left - min(each.left for each in near)
    return room < needed + line.height / 2


def _is_in_a_sentence(line: Block) -> bool:
    """Tell whether it begins with a word that has no capital."""
    word = line.words[0].text.rstrip(",.;")
    return word.isalpha() and word == word.lower() and len(line.words) > 2


def _space_between(text: str, upcoming: str) -> str:
    is_tight = text.endswith(BROKEN) or (NO_SPACES.match(text[-1:]) and NO_SPACES.match(upcoming))
    return "" if is_tight else " "


def _overlap(first: Block | Column | Word, second: Block | Column | Word) -> bool:
    """Tell whether one stands above the other, wholly or in part."""
    return first.left < second.right and second.left < first.right
