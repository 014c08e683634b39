"""Says what a download will cost before it starts."""

from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QDialog, QWidget

from tokenglass.core.settings import ModelOptions
from tokenglass.models.catalogue import entry_named
from tokenglass.models.fit import estimate
from tokenglass.models.hub_cache import HubName
from tokenglass.models.preview import Preview
from tokenglass.ui.state.library import Library
from tokenglass.ui.widgets.controls import Button, Choice, ElidedLabel, Label, form
from tokenglass.ui.widgets.layouts import column, framed, row

LOOKING = "Looking it up…"
NO_SMALL_FILE = "Its small file can't be downloaded now, so this is the larger original."


class DownloadDialog(QDialog):
    chosen = Signal(object)

    def __init__(self, name: str, library: Library, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Download a model")
        self.setMinimumSize(540, 330)
        self._library = library
        self._asked = name
        self._repository = ""  # once it has been looked up
        self._found: Preview | None = None
        self.file = Choice("File", ())
        self.facts = Label(wrap=True)
        self.fit = Label(wrap=True)
        cancel = Button("Cancel")
        self.confirm = Button("Download", look="primary")
        self.retry = Button("Try again")
        self._file_row = framed(form(self.file))
        entry = self._entry = entry_named(name)
        about = f"{entry.remarks}\n{entry.facts}\n{entry.testing}" if entry else ""
        self.details = Label(about, "small", wrap=True)
        self.details.setMinimumWidth(1)
        self.setLayout(
            column(
                ElidedLabel(entry.name if entry else name, "heading"),
                *(self.details, self._file_row, self.facts, self.fit, None),
                row(None, cancel, self.retry, self.confirm),
                spacing=10,
                margins=(20, 18, 20, 18),
            )
        )
        self.file.activated.connect(self._choose_file)
        cancel.clicked.connect(self.reject)
        self.retry.clicked.connect(lambda: self._look_up(self._asked))
        self.confirm.clicked.connect(self._finish)
        self._look_up(name)

    def _look_up(self, name: str) -> None:
        self._asked = name
        self._show(name, LOOKING)
        self._library.preview(name, partial(self._show, name))

    def _show(self, asked: str, found: Preview | str) -> None:
        if asked != self._asked:
            return
        self._found = None if isinstance(found, str) else found
        self.facts.setText(str(found))
        self.confirm.setEnabled(self._found is not None)
        if self._found:
            self._repository = self._found.name.repository
            self.file.clear()
            for choice in self._found.choices:
                self.file.addItem(choice or "The original (safetensors)", choice)
            self.file.setCurrentIndex(self.file.findData(self._found.name.file))
            if self._entry and asked == self._entry.gguf and not self._found.name.file:
                self.facts.setText(f"{NO_SMALL_FILE} {found}")
        self._file_row.setVisible(self.file.count() > 1)
        self.retry.setVisible(not self._found and found != LOOKING)
        self._show_fit()

    def _choose_file(self) -> None:
        self._look_up(str(HubName(self._repository, self.file.currentData())))

    def _show_fit(self) -> None:
        found = self._found
        text = found.without_fit if found else ""
        if found and found.shape and not text:
            text = str(estimate(found.shape, ModelOptions(model=str(found.name))))
        self.fit.setText(text)

    def _finish(self) -> None:
        if self._found:
            self.chosen.emit(self._found.name)
        self.accept()
