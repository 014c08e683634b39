"""Edits a message where it stands."""

from functools import partial

from PySide6.QtCore import QEvent, Qt, Signal
from PySide6.QtGui import QKeyEvent, QTextCursor
from PySide6.QtWidgets import QFrame

from tokenglass.core.messages import Attachment
from tokenglass.ui.chat.attachments import AttachmentList
from tokenglass.ui.chat.composer import MessageBox
from tokenglass.ui.widgets.controls import Button, ElidedLabel, Label, say
from tokenglass.ui.widgets.layouts import column, row

MOST_LINES = 24


class MessageEditor(QFrame):
    accepted = Signal(str, list)  # the text, and the attachments that were kept
    dismissed = Signal()

    def __init__(self, text: str, attachments: list[Attachment], action: str) -> None:
        super().__init__()
        self.setObjectName("composer")
        self.box = MessageBox(MOST_LINES)
        self.box.setPlainText(text)
        self.box.moveCursor(QTextCursor.MoveOperation.End)
        self.files = AttachmentList(attachments)
        self.confirm = Button(action, look="primary")
        cancel = Button("Cancel")
        self.problem = Label(look="error", wrap=True)
        footer = row(ElidedLabel("The old version is kept.", "small"), None, cancel, self.confirm)
        self.setLayout(
            column(self.files, self.box, self.problem, footer, spacing=2, margins=(10, 10, 10, 10))
        )
        self.problem.hide()
        self.box.refused.connect(partial(say, self.problem))
        for given in (self.box.files_given, self.box.image_given):
            given.connect(lambda _: say(self.problem, "Files can be added only to a new message."))
        self.box.submitted.connect(self.confirm.click)
        self.confirm.clicked.connect(
            lambda: self.accepted.emit(self.box.toPlainText(), self.files.attachments)
        )
        cancel.clicked.connect(self.dismissed)

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QKeyEvent) and event.key() == Qt.Key.Key_Escape:
            event.accept()  # ahead of the window's own shortcut
            if event.type() == QEvent.Type.KeyPress:
                self.dismissed.emit()
            return True
        return super().event(event)
