"""Chats as a PDF. Qt lays out the same HTML that the web page has."""

from collections.abc import Iterable, Iterator

from PySide6.QtCore import QBuffer, QEventLoop, QLocale, QMarginsF, QRectF, QSizeF
from PySide6.QtGui import (
    QFont,
    QPageLayout,
    QPageSize,
    QPainter,
    QPdfWriter,
    QTextCharFormat,
    QTextCursor,
    QTextDocument,
    QTextOption,
)
from PySide6.QtWidgets import QApplication

from tokenglass.store.records import Chat
from tokenglass.ui.sharing.page import STYLE, chat_html
from tokenglass.ui.widgets.theme import install_fonts

DOTS_PER_INCH = 96  # as in CSS
MARGIN_MM = 18
MOST_COLUMNS = 6  # of a table, side by side; more would break their words


def start_without_window() -> None:
    """Qt needs an application for its fonts."""
    if not QApplication.instance():
        QApplication(["tokenglass", "-platform", "offscreen"])
    install_fonts()


def as_pdf(chats: Iterable[Chat]) -> Iterator[bytes]:
    """Yield nothing after each page, so that it can be cancelled, and the file at the end."""
    _loop = QEventLoop()  # gives this thread the timers that a text's layout starts
    buffer = QBuffer()
    buffer.open(QBuffer.OpenModeFlag.WriteOnly)
    writer = _writer(buffer)
    size = QSizeF(writer.width(), writer.height())
    pages = 0
    with QPainter(writer) as painter:
        for chat in chats:
            if not pages:
                writer.setTitle(chat.title)
            document = _laid_out("".join(chat_html(chat, MOST_COLUMNS)), size)
            for page in range(document.pageCount()):
                if pages:
                    writer.newPage()
                pages += 1
                _print(document, page, painter)
                yield b""
    yield bytes(buffer.data().data())


def _writer(buffer: QBuffer) -> QPdfWriter:
    is_american = QLocale.system().territory() in (
        QLocale.Country.UnitedStates,
        QLocale.Country.Canada,
    )
    writer = QPdfWriter(buffer)
    writer.setCreator("Tokenglass")
    writer.setResolution(DOTS_PER_INCH)
    writer.setPageSize(QPageSize.PageSizeId.Letter if is_american else QPageSize.PageSizeId.A4)
    writer.setPageMargins(QMarginsF(*[MARGIN_MM] * 4), QPageLayout.Unit.Millimeter)
    return writer


def _laid_out(html: str, size: QSizeF) -> QTextDocument:
    document = QTextDocument()
    option = QTextOption()
    option.setWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
    option.setTabStopDistance(32)
    option.setUseDesignMetrics(True)
    document.setDefaultTextOption(option)
    document.setDefaultStyleSheet(STYLE)
    document.setDocumentMargin(0)
    document.setHtml(f"<body>{html}</body>")
    plain = QTextCharFormat()  # text that is copied from a PDF would lose the joined characters
    plain.setFontFeatures({QFont.Tag("calt"): 0, QFont.Tag("liga"): 0})
    cursor = QTextCursor(document)
    cursor.select(QTextCursor.SelectionType.Document)
    cursor.mergeCharFormat(plain)
    document.setPageSize(size)
    return document


def _print(document: QTextDocument, page: int, painter: QPainter) -> None:
    size = document.pageSize()
    scale = min(size.width() / document.size().width(), 1)  # a table may be wider than the page
    top = page * size.height()
    painter.save()
    painter.scale(scale, scale)
    painter.translate(0, -top)
    height = size.height() - 1  # or the next page's first line would be in this one's text too
    document.drawContents(painter, QRectF(0, top, size.width() / scale, height))
    painter.restore()
