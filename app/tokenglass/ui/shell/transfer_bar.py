"""The dialogs that start an import or export, and the bar for its progress."""

from pathlib import Path

from tokenglass.store.exporting import file_name_for, format_for
from tokenglass.store.importing import Imported
from tokenglass.ui.shell.bars import ProgressStrip
from tokenglass.ui.state.transfers import Render, Transfers
from tokenglass.ui.widgets.files import choose_files, choose_folder, choose_new_file
from tokenglass.ui.widgets.reports import ReportDialog

EXPORTS = {
    "Markdown (*.md)": ".md",
    "Web page (*.html)": ".html",
    "PDF (*.pdf)": ".pdf",
    "JSON, with every version of each message (*.json)": ".json",
}


class TransferBar(ProgressStrip):
    def __init__(self, transfers: Transfers) -> None:
        super().__init__("Stop the import or export")
        self._transfers = transfers
        self.cancel.clicked.connect(transfers.cancel)
        transfers.progressed.connect(self.show_progress)
        transfers.skipped_some.connect(self._list_skipped)

    def choose_import(self) -> None:
        kinds = "Chats (*.json *.jsonl *.zip *.db);;All files (*)"
        if files := choose_files(self, "Import chats", kinds):
            self._transfers.import_files(files)

    def choose_folder(self) -> None:
        if folder := choose_folder(self, "Import chats"):
            self._transfers.import_files([folder])

    def choose_export(self, chat_ids: list[str] | None) -> None:
        """Export these chats, or with None all."""
        if not (chats := self._transfers.chats_to_export(chat_ids)):
            return
        everything = chat_ids is None
        name = file_name_for(chats[0].title) if len(chats) == 1 else "Tokenglass chats"
        kinds = dict([*EXPORTS.items()][:: -1 if everything else 1])
        if file := choose_new_file(self, "Export", name, kinds):
            self.export([chat.id for chat in chats], file)

    def export(self, chat_ids: list[str], file: Path) -> None:
        from tokenglass.ui.sharing.page import as_html
        from tokenglass.ui.sharing.pdf import as_pdf

        renderers: dict[str, Render] = {"html": as_html, "pdf": as_pdf}
        self._transfers.export(chat_ids, file, renderers.get(format_for(file)))

    def _list_skipped(self, result: Imported) -> None:
        skipped = "\n".join(result.skipped)
        ReportDialog("Some records were skipped", result.summary, skipped, self.window()).show()
