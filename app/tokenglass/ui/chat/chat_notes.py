"""The lines above the message box, which say what is special about this chat."""

from PySide6.QtWidgets import QPlainTextEdit, QWidget

from tokenglass.core.messages import pictures_in
from tokenglass.core.units import count_of
from tokenglass.ui.state.chat_model import ChatModel
from tokenglass.ui.state.conversation import Conversation
from tokenglass.ui.state.history import History
from tokenglass.ui.widgets.controls import Button, Label, say
from tokenglass.ui.widgets.dialogs import FormDialog
from tokenglass.ui.widgets.layouts import column, row


class Note(QWidget):
    """A line with its buttons, hidden while it has no text."""

    def __init__(self, *buttons: Button) -> None:
        super().__init__()
        self.label = Label(look="small", wrap=True)
        layout = row(self.label, *buttons, spacing=6, margins=(4, 0, 0, 0))
        layout.setStretch(0, 1)
        self.setLayout(layout)

    def show_text(self, text: str) -> None:
        self.label.setText(text)
        self.setVisible(bool(text))


class SummaryDialog(FormDialog):
    def __init__(self, history: History, parent: QWidget) -> None:
        about = (
            f"The model gets this in place of the first "
            f"{count_of(history.summary.messages, 'message')}. Correct it, or add what it missed. "
            "Clear the text to remove the summary."
        )
        super().__init__("Summary", about, "Save", parent)
        self.text = QPlainTextEdit(history.summary.text, tabChangesFocus=True)
        self.text.setAccessibleName("Summary")
        self.text.setMinimumHeight(240)
        self.lay_out(self.text, size=(600, 410))
        self.text.setFocus()
        self.confirm.clicked.connect(self.accept)
        self.accepted.connect(lambda: history.edit(self.text.toPlainText()))


class ChatNotes(QWidget):
    def __init__(self, conversation: Conversation, model: ChatModel, history: History) -> None:
        super().__init__()
        self._conversation = conversation
        self._model = model
        self._history = history
        self.about_model = Label(look="small", wrap=True)
        self.keep = Button("Keep it", look="pill", name="Save this chat like any other")
        self.temporary = Note(self.keep)
        self.summarise = Button("Summarise", look="pill", name="Summarise what no longer fits")
        self.edit_summary = Button("Read the summary", look="pill", name="Read or edit the summary")
        self.stop = Button("Stop", look="pill", name="Stop summarising")
        self.raise_context = Button(look="pill", name="Load the model with a larger context")
        self.raise_context.clicked.connect(model.raise_context)
        self.history = Note(self.raise_context, self.edit_summary, self.summarise, self.stop)
        self.leave_out = Button("Leave them out", look="pill", name="Go on without the pictures")
        self.leave_out.clicked.connect(conversation.leave_out_pictures)
        self.pictures = Note(self.leave_out)
        notes = self.about_model, self.pictures, self.temporary, self.history
        self.setLayout(column(*notes, spacing=4))
        self.keep.clicked.connect(conversation.keep)
        self.summarise.clicked.connect(history.summarise)
        self.edit_summary.clicked.connect(lambda: SummaryDialog(history, self.window()).open())
        self.stop.clicked.connect(history.stop)
        conversation.changed.connect(self._refresh)
        history.changed.connect(self._show_history)
        self._refresh()

    def _refresh(self) -> None:
        chat = self._conversation.chat
        info = self._model.info
        notes = list(info.notes) if info else []
        if missing := self._model.missing:
            instead = f"{info.name} will answer." if info else "Choose another."
            notes.insert(0, f"This chat's model, {missing.name}, is no longer here. {instead}")
        say(self.about_model, " ".join(notes))
        is_unseen = info and info.why_blind and pictures_in(chat.branch())
        is_left_out = self._conversation.leaves_out_pictures
        verb = "isn't given" if is_left_out else "can't see"
        self.pictures.show_text(f"This model {verb} the chat's pictures." if is_unseen else "")
        self.leave_out.setVisible(not is_left_out)
        self.temporary.show_text(
            "Temporary chat: it isn't saved, and is gone when you quit." if chat.temporary else ""
        )
        self.keep.setVisible(bool(chat.messages))
        self._show_history()

    def _show_history(self) -> None:
        history = self._history
        progress = history.progress
        summarised = history.summary.messages
        last, info = self._conversation.last("assistant"), self._model.info
        stats = last.generation.stats if last and last.generation else None
        is_full = bool(stats and info and stats.is_context_full and stats.context >= info.context)
        text = ""
        if progress:
            text = f"Summarising: {progress.step.lower()}… {progress.amount}"
        elif history.left_out:
            count = (
                f"{history.left_out:,} more" if summarised else f"The first {history.left_out:,}"
            )
            text = f"{count} of this chat's messages no longer fit the context."
        elif is_full:
            text = "The last reply filled the context."
        elif summarised:
            text = f"A summary stands in for the first {count_of(summarised, 'message')}."
        self.history.show_text(text)
        self.edit_summary.setVisible(bool(summarised) and not progress)
        self.summarise.setVisible(bool(history.left_out) and not progress)
        self.stop.setVisible(bool(progress))
        larger = self._model.larger_context
        self.raise_context.setText(f"Raise it to {larger:,} tokens")
        self.raise_context.setVisible(
            bool(larger and (is_full or history.left_out) and not progress)
        )
