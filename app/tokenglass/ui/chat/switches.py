"""The switches for tools, JSON and reading, beside the message box."""

from PySide6.QtWidgets import QWidget

from tokenglass.core.units import count_of
from tokenglass.ui.chat.tool_chooser import ToolsDialog
from tokenglass.ui.state.decoding import DecodingState
from tokenglass.ui.state.draft import Draft
from tokenglass.ui.state.tools import ToolsState
from tokenglass.ui.widgets.controls import Button
from tokenglass.ui.widgets.layouts import row

READ_ALL = "Have the model read the files from start to end, in place of a search. It takes longer"


class Switches(QWidget):
    def __init__(self, tools: ToolsState, decoding: DecodingState, draft: Draft) -> None:
        super().__init__()
        self._draft = draft
        self._tools = tools
        self._decoding = decoding
        self.tools = Button("Tools", look="pill", name="Choose the tools of this chat")
        self.json = Button("JSON", look="pill", name="Replies are JSON. Click to turn that off")
        self.read_all = Button("Read all", look="pill", name=READ_ALL)
        for switch in (self.tools, self.json, self.read_all):
            switch.setCheckable(True)
        self.setLayout(row(self.tools, self.json, self.read_all))
        self.read_all.clicked.connect(draft.set_read_all)
        self.tools.clicked.connect(self.choose_tools)
        self.json.clicked.connect(lambda: decoding.set_schema(decoding.schema_text, is_used=False))
        for signal in (tools.changed, decoding.setup_changed, draft.changed):
            signal.connect(self._refresh)  # the draft also changes whenever the chat does
        self._refresh()

    def choose_tools(self) -> None:
        self._refresh()  # a click doesn't switch it
        ToolsDialog(self._tools, self._decoding, self.window()).open()

    def _refresh(self) -> None:
        count = len(self._tools.entries(self._decoding.setup, self._tools.shown_chat_files))
        self.tools.setChecked(bool(count))
        self.tools.setText(count_of(count, "tool") if count else "Tools")
        self.json.setVisible(self._decoding.uses_schema)
        self.json.setChecked(True)
        self.read_all.setVisible(self._draft.has_documents)
        self.read_all.setChecked(self._draft.read_all)
