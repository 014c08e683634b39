"""The buttons in the corner of a code block."""

from collections.abc import Callable
from contextlib import suppress

from PySide6.QtWidgets import QWidget

from tokenglass.ui.widgets.controls import Button, CopyButton, message_box
from tokenglass.ui.widgets.files import choose_new_file
from tokenglass.ui.widgets.layouts import row


class CodeButtons(QWidget):
    def __init__(self, code: Callable[[], str], language: Callable[[], str]) -> None:
        super().__init__()
        self._code, self._language = code, language
        self.save = Button("Save", "download-simple", "quiet", "Save the code as a file")
        self.copy = CopyButton("Copy code", code)
        self.setLayout(row(self.save, self.copy, spacing=0))
        self.adjustSize()
        self.save.clicked.connect(self._save)

    def _save(self) -> None:
        code, window = self._code(), self.window()  # a reply may be redrawn under the dialog
        if file := choose_new_file(window, "Save the code", _file_name(self._language())):
            try:
                file.write_text(f"{code}\n", "utf-8")
            except OSError as error:
                message_box(f"{file} can't be written: {error.strerror}.", window).exec()


def _file_name(language: str) -> str:
    from pygments.lexers import find_lexer_class_by_name

    with suppress(ValueError, IndexError):
        patterns = find_lexer_class_by_name(language).filenames
        return next(iter(each for each in patterns if each.startswith("*.")), "*.txt").replace(
            "*", "code"
        )
    return "code.txt"
