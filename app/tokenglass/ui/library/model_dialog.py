"""Loads any model, with its options."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import (
    QFormLayout,
    QLineEdit,
    QSpinBox,
    QWidget,
)

from tokenglass.core.errors import TokenglassError
from tokenglass.core.kv import KV_FORMATS
from tokenglass.core.settings import DEVICES, DTYPES, RUNNERS, WEIGHTS, ModelOptions
from tokenglass.ui.widgets.controls import Button, Choice, set_plain_tooltip
from tokenglass.ui.widgets.dialogs import FormDialog
from tokenglass.ui.widgets.files import choose_files, choose_folder
from tokenglass.ui.widgets.layouts import row

MOST_CONTEXT = 10_000_000
ABOUT = (
    "A Hugging Face id, which is downloaded once, a folder or a GGUF file. "
    "The options are remembered for each model."
)
MEANINGS = {
    "Device": "Where it runs: the processor, any GPU (vulkan), NVIDIA's (cuda) or Apple's (mps).",
    "Runner": (
        "The code that runs it. cpu and gpu are the fast ones. transformers runs any model, but "
        "more slowly. llama.cpp hands a GGUF file to that program's server."
    ),
    "Quantisation": "Fewer bits a weight take less memory and run faster, at some cost in quality.",
    "Precision of original weights": "It matters only without quantisation.",
    "KV cache compression": "Fewer bits let a longer chat fit in memory.",
    "Draft model": (
        "A small model of the same family that guesses ahead, so that replies come sooner. "
        "auto finds one, and none does without."
    ),
    "Context length": "The most tokens that the model can see at once.",
    "CPU threads": "How many of the processor's cores it uses.",
}


def _optional_number(name: str, value: int | None, most: int) -> QSpinBox:
    box = QSpinBox(maximum=most)
    box.setSpecialValueText("auto")
    box.setAccessibleName(name)
    box.setButtonSymbols(QSpinBox.ButtonSymbols.NoButtons)
    box.setMinimumHeight(28)
    box.setValue(min(value or 0, most))
    return box


class ModelDialog(FormDialog):
    chosen = Signal(object)

    def __init__(self, current: ModelOptions | None, parent: QWidget) -> None:
        super().__init__("Load a model", ABOUT, "Load", parent)
        shown = current or ModelOptions(model="owner/name")
        self.name = QLineEdit(current.model if current else "", placeholderText="owner/name")
        self.name.setAccessibleName("Hugging Face id, folder or GGUF file")
        self.name.selectAll()
        browse = Button("Folder…", "folder-open")
        browse_file = Button("GGUF…", "file")
        self.device = Choice("Device", [*dict.fromkeys((*DEVICES, shown.device))], shown.device)
        self.runner = Choice("Runner", RUNNERS, shown.runner)
        self.weights = Choice("Quantisation", WEIGHTS, shown.weights)
        self.dtype = Choice("Precision of original weights", DTYPES, shown.dtype)
        self.kv = Choice("KV cache compression", KV_FORMATS, shown.kv)
        self.draft = QLineEdit(shown.draft, placeholderText="auto")
        self.draft.setAccessibleName("Draft model")
        self.context = _optional_number("Context length", shown.context, MOST_CONTEXT)
        self.threads = _optional_number("CPU threads", shown.threads, 1024)
        form = QFormLayout()
        form.setVerticalSpacing(4)
        for control in (
            self.device,
            self.runner,
            self.weights,
            self.dtype,
            self.kv,
            self.draft,
            self.context,
            self.threads,
        ):
            form.addRow(control.accessibleName(), control)
            set_plain_tooltip(control, MEANINGS[control.accessibleName()])
        self.lay_out(row(self.name, browse, browse_file), form, size=(580, 510))
        self.name.setFocus()

        browse.clicked.connect(self._browse)
        browse_file.clicked.connect(self._browse_file)
        self.confirm.clicked.connect(self._finish)

    def _browse(self) -> None:
        if folder := choose_folder(self, "A model's folder"):
            self.name.setText(str(folder))

    def _browse_file(self) -> None:
        for file in choose_files(self, "A model", "GGUF (*.gguf)", many=False):
            self.name.setText(str(file))

    def _finish(self) -> None:
        try:
            options = ModelOptions(
                model=self.name.text().strip(),
                device=self.device.currentText(),
                runner=self.runner.currentText(),
                weights=self.weights.currentText(),
                dtype=self.dtype.currentText(),
                kv=self.kv.currentText(),
                draft=self.draft.text().strip() or "auto",
                context=self.context.value() or None,
                threads=self.threads.value() or None,
            )
        except TokenglassError as error:
            self.show_problem(str(error))
        else:
            self.chosen.emit(options)
            self.accept()
