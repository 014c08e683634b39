"""Writes small documents of each kind."""

import re
import textwrap
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

from tokenglass.documents.folders import read_path
from tokenglass.documents.reading import Reader


def pdf_of_pages(pages):
    """A page is its text, or the bytes that draw it. One without text gets a black square."""
    objects = [
        b"",
        b"",
        b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>",
    ]
    for text in pages:
        drawing = text if isinstance(text, bytes) else _drawing_of(text)
        objects.append(b"<</Length %d>>stream\n%s\nendstream" % (len(drawing), drawing))
        objects.append(
            b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Contents %d 0 R"
            b"/Resources<</Font<</F 3 0 R>>>>>>" % len(objects)
        )
    kids = [b"%d 0 R" % number for number in range(5, len(objects) + 1, 2)]
    objects[0] = b"<</Type/Catalog/Pages 2 0 R>>"
    objects[1] = b"<</Type/Pages/Kids[%s]/Count %d>>" % (b" ".join(kids), len(kids))
    body = b"".join(b"%d 0 obj%s endobj\n" % pair for pair in enumerate(objects, 1))
    return b"%PDF-1.4\n" + body + b"trailer<</Root 1 0 R>>"


def _drawing_of(text):
    lines = (line.encode("cp1252", "replace").hex().encode() for line in textwrap.wrap(text, 90))
    shown = b"".join(b"<%s> Tj 0 -13 Td " % line for line in lines)
    return b"BT /F 10 Tf 40 800 Td %sET" % shown if text else b"0 0 50 50 re f"


def saved(document):
    document.save(data := BytesIO())
    return data.getvalue()


def scan_of(text, font=None, degrees=1.0, size=(1240, 1754)):
    """Return a picture of an A4 page at 150 dpi, and as much of the text as it had room for."""
    from PIL import Image, ImageDraw, ImageFilter, ImageFont

    font = ImageFont.truetype(font, 23) if font else ImageFont.load_default(23)
    lines = []
    for paragraph in text.splitlines():
        lines.append("")
        for word in re.findall(r"[!-\u2000]+ ?|.", paragraph):
            if font.getlength(lines[-1] + word) > size[0] - 240:
                lines.append("")
            lines[-1] += word
    del lines[(size[1] - 200) // 32 :]
    page = Image.new("L", size, 240)
    for number, line in enumerate(lines):
        ImageDraw.Draw(page).text((120, 100 + 32 * number), line, 30, font)
    page = page.rotate(degrees, Image.Resampling.BICUBIC, fillcolor=240)
    return page.filter(ImageFilter.GaussianBlur(0.5)), "\n".join(lines)


def attach(path, problems=None, **options):
    with Reader(warn=([] if problems is None else problems).append, **options) as reader:
        return read_path(path, reader)


def archive(parts):
    with ZipFile(data := BytesIO(), "w", ZIP_DEFLATED) as zipped:
        for name, content in parts.items():
            zipped.writestr(name, content)
    return data.getvalue()


TOWNS = ["Arlen", "Brisk", "Corvane", "Dunmoor", "Eskel", "Farrow", "Gault", "Hollin"]
FILLER = (
    "The market is held on the square. Farmers bring cheese, wool and apples from the hills. "
    "In winter the roads are often closed by snow. The school has two teachers and a small garden. "
    "Most people work in the fields or at the mill, and few of them ever move away."
)


def gazetteer():
    """Pages on made-up towns, about 1,500 tokens in all. Only the sixth has a lighthouse."""
    pages = [f"{town} is a town in the north. {FILLER} {FILLER} {FILLER}" for town in TOWNS]
    pages[5] = (
        f"Farrow is a town on the coast. The lighthouse of Farrow was built by Ansel Thorbeck. "
        f"{FILLER} Its lamp was first lit in 1868."
    )
    pages[2] += " A physician visits Corvane every second Tuesday."
    return pages
