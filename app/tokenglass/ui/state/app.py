"""Builds the window's state objects. Only the main window sees them all."""

from collections.abc import Mapping
from typing import Any

from PySide6.QtCore import QObject, Signal

from tokenglass.backends.diagnostics import as_table, diagnostics
from tokenglass.backends.host import ModelHost
from tokenglass.backends.opening import Opener
from tokenglass.core.keys import Keys
from tokenglass.store.database import ChatStore
from tokenglass.store.preferences import PreferencesFile
from tokenglass.ui.state.api import ApiState
from tokenglass.ui.state.assistants import Assistants
from tokenglass.ui.state.chat_list import ChatList
from tokenglass.ui.state.chat_model import ChatModel
from tokenglass.ui.state.chats import Chats
from tokenglass.ui.state.compression import CompressionState
from tokenglass.ui.state.conversation import Conversation
from tokenglass.ui.state.decoding import DecodingState
from tokenglass.ui.state.draft import Draft
from tokenglass.ui.state.encodings import Encodings
from tokenglass.ui.state.history import History
from tokenglass.ui.state.indexing import Indexing
from tokenglass.ui.state.insight import InsightState
from tokenglass.ui.state.inspection import Inspection
from tokenglass.ui.state.library import Library
from tokenglass.ui.state.model import ModelState
from tokenglass.ui.state.notices import Notices
from tokenglass.ui.state.picture_costs import PictureCosts
from tokenglass.ui.state.reading_ahead import ReadingAhead
from tokenglass.ui.state.real_pages import RealPages
from tokenglass.ui.state.replies import Replies
from tokenglass.ui.state.samples import Samples
from tokenglass.ui.state.saved_caches import SavedCaches
from tokenglass.ui.state.servers import Servers
from tokenglass.ui.state.settings import SettingsState
from tokenglass.ui.state.sources import Sources
from tokenglass.ui.state.tasks import Tasks
from tokenglass.ui.state.titles import Titles
from tokenglass.ui.state.tools import ToolsState
from tokenglass.ui.state.transfers import Transfers
from tokenglass.ui.state.upkeep import Upkeep
from tokenglass.ui.state.viewer import Viewer
from tokenglass.ui.state.worker import Worker


class AppState(QObject):
    diagnosed = Signal(str)

    def __init__(
        self, store: ChatStore, settings: PreferencesFile, keys: Keys, given: Mapping[str, Any]
    ) -> None:
        super().__init__()
        preferences = self.preferences = settings.values
        notices = self.notices = Notices(self)
        tasks = self._tasks = Tasks(self)
        worker = self.worker = Worker(
            ModelHost(Opener(keys, True, lambda: preferences.cache_limits))
        )
        chats = self.chats = Chats(store, settings, notices, self)
        model = self.model = ModelState(worker, preferences, notices, self)
        chat_model = self.chat_model = ChatModel(model, chats, self)
        self.decoding = DecodingState(given, preferences, chat_model, chats, self)
        self.tools = ToolsState(preferences, chats, tasks, notices, self)
        self.replies = Replies(
            worker.host, chats, model, chat_model, self.decoding, self.tools, tasks, notices, self
        )
        self.picture_costs = PictureCosts(chat_model, tasks, self)
        self.saved_caches = SavedCaches(worker, preferences, self)
        self.chat_list = ChatList(chats, self.saved_caches, preferences, notices, self)
        self.conversation = Conversation(
            chats, self.chat_list, self.replies, model, chat_model, self.decoding, self
        )
        encodings = self.encodings = Encodings(self)
        self.draft = Draft(chats, self.conversation, self.decoding, encodings, tasks, notices, self)
        self.reading_ahead = ReadingAhead(
            worker.host,
            chats,
            self.conversation,
            self.draft,
            self.decoding,
            self.tools,
            tasks,
            self,
        )
        self.upkeep = Upkeep(chats, preferences, tasks, notices, self)
        self.transfers = Transfers(chats, self.upkeep, tasks, notices, self)
        self.inspection = Inspection(
            chats, self.replies, model, chat_model, self.decoding, preferences, notices, self
        )
        self.compression = CompressionState(self.inspection, model, chat_model, chats, worker, self)
        self.insight = InsightState(self.inspection, chats, worker, self)
        self.viewer = Viewer(chats, self)
        self.real_pages = RealPages(tasks, self)
        self.sources = Sources(chats, self.replies, self.inspection, self.viewer, worker, self)
        self.indexing = Indexing(worker.host, chats, model, tasks, notices, self)
        self.library = Library(model, worker.host, tasks, notices, self)
        self.chat_list.deleted.connect(self.indexing.forget)
        self.samples = Samples(self.inspection, worker, self)
        self.history = History(worker.host, chats, model, chat_model, tasks, notices, self)
        self.titles = Titles(chats, self.replies, worker, preferences, self)
        self.assistants = Assistants(chats, self.decoding, encodings, tasks, notices, self)
        self.assistants.changed.connect(self.indexing.follow)
        self.servers = Servers(model, keys, tasks, notices, self)
        self.settings = SettingsState(preferences, chats, tasks, self)
        self.api = ApiState(worker.host, model, preferences, tasks, notices, self)

    def diagnose(self) -> None:
        """Emit `diagnosed` with the facts for a bug report."""
        tell = self.diagnosed.emit
        self._tasks.start(lambda *_: as_table(diagnostics()), tell, tell)

    def stop_and_save(self) -> None:
        self.upkeep.stop()
        self.replies.stop_all()
        self.reading_ahead.stop()
        self.chats.trash.purge()
        self.chats.save()

    def shut_down(self) -> None:
        self.compression.stop_measuring()
        self.api.close()
        self.upkeep.close()
        self.tools.close()
        self.worker.retire()
        self._tasks.close()
        self.real_pages.close()
        self.chats.close()
