"""The form that adds an MCP server."""

from PySide6.QtWidgets import QLineEdit, QPlainTextEdit, QWidget

from tokenglass.core.errors import TokenglassError
from tokenglass.tools.config import with_added
from tokenglass.ui.state.tools import ToolsState
from tokenglass.ui.widgets.controls import Choice, Label, form, say
from tokenglass.ui.widgets.dialogs import FormDialog
from tokenglass.ui.widgets.files import choose_folder

ABOUT = (
    "Pick a server, or paste the command, address or JSON from its instructions. A command runs on "
    "this machine with your rights, so add only servers that you trust."
)
FOLDER = "FOLDER"
# The Model Context Protocol project's own servers.
KNOWN = {
    "Another server": "",
    "Time and time zones": "uvx mcp-server-time",
    "Memory across chats": "npx -y @modelcontextprotocol/server-memory",
    "Files in a folder": f"npx -y @modelcontextprotocol/server-filesystem {FOLDER}",
    "A Git repository": f"uvx mcp-server-git --repository {FOLDER}",
}
DOWNLOADS = "It is downloaded when it first starts."


class ServerDialog(FormDialog):
    def __init__(self, state: ToolsState, parent: QWidget) -> None:
        super().__init__("Add an MCP server", ABOUT, "Add", parent)
        self._state = state
        self.known = Choice("Server", KNOWN)
        self.pasted = QPlainTextEdit(
            tabChangesFocus=True, placeholderText="A command, an address or JSON"
        )
        self.pasted.setAccessibleName("Command, address or JSON")
        self.pasted.setFixedHeight(96)
        self.note = Label(look="small", wrap=True)
        self.note.hide()
        self.name = _field("Name", "Optional")
        self.key = _field("Key", "If it needs one. It is kept in your keyring")
        self.key.setEchoMode(QLineEdit.EchoMode.Password)
        self.key_name = _field("The key's name", "Its variable or header, such as API_KEY")
        fields = form(self.name, self.key, self.key_name)
        self.lay_out(form(self.known), self.pasted, self.note, fields, size=(560, 470))
        self.pasted.setFocus()
        self.known.activated.connect(self._fill_in)
        self.confirm.clicked.connect(self._add)

    def _fill_in(self) -> None:
        command = KNOWN[self.known.currentText()]
        if FOLDER in command:
            folder = str(choose_folder(self, "Choose its folder") or "")
            quote = "'" if '"' in folder else '"'
            command = command.replace(FOLDER, quote + folder + quote) if folder else ""
        self.pasted.setPlainText(command)
        say(self.note, DOWNLOADS if command else "")

    def _add(self) -> None:
        if not (pasted := self.pasted.toPlainText().strip()):
            self.show_problem("Give a command, an address or JSON.")
            return
        name, key_name, key = (each.text().strip() for each in (self.name, self.key_name, self.key))
        try:
            text = with_added(self._state.servers_text, pasted, name, key_name, key)
            self._state.save_servers(text, key)
        except TokenglassError as error:
            self.show_problem(str(error))
        else:
            self.accept()


def _field(name: str, hint: str) -> QLineEdit:
    field = QLineEdit(placeholderText=hint)
    field.setAccessibleName(name)
    return field
