"""The dialogs that choose files. Each opens in the folder where the last one ended."""

from collections.abc import Mapping
from pathlib import Path

from PySide6.QtWidgets import QFileDialog, QListView, QToolButton, QWidget

from tokenglass.ui.widgets.dialogs import resize_within_screen
from tokenglass.ui.widgets.theme import icon

Mode = QFileDialog.FileMode
PLACES_WIDTH = 150  # of the side list in Qt's own dialog
# Where the system has no dialog of its own, Qt's is used, whose dark arrows a dark theme hides.
SYMBOLS = {
    "backButton": "arrow-left",
    "forwardButton": "arrow-right",
    "toParentButton": "arrow-up",
    "newFolderButton": "folder-plus",
    "listModeButton": "list",
    "detailModeButton": "table",
}


class FileDialog(QFileDialog):
    last_folder: Path | None = None

    def __init__(self, parent: QWidget, title: str, mode: Mode) -> None:
        super().__init__(parent.window(), title, str(FileDialog.last_folder or Path.home()))
        self.setFileMode(mode)
        resize_within_screen(self, 820, 520)
        for name, symbol in SYMBOLS.items():
            if button := self.findChild(QToolButton, name):
                button.setIcon(icon(symbol, "text"))
        if places := self.findChild(QListView, "sidebar"):
            places.setMinimumWidth(PLACES_WIDTH)

    def chosen(self) -> list[Path]:
        """Show it, and wait. Nothing is chosen if the user cancels."""
        paths = [*map(Path, self.selectedFiles())] if self.exec() else []
        if paths:
            FileDialog.last_folder = paths[0].parent
        self.deleteLater()
        return paths


def choose_files(parent: QWidget, title: str, kinds: str = "", many: bool = True) -> list[Path]:
    dialog = FileDialog(parent, title, Mode.ExistingFiles if many else Mode.ExistingFile)
    dialog.setNameFilter(kinds)
    return dialog.chosen()


def choose_folder(parent: QWidget, title: str) -> Path | None:
    dialog = FileDialog(parent, title, Mode.Directory)
    dialog.setOption(QFileDialog.Option.ShowDirsOnly)
    return next(iter(dialog.chosen()), None)


def choose_new_file(
    parent: QWidget, title: str, name: str, suffixes: Mapping[str, str] | None = None
) -> Path | None:
    """`suffixes` has the suffix for each kind of file on offer, the usual kind first."""
    dialog = FileDialog(parent, title, Mode.AnyFile)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.selectFile(name)
    if suffixes:
        dialog.setNameFilters([*suffixes])
        dialog.setDefaultSuffix(next(iter(suffixes.values())))
        dialog.filterSelected.connect(lambda kind: dialog.setDefaultSuffix(suffixes[kind]))
    return next(iter(dialog.chosen()), None)
