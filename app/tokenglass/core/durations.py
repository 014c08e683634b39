"""Reads lengths of time as Ollama writes them."""

import math
import re

UNITS_S = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
NUMBER = r"(\d{1,12}(?:\.\d{0,9})?|\.\d{1,9})"
TERM = re.compile(f"{NUMBER}({'|'.join(UNITS_S)})")


def seconds_in(duration: object) -> float:
    """Read seconds, or a text such as 1h30m. A negative one means for ever."""
    text = str(duration).strip()
    if isinstance(duration, int | float) and not isinstance(duration, bool):
        if duration == duration:  # it is not NaN
            return math.inf if not 0 <= duration < 1e12 else float(duration)
    elif re.fullmatch(f"[-+]?({NUMBER}|({TERM.pattern}){{1,8}})", text):
        terms = TERM.findall(text) or [(text, "s")]
        seconds = sum(abs(float(number)) * UNITS_S[unit] for number, unit in terms)
        return math.inf if seconds and text.startswith("-") else seconds
    raise ValueError("it must be seconds, or a time such as 5m or 1h30m")
