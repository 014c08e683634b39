"""The top of the right-hand panel: how this chat's tokens are chosen."""

from dataclasses import replace
from functools import partial
from typing import Any

from PySide6.QtCore import QRegularExpression, QSignalBlocker, Qt, QTimer
from PySide6.QtGui import QRegularExpressionValidator
from PySide6.QtWidgets import QLineEdit, QMenu, QPlainTextEdit, QWidget

from tokenglass.chat.presets import Preset, apply_preset, preset_name
from tokenglass.core.settings import EFFORTS, NO_BEAMS
from tokenglass.store.preferences import as_preset
from tokenglass.ui.chat.scales import SAMPLING_ONLY, SCALES
from tokenglass.ui.chat.schema_dialog import SchemaDialog
from tokenglass.ui.state.decoding import DecodingState
from tokenglass.ui.widgets.controls import (
    Button,
    FoldButton,
    Label,
    MenuButton,
    ScrollPane,
    Switch,
    segments,
)
from tokenglass.ui.widgets.layouts import ANY_HEIGHT, column, framed, row
from tokenglass.ui.widgets.menus import add_choice, add_saving
from tokenglass.ui.widgets.slider import SettingSlider

BEAMS_ONLY = ("beams", "length_penalty")
FOLDED = ("frequency_penalty", "presence_penalty", "thinking_budget")
USUAL_BEAMS = 4
MORE = "System prompt, seed and more"


