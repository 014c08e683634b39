"""What a reader yields, and how it writes headings, tables, raised text and what it can't read."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tokenglass.core.errors import TokenglassError
from tokenglass.core.events import LoadProgress
from tokenglass.core.messages import MAX_DOCUMENT_CHARACTERS

UNREAD = re.compile(r"\[([A-Z][\w -]{0,30}), not read[]:]")
OCR_MARK = "[Read by OCR, which can get letters and digits wrong]"
LONGEST_REPEATED = 200  # characters of a merged cell, in each further place that it fills
ORDINAL_ENDINGS = ("", "st", "nd", "rd", "th", "®", "™")


class NewPage(NamedTuple):
    name: str = "page"  # or slide, or sheet


class Remark(NamedTuple):
    """Something that the user should know of the file. It follows the file's name."""

    text: str


Pieces = Iterator[str | NewPage | Remark | LoadProgress]


def too_long_error(name: str) -> TokenglassError:
    return TokenglassError(
        f"{name} is too long: the limit is {MAX_DOCUMENT_CHARACTERS:,} characters. "
        "Attach a part of it."
    )


def encrypted_error(name: str) -> TokenglassError:
    return TokenglassError(f"{name} needs a password. Save a copy without one, and use that.")


def paragraph(text: str, prefix: str = "") -> str:
    return f"{prefix}{text.strip()}\n\n" if text.strip() else ""


def heading(text: str, level: int) -> str:
    return paragraph(one_line(text), "#" * min(max(level, 1), 6) + " ")


def table(rows: Iterable[Iterable[str]]) -> str:
    """Write a row a line. Empty rows, and empty cells at a row's end, are left out."""
    lines = []
    for row in rows:
        cells = [" ".join(cell.split()).replace("|", r"\|") if cell else "" for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            lines.append(f"| {' | '.join(cells)} |\n")
    return "".join(lines) + "\n" * bool(lines)


def chart_heading(kind: str, title: str) -> str:
    return f"\n\n{kind.capitalize()} chart{': ' * bool(title)}{title}\n\n"


def one_line(text: str) -> str:
    return " ".join(text.split())


def raised(text: str) -> str:
    """Mark a superscript, or 10⁶ would become 106."""
    return text if text.strip() in ORDINAL_ENDINGS else _keeping_spaces(text, "^({})")


def lowered(text: str, before: str) -> str:
    """Mark a subscript where it would run into a number. H₂O stays a word that a search finds."""
    return _keeping_spaces(text, "_({})") if before[-1:].isdigit() else text


def struck_out(text: str) -> str:
    return _keeping_spaces(text, "~~{}~~")


def comment(text: str, author: str = "", date: str = "") -> str:
    about = "".join([f" by {author}" * bool(author), f", {date[:10]}" * bool(date)])
    return f" [Comment{about}: {one_line(text)}]" if text.strip() else ""


def unread(kind: str, description: str = "") -> str:
    """Mark the place of something that the text lacks, such as a picture."""
    return f"[{kind}, not read{': ' * bool(description.strip())}{one_line(description)}]"


def has_text(text: str) -> bool:
    """Tell whether there is more than marks of what was not read."""
    return bool(re.sub(r"\[\w+, not read\]", "", text[:10_000]).strip() or text[10_000:].strip())


def count_unread(text: str) -> Counter[str]:
    return Counter(kind.lower() for kind in UNREAD.findall(text))


def _keeping_spaces(text: str, form: str) -> str:
    inner = text.strip()
    return text.replace(inner, form.format(inner), 1) if inner else text
