"""The main window: lays out the panes, and holds the menu and shortcuts."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QByteArray, QSize
from PySide6.QtGui import QAction, QActionGroup, QCloseEvent, QResizeEvent
from PySide6.QtWidgets import QGridLayout, QMenu, QStackedWidget, QWidget

from tokenglass.core.settings import ModelOptions
from tokenglass.models.catalogue import offers
from tokenglass.store.preferences import THEMES
from tokenglass.ui.composer import Composer
from tokenglass.ui.controller import Controller
from tokenglass.ui.header import Banner, Header, LoadingBar
from tokenglass.ui.inspector.inspection import Inspection
from tokenglass.ui.model_dialog import ModelDialog
from tokenglass.ui.reports import ReportDialog
from tokenglass.ui.side_panel import SidePanel
from tokenglass.ui.sidebar import Sidebar
from tokenglass.ui.strip import Strip
from tokenglass.ui.theme import Theme, app_icon
from tokenglass.ui.transcript import Transcript
from tokenglass.ui.welcome import EmptyChat, WelcomePage
from tokenglass.ui.widgets import Label, centred, column, confirm, framed

FIRST_SIZE = QSize(1360, 860)
NARROW = 1280  # below this, the strip takes the sidebar's corner too


class MainWindow(QWidget):
    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self.controller = controller
        self._preferences = controller.preferences
        self._closed = False
        self.theme = Theme(self._preferences.theme, self)
        self.setWindowTitle("Tokenglass")
        self.setWindowIcon(app_icon())
        self.setMinimumSize(1024, 640)

        self.inspection = Inspection(controller)
        self.menu = QMenu(self)
        self.sidebar = Sidebar(controller, self.menu)
        self.header = Header(controller)
        self.loading = LoadingBar(controller)
        self.banner = Banner()
        self.welcome = WelcomePage(controller, self.open_model)
        self.empty_chat = EmptyChat(controller)
        self.transcript = Transcript(controller, self.inspection)
        self.notes = Label(look="small", wrap=True)
        self.composer = Composer(controller)
        self.strip = Strip(controller)
        self.side_panel = SidePanel(controller, self.inspection)
        self.panel, self.inspector = self.side_panel.decoding, self.side_panel.inspector
        self._lay_out()
        self._build_menus()

        self.sidebar.new_chat.clicked.connect(self.new_chat)
        self.header.toggle_sidebar.clicked.connect(partial(self._toggle, "show_sidebar"))
        self.header.toggle_panel.clicked.connect(partial(self._toggle, "show_panel"))
        self.header.show_tokens.clicked.connect(self.inspection.toggle_tokens)
        self.inspection.tokens_toggled.connect(self._refresh)
        self.inspection.token_chosen.connect(self._reveal_panel)
        controller.problem.connect(self.banner.add)
        controller.problem_solved.connect(self.banner.remove)
        controller.chat_changed.connect(self._refresh)
        controller.model_changed.connect(self._refresh)
        self._refresh()
        if not self.restoreGeometry(QByteArray.fromBase64(self._preferences.geometry.encode())):
            self.resize(self.screen().availableSize().boundedTo(FIRST_SIZE))
        self.composer.setFocus()

    def new_chat(self) -> None:
        self.controller.open_chat(None)
        self.composer.setFocus()

    def open_model(self) -> None:
        dialog = ModelDialog(self.controller.options, self)
        dialog.chosen.connect(self.controller.load)
        dialog.finished.connect(dialog.deleteLater)
        dialog.open()

    def show_diagnostics(self) -> None:
        waiting = "Looking… This waits for any loading or reply to end."
        dialog = ReportDialog(
            "Diagnostics", "About this installation. It holds no chat text.", waiting, self
        )
        self.controller.worker.diagnosed.connect(dialog.report.setPlainText)
        self.controller.worker.diagnose()
        dialog.show()

    def resizeEvent(self, event: QResizeEvent) -> None:
        narrow = self.width() < NARROW
        self._grid.addWidget(self.sidebar, 0, 0, 1 if narrow else 2, 1)
        self._grid.addWidget(self.strip, 1, 0 if narrow else 1, 1, 2 if narrow else 1)

    def closeEvent(self, event: QCloseEvent) -> None:
        if self._closed:
            return
        self._preferences.geometry = bytes(self.saveGeometry().toBase64().data()).decode()
        self.controller.stop_everything()
        if self.controller.save_error and not confirm(
            self, "Your latest changes can't be saved, and quitting loses them.", "Quit anyway"
        ):
            event.ignore()
            return
        self._closed = True
        self.inspection.stop_measuring()
        self.controller.shut_down()

    def _lay_out(self) -> None:
        self.pages = QStackedWidget()
        for page in (self.empty_chat, self.welcome, self.transcript):
            self.pages.addWidget(page)
        below = centred(framed(column(self.notes, self.composer)), (24, 4, 24, 16))
        middle = column(self.header, self.loading, self.banner, self.pages, below, spacing=0)
        middle.setStretchFactor(self.pages, 1)
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setSpacing(0)
        self._grid.addWidget(self.sidebar, 0, 0, 2, 1)
        self._grid.addWidget(framed(middle), 0, 1)
        self._grid.addWidget(self.strip, 1, 1)
        self._grid.addWidget(self.side_panel, 0, 2, 2, 1)
        self._grid.setColumnStretch(1, 1)
        self._grid.setRowStretch(0, 1)

    def _build_menus(self) -> None:
        self._command("New chat", "Ctrl+N", self.new_chat)
        open_model = self._command("Open a model…", "Ctrl+O", self.open_model)
        self.menu.addSeparator()
        self._command("Write a message", "Ctrl+L", self.composer.setFocus)
        self._command("Regenerate the last reply", "Ctrl+R", self.controller.regenerate)
        self._command("Stop", "Esc", self.controller.stop)
        self.menu.addSeparator()
        self._command("Chat list", "Ctrl+B", partial(self._toggle, "show_sidebar"))
        self._command("Decoding panel", "Ctrl+D", partial(self._toggle, "show_panel"))
        self._command("Show tokens", "Ctrl+T", self.inspection.toggle_tokens)
        appearance, themes = self.menu.addMenu("Appearance"), QActionGroup(self)
        for name in THEMES:
            action = themes.addAction(appearance.addAction(name.title()))
            action.setCheckable(True)
            action.setChecked(name == self._preferences.theme)
            action.triggered.connect(lambda _=False, chosen=name: self.choose_theme(chosen))
        self._command("Diagnostics…", "F1", self.show_diagnostics, self.menu.addMenu("Help"))
        self.menu.addSeparator()
        self._command("Quit", "Ctrl+Q", self.close)

        models = QMenu(self)
        for offer in offers():
            load = partial(self.controller.load, ModelOptions(model=offer.hub_id))
            models.addAction(offer.name).triggered.connect(lambda _=False, load=load: load())
        models.addSeparator()
        models.addAction(open_model)
        self.header.model.setMenu(models)

    def choose_theme(self, name: str) -> None:
        self._preferences.theme = name
        self.theme.choose(name)

    def _command(
        self, text: str, keys: str, run: Callable[[], object], menu: QMenu | None = None
    ) -> QAction:
        action = (menu or self.menu).addAction(text)
        action.setShortcut(keys)
        action.triggered.connect(lambda: run())
        self.addAction(action)  # so that it works with the sidebar hidden
        return action

    def _toggle(self, preference: str, *_: object) -> None:
        setattr(self._preferences, preference, not getattr(self._preferences, preference))
        self._refresh()

    def _reveal_panel(self) -> None:
        if not self._preferences.show_panel:
            self._toggle("show_panel")

    def _refresh(self) -> None:
        controller = self.controller
        has_model = controller.model or controller.loading
        blank: QWidget = self.empty_chat if has_model else self.welcome
        self.pages.setCurrentWidget(self.transcript if controller.session.chat.messages else blank)
        self.notes.setText(" ".join(controller.model.notes) if controller.model else "")
        self.notes.setVisible(bool(self.notes.text()))
        self.sidebar.setVisible(self._preferences.show_sidebar)
        self.side_panel.setVisible(self._preferences.show_panel)
        self.header.show_tokens.setChecked(self._preferences.show_tokens)
