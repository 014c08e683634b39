"""The pictures of a message's formulas. They are typeset off the GUI thread."""

import math
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import lru_cache
from time import monotonic

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QGuiApplication, QImage, QPainter
from PySide6.QtSvg import QSvgRenderer

from tokenglass.core.worker_process import NoAnswer
from tokenglass.markdown.units import Run, Unit
from tokenglass.ui.markdown.typesetting import INK, MOST_TOO_SLOW, typeset
from tokenglass.ui.widgets.theme import colour, zoomed

LARGEST = 4000  # pixels
AXIS = 0.16  # of the font's size: how far above the baseline Qt puts a picture's middle
TYPESETTING = ThreadPoolExecutor(1, "formulas")

Key = tuple[str, bool, int]  # the LaTeX, whether it is displayed, and its size


class Formulas:
    """Holds a message's formulas as pictures. One that can't be drawn is shown as written."""

    def __init__(self) -> None:
        self._pictures: dict[Key, QImage | None] = {}
        self._too_slow = 0

    def prepare(self, unit: Unit, deadline: float) -> bool:
        """Work on a unit's formulas until the deadline. Return whether all are settled."""
        for key in (_key(run) for run in unit.runs if run.latex):
            if key in self._pictures or self._too_slow >= MOST_TOO_SLOW:
                continue
            job = _typeset_later(*key)
            if monotonic() > deadline or not wait([job], deadline - monotonic()).done:
                return False
            if isinstance(job.exception(), NoAnswer):
                self._too_slow += 1
            svg = None if job.exception() else job.result()
            self._pictures[key] = _picture(svg, key[2]) if svg else None
        return True

    def picture(self, run: Run) -> QImage | None:
        return self._pictures.get(_key(run))


def _key(run: Run) -> Key:
    return run.latex, "display" in run.styles, zoomed(17)


@lru_cache(256)
def _typeset_later(latex: str, display: bool, size: int) -> Future[str | None]:
    return TYPESETTING.submit(typeset, latex, display, size)


def _picture(svg: str, size: int) -> QImage | None:
    sharpness = max(screen.devicePixelRatio() for screen in QGuiApplication.screens())
    renderer = QSvgRenderer(svg.replace(INK, colour("text").name()).encode())
    box = renderer.viewBoxF()
    if not (
        renderer.isValid()
        and min(box.width(), box.height()) > 0
        and max(box.width(), box.height()) < LARGEST
    ):
        return None
    # Padded so that, centred on its line, its baseline is that of the text.
    above = -box.top() - AXIS * size
    below = box.bottom() + AXIS * size
    half = max(above, below)
    image = QImage(
        math.ceil(box.width() * sharpness),
        math.ceil(2 * half * sharpness),
        QImage.Format.Format_ARGB32_Premultiplied,
    )
    image.setDevicePixelRatio(sharpness)
    image.fill(Qt.GlobalColor.transparent)
    with QPainter(image) as painter:
        renderer.render(painter, QRectF(0, half - above, box.width(), box.height()))
    return image
