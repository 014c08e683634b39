"""Turns LaTeX into SVG with ziamath, whose time doubles with each level of nesting."""

import re
import unicodedata
from itertools import accumulate
from typing import Any
from xml.etree import ElementTree

from tokenglass.core.worker_process import Worker

LONGEST = 2000  # characters
DEEPEST = 10  # braces within braces
MOST_SECONDS = 1.5
MOST_TOO_SLOW = 3  # in one message. The text waits for each, so after these no more are tried.
LARGEST_SVG = 500_000  # characters; Qt takes about 0.1 s to draw as much
INK = "#010203"  # stands for the colour of the text
ASCENT = 0.85  # of text that the math font lacks, as a share of its size
REWRITES = (
    (
        r"\\\\\s*\[\s*-?[\d.]+\s*[a-z]{2}\s*\]",
        r"\\\\",
    ),  # the gap after a line would be drawn as text
    (r"\\tag\*?\{([^{}]*)\}", r"\\qquad\\text{(\1)}"),
    (r"\\(?:nonumber|notag)\b", ""),
    (r"(?<!\\)%", r"\\%"),  # a model means per cent, and a comment would hide the rest
    (r"\\[hv]?phantom\b", ""),  # which would hide its text
)
WORKER = Worker(__name__, "ziamath")


def typeset(latex: str, display: bool, size: int) -> str | None:
    """Return None for what can't be drawn. Raises NoAnswer."""
    depths = accumulate(1 if brace == "{" else -1 for brace in re.findall("[{}]", latex))
    if len(latex) > LONGEST or max(depths, default=0) > DEEPEST:
        return None
    return WORKER.call(MOST_SECONDS, _to_svg, latex, display, size)


def _to_svg(latex: str, display: bool, size: int) -> str | None:
    """This runs in the child."""
    import ziamath
    from ziamath.tex import tex2mml

    ziamath.config.svg2 = False  # which Qt can't read
    for pattern, replacement in REWRITES:
        latex = re.sub(pattern, replacement, latex)
    try:
        mathml = ElementTree.fromstring(tex2mml(latex, inline=not display))
        mathml.set("mathcolor", INK)
        foreign = _leave_room(mathml, ziamath.zmath.loadedfonts["default"])
        svg = ziamath.Math(mathml, size).svgxml()
        _fill_in(svg, foreign)
    except Exception:  # it raises anything on LaTeX that it doesn't know
        return None
    text = ElementTree.tostring(svg, encoding="unicode")
    return text if len(text) <= LARGEST_SVG else None


def _leave_room(mathml: ElementTree.Element, font: Any) -> dict[str, str]:
    """Replace text that the math font lacks by boxes. Return each box's colour, and its text."""
    foreign: dict[str, str] = {}
    for element in mathml.iter():
        text = element.text or ""
        if all(font.glyphindex(letter) or not letter.isalnum() for letter in text):
            continue
        width = sum(1 if unicodedata.east_asian_width(each) in "WF" else 0.65 for each in text)
        colour = f"#fe{len(foreign):04x}"
        foreign[colour] = text
        element.clear()
        element.tag = "mspace"
        element.attrib = {
            "width": f"{width}em",
            "height": f"{ASCENT}em",
            "depth": f"{1 - ASCENT:.2f}em",
            "mathbackground": colour,
        }
    return foreign


def _fill_in(svg: ElementTree.Element, foreign: dict[str, str]) -> None:
    """Turn those boxes into text, for which Qt finds a font."""
    for box in list(svg.iter("rect")):
        if text := foreign.get(box.get("fill", "")):
            x, top, size = (float(box.attrib[name]) for name in ("x", "y", "height"))
            box.tag = "text"
            box.text = text
            box.attrib = {
                "x": str(x),
                "y": str(top + ASCENT * size),
                "font-size": str(0.92 * size),
                "fill": INK,
            }
