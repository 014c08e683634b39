"""The fonts, margins and direction of a message's lines."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QFont, QTextBlockFormat, QTextCharFormat, QTextFormat, QTextOption

from tokenglass.markdown.units import Line, Run, Unit, is_code
from tokenglass.ui.widgets.direction import starts_right_to_left
from tokenglass.ui.widgets.theme import MONO_FAMILIES, colour, zoomed

INDENT = 28
QUOTE_INDENT = 16
CARD_PADDING = 12
DIGIT_WIDTH = 9
MONO_WIDTH = 0.6  # of a character, as a share of the font's size
DEEPEST_HANGING = 24  # characters
HEADING_SIZES = {1: 21, 2: 18, 3: 16}


def is_right_to_left(unit: Unit) -> bool:
    return not is_code(unit) and starts_right_to_left(unit.text)


def left_edge(unit: Unit) -> int:
    return unit.indent * INDENT + (unit.quotes * QUOTE_INDENT if isinstance(unit, Line) else 0)


def gap_above(unit: Unit, above: Unit | None) -> int:
    if isinstance(unit, Line) and unit.kind == "code":
        return 8 if isinstance(above, Line) and above.kind == "code_title" else 0
    padding = sum(CARD_PADDING for each in (above, unit) if is_code(each))
    if above is None or (isinstance(unit, Line) and unit.continues):
        return padding
    if isinstance(unit, Line) and unit.kind == "heading":
        return padding + 16
    return padding + (4 if unit.indent and above.indent and not padding else 10)


def block_format(line: Line, above: Unit | None) -> QTextBlockFormat:
    block = QTextBlockFormat()
    padding = CARD_PADDING + 2 if is_code(line) else 0
    block.setTopMargin(gap_above(line, above))
    margins = [left_edge(line) + padding, padding]
    if is_right_to_left(line):
        block.setLayoutDirection(Qt.LayoutDirection.RightToLeft)
        margins.reverse()
    else:
        block.setLayoutDirection(Qt.LayoutDirection.LeftToRight)
    if line.kind == "code":  # where it wraps, it goes on under its own indent
        text = line.text.expandtabs(4)
        hanging = (
            (min(len(text) - len(text.lstrip()), DEEPEST_HANGING) + 2) * zoomed(13) * MONO_WIDTH
        )
        margins[0] += round(hanging)
        block.setTextIndent(-round(hanging))
    block.setLeftMargin(margins[0])
    block.setRightMargin(margins[1])
    block.setLineHeight(
        2 if padding else 4, QTextBlockFormat.LineHeightTypes.LineDistanceHeight.value
    )
    if line.kind == "formula" and not line.marker:
        block.setAlignment(Qt.AlignmentFlag.AlignHCenter)
    if line.marker:
        block.setTextIndent(-INDENT)
        width = max(INDENT, zoomed(DIGIT_WIDTH) * (len(line.marker) - 1) + 10)
        tabs = QTextOption.TabType.RightTab, QTextOption.TabType.LeftTab
        block.setTabPositions([*map(QTextOption.Tab, (width - 7, width), tabs)])
    return block


def char_format(run: Run, line: Line) -> QTextCharFormat:
    style = QTextCharFormat()
    size = {"code": 13, "code_title": 12}.get(line.kind) or HEADING_SIZES.get(line.level)
    if line.kind == "code" or "code" in run.styles:
        style.setFontFamilies(MONO_FAMILIES)
        style.setFontFeatures({QFont.Tag("calt"): 0})  # code is shown as typed: no ligatures
    if "code" in run.styles:
        size = size or 13
        style.setBackground(colour("raised"))
    if size:
        style.setProperty(QTextFormat.Property.FontPixelSize, zoomed(size))
    if line.kind == "heading" or "strong" in run.styles:
        style.setFontWeight(QFont.Weight.DemiBold)
    style.setFontItalic("em" in run.styles)
    style.setFontStrikeOut("s" in run.styles)
    style.setFontUnderline(bool(run.link))
    if run.link or run.colour:
        style.setForeground(colour(run.colour or "accent"))
    return style
