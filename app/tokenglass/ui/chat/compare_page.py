"""Two versions of a reply, side by side."""

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QFrame, QLineEdit, QSizePolicy

from tokenglass.chat.comparing import Piece, parting, pieces_of
from tokenglass.store.records import ChatMessage, GenerationInfo
from tokenglass.ui.chat import reply_facts
from tokenglass.ui.inspector.spelling import percent, spelled
from tokenglass.ui.inspector.token_flow import TokenFlow
from tokenglass.ui.markdown.view import MarkdownView
from tokenglass.ui.state.conversation import Conversation
from tokenglass.ui.state.inspection import Inspection
from tokenglass.ui.widgets.controls import Button, Choice, ElidedLabel, Label, Page, say
from tokenglass.ui.widgets.layouts import column, row

WIDTH = 1400
AROUND = 5  # tokens shown before and after the parting
QUESTION_SHOWN = 300  # characters


class Side(QFrame):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.setObjectName("card")
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.reply = ChatMessage(role="assistant")
        self.version = Choice(f"The version on the {name}", ())
        self.figures = Label(look="plain", wrap=True)
        self.settings = Label(look="hint", wrap=True)
        self.parting = Label(look="small", wrap=True)
        self.tokens = TokenFlow(f"Where the version on the {name} differs", choosable=False)
        self.body = MarkdownView(f"The reply on the {name}")
        self.status = Label(look="muted", wrap=True)
        self.choose = Button(
            "Continue with this one",
            name=f"Continue with the version on the {name}, and with its model and settings",
        )
        top = self.version, self.figures, self.body, self.status
        below = self.parting, self.tokens, self.settings, row(self.choose, None)
        self.setLayout(column(*top, None, *below, margins=(14, 14, 14, 14)))

    def show_reply(self, waiting: str) -> None:
        generation = self.reply.generation or GenerationInfo(status="stop")
        say(self.figures, reply_facts.summary(generation))
        runs_on = ", ".join(filter(None, [generation.weights, generation.device]))
        settings = [reply_facts.settings_in_words(each) for _, each in generation.settings[-1:]]
        say(self.settings, "\n".join(filter(None, [runs_on, *settings])))
        text = self.reply.text
        self.body.show_text(text if generation.schema is None or not text else f"```json\n{text}")
        silence = (
            "Reasoning…" if waiting and self.reply.reasoning else waiting or _no_text(self.reply)
        )
        say(self.status, generation.error or ("" if text else silence))

    def show_parting(self, pieces: list[Piece], place: int | None) -> None:
        self.tokens.clear()
        self.tokens.setVisible(place is not None)
        if place is None:
            say(self.parting, "")
            return
        first = max(place - AROUND, 0)
        self.tokens.extend((each.text, 0, "") for each in pieces[first : place + AROUND + 1])
        self.tokens.mark(place - first)
        if place == len(pieces):
            say(self.parting, "It ends where the other goes on.")
        elif (probability := pieces[place].probability) is None:
            say(self.parting, f"They first differ at “{spelled(pieces[place].text)}”.")
        else:
            chosen = f"“{spelled(pieces[place].text)}”, which was {percent(probability)}% likely"
            say(self.parting, f"They first differ at {chosen}.")


def _no_text(reply: ChatMessage) -> str:
    if calls := ", ".join(call.name for call in reply.tool_calls):
        return f"It calls {calls}. Go back to the chat to see that."
    return "It has no text."


