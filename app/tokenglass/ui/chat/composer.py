"""Where the user types."""

from pathlib import Path

from PySide6.QtCore import QMimeData, QSignalBlocker, Qt, Signal
from PySide6.QtGui import (
    QImage,
    QInputMethodEvent,
    QKeyEvent,
    QResizeEvent,
    QShowEvent,
    QTextCursor,
)
from PySide6.QtWidgets import QFrame, QPlainTextEdit

from tokenglass.core.messages import MAX_MESSAGE_CHARACTERS
from tokenglass.ui.chat.attachments import DraftFiles
from tokenglass.ui.chat.switches import Switches
from tokenglass.ui.chat.thumbnails import Thumbnails
from tokenglass.ui.state.draft import Draft
from tokenglass.ui.state.picture_costs import PictureCosts
from tokenglass.ui.state.viewer import Viewer
from tokenglass.ui.widgets.controls import Button, ElidedLabel
from tokenglass.ui.widgets.direction import starts_right_to_left
from tokenglass.ui.widgets.layouts import column, row

MOST_LINES = 8
ROOM_FOR_WORDS = 420
ROOM_FOR_HINT = 560
ROOM_FOR_QUEUED = 100


def local_files(source: QMimeData) -> list[Path]:
    return [Path(url.toLocalFile()) for url in source.urls() if url.isLocalFile()]


def given_image(source: QMimeData) -> QImage | None:
    """Spreadsheets and word processors add a picture of the text that was copied."""
    text = source.text().strip()
    is_address = " " not in text and text.startswith(("http://", "https://", "data:"))
    return QImage(source.imageData()) if source.hasImage() and (is_address or not text) else None


