"""Reads a PowerPoint presentation, with its charts' figures, speaker's notes and comments."""

from lxml import etree

from tokenglass.documents.readers.charts import chart_text
from tokenglass.documents.readers.converter import PAGE_BREAK, Writer, as_lowered, as_raised, parse
from tokenglass.documents.readers.package import (
    Element,
    Package,
    attribute,
    link_id,
    new_like,
    text_in,
)
from tokenglass.documents.readers.pieces import Pieces, comment
from tokenglass.documents.readers.symbols import PRIVATE, in_unicode

PARAGRAPH = '<p xmlns="http://schemas.openxmlformats.org/drawingml/2006/main"><r><t/></r></p>'
NO = ("0", "false")


def read(data: bytes, name: str) -> Pieces:
    package, writer = Package(data), Writer("slide")
    main = package.main_part
    links = package.links(main)
    authors = {
        author.get("id"): author.get("name", "")
        for part in package.related(main, "commentAuthors", "authors")
        for author in package.tree(part)
    }
    for listed in package.tree(main).iterfind("{*}sldIdLst/{*}sldId"):
        _, part = links[link_id(listed)]
        _edit_slide(package, part, writer, authors)
    yield from writer.write(parse(package.saved(), name, "pptx"), quote_prefix="Notes: ")


def _edit_slide(package: Package, part: str, writer: Writer, authors: dict[str, str]) -> None:
    """Write what the converter would lose into a slide's text."""
    slide, links = package.tree(part), package.links(part)
    for root in (slide, *map(package.tree, package.related(part, "notesSlide"))):
        for run in root.iterfind(".//{*}r[{*}rPr][{*}t]"):
            _edit_run(run.find("{*}rPr"), run.find("{*}t"))
    shapes = slide.find("{*}cSld/{*}spTree")
    for frame in list(shapes.iter("{*}graphicFrame")):
        if (chart := frame.find(".//{*}chart")) is not None and link_id(chart) in links:
            text = writer.insert(chart_text(package.tree(links[link_id(chart)][1])))
            frame.getparent().replace(frame, _text_shape(shapes, text))
    for shape in shapes.findall("{*}sp"):
        if attribute(shape.find(".//{*}ph"), "type") in ("title", "ctrTitle"):
            shapes.insert(0, shape)
        elif (placeholder := shape.find(".//{*}ph[@type='ftr']")) is not None:
            placeholder.getparent().remove(placeholder)  # or the footer would be left out
    hidden = "[This slide is hidden in the show]" * (slide.get("show") in NO)
    shapes.insert(0, _text_shape(shapes, PAGE_BREAK + hidden))
    for comments in map(package.tree, package.related(part, "comments")):
        for each in comments.iter("{*}cm", "{*}reply"):
            text = each.findtext("{*}text") or text_in(each.find("{*}txBody"))
            date = each.get("dt") or each.get("created", "")
            written = comment(text, authors.get(each.get("authorId"), ""), date)
            shapes.append(_text_shape(shapes, written))


def _edit_run(look: Element, text: Element) -> None:
    shown = in_unicode(text.text or "", attribute(look.find("{*}latin"), "typeface"))
    symbol_font = attribute(look.find("{*}sym"), "typeface")
    shown = PRIVATE.sub(lambda found: in_unicode(found[0], symbol_font), shown)
    shift = float(look.get("baseline", "0").rstrip("%"))
    text.text = as_raised(shown) if shift > 0 else as_lowered(shown) if shift < 0 else shown


def _text_shape(shapes: Element, text: str) -> Element:
    written = etree.fromstring(PARAGRAPH)
    written[0][0].text = text
    (shape := new_like(shapes, "sp")).append(body := new_like(shapes, "txBody"))
    body.append(written)
    return shape
