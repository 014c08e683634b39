"""One reply."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QResizeEvent

from tokenglass.store.records import ChatMessage, GenerationInfo
from tokenglass.ui.chat import reply_facts
from tokenglass.ui.chat.message_view import MessageView
from tokenglass.ui.chat.tool_card import ToolCard
from tokenglass.ui.documents.sources_view import SourcesView
from tokenglass.ui.inspector.token_flow import TokenFlow
from tokenglass.ui.markdown.view import MarkdownView
from tokenglass.ui.state.conversation import Conversation
from tokenglass.ui.state.inspection import Inspection
from tokenglass.ui.state.sources import Sources
from tokenglass.ui.state.viewer import Viewer
from tokenglass.ui.widgets.controls import (
    Button,
    ElidedButton,
    ElidedLabel,
    FoldButton,
    Label,
    say,
)
from tokenglass.ui.widgets.layouts import column, framed, row, stack_if

ROOM_FOR_WORDS = 660  # narrower than this, its buttons are only symbols
ROOM_FOR_ONE_LINE = 480  # of buttons and figures


class ReplyView(MessageView):
    body: MarkdownView

    def __init__(
        self,
        message: ChatMessage,
        conversation: Conversation,
        inspection: Inspection,
        sources: Sources,
        viewer: Viewer,
    ) -> None:
        super().__init__(message, conversation, MarkdownView("Reply"))
        self._generation = message.generation or GenerationInfo(status="stop")
        self._inspection = inspection
        self._sources = sources
        self.sources: SourcesView | None = None
        self._sources_place = column()
        self._viewer = viewer
        self.cards: list[ToolCard] = []
        self._cards_place = column(spacing=6)
        self._prefix_tokens = 0
        self._is_thinking = False
        self.model = ElidedLabel(look="hint")
        self.waiting = Label(look="muted")
        self.thought = FoldButton("Reasoning", "quiet", False)
        self.answer_now = Button("Answer now", look="pill", name="End the reasoning, and answer")
        self.reasoning = MarkdownView("The model's reasoning")
        self.reasoning.setObjectName("reasoning")
        self.tokens = TokenFlow("The reply's tokens")
        self.no_tokens = Label("This reply has no record of its tokens.", "hint")
        self.error = Label(look="error", wrap=True)
        self.details = Label(look="small", wrap=True)
        self.details.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.regenerate = Button("Regenerate", "arrows-clockwise", "quiet", "Regenerate")
        self.compare = Button(symbol="columns", look="quiet", name="Compare versions side by side")
        self.continue_reply = Button("Continue", "arrow-right", "quiet", "Continue this reply")
        self.figures = ElidedButton(look="quiet")
        self.figures.setCheckable(True)
        self.figures.setMinimumWidth(60)
        versions = self._stepper, self.compare
        actions = self.copy, self.edit, self.regenerate, self.continue_reply, self.actions_button
        buttons = row(*versions, *actions, None, spacing=2)
        self._footer_layout = row(buttons, self.figures, spacing=0)
        self._footer = framed(self._footer_layout)
        self._footer.setMinimumWidth(1)
        heading = row(self.thought, self.answer_now, None)
        text = heading, self.reasoning, self.body, self.tokens, self.no_tokens
        below = self.error, self._sources_place, self._footer, self.details
        self._lay_out(self.model, *text, self._cards_place, self.waiting, *below, spacing=6)
        self.details.hide()

        self.regenerate.clicked.connect(lambda: conversation.regenerate(message))
        self.continue_reply.clicked.connect(lambda: conversation.continue_reply(message))
        self.compare.clicked.connect(lambda: conversation.compare(message))
        self.figures.toggled.connect(self.details.setVisible)
        self.answer_now.clicked.connect(conversation.answer_now)
        self.thought.clicked.connect(self.stream)
        self.tokens.chosen.connect(self._choose)
        inspection.changed.connect(self._mark_chosen)

    def resizeEvent(self, event: QResizeEvent) -> None:
        if event.size().width() != event.oldSize().width():
            for button in (self.copy, self.edit, self.regenerate, self.continue_reply):
                button.show_words(self.width() >= ROOM_FOR_WORDS)
            is_narrow = self.width() < ROOM_FOR_ONE_LINE
            layout = self._footer_layout
            stack_if(is_narrow, layout)
            layout.setStretch(0, 0 if is_narrow else 1)
            layout.setAlignment(self.figures, Qt.AlignmentFlag.AlignLeft)

    def more_actions(self) -> dict[str, Callable[[], object] | None]:
        regenerate = partial(self._conversation.regenerate_with_wanted.emit, self.message)
        return {"Regenerate with…": regenerate, **super().more_actions()}

    def stream(self) -> None:
        """Show the text so far."""
        reasoning = self.message.reasoning
        content = self.message.text
        pending = self._conversation.pending
        writing = self._generation.status == "writing"
        searching = is_calling = False
        if pending and pending.message is self.message:
            reasoning = reasoning + pending.lead_reasoning
            content = content + pending.lead_text
            searching = bool(pending.trace.beams)
            is_calling = pending.is_calling
        silent = writing and (is_calling or not (content or reasoning or self.message.tool_calls))
        if silent:
            self.waiting.setText(self._conversation.waiting_for(self.message))
        self.waiting.setVisible(silent)
        say(self.model, self._generation.model)
        self._add_sources()
        self._show_calls()
        if content and self._generation.schema is not None:
            content = f"```json\n{content}"  # no line of JSON can close the fence

        wanted = self._inspection.shows_tokens and not searching
        as_tokens = wanted and self._show_tokens()
        self.tokens.setVisible(as_tokens)
        self.no_tokens.setVisible(wanted and bool(content) and not (as_tokens or writing))
        if (is_thinking := bool(reasoning) and not (content or self.cards)) != self._is_thinking:
            self._is_thinking = is_thinking  # open until the answer begins
            self.thought.setChecked(is_thinking)
        is_local = bool(pending and not pending.is_remote and not searching)
        self.answer_now.setVisible(writing and is_thinking and is_local)
        self.thought.setVisible(bool(reasoning) and not as_tokens)
        for view, text in (
            (self.reasoning, reasoning * self.thought.isChecked()),
            (self.body, content),
        ):
            view.setVisible(bool(text) and not as_tokens)
            if text and not as_tokens:
                view.show_text(text)

    def refresh(self) -> None:
        super().refresh()
        self.stream()
        message = self.message
        generation = self._generation
        conversation = self._conversation
        if self.sources:
            self.sources.refresh()
        say(self.error, generation.error)
        # A round of calls is a step on the way to an answer, which has the buttons.
        is_step = message.tool_calls and (
            conversation.pending or message.id != conversation.chat.leaf_id
        )
        is_plain_step = is_step and self._stepper.isHidden()
        self._footer.setVisible(generation.status != "writing" and not is_plain_step)
        figures = reply_facts.summary(generation)
        self.figures.set_face(figures, name=f"Show figures and settings: {figures}")
        self.figures.setVisible(bool(figures))
        self.details.setText(reply_facts.details(generation))
        idle = conversation.pending is None
        is_last = message.id == conversation.chat.leaf_id
        self.regenerate.setEnabled(idle and conversation.has_model)
        self.compare.setVisible(len(conversation.replies_like(message)) > 1)
        may_be_cut_off = generation.status != "stop" or not message.generation
        takes_reasoning = not (conversation.model and conversation.model.is_server)
        has_begun = bool(message.text or (message.reasoning and takes_reasoning))
        self.continue_reply.setVisible(is_last and may_be_cut_off and has_begun)
        self.continue_reply.setEnabled(self.regenerate.isEnabled())

    def _show_calls(self) -> None:
        for call in self.message.tool_calls[len(self.cards) :]:
            self.cards.append(ToolCard(self.message, call, self._conversation, self._viewer))
            self._cards_place.addWidget(self.cards[-1])
        for card in self.cards:
            card.refresh()

    def _add_sources(self) -> None:
        if (given := self._generation.given) and not self.sources:
            self.sources = SourcesView(self.message, given, self.body, self._sources)
            self._sources_place.addWidget(self.sources)
            self.sources.refresh()
            self.body.drawn.connect(self.sources.underline)

    def _show_tokens(self) -> bool:
        if not ((trace := self._inspection.trace_of(self.message)) and trace.tokens):
            return False
        if not self.tokens.count:
            self._prefix_tokens = len(trace.prefix)
            self.tokens.extend((piece, 0, "") for _, piece in trace.prefix)
        fresh = trace.tokens[self.tokens.count - self._prefix_tokens :]
        self.tokens.extend((record.chosen.piece, 1 - record.probability, "") for record in fresh)
        return True

    def _choose(self, place: int) -> None:
        self._inspection.choose(self.message, max(place - self._prefix_tokens, 0))

    def _mark_chosen(self) -> None:
        chosen = self._inspection.chosen
        is_here = chosen and chosen.message is self.message
        self.tokens.mark(chosen.place + self._prefix_tokens if chosen and is_here else None)
