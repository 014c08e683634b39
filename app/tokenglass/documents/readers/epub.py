"""Reads an EPUB book: its chapters, which are HTML, in reading order."""

import posixpath
from io import BytesIO
from urllib.parse import unquote
from zipfile import ZipFile

from bs4 import BeautifulSoup

from tokenglass.core.errors import TokenglassError
from tokenglass.core.textfiles import decode_text
from tokenglass.documents.readers import web_page
from tokenglass.documents.readers.pieces import Pieces, paragraph

ENCRYPTION = "META-INF/encryption.xml"
ABOUT = {"title": "Title", "creator": "Author", "description": "Description"}


def read(data: bytes, name: str) -> Pieces:
    with ZipFile(BytesIO(data)) as book:

        def values(file: str, tag: str, attribute: str) -> list[str]:
            elements = BeautifulSoup(book.read(file), "xml").find_all(tag)
            return [unquote(str(element[attribute])) for element in elements]

        contents = values("META-INF/container.xml", "rootfile", "full-path")[0]
        links = zip(values(contents, "item", "id"), values(contents, "item", "href"), strict=True)
        folder = posixpath.dirname(contents)
        files = {item: posixpath.normpath(posixpath.join(folder, href)) for item, href in links}
        chapters = dict.fromkeys(files[item] for item in values(contents, "itemref", "idref"))
        # Many a book without DRM lists its fonts there.
        locked = (
            values(ENCRYPTION, "CipherReference", "URI") if ENCRYPTION in book.NameToInfo else []
        )
        if chapters.keys() & locked:
            raise TokenglassError(f"{name} is encrypted with DRM. Attach a copy without it.")
        about = BeautifulSoup(book.read(contents), "xml").select("metadata > *")
        named = (each for each in about if each.name in ABOUT)
        yield paragraph("\n".join(f"{ABOUT[each.name]}: {each.get_text()}" for each in named))
        for chapter in chapters:
            if not chapter.lower().endswith((".jpg", ".jpeg", ".png")):
                yield paragraph(
                    web_page.as_markdown(decode_text(book.read(chapter), name, may_guess=True))
                )
