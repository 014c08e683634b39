"""Rows and columns in one call."""

from typing import TypeVar

from PySide6.QtWidgets import QBoxLayout, QFrame, QHBoxLayout, QLayout, QVBoxLayout, QWidget

Box = TypeVar("Box", bound=QBoxLayout)
Margins = tuple[int, int, int, int]
Part = QWidget | QLayout | None  # None is stretch
READING_WIDTH = 760
ANY_HEIGHT = 2**24 - 1  # Qt's own maximum


def row(*parts: Part, spacing: int = 8, margins: Margins = (0, 0, 0, 0)) -> QHBoxLayout:
    return _filled(QHBoxLayout(), parts, spacing, margins)


def column(*parts: Part, spacing: int = 8, margins: Margins = (0, 0, 0, 0)) -> QVBoxLayout:
    return _filled(QVBoxLayout(), parts, spacing, margins)


def _filled(box: Box, parts: tuple[Part, ...], spacing: int, margins: Margins) -> Box:
    box.setSpacing(spacing)
    box.setContentsMargins(*margins)
    for part in parts:
        if isinstance(part, QWidget):
            box.addWidget(part)
        elif part is None:
            box.addStretch(1)
        else:
            box.addLayout(part)
    return box


def stack_if(is_stacked: bool, layout: QBoxLayout) -> None:
    """Put a row's parts under one another, or side by side again."""
    directions = QBoxLayout.Direction
    layout.setDirection(directions.TopToBottom if is_stacked else directions.LeftToRight)


def discard(*widgets: QWidget) -> None:
    """Take widgets out of sight now, and delete them once Qt has finished with them."""
    for widget in widgets:
        widget.hide()
        widget.deleteLater()


def framed(layout: QLayout, name: str = "") -> QFrame:
    frame = QFrame()
    frame.setObjectName(name)
    frame.setLayout(layout)
    return frame


def centred(widget: QWidget, margins: Margins, width: int = READING_WIDTH) -> QHBoxLayout:
    """Centre a widget, as wide as it may be."""
    widget.setMaximumWidth(width)
    layout = row(None, widget, None, spacing=0, margins=margins)
    layout.setStretchFactor(widget, 1000)
    return layout