class ComparePage(Page):
    finished = Signal()

    def __init__(self, conversation: Conversation, inspection: Inspection) -> None:
        self._conversation = conversation
        self._inspection = inspection
        self._versions: list[ChatMessage] = []
        self._is_settled = False  # later tokens can't move the parting
        self.question = ElidedLabel(look="muted")
        self.verdict = Label(look="plain", wrap=True)
        self.stop = Button("Stop", "stop-fill")
        self.sides = Side("left"), Side("right")
        heading = row(self.question, self.stop)
        heading.setStretch(0, 1)
        self.next_question = QLineEdit(placeholderText="Ask both a follow-up, and press Enter")
        self.next_question.setAccessibleName("A question for both")
        self.next_question.returnPressed.connect(self._ask_left)
        self._unasked = ""  # the question that the right side gets once the left has answered
        sides = row(*self.sides, spacing=12)
        super().__init__("Compare", heading, self.verdict, sides, self.next_question, width=WIDTH)
        for side in self.sides:
            side.version.activated.connect(self._choose_versions)
            side.choose.clicked.connect(lambda _=False, side=side: self._adopt(side.reply))
        self.stop.clicked.connect(conversation.stop)
        conversation.changed.connect(self._follow)
        conversation.changed.connect(self._ask_right, Qt.ConnectionType.QueuedConnection)
        conversation.frame.connect(self._stream)

    def set_replies(self, left: ChatMessage, right: ChatMessage) -> None:
        self._versions = [left, right]
        self._is_settled = False
        self.sides[0].reply = left
        self.sides[1].reply = right
        question = self._conversation.chat.question_of(left)
        self.question.setText(" ".join(question.text[:QUESTION_SHOWN].split()) if question else "")
        self._follow()

    def showEvent(self, event: QShowEvent) -> None:
        QTimer.singleShot(0, self, self._follow)  # it may have to close again

    def _ask_left(self) -> None:
        """Each side goes on from its own reply. They take turns, so that their speeds compare."""
        left, right = (side.reply for side in self.sides)
        text = self.next_question.text()
        if text.strip() and (reply := self._conversation.follow_up(left, text)):
            self._unasked = text
            self.next_question.clear()
            self.set_replies(reply, right)

    def _ask_right(self) -> None:
        conversation = self._conversation
        if not self._unasked or conversation.pending:
            return
        text, self._unasked = self._unasked, ""
        left, right = (side.reply for side in self.sides)
        is_here = all(each.id in conversation.chat.messages for each in (left, right))
        has_ended_well = left.generation and left.generation.status in ("stop", "length")
        if is_here and has_ended_well and (reply := conversation.follow_up(right, text)):
            self.set_replies(left, reply)

    def _adopt(self, reply: ChatMessage) -> None:
        self.finished.emit()
        self._conversation.adopt(reply)

    def _choose_versions(self) -> None:
        left, right = (self._versions[side.version.currentIndex()] for side in self.sides)
        self.set_replies(left, right)

    def _follow(self) -> None:
        if not self.isVisible():
            return
        conversation = self._conversation
        if any(conversation.chat.messages.get(s.reply.id) is not s.reply for s in self.sides):
            self.finished.emit()  # another chat is on show, or the model refused
            return
        # In an imported chat, a reply's new version may have another parent.
        alike = (each for side in self.sides for each in conversation.replies_like(side.reply))
        self._versions = list({each.id: each for each in alike}.values())
        self._is_settled = False
        self.stop.setVisible(conversation.pending is not None)
        for side in self.sides:
            side.choose.setEnabled(conversation.pending is None)
        self._stream()

    def _stream(self) -> None:
        if not self.isVisible():
            return
        pending = self._conversation.pending
        for side in self.sides[: 1 if self._unasked else 2]:
            generation = side.reply.generation
            is_writing = generation and generation.status == "writing"
            side.show_reply(self._conversation.waiting_for(side.reply) if is_writing else "")
        if self._unasked:
            self.sides[1].body.show_text("")
            say(self.sides[1].status, "Waiting for its turn…")
            for side in self.sides:
                side.show_parting([], None)
        elif not self._is_settled:
            self._list_versions()
            self._show_parting(pending is not None)

    def _list_versions(self) -> None:
        models = (each.generation.model if each.generation else "" for each in self._versions)
        names = [f"{number}. {model or 'Version'}" for number, model in enumerate(models, start=1)]
        for side in self.sides:
            if names != [side.version.itemText(place) for place in range(side.version.count())]:
                side.version.clear()
                side.version.addItems(names)
            side.version.setCurrentIndex([each.id for each in self._versions].index(side.reply.id))

    def _show_parting(self, is_writing: bool) -> None:
        pieces = [pieces_of(s.reply, self._inspection.trace_of(s.reply)) for s in self.sides]
        places = parting(*pieces)
        pairs = list(zip(places or (), pieces, strict=False))
        self._is_settled = bool(pairs) and all(place + AROUND < len(own) for place, own in pairs)
        if is_writing and any(place == len(own) for place, own in pairs):
            places = None
        same = "The same text so far." if is_writing else "The two have the same text."
        say(self.verdict, same if not places and all(pieces) else "")
        for side, own, place in zip(self.sides, pieces, places or (None, None), strict=True):
            side.show_parting(own, place)
