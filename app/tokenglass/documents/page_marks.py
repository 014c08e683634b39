"""Finds a sentence among the letters of a page.

A document's text differs from its page in spaces, hyphens, table bars and marks such as ^(3), so
only letters and digits are compared.
"""

import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple, Self
from unicodedata import normalize

LEAST_FOUND = 0.6  # of a sentence's letters
LEAST_RUN = 3  # letters in a row; shorter runs match by chance
ADDED = re.compile(r"^\[Page \d+\]$|\[\w+, not read\]", re.MULTILINE)  # these are on no page


class Box(NamedTuple):
    """A rectangle, in shares of the page's width and height from its top left."""

    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def around(cls, points: Sequence[tuple[float, float]]) -> Self:
        xs, ys = zip(*points, strict=True)
        return cls(min(xs), min(ys), max(xs), max(ys))


class Letters(NamedTuple):
    text: str
    boxes: list[Box]  # one for each letter


def letters_of(characters: Iterable[tuple[str, Box]]) -> Letters:
    placed = [(letter, box) for character, box in characters for letter in _plain(character)]
    return Letters("".join(letter for letter, _ in placed), [box for _, box in placed])


def boxes_of(sentence: str, before: str, page: Letters) -> list[Box]:
    """Return boxes that cover a sentence. `before`, the page's earlier text, tells twins apart."""
    wanted, earlier = (_plain(ADDED.sub("", text)) for text in (sentence, before))
    if not wanted:
        return []
    if starts := [found.start() for found in re.finditer(re.escape(wanted), page.text)]:
        start = starts[min(earlier.count(wanted), len(starts) - 1)]
        places = [*range(start, start + len(wanted))]
    else:
        places = _loosely(wanted, page.text)
    boxes = [page.boxes[place] for place in places]
    return [*map(_reaching, boxes, [*boxes[1:], *boxes[-1:]])]


def _plain(text: str) -> str:
    return "".join(filter(str.isalnum, normalize("NFKD", text).casefold()))


def _loosely(wanted: str, text: str) -> list[int]:
    """Return the places of the letters that match, near the longest stretch that does."""
    longest = SequenceMatcher(None, wanted, text, autojunk=False).find_longest_match()
    start = max(longest.b - 2 * longest.a, 0)
    near = text[start : longest.b + 2 * (len(wanted) - longest.a)]
    runs = SequenceMatcher(None, wanted, near, autojunk=False).get_matching_blocks()
    places = [start + run.b + n for run in runs if run.size >= LEAST_RUN for n in range(run.size)]
    return places if len(places) >= LEAST_FOUND * len(wanted) else []


def _reaching(box: Box, following: Box) -> Box:
    """Stretch a letter's box over a space to the next letter, if that is close on its line."""
    both = Box.around([box[:2], box[2:], following[:2], following[2:]])
    width, height = box.right - box.left, box.bottom - box.top
    across, down = both.right - both.left, both.bottom - both.top
    is_beside = down < 1.4 * height and across < 5 * height
    is_beneath = across < 1.1 * width and down < 3 * width  # on a page that lies on its side
    return both if is_beside or is_beneath else box
