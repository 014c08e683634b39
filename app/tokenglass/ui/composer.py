"""Where the user types."""

from PySide6.QtCore import QMimeData, QSignalBlocker, Qt, Signal
from PySide6.QtGui import QInputMethodEvent, QKeyEvent, QTextCursor
from PySide6.QtWidgets import QFrame, QPlainTextEdit

from tokenglass.core.requests import MAX_MESSAGE_CHARACTERS
from tokenglass.ui.controller import Controller
from tokenglass.ui.widgets import Button, ElidedLabel, column, row

MOST_LINES = 8


class MessageBox(QPlainTextEdit):
    submitted = Signal()
    refused = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self._composing = False
        self.setAccessibleName("Message")
        self.setPlaceholderText("Message…")
        self.setTabChangesFocus(True)
        self.document().documentLayout().documentSizeChanged.connect(self.fit)

    def fit(self) -> None:
        self.ensurePolished()
        lines = min(max(int(self.document().size().height()), 1), MOST_LINES)
        self.setFixedHeight(lines * (self.fontMetrics().lineSpacing() + 1) + 10)

    def inputMethodEvent(self, event: QInputMethodEvent) -> None:
        self._composing = bool(event.preeditString())
        super().inputMethodEvent(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() not in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            super().keyPressEvent(event)
        elif event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            self.insertPlainText("\n")
        elif not self._composing:
            self.submitted.emit()

    def insertFromMimeData(self, source: QMimeData) -> None:
        if (length := len(source.text())) > MAX_MESSAGE_CHARACTERS:
            self.refused.emit(
                f"That text has {length:,} characters, and a message can have "
                f"{MAX_MESSAGE_CHARACTERS:,}. Paste a shorter part."
            )
        else:
            super().insertFromMimeData(source)


class Composer(QFrame):
    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self.setObjectName("composer")
        self._controller = controller
        self.box = MessageBox()
        self.send = Button("Send", "arrow-up-bold", "primary")
        self.stop = Button("Stop", "stop-fill", name="Stop (Esc)")
        hint = ElidedLabel("Enter sends · Shift+Enter adds a line", "small")
        footer = row(hint, None, self.send, self.stop, margins=(4, 0, 0, 0))
        self.setLayout(column(self.box, footer, spacing=2, margins=(10, 10, 10, 10)))
        self.setFocusProxy(self.box)

        self.box.submitted.connect(self._submit)
        self.box.refused.connect(controller.report_mistake)
        self.box.textChanged.connect(self._keep_draft)
        self.send.clicked.connect(self._submit)
        self.stop.clicked.connect(controller.stop)
        controller.chat_changed.connect(self._refresh)
        self._refresh()

    def _submit(self) -> None:
        self._controller.send(self.box.toPlainText())

    def _keep_draft(self) -> None:
        self._controller.session.set_draft(self.box.toPlainText())
        self.send.setEnabled(bool(self._controller.session.chat.draft.strip()))

    def _refresh(self) -> None:
        draft = self._controller.session.chat.draft
        if draft != self.box.toPlainText():
            with QSignalBlocker(self.box):
                self.box.setPlainText(draft)
            self.box.moveCursor(QTextCursor.MoveOperation.End)
        self.box.fit()
        busy = self._controller.pending is not None
        if self.send.hasFocus() or self.stop.hasFocus():
            self.box.setFocus()
        self.send.setEnabled(bool(draft.strip()))
        self.send.setVisible(not busy)
        self.stop.setVisible(busy)
