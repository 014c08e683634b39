"""The files of a draft, and of a sent message."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

from PySide6.QtWidgets import QFrame, QWidget

from tokenglass.core.messages import Attachment, Document, Picture, only_documents
from tokenglass.core.units import count_of
from tokenglass.ui.state.attaching import Outcome
from tokenglass.ui.state.draft import Draft
from tokenglass.ui.state.viewer import Viewer
from tokenglass.ui.widgets.controls import Button, ElidedButton, ElidedLabel
from tokenglass.ui.widgets.files import choose_files, choose_folder
from tokenglass.ui.widgets.layouts import column, discard, framed, row
from tokenglass.ui.widgets.reports import ReportDialog

CHARACTERS_PER_TOKEN = 4  # until a model can count
LONGEST_COUNTED = 200_000  # characters; counting more would hold up a reply
MOST_ROWS = 6


class FileGroup(NamedTuple):
    """A file, a folder's files, or all those that have no row of their own."""

    label: str
    files: Sequence[Document]

    @property
    def length(self) -> int:
        return sum(len(each.text) for each in self.files)


def grouped(files: Sequence[Document]) -> list[FileGroup]:
    groups = []
    for folder, run in groupby(files, lambda each: each.name.partition("/")[:2]):
        own = list(run)
        label = f"{folder[0]}, {count_of(len(own), 'file')}" if len(own) > 1 else own[0].name
        groups.append(FileGroup(label, own))
    if len(groups) > MOST_ROWS:
        rest = [each for group in groups[MOST_ROWS - 1 :] for each in group.files]
        groups[MOST_ROWS - 1 :] = [FileGroup(f"{len(rest):,} more files", rest)]
    return groups


def list_outcome(outcome: Outcome, parent: QWidget) -> None:
    """Show all that there is to tell of some files, in a dialog."""
    title, about = "Notes on the files", "All of them are attached."
    if outcome.problems:
        title = "Some files were left out"
        about = "The other files are attached." if outcome.attachments else "None is attached."
    ReportDialog(title, about, outcome.details, parent).show()


class FileButton(ElidedButton):
    """Opens the files' text beside the chat."""

    def __init__(self, group: FileGroup, viewer: Viewer) -> None:
        symbol = "folder" if len(group.files) > 1 else "file-text"
        super().__init__(group.label, symbol, "quiet", f"Show {group.label}")
        self.setMinimumWidth(60)
        self.clicked.connect(lambda: viewer.open(group.files))


class AttachmentList(QWidget):
    """Files and pictures by name, each with a button that removes it."""

    def __init__(self, attachments: Sequence[Attachment]) -> None:
        super().__init__()
        self.remove_buttons: list[Button] = []
        self._rows: list[QFrame] = []
        self._list = column(spacing=0)
        self.setLayout(self._list)
        self.show_attachments(attachments)

    def show_attachments(self, attachments: Sequence[Attachment]) -> None:
        self.attachments = list(attachments)
        discard(*self._rows)
        self._rows = []
        self.remove_buttons = []
        self._add_rows(attachments)

    def _add_rows(self, attachments: Sequence[Attachment]) -> None:
        for picture in (each for each in attachments if isinstance(each, Picture)):
            self._add_row(picture.name, partial(self._remove, [picture]))
        for group in grouped(only_documents(attachments)):
            self._add_row(group.label, partial(self._remove, group.files))

    def _add_row(self, label: str, on_remove: Callable[[], object], detail: str = "") -> None:
        remove = Button(symbol="x", look="quiet", name=f"Remove {label}")
        remove.clicked.connect(lambda: on_remove())
        self.remove_buttons.append(remove)
        labels = ElidedLabel(label, "plain"), ElidedLabel(detail, "small")
        self._rows.append(framed(row(*labels, remove, None, spacing=6)))
        self._list.addWidget(self._rows[-1])

    def _remove(self, files: Sequence[Attachment]) -> None:
        removed = set(files)
        self.show_attachments([each for each in self.attachments if each not in removed])


class DraftFile(QFrame):
    def __init__(self, group: FileGroup, viewer: Viewer) -> None:
        super().__init__()
        self.group = group
        self.open = FileButton(group, viewer)
        self.cost = ElidedLabel(look="small")
        self.remove = Button(symbol="x", look="quiet", name=f"Remove {group.label}")
        self.setLayout(row(self.open, self.cost, self.remove, None, spacing=4))


class DraftFiles(QWidget):
    def __init__(self, draft: Draft, viewer: Viewer) -> None:
        super().__init__()
        self._draft = draft
        self._viewer = viewer
        self.rows: list[DraftFile] = []
        self._list = column(spacing=0)
        self.setLayout(self._list)
        draft.changed.connect(self._refresh)
        draft.model_changed.connect(self._count)
        draft.counted.connect(self._show_count)
        draft.overflowed.connect(lambda outcome: list_outcome(outcome, self.window()))
        self._refresh()

    def choose(self) -> None:
        self._draft.attach(choose_files(self, "Attach files"))

    def choose_folder(self) -> None:
        if folder := choose_folder(self, "Attach a folder"):
            self._draft.attach([folder])

    def _remove(self, group: FileGroup, *_: object) -> None:
        self._draft.remove(group.files)

    def _refresh(self) -> None:
        groups = grouped(self._draft.files)
        self.setVisible(bool(groups))
        if groups == [each.group for each in self.rows]:
            return
        discard(*self.rows)
        self.rows = [DraftFile(group, self._viewer) for group in groups]
        for each in self.rows:
            each.remove.clicked.connect(partial(self._remove, each.group))
            self._list.addWidget(each)
        self._count()

    def _count(self) -> None:
        for each in self.rows:
            tokens = each.group.length // CHARACTERS_PER_TOKEN
            each.cost.setText(f"about {tokens:,} tokens (an estimate){self._excess(tokens)}")
            if self._draft.model and each.group.length <= LONGEST_COUNTED:
                self._draft.count_tokens(each.group.files)

    def _show_count(self, files: Sequence[Document], tokens: int) -> None:
        for each in self.rows:
            if each.group.files == files:
                each.cost.setText(count_of(tokens, "token") + self._excess(tokens))

    def _excess(self, tokens: int) -> str:
        context = self._draft.model.context if self._draft.model else 0
        return ": more than the context, so it will be searched" if 0 < context <= tokens else ""
