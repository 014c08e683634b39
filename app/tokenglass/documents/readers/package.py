"""A zipped document's parts, to be edited before the converter reads them."""

import posixpath
from io import BytesIO
from typing import Any
from urllib.parse import unquote
from zipfile import ZipFile

from lxml import etree

from tokenglass.documents.readers.kinds import MEDIA

Element = Any  # lxml's


class Package:
    """Tags are matched by their local names, since Strict files have namespaces of their own."""

    def __init__(self, data: bytes) -> None:
        with ZipFile(BytesIO(data)) as archive:
            self.parts = {
                name: b"" if MEDIA.search(name) else archive.read(name)
                for name in archive.namelist()
            }
        self._trees: dict[str, Element] = {}

    @property
    def main_part(self) -> str:
        return self.related("", "officeDocument")[0]

    def tree(self, part: str) -> Element:
        """Parse a part. Changes to the tree are saved."""
        if part not in self._trees:
            parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
            self._trees[part] = etree.fromstring(self.parts[part], parser)
        return self._trees[part]

    def settle(self, part: str) -> None:
        """Write a part's tree back, so that its bytes can be edited."""
        self.parts[part] = etree.tostring(self._trees.pop(part))

    def links(self, part: str) -> dict[str, tuple[str, str]]:
        """Return the kind and the name of each part that this one refers to, by the link's id."""
        folder = posixpath.dirname(part)
        found = {}
        for link in self.tree(file) if (file := links_file(part)) in self.parts else ():
            path = posixpath.join("/", folder, unquote(link.get("Target", "")))
            if (target := posixpath.normpath(path).lstrip("/")) in self.parts:
                found[link.get("Id")] = link.get("Type", "").rpartition("/")[2], target
        return found

    def related(self, part: str, *kinds: str) -> list[str]:
        return [target for kind, target in self.links(part).values() if kind in kinds]

    def saved(self) -> bytes:
        with ZipFile(data := BytesIO(), "w") as archive:
            for name, content in self.parts.items():
                tree = self._trees.get(name)
                archive.writestr(name, content if tree is None else etree.tostring(tree))
        return data.getvalue()


def links_file(part: str) -> str:
    folder, name = posixpath.split(part)
    return posixpath.join(folder, "_rels", f"{name}.rels")


def local_name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def attribute(element: Element | None, name: str) -> str:
    """Return an attribute of any namespace; empty if there is none."""
    for key, value in reversed(element.items()) if element is not None else ():
        if key.rpartition("}")[2] == name:
            return str(value)
    return ""


def link_id(element: Element) -> str:
    """Return the id of the link that an element has, perhaps beside an id of its own."""
    return next((str(value) for key, value in element.items() if key.endswith("}id")), "")


def new_like(other: Element, name: str, text: str | None = None) -> Element:
    """Make an element in another's namespace."""
    element = other.makeelement(other.tag.removesuffix(local_name(other)) + name)
    element.text = text
    if text is not None:
        element.set("{http://www.w3.org/XML/1998/namespace}space", "preserve")
    return element


def text_in(element: Element | None) -> str:
    """Join the text of an Office element, with a line for each paragraph."""
    parts = element.iter("{*}t", "{*}p", "{*}tab", "{*}br") if element is not None else ()
    signs = {"p": "\n", "br": "\n", "tab": " "}
    return "".join(signs.get(local_name(each), each.text or "") for each in parts).strip()
