"""Notices that a reply has begun to repeat itself.

For each distance, it counts how many of the latest tokens equal the token that far back. The
numbers of a list are left out, so that "125. Fish" and "126. Fish" count as the same.

A loop whose other numbers count on, or whose words shift, looks like a table or like code for a
long time. It is noticed only once a long stretch has had almost nothing new in it.
"""

import re
from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

LONGEST_PERIOD = 400  # tokens
PERIODS = np.arange(1, LONGEST_PERIOD + 1)
# The repeated tokens that make a loop. A refrain may stand three times, and a long one twice.
NEEDED = np.maximum(np.where(PERIODS < 60, 3 * PERIODS, 2 * PERIODS), 48)
NEEDED_WITHOUT_WORDS = 500  # such as a rule of dashes, or a row of zeros
NEEDED_IF_ASKED_FOR = 1500
QUESTION_BYTES = 400  # at the prompt's end
BEFORE_A_COUNTER = re.compile(rb"[\s#*_-]*([A-Za-z]+ )?")
AFTER_A_COUNTER = (b".", b")", b":")
STALE_TOKENS = 1000  # of which at most `MOST_NEW` end a phrase that the reply has not had before
MOST_NEW = 50
PHRASE = 4  # tokens
MOST_GROWTH = 4  # a reply that only rewrites what it was given is not so many times as long
MANY = re.compile(r"[3-9]\d|\d{3}|hundred|thousand")


class _Staleness:
    """Follows how much of the latest text is new, when all numbers count as the same."""

    def __init__(self) -> None:
        self._phrase: tuple[bytes, ...] = ()
        self._phrases: set[tuple[bytes, ...]] = set()
        self._new = deque([0], MOST_NEW)  # the places of the latest new phrases

    def add(self, place: int, piece: bytes) -> int | None:
        """If the text has gone stale, return where that began."""
        self._phrase = (*self._phrase[1 - PHRASE :], b"0" if piece.strip().isdigit() else piece)
        if self._phrase not in self._phrases:
            self._phrases.add(self._phrase)
            self._new.append(place)
        start = place - STALE_TOKENS
        return start if self._new[0] < start else None


class LoopGuard:
    def __init__(self, prompt_ids: Sequence[int], piece: Callable[[int], bytes]) -> None:
        self._prompt_ids = prompt_ids
        self._piece = piece
        self._latest = np.full(LONGEST_PERIOD, -1)  # the newest first
        self._runs = np.zeros(LONGEST_PERIOD, np.int64)
        self._counted: list[tuple[int, int]] = []  # each token's place in the reply, and its id
        self._digits: list[tuple[int, int]] = []  # that may turn out to be a list's number
        self._pieces: list[bytes] = []
        self._line = b""
        self._is_in_code = False
        self._staleness = _Staleness()

    def add(self, token_id: int) -> int | None:
        """Take the reply's next token. In a loop, return the place of the first repeated one."""
        piece, token = self._piece(token_id), (len(self._pieces), token_id)
        self._pieces.append(piece)
        stale_from = self._staleness.add(token[0], piece)
        if stale_from is not None and self._is_needless(stale_from):
            return stale_from
        is_counter = piece.strip().isdigit() and BEFORE_A_COUNTER.fullmatch(
            self._line + b" " * piece.startswith(b" ")
        )
        if is_counter or (self._digits and piece.isdigit()):
            self._digits.append(token)
            return None
        digits, self._digits = self._digits, []
        for each in (token,) if piece.startswith(AFTER_A_COUNTER) else (*digits, token):
            self._count(each)
        line = self._line + b"0" * bool(digits) + piece
        self._is_in_code ^= b"```" in line and b"```" not in self._line
        self._line = line.rpartition(b"\n")[2][:40]
        (looping,) = np.nonzero(self._runs >= NEEDED << self._is_in_code)
        return self._loop_start(int(looping[0]) + 1) if len(looping) else None

    @cached_property
    def _prompt(self) -> bytes:
        return b"".join(map(self._piece, self._prompt_ids))

    @cached_property
    def _question(self) -> str:
        return self._prompt[-QUESTION_BYTES:].decode(errors="ignore").lower()

    def _is_needless(self, stale_from: int) -> bool:
        """Many rows may have been asked for, or be made from the prompt's, or be only numbers."""
        if len(self._pieces) < MOST_GROWTH * len(self._prompt_ids) or MANY.search(self._question):
            return False
        return bool(re.search(rb"[A-Za-z]{2}|[\x80-\xff]", b"".join(self._pieces[stale_from:])))

    def _count(self, token: tuple[int, int]) -> None:
        self._runs = (self._runs + 1) * (self._latest == token[1])
        self._latest[1:] = self._latest[:-1]
        self._latest[0] = token[1]
        self._counted.append(token)

    def _loop_start(self, period: int) -> int | None:
        run = int(self._runs[period - 1])
        start = self._counted[-run][0]
        words = re.findall(r"[^\W\d_]+", self._text(self._counted[-period:]).lower())
        if run < NEEDED_WITHOUT_WORDS and not words:
            return None
        if b"".join(self._pieces[start:]) in self._prompt:  # it is copying
            return None
        question = self._question
        is_asked_for = re.search(r"\btimes\b|\d ?x\b|mal\b|repeat", question) and all(
            word in question for word in words
        )
        return None if is_asked_for and run < NEEDED_IF_ASKED_FOR else start

    def _text(self, tokens: Sequence[tuple[int, int]]) -> str:
        return b"".join(self._pieces[place] for place, _ in tokens).decode(errors="ignore")
