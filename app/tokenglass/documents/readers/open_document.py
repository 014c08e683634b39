"""Reads an OpenDocument text, spreadsheet or presentation."""

import posixpath
from collections.abc import Callable, Iterable, Iterator

from lxml import etree

from tokenglass.documents.readers.converter import PAGE_BREAK, Writer, as_lowered, as_raised, parse
from tokenglass.documents.readers.package import Element, Package, attribute, local_name
from tokenglass.documents.readers.pieces import (
    Pieces,
    chart_heading,
    comment,
    one_line,
    paragraph,
    table,
    unread,
)
from tokenglass.documents.readers.sheets import SIGN, rows_by_sheet, sheet
from tokenglass.documents.readers.symbols import in_unicode

TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}"
DRAW = "{urn:oasis:names:tc:opendocument:xmlns:drawing:1.0}"
REPEATED = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}number-columns-repeated"
NEGATIVE = etree.XPath(
    ".//*[starts-with(@office:value, '-')]/text:p[1]",
    namespaces={"office": "urn:oasis:names:tc:opendocument:xmlns:office:1.0", "text": TEXT[1:-1]},
)
SHAPES = tuple(DRAW + each for each in ("custom-shape", "rect", "ellipse", "caption"))


def read(data: bytes, name: str) -> Pieces:
    package = Package(data)
    content = package.tree("content.xml")
    body = content.find("{*}body/*")
    kind = local_name(body)
    writer = Writer("slide" if kind == "presentation" else "page")
    styles = [package.tree(part) for part in ("styles.xml",) if part in package.parts]
    looks = {
        attribute(style, "name"): style[-1]
        for root in (*styles, content)
        for style in root.iter("{*}style")
        if len(style)
    }
    for span in body.iter(f"{TEXT}span"):
        _edit_span(span, looks.get(attribute(span, "style-name")))
    if kind == "spreadsheet":
        yield from _read_sheets(package, body, looks, name)
        return
    for note in list(body.iter("{*}annotation")):
        _replace(note, _comment(note))
    for frame in body.iter(f"{DRAW}frame"):
        if text := _chart(package, frame):
            frame[:] = [_text_box(frame, writer.insert(text))]
    if kind == "presentation":
        for preview in body.findall(f".//{DRAW}frame[{{*}}table]/{DRAW}image"):
            preview.getparent().remove(preview)
        for number in body.iterfind(f".//{{*}}notes//{TEXT}page-number"):
            number.text = ""
        for slide in body.iterfind(f"{DRAW}page"):
            slide.insert(0, frame := slide.makeelement(f"{DRAW}frame"))
            frame.set("{urn:oasis:names:tc:opendocument:xmlns:presentation:1.0}class", "title")
            frame.append(_text_box(frame, PAGE_BREAK))
        yield from writer.write(parse(package.saved(), name, "odp"), quote_prefix="Notes: ")
        return
    for shape in list(body.iter(*SHAPES)):
        _replace(shape, f" {_text_of(shape)} ")
    margins = (each for root in styles for each in root.iterfind(".//{*}master-page/*"))
    for text in dict.fromkeys(map(_text_of, margins)):
        yield paragraph("" if text.isdecimal() else text)
    yield from writer.write(parse(package.saved(), name, "odt"))


