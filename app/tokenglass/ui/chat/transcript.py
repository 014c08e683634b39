"""The chat pane. Only the messages near those on show are built."""

from PySide6.QtCore import QEvent, QObject, Qt, QTimer
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QWidget

from tokenglass.core.units import count_of
from tokenglass.store.records import Chat, ChatMessage
from tokenglass.ui.chat.message_view import MessageView
from tokenglass.ui.chat.question_view import QuestionView
from tokenglass.ui.chat.reply_view import ReplyView
from tokenglass.ui.markdown.view import MarkdownView
from tokenglass.ui.state.conversation import Conversation
from tokenglass.ui.state.history import History
from tokenglass.ui.state.inspection import Inspection
from tokenglass.ui.state.picture_costs import PictureCosts
from tokenglass.ui.state.sources import Sources
from tokenglass.ui.state.viewer import Viewer
from tokenglass.ui.widgets.controls import Button, Label, ScrollPane
from tokenglass.ui.widgets.layouts import centred, column, discard, framed

AT_FIRST, AT_A_TIME, MOST_BUILT = 4, 1, 40  # messages
BUILD_AHEAD = 700  # pixels
NEAR_BOTTOM = 8


class Transcript(ScrollPane):
    """It either follows the end of the chat, or holds one message still while others change."""

    def __init__(
        self,
        conversation: Conversation,
        inspection: Inspection,
        sources: Sources,
        viewer: Viewer,
        costs: PictureCosts,
        history: History,
    ) -> None:
        self._messages = column(spacing=16)
        self._content = framed(column(self._messages, None))
        super().__init__(centred(self._content, (24, 20, 14, 16)), "Conversation")
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self._conversation = conversation
        self._inspection = inspection
        self._sources = sources
        self._viewer = viewer
        self._costs = costs
        self._history = history
        self._chat: Chat | None = None
        self._branch: list[ChatMessage] = []
        self._first = self._end = 0  # of the branch's messages, those that are built
        self._anchor: tuple[str, int] | None = None  # a message, and how far below its top we are
        self._is_holding = False
        self._words: list[str] = []
        self._revealed: tuple[ChatMessage, int] | None = None
        self.views: dict[str, MessageView] = {}
        self.cut_mark = Label(look="small", wrap=True)
        self.cut_mark.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.cut_mark.setParent(self._content)
        self.to_end = Button(symbol="arrow-down", name="Go to the latest message")
        self.to_end.setParent(self)
        self.to_end.setFixedSize(34, 34)
        self._building = QTimer(self, singleShot=True, interval=10)

        self._building.timeout.connect(self._build_nearby)
        self.verticalScrollBar().rangeChanged.connect(self._hold_position)
        self.verticalScrollBar().valueChanged.connect(self._note_position)
        self.to_end.clicked.connect(self.follow_end)
        conversation.frame.connect(self._stream)
        conversation.changed.connect(self._refresh)
        inspection.tokens_toggled.connect(self._refresh)
        self._refresh()

    @property
    def is_drawn(self) -> bool:
        return all(view.is_drawn for view in self.findChildren(MarkdownView))

    def follow_end(self) -> None:
        self._anchor = self._revealed = None
        if self._end < len(self._branch) or self._first >= self._end:
            self._build(len(self._branch) - AT_FIRST, len(self._branch))
        self._hold_position()

    def highlight(self, words: list[str]) -> None:
        self._words = words
        self._revealed = None
        for view in self.views.values():
            view.highlight(words)

    def reveal(self, message: ChatMessage, match: int = 0) -> None:
        """Scroll to a message of the branch, and to one of its highlighted matches."""
        if message.id not in self.views:
            index = [each.id for each in self._branch].index(message.id)
            self._build(index - AT_A_TIME, index + AT_FIRST)
        self._anchor = (message.id, 0)
        self._revealed = (message, match)
        self.views[message.id].highlight(self._words, match)
        self._hold_position()

    def edit(self, message: ChatMessage) -> None:
        self.reveal(message)
        self._revealed = None
        if not (view := self.views[message.id]).is_editing:
            view.edit.click()

    def rebuild(self) -> None:
        if not any(view.is_editing for view in self.views.values()):
            first = self._first
            end = self._end
            self._build(0, 0)
            self._build(first, end)
            for view in self.views.values():
                view.show()

    def showEvent(self, event: QShowEvent) -> None:
        self._hold_position()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if not isinstance(watched, MessageView):
            return super().eventFilter(watched, event)
        if (
            event.type() == QEvent.Type.Move
            and self._anchor
            and watched is self.views.get(self._anchor[0])
        ):
            self._hold_position()
        return False

    def _refresh(self) -> None:
        chat = self._conversation.chat
        at_end = self._end >= len(self._branch)
        before = self._branch
        self._branch = chat.branch()
        if chat is not self._chat:
            self._chat = chat
            self._words = []
            self._build(0, 0)
        pending = self._conversation.pending
        if (
            not self.views
            or self._first >= len(self._branch)
            or (pending and not any(pending.message is each for each in before[-1:]))
        ):
            self._anchor = self._revealed = None
            first = self._first if at_end and self.views else len(self._branch)
            self._build(
                max(min(first, len(self._branch) - AT_FIRST), len(self._branch) - MOST_BUILT),
                len(self._branch),
            )
        else:
            self._build(
                self._first,
                min(len(self._branch), self._first + MOST_BUILT) if at_end else self._end,
            )
        for view in self.views.values():
            view.refresh()
        self._hold_position()

    def _build(self, first: int, end: int) -> None:
        self._first = max(first, 0)
        self._end = min(end, len(self._branch))
        shown = {message.id: message for message in self._branch[self._first : self._end]}
        self._messages.removeWidget(self.cut_mark)
        for message_id in [k for k, view in self.views.items() if view.message is not shown.get(k)]:
            view = self.views.pop(message_id)
            self._messages.removeWidget(view)
            discard(view)
        for index, message in enumerate(shown.values()):
            if message.id not in self.views:
                view = self.views[message.id] = self._view_of(message)
                self._messages.insertWidget(index, view)
                view.installEventFilter(self)
                view.refresh()
                view.highlight(self._words)
        self._mark_left_out()

    def _view_of(self, message: ChatMessage) -> MessageView:
        if message.role == "user":
            return QuestionView(message, self._conversation, self._viewer, self._costs)
        return ReplyView(message, self._conversation, self._inspection, self._sources, self._viewer)

    def _build_nearby(self) -> None:
        bar = self.verticalScrollBar()
        first = self._first
        end = self._end
        keeps_all = any(view.is_editing for view in self.views.values())
        most = len(self._branch) if keeps_all else MOST_BUILT
        if not self.isVisible():
            return
        if bar.value() < BUILD_AHEAD and first > 0:
            first -= AT_A_TIME
            self._build(first, min(end, first + most) if self._anchor else end)
        elif bar.value() > bar.maximum() - BUILD_AHEAD and end < len(self._branch):
            self._build(max(first, end + AT_A_TIME - most), end + AT_A_TIME)

    def _mark_left_out(self) -> None:
        left_out = self._history.first_seen
        self.cut_mark.setText(
            f"The model no longer sees the first {count_of(left_out, 'message')}: "
            "they were left out to fit its context."
            if self._history.left_out
            else f"The model gets a summary in place of the first {count_of(left_out, 'message')}."
        )
        if is_near := left_out > 0 and self._first <= left_out <= self._end:
            self._messages.insertWidget(left_out - self._first, self.cut_mark)
        self.cut_mark.setVisible(is_near)

    def _stream(self) -> None:
        reply = self._conversation.pending
        chosen = self._inspection.chosen
        view: QWidget | None = self.views.get(reply.message.id) if reply else None
        if reply and isinstance(view, ReplyView):
            is_studied = self._has_selection() or (chosen and chosen.message is reply.message)
            if is_studied and not self._anchor:
                self._anchor = self._top_message()
            view.stream()

    def _has_selection(self) -> bool:
        return any(
            view.body.hasFocus() and view.body.textCursor().hasSelection()
            for view in self.views.values()
        )

    def _top_message(self) -> tuple[str, int] | None:
        top = self.verticalScrollBar().value() - self._content.y()
        placed = [(view.y(), name) for name, view in self.views.items() if view.isVisible()]
        y, name = max(
            (each for each in placed if each[0] <= top), default=min(placed, default=(0, ""))
        )
        return (name, top - y) if name else None

    def _hold_position(self) -> None:
        bar = self.verticalScrollBar()
        bar.setEnabled(bar.maximum() > 0)  # it keeps its place, so that text never rewraps
        wanted = bar.value() if self._anchor else bar.maximum()
        if self._anchor and (view := self.views.get(self._anchor[0])):
            wanted = self._content.y() + view.y() + self._anchor[1]
            if self._revealed:
                wanted += view.body.mapTo(view, view.body.current_match()).y() - self.height() // 3
        self._is_holding = True
        bar.setValue(wanted)
        self._is_holding = False
        self._after_moving()

    def _note_position(self, value: int) -> None:
        if not self._is_holding:
            at_bottom = value >= self.verticalScrollBar().maximum() - NEAR_BOTTOM
            follows = at_bottom and self._end == len(self._branch)
            self._anchor = None if follows else self._top_message()
            self._revealed = None
            self._after_moving()

    def _after_moving(self) -> None:
        bar = self.verticalScrollBar()
        self.to_end.move((self.width() - self.to_end.width()) // 2, self.height() - 44)
        self.to_end.setVisible(bar.maximum() - bar.value() > 200 or self._end < len(self._branch))
        if not self._building.isActive():
            self._building.start()
