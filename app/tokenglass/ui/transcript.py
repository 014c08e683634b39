"""The chat pane."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from tokenglass.core.units import count_of
from tokenglass.store.records import Chat, Message
from tokenglass.ui.controller import Controller
from tokenglass.ui.inspector.inspection import Inspection
from tokenglass.ui.message_views import QuestionView, ReplyView
from tokenglass.ui.widgets import Button, Label, ScrollPane, centred, column, framed

PAGE = 20  # messages built at a time
NEAR_BOTTOM = 8


class Transcript(ScrollPane):
    def __init__(self, controller: Controller, inspection: Inspection) -> None:
        self._messages = column(spacing=16)
        self.show_earlier = Button("Show earlier messages", "caret-up", "quiet")
        content = framed(column(self.show_earlier, self._messages, None))
        super().__init__(centred(content, (24, 20, 14, 16)), "Conversation")
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self._controller, self._inspection = controller, inspection
        self._chat: Chat | None = None
        self._first = 0  # index in the branch of the first message built
        self._from_bottom: int | None = 0  # the distance to hold as the content grows
        self.views: dict[str, QuestionView | ReplyView] = {}
        self.cut_mark = Label(look="small", wrap=True)
        self.cut_mark.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.cut_mark.setParent(content)

        self.verticalScrollBar().rangeChanged.connect(self._hold_position)
        self.verticalScrollBar().valueChanged.connect(self._note_position)
        self.show_earlier.clicked.connect(self._build_earlier)
        controller.frame.connect(self._stream)
        controller.chat_changed.connect(self._refresh)
        controller.model_changed.connect(self._refresh)
        inspection.tokens_toggled.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        chat = self._controller.session.chat
        branch = chat.branch()
        if chat is not self._chat or self._first >= len(branch):
            self._chat, self._first, self._from_bottom = chat, max(len(branch) - PAGE, 0), 0
        shown = {message.id: message for message in branch[self._first :]}
        self._messages.removeWidget(self.cut_mark)
        for message_id in self.views.keys() - shown.keys():
            view = self.views.pop(message_id)
            self._messages.removeWidget(view)
            view.hide()
            view.deleteLater()
        for index, message in enumerate(shown.values()):
            if message.id not in self.views:
                self.views[message.id] = self._build(message)
                self._messages.insertWidget(index, self.views[message.id])
            if isinstance(view := self.views[message.id], ReplyView):
                view.refresh()
        self.show_earlier.setVisible(self._first > 0)
        self._mark_left_out(branch)

    def _build(self, message: Message) -> QuestionView | ReplyView:
        if message.making and message.making.status == "writing":
            self._from_bottom = 0
            self._hold_position()
        if message.role == "user":
            return QuestionView(message)
        return ReplyView(message, self._controller, self._inspection)

    def _build_earlier(self) -> None:
        bar = self.verticalScrollBar()
        self._first, self._from_bottom = max(self._first - PAGE, 0), bar.maximum() - bar.value()
        self._refresh()

    def _mark_left_out(self, branch: list[Message]) -> None:
        made = (message.making.stats for message in reversed(branch) if message.making)
        left_out = next((stats.left_out_turns for stats in made if stats), 0)
        self.cut_mark.setText(
            f"The model no longer sees the first {count_of(left_out, 'message')}: "
            "they were left out to fit its context."
        )
        if left_out:
            self._messages.insertWidget(max(left_out - self._first, 0), self.cut_mark)
        self.cut_mark.setVisible(left_out > 0)

    def _stream(self) -> None:
        reply = self._controller.pending
        view: QWidget | None = self.views.get(reply.message.id) if reply else None
        if isinstance(view, ReplyView):
            if self._from_bottom or self._has_selection() or view is self._inspected_view():
                self._from_bottom = None
            view.stream()

    def _inspected_view(self) -> QWidget | None:
        """One with a chosen token stays where it is."""
        chosen = self._inspection.chosen
        return self.views.get(chosen.message.id) if chosen else None

    def _has_selection(self) -> bool:
        return any(
            view.body.hasFocus() and view.body.textCursor().hasSelection()
            for view in self.views.values()
        )

    def _hold_position(self) -> None:
        bar, distance = self.verticalScrollBar(), self._from_bottom
        bar.setEnabled(bar.maximum() > 0)  # it keeps its place, so that text never rewraps
        if distance is not None:
            bar.setValue(bar.maximum() - distance)
            self._from_bottom = distance

    def _note_position(self, value: int) -> None:
        at_bottom = value >= self.verticalScrollBar().maximum() - NEAR_BOTTOM
        self._from_bottom = 0 if at_bottom else None
