"""The chat session, and its saving. The state objects that widgets show are built on it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from PySide6.QtCore import QObject, QTimer, Signal

from tokenglass.chat.session import Session
from tokenglass.chat.trash import Trash
from tokenglass.core.errors import StoreError, TokenglassError
from tokenglass.store.assistant_files import adopt_assistant_files
from tokenglass.store.database import ChatStore
from tokenglass.store.preferences import PreferencesFile
from tokenglass.ui.state.notices import Notices

AUTOSAVE_MS = 500
KEEPS_TRYING = "Nothing is lost while this window stays open: it keeps trying."


class Chats(QObject):
    edited = Signal()  # comes before list_changed and chat_changed, and before saving
    list_changed = Signal()
    purged = Signal()  # rows have been deleted, or a file may have lost its last use
    reloaded = Signal()  # an import or a recovery may have added assistants
    save_failed = Signal()
    chat_changed = Signal()  # another chat, branch or draft is on show, or a reply began or ended

    def __init__(
        self, store: ChatStore, settings: PreferencesFile, notices: Notices, parent: QObject
    ) -> None:
        super().__init__(parent)
        self.store = store
        self._settings = settings
        self._notices = notices
        self.home = store.file.parent
        self.save_error = ""
        adopt_assistant_files(store)
        self.session = Session(store)
        self.trash = Trash(self.session)
        self.is_held = False
        self._outside_version = store.outside_version()
        self._is_behind = False  # another process has written, and may still be at it
        preferences = settings.values
        session = self.session
        session.usual_system_prompt = preferences.usual_system_prompt
        # The database has a draft as well if a kill came before the settings were rewritten.
        has_draft = session.new_chat.draft or session.new_chat.draft_attachments
        if settings.old_new_chat and not has_draft:
            session.new_chat = settings.old_new_chat
        elif not session.has_stored_new_chat:
            session.new_chat.system_prompt = session.usual_system_prompt
        session.open(preferences.open_chat)
        self._autosave = QTimer(self, interval=AUTOSAVE_MS)
        self._autosave.timeout.connect(self._follow_other_writers)
        self._autosave.timeout.connect(self.save)
        self._autosave.start()

    @contextmanager
    def changing(self) -> Iterator[Session]:
        """Wrap a change to the session. Afterwards, save and show it, or report its error."""
        session = self.session
        drafts = [(chat, set(chat.draft_attachments)) for chat in (session.chat, session.new_chat)]
        try:
            yield session
        except TokenglassError as error:
            self._notices.report_mistake(str(error))
        if any(files.difference(chat.draft_attachments) for chat, files in drafts):
            session.autosave.note_removed_file()
        self.edited.emit()
        self.save(settings_too=False)
        self.list_changed.emit()
        self.chat_changed.emit()

    def announce(self) -> None:
        """Tell the other state objects of a change, before there is a window to show errors."""
        self.edited.emit()
        self.chat_changed.emit()

    def save(self, settings_too: bool = True) -> None:
        """Save what has changed. A failure is reported once, and withdrawn once saving works."""
        failure = ""
        try:
            if not self.is_held and self.session.save():
                self.purged.emit()
            if settings_too:
                self._save_settings()
        except StoreError as error:
            failure = str(error)
        if failure != self.save_error and (failure or settings_too):
            self._notices.withdrawn.emit(f"{self.save_error} {KEEPS_TRYING}")
            self.save_error = failure
            if failure:
                self.save_failed.emit()
                self._notices.problem.emit(f"{failure} {KEEPS_TRYING}")
        for notices in (self.store.notices, self._settings.notices):
            while notices:
                self._notices.problem.emit(notices.pop(0))

    def hold_saving(self) -> None:
        """Keep changes to chats in memory until `resume_saving`. Any thread may call it."""
        self.is_held = True

    def resume_saving(self) -> None:
        self.is_held = False

    def recover(self) -> None:
        with self.changing() as session:
            self.store.recover()
            session.reload()
        self.reloaded.emit()

    def _follow_other_writers(self) -> None:
        """Show what `tokenglass import` has added, once it has stopped writing."""
        if self.is_held:
            return
        with suppress(StoreError):  # saving reports it
            version = self.store.outside_version()
            has_changed = version != self._outside_version
            self._outside_version = version
            if self._is_behind and not has_changed:
                if self.session.reload():
                    self.list_changed.emit()
                    self.chat_changed.emit()
                self.reloaded.emit()
            self._is_behind = has_changed

    def close(self) -> None:
        self._autosave.stop()
        self.store.close()

    def _save_settings(self) -> None:
        preferences = self._settings.values
        shown = self.session.chat
        is_unsaved = shown is self.session.new_chat or shown.temporary
        preferences.open_chat = "" if is_unsaved else shown.id
        preferences.usual_system_prompt = self.session.usual_system_prompt
        if self._settings.old_new_chat:  # the settings file has its only other copy
            if self.is_held:
                return
            self.store.sync()
            self._settings.old_new_chat = None
        self._settings.save()
