"""The window's commands: its menu, its shortcuts and the command palette."""

from collections.abc import Callable, Iterator
from functools import partial

from PySide6.QtGui import QKeySequence
from PySide6.QtWidgets import QApplication

from tokenglass.store.preferences import THEMES
from tokenglass.store.records import ChatMessage
from tokenglass.ui.shell.help import ShortcutsDialog, keys_in_words, show_about
from tokenglass.ui.shell.window import MainWindow
from tokenglass.ui.widgets.controls import Label
from tokenglass.ui.widgets.picker import Entry

Command = tuple[str, str, Callable[[], object]]  # its name, its keys, and what it does
PALETTE = "Command palette"
PALETTE_TOP = 60


def add_commands(window: MainWindow) -> None:
    for title, group in _groups(window):
        menu = window.menu.addMenu(title) if title else window.menu
        for name, keys, run in group:
            action = menu.addAction(name)
            action.setShortcuts(QKeySequence.listFromString(keys) if keys else [])
            action.triggered.connect(lambda _=False, run=run: run())
            window.addAction(action)  # so that it works with the sidebar hidden


def _groups(window: MainWindow) -> list[tuple[str, list[Command]]]:
    first: list[Command] = [
        (PALETTE, "Ctrl+Shift+P", partial(_open_palette, window)),
        ("Settings", "Ctrl+,", partial(window.show_page, window.settings)),
    ]
    return [
        ("", first),
        ("Chats", _for_chats(window)),
        ("This chat", _for_this_chat(window)),
        ("Models and tools", _for_models(window)),
        ("View", _for_view(window)),
        ("Help", _for_help(window)),
        ("", [("Quit", "Ctrl+Q", window.close)]),
    ]


def _for_chats(window: MainWindow) -> list[Command]:
    return [
        ("New chat", "Ctrl+N", window.new_chat),
        ("New temporary chat", "Ctrl+Shift+N", window.new_temporary_chat),
        ("Next chat", "Ctrl+Tab; Ctrl+PgDown", partial(window.sidebar.step, 1)),
        ("Previous chat", "Ctrl+Shift+Tab; Ctrl+PgUp", partial(window.sidebar.step, -1)),
        ("Search chats", "Ctrl+K", partial(_search, window)),
        ("Import chats…", "Ctrl+I", window.transfers.choose_import),
        ("Export all chats…", "", partial(window.transfers.choose_export, None)),
        ("Undo deleting", "Ctrl+Shift+T", window.state.chat_list.undo_delete),
        ("Bin of deleted chats", "", partial(window.show_page, window.bin)),
    ]


def _for_this_chat(window: MainWindow) -> list[Command]:
    state = window.state
    conversation = state.conversation
    chats = state.chat_list

    def with_last(role: str, act: Callable[[ChatMessage], object]) -> None:
        if message := conversation.last(role):
            window.show_page(None)
            act(message)

    def in_chat(act: Callable[[], object]) -> Callable[[], None]:
        def show_and_act() -> None:
            window.show_page(None)
            act()

        return show_and_act

    def copy(reply: ChatMessage) -> None:
        QApplication.clipboard().setText(reply.text)

    with_reply = partial(partial, with_last, "assistant")
    return [
        ("Write a message", "Ctrl+L", window.write_message),
        ("Attach files…", "Ctrl+U", in_chat(window.composer.files.choose)),
        ("Answer in JSON…", "", window.panel.choose_schema),
        ("Find in this chat", "Ctrl+F", in_chat(window.find_bar.begin)),
        ("Edit the last message", "Ctrl+E", partial(with_last, "user", window.transcript.edit)),
        ("Copy the last reply", "Ctrl+Shift+C", with_reply(copy)),
        ("Regenerate the last reply", "Ctrl+R", in_chat(conversation.regenerate)),
        ("Regenerate with…", "Ctrl+Shift+R", with_reply(window.regenerate_with)),
        ("Compare versions of the last reply", "", with_reply(conversation.compare)),
        ("Stop, or go back", "Esc", window.escape),
        ("Duplicate this chat", "", lambda: chats.duplicate(chats.current.id)),
        (
            "Move to a new folder…",
            "",
            lambda: window.sidebar.move_to_new_folder([chats.current.id]),
        ),
        ("Save as a project…", "", lambda: window.edit_assistant(state.assistants.from_chat())),
        ("Export this chat…", "Ctrl+S", lambda: window.transfers.choose_export([chats.current.id])),
        ("Delete this chat", "", lambda: chats.delete([chats.current.id])),
    ]


