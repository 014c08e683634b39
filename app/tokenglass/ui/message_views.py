"""One question, and one reply."""

import math

from PySide6.QtCore import Qt
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QWidget

from tokenglass.store.records import Making, Message
from tokenglass.ui import reply_facts
from tokenglass.ui.controller import Controller
from tokenglass.ui.inspector.inspection import Inspection
from tokenglass.ui.inspector.token_flow import TokenFlow
from tokenglass.ui.markdown.view import MarkdownView
from tokenglass.ui.text_view import TextView
from tokenglass.ui.widgets import Button, CopyButton, ElidedButton, Label, column, framed, row

LONGEST_SHOWN = 20_000  # characters of a question
BUBBLE_PADDING = 15


class QuestionView(QWidget):
    def __init__(self, message: Message) -> None:
        super().__init__()
        shown, rest = message.content[:LONGEST_SHOWN], len(message.content) - LONGEST_SHOWN
        self.body = TextView("Your message")
        self.body.setPlainText(shown + f"… (and {rest:,} more characters)" * (rest > 0))
        padding = (BUBBLE_PADDING, 10, BUBBLE_PADDING, 10)
        self._bubble = framed(column(self.body, margins=padding), "bubble")
        layout = row(None, self._bubble)
        layout.setStretchFactor(self._bubble, 1000)
        self.setLayout(layout)

    def resizeEvent(self, event: QResizeEvent) -> None:
        if event.size().width() != event.oldSize().width():
            self.body.ensurePolished()
            document = self.body.document().clone()
            document.setTextWidth(0.85 * self.width() - 2 * BUBBLE_PADDING)
            self._bubble.setMaximumWidth(math.ceil(document.idealWidth()) + 2 * BUBBLE_PADDING + 2)


class ReplyView(QWidget):
    def __init__(self, message: Message, controller: Controller, inspection: Inspection) -> None:
        super().__init__()
        self._message = message
        self._making = message.making or Making(status="stop")
        self._controller, self._inspection = controller, inspection
        self.tokens = TokenFlow("The reply's tokens")
        self.no_tokens = Label("This reply has no record of its tokens.", "hint")
        self.waiting = Label(look="muted")
        self.reasoning = MarkdownView("The model's reasoning")
        self.reasoning.setObjectName("reasoning")
        self.body = MarkdownView("Reply")
        self.error = Label(look="error", wrap=True)
        self.details = Label(look="small", wrap=True)
        self.details.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)

        self.earlier = Button(symbol="caret-left", look="quiet", name="Previous version")
        self.version = Label(look="small")
        self.later = Button(symbol="caret-right", look="quiet", name="Next version")
        self._stepper = framed(row(self.earlier, self.version, self.later, spacing=0))
        self.copy = CopyButton("Copy the reply", lambda: message.content)
        self.regenerate = Button("Regenerate", "arrows-clockwise", "quiet")
        self.figures = ElidedButton(look="quiet")
        self.figures.setCheckable(True)
        self.figures.setMinimumWidth(60)
        self._footer = framed(
            row(self._stepper, self.copy, self.regenerate, None, self.figures, spacing=2)
        )
        parts = self.waiting, self.reasoning, self.body, self.tokens, self.no_tokens
        self.setLayout(column(*parts, self.error, self._footer, self.details, spacing=6))
        self.details.hide()

        self.earlier.clicked.connect(lambda: self._step(-1))
        self.later.clicked.connect(lambda: self._step(1))
        self.regenerate.clicked.connect(lambda: controller.regenerate(message))
        self.figures.toggled.connect(self.details.setVisible)
        self.tokens.chosen.connect(lambda index: inspection.choose(message, index))
        inspection.changed.connect(self._mark_chosen)

    def stream(self) -> None:
        """Show the text so far."""
        reasoning, content = self._message.reasoning, self._message.content
        pending, writing = self._controller.pending, self._making.status == "writing"
        searching = False
        if pending and pending.message is self._message:
            reasoning, content = reasoning + pending.lead_reasoning, content + pending.lead_text
            searching = bool(pending.trace.beams)
        silent = writing and not (content or reasoning)
        if silent:
            self.waiting.setText(self._waiting_for())
        self.waiting.setVisible(silent)

        wanted = self._controller.preferences.show_tokens and not searching
        trace = self._inspection.trace_of(self._message) if wanted else None
        notes = trace.tokens if trace else []
        fresh = notes[self.tokens.count :]
        self.tokens.extend((note.chosen.piece, 1 - note.chance, "") for note in fresh)
        self.tokens.setVisible(bool(notes))
        self.no_tokens.setVisible(wanted and bool(content) and not (notes or writing))
        for view, text in ((self.reasoning, reasoning), (self.body, content)):
            view.setVisible(bool(text) and not notes)
            if not notes:
                view.show_text(text)

    def _mark_chosen(self) -> None:
        chosen = self._inspection.chosen
        self.tokens.mark(chosen.place if chosen and chosen.message is self._message else None)

    def refresh(self) -> None:
        self.stream()
        making, controller = self._making, self._controller
        self.error.setText(making.error)
        self.error.setVisible(bool(making.error))
        self._footer.setVisible(making.status != "writing")
        figures = reply_facts.summary(making)
        self.figures.set_face(figures, name=f"Show figures and settings: {figures}")
        self.figures.setVisible(bool(figures))
        self.details.setText(reply_facts.details(making))

        idle = controller.pending is None
        versions = controller.session.chat.versions(self._message)
        index = versions.index(self._message)
        self.version.setText(f"{index + 1} / {len(versions)}")
        self._stepper.setVisible(len(versions) > 1)
        self.earlier.setEnabled(idle and index > 0)
        self.later.setEnabled(idle and index < len(versions) - 1)
        self.regenerate.setEnabled(idle and bool(controller.model or controller.loading))

    def _waiting_for(self) -> str:
        running = self._controller.running
        if running and running.message is self._message:
            return "Reading the prompt…"
        return "Waiting for another chat's reply…" if running else "Waiting for the model…"

    def _step(self, offset: int) -> None:
        versions = self._controller.session.chat.versions(self._message)
        self._controller.show_version(versions[versions.index(self._message) + offset])
