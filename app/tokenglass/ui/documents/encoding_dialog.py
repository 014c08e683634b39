"""Shows a line of a file in the likely encodings, and lets the user choose."""

from PySide6.QtWidgets import QApplication, QLineEdit, QListWidget, QWidget

from tokenglass.ui.state.encodings import EncodingQuestion, Encodings
from tokenglass.ui.widgets.controls import Button, ElidedLabel, Switch
from tokenglass.ui.widgets.dialogs import FormDialog

ROW_HEIGHT = 34


def ask_for_encoding(encodings: Encodings, window: QWidget, question: EncodingQuestion) -> None:
    """Open the dialog over the window, or over the dialog in which the files were picked."""
    dialog = EncodingDialog(question, QApplication.activeModalWidget() or window)
    encodings.withdrawn.connect(dialog.withdraw)
    dialog.open()


class EncodingDialog(FormDialog):
    def __init__(self, question: EncodingQuestion, parent: QWidget) -> None:
        about = (
            f"{question.doubt.name} doesn't say which encoding it has. "
            "Here is one of its lines, read in each of the likely ones."
        )
        super().__init__("Which line reads rightly?", about, "Use this encoding", parent)
        self._question = question
        self.lines = QListWidget()
        self.lines.setAccessibleName("The line in each encoding")
        for encoding, line in question.doubt.samples.items():
            # The mark keeps the name on the left of a line that is written from the right.
            self.lines.addItem(f"\N{LEFT-TO-RIGHT MARK}{encoding}:   {line.strip()}")
        self.lines.setCurrentRow(0)
        self.lines.setFixedHeight(ROW_HEIGHT * self.lines.count() + 12)
        self.other = QLineEdit(placeholderText="Another encoding, such as cp850", maxLength=40)
        self.other.setAccessibleName("Another encoding")
        self.preview = ElidedLabel(look="plain")
        self.for_all = Switch("Do the same for the other files in doubt")
        self.skip = Button("Skip this file")
        self.buttons.insertWidget(0, self.skip)
        self.lay_out(
            self.lines,
            self.other,
            self.preview,
            self.for_all.with_label(),
            size=(620, 290 + ROW_HEIGHT * self.lines.count()),
        )
        self.lines.setFocus()
        self.lines.itemSelectionChanged.connect(self._follow_list)
        self.lines.itemDoubleClicked.connect(self.confirm.click)
        self.other.textChanged.connect(self._follow_name)
        self.confirm.clicked.connect(lambda: self._answer(self._encoding))
        self.skip.clicked.connect(lambda: self._answer(""))
        self.rejected.connect(question.cancel.set)

    @property
    def _encoding(self) -> str:
        likely = [*self._question.doubt.samples]
        return self.other.text().strip() or likely[self.lines.currentRow()]

    def withdraw(self, question: EncodingQuestion) -> None:
        if question is self._question:
            self.reject()

    def _follow_list(self) -> None:
        if self.lines.selectedItems():
            self.other.clear()

    def _follow_name(self) -> None:
        name = self.other.text().strip()
        self.lines.currentItem().setSelected(not name)
        line = self._question.line_in(name) if name else ""
        self.preview.setText("There is no encoding of this name." if line is None else line)
        self.confirm.setEnabled(line is not None)

    def _answer(self, encoding: str) -> None:
        self._question.answer(encoding, self.for_all.isChecked())
        self.accept()
