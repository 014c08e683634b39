"""Reads a Word document, with tracked changes accepted, and with its headers and comments."""

from tokenglass.documents.readers.charts import chart_text
from tokenglass.documents.readers.converter import (
    PAGE_BREAK,
    SHIFTS,
    Writer,
    as_lowered,
    as_raised,
    parse,
)
from tokenglass.documents.readers.package import (
    Element,
    Package,
    attribute,
    link_id,
    local_name,
    new_like,
    text_in,
)
from tokenglass.documents.readers.pieces import NewPage, Pieces, comment, paragraph, unread
from tokenglass.documents.readers.symbols import in_unicode

OFF = ("0", "false", "off")
LONGEST_STYLE_CHAIN = 20


def read(data: bytes, name: str) -> Pieces:
    package, writer = Package(data), Writer()
    main = package.main_part
    editor = _Editor(package, writer)
    margins = package.related(main, "header", "footer")
    for part in (main, *margins, *package.related(main, "footnotes", "endnotes")):
        editor.edit(part)
    if editor.has_pages:
        yield NewPage()
    for text in dict.fromkeys(editor.text_of(package.tree(part)) for part in margins):
        if not text.isdecimal():  # a page number
            yield paragraph(text)
    yield from writer.write(parse(package.saved(), name, "docx"))


class _Editor:
    """Writes what the converter would lose into the document's text."""

    def __init__(self, package: Package, writer: Writer) -> None:
        self._package = package
        self._writer = writer
        self._styles = self._by_id("styles", "styleId")
        self._comments = self._by_id("comments", "id")
        self.has_pages = False

    def edit(self, part: str) -> None:
        root = self._package.tree(part)
        links = self._package.links(part)
        word = root.tag.removesuffix(local_name(root))
        for run in list(root.iter(f"{word}r")):
            self._edit_run(run, links)
        for embedded in list(root.iter(f"{word}altChunk")):
            (run := new_like(root, "r")).append(new_like(root, "t", unread("Embedded document")))
            embedded.tag = f"{word}p"
            embedded[:] = [run]

    def text_of(self, element: Element) -> str:
        for second_copy in list(element.iter("{*}Fallback")):
            second_copy.clear()
        return self._writer.finished(text_in(element)).replace(PAGE_BREAK, "")

    def _by_id(self, kind: str, key: str) -> dict[str, Element]:
        package = self._package
        roots = map(package.tree, package.related(package.main_part, kind))
        return {attribute(each, key): each for root in roots for each in root}

    def _edit_run(self, run: Element, links: dict[str, tuple[str, str]]) -> None:
        look = self._look_of(run)
        is_hidden = "vanish" in look and attribute(look["vanish"], "val") not in OFF
        font = attribute(look.get("rFonts"), "ascii")
        shift = SHIFTS.get(attribute(look.get("vertAlign"), "val"), str)
        rise = int(attribute(look.get("position"), "val").partition(".")[0].rstrip("pt") or 0)
        if rise >= 5 or rise <= -2:  # in half points
            shift = as_raised if rise > 0 else as_lowered
        for child in list(run):
            kind = local_name(child)
            text = None
            if kind == "lastRenderedPageBreak":  # where Word last broke the page
                text = PAGE_BREAK
                self.has_pages = True
            elif kind in ("t", "sym") and is_hidden:
                text = ""
            elif kind == "t" and look:
                text = shift(in_unicode(child.text or "", font))
            elif kind == "sym":
                sign = chr(int(attribute(child, "char") or "20", 16))
                text = shift(in_unicode(sign, attribute(child, "font")))
            elif kind == "noBreakHyphen":
                text = "-"
            elif kind == "ruby":  # a word, with its pronunciation above it
                text = text_in(child.find("{*}rubyBase"))
            elif kind == "commentReference":
                text = self._comment(attribute(child, "id"))
            elif kind == "fldChar" and (shown := _form_value(child)):
                run.addprevious(before := new_like(run, "r"))
                before.append(new_like(run, "t", shown))
            elif kind not in ("t", "rPr") and (chart := child.find(".//{*}chart")) is not None:
                _, part = links.get(link_id(chart), ("", ""))
                text = self._writer.insert(chart_text(self._package.tree(part) if part else chart))
            if text is not None:
                run.replace(child, new_like(run, "t", text))

    def _look_of(self, run: Element) -> dict[str, Element]:
        """Return a run's formatting by name, with that of its character style."""
        if (own := run.find("{*}rPr")) is None:
            return {}
        look = {local_name(each): each for each in own}
        style_id = attribute(look.get("rStyle"), "val")
        for _ in range(LONGEST_STYLE_CHAIN):
            if not style_id or (style := self._styles.get(style_id)) is None:
                break
            look = {local_name(each): each for each in style.iterfind("{*}rPr/*")} | look
            style_id = attribute(style.find("{*}basedOn"), "val")
        return look

    def _comment(self, comment_id: str) -> str:
        found = self._comments.get(comment_id)
        text = "" if found is None else self.text_of(found)
        return comment(text, attribute(found, "author"), attribute(found, "date"))


def _form_value(field: Element) -> str:
    """Return what a tick box or a drop-down list shows. Neither has text in the document."""
    if (box := field.find(".//{*}checkBox")) is not None:
        states = [*box.iterfind("{*}checked"), *box.iterfind("{*}default")]
        return "☒" if states and attribute(states[0], "val") not in OFF else "☐"
    entries = field.findall(".//{*}listEntry")
    chosen = int(attribute(field.find(".//{*}result"), "val") or 0)
    return attribute(entries[chosen], "val") if chosen < len(entries) else ""
