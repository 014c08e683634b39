"""The main window: lays out the panes, and chooses the page."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QByteArray, QCoreApplication, QEvent, QSize, Signal
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QResizeEvent
from PySide6.QtWidgets import QMenu, QStackedWidget, QWidget

from tokenglass.core.settings import ModelOptions
from tokenglass.store.records import Assistant, ChatMessage
from tokenglass.store.search import Hit, words_of
from tokenglass.ui.chat.assistant_dialog import AssistantDialog
from tokenglass.ui.chat.chat_notes import ChatNotes
from tokenglass.ui.chat.compare_page import ComparePage
from tokenglass.ui.chat.composer import Composer, local_files
from tokenglass.ui.chat.decoding_panel import DecodingPanel
from tokenglass.ui.chat.empty_chat import EmptyChat
from tokenglass.ui.chat.find_bar import FindBar
from tokenglass.ui.chat.regenerate_dialog import RegenerateDialog
from tokenglass.ui.chat.strip import Strip
from tokenglass.ui.chat.switches import Switches
from tokenglass.ui.chat.tool_card import ToolCard
from tokenglass.ui.chat.transcript import Transcript
from tokenglass.ui.chat.welcome import WelcomePage
from tokenglass.ui.documents.encoding_dialog import ask_for_encoding
from tokenglass.ui.documents.pane import DocumentPane
from tokenglass.ui.inspector.compression_view import CompressionView
from tokenglass.ui.inspector.limits_view import LimitsView
from tokenglass.ui.inspector.tabs import Inspector
from tokenglass.ui.library.assistants_page import AssistantsPage
from tokenglass.ui.library.model_dialog import ModelDialog
from tokenglass.ui.library.model_picker import ModelPicker
from tokenglass.ui.library.page import ModelsPage
from tokenglass.ui.library.servers import ServerList
from tokenglass.ui.shell.api_page import ApiPage
from tokenglass.ui.shell.bars import Banner, LoadingBar, ProgressStrip, UndoBar
from tokenglass.ui.shell.bin_page import BinPage
from tokenglass.ui.shell.header import Header
from tokenglass.ui.shell.help import HelpPage
from tokenglass.ui.shell.panes import Panes
from tokenglass.ui.shell.settings_page import SettingsPage
from tokenglass.ui.shell.side_panel import SidePanel
from tokenglass.ui.shell.sidebar import Sidebar
from tokenglass.ui.shell.storage_settings import StorageSettings
from tokenglass.ui.shell.tools_page import ToolsPage
from tokenglass.ui.shell.transfer_bar import TransferBar
from tokenglass.ui.state.app import AppState
from tokenglass.ui.widgets.controls import Page, confirm
from tokenglass.ui.widgets.dialogs import resize_within_screen
from tokenglass.ui.widgets.layouts import centred, column, framed
from tokenglass.ui.widgets.overlay import Overlay
from tokenglass.ui.widgets.picker import Picker
from tokenglass.ui.widgets.reports import ReportDialog
from tokenglass.ui.widgets.theme import Theme, app_icon

FIRST_SIZE = 1360, 860
LAYOUT_DEPTH = 8
LEAST_SIZE = QSize(640, 400)
LOW = 600  # in a lower window, the strip is one line


class MainWindow(QWidget):
    closed = Signal()

    def __init__(self, state: AppState) -> None:
        super().__init__()
        self.state = state
        self._preferences = state.preferences
        self._closed = False
        self._may_ask = True
        self._page: Page | None = None
        self.theme = Theme(state.settings.theme, state.settings.zoom, self)
        self.setWindowTitle("Tokenglass")
        self.setWindowIcon(app_icon())
        self.setMinimumSize(LEAST_SIZE)

        self.setAcceptDrops(True)
        self._build_panes()
        self._build_pages()
        self._lay_out()
        self._connect()
        self._refresh()
        if not self.restoreGeometry(QByteArray.fromBase64(self._preferences.geometry.encode())):
            resize_within_screen(self, *FIRST_SIZE)
        self.composer.setFocus()

    def new_chat(self) -> None:
        self.open_chat(None)

    def new_temporary_chat(self) -> None:
        self.state.chat_list.open_temporary()
        self.write_message()

    def open_chat(self, chat_id: str | None) -> None:
        self.state.chat_list.open(chat_id)
        self.write_message()

    def write_message(self) -> None:
        self.show_page(None)
        self.composer.setFocus()

    def go_to_waiting_call(self) -> None:
        """Show the next chat whose tool call waits for approval, with the focus on the answer."""
        others_first = sorted(
            self.state.chat_list.asking_ids, key=self.state.chat_list.current.id.__eq__
        )
        if others_first:
            self.open_chat(others_first[0])
            for card in self.transcript.findChildren(ToolCard):
                if card.is_asking:
                    card.allow.setFocus()
                    self.transcript.ensureWidgetVisible(card.allow)

    def show_page(self, page: Page | None) -> None:
        """Show a page, or with None the chat."""
        if page is not self._page:
            self._page = page
            self._refresh()
            (page or self.composer).setFocus()

    def escape(self) -> None:
        if self._page:
            self.show_page(None)
        elif self.find_bar.isVisible():
            self.find_bar.dismiss()
            self.composer.setFocus()
        elif self.sidebar.query.text() and self.sidebar.isAncestorOf(self.focusWidget()):
            self.sidebar.query.clear()
        elif self.state.viewer.opened and not self.state.conversation.pending:
            self.state.viewer.close()
        else:
            self.state.conversation.stop()

    def _restyle(self, is_resized: bool) -> None:
        self.theme.choose(self.state.settings.theme, self.state.settings.zoom)
        if is_resized:
            self.transcript.rebuild()
            self.composer.box.fit()
            for _ in range(LAYOUT_DEPTH):  # or messages would be painted over one another
                QCoreApplication.sendPostedEvents(None, QEvent.Type.LayoutRequest)

    def focusNextPrevChild(self, forwards: bool) -> bool:
        """Move the focus. If its owner was hidden it goes home, so typing presses no button."""
        owner = self.focusWidget()
        home = self._page or self.composer
        if owner and not (owner.isVisible() and owner.isEnabled()) and home.isVisible():
            home.setFocus()
            return True
        return super().focusNextPrevChild(forwards)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(bool(local_files(event.mimeData())) or event.mimeData().hasImage())

    def dropEvent(self, event: QDropEvent) -> None:
        self.show_page(None)
        self.composer.box.insertFromMimeData(event.mimeData())

    def open_model(self, options: ModelOptions | None = None) -> None:
        shown = options or self.state.model.options
        dialog = ModelDialog(None if shown and shown.endpoint else shown, self)
        dialog.chosen.connect(self.state.model.load)
        dialog.open()

    def edit_assistant(self, assistant: Assistant) -> None:
        state = self.state
        AssistantDialog(
            assistant, state.assistants, state.decoding, state.library, state.tools, self
        ).open()

    def regenerate_with(self, reply: ChatMessage) -> None:
        state = self.state
        RegenerateDialog(reply, state.conversation, state.decoding, state.library, self).open()

    def _compare(self, left: ChatMessage, right: ChatMessage) -> None:
        self.compare.set_replies(left, right)
        self.show_page(self.compare)

    def connect_to_server(self) -> None:
        self.show_page(self.models)
        self.models.remote.connect_to()

    def show_diagnostics(self) -> None:
        waiting = "Looking… This waits for any loading or reply to end."
        dialog = ReportDialog(
            "Diagnostics", "About this installation. It holds no chat text.", waiting, self
        )
        self.state.diagnosed.connect(dialog.report.setPlainText)
        self.state.diagnose()
        dialog.show()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.strip.set_low(self.height() < LOW)

    def close_without_asking(self) -> None:
        """Close even if changes can't be saved. It is for runs that no one watches."""
        self._may_ask = False
        self.close()

    def closeEvent(self, event: QCloseEvent) -> None:
        if self._closed:
            return
        self._preferences.geometry = bytes(self.saveGeometry().toBase64().data()).decode()
        self.state.stop_and_save()
        must_ask = self._may_ask and self.state.chats.save_error
        if must_ask and not confirm(
            self, "Your latest changes can't be saved, and quitting loses them.", "Quit anyway"
        ):
            event.ignore()
            return
        self._closed = True
        self.state.shut_down()
        self.closed.emit()

    def _build_panes(self) -> None:
        state = self.state
        self.menu = QMenu(self)
        self.sidebar = Sidebar(state.chat_list, state.assistants, self.menu)
        self.header = Header(state.model, state.chat_model, state.api)
        self.loading = LoadingBar(state.model)
        self.banner = Banner(state.notices)
        self.undo_bar = UndoBar(state.chat_list)
        self.welcome = WelcomePage(state.library, lambda: self.show_page(self.models))
        self.empty_chat = EmptyChat(state.conversation, state.assistants)
        self.transcript = Transcript(
            state.conversation,
            state.inspection,
            state.sources,
            state.viewer,
            state.picture_costs,
            state.history,
        )
        self.notes = ChatNotes(state.conversation, state.chat_model, state.history)
        switches = Switches(state.tools, state.decoding, state.draft)
        self.composer = Composer(state.draft, state.viewer, state.picture_costs, switches)
        self.strip = Strip(state.conversation, state.reading_ahead)
        self.panel = DecodingPanel(state.decoding, self._preferences.show_decoding)
        compression = CompressionView(state.compression)
        limits = LimitsView(state.saved_caches)
        self.inspector = Inspector(
            state.inspection, state.insight, state.samples, compression, limits, self._preferences
        )
        self.side_panel = SidePanel(self.panel, self.inspector, self._preferences)
        self.document = DocumentPane(state.viewer, state.real_pages)
        self.reading = ProgressStrip("Stop reading the files")
        self.indexing = ProgressStrip("Stop indexing the files")
        self.transfers = TransferBar(state.transfers)
        self.find_bar = FindBar(state.conversation, self.transcript)

    def _build_pages(self) -> None:
        state = self.state
        self.compare = ComparePage(state.conversation, state.inspection)
        self.assistants = AssistantsPage(state.assistants, self.edit_assistant)
        self.bin = BinPage(state.chat_list)
        self.help = HelpPage()
        self.api = ApiPage(state.api)
        self.models = ModelsPage(state.library, ServerList(state.servers), self.open_model)
        self.tools = ToolsPage(state.tools)
        self.settings = SettingsPage(
            state.settings,
            StorageSettings(state.upkeep, state.transfers),
            LimitsView(state.saved_caches),
            self.transfers,
        )
        more: dict[str, Callable[[], object]] = {
            "Download or manage models…": partial(self.show_page, self.models),
            "Load with options…": self.open_model,
            "Connect to a server…": self.connect_to_server,
        }
        self.model_picker = ModelPicker(state.library, more, self)
        self.command_palette = Picker("Command palette", "Search commands, chats and models", self)

    def _connect(self) -> None:
        state = self.state
        for button, page in (
            (self.sidebar.assistants, self.assistants),
            (self.sidebar.models, self.models),
            (self.sidebar.tools, self.tools),
            (self.sidebar.bin, self.bin),
            (self.sidebar.settings, self.settings),
            (self.settings.api, self.api),
            (self.header.api, self.api),
        ):
            button.clicked.connect(lambda _=False, page=page: self.show_page(page))
        for each in self.findChildren(Page):
            each.back.clicked.connect(lambda: self.show_page(None))
        self.compare.finished.connect(lambda: self.show_page(None))
        self.header.model.clicked.connect(self.model_picker.open)
        self.sidebar.chat_wanted.connect(lambda: self.show_page(None))
        self.sidebar.chats.typed.connect(self._type_on)
        self.sidebar.results.chosen.connect(self._open_hit)
        self.sidebar.project_wanted.connect(self.edit_assistant)
        self.sidebar.export_wanted.connect(self.transfers.choose_export)
        self.sidebar.temporary.clicked.connect(self.new_temporary_chat)
        self.sidebar.new_chat.clicked.connect(self.new_chat)
        self.header.toggle_sidebar.clicked.connect(self.toggle_sidebar)
        self.header.toggle_panel.clicked.connect(self.toggle_panel)
        self.inspector.widen.toggled.connect(self._widen_inspector)
        self.header.show_tokens.clicked.connect(state.inspection.toggle_tokens)
        state.model.chosen.connect(lambda _: self.show_page(None))
        state.assistants.started.connect(self.write_message)
        state.conversation.regenerate_with_wanted.connect(self.regenerate_with)
        state.conversation.comparison_wanted.connect(self._compare)
        state.inspection.tokens_toggled.connect(self._refresh)
        state.inspection.token_chosen.connect(self._reveal_panel)
        state.encodings.asked.connect(partial(ask_for_encoding, state.encodings, self))
        state.draft.progressed.connect(self.reading.show_progress)
        self.reading.cancel.clicked.connect(state.draft.cancel_reading)
        state.indexing.progressed.connect(self.indexing.show_progress)
        self.indexing.cancel.clicked.connect(state.indexing.cancel)
        state.viewer.changed.connect(self._refresh)
        state.settings.restyled.connect(self._restyle)
        state.conversation.changed.connect(self._refresh)

    def _lay_out(self) -> None:
        self.pages = QStackedWidget()
        chat = self.empty_chat, self.welcome, self.transcript, self.compare
        others = (
            self.assistants,
            self.models,
            self.tools,
            self.bin,
            self.settings,
            self.api,
            self.help,
        )
        for page in (*chat, *others):
            self.pages.addWidget(page)
        below = framed(column(self.notes, self.composer, spacing=4))
        self._below = framed(centred(below, (24, 2, 24, 14)))
        progress = self.loading, self.reading, self.indexing, self.transfers
        stage = framed(column(self.pages))
        Overlay(stage, self.pages, *progress, self.banner, self.undo_bar)
        middle = column(self.header, self.find_bar, stage, self._below, self.strip, spacing=0)
        middle.setStretchFactor(stage, 1)
        self.panes = Panes(
            self.sidebar, framed(middle), self.side_panel, self.document, self._preferences
        )
        self.setLayout(column(self.panes))

    def _type_on(self, text: str) -> None:
        """What is typed while the list of chats has the focus is meant for the message."""
        self.write_message()
        self.composer.box.insertPlainText(text)

    def _open_hit(self, hit: Hit) -> None:
        self.state.chat_list.open(hit.chat_id)
        self.show_page(None)
        chat = self.state.conversation.chat
        if message := chat.messages.get(hit.message_id):
            if not any(message is each for each in chat.branch()):
                if self.state.conversation.pending:
                    return
                self.state.conversation.show_version(message)
            self.transcript.highlight(words_of(self.sidebar.query.text()))
            self.transcript.reveal(message)

    def toggle_sidebar(self) -> None:
        self.panes.show_sidebar(not self.sidebar.isVisible())

    def toggle_panel(self) -> None:
        if self.side_panel.isVisible():
            self.panes.show_panel(False)
        else:
            self._reveal_panel()

    def toggle_strip(self) -> None:
        self._preferences.show_strip = not self._preferences.show_strip
        self._refresh()

    def _reveal_panel(self) -> None:
        self.state.viewer.close()
        self.show_page(None)
        self.panes.show_panel(True)

    def _widen_inspector(self, is_wide: bool) -> None:
        self._reveal_panel()
        self.panes.widen_panel(is_wide)

    def _refresh(self) -> None:
        conversation = self.state.conversation
        blank: QWidget = self.empty_chat if conversation.has_model else self.welcome
        chat = self.transcript if conversation.chat.messages else blank
        self.pages.setCurrentWidget(self._page or chat)
        self._below.setVisible(not self._page)
        has_figures = chat is not self.welcome and self._page in (None, self.compare)
        self.strip.setVisible(self._preferences.show_strip and has_figures)
        self.side_panel.set_blank(chat is not self.transcript)
        self.header.show_tokens.setVisible(chat is self.transcript and not self._page)
        right = self.document if self.state.viewer.opened else self.side_panel
        self.panes.set_right(None if self._page else right, is_roomy=self._page is self.compare)
        self.header.show_tokens.setChecked(self._preferences.show_tokens)
