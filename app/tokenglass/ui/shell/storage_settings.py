"""The backups, and the limit on replies' token details."""

from PySide6.QtCore import QSignalBlocker
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QWidget

from tokenglass.core.units import format_bytes
from tokenglass.store.backups import KEPT_DAYS
from tokenglass.ui.state.transfers import Transfers
from tokenglass.ui.state.upkeep import Upkeep
from tokenglass.ui.widgets.controls import (
    Button,
    Choice,
    Label,
    Switch,
    confirm,
    gib_box,
)
from tokenglass.ui.widgets.layouts import column, row

ABOUT_BACKUPS = (
    "Chats, projects, settings and MCP servers are backed up every hour and when you quit, and "
    f"kept for {KEPT_DAYS} days. A lost or damaged file is restored at the next start. Restoring "
    "here adds the chats, messages and projects that are missing, and removes nothing."
)
ABOUT_TRACES = (
    "Each reply keeps its tokens' probabilities for the inspector. Text is never removed."
)
DROP_QUESTION = (
    "Remove the oldest replies' token details whenever the limit is passed? "
    "They can't be brought back. The replies' text stays."
)


class StorageSettings(QWidget):
    def __init__(self, upkeep: Upkeep, transfers: Transfers) -> None:
        super().__init__()
        self._upkeep = upkeep
        self.backups = Choice("Backup", ())
        self.backups.setPlaceholderText("No backup yet")
        self.backups.setMinimumWidth(200)
        self.restore = Button("Restore")
        self.used = Label(look="plain")
        self.limit = gib_box("Limit on token details", upkeep.trace_limit_gib, "save none")
        self.drop_old = Switch("At the limit, remove the oldest")
        self.drop_old.setChecked(upkeep.drops_old_traces)
        self.setLayout(
            column(
                Label("Backups", "section"),
                Label(ABOUT_BACKUPS, "small", wrap=True),
                row(self.backups, self.restore, None),
                Label("Token details", "section"),
                Label(ABOUT_TRACES, "small", wrap=True),
                row(Label("Limit", "plain"), self.limit, self.used, None),
                self.drop_old.with_label(),
                spacing=6,
            )
        )
        self.restore.clicked.connect(lambda: transfers.import_files([self.backups.currentData()]))
        self.limit.valueChanged.connect(self._set_limit)
        self.drop_old.toggled.connect(self._ask_consent)
        upkeep.changed.connect(self._refresh)

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def _refresh(self) -> None:
        chosen = self.backups.currentText()
        self.backups.clear()
        for backup in self._upkeep.backups():
            self.backups.addItem(backup.label, backup.file)
        self.backups.setCurrentIndex(max(self.backups.findText(chosen), 0))
        self.restore.setEnabled(self.backups.count() > 0)
        size = self._upkeep.trace_bytes
        self.used.setText("" if size is None else f"{format_bytes(size)} in use")

    def _ask_consent(self, is_on: bool) -> None:
        if is_on and not confirm(self, DROP_QUESTION, "Remove the oldest"):
            with QSignalBlocker(self.drop_old):
                self.drop_old.setChecked(False)
        self._set_limit()

    def _set_limit(self) -> None:
        self._upkeep.limit_traces(self.limit.value(), self.drop_old.isChecked())
