"""Reads an Excel workbook: its visible cells as they are shown, its comments and its charts."""

import re
from collections.abc import Iterator

from tokenglass.documents.readers.charts import chart_text
from tokenglass.documents.readers.converter import SHIFTS, Writer, parse
from tokenglass.documents.readers.package import (
    Element,
    Package,
    attribute,
    link_id,
    links_file,
    new_like,
    text_in,
)
from tokenglass.documents.readers.pieces import Pieces, comment, paragraph, unread
from tokenglass.documents.readers.sheets import (
    Rows,
    rows_by_sheet,
    sheet,
    signed,
    without_zero_seconds,
)
from tokenglass.documents.readers.symbols import in_unicode

# A sheet can be far too large to parse here, so it is edited as bytes. Its tags may have a prefix.
SLICE_BYTES = 4 * 2**20  # the converter refuses a part of over two million nodes
ROWS_START = re.compile(rb"<(\w+:|)sheetData>")
ROW_START = re.compile(rb'<(?:\w+:)?row\b(?:[^>]*? r="(\d+)")?')
MERGE = re.compile(rb'mergeCell ref="[A-Z]+(\d+):[A-Z]+(\d+)"')
HIDDEN = re.compile(rb'<(?:\w+:)?(row|col) [^<>]*hidden="(?:1|true)"')
UNSAVED_RESULT = re.compile(
    rb'<c ((?:(?!t="str")[^<>])*)><f\b[^<>/]*>([^<]+)</f>(?:<v ?/>|<v></v>)?</c>'
)
SPLIT_SECONDS = re.compile(r"(?i)[][hms:\\]*s]?\\?\.0+(;@)?")  # the converter rounds them
DAYS = rb"(?:<f\b[^<>]*(?:/>|>[^<]*</f>))?<v>(\d{1,3}(?:\.\d+)?(?:[Ee]-\d+)?)</v>"
ANCHOR = "\U0010ff10"  # fills a last row of each slice, so that all begin at the same column
MOST_ANCHORS = 26


def read(data: bytes, name: str) -> Pieces:
    package, writer = Package(data), Writer()
    main = package.main_part
    links = package.links(main)
    for part in package.related(main, "sharedStrings"):
        _mark_rich_text(package, part)
    listed = package.tree(main).find("{*}sheets")
    sheets = [(each, links.get(link_id(each), ("", ""))[1]) for each in listed]
    hidden = [each for each, _ in sheets if each.get("state", "visible") != "visible"]
    visible = [(each.get("name", ""), part) for each, part in sheets if each not in hidden and part]
    extras = [[*_extras(package, part)] for _, part in visible]
    for styles in map(package.tree, package.related(main, "styles")):
        _mend_formats(package, styles, [part for _, part in visible])
    slices = [[*_slices(package, part)] for _, part in visible]
    _list_as_sheets(package, listed, [part for parts in slices for part in parts])
    found = rows_by_sheet(parse(package.saved(), name, "xlsx"), writer)
    for (title, _), parts, texts in zip(visible, slices, extras, strict=True):
        rows = _joined([found.get(part, []) for part in parts])
        yield from sheet(title, without_zero_seconds(rows))
        yield from (paragraph(writer.finished(text)) for text in texts)
    yield from (paragraph(unread("Hidden sheet")) for _ in hidden)


def _mark_rich_text(package: Package, part: str) -> None:
    """Keep the superscripts and symbols inside cells."""
    if not re.search(rb'vertAlign|rFont val="(Symbol|Wingdings)', package.parts[part]):
        return
    for run in package.tree(part).iterfind(".//{*}r[{*}rPr][{*}t]"):
        text = run.find("{*}t")
        shown = in_unicode(text.text or "", attribute(run.find("*/{*}rFont"), "val"))
        text.text = SHIFTS.get(attribute(run.find("*/{*}vertAlign"), "val"), str)(shown)
    package.settle(part)


def _mend_formats(package: Package, styles: Element, sheets: list[str]) -> None:
    """Keep the signs that only a colour shows, and fractions of seconds."""
    fine = {"47"}  # the built-in mm:ss.0
    for form in styles.iterfind("{*}numFmts/*"):
        form.set("formatCode", code := signed(form.get("formatCode", "")))
        if SPLIT_SECONDS.fullmatch(code):
            fine.add(form.get("numFmtId"))
    listed = enumerate(styles.iterfind("{*}cellXfs/*"))
    if used := b"|".join(b"%d" % n for n, style in listed if style.get("numFmtId") in fine):
        cell = re.compile(rb'<c (r="\w+") s="(?:%b)"(?: t="n")?>%b' % (used, DAYS))
        for part in sheets:
            package.parts[part] = cell.sub(_time_as_text, package.parts[part])


