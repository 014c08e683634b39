"""Small parts that the window's panes share. None of them reads text as markup."""

import html
from collections.abc import Callable, Iterable

from PySide6.QtCore import QEvent, QObject, QPoint, QSize, Qt, QTimer
from PySide6.QtGui import QHideEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QApplication,
    QButtonGroup,
    QCheckBox,
    QComboBox,
    QDoubleSpinBox,
    QFormLayout,
    QFrame,
    QLabel,
    QLayout,
    QMessageBox,
    QPushButton,
    QScrollArea,
    QStyle,
    QStyleOptionButton,
    QWidget,
)

from tokenglass.ui.widgets.layouts import READING_WIDTH, Part, centred, column, framed, row
from tokenglass.ui.widgets.theme import colour, icon

COPIED_SHOWN_MS = 1200


def form(*controls: QWidget) -> QFormLayout:
    """Lay controls out in rows, each beside its accessible name."""
    layout = QFormLayout()
    layout.setVerticalSpacing(4)
    for control in controls:
        label = Label(control.accessibleName(), "plain")
        label.setMinimumHeight(26)
        layout.addRow(label, control)
    return layout


def restyle_as(widget: QWidget, look: str) -> None:
    if look != widget.property("look"):
        widget.setProperty("look", look)
        widget.style().polish(widget)


def forget_pointer(widget: QWidget) -> None:
    """Clear the hover state: a widget that is hidden under the pointer gets no leave event."""
    widget.setAttribute(Qt.WidgetAttribute.WA_UnderMouse, False)


def say(label: QLabel, text: str) -> None:
    """Show a label only while it has text."""
    label.setText(text)
    label.setVisible(bool(text))


def set_plain_tooltip(widget: QWidget, text: str) -> None:
    widget.setToolTip(plain_tooltip(text))


def plain_tooltip(text: str) -> str:
    """Escape a tooltip and mark it as HTML, since Qt would otherwise guess whether it is."""
    return f"<p style='white-space:pre'>{html.escape(text)}</p>" if text else ""


def confirm(parent: QWidget, question: str, action: str) -> bool:
    box = message_box(question, parent)
    yes = box.addButton(action, QMessageBox.ButtonRole.DestructiveRole)
    box.setDefaultButton(box.addButton(QMessageBox.StandardButton.Cancel))
    box.exec()
    box.deleteLater()
    return box.clickedButton() is yes


def message_box(text: str, parent: QWidget | None = None) -> QMessageBox:
    box = QMessageBox(parent)
    box.setWindowTitle("Tokenglass")
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setText(text)
    return box


class Label(QLabel):
    def __init__(self, text: str = "", look: str = "", wrap: bool = False) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setProperty("look", look)
        self.setWordWrap(wrap)
        self.setText(text)


def centred_text(text: str, look: str) -> Label:
    label = Label(text, look, wrap=True)
    label.setAlignment(Qt.AlignmentFlag.AlignCenter)
    return label


class ElidedLabel(Label):
    """Gives way with an ellipsis when there is no room."""

    def minimumSizeHint(self) -> QSize:
        return QSize(0, super().minimumSizeHint().height())

    def paintEvent(self, event: QPaintEvent) -> None:
        text = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideRight, self.width())
        with QPainter(self) as painter:
            painter.drawText(self.rect(), self.alignment(), text)


class Button(QPushButton):
    """`name` is what a screen reader says, and the tooltip, where the text alone is not enough."""

    def __init__(self, text: str = "", symbol: str = "", look: str = "", name: str = "") -> None:
        super().__init__()
        self._symbol = ""
        self._has_words = True
        self.setProperty("look", look)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setAutoDefault(False)
        self.set_face(text, symbol, name)

    def set_face(self, text: str, symbol: str = "", name: str = "") -> None:
        self._words = (" " if symbol and text else "") + text.replace("&", "&&")
        self.show_words(self._has_words)
        self.setAccessibleName(name or text)
        set_plain_tooltip(self, name)
        if symbol != self._symbol:
            self._symbol = symbol
            self._tint()

    def show_words(self, shown: bool) -> None:
        self._has_words = shown
        self.setText(self._words * shown)

    def hideEvent(self, event: QHideEvent) -> None:
        forget_pointer(self)

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.StyleChange:
            self._tint()

    def _tint(self) -> None:
        if self._symbol:
            on_accent = self.property("look") == "primary"
            self.setIcon(icon(self._symbol, "on_accent" if on_accent else "muted"))


