"""What a question and a reply share."""

from collections.abc import Callable
from functools import partial

from PySide6.QtWidgets import QWidget

from tokenglass.store.records import ChatMessage
from tokenglass.ui.chat.message_editor import MessageEditor
from tokenglass.ui.state.conversation import Conversation
from tokenglass.ui.widgets.controls import Button, CopyButton, Label
from tokenglass.ui.widgets.layouts import Part, column, discard, framed, row
from tokenglass.ui.widgets.menus import pop_up
from tokenglass.ui.widgets.text_view import TextView


class MessageView(QWidget):
    """Any message can be copied, edited and deleted, and has versions to step between."""

    def __init__(self, message: ChatMessage, conversation: Conversation, body: TextView) -> None:
        super().__init__()
        self.message = message
        self._conversation = conversation
        self.body = body
        self.editor: MessageEditor | None = None
        self.earlier = Button(symbol="caret-left", look="quiet", name="Previous version")
        self.version = Label(look="small")
        self.later = Button(symbol="caret-right", look="quiet", name="Next version")
        self._stepper = framed(row(self.earlier, self.version, self.later, spacing=0))
        self.copy = CopyButton("Copy the message", lambda: message.text)
        self.edit = Button("Edit", "pencil-simple", "quiet", "Edit")
        self.actions_button = Button(symbol="dots-three-bold", look="quiet", name="More actions")
        self.actions_button.clicked.connect(
            lambda: pop_up(self.actions_button, self.more_actions())
        )
        self.earlier.clicked.connect(lambda: self._step(-1))
        self.later.clicked.connect(lambda: self._step(1))
        self.edit.clicked.connect(self._begin_editing)

    @property
    def is_editing(self) -> bool:
        return self.editor is not None

    def refresh(self) -> None:
        idle = self._conversation.pending is None
        versions = self._conversation.chat.versions(self.message)
        index = versions.index(self.message)
        self.version.setText(f"{index + 1} / {len(versions)}")
        self._stepper.setVisible(len(versions) > 1)
        self.earlier.setEnabled(idle and index > 0)
        self.later.setEnabled(idle and index < len(versions) - 1)
        self.edit.setEnabled(idle)
        self.actions_button.setEnabled(idle)

    def highlight(self, words: list[str], current: int | None = None) -> None:
        self.body.highlight(words, current)

    def more_actions(self) -> dict[str, Callable[[], object] | None]:
        delete = partial(self._conversation.delete, self.message)
        is_alone = self._conversation.can_delete_alone(self.message)
        has_later = self.message.id != self._conversation.chat.leaf_id
        return {
            "Delete this message": partial(delete, False) if is_alone else None,
            "Delete it and all that follows": partial(delete, True) if has_later else None,
        }

    def _lay_out(self, *parts: Part, spacing: int) -> None:
        self._shown = framed(column(*parts, spacing=spacing))
        self._outer = column(self._shown)
        self.setLayout(self._outer)

    def _step(self, offset: int) -> None:
        versions = self._conversation.chat.versions(self.message)
        self._conversation.show_version(versions[versions.index(self.message) + offset])

    def _begin_editing(self) -> None:
        message = self.message
        action = "Send" if message.role == "user" else "Save"
        self.editor = MessageEditor(message.text, message.attachments, action)
        self.editor.accepted.connect(partial(self._conversation.edit, message))
        self.editor.dismissed.connect(self._end_editing)
        self._outer.addWidget(self.editor)
        self._shown.hide()
        self.editor.box.setFocus()

    def _end_editing(self) -> None:
        if self.editor:
            discard(self.editor)
        self.editor = None
        self._shown.show()
