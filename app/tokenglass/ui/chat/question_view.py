"""One message of the user's."""

import math

from PySide6.QtGui import QResizeEvent

from tokenglass.store.records import ChatMessage
from tokenglass.ui.chat.attachments import FileButton, grouped
from tokenglass.ui.chat.fences import Fences
from tokenglass.ui.chat.message_view import MessageView
from tokenglass.ui.chat.thumbnails import Thumbnails
from tokenglass.ui.markdown.view import MarkdownView
from tokenglass.ui.state.conversation import Conversation
from tokenglass.ui.state.picture_costs import PictureCosts
from tokenglass.ui.state.viewer import Viewer
from tokenglass.ui.widgets.controls import FoldButton
from tokenglass.ui.widgets.layouts import column, framed, row
from tokenglass.ui.widgets.text_view import TextView

FOLD_BEYOND = 1500, 16  # characters, or lines
FOLDED = 600, 8
AT_ONCE = 20_000, 500  # the rest of a longer text is drawn in turns
BUBBLE_PADDING = 15


class QuestionView(MessageView):
    def __init__(
        self, message: ChatMessage, conversation: Conversation, viewer: Viewer, costs: PictureCosts
    ) -> None:
        super().__init__(message, conversation, TextView("Your message"))
        if "```" in message.text:
            Fences(self.body.document())
        self._is_long = _start_of(message.text, *FOLD_BEYOND) != message.text
        self.more = FoldButton("", "quiet", False)
        self.rest = MarkdownView("The rest of your message", plain=True)
        self.more.toggled.connect(self._unfold)
        padding = (BUBBLE_PADDING, 10, BUBBLE_PADDING, 10)
        self._bubble = framed(
            column(self.body, self.rest, row(self.more, None), spacing=0, margins=padding), "bubble"
        )
        bubble = row(None, self._bubble)
        bubble.setStretchFactor(self._bubble, 1000)
        files = (row(None, FileButton(each, viewer)) for each in grouped(message.documents))
        for button in (self.copy, self.edit):
            button.show_words(False)
        self.pictures = Thumbnails(costs, None) if message.pictures else None
        above = [self.pictures] if self.pictures else []
        footer = row(None, self._stepper, self.copy, self.edit, self.actions_button, spacing=0)
        self._lay_out(*above, *files, bubble, footer, spacing=0)
        if self.pictures:
            self.pictures.show_pictures(message.pictures)
        self._bubble.setVisible(bool(message.text))
        self.more.setVisible(self._is_long)
        self._unfold(False)

    def highlight(self, words: list[str], current: int | None = None) -> None:
        if self._is_long and words:
            text = self.message.text.casefold()
            if any(word.casefold() in text for word in words):
                self.more.setChecked(True)
        super().highlight(words, current)
        self.rest.highlight(words)

    def _unfold(self, is_unfolded: bool) -> None:
        text = self.message.text
        shown = _start_of(text, *(FOLDED if self._is_long and not is_unfolded else AT_ONCE))
        rest = text[len(shown) :] if is_unfolded else ""
        self.body.setPlainText(shown if is_unfolded or not self._is_long else f"{shown.rstrip()}…")
        self.body.fit()
        self.rest.setVisible(bool(rest))
        if rest:
            self.rest.show_text(rest)
        lines = text.count("\n") + 1
        size = f"{lines:,} lines" if lines > FOLDED[1] else f"{len(text):,} characters"
        self.more.set_label("Show less" if is_unfolded else f"Show all {size}")

    def resizeEvent(self, event: QResizeEvent) -> None:
        if event.size().width() != event.oldSize().width():
            self.body.ensurePolished()
            document = self.body.document().clone()
            document.setTextWidth(0.85 * self.width() - 2 * BUBBLE_PADDING)
            is_wide = self._is_long or "```" in self.message.text
            width = document.textWidth() if is_wide else document.idealWidth()
            self._bubble.setMaximumWidth(math.ceil(width) + 2 * BUBBLE_PADDING + 2)
            document.deleteLater()


def _start_of(text: str, characters: int, lines: int) -> str:
    return "".join(text[:characters].splitlines(keepends=True)[:lines])
