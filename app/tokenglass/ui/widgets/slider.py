"""A slider with a number box and a line of explanation."""

from dataclasses import dataclass

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QDoubleSpinBox, QSlider, QWidget

from tokenglass.ui.widgets.controls import ElidedLabel, Label, ignore_passing_wheel
from tokenglass.ui.widgets.layouts import column, row


@dataclass(frozen=True)
class Scale:
    title: str
    explanation: str
    low: float
    high: float
    step: float
    most: float  # that can be typed; the slider covers the useful range
    zero_is_off: bool = False
    least: float | None = None  # that can be typed, if that is not the first step
    off_value: int = 0  # that the setting has while the slider is at 0

    @property
    def whole(self) -> bool:
        return self.step >= 1


class SettingSlider(QWidget):
    changed = Signal(object)

    def __init__(self, scale: Scale) -> None:
        super().__init__()
        self._scale = scale
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setRange(round(scale.low / scale.step), round(scale.high / scale.step))
        self.box = QDoubleSpinBox()
        self.box.setDecimals(0 if scale.whole else 2)
        self.box.setRange(
            min(scale.low, scale.step, 1) if scale.least is None else scale.least, scale.most
        )
        self.box.setSingleStep(scale.step)
        self.box.setSpecialValueText("off" if scale.zero_is_off else "")
        self.box.setButtonSymbols(QDoubleSpinBox.ButtonSymbols.NoButtons)
        self.box.setAlignment(Qt.AlignmentFlag.AlignRight)
        self.box.setKeyboardTracking(False)  # "1" on the way to "1000" must not end a reply
        self.box.setFixedWidth(60)
        for control, name in ((self.slider, scale.title), (self.box, f"{scale.title} value")):
            control.setAccessibleName(name)
            control.setAccessibleDescription(scale.explanation)
            ignore_passing_wheel(control)
        heading = row(Label(scale.title), None, self.box)
        self.hint = ElidedLabel(scale.explanation, "hint")
        self.setLayout(column(heading, self.slider, self.hint, spacing=1))
        self.slider.valueChanged.connect(lambda position: self._choose(position * scale.step))
        self.box.valueChanged.connect(self._choose)

    def show_value(self, value: float) -> None:
        with QSignalBlocker(self.slider), QSignalBlocker(self.box):
            self.box.setValue(0 if value == self._scale.off_value else value)
            self.slider.setValue(round(self.box.value() / self._scale.step))

    def _choose(self, value: float) -> None:
        value = value or self._scale.off_value
        self.changed.emit(round(value) if self._scale.whole else round(value, 2))
