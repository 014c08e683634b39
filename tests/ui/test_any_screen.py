"""Small windows, the keyboard, and what a screen reader is told."""

import pytest
from PySide6.QtGui import QAccessible, QAction
from PySide6.QtWidgets import (
    QAbstractButton,
    QApplication,
    QDialog,
    QListView,
    QScrollArea,
    QScrollBar,
    QWidget,
)

from tests.support.chats import made_up_chats, opened
from tokenglass.core.messages import Document
from tokenglass.ui.widgets.controls import Page
from tokenglass.ui.widgets.files import FileDialog


def assert_sound(root):
    """Nothing is wider than its pane, and each control has a name."""
    QApplication.processEvents()
    for pane in filter(QWidget.isVisible, root.findChildren(QScrollArea)):
        assert pane.widget().width() <= pane.viewport().width(), pane.accessibleName()
    for widget in filter(QWidget.isVisible, root.findChildren(QWidget)):
        is_control = isinstance(widget, QAbstractButton) or widget.focusPolicy().value
        is_part = widget.focusProxy() or widget.objectName().startswith("qt_")
        is_qts_own = widget.metaObject().className() == "QLineEditIconButton"
        if is_control and not (is_part or is_qts_own or isinstance(widget, QScrollBar)):
            name = QAccessible.queryAccessibleInterface(widget).text(QAccessible.Text.Name)
            assert name or widget.accessibleName() or not widget.focusPolicy().value & 1, widget


@pytest.mark.parametrize("size", [(720, 520), (720, 420), (1360, 860)])
def test_every_page_and_dialog_fits_and_names_its_controls(launch, tiny_folder, size):
    app = launch(tiny_folder, max_tokens=3)
    window = app.window
    window.resize(*size)
    assert_sound(window)
    with app.state.chats.changing() as session:
        session.attach(app.chat, [Document("a.txt", "A")])
    app.ask("Hi")
    app.state.conversation.regenerate()
    app.finish()
    window.panel.more.click()
    assert_sound(window)
    app.state.inspection.toggle_tokens()
    app.state.inspection.choose(app.reply, 1)
    for name in window.inspector.tabs:
        window.inspector.open_tab(name)
        assert_sound(window)
    app.state.conversation.compare(app.reply)
    for page in (window.compare, *window.findChildren(Page)):
        window.show_page(page)
        assert_sound(window)
    for open_dialog in (
        window.open_model,
        window.connect_to_server,
        window.panel.choose_schema,
        window.inspector.token.show_prompt.click,
        lambda: window.regenerate_with(app.reply),
        lambda: window.edit_assistant(app.state.assistants.from_chat()),
    ):
        open_dialog()
        (dialog,) = filter(QWidget.isVisible, window.findChildren(QDialog))
        assert_sound(dialog)
        assert dialog.minimumSizeHint().height() <= 400 and dialog.minimumSizeHint().width() <= 700
        dialog.reject()
    assert window.size().toTuple() == size


def test_panes_give_way_resize_hide_and_are_remembered(app, launch):
    window = app.window
    app.ask("Hi")
    window.resize(720, 520)
    app.wait(lambda: not window.side_panel.isVisible())
    assert window.sidebar.isVisible() and window.strip.line.isVisible()
    app.press("Ctrl+D")
    assert window.side_panel.isVisible() and not window.sidebar.isVisible()
    window.resize(1400, 800)
    app.wait(window.side_panel.isVisible)
    assert window.inspector.fold.isChecked() and not window.strip.line.isVisible()
    window.panes.moveSplitter(260, 1)
    window.panes.moveSplitter(1000, 2)
    widths = window.sidebar.width(), window.side_panel.width()
    app.press("Ctrl+Shift+I")
    assert window.side_panel.width() == 700 and not window.sidebar.isVisible()
    app.press("Ctrl+Shift+I")
    app.press("Ctrl+J")
    app.close()
    window = launch().window
    assert (window.sidebar.width(), window.side_panel.width()) == widths == (260, 399)
    assert not window.strip.isVisible()


def test_the_keyboard_reaches_chats_replies_and_help(launch, home):
    with opened(home) as store:
        store.merge(made_up_chats(3, length=2))
    app = launch()
    window = app.window
    keys = [key.toString() for action in window.findChildren(QAction) for key in action.shortcuts()]
    assert len(keys) == len(set(keys)) > 30
    app.press("Ctrl+PgDown")
    app.press("Ctrl+PgUp")
    assert app.chat.title == "Chat 0"
    app.press("Ctrl+Shift+P")
    app.pick(window.command_palette, "1 CHAT")
    app.press("Ctrl+Shift+C")
    assert app.chat.title == "Chat 1" and QApplication.clipboard().text() == app.reply.text
    app.press("F1")
    app.wait(lambda: "command palette" in window.help.text.toPlainText())
    app.press("Ctrl+Shift+P")
    app.pick(window.command_palette, "no such thing")
    assert window.help.isVisible()


def test_a_long_paste_is_folded_until_it_is_wanted(launch, tiny_folder):
    app = launch(tiny_folder, max_tokens=2)
    text = "\n".join(f"line {number}" for number in range(30))
    view = app.window.transcript.views[app.ask(text).parent_id]
    assert view.body.toPlainText().endswith("line 7…") and "30 lines" in view.more.text()
    app.window.transcript.highlight(["line 29"])
    assert view.body.toPlainText() == text and len(view.body.extraSelections()) == 1


def test_the_side_list_of_qts_file_dialog_shows_its_names(launch):
    dialog = FileDialog(launch().window, "Attach files", FileDialog.FileMode.ExistingFiles)
    dialog.show()
    places = dialog.findChild(QListView, "sidebar")
    needed = places.fontMetrics().horizontalAdvance("Computer") + 40  # its icon and margins
    assert places.viewport().width() >= needed
    dialog.reject()


def test_the_wide_view_of_beams_fits_the_screen(launch):
    window = launch().window
    window.inspector.beams.enlarge.click()
    (dialog,) = filter(QWidget.isVisible, window.findChildren(QDialog))
    assert dialog.width() <= window.screen().availableSize().width()
    dialog.reject()
