"""Colours, fonts and icons, in light and dark."""

from functools import cache
from string import Template

import qtawesome
from PySide6.QtCore import QObject, QSize, Qt
from PySide6.QtGui import QColor, QFont, QFontDatabase, QIcon, QPalette, QPixmap
from PySide6.QtWidgets import QApplication

from tokenglass.core.assets import asset, asset_json

MONO_FAMILIES = ["JetBrains Mono", "monospace"]
Role = QPalette.ColorRole
PALETTE = {
    "page": (Role.Window, Role.Base),
    "raised": (Role.Button, Role.ToolTipBase),
    "text": (Role.WindowText, Role.Text, Role.ButtonText, Role.HighlightedText, Role.ToolTipText),
    "muted": (Role.PlaceholderText,),
    "selection": (Role.Highlight,),
    "accent": (Role.Link, Role.Accent),
}


@cache
def schemes() -> dict[str, dict[str, str]]:
    return dict(asset_json("theme.json"))


def colour(name: str) -> QColor:
    dark = QApplication.palette().window().color().lightness() < 128
    return QColor(schemes()["dark" if dark else "light"][name])


def tinted(name: str, opacity: int) -> QColor:
    """Return a colour to put behind text. The opacity is out of 255."""
    tint = colour(name)
    tint.setAlpha(opacity)
    return tint


def zoomed(pixels: int) -> int:
    """Scale a size by the zoom of the chat's text."""
    application = QApplication.instance()
    return round(pixels * int((application and application.property("zoom")) or 100) / 100)


def icon(name: str, tint: str = "muted") -> QIcon:
    return _icon(name, colour(tint).name(), colour("faint").name())


@cache
def _icon(name: str, usual: str, disabled: str) -> QIcon:
    """Drawn once: QtAwesome's own icons paint themselves in Python every time."""
    source = qtawesome.icon(f"ph.{name}", color=usual, color_disabled=disabled)
    drawn = QIcon()
    sharpness = max(screen.devicePixelRatio() for screen in QApplication.screens())
    for mode in (QIcon.Mode.Normal, QIcon.Mode.Disabled):
        for ratio in {1.0, sharpness}:
            drawn.addPixmap(source.pixmap(QSize(16, 16), ratio, mode), mode)
    return drawn


def app_icon() -> QIcon:
    picture = QPixmap()
    picture.loadFromData(asset("icon.svg").read_bytes())
    return QIcon(picture)


@cache
def install_fonts() -> None:
    for file in asset("fonts").iterdir():
        if file.name.endswith(("otf", "ttf")):
            QFontDatabase.addApplicationFontFromData(file.read_bytes())
    font = QFont("Inter")
    font.setPixelSize(14)
    font.setHintingPreference(QFont.HintingPreference.PreferVerticalHinting)
    QApplication.setStyle("Fusion")
    QApplication.setFont(font)


class Theme(QObject):
    """Styles the application, and follows the system unless told otherwise."""

    def __init__(self, choice: str, zoom: int, parent: QObject) -> None:
        super().__init__(parent)
        install_fonts()
        self.choose(choice, zoom)
        QApplication.styleHints().colorSchemeChanged.connect(self._follow_system)

    def choose(self, choice: str, zoom: int) -> None:
        self._choice = choice
        self._zoom = zoom
        self._follow_system(QApplication.styleHints().colorScheme())

    def _follow_system(self, system: Qt.ColorScheme) -> None:
        followed = "dark" if system == Qt.ColorScheme.Dark else "light"
        colours = schemes()[followed if self._choice == "system" else self._choice]
        palette = QPalette(QColor(colours["raised"]), QColor(colours["page"]))
        for name, roles in PALETTE.items():
            for role in roles:
                palette.setColor(role, QColor(colours[name]))
        application = QApplication.instance()
        assert isinstance(application, QApplication)
        application.setPalette(palette)
        application.setProperty("zoom", self._zoom)
        sizes = {"chat_size": f"{zoomed(15)}px", "reasoning_size": f"{zoomed(13)}px"}
        application.setStyleSheet(
            Template(asset("style.qss").read_text("utf-8")).substitute(colours | sizes)
        )
        # On Windows, a new style brings back the system's own fonts for lists and menus.
        application.setFont(application.font())
