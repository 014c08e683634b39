"""Detects text that reads from right to left, such as Arabic and Hebrew."""

import unicodedata

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtWidgets import QStyledItemDelegate, QStyleOptionViewItem


def starts_right_to_left(text: str) -> bool:
    """The first letter decides, as in Unicode's own rule."""
    kinds = map(unicodedata.bidirectional, text)
    return next((kind for kind in kinds if kind in ("L", "R", "AL")), "L") != "L"


class OwnDirection(QStyledItemDelegate):
    """Lays each item of a list out in the direction of its text."""

    def initStyleOption(
        self, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex
    ) -> None:
        super().initStyleOption(option, index)
        if starts_right_to_left(option.text):
            option.direction = Qt.LayoutDirection.RightToLeft
