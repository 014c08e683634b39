"""Chooses a model and sampling settings, for a project or for one reply."""

from dataclasses import replace
from functools import partial
from typing import Any

from PySide6.QtWidgets import QGridLayout, QWidget

from tokenglass.chat.presets import Preset, apply_preset, preset_name
from tokenglass.core.endpoints import host_of
from tokenglass.core.settings import Decoding, ModelRef
from tokenglass.ui.chat.scales import SAMPLING_ONLY, SCALES
from tokenglass.ui.widgets.controls import Choice, form
from tokenglass.ui.widgets.layouts import column
from tokenglass.ui.widgets.slider import SettingSlider

SETTINGS = (*SAMPLING_ONLY, "repetition_penalty", "max_tokens")
CUSTOM = "Custom"


class SetupForm(QWidget):
    def __init__(
        self,
        models: dict[str, ModelRef | None],
        model: ModelRef | None,
        presets: dict[str, Preset],
        decoding: Decoding,
    ) -> None:
        super().__init__()
        if model not in models.values():
            models = models | labelled([model] if model else [])
        self._models = list(models.values())
        self._presets = {name: preset for name, preset in presets.items() if preset}
        self.decoding = decoding
        self.model_choice = Choice("Model", models)
        self.model_choice.setCurrentIndex(self._models.index(model) if model else 0)
        self.preset = Choice("Preset", dict.fromkeys([*self._presets, CUSTOM]))
        self.sliders = {name: SettingSlider(SCALES[name]) for name in SETTINGS}
        grid = QGridLayout()
        grid.setHorizontalSpacing(20)
        for place, (name, slider) in enumerate(self.sliders.items()):
            slider.hint.hide()
            slider.setToolTip(SCALES[name].explanation)
            slider.changed.connect(partial(self._set, name))
            grid.addWidget(slider, *divmod(place, 2))
        self.setLayout(column(form(self.model_choice, self.preset), grid, spacing=10))
        self.preset.textActivated.connect(self._choose_preset)
        self._show()

    @property
    def model(self) -> ModelRef | None:
        return self._models[self.model_choice.currentIndex()]

    def _choose_preset(self, name: str) -> None:
        if name in self._presets:
            self.decoding = apply_preset(self.decoding, self._presets[name])
        self._show()

    def _set(self, name: str, value: Any) -> None:
        self.decoding = replace(self.decoding, **{name: value})
        if name in SAMPLING_ONLY:  # or it would change nothing
            self.decoding = replace(self.decoding, greedy=False, beams=1)
        self._show()

    def _show(self) -> None:
        self.preset.setCurrentText(preset_name(self.decoding, self._presets))
        for name, slider in self.sliders.items():
            slider.show_value(getattr(self.decoding, name))
        if self.decoding.greedy:
            self.sliders["temperature"].show_value(0)


def labelled(refs: list[ModelRef]) -> dict[str, ModelRef | None]:
    """Name models for a list. Two of one name are given in full."""
    names = [ref.name for ref in refs]
    return {
        (ref.name if names.count(ref.name) == 1 else ref.model)
        + (f" · remote, {host_of(ref.endpoint)}" if ref.endpoint else ""): ref
        for ref in refs
    }
