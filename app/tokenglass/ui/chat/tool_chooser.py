"""Chooses the tools of a chat or a project, by server and by tool, and shows what they cost."""

from PySide6.QtWidgets import QWidget

from tokenglass.core.units import count_of
from tokenglass.store.setups import Setup
from tokenglass.tools.project_files import ProjectFiles
from tokenglass.tools.source import ToolSource, estimated_tokens
from tokenglass.tools.toolbox import Entry, entries_of
from tokenglass.ui.state.decoding import DecodingState
from tokenglass.ui.state.tools import ToolsState
from tokenglass.ui.widgets.controls import ElidedLabel, FoldButton, Label, Switch
from tokenglass.ui.widgets.dialogs import FormDialog
from tokenglass.ui.widgets.layouts import column, framed, row

ABOUT = (
    "The model reads about every tool that is on, which takes time and room. Small models do best "
    "with few. Add servers and web search on the Tools page."
)
UNTRAINED = " This model wasn't taught to use tools, so it will rarely call one."
STATES = {"off": "Off", "starting": "Starting…", "failed": "Failed"}


class ToolChooser(QWidget):
    def __init__(self, tools: ToolsState, setup: Setup, files: ProjectFiles | None) -> None:
        super().__init__()
        self._setup = setup
        self.sources: dict[str, Switch] = {}  # by name
        self.tools: dict[str, Switch] = {}  # by choice key
        self._entries: list[Entry] = []
        self.total = Label(look="small")
        lines = column(spacing=6)
        for source in tools.sources(files):
            lines.addWidget(self._source_rows(source))
        lines.addWidget(self.total)
        self.setLayout(lines)
        self._add_up()

    @property
    def choice(self) -> dict[str, tuple[str, ...]]:
        """The changes to a Setup. What was chosen of a server that is away stays chosen."""
        on = [name for name, switch in self.sources.items() if switch.isChecked()]
        off = [key for key, switch in self.tools.items() if not switch.isChecked()]
        on += [name for name in self._setup.tool_sources if name not in self.sources]
        off += [key for key in self._setup.tools_off if key not in self.tools]
        return {"tool_sources": tuple(on), "tools_off": tuple(off)}

    def _source_rows(self, source: ToolSource) -> QWidget:
        entries = list(entries_of([source]).values())
        self._entries += entries
        whole = self.sources[source.name] = self._switch(source.name)
        whole.setChecked(source.name in self._setup.tool_sources)
        inside = column(spacing=4, margins=(46, 0, 0, 4))
        for entry in entries:
            switch = self.tools[entry.choice_key] = self._switch(entry.own_name)
            switch.setChecked(entry.choice_key not in self._setup.tools_off)
            inside.addLayout(
                row(switch, ElidedLabel(entry.own_name, "plain"), None, _cost([entry]))
            )
        folded = framed(inside)
        folded.hide()
        folded.setEnabled(whole.isChecked())
        whole.toggled.connect(folded.setEnabled)
        fold = FoldButton(count_of(len(entries), "tool"), "quiet", False, f"{source.name}'s tools")
        fold.toggled.connect(folded.setVisible)
        about = _cost(entries) if entries else Label(STATES.get(source.state, ""), "small")
        parts = whole, ElidedLabel(source.name, "plain"), *[fold] * (len(entries) > 1), None, about
        return framed(column(row(*parts), folded, spacing=2))

    def _switch(self, name: str) -> Switch:
        switch = Switch(f"Use {name}")
        switch.clicked.connect(self._add_up)
        return switch

    def _add_up(self) -> None:
        chosen = [
            each
            for each in self._entries
            if self.sources[each.source.name].isChecked()
            and self.tools[each.choice_key].isChecked()
        ]
        total = f"{count_of(len(chosen), 'tool')} on: about {_tokens(chosen):,} tokens in all."
        self.total.setText(total if chosen else "No tool is on.")


class ToolsDialog(FormDialog):
    def __init__(self, tools: ToolsState, decoding: DecodingState, parent: QWidget) -> None:
        is_untrained = decoding.model and not decoding.model.knows_tools
        super().__init__(
            "Tools for this chat", ABOUT + UNTRAINED * bool(is_untrained), "Save", parent
        )
        self.chooser = ToolChooser(tools, decoding.setup, tools.shown_chat_files)
        self.lay_out(self.chooser, size=(500, 420))
        self.confirm.clicked.connect(self.accept)
        self.accepted.connect(lambda: decoding.choose_tools(self.chooser.choice))


def _tokens(entries: list[Entry]) -> int:
    return sum(estimated_tokens(each.tool) for each in entries)


def _cost(entries: list[Entry]) -> Label:
    return Label(f"about {_tokens(entries):,} tokens", "small")
