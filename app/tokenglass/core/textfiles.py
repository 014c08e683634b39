"""Reads text as people really save it."""

from tokenglass.core.errors import EncodingInDoubt, TokenglassError

MOST_CHOICES = 8
SAMPLE_BYTES = 60  # on each side of the first byte that is not ASCII
ALWAYS_OFFERED = ("Windows-1252", "utf-8")


def decode_text(data: bytes, name: str, may_guess: bool = False) -> str:
    """Decode text in any usual encoding, with any line ending.

    Raise EncodingInDoubt unless chardet is confident, or `may_guess` takes its first choice anyway.
    """
    import chardet
    from chardet.registry import REGISTRY

    usual = [each.name for each in REGISTRY.values() if each.era & chardet.EncodingEra.MODERN_WEB]
    usual.append("cp866")  # the other DOS code pages would spoil more short texts than they mend
    found = chardet.detect_all(
        data, True, include_encodings=usual, prefer_superset=True, max_bytes=len(data) or 1
    )
    likely = [each["encoding"] for each in found if each["encoding"]]
    if not likely or "\0" in (text := data.decode(likely[0], "replace")):
        raise TokenglassError(f"{name} is not text. Save it as UTF-8 and try again.")
    if not (may_guess or found[0]["confidence"] > chardet.MINIMUM_THRESHOLD or data.isascii()):
        raise EncodingInDoubt(name, _samples(data, [*ALWAYS_OFFERED, *likely]))
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def as_utf8(data: bytes, encoding: str, name: str) -> bytes:
    """Re-encode text whose encoding the user has named, with a mark that leaves no doubt."""
    try:
        return well_formed(data.decode(encoding, "replace")).lstrip("\ufeff").encode("utf-8-sig")
    except (LookupError, ValueError) as error:
        raise TokenglassError(f"{name} can't be read: there is no encoding {encoding}.") from error


def well_formed(text: str) -> str:
    """Replace half characters (lone surrogates), which no tokenizer or database accepts."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _samples(data: bytes, encodings: list[str]) -> dict[str, str]:
    """Show the first line that is in doubt, in each encoding that reads the file differently."""
    place = len(data) - len(data.lstrip(bytes(range(128))))
    start = max(data.rfind(b"\n", 0, place) + 1, place - SAMPLE_BYTES)
    line = data[start : place + SAMPLE_BYTES].splitlines()[0]
    odd_bytes = bytes(sorted(each for each in set(data) if each > 127))
    samples: dict[tuple[str, str], str] = {}
    for encoding in encodings:
        reading = line.decode(encoding, "replace"), odd_bytes.decode(encoding, "replace")
        samples.setdefault(reading, encoding)
    return {encoding: shown for (shown, _), encoding in [*samples.items()][:MOST_CHOICES]}
