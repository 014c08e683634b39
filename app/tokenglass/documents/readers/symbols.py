"""Reads characters that were set in a symbol font, whose codes mean something else in Unicode."""

import re

from tokenglass.documents.readers.pieces import unread

# Adobe's Symbol encoding, from 0x20 and from 0xA0. A space stands for a piece of a tall bracket.
SYMBOL = dict(
    enumerate(
        " !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_"
        "‾αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}∼",
        0x20,
    )
) | dict(
    enumerate(
        "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…  ↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓"
        "◊〈®©™∑           〉∫            ",
        0xA0,
    )
)
# Of the picture fonts, the signs that say something: ticks, boxes, arrows, faces and bullets.
WINGDINGS = dict(zip(b" (*JKLlnoqruv", " ☎✉☺😐☹●■☐☐☐◆❖", strict=True))
WINGDINGS |= dict(zip(b"\x9f\xa7\xa8\xab\xd8\xdf\xe0\xe1\xe2", "•▪☐★➢←→↑↓", strict=True))
WINGDINGS |= dict(zip(b"\xe7\xe8\xef\xf0\xfb\xfc\xfd\xfe\x78", "←→⇦⇨✗✓☒☑☒", strict=True))
WINGDINGS |= dict.fromkeys(b"mpstwyz\x9e\xa0\xa1", "•")
WINGDINGS_2 = dict(zip(b" OPQRST\xa3", " ✗✓☒☑☒☒☐", strict=True))
FONTS = {"symbol": SYMBOL, "wingdings": WINGDINGS, "wingdings 2": WINGDINGS_2}
FONTS |= {"wingdings 3": {}, "webdings": {}}
PRIVATE_START = 0xF000  # Office files keep a symbol font's codes from here on
PRIVATE = re.compile("[\uf020-\uf0ff]")


def is_symbol_font(font: str) -> bool:
    return font.strip("'\" ").lower() in FONTS


def in_unicode(text: str, font: str) -> str:
    """Return what text shows in this font. An unknown sign is left for `without_private`."""
    if (signs := FONTS.get(font.strip("'\" ").lower())) is None:
        return text

    def shown(character: str) -> str:
        code = ord(character) - PRIVATE_START * bool(PRIVATE.match(character))
        return signs.get(code, chr(PRIVATE_START + code)) if 0x20 < code <= 0xFF else character

    return "".join(map(shown, text.replace(chr(PRIVATE_START + 0x20), " ")))


def without_private(text: str) -> str:
    return PRIVATE.sub(unread("Symbol"), text)
