"""Finds which tokens spell a given text."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from tokenglass.core.messages import Document
from tokenglass.core.sources import Passage
from tokenglass.text.sentences import records, sentences

LARGEST_GAP = 4000  # bytes between two sentences of a file: titles, or those that weren't found
LONGEST_QUESTION = 64  # tokens
ASKS = re.compile(
    r"(who|whom|whose|what|which|when|where|why|how)\b|.*[?？؟]", re.IGNORECASE | re.DOTALL
)


class Located(NamedTuple):
    passage: Passage
    tokens: range


class Spelling:
    """A run of tokens as bytes. Searching these works whatever a template put around the text."""

    def __init__(self, pieces: Sequence[bytes]) -> None:
        self._bytes = b"".join(pieces)
        self._starts = [0, *accumulate(map(len, pieces))]

    def find(self, text: str, start: int = 0, reach: int | None = None) -> tuple[range, int] | None:
        """Return the text's tokens, and the byte at which it ends."""
        wanted = text.encode()
        end = None if reach is None else start + reach + len(wanted)
        if (at := self._bytes.find(wanted, start, end)) < 0:
            return None
        return self._tokens(at, at + len(wanted)), at + len(wanted)

    def last_place_of(self, text: str) -> int:
        """Return the byte at which a text last begins, or 0."""
        return max(self._bytes.rfind(text.encode()), 0)

    def find_last(self, texts: Sequence[str]) -> list[range | None]:
        """Find texts that come in order, from the end: reasoning may have the same before them."""
        found: list[range | None] = []
        end = len(self._bytes)
        for wanted in (text.encode() for text in reversed(texts)):
            at = self._bytes.rfind(wanted, 0, end)
            found.append(self._tokens(at, at + len(wanted)) if at >= 0 else None)
            end = at if at >= 0 else end
        return found[::-1]

    def _tokens(self, start: int, end: int) -> range:
        return range(bisect_right(self._starts, start) - 1, bisect_left(self._starts, end))


def sentences_in_prompt(
    prompt: Spelling, documents: Sequence[Document], passages: Sequence[Passage]
) -> Iterator[Located]:
    """Yield the passages' sentences, but for any that the tokenizer has respelled."""
    for passage in dict.fromkeys(passages):
        document = documents[passage.document]
        if not (tag := prompt.find(document.opening_tag)):
            continue
        # Several turns may have been given it, and the model leans to the last copy.
        cursor = max(prompt.last_place_of(passage.text(documents)), tag[1])
        units = records if document.is_csv or document.is_code else sentences
        for first, last in units(passage.text(documents)):
            sentence = Passage(passage.document, passage.start + first, passage.start + last)
            text = sentence.text(documents)
            if not (found := prompt.find(text, cursor, LARGEST_GAP)):
                continue
            cursor = found[1]
            is_page_mark = len(document.pages) > 1 and sentence.start in document.pages
            if any(map(str.isalnum, text)) and not is_page_mark:
                yield Located(sentence, found[0])


def question_in_prompt(prompt: Spelling, message: str) -> range:
    """Return the tokens of a message's last question. An order, such as "Sum it up", has none."""
    asked = [
        message[start:end] for start, end in sentences(message) if ASKS.match(message, start, end)
    ]
    found = prompt.find_last(asked[-1:])
    return found[0][-LONGEST_QUESTION:] if found and found[0] else range(0)