class DecodingPanel(QWidget):
    def __init__(self, state: DecodingState, unfolded: bool) -> None:
        super().__init__()
        self._state = state
        self.preset = MenuButton("pill")
        self.preset_menu = QMenu(self)
        self.preset.setMenu(self.preset_menu)
        self.greedy = Button("Greedy", look="segment", name="Greedy: always the likeliest token")
        self.sample = Button(
            "Sample", look="segment", name="Sample: draw a token by its probability"
        )
        self.beam = Button("Beam", look="segment", name="Beam: search for the likeliest reply")
        self._beams = USUAL_BEAMS
        self.heading = FoldButton("Sampling", "model", unfolded, "Sampling settings of this chat")
        self.sliders = {name: SettingSlider(scale) for name, scale in SCALES.items()}
        self.more = FoldButton(MORE, "quiet", False)
        self.system_prompt = _text_area("System prompt", "How the model should behave", 96)
        self.seed = QLineEdit(placeholderText="Random")
        self.seed.setAccessibleName("Seed")
        self.seed.setValidator(QRegularExpressionValidator(QRegularExpression("[0-9]{0,18}"), self))
        self.stop_text = _text_area("Stop sequences", "One per line", 56)
        prompts = MenuButton("quiet")
        self.prompt_menu = QMenu(self)
        prompts.show_choice("Saved", "Saved system prompts")
        prompts.setMenu(self.prompt_menu)
        self.schema = Button("Answer in JSON…", "brackets-curly", "quiet")
        self.efforts = {
            each: Button(
                each.capitalize() or "Auto", look="segment", name=f"Effort: {each or 'auto'}"
            )
            for each in ("", *EFFORTS)
        }
        self.loop_guard = Switch("Stop a reply that repeats itself")
        self._shows_prompt = False  # even while the rest is folded away
        self._prompt = framed(
            column(row(Label("System prompt"), None, prompts), self.system_prompt, spacing=5)
        )
        self._folded = framed(
            column(
                Label("Seed"),
                self.seed,
                Label("The same seed repeats a sampled reply.", "hint"),
                Label("Stop sequences"),
                self.stop_text,
                Label("A reply ends before any of them. \\n is a line break.", "hint", True),
                *(self.sliders[name] for name in FOLDED),
                Label("Reasoning effort"),
                segments(*self.efforts.values()),
                Label("Only some models take one.", "hint"),
                self.loop_guard.with_label(),
                row(self.schema, None),
                spacing=5,
            )
        )
        content = column(
            segments(self.greedy, self.sample, self.beam),
            *(slider for name, slider in self.sliders.items() if name not in FOLDED),
            self._prompt,
            row(self.more, None),
            self._folded,
            None,
            spacing=8,
            margins=(18, 0, 18, 4),
        )
        self._pane = ScrollPane(content, "Sampling settings")
        self._pane.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._heading_row = framed(row(self.heading, None, self.preset, margins=(8, 10, 18, 8)))
        self._heading_row.setFixedHeight(48)
        self.setLayout(column(self._heading_row, self._pane, spacing=0))
        self._folded.hide()
        self._prompt.hide()
        self._connect()
        self._show_decoding()
        self._show_chat()

    def fit_beside(self, inspector_shown: bool) -> int:
        """Leave room for the inspector, and return the height that shows everything."""
        shown = self.heading.isChecked()
        top = self._heading_row.height()
        for slider in self.sliders.values():
            slider.hint.setVisible(not (inspector_shown or self._shows_prompt))
            slider.updateGeometry()
        self._pane.setVisible(shown)
        self.setMaximumHeight(ANY_HEIGHT if shown else top)
        content = self._pane.widget()
        return top + (content.sizeHint().height() + 12 if content and shown else 0)

    def show_system_prompt(self, always: bool) -> None:
        self._shows_prompt = always
        self._prompt.setVisible(always or self.more.isChecked())
        self.more.set_label("Seed and more" if always else MORE)

    def choose_schema(self) -> None:
        SchemaDialog(self._state, self.window()).open()

    def _connect(self) -> None:
        for name, slider in self.sliders.items():
            slider.changed.connect(partial(self._set, name))
        for button in (self.greedy, self.sample, self.beam):
            button.clicked.connect(self._set_strategy)
        for effort, button in self.efforts.items():
            button.clicked.connect(
                lambda _=False, level=effort: self._set("reasoning_effort", level)
            )
        self.loop_guard.clicked.connect(partial(self._set, "loop_guard"))
        self.schema.clicked.connect(self.choose_schema)
        self.more.toggled.connect(self._unfold)
        self.seed.textEdited.connect(lambda text: self._set("seed", int(text) if text else None))
        self.stop_text.textChanged.connect(self._set_stop_text)
        self.system_prompt.textChanged.connect(self._set_system_prompt)
        self._state.changed.connect(self._show_decoding)
        self._state.model_changed.connect(self._show_decoding)
        self.preset_menu.aboutToShow.connect(self._list_presets)
        self.prompt_menu.aboutToShow.connect(self._list_prompts)
        self._state.chat_changed.connect(self._show_chat)

    def _set(self, name: str, value: Any) -> None:
        if getattr(self._state.value, name) != value:
            self._state.set(replace(self._state.value, **{name: value}))

    def _set_strategy(self) -> None:
        decoding = self._state.value
        searches = self.beam.isChecked()
        greedy = decoding.greedy if searches else self.greedy.isChecked()
        beams = self._beams if searches else 1
        self._state.set(replace(decoding, greedy=greedy, beams=beams))

    def _set_stop_text(self) -> None:
        self._set("stop", self._typed_stops())

    def _typed_stops(self) -> tuple[str, ...]:
        lines = self.stop_text.toPlainText().split("\n")
        return tuple(line.replace("\\n", "\n") for line in lines if line)

    def _set_system_prompt(self) -> None:
        self._state.set_system_prompt(self.system_prompt.toPlainText())

    def _choose_preset(self, preset: Preset) -> None:
        self._state.set(apply_preset(self._state.value, preset))

    def _unfold(self, shown: bool) -> None:
        self._folded.setVisible(shown)
        self.show_system_prompt(self._shows_prompt)
        if shown:
            self.system_prompt.setFocus()
            QTimer.singleShot(20, self, self._scroll_to_folded)

    def _scroll_to_folded(self) -> None:
        self._pane.ensureWidgetVisible(self._folded)
        self._pane.ensureWidgetVisible(self._prompt, 0, 0)  # its top, if it doesn't all fit

    def _list_presets(self) -> None:
        menu = self.preset_menu
        saved = self._state.saved_presets
        menu.clear()
        for name, preset in self._state.presets.items():
            title = name if preset else f"{name} (it suggests none)"
            add_choice(menu, title, partial(self._choose_preset, preset), bool(preset))
        add_saving(menu, saved, as_preset(self._state.value), self._show_decoding)

    def _list_prompts(self) -> None:
        menu = self.prompt_menu
        saved = self._state.saved_system_prompts
        menu.clear()
        for name, text in saved.items():
            add_choice(menu, name, partial(self.system_prompt.setPlainText, text))
        add_saving(menu, saved, self._state.system_prompt, self._show_chat)

    def _show_decoding(self) -> None:
        decoding = self._state.value
        model = self._state.model
        name = preset_name(decoding, self._state.presets)
        self.preset.show_choice(name if len(name) < 20 else f"{name[:18]}…", f"Preset: {name}")
        is_remote, lacks = (model.is_server, model.lacks) if model else (False, ())
        self.beam.setEnabled(not is_remote)
        self.beam.setToolTip(NO_BEAMS if is_remote else "")
        if (int(self.seed.text()) if self.seed.text() else None) != decoding.seed:
            self.seed.setText("" if decoding.seed is None else str(decoding.seed))
        if self._typed_stops() != decoding.stop:
            with QSignalBlocker(self.stop_text):
                self.stop_text.setPlainText(
                    "\n".join(s.replace("\n", "\\n") for s in decoding.stop)
                )
        self.seed.setEnabled("seed" not in lacks)
        searches = decoding.beams > 1 and not is_remote
        self._beams = decoding.beams if searches else self._beams
        (self.beam if searches else self.greedy if decoding.greedy else self.sample).setChecked(
            True
        )
        self.efforts[decoding.reasoning_effort].setChecked(True)
        self.loop_guard.setChecked(decoding.loop_guard)
        for setting, slider in self.sliders.items():
            slider.show_value(getattr(decoding, setting))
            unused = "This server doesn't take it." if setting in lacks else ""
            if decoding.greedy and setting in SAMPLING_ONLY:
                unused = "Greedy always takes the likeliest token."
            slider.setEnabled(not unused)
            slider.setToolTip(unused or SCALES[setting].explanation)
            slider.setVisible(setting not in (SAMPLING_ONLY if searches else BEAMS_ONLY))

    def _show_chat(self) -> None:
        text = self._state.system_prompt
        if text != self.system_prompt.toPlainText():
            with QSignalBlocker(self.system_prompt):
                self.system_prompt.setPlainText(text)


def _text_area(name: str, placeholder: str, height: int) -> QPlainTextEdit:
    area = QPlainTextEdit(placeholderText=placeholder, tabChangesFocus=True)
    area.setAccessibleName(name)
    area.setFixedHeight(height)
    return area
