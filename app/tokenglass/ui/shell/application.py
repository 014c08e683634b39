"""Starts the window, and ends the process."""

import gc
import os
import signal
import sys
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from PySide6.QtCore import QLockFile, QTimer
from PySide6.QtWidgets import QApplication

from tokenglass.core.errors import StoreError
from tokenglass.core.keys import Keys
from tokenglass.core.logs import start_logging
from tokenglass.core.paths import home_folder
from tokenglass.core.settings import Decoding, ModelOptions, ModelRef
from tokenglass.models.catalogue import default_model
from tokenglass.runners.gpu.crashes import remove_busy_marks
from tokenglass.store.backups import restore_json_file
from tokenglass.store.database import ChatStore
from tokenglass.store.home import DATABASE, MCP_SERVERS, SETTINGS, WINDOW_LOCK, window_is_open
from tokenglass.store.preferences import PreferencesFile
from tokenglass.store.records import Chat
from tokenglass.ui.shell.commands import add_commands
from tokenglass.ui.shell.screenshot import Screenshot
from tokenglass.ui.shell.start_guard import StartGuard
from tokenglass.ui.shell.window import MainWindow
from tokenglass.ui.state.app import AppState
from tokenglass.ui.widgets.controls import message_box
from tokenglass.ui.widgets.reports import ErrorReporter

WORKER_GRACE_MS = 2000
CACHE_SAVING_MS = 60_000
GIL_TURN_S = 0.0005  # the GUI thread waits this long for each call into Python


def run_window(
    given: Mapping[str, Any], keys: Keys, prompt: str | None, screenshot: Path | None
) -> int:
    """`given` holds the command line's model and decoding options."""
    application = QApplication(["tokenglass"])
    application.setApplicationName("Tokenglass")
    application.setDesktopFileName(
        "app.tokenglass.Tokenglass" if getattr(sys, "frozen", False) else ""
    )
    sys.setswitchinterval(GIL_TURN_S)
    home = home_folder()
    try:
        lock = lock_home(home)
        start_logging()
        window = open_window(home, given, prompt, keys)
    except StoreError as error:
        if not screenshot and application.platformName() != "offscreen":
            message_box(str(error)).exec()
        raise
    if not screenshot:
        sys.excepthook = ErrorReporter(window)
    camera = Screenshot(window, screenshot) if screenshot else None
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: QTimer.singleShot(0, window.close))
    gc.freeze()
    application.exec()
    window.state.upkeep.finish()
    lock.unlock()

    failure = camera.failure if camera else ""
    if failure:
        print(f"tokenglass: {failure}", file=sys.stderr, flush=True)
    worker = window.state.worker
    if not (
        worker.wait(WORKER_GRACE_MS) or (worker.host.is_unloading and worker.wait(CACHE_SAVING_MS))
    ):
        remove_busy_marks()
        os._exit(bool(failure))  # all is saved, and an import or a download can't be stopped
    return int(bool(failure))


def lock_home(home: Path) -> QLockFile:
    try:
        home.mkdir(parents=True, exist_ok=True, mode=0o700)
    except OSError as error:
        raise StoreError(
            f"The folder for chats, {home}, can't be made: {error.strerror}."
        ) from error
    file = home / WINDOW_LOCK
    lock = QLockFile(str(file))
    lock.setStaleLockTime(0)  # stale only when its process is gone
    if file.exists() and not window_is_open(home):  # Qt would trust one that names no process
        lock.removeStaleLockFile()
    # Any other failure, such as a full disk, must not keep users from reading their chats.
    if not lock.tryLock(0) and lock.error() == QLockFile.LockError.LockFailedError:
        raise StoreError(
            f"Tokenglass is already open: use that window. If it isn't, delete {file}."
        )
    return lock


def open_window(
    home: Path, given: Mapping[str, Any], prompt: str | None = None, keys: Keys | None = None
) -> MainWindow:
    preferences = PreferencesFile(home / SETTINGS)
    Decoding.from_mapping(given)  # refuses a wrong value before anything is opened
    store = ChatStore(home / DATABASE)
    store.notices += restore_json_file(home / MCP_SERVERS)
    state = AppState(store, preferences, keys or Keys(), given)
    guard = StartGuard(home)
    if guard.last_start_failed and state.conversation.chat.messages:
        title = state.conversation.chat.title
        store.notices.append(
            f"The last start ended while “{title}” was being drawn, so a new chat is open. "
            "That chat is still in the list."
        )
    if prompt or guard.last_start_failed:
        session = state.chats.session
        session.open(None)
        if prompt and session.chat.draft_attachments:  # they wait for the user's own message
            session.chat = Chat(system_prompt=session.usual_system_prompt)
        state.chats.announce()
    guard.begin()
    window = MainWindow(state)
    guard.end_when(lambda: window.transcript.is_drawn, window)
    window.closed.connect(lambda: guard.end())
    add_commands(window)
    if usual := _usual_options(state, given, needed=bool(prompt)):
        options = ModelOptions.from_mapping({**asdict(usual), **given, "model": usual.model})
        is_choice = bool(given.get("model") or given.get("endpoint"))
        (state.model.load if is_choice else state.model.begin_load)(options, usual)
    if prompt:
        state.conversation.send(prompt)
    window.show()
    return window


def _usual_options(state: AppState, given: Mapping[str, Any], needed: bool) -> ModelOptions | None:
    """Return the options to remember. Those on the command line hold for this run only."""
    name = given.get("model")
    if endpoint := given.get("endpoint"):
        return ModelOptions(model=name or "", endpoint=endpoint)
    if name is None and state.chat_model.unloaded:
        return state.model.options_for(state.chat_model.unloaded)
    if name is None:
        last = state.preferences.model
        return last or (ModelOptions(model=default_model().hub_id) if needed else None)
    if os.path.exists(name):  # noqa: PTH110  (pathlib's raises on a name that is too long)
        name = str(Path(name).absolute())
    return state.model.options_for(ModelRef(name))
