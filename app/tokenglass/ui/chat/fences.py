"""Shows the fenced blocks of a typed message as code. Its text stays as it was typed."""

import re

from PySide6.QtGui import QSyntaxHighlighter, QTextCharFormat

from tokenglass.ui.widgets.theme import MONO_FAMILIES, colour, zoomed

FENCE = re.compile(r" {0,3}(`{3,})([^`]*)")


class Fences(QSyntaxHighlighter):
    """A line's state is the length of the fence that is open after it."""

    def highlightBlock(self, text: str) -> None:
        opened = max(self.previousBlockState(), 0)
        fence = FENCE.fullmatch(text)
        if fence and opened and (len(fence[1]) < opened or fence[2].strip()):
            fence = None
        self.setCurrentBlockState((0 if opened else len(fence[1])) if fence else opened)
        if fence or opened:
            code = QTextCharFormat()
            code.setFontFamilies(MONO_FAMILIES)
            code.setProperty(QTextCharFormat.Property.FontPixelSize, zoomed(13))
            if fence:
                code.setForeground(colour("faint"))
            self.setFormat(0, self.currentBlock().length(), code)
