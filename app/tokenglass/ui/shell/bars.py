"""What floats over the page: progress, and problems."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QProgressBar

from tokenglass.core.events import LoadProgress
from tokenglass.ui.state.chat_list import ChatList
from tokenglass.ui.state.model import ModelState
from tokenglass.ui.state.notices import Notices, Offer
from tokenglass.ui.widgets.controls import Button, ElidedLabel, Label, restyle_as, say
from tokenglass.ui.widgets.layouts import column, row

PROGRESS_STEPS = 1000
MOST_NOTICES = 10


class ProgressStrip(QFrame):
    def __init__(self, cancel_name: str) -> None:
        super().__init__()
        self.setObjectName("loading")
        self.step = ElidedLabel(look="small")
        self.bar = QProgressBar(textVisible=False)
        self.bar.setAccessibleName("Progress")
        self.cancel = Button("Cancel", look="quiet", name=cancel_name)
        progress = column(self.step, self.bar, spacing=5)
        layout = row(progress, self.cancel, spacing=16, margins=(16, 8, 8, 10))
        layout.setStretch(0, 1)
        self.setLayout(layout)
        self.hide()

    def show_progress(self, progress: LoadProgress | None) -> None:
        self.setVisible(progress is not None)
        if progress:
            self.step.setText(str(progress))
            self.bar.setMaximum(PROGRESS_STEPS if progress.total else 0)
            self.bar.setValue(PROGRESS_STEPS * progress.done // max(progress.total, 1))


class LoadingBar(ProgressStrip):
    def __init__(self, model: ModelState) -> None:
        super().__init__("Cancel loading")
        self._model = model
        self.cancel.clicked.connect(model.cancel_load)
        model.progressed.connect(self._refresh)
        model.changed.connect(self._refresh)

    def _refresh(self) -> None:
        self.show_progress(self._model.loading)


class Banner(QFrame):
    """Shows the latest notice. Each stays until it is dismissed or no longer true."""

    def __init__(self, notices: Notices) -> None:
        super().__init__()
        self.setObjectName("banner")
        self.messages: list[str] = []
        self._news = ""
        self._offer: Offer | None = None  # that goes with the news
        self._text = Label(wrap=True)
        self._text.setMinimumWidth(1)
        self._text.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.offer = Button(look="sign")
        self._more = Label(look="small")
        self.dismiss = Button(symbol="x", look="quiet", name="Dismiss")
        layout = row(self._text, self.offer, self._more, self.dismiss, margins=(16, 10, 8, 10))
        layout.setStretch(0, 1)
        self.setLayout(layout)
        self.hide()
        self.dismiss.clicked.connect(lambda: self._show(self.messages[:-1]))
        self.offer.clicked.connect(self._accept)
        notices.problem.connect(self.add)
        notices.news.connect(self._add_news)
        notices.withdrawn.connect(self.remove)

    def add(self, message: str) -> None:
        earlier = self.messages[1 - MOST_NOTICES :]
        self._show([*(other for other in earlier if other != message), message])

    def remove(self, message: str) -> None:
        self._show([other for other in self.messages if other != message])

    def _add_news(self, message: str, offer: Offer | None) -> None:
        self._news, self._offer = message, offer
        self.add(message)

    def _accept(self) -> None:
        self.remove(self._news)
        if self._offer:
            self._offer.act()

    def _show(self, messages: list[str]) -> None:
        self.messages = messages
        if messages:
            is_news = messages[-1] == self._news
            restyle_as(self, "news" if is_news else "")
            self._text.setText(messages[-1])
            self.offer.set_face(self._offer.label if self._offer else "")
            self.offer.setVisible(is_news and bool(self._offer))
            say(self._more, f"{len(messages) - 1} more" if messages[1:] else "")
        self.setVisible(bool(messages))


class UndoBar(QFrame):
    def __init__(self, chats: ChatList) -> None:
        super().__init__()
        self.setObjectName("undo")
        self._chats = chats
        self._text = ElidedLabel(look="plain")
        self.undo = Button("Undo", look="sign", name="Undo deleting")
        dismiss = Button(symbol="x", look="quiet", name="Dismiss the offer to undo")
        self.setLayout(row(self._text, self.undo, None, dismiss, margins=(16, 6, 8, 6)))
        self.hide()
        self.undo.clicked.connect(chats.undo_delete)
        dismiss.clicked.connect(chats.purge)
        chats.changed.connect(self._refresh)

    def _refresh(self) -> None:
        deleted = self._chats.just_deleted
        self._text.setText(
            f"Moved {deleted} to the bin" if self._chats.went_to_bin else f"Deleted {deleted}"
        )
        self.setVisible(bool(deleted))
