"""Uses the window as a person does."""

from PySide6.QtCore import QItemSelectionModel, Qt, QTimer
from PySide6.QtWidgets import QApplication

PATIENCE_MS = 40_000
LONG_ANSWER = "Write a long story about a lighthouse."


class Driver:
    def __init__(self, qtbot, window):
        self.qtbot, self.window, self.state = qtbot, window, window.state
        window.activateWindow()
        self.wait(window.isActiveWindow)

    @property
    def chat(self):
        return self.state.conversation.chat

    @property
    def reply(self):
        return self.chat.branch()[-1]

    @property
    def view(self):
        return self.window.transcript.views[self.reply.id]

    @property
    def problems(self):
        return "\n".join(self.window.banner.messages)

    def wait(self, condition):
        self.qtbot.waitUntil(lambda: bool(condition()), timeout=PATIENCE_MS)

    def click(self, widget):
        self.qtbot.waitUntil(lambda: widget.isVisible() and widget.isEnabled())
        self.qtbot.mouseClick(widget, Qt.MouseButton.LeftButton)

    def press(self, keys):
        self.qtbot.keySequence(QApplication.focusWidget() or self.window, keys)

    def send(self, text):
        box = self.window.composer.box
        if len(text) < 100:
            self.qtbot.keyClicks(box, text)
        else:
            box.setPlainText(text)
        self.qtbot.keyClick(box, Qt.Key.Key_Return)

    def open_chat(self, chat):
        self.window.sidebar.chats.setCurrentItem(
            self.window.sidebar.items[chat.id], QItemSelectionModel.SelectionFlag.ClearAndSelect
        )

    def pick(self, picker, words):
        """Type in a list that has popped up, and take its first row."""
        self.wait(picker.isVisible)
        picker.query.setText(words)
        self.qtbot.keyClick(picker.query, Qt.Key.Key_Return)
        self.window.activateWindow()
        self.wait(self.window.isActiveWindow)

    def wait_for_tokens(self, count):
        generation = self.reply.generation
        self.wait(lambda: generation.stats and generation.stats.reply_tokens >= count)

    def finish(self):
        self.wait(lambda: not self.state.chats.session.pending)

    def ask(self, text):
        self.send(text)
        self.finish()
        return self.reply

    def answer_next_dialog(self, button_text):
        def answer():
            buttons = QApplication.activeModalWidget().buttons()
            next(button for button in buttons if button_text in button.text()).click()

        QTimer.singleShot(0, answer)

    def close(self):
        assert self.window.close()
        assert self.state.worker.wait(PATIENCE_MS)
