"""How `ask` reports the passages that the model was given, and a reply's sources."""

from collections.abc import Iterator, Sequence

from tokenglass.core.messages import Document
from tokenglass.core.sources import Given, Passage, Query, SourcedSentence, warning
from tokenglass.text.sentences import Extent


def as_json(
    documents: Sequence[Document],
    given: Given | None,
    sentences: Sequence[SourcedSentence],
    unfounded: Sequence[Extent],
) -> dict[str, object]:
    def described(passage: Passage) -> dict[str, object]:
        document = documents[passage.document]
        page = document.page_at(passage.start)
        return {"file": document.name, "page": page, "quote": passage.text(documents)}

    was_searched = given and given.how == "passages"
    return {
        "sources": [
            {"start": sentence.start, "end": sentence.end}
            | described(source.passage)
            | {"confirmed": source.confirmed}
            for sentence in sentences
            for source in sentence.sources
        ],
        "passages": [*map(described, given.passages)] if given and was_searched else [],
        "not_in_files": [{"start": start, "end": end} for start, end in unfounded],
        "query": _query_as_json(given.query, documents) if given and given.query else None,
    }


def _query_as_json(query: Query, documents: Sequence[Document]) -> dict[str, object]:
    return {
        "file": documents[query.table.document].name,
        "sql": query.sql,
        "words": query.words,
        "rows": query.rows,
        "result": query.result,
        "error": query.error or None,
    }


def as_lines(
    documents: Sequence[Document],
    given: Given | None,
    sentences: Sequence[SourcedSentence],
    text: str,
) -> Iterator[str]:
    def quoted(passage: Passage) -> str:
        return f"{passage.place(documents)}: “{_one_line(passage.text(documents))}”"

    if sentences:
        yield "\nSources:"
    for number, sentence in enumerate(sentences, 1):
        yield f"{number}. {_one_line(text[sentence.start : sentence.end])}"
        for source in sentence.sources:
            yield f"   {source.verdict} {quoted(source.passage)}"
        if not sentence.sources:
            yield f"   {sentence.verdict}"
    yield from filter(None, [warning(sentences)])
    if given and given.how == "passages" and given.passages:
        yield "\nRetrieved passages, which the model was given:"
        yield from (f"- {quoted(passage)}" for passage in given.passages)
    elif given and given.how == "notes":
        yield f"\nThe notes that the model was given:\n{given.notes}"


def _one_line(text: str) -> str:
    return " ".join(text.split())
