"""Reads an HTML page. Nothing that it links to is fetched."""

import re
import warnings

from bs4 import BeautifulSoup, ProcessingInstruction, Tag, UnusualUsageWarning
from markdownify import MarkdownConverter

from tokenglass.core.textfiles import decode_text
from tokenglass.documents.readers.pieces import (
    LONGEST_REPEATED,
    Pieces,
    lowered,
    paragraph,
    raised,
    unread,
)

warnings.filterwarnings("ignore", category=UnusualUsageWarning)  # such as XHTML, read as HTML

NOT_SHOWN = ("script", "style", "template", "svg", "title")
HIDING_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
LONGEST_NUMBERED = 300  # items of a list
WIDEST_CELL = 64  # columns


def read(data: bytes, name: str) -> Pieces:
    """A page that shows no text, as an app's doesn't, is read as its source."""
    source = decode_text(data, name)
    yield paragraph(as_markdown(source) or source)


def as_markdown(html: str) -> str:
    page = BeautifulSoup(html, "lxml")
    for element in page.find_all(NOT_SHOWN):
        element.decompose()
    for text in page.find_all(string=lambda each: isinstance(each, ProcessingInstruction)):
        text.extract()  # such as <?xml …?>, which some builds of lxml keep
    for element in page.find_all(_is_hidden):
        element.extract()
    for picture in page.find_all("img"):
        is_ornament = picture.get("alt") == "" or picture.get("width") in ("0", "1")
        picture.replace_with("" if is_ornament else unread("Picture", str(picture.get("alt", ""))))
    for box in page.select("input[type=checkbox], input[type=radio]"):
        box.replace_with("☒ " if box.has_attr("checked") else "☐ ")
    for formula in page.find_all("math"):
        if tex := formula.find("annotation"):
            formula.string = f"${tex.get_text().strip()}$"
    for superscript in page.find_all("sup"):
        superscript.string = raised(superscript.get_text())
    for subscript in page.find_all("sub"):
        before = subscript.previous_sibling.get_text() if subscript.previous_sibling else ""
        subscript.string = lowered(subscript.get_text(), before)
    for element in page.find_all("table"):
        _repeat_tall_cells(element)
        _repeat_wide_cells(element)
    for element in page.find_all("ol"):
        items = element.find_all("li", recursive=False)
        if len(items) > LONGEST_NUMBERED:  # markdownify counts from the top for each item
            element.name = "ul"
            for number, item in enumerate(items, _number(element, "start")):
                item.insert(0, f"{number}. ")
    converter = MarkdownConverter(
        heading_style="atx",
        bullets="-",
        strip=["a", "video", "b", "strong", "i", "em"],
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
    )
    try:
        return converter.convert_soup(page).strip()
    except RecursionError:  # hundreds of tags were left open
        return page.get_text("\n", strip=True)


def _is_hidden(element: Tag) -> bool:
    """Tell whether it hides itself. A whole page that does is waiting for a script to show it."""
    is_hidden = element.get("hidden") not in (None, "until-found")
    is_hidden = is_hidden or bool(HIDING_STYLE.search(str(element.get("style", ""))))
    return is_hidden and element.name not in ("html", "body")


def _repeat_wide_cells(table: Tag) -> None:
    """Give each column its own copy of a cell that spans several, unless it fills its row."""
    for cell in table.find_all(("td", "th"), colspan=True):
        if cell.find_next_sibling() or cell.find_previous_sibling():
            for _ in range(min(_number(cell, "colspan"), WIDEST_CELL) - 1):
                cell.insert_after(copy := Tag(name=cell.name))
                copy.string = cell.get_text()[:LONGEST_REPEATED]
            del cell["colspan"]


def _repeat_tall_cells(table: Tag) -> None:
    """Give each row its own copy of a cell that spans rows, or its other cells would shift."""
    tall: dict[int, tuple[Tag, int]] = {}  # by column, with the number of rows left
    for row in table.find_all("tr") if table.find(rowspan=True) else ():
        own = row.find_all(("td", "th"), recursive=False)[::-1]
        column = 0
        while own or column in tall:
            if column in tall:
                original, left = tall.pop(column)
                cell = Tag(name="td", attrs={"colspan": str(_number(original, "colspan"))})
                cell.string = original.get_text()[:LONGEST_REPEATED]
            else:
                cell = original = own.pop()
                left = _number(cell, "rowspan")
            if left > 1:
                tall[column] = original, left - 1
            row.append(cell)
            column += _number(cell, "colspan")


def _number(element: Tag, attribute: str) -> int:
    stated = str(element.get(attribute, ""))[:4]
    return max(int(stated), 1) if stated.isdecimal() else 1
