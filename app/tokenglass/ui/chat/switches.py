"""The switches for tools, JSON and reading, beside the message box. Each shows if it applies."""

from PySide6.QtWidgets import QWidget

from tokenglass.core.units import count_of
from tokenglass.ui.state.decoding import DecodingState
from tokenglass.ui.state.draft import Draft
from tokenglass.ui.state.tools import ToolsState
from tokenglass.ui.widgets.controls import Button, set_plain_tooltip
from tokenglass.ui.widgets.layouts import row

READ_ALL = "Have the model read the files from start to end, in place of a search. It takes longer"
UNTRAINED = "This model's template doesn't know tools, so it will rarely call one."


class Switches(QWidget):
    def __init__(self, tools: ToolsState, decoding: DecodingState, draft: Draft) -> None:
        super().__init__()
        self._draft = draft
        self._tools = tools
        self._decoding = decoding
        self.tools = Button("Tools", look="pill", name="Let the model call tools in this chat")
        self.json = Button("JSON", look="pill", name="Replies are JSON. Click to turn that off")
        self.read_all = Button("Read all", look="pill", name=READ_ALL)
        for switch in (self.tools, self.json, self.read_all):
            switch.setCheckable(True)
        self.setLayout(row(self.tools, self.json, self.read_all))
        self.read_all.clicked.connect(draft.set_read_all)
        self.tools.clicked.connect(self._use_tools)
        self.json.clicked.connect(lambda: decoding.set_schema(decoding.schema_text, is_used=False))
        for signal in (
            tools.changed,
            decoding.setup_changed,
            decoding.model_changed,
            draft.changed,
        ):
            signal.connect(self._refresh)
        self._refresh()

    def _use_tools(self, is_on: bool) -> None:
        self._decoding.set_use_tools(is_on)
        if is_on and not self._tools.are_on:
            self._tools.set_on(True)

    def _refresh(self) -> None:
        self.tools.setVisible(self._tools.are_set_up)
        setup = self._decoding.setup
        self.tools.setChecked(self._tools.are_on and setup.use_tools)
        model = self._decoding.model
        about = self.tools.accessibleName()
        if self.tools.isChecked():
            about = f"The model is offered {count_of(len(self._tools.entries(setup)), 'tool')}."
            about += f"\n{UNTRAINED}" if model and not model.knows_tools else ""
        set_plain_tooltip(self.tools, about)
        self.json.setVisible(self._decoding.uses_schema)
        self.json.setChecked(True)
        self.read_all.setVisible(self._draft.has_documents)
        self.read_all.setChecked(self._draft.read_all)