def _for_models(window: MainWindow) -> list[Command]:
    return [
        ("Switch model…", "Ctrl+Shift+M", window.model_picker.open),
        ("Load a model with options…", "Ctrl+O", window.open_model),
        ("Unload the model", "", window.state.chat_model.unload),
        ("Models", "Ctrl+M", partial(window.show_page, window.models)),
        ("Projects", "Ctrl+Shift+A", partial(window.show_page, window.assistants)),
        ("Tools", "", partial(window.show_page, window.tools)),
        ("Local API", "", partial(window.show_page, window.api)),
        ("Choose this chat's tools…", "", window.composer.switches.choose_tools),
        ("Go to the call that waits", "Ctrl+G", window.go_to_waiting_call),
    ]


def _for_view(window: MainWindow) -> list[Command]:
    state = window.state
    return [
        ("Show or hide the chat list", "Ctrl+B", window.toggle_sidebar),
        ("Show or hide sampling and the inspector", "Ctrl+D", window.toggle_panel),
        ("Show or hide the live figures", "Ctrl+J", window.toggle_strip),
        ("Widen or narrow the inspector", "Ctrl+Shift+I", window.inspector.widen.toggle),
        ("Show tokens", "Ctrl+T", state.inspection.toggle_tokens),
        *(
            (f"{name.title()} theme", "", partial(state.settings.set_theme, name))
            for name in THEMES
        ),
        ("Zoom in", "Ctrl++; Ctrl+=", partial(state.settings.step_zoom, 1)),
        ("Zoom out", "Ctrl+-", partial(state.settings.step_zoom, -1)),
        ("Reset zoom", "Ctrl+0", partial(state.settings.step_zoom, 0)),
    ]


def _for_help(window: MainWindow) -> list[Command]:
    return [
        ("Help", "F1", partial(window.show_page, window.help)),
        ("Shortcuts", "Ctrl+/", partial(_show_shortcuts, window)),
        ("Diagnostics…", "Shift+F1", window.show_diagnostics),
        ("About Tokenglass", "", partial(show_about, window)),
    ]


def _all(window: MainWindow) -> Iterator[Command]:
    return (command for _, group in _groups(window) for command in group)


def _open_palette(window: MainWindow) -> None:
    state = window.state
    commands = (command for command in _all(window) if command[0] != PALETTE)
    entries = [Entry(name, run, keys_in_words(keys)) for name, keys, run in commands]
    for label in window.settings.findChildren(Label):
        if label.property("look") == "section":
            entries.append(Entry(label.text(), partial(_show_setting, window, label), "setting"))
    for assistant in state.assistants.all:
        entries.append(Entry(assistant.name, partial(state.assistants.start, assistant), "project"))
    for ref in state.library.choices():
        kind = "remote model" if ref.endpoint else "model"
        entries.append(Entry(ref.name, partial(state.library.load, ref), kind))
    for chat in state.chat_list.summaries():
        entries.append(Entry(chat.title, partial(window.open_chat, chat.id), "chat"))
    window.command_palette.show_entries(entries)
    window.command_palette.pop_up(PALETTE_TOP)


def _show_setting(window: MainWindow, heading: Label) -> None:
    window.show_page(window.settings)
    window.settings.ensureWidgetVisible(heading, 0, window.settings.height() // 2)


def _search(window: MainWindow) -> None:
    window.panes.show_sidebar(True)
    window.sidebar.query.setFocus()
    window.sidebar.query.selectAll()


def _show_shortcuts(window: MainWindow) -> None:
    groups: dict[str, list[tuple[str, str]]] = {}
    for title, group in _groups(window):
        groups.setdefault(title or "General", []).extend((name, keys) for name, keys, _ in group)
    ShortcutsDialog(groups, window).show()
