"""Finds the numbers and names of a reply that stand nowhere in what the model was given."""

import re
from collections.abc import Iterable, Iterator, Sequence

from tokenglass.core.messages import Document, HasParts, documents_in
from tokenglass.core.sources import Given
from tokenglass.documents.passages import titles
from tokenglass.text.sentences import Extent, sentences

NUMBER = re.compile(r"\d+(?:(?:[.,]|[ '’\u00a0\u202f](?=\d{3}\b))\d+)*")
WORD = re.compile(r"[^\W\d_]+")
NAME = re.compile(r"(?<![\w'’-])[^\W\d_a-z][^\W\d_]+(?: [^\W\d_a-z][^\W\d_]+)*")
NOT_PROSE = re.compile(r"```.*?(```|\Z)|`[^`\n]*`|\]\([^)\n]*\)", re.DOTALL)
OPENS_A_CLAUSE = re.compile(r"(^|[:|\"“„«(\[]|[-–—] )[\W\d]*$")
STEM = 5  # letters, so that Warsaw's and Warschaus count
MONTHS = "january february march april may june july august september october november december"
LONGEST_REPLY = 20_000  # characters


def not_in_files(
    reply: str, chat: Sequence[HasParts], given: Iterable[Given | None], also: str = ""
) -> list[Extent]:
    """`chat` is the messages up to the reply. What a model wrote in them founds nothing."""
    documents = documents_in(chat)
    texts = [also, *(text for each in given if each for text in _texts_of(each, documents))]
    for message in chat:
        texts += [message.text] * (getattr(message, "role", "") != "assistant")
        texts += [result.text for result in message.tool_results]
    known = "\n".join(texts)
    prose = NOT_PROSE.sub(lambda found: " " * len(found[0]), reply[:LONGEST_REPLY])
    return sorted([*_numbers(prose, known), *_names(prose, known)])


def _texts_of(given: Given, documents: Sequence[Document]) -> Iterator[str]:
    yield given.briefing
    for passage in given.passages:
        if passage.is_in(documents):
            document = documents[passage.document]
            yield from (document.place_of(passage.start), passage.text(documents))
            yield from titles(document, (passage.start, passage.end))


def _readings(written: str) -> set[tuple[float, int]]:
    """Return the values that it can mean, each with its number of decimals."""
    bare = re.sub(r"[^\d.,]", "", written)[:40]
    forms = bare.replace(",", ""), bare.replace(".", "").replace(",", ".")
    ways = r"\d+(\.\d+)?|\d{1,3}(,\d{2,3})*,\d{3}(\.\d+)?", r"\d+(,\d+)?|\d{1,3}(\.\d{3})+(,\d+)?"
    return {
        (float(form), len(form.partition(".")[2]))
        for form, way in zip(forms, ways, strict=True)
        if re.fullmatch(way, bare)
    }


def _numbers(prose: str, known: str) -> Iterator[Extent]:
    written = set(NUMBER.findall(known))
    # A comma may also part the cells of a row, and a point the parts of a date.
    parts = {part for each in written for gap in (r"[,\s]", r"\D") for part in re.split(gap, each)}
    parts = {part for part in parts if part not in written}
    values = {value for each in written for value, _ in _readings(each)}
    values |= {value for each in parts for value, _ in _readings(each)}
    rounded: dict[int, set[float]] = {}
    for start, end in sentences(prose):  # which leaves out the numbers of a list
        for found in NUMBER.finditer(prose, start, end):
            readings = _readings(found[0])
            for _, decimals in readings:
                if decimals not in rounded:
                    rounded[decimals] = {round(each, decimals) for each in values}
            if found[0] not in written and not any(v in rounded[n] for v, n in readings):
                yield found.span()


def _names(prose: str, known: str) -> Iterator[Extent]:
    """Names are told by their capitals. In a reply that translates, they can't be checked."""
    stems = {word[:STEM] for word in WORD.findall(f"{known.casefold()} {MONTHS}")}
    plain = [word[:STEM] for word in WORD.findall(prose) if word.islower()]
    if len(plain) > 3 and 3 * sum(word in stems for word in plain) < len(plain):
        return
    for start, end in sentences(prose):
        for name in () if prose.startswith("#", start) else NAME.finditer(prose, start, end):
            words = [*WORD.finditer(prose, *name.span())]
            if OPENS_A_CLAUSE.search(prose[start : name.start()]):
                del words[0]
            new = [w for w in words if w[0][0].isupper() and w[0].casefold()[:STEM] not in stems]
            if new:
                yield new[0].start(), new[-1].end()