def _time_as_text(cell: re.Match[bytes]) -> bytes:
    minutes, milliseconds = divmod(round(float(cell[2]) * 86_400_000), 60_000)
    time = b"%d:%02d:%06.3f" % (*divmod(minutes, 60), milliseconds / 1000)
    return b'<c %b t="str"><v>%b</v>' % (cell[1], time.removesuffix(b"0").removesuffix(b"0"))


def _extras(package: Package, part: str) -> Iterator[str]:
    """Yield what a sheet has besides its visible cells."""
    if b'hidden="' in (cells := package.parts[part]):
        for kind in sorted({*HIDDEN.findall(cells)}):
            yield unread("Hidden rows" if kind == b"row" else "Hidden columns")
    for comments in map(package.tree, package.related(part, "comments")):
        authors = [each.text or "" for each in comments.iter("{*}author")]
        for each in comments.iter("{*}comment"):
            author = "".join(authors[int(each.get("authorId", 0)) :][:1])
            if not author.startswith("tc="):  # a thread's stand-in for older programs
                yield f"Cell {each.get('ref')}:{comment(text_in(each), author)}"
    for threads in map(package.tree, package.related(part, "threadedComment")):
        people = map(package.tree, package.related(package.main_part, "person"))
        names = {each.get("id"): each.get("displayName", "") for root in people for each in root}
        for each in threads.iter("{*}threadedComment"):
            said = each.findtext("{*}text", ""), names.get(each.get("personId"), "")
            yield f"Cell {each.get('ref')}:{comment(*said, each.get('dT', ''))}"
    for drawing in package.related(part, "drawing"):
        yield from map(chart_text, map(package.tree, package.related(drawing, "chart", "chartEx")))
        yield from map(text_in, package.tree(drawing).iter("{*}txBody"))
        for picture in package.tree(drawing).iter("{*}pic"):
            yield unread("Picture", attribute(picture.find(".//{*}cNvPr"), "descr"))


def _slices(package: Package, part: str) -> Iterator[str]:
    """Cut a long sheet between its rows, and yield the names of the parts that it became."""
    if b'"inlineStr"' in package.parts[part] and len(package.parts[part]) < SLICE_BYTES:
        _mark_rich_text(package, part)
    cells = package.parts[part]
    if b"<f" in cells:  # some programs save no results, and then a formula stands for itself
        cells = package.parts[part] = UNSAVED_RESULT.sub(_formula_as_text, cells)
    if len(cells) < SLICE_BYTES or not (opening := ROWS_START.search(cells)):
        yield part
        return
    prefix, start = opening[1], opening.end()
    end = cells.rindex(b"</%bsheetData>" % prefix)
    head, tail = cells[:start], cells[end:]
    anchor = f'<@c t="str"><@v>{ANCHOR}</@v></@c>' * (MOST_ANCHORS if HIDDEN.search(head) else 1)
    tail = f"<@row>{anchor}</@row>".encode().replace(b"@", prefix) + tail
    merged = {row for a, b in MERGE.findall(tail) for row in range(int(a) + 1, int(b) + 1)}
    while start < end:
        rows = ROW_START.finditer(cells, start + SLICE_BYTES, end)
        cut = next((row.start() for row in rows if int(row[1] or 0) not in merged), end)
        package.parts[name := f"{part}.{start}"] = head + cells[start:cut] + tail
        start = cut
        yield name
    del package.parts[part]


def _formula_as_text(cell: re.Match[bytes]) -> bytes:
    attributes = re.sub(rb' ?\bt="\w*"', b"", cell[1])
    return b'<c %b t="str"><v>=%b</v></c>' % (attributes, cell[2])


def _list_as_sheets(package: Package, listed: Element, parts: list[str]) -> None:
    """Make the workbook list these parts, each under its own name."""
    links = package.tree(links_file(package.main_part))
    id_key = next(key for each in listed for key in each.attrib if key.endswith("}id"))
    package.parts["empty.xml"] = b"<empty/>"  # the converter names no sheet that is alone
    listed.clear()
    for part in (*parts, "empty.xml"):
        listed.append(entry := new_like(listed, "sheet"))
        entry.attrib.update({"name": part, id_key: part})
        links.append(link := new_like(links, "Relationship"))
        link.attrib.update({"Id": part, "Type": "worksheet", "Target": f"/{part}"})


def _joined(slices: list[Rows]) -> Rows:
    rows = []
    for part in slices:
        if part and ANCHOR in part[-1]:
            part.pop()
        rows += part
    return rows
