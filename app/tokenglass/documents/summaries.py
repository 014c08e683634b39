"""Summarises documents that don't fit the context: notes on each part, and then on the notes."""

from collections.abc import Callable, Sequence

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.events import LoadProgress
from tokenglass.core.messages import Document, Message, make_parts
from tokenglass.core.sources import Given, Passage
from tokenglass.documents.passages import excerpts

MOST_PARTS = 40  # bounds the wait
NOTE_TOKENS = 60, 200
SAMPLES = 20  # passages, whose tokens are counted to estimate those of all
INSTRUCTION = (
    "Summarise this text in at most {} words. Keep its main facts, names and numbers, "
    "and write in its language."
)
FOCUS = "Above all, keep what bears on this request:"

Write = Callable[[Message, int], str]  # a question and a limit in tokens, to the model's answer


def take_notes(
    documents: Sequence[Document],
    every: list[Passage],
    part_tokens: int,
    room: int,
    count: Callable[[str], int],
    write: Write,
    report: ProgressCallback,
    focus: str = "",
) -> Given:
    """Write notes of at most `room` tokens on these passages, for the request `focus` if any."""
    passages = _thinned(documents, every, MOST_PARTS * part_tokens, count)
    sizes = [count(excerpts(documents, [each])[0].prompt_text) for each in passages]
    parts = [excerpts(documents, passages[run]) for run in _runs(sizes, part_tokens)]
    step = "Taking notes"
    while True:
        shortest, longest = (min(limit, room, part_tokens // 3) for limit in NOTE_TOKENS)
        limit = min(max(room // len(parts) - 8, shortest), longest)
        notes = []
        for done, part in enumerate(parts):
            report(LoadProgress(step, done, len(parts)))
            instruction = INSTRUCTION.format(limit // 2) + f" {FOCUS} {focus}" * bool(focus)
            question = make_parts(instruction, others=part)
            notes.append(write(Message("user", question), limit))
        sizes = [min(count(note) + 2, part_tokens // 2) for note in notes]  # two make a part
        if len(notes) == 1 or sum(map(count, notes)) + 2 * len(notes) <= room:
            break
        parts = [[Document("notes", "\n\n".join(notes[run]))] for run in _runs(sizes, part_tokens)]
        step = "Shortening the notes"
    caveat = ""
    if len(passages) < len(every):
        caveat = (
            f"The notes cover {len(passages):,} of {len(every):,} passages, evenly spread. "
            "Reading all would take too long."
        )
    return Given("notes", _merged(documents, passages), "\n\n".join(notes), caveat)


def _thinned(
    documents: Sequence[Document], passages: list[Passage], most: int, count: Callable[[str], int]
) -> list[Passage]:
    samples = passages[:: len(passages) // SAMPLES + 1]
    tokens = sum(count(each.text(documents)) for each in samples) / len(samples)
    kept = min(max(int(most / max(tokens, 1)), 1), len(passages))
    return [passages[number * len(passages) // kept] for number in range(kept)]


def _runs(sizes: Sequence[int], most: int) -> list[slice]:
    """Group neighbours, so that no group's sizes add up to more than `most`."""
    starts = [0]
    total = 0
    for place, size in enumerate(sizes):
        if total and total + size > most:
            starts.append(place)
            total = 0
        total += size
    return [slice(*pair) for pair in zip(starts, [*starts[1:], len(sizes)], strict=True)]


def _merged(documents: Sequence[Document], passages: Sequence[Passage]) -> tuple[Passage, ...]:
    merged = list(passages[:1])
    for passage in passages[1:]:
        last = merged[-1]
        is_beside = last.document == passage.document
        if is_beside and not documents[last.document].text[last.end : passage.start].strip():
            merged[-1] = Passage(last.document, last.start, passage.end)
        else:
            merged.append(passage)
    return tuple(merged)