class ElidedButton(Button):
    """Gives way with an ellipsis when there is no room."""

    def paintEvent(self, event: QPaintEvent) -> None:
        face = QStyleOptionButton()
        metrics = self.fontMetrics()
        self.initStyleOption(face)
        if (lacking := self.sizeHint().width() - self.width()) > 0:
            room = metrics.horizontalAdvance(self.text()) - lacking
            face.text = metrics.elidedText(self.text(), Qt.TextElideMode.ElideRight, room)
        with QPainter(self) as painter:
            self.style().drawControl(QStyle.ControlElement.CE_PushButton, face, painter, self)


class MenuButton(Button):
    """Has its arrow after its text."""

    def __init__(self, look: str) -> None:
        super().__init__(look=look)
        self.setLayoutDirection(Qt.LayoutDirection.RightToLeft)

    def show_choice(self, choice: str, name: str) -> None:
        self.set_face(choice, "caret-down", name)
        self.setText("\N{LEFT-TO-RIGHT MARK}" + self.text().strip() + " ")


class CopyButton(Button):
    def __init__(self, name: str, source: Callable[[], str]) -> None:
        super().__init__("Copy", "copy", "quiet", name)
        self._source = source
        self.clicked.connect(self._copy)
        self.adjustSize()

    def _copy(self) -> None:
        QApplication.clipboard().setText(self._source())
        name = self.accessibleName()
        self.set_face("Copy", "check", name)
        QTimer.singleShot(COPIED_SHOWN_MS, self, lambda: self.set_face("Copy", "copy", name))


class FoldButton(Button):
    """Checked while what it heads is on show."""

    def __init__(self, text: str, look: str, shown: bool, name: str = "") -> None:
        super().__init__(look=look)
        self._face = text, name
        self.setCheckable(True)
        self.setChecked(shown)
        self.toggled.connect(self._point)
        self._point(shown)

    def set_label(self, text: str) -> None:
        self._face = text, self._face[1]
        self._point(self.isChecked())

    def _point(self, shown: bool) -> None:
        self.set_face(self._face[0], "caret-down" if shown else "caret-right", self._face[1])


class Switch(QCheckBox):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setFixedSize(38, 22)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)

    def with_label(self) -> QLayout:
        """Return a row of the switch and its name."""
        return row(self, Label(self.accessibleName(), "plain"), None)

    def hitButton(self, point: QPoint) -> bool:
        return self.rect().contains(point)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(colour("text") if self.hasFocus() else Qt.PenStyle.NoPen)
            painter.setBrush(colour("accent" if self.isChecked() else "faint"))
            painter.drawRoundedRect(self.rect().adjusted(1, 1, -1, -1), 10, 10)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(colour("handle"))
            painter.drawEllipse(19 if self.isChecked() else 3, 3, 16, 16)


def segments(*buttons: Button) -> QFrame:
    """Join buttons into a row of which one is chosen at a time."""
    frame = framed(row(*buttons, spacing=2, margins=(3, 3, 3, 3)), "segments")
    group = QButtonGroup(frame)
    for button in buttons:
        button.setCheckable(True)
        group.addButton(button)
    return frame


class _WheelGuard(QObject):
    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        passing = event.type() == QEvent.Type.Wheel and watched is not QApplication.focusWidget()
        if passing:
            event.ignore()
        return passing


def ignore_passing_wheel(control: QWidget) -> None:
    """Scrolling a panel past a control must not change it."""
    control.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
    control.installEventFilter(_WheelGuard(control))


class Choice(QComboBox):
    def __init__(self, name: str, choices: Iterable[str], chosen: str = "") -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.addItems(list(choices))
        self.setCurrentText(chosen)
        self.setSizeAdjustPolicy(self.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(8)
        ignore_passing_wheel(self)

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        with QPainter(self) as painter:
            icon("caret-down").paint(painter, self.width() - 22, (self.height() - 16) // 2, 16, 16)


class ScrollPane(QScrollArea):
    def __init__(self, layout: QLayout, name: str) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setWidgetResizable(True)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setWidget(framed(layout, "scrolled"))


class Page(ScrollPane):
    """Takes the chat's place until the user goes back."""

    def __init__(self, title: str, *parts: Part, width: int = READING_WIDTH) -> None:
        self.back = Button("Back to the chat", "arrow-left", "quiet")
        content = column(row(Label(title, "title"), None, self.back), *parts, None, spacing=10)
        super().__init__(centred(framed(content), (24, 18, 24, 18), width), title)


def gib_box(name: str, value: float, at_zero: str) -> QDoubleSpinBox:
    box = QDoubleSpinBox(decimals=1, maximum=4096, suffix=" GiB")
    box.setKeyboardTracking(False)
    box.setAccessibleName(name)
    box.setSpecialValueText(at_zero)
    box.setButtonSymbols(QDoubleSpinBox.ButtonSymbols.NoButtons)
    box.setValue(value)
    ignore_passing_wheel(box)
    return box
