"""Settings that are not about one reply."""

from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QLineEdit, QPlainTextEdit

from tokenglass.core.paths import cache_folder
from tokenglass.store.formats.reading import KNOWN
from tokenglass.store.preferences import THEMES, ZOOMS
from tokenglass.ui.inspector.limits_view import LimitsView
from tokenglass.ui.shell.storage_settings import StorageSettings
from tokenglass.ui.shell.transfer_bar import TransferBar
from tokenglass.ui.state.settings import SettingsState
from tokenglass.ui.widgets.controls import Button, Choice, Label, Page, Switch, form
from tokenglass.ui.widgets.layouts import row


class SettingsPage(Page):
    def __init__(
        self,
        state: SettingsState,
        storage: StorageSettings,
        limits: LimitsView,
        transfers: TransferBar,
    ) -> None:
        self._state = state
        self.theme = Choice("Theme", (name.title() for name in THEMES))
        self.zoom = Choice("Text size", (f"{zoom}%" for zoom in ZOOMS))
        self.system_prompt = QPlainTextEdit(state.usual_system_prompt, tabChangesFocus=True)
        self.system_prompt.setAccessibleName("System prompt for new chats")
        self.system_prompt.setFixedHeight(84)
        self.model_titles = Switch("Let the model write the titles of new chats")
        self.model_titles.setChecked(state.model_titles)
        self.model_titles.toggled.connect(state.set_model_titles)
        self.token = QLineEdit(placeholderText="hf_…", echoMode=QLineEdit.EchoMode.Password)
        self.token.setAccessibleName("Hugging Face token")
        self.keep_token = Button("Save")
        self.token_state = Label(look="small", wrap=True)
        importing = Button("Import…", "download-simple")
        importing_folder = Button("Import a folder…", "download-simple")
        exporting = Button("Export all…", "export")
        folders = Label(
            f"Chats and settings: {state.home}\nCaches: {cache_folder()}", "small", wrap=True
        )
        folders.setMinimumWidth(1)
        self.api = Button("Set up, and see calls…", name="Open the local API's page")
        self.storage = storage
        super().__init__(
            "Settings",
            Label("Theme and text size", "section"),
            form(self.theme, self.zoom),
            Label("System prompt for new chats", "section"),
            self.system_prompt,
            Label("Local API", "section"),
            row(Label("Let other apps use your models.", "small"), self.api, None),
            Label("Your chats", "section"),
            self.model_titles.with_label(),
            Label(f"Import from {KNOWN}.", "small", wrap=True),
            row(importing, importing_folder, exporting, None),
            folders,
            storage,
            limits,
            Label("Hugging Face token", "section"),
            Label(
                "For gated and private models. It is kept in Hugging Face's own store, "
                "and sent only there.",
                "small",
                wrap=True,
            ),
            row(self.token, self.keep_token),
            self.token_state,
        )
        for choice in (self.theme, self.zoom):
            choice.activated.connect(self._choose_looks)
        self.system_prompt.textChanged.connect(self._set_system_prompt)
        importing.clicked.connect(transfers.choose_import)
        importing_folder.clicked.connect(transfers.choose_folder)
        exporting.clicked.connect(lambda: transfers.choose_export(None))
        self.keep_token.clicked.connect(self._save_token)
        state.restyled.connect(self._show_looks)
        self._show_looks()

    def _show_looks(self) -> None:
        with QSignalBlocker(self.theme), QSignalBlocker(self.zoom):
            self.theme.setCurrentText(self._state.theme.title())
            self.zoom.setCurrentText(f"{self._state.zoom}%")

    def _choose_looks(self) -> None:
        self._state.restyle(THEMES[self.theme.currentIndex()], ZOOMS[self.zoom.currentIndex()])

    def _set_system_prompt(self) -> None:
        self._state.set_usual_system_prompt(self.system_prompt.toPlainText())

    def _save_token(self) -> None:
        self._state.save_hub_token(self.token.text().strip(), self.token_state.setText)
        self.token.clear()
        self.token_state.setText("Checking…")
