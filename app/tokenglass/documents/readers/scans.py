"""Reads scanned and photographed pages by OCR, with the models that come with RapidOCR."""

import math
import os
import re
from functools import cache
from statistics import median
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tokenglass.core.events import LoadProgress
from tokenglass.core.pictures import count_pages, frames_of
from tokenglass.documents.readers.layout import BROKEN, Layout, Word
from tokenglass.documents.readers.pieces import OCR_MARK, NewPage, Pieces, paragraph
from tokenglass.runners.threads import default_threads

if TYPE_CHECKING:
    from PIL.Image import Image

SURE = 0.85  # the mean score of a page that is the right way up
PROSE_CHARACTERS = 25  # in a line of a column; shorter ones are a table's cells
LINE_END_HYPHEN = re.compile(r"(?<=[^\W\d])-$")

Corners = list[tuple[float, float]]


class ScannedLine(NamedTuple):
    text: str
    corners: Corners  # clockwise from the text's top left, in pixels
    score: float


def read(data: bytes, name: str) -> Pieces:
    layout = Layout()
    count = count_pages(data, name)
    for number, image in enumerate(frames_of(data, name)):
        yield LoadProgress(f"Reading the text of {name}", number, count)
        yield from [NewPage()] * (count > 1)
        yield paragraph(scanned_text(image, layout).replace(BROKEN, "-"))


def scanned_text(image: "Image", layout: Layout) -> str:
    """Return a page's text under a mark that says how it was read; empty if it has none."""
    words = _straightened(scanned_lines(image)[1])
    return f"{OCR_MARK}\n{layout.text(_in_reading_order(words))}" if words else ""


def scanned_lines(image: "Image") -> tuple[int, list[ScannedLine]]:
    """Return the degrees by which to turn the page anticlockwise, and its lines after that."""
    found = {0: _recognised(image)}
    is_sideways = sum(map(_is_upright_box, found[0])) < len(found[0]) / 2
    for degrees in (90, 270) if is_sideways else (180,):
        if not is_sideways and (not found[0] or _score(found[0]) > SURE):
            break
        found[degrees] = _recognised(image.rotate(degrees, expand=True))
        if is_sideways and _score(found[degrees]) > SURE:
            return degrees, _believed(found[degrees])
    best = max(found, key=lambda degrees: _score(found[degrees]))
    return best, _believed(found[best])


@cache
def _engine() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or onnxruntime reports to its makers
    import onnxruntime
    from rapidocr import RapidOCR

    onnxruntime.disable_telemetry_events()
    return RapidOCR(
        params={
            "Global.log_level": "critical",
            "Global.text_score": 0,
            "Global.use_cls": False,  # it turns some long lines of an upright page over
            "EngineConfig.onnxruntime.intra_op_num_threads": default_threads(),
        }
    )


def _recognised(image: "Image") -> list[ScannedLine]:
    found = _engine()(image)
    if found.boxes is None or not getattr(found, "txts", None):
        return []
    lines = zip(found.txts, found.boxes.tolist(), found.scores, strict=True)
    return [ScannedLine(text.strip(), corners, score) for text, corners, score in lines]


def _believed(lines: list[ScannedLine]) -> list[ScannedLine]:
    return [line for line in lines if line.text and line.score > 0.5]


def _score(lines: list[ScannedLine]) -> float:
    widths = [math.dist(*line.corners[:2]) + math.dist(*line.corners[1:3]) for line in lines]
    return float(np.average([line.score for line in lines], weights=widths)) if lines else 0.0


def _is_upright_box(line: ScannedLine) -> bool:
    return math.dist(*line.corners[:2]) * 1.5 > math.dist(*line.corners[1:3])


def _straightened(lines: list[ScannedLine]) -> list[Word]:
    """Place the lines as on a page that lay straight."""
    if not lines:
        return []
    tops = [np.subtract(line.corners[1], line.corners[0]) for line in lines]
    slope = math.atan2(*np.sum(tops, 0)[::-1])
    turn = np.array([[math.cos(slope), -math.sin(slope)], [math.sin(slope), math.cos(slope)]])
    usual = median(math.dist(*line.corners[1:3]) for line in lines)
    words = []
    for line in lines:
        xs, ys = (np.array(line.corners) @ turn).T
        height = math.dist(*line.corners[1:3])
        half = 0.4 * (usual if 0.7 < height / usual < 1.4 else height)  # boxes are loose, and vary
        text = LINE_END_HYPHEN.sub(BROKEN, line.text)
        left, right, middle = float(xs.min()), float(xs.max()), float(ys.mean())
        words.append(Word(text, left + half / 2, right - half / 2, middle - half, middle + half))
    return words


def _in_reading_order(lines: list[Word]) -> list[Word]:
    """Read columns of prose one after the other, and everything else row by row."""
    prose = [line for line in lines if len(line.text.encode()) >= PROSE_CHARACTERS]

    def sides(x: float) -> int:
        return min(sum(line.right <= x for line in prose), sum(line.left >= x for line in prose))

    gutter = max((line.left for line in prose), key=sides, default=0)
    if sides(gutter) < 3:
        return _by_rows(lines)
    ordered: list[Word] = []
    band: list[Word] = []
    for line in [*sorted(lines, key=lambda line: line.top), None]:
        if line and not line.left < gutter - (line.bottom - line.top) < gutter < line.right:
            band.append(line)
            continue
        left = [each for each in band if each.right <= gutter]
        right = [each for each in band if each.right > gutter]
        are_columns = all(side and _is_prose(side) for side in (left, right))
        ordered += (
            _in_reading_order(left) + _in_reading_order(right) if are_columns else _by_rows(band)
        )
        ordered += [line] if line else []
        band = []
    return ordered


def _is_prose(lines: list[Word]) -> bool:
    return median(len(line.text.encode()) for line in lines) >= PROSE_CHARACTERS


def _by_rows(lines: list[Word]) -> list[Word]:
    rows: list[list[Word]] = []
    for line in sorted(lines, key=lambda line: line.top + line.bottom):
        if rows and (line.top + line.bottom) / 2 < rows[-1][0].bottom:
            rows[-1].append(line)
        else:
            rows.append([line])
    return [line for row in rows for line in sorted(row, key=lambda line: line.left)]