def _read_sheets(package: Package, body: Element, looks: dict[str, Element], name: str) -> Pieces:
    writer, extras = Writer(), {}
    hidden_sheets = 0
    for found in body.findall("{*}table"):
        if attribute(looks.get(attribute(found, "style-name")), "display") == "false":
            body.remove(found)
            hidden_sheets += 1
            continue
        texts = [_chart(package, frame) for frame in found.iter(f"{DRAW}frame")]
        rows = found.iter("{*}table-row")
        if hidden := [row for row in rows if attribute(row, "visibility") not in ("", "visible")]:
            texts.append(unread("Hidden rows"))
        for row in hidden:
            row.getparent().remove(row)
        for note in list(found.iter("{*}annotation")):
            cell = note.getparent()
            cell.remove(note)
            texts.append(f"Cell “{_text_of(cell)}”:{_comment(note)}")
        if _empty_hidden_columns(found):
            texts.append(unread("Hidden columns"))
        for line in NEGATIVE(found):
            shown = "".join(line.itertext())
            if any(digit in shown for digit in "123456789") and not SIGN.search(shown):
                line.text = f"-{line.text or ''}"  # only its colour said so
        extras[attribute(found, "name")] = texts
    cells = rows_by_sheet(parse(package.saved(), name, "ods"), writer)
    for title, texts in extras.items():
        yield from sheet(title, cells.get(title) or cells.get("", []))
        yield from map(paragraph, texts)
    yield paragraph(unread("Hidden sheet")) * hidden_sheets


def _empty_hidden_columns(found: Element) -> bool:
    """Tell whether any of them had text."""

    def placed(elements: Iterable[Element]) -> Iterator[tuple[Element, range]]:
        start = 0
        for each in elements:
            end = start + int(each.get(REPEATED, 1))
            yield each, range(start, end)
            start = end

    columns = placed(found.iter("{*}table-column"))
    hidden = [span for each, span in columns if attribute(each, "visibility") == "collapse"]
    had_text = False
    for row in found.iter("{*}table-row") if hidden else ():
        for cell, own in placed(row):
            if len(cell) and any(own[0] in span and own[-1] in span for span in hidden):
                cell.clear()
                cell.set(REPEATED, str(len(own)))
                had_text = True
    return had_text


def _edit_span(span: Element, look: Element | None) -> None:
    if look is None:
        return
    position = attribute(look, "text-position").partition(" ")[0].rstrip("%")
    shift: Callable[[str], str] = str
    if position == "super" or position[:1] in tuple("123456789"):
        shift = as_raised
    elif position == "sub" or position.startswith("-"):
        shift = as_lowered
    is_hidden = attribute(look, "display") == "none"
    font = attribute(look, "font-name").rstrip("1")  # a font that is declared twice gets a number
    places = [(span, "text"), *((child, "tail") for child in span)]
    for element, place in places:
        if text := getattr(element, place):
            setattr(element, place, "" if is_hidden else shift(in_unicode(text, font)))


def _chart(package: Package, frame: Element) -> str:
    """Write the figures of the chart in a frame, if it has one."""
    link = attribute(frame.find(f"{DRAW}object"), "href")
    part = posixpath.normpath(f"{link}/content.xml")
    if not link or part not in package.parts:
        return ""
    if (chart := package.tree(part).find("{*}body/{*}chart/{*}chart")) is None:
        return ""
    kind = attribute(chart, "class").rpartition(":")[2]
    title = "; ".join(map(_text_of, chart.iter("{*}title")))
    rows = ([_text_of(cell) for cell in row] for row in chart.iter("{*}table-row"))
    figures = table([cell.replace("NaN", "") for cell in row] for row in rows)
    return chart_heading(kind, title) + figures


def _comment(note: Element) -> str:
    return comment(_text_of(note), note.findtext("{*}creator", ""), note.findtext("{*}date", ""))


def _text_of(element: Element) -> str:
    for space in element.iter(f"{TEXT}s", f"{TEXT}tab", f"{TEXT}line-break"):
        space.text = " "
    lines = ("".join(each.itertext()) for each in element.iter(f"{TEXT}p", f"{TEXT}h"))
    return Writer().finished(one_line(" ".join(lines)))


def _replace(element: Element, text: str) -> None:
    element.clear(keep_tail=True)
    element.tag = f"{TEXT}span"
    element.text = text


def _text_box(frame: Element, text: str) -> Element:
    (box := frame.makeelement(f"{DRAW}text-box")).append(line := frame.makeelement(f"{TEXT}p"))
    line.text = text
    return box
