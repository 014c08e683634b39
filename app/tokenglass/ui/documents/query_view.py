"""Under a reply about a table: the query in plain words, and its result."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame

from tokenglass.core.messages import Document
from tokenglass.core.sources import Passage, Query
from tokenglass.ui.widgets.controls import ElidedButton, FoldButton, Label, say
from tokenglass.ui.widgets.layouts import column, row


class QueryView(QFrame):
    def __init__(
        self, query: Query, documents: Sequence[Document], show: Callable[[Passage], object]
    ) -> None:
        super().__init__()
        self.setObjectName("card")
        heading = query.heading(documents)
        self.table = ElidedButton(heading, "file-text", "quiet", f"{heading}. Show the table")
        self.table.setMinimumWidth(60)
        self.fold = FoldButton("SQL", "quiet", False, "The query as the model wrote it")
        self.fold.setVisible(bool(query.sql))
        self.words, self.sql, self.notes = (Label(look="small", wrap=True) for _ in range(3))
        self.outcome = Label(query.outcome, "error" if query.error else "plain", wrap=True)
        for label in (self.sql, self.outcome):
            label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        texts = column(
            self.words, self.sql, self.outcome, self.notes, margins=(8, 0, 0, 0), spacing=4
        )
        self.setLayout(
            column(row(self.table, None, self.fold), texts, margins=(4, 4, 8, 10), spacing=2)
        )
        say(self.words, query.words)
        say(self.notes, query.notes)
        say(self.sql, "")
        self.fold.toggled.connect(lambda is_open: say(self.sql, query.sql * is_open))
        start = query.table.start
        self.table.clicked.connect(lambda: show(replace(query.table, end=start + 1)))
