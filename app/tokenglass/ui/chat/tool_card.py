"""One tool call of a reply: what was asked, the user's approval, and the result."""

from pathlib import Path

from PySide6.QtCore import QSize
from PySide6.QtGui import QSyntaxHighlighter, QTextCharFormat
from PySide6.QtWidgets import QFrame

from tokenglass.chat.tool_calls import UNDONE, readable_arguments, spelled_out
from tokenglass.core.errors import TokenglassError
from tokenglass.core.messages import ToolCall, ToolResult
from tokenglass.core.tools import arguments_of
from tokenglass.core.units import count_of
from tokenglass.store.records import ChatMessage
from tokenglass.ui.chat.attachments import FileButton, FileGroup
from tokenglass.ui.chat.thumbnails import Thumbnail
from tokenglass.ui.state.conversation import Conversation
from tokenglass.ui.state.viewer import Viewer
from tokenglass.ui.widgets.controls import Button, ElidedLabel, FoldButton, Label, restyle_as, say
from tokenglass.ui.widgets.layouts import column, framed, row
from tokenglass.ui.widgets.text_view import TextView
from tokenglass.ui.widgets.theme import tinted

OUTCOMES = {"done": "Done", "failed": "Failed", "refused": "Refused"}
LONGEST_NAME = 40
PICTURE_SIZE = QSize(240, 160)


class _Difference(QSyntaxHighlighter):
    """Tints the lines that a change adds and removes."""

    def highlightBlock(self, text: str) -> None:
        if role := {"+": "decode", "-": "danger"}.get(text[:1]):
            look = QTextCharFormat()
            look.setBackground(tinted(role, 50))
            self.setFormat(0, self.currentBlock().length(), look)


class ToolCard(QFrame):
    def __init__(
        self, message: ChatMessage, call: ToolCall, conversation: Conversation, viewer: Viewer
    ) -> None:
        super().__init__()
        self.setObjectName("card")
        self._message = message
        self._call = call
        self._conversation = conversation
        self._viewer = viewer
        self._needs_attention = False
        self._shown_result: ToolResult | None = None
        self.is_asking = False
        self.heading = FoldButton(
            call.name[:LONGEST_NAME], "model", False, f"The call of {call.name}"
        )
        self.status = ElidedLabel(look="small")
        self.arguments = TextView("The call's arguments")
        self.result = TextView("The call's result")
        self._result_label = Label("Result", "hint")
        for view in (self.arguments, self.result):
            view.setObjectName("report")
        self._pages = column(spacing=0)
        self._arguments_label = Label("Arguments", "hint")
        self._problem = Label(look="error", wrap=True)
        self._problem.hide()
        self.undo = Button("Undo", "arrow-counter-clockwise", "quiet", "Undo this change")
        inside = (
            self._arguments_label,
            self.arguments,
            self._result_label,
            self._pages,
            self.result,
        )
        self._folded = framed(column(*inside, spacing=4, margins=(10, 0, 4, 6)))
        self.allow = Button("Allow once", look="primary")
        self.allow_always = Button("Always allow", name=f"Always allow {call.name}")
        self.refuse = Button("Refuse")
        self._question = framed(
            row(self.allow, self.allow_always, self.refuse, None, margins=(10, 0, 0, 6))
        )
        top = row(self.heading, self.status, None, self.undo)
        self.setLayout(
            column(
                top, self._folded, self._question, self._problem, spacing=2, margins=(4, 4, 10, 4)
            )
        )

        self.heading.toggled.connect(self.refresh)
        self.undo.clicked.connect(self._undo)
        self.allow.clicked.connect(lambda: conversation.decide(call, True))
        self.allow_always.clicked.connect(lambda: conversation.decide(call, True, for_good=True))
        self.refuse.clicked.connect(lambda: conversation.decide(call, False))

    def refresh(self) -> None:
        result = self._message.result_of(self._call)
        pending = self._conversation.pending
        found = pending.open_call if pending else None
        found = found if found and found.call is self._call else None
        is_asking = self.is_asking = bool(found and found.must_ask and not result)
        has_failed = bool(result and result.outcome == "failed")
        if result:
            pages = f", read {count_of(len(result.documents), 'page')}" if result.documents else ""
            status = "Undone" if result.text.endswith(UNDONE) else OUTCOMES[result.outcome] + pages
            if result.change:
                status += f": {Path(result.change.path).name}"
        elif found:
            source = found.entry.source.name
            question = "Make this change?" if found.preview else f"Let “{source}” run this?"
            status = question if is_asking else "Running…"
            self.allow_always.setVisible(found.entry.asking == "unless allowed")
            if found.preview and self._arguments_label.text() != "Change":
                self._arguments_label.setText("Change")
                _Difference(self.arguments.document())
                _show(self.arguments, spelled_out(found.preview.expandtabs(4)))
        else:
            status = "Waiting…" if pending and pending.message is self._message else "Not run"
        self.status.setText(status)
        restyle_as(self.status, "error" if has_failed else "small")
        self._question.setVisible(is_asking)
        self.undo.setVisible(bool(result and result.change))
        if (is_asking or has_failed) != self._needs_attention:
            self._needs_attention = is_asking or has_failed
            self.heading.setChecked(self._needs_attention)
        self._folded.setVisible(self.heading.isChecked())
        if self.heading.isChecked():
            self._fill(result)

    def _fill(self, result: ToolResult | None) -> None:
        if self.arguments.document().isEmpty():
            arguments = arguments_of(self._call.arguments)
            is_code = arguments.keys() == {"code"} and isinstance(arguments["code"], str)
            text = spelled_out(arguments["code"]) if is_code else readable_arguments(self._call, 2)
            _show(self.arguments, text)
        self.arguments.fit()
        self._result_label.setVisible(result is not None)
        self.result.setVisible(bool(result and result.text))
        if result and result is not self._shown_result:
            self._shown_result = result
            _show(self.result, result.text)
            for page in result.documents:
                self._pages.addLayout(
                    row(FileButton(FileGroup(page.name, [page]), self._viewer), None)
                )
            for picture in result.pictures:
                self._pages.addWidget(thumbnail := Thumbnail(picture, PICTURE_SIZE))
                thumbnail.remove.hide()

    def _undo(self) -> None:
        result = self._message.result_of(self._call)
        assert result
        try:
            self._conversation.undo_change(self._message, result)
        except TokenglassError as error:
            say(self._problem, str(error))
        else:
            say(self._problem, "")
            self.refresh()


def _show(view: TextView, text: str) -> None:
    view.setPlainText(text)
    view.fit()
