"""Makes or edits a project."""

from dataclasses import replace
from pathlib import Path

from PySide6.QtWidgets import QLineEdit, QPlainTextEdit, QWidget

from tokenglass.core.errors import TokenglassError
from tokenglass.core.events import LoadProgress
from tokenglass.core.textfiles import well_formed
from tokenglass.store.records import NAME_LENGTH, Assistant, short_name
from tokenglass.ui.chat.attachments import list_outcome
from tokenglass.ui.chat.link_list import LinkList
from tokenglass.ui.chat.setup_form import SetupForm, labelled
from tokenglass.ui.chat.tool_chooser import ToolChooser
from tokenglass.ui.state.assistants import Assistants
from tokenglass.ui.state.attaching import Outcome
from tokenglass.ui.state.decoding import DecodingState
from tokenglass.ui.state.library import Library
from tokenglass.ui.state.tools import ANY_FILES, ToolsState
from tokenglass.ui.widgets.controls import Button, Label, say
from tokenglass.ui.widgets.dialogs import FormDialog
from tokenglass.ui.widgets.files import choose_files, choose_folder
from tokenglass.ui.widgets.layouts import row

ABOUT = (
    "Every chat in its folder gets the instructions, and can ask about the files as they are at "
    "that moment. The model, the settings and the tools are for new chats."
)


class AssistantDialog(FormDialog):
    def __init__(
        self,
        assistant: Assistant,
        assistants: Assistants,
        decoding: DecodingState,
        library: Library,
        tools: ToolsState,
        parent: QWidget,
    ) -> None:
        super().__init__("Edit project" if assistant.name else "New project", ABOUT, "Save", parent)
        self._assistant = assistant
        self._assistants = assistants
        setup = assistant.setup
        self.name = QLineEdit(assistant.name, placeholderText="Name", maxLength=NAME_LENGTH)
        self.name.setAccessibleName("Name")
        self.system_prompt = QPlainTextEdit(assistant.system_prompt, tabChangesFocus=True)
        self.system_prompt.setPlaceholderText("Instructions: how the model should behave")
        self.system_prompt.setAccessibleName("Instructions")
        self.system_prompt.setFixedHeight(84)
        models = {"Whichever is loaded": None} | labelled(library.choices())
        self.form = SetupForm(
            models, setup.model, decoding.presets, setup.decoding or decoding.of_new_chats
        )
        self.files = LinkList(assistant.attachments, setup.links)
        self.note = Label(look="small", wrap=True)
        self.note.hide()
        self._is_closed = False
        add_files = Button("Link files…", "paperclip", "quiet")
        add_folder = Button("Link a folder…", "folder-plus", "quiet")
        self.tools = ToolChooser(tools, setup, ANY_FILES)
        self.lay_out(
            self.name,
            self.system_prompt,
            row(Label("Files", "section"), None, add_files, add_folder),
            self.files,
            self.note,
            Label("Tools", "section"),
            self.tools,
            self.form,
            size=(600, 660),
        )
        self.name.setFocus()
        add_files.clicked.connect(self._choose_files)
        add_folder.clicked.connect(self._choose_folder)
        self.confirm.clicked.connect(self._save)

    def add_files(self, paths: list[Path]) -> None:
        self.confirm.set_face("Reading…")
        self.confirm.setEnabled(False)
        reading = self._assistants.read_files(paths, self._take_files, self._show_progress)
        self.finished.connect(reading.set)

    def done(self, result: int) -> None:
        self._is_closed = True  # a reading may still report, after the widgets are deleted
        super().done(result)

    def _show_progress(self, progress: LoadProgress) -> None:
        if not self._is_closed:
            say(self.note, str(progress))

    def _choose_files(self) -> None:
        if files := choose_files(self, "Link files"):
            self.add_files(files)

    def _choose_folder(self) -> None:
        if folder := choose_folder(self, "Link a folder"):
            self.add_files([folder])

    def _take_files(self, outcome: Outcome) -> None:
        if self._is_closed:
            return
        self.files.add(outcome.attachments)
        self.show_problem(Outcome(problems=outcome.problems).summary)
        say(self.note, Outcome(remarks=outcome.remarks).summary)
        if outcome.is_long:
            list_outcome(outcome, self)
        self.confirm.set_face("Save")
        self.confirm.setEnabled(True)

    def _save(self) -> None:
        setup = self._assistant.setup.changed(model=self.form.model, decoding=self.form.decoding)
        setup = setup.changed(links=tuple(self.files.links), **self.tools.choice)
        edited = replace(
            self._assistant,
            name=short_name(self.name.text()),
            system_prompt=well_formed(self.system_prompt.toPlainText()),
            setup=setup,
            attachments=tuple(self.files.attachments),
        )
        try:
            self._assistants.save(edited)
        except TokenglassError as error:
            self.show_problem(str(error))
        else:
            self.accept()
