"""A project's linked files and folders, each with a button that removes it."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tokenglass.core.messages import Attachment, Document, latest_versions, only_documents
from tokenglass.core.units import count_of
from tokenglass.ui.chat.attachments import AttachmentList
from tokenglass.ui.state.assistants import link_of


class LinkList(AttachmentList):
    def __init__(self, attachments: Sequence[Attachment], links: Sequence[str]) -> None:
        self.links = list(links)
        super().__init__(attachments)

    def add(self, attachments: Sequence[Attachment]) -> None:
        new = filter(None, map(link_of, only_documents(attachments)))
        self.links = [*dict.fromkeys([*self.links, *new])]
        both = [*self.attachments, *attachments]
        self.show_attachments([both[place] for place in latest_versions(both)])

    def _add_rows(self, attachments: Sequence[Attachment]) -> None:
        linked = [each for each in only_documents(attachments) if each.path]
        for link in self.links:
            files = [each for each in linked if link_of(each) == link]
            is_file = [each.path for each in files] == [link]
            name = Path(link).name or link
            label = name if is_file else f"{name}, {count_of(len(files), 'file')}"
            self._add_row(label, partial(self._unlink, link, files), link)
        super()._add_rows([e for e in attachments if not (isinstance(e, Document) and e.path)])

    def _unlink(self, link: str, files: Sequence[Attachment]) -> None:
        self.links.remove(link)
        self._remove(files)