class MessageBox(QPlainTextEdit):
    submitted = Signal()
    refused = Signal(str)
    files_given = Signal(list)
    image_given = Signal(QImage)

    def __init__(self, most_lines: int = MOST_LINES) -> None:
        super().__init__()
        self._most_lines = most_lines
        self._composing = False
        self.setAccessibleName("Message")
        self.setPlaceholderText("Message…")
        self.setTabChangesFocus(True)
        self.document().documentLayout().documentSizeChanged.connect(self.fit)
        self.document().contentsChanged.connect(self._follow_direction)

    def fit(self) -> None:
        self.ensurePolished()
        share = 0.5 if self._most_lines > MOST_LINES else 0.2  # of the window's height
        room = int(share * self.window().height()) // self.fontMetrics().lineSpacing()
        most = max(min(self._most_lines, room), MOST_LINES // 2)
        lines = min(max(int(self.document().size().height()), 1), most)
        self.setFixedHeight(lines * (self.fontMetrics().lineSpacing() + 1) + 10)

    def showEvent(self, event: QShowEvent) -> None:
        self.fit()  # only now is its window known

    def _follow_direction(self) -> None:
        is_leftwards = starts_right_to_left(self.document().firstBlock().text())
        direction = (
            Qt.LayoutDirection.RightToLeft if is_leftwards else Qt.LayoutDirection.LeftToRight
        )
        if (option := self.document().defaultTextOption()).textDirection() != direction:
            option.setTextDirection(direction)
            sides = Qt.AlignmentFlag  # a plain text box doesn't take its side from the direction
            option.setAlignment(sides.AlignRight if is_leftwards else sides.AlignLeft)
            self.document().setDefaultTextOption(option)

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

    def canInsertFromMimeData(self, source: QMimeData) -> bool:
        return (
            bool(local_files(source)) or source.hasImage() or super().canInsertFromMimeData(source)
        )

    def insertFromMimeData(self, source: QMimeData) -> None:
        if files := local_files(source):
            self.files_given.emit(files)
        elif (image := given_image(source)) is not None:
            self.image_given.emit(image)
        elif (length := len(source.text())) > MAX_MESSAGE_CHARACTERS:
            self.refused.emit(
                f"That text has {length:,} characters, and a message can have "
                f"{MAX_MESSAGE_CHARACTERS:,}. Paste a shorter part."
            )
        else:
            super().insertFromMimeData(source)


class Composer(QFrame):
    def __init__(
        self, draft: Draft, viewer: Viewer, costs: PictureCosts, switches: Switches
    ) -> None:
        super().__init__()
        self.setObjectName("composer")
        self._draft = draft
        self.box = MessageBox()
        self.send = Button("Send", "arrow-up-bold", "primary")
        self.stop = Button("Stop", "stop-fill", name="Stop (Esc)")
        self.queued = Button(
            "Queued", "clock", "pill", "It is sent when this reply ends. Click to hold it"
        )
        self.queued.clicked.connect(draft.unqueue)
        self._hint = ElidedLabel(look="small")
        self.files = DraftFiles(draft, viewer)
        self.pictures = Thumbnails(costs, draft.remove)
        self.switches = switches
        self.attach = Button("Attach", "paperclip", "quiet", "Attach files or pictures")
        self.attach_folder = Button(symbol="folder-plus", look="quiet", name="Attach a folder")
        self.think = Button("Think", look="pill", name="Let the model reason before it answers")
        self.think.setCheckable(True)
        footer = row(
            self.attach,
            self.attach_folder,
            self.think,
            switches,
            None,
            self._hint,
            self.queued,
            self.send,
            self.stop,
        )
        self.setLayout(
            column(self.pictures, self.files, self.box, footer, spacing=2, margins=(10, 10, 10, 10))
        )
        self.setFocusProxy(self.box)

        self.box.submitted.connect(draft.send)
        self.box.refused.connect(draft.refuse)
        self.box.files_given.connect(draft.attach)
        self.box.image_given.connect(draft.attach_image)
        self.attach.clicked.connect(self.files.choose)
        self.attach_folder.clicked.connect(self.files.choose_folder)
        for button in (self.attach, self.attach_folder):
            button.clicked.connect(lambda: self.box.setFocus())
        self.think.clicked.connect(draft.set_thinking)
        self.box.textChanged.connect(self._keep_draft)
        self.send.clicked.connect(draft.send)
        self.stop.clicked.connect(draft.stop_reply)
        draft.changed.connect(self._refresh)
        self._refresh()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._fit_footer()

    def _fit_footer(self) -> None:
        room = self.width() - ROOM_FOR_QUEUED * self._draft.is_queued
        for button in (self.attach, self.queued, self.send, self.stop):
            button.show_words(room >= ROOM_FOR_WORDS)
        self._hint.setVisible(room >= ROOM_FOR_HINT and not self._draft.is_queued)

    def _allow_sending(self) -> None:
        self.send.setEnabled(bool(self._draft.text.strip() or self._draft.attachments))

    def _keep_draft(self) -> None:
        self._draft.set_text(self.box.toPlainText())
        self._allow_sending()

    def _refresh(self) -> None:
        text = self._draft.text
        if text != self.box.toPlainText():
            with QSignalBlocker(self.box):
                self.box.setPlainText(text)
            self.box.moveCursor(QTextCursor.MoveOperation.End)
        self.box.fit()
        assistant = self._draft.assistant
        self.box.setPlaceholderText(f"Message {assistant}…" if assistant else "Message…")
        self.box.viewport().update()  # a new placeholder is not painted by itself
        self.pictures.show_pictures(self._draft.pictures)
        busy = self._draft.waits_for_reply
        if self.send.hasFocus() or self.stop.hasFocus():
            self.box.setFocus()
        self._allow_sending()
        self.think.setVisible(bool(self._draft.model and self._draft.model.can_think))
        self.think.setChecked(self._draft.thinking)
        hint = (
            "Enter sends it after this reply" if busy else "Enter sends · Shift+Enter adds a line"
        )
        self._hint.setText(hint)
        self.queued.setVisible(self._draft.is_queued)
        self.send.setVisible(not busy)
        self.stop.setVisible(busy)
        self._fit_footer()
