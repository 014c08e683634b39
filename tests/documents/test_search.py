"""Splitting, the index, and what a model is given."""

import stat
import sys
from dataclasses import replace
from threading import Event

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.documents import FILLER, TOWNS, gazetteer
from tokenglass.core.errors import Cancelled, ContextError, ModelError
from tokenglass.core.messages import Document, Message, documents_in, make_parts
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding
from tokenglass.core.sources import Given, Passage
from tokenglass.documents import embedding_models
from tokenglass.documents import library as library_module
from tokenglass.documents.choosing import NOTHING_GIVEN, Reader
from tokenglass.documents.fitting import fit_documents
from tokenglass.documents.index import forget_files, index_file
from tokenglass.documents.intents import intent_of
from tokenglass.documents.library import Library
from tokenglass.documents.linked import Linked
from tokenglass.documents.passages import LONGEST, excerpts, split
from tokenglass.documents.scopes import named_files
from tokenglass.text.sentences import sentences

QUIET = lambda progress: None, Event()
TOWN_FILES = [Document(f"{n}.txt", page) for n, page in enumerate(gazetteer())]
PIECES = ["a", "Bc", " ", ". ", "\n", "\n\n", "- ", "1. ", "|", "# ", "é。", '"', "\r", "x" * 700]
TEXTS = st.lists(st.sampled_from([*PIECES, "\u2028", "I\xa0.", "\x1c", "(", "word " * 150])).map(
    "".join
)


@pytest.fixture(autouse=True)
def own_index(tmp_path, monkeypatch):
    monkeypatch.setattr("tokenglass.documents.index.cache_folder", lambda: tmp_path)


@pytest.fixture(scope="module")
def library():
    return Library()


@pytest.fixture
def offline(monkeypatch):
    def refuse(*_):
        raise ModelError("Hugging Face can't be reached.")

    monkeypatch.setattr(embedding_models, "locate_model", refuse)
    return Library()


def best(library, documents, query):
    return library.search(documents, [query], *QUIET).hits[0][0].passage.text(documents)


def words(text):
    return len(text.split())


def reader(context, write=None, prefill_tok_s=None):
    def count(chat):
        return sum(words(each.prompt_text) + 4 for each in chat)

    return Reader(context, words, count, write, None, prefill_tok_s)


def fit(chat, limit, model, library, linked=(), **options):
    request = Request(tuple(chat), Decoding(max_tokens=limit), **options)
    return fit_documents(request, Linked(linked), model, library, *QUIET)[:2]


def asking(question, documents=()):
    return Message("user", make_parts(question, others=documents))


def test_sentences_follow_wrapped_lines_and_stop_at_headings_items_and_rows():
    text = (
        "# Pier 1. Costs\nDr. Ames paid $3.50 for it in the spring, which the\nCouncil had "
        "allowed. Why?\n1. First item\n| a. B | c |\nName: Ann\nAge: 7\n\n你好。再见。"
    )
    assert [text[start:end] for start, end in sentences(text)] == [
        "# Pier 1. Costs",
        "Dr. Ames paid $3.50 for it in the spring, which the\nCouncil had allowed.",
        *("Why?", "First item", "| a. B | c |", "Name: Ann", "Age: 7", "你好。", "再见。"),
    ]


@given(TEXTS | st.text())
def test_passages_are_short_and_hold_all_of_the_text_in_order(text):
    extents = list(split(Document("a", text)))
    assert "".join("".join(text[start:end].split()) for start, end in extents) == "".join(
        text.split()
    )
    assert all(0 < len(text[start:end].split(maxsplit=1)[-1]) <= LONGEST for start, end in extents)


def test_an_excerpt_has_its_page_its_heading_and_its_tables_first_row():
    rows = "".join(f"| ship {n} | {n * 7} |\n" for n in range(20_000))
    text = f"[Sheet 1]\nNone\n\n[Sheet 2]\n## Fleet\n\n| A title |\n| Name | Tons |\n{rows}"
    document = Document("a.xlsx", text, (0, text.index("[Sheet 2]")), "sheet")
    last = Passage(0, *list(split(document))[-1])
    (excerpt,) = excerpts([document], [last])
    assert excerpt.text == f"[Sheet 2]\n## Fleet\n| Name | Tons |\n{last.text([document])}"


def test_meaning_finds_a_passage_that_shares_no_word_with_the_question(library):
    documents = [
        *TOWN_FILES,
        Document("x", "The bakery sells bread."),
        Document("y", "A dog barked."),
    ]
    assert best(library, documents, "puppy noise") == "A dog barked."


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("Who builds lighthouses?", "Thorbeck"),
        ('lamp" OR NEAR(a b) * ^ -', "1868"),
        ("灯台はどこですか", "岬"),
        ("GRÖSSE oder Größe", "Größe"),
    ],
)
def test_offline_the_words_still_work_and_the_user_is_told(offline, query, found):
    documents = [*TOWN_FILES, Document("j", "古い灯台は岬にあります。"), Document("g", "Die Größe")]
    assert found in best(offline, documents, query)
    caveat = offline.search(documents, ["?"], *QUIET).caveat
    assert "words alone" in caveat and "can't be reached" in caveat


def test_only_changed_files_are_indexed_again_and_a_cancel_keeps_what_is_done(library):
    def left_to_do(documents, stop_after=None):
        seen = []
        cancel = Event()

        def report(progress):
            if progress.step == "Indexing by meaning":
                seen.append(progress.total)
                if len(seen) == stop_after:
                    cancel.set()

        library.index(documents, report, cancel)
        return max(seen, default=0)

    documents = [Document(f"{n}.txt", f"Note {n}") for n in range(20)]
    with pytest.raises(Cancelled):
        left_to_do(documents, stop_after=2)
    assert left_to_do(documents) == 12
    assert left_to_do([Document("0.txt", "Changed"), *documents[1:]]) == 1
    assert left_to_do(documents) == 0


def test_a_question_doesnt_wait_for_a_long_index(library, monkeypatch):
    monkeypatch.setattr(library_module, "MOST_WAITED_FOR", 3)
    assert "isn't finished" in library.search(TOWN_FILES, ["lamp"], *QUIET).caveat
    library.index(TOWN_FILES, *QUIET)
    assert not library.search(TOWN_FILES, ["lamp"], *QUIET).caveat


def test_the_index_is_private_mends_itself_and_really_forgets(offline):
    assert "Thorbeck" in best(offline, TOWN_FILES, "lighthouse")
    index_file().write_bytes(b"damaged" * 999)
    assert "Thorbeck" in best(offline, TOWN_FILES, "lighthouse")
    assert sys.platform == "win32" or stat.S_IMODE(index_file().stat().st_mode) == 0o600
    forget_files([each.digest.hex() for each in TOWN_FILES[5:6]])
    assert b"horbeck" not in index_file().read_bytes() and b"Hollin" in index_file().read_bytes()


def test_what_fits_goes_in_whole_and_stays_in_its_turn(offline):
    chat = (asking("Hi", TOWN_FILES), Message.of("assistant", "Hello"), asking("Who?"))
    sent, given = fit(chat, 100, reader(4000), offline)
    assert [each.documents for each in sent] == [TOWN_FILES, [], []]
    assert "has 8 files: 0.txt, 1.txt" in sent[-1].text
    assert given.summary == "all of 8 files" and not index_file().exists()


def test_a_short_file_outlives_the_turn_that_it_came_in(offline):
    chat = (asking("Hi", TOWN_FILES[5:6]), Message.of("assistant", FILLER * 9), asking("Who?"))
    sent, given = fit(chat, 20, reader(300), offline)
    assert given.how == "whole" and [each.documents for each in sent] == [[], [], TOWN_FILES[5:6]]


@pytest.mark.parametrize(
    ("question", "wanted"),
    [("And how old is it?", "1868"), ("When is the physician in?", "Tuesday")],
)
def test_a_follow_up_and_a_change_of_subject_both_find_their_passage(library, question, wanted):
    chat = [asking("Who built the lighthouse?", TOWN_FILES), Message.of("assistant", "Thorbeck.")]
    sent, _ = fit([*chat, asking(question)], 20, reader(400), library)
    assert wanted in sent[-1].prompt_text and not sent[0].documents


@pytest.mark.parametrize("question", ["Translate this into French.", "Summarise this."])
def test_a_short_file_after_a_long_one_goes_in_whole(offline, question):
    memo = Document("memo.txt", "Lunch moves to noon.")
    chat = [asking("Where is Gault?", TOWN_FILES), Message.of("assistant", "In the north.")]
    model = reader(400)
    sent, _ = fit([*chat, asking(question, [memo])], 20, model, offline)
    assert sent[-1].documents[-1] == memo and model.count_prompt(sent) <= 380


@pytest.mark.parametrize("context", [100, 131, 300, 900])
def test_passages_always_fit_and_leave_room_for_the_reply(offline, context):
    model = reader(context)
    sent, given = fit([asking("Where is Gault?", TOWN_FILES)], 20, model, offline)
    assert "Gault is a town" in sent[0].prompt_text and model.count_prompt(sent) <= context - 20
    assert all(each.text(TOWN_FILES) in sent[0].prompt_text for each in given.passages)


def test_a_question_that_leaves_no_room_is_refused(offline):
    with pytest.raises(ContextError, match="leaves its files no room"):
        fit([asking(FILLER * 2, TOWN_FILES)], 20, reader(160), offline)


@pytest.mark.parametrize(("copies", "is_cut"), [(1, False), (4, False), (40, True)])
def test_a_summary_reads_every_part_and_shortens_its_notes_until_they_fit(library, copies, is_cut):
    documents = [Document("all.txt", "\n\n".join(gazetteer() * copies))]
    read = []

    def write(question, limit):
        assert model.count_prompt([question]) + limit <= 400
        read.append(question.prompt_text)
        return "note " * limit

    model = reader(400, write)
    sent, given = fit([asking("Summarise this.", documents)], 50, model, library)
    assert given.how == "notes" and given.notes in sent[0].prompt_text
    assert model.count_prompt(sent) <= 350 and ("evenly spread" in given.caveat) == is_cut
    assert is_cut or all("".join(read).count(f"{town} is a town") == copies for town in TOWNS)


INTENTS = {
    "summary": "Summarize this|Sum it up|请总结这份文件|What is this paper about?|Summary please"
    "|What are the key points of the report?|Fasse Kapitel 3 zusammen|Résume ce document",
    "question": "Does the report have a summary?|Hat der Bericht eine Zusammenfassung?"
    "|Summarise what it says about tax|Sum up the March invoices|Does his resume list Python?"
    "|What is the rent in this file?|Which file has the budget?",
    "whole": "Translate this into French.|Übersetze das ins Englische",
    "chat": "thanks!|Danke schön|ok|Hello|Make it shorter",
    "files": "Which files are here?|Welche Dateien gibt es?|有哪些文件",
}


@pytest.mark.parametrize("intent", INTENTS)
def test_what_a_message_wants_is_told_by_its_meaning(library, intent):
    embed = library.model.open(*QUIET)
    assert [each for each in INTENTS[intent].split("|") if intent_of(each, embed) != intent] == []


def test_a_file_is_named_by_its_whole_name():
    files = dict(enumerate(Document(name, "") for name in ("x/a.txt", "y/a.txt", "x/LICENSE")))
    assert named_files("Summarise A.txt.", files) == [0, 1]
    assert named_files("Summarise y/a.txt", files) == [1]
    assert named_files("See data.txt. Any license problems?", files) == []


@pytest.mark.parametrize("heading", ["## {} {}", "Kapitel {}: {}", "{}. {}", "第{}章 {}"])
def test_a_chapter_is_summarised_alone_and_whole(library, heading):
    titles = [heading.format(n, town) for n, town in enumerate(TOWNS, 1)]
    chapters = [f"{title}\n\n{page}" for title, page in zip(titles, gazetteer(), strict=True)]
    book = Document("book.txt", "\n\n".join(["\n".join(titles), *chapters]))
    _, given = fit([asking("Fasse Kapitel 3 zusammen", [book])], 20, reader(700), library)
    assert [each.text([book]) for each in given.passages] == [chapters[2]]


def test_a_named_file_is_summarised_though_a_short_one_came_later(library):
    lease = Document("lease.txt", "\n\n".join(gazetteer()))
    chat = [asking("Hi", [lease]), Message.of("assistant", "Hello")]
    chat.append(asking("Summarise lease.txt", [Document("memo.txt", "Lunch moves to noon.")]))
    _, given = fit(chat, 20, reader(600, lambda question, limit: "A note."), library)
    assert given.how == "notes" and given.passages == (Passage(0, 0, len(lease.text)),)


@pytest.mark.parametrize(
    "question", ["Wer hat den Leuchtturm gebaut?", "灯塔是谁建造的？", "Кто построил маяк?"]
)
def test_a_question_finds_its_passage_in_another_language(library, question):
    sent, _ = fit([asking(question, TOWN_FILES)], 20, reader(600), library)
    assert "Thorbeck" in sent[0].prompt_text


def test_only_what_bears_on_the_question_is_given_and_the_model_is_told_its_share(library):
    sent, given = fit([asking("Who built the lighthouse?", TOWN_FILES)], 20, reader(1000), library)
    assert [each.document for each in given.passages] == [5]
    assert "has 8 files" in sent[0].text and "Shown above: 5.txt (all)" in sent[0].text


def test_when_nothing_matches_the_model_and_the_user_are_told(library):
    question = asking("Which enzyme breaks down lactose?", TOWN_FILES)
    sent, given = fit([question], 20, reader(1000), library)
    assert (
        not sent[0].documents and given.caveat == NOTHING_GIVEN and "found nothing" in sent[0].text
    )


def test_a_file_that_fits_but_is_slow_to_read_is_searched_unless_all_is_asked_for(library):
    chat = [asking("Who built the lighthouse?", [Document("a", "\n\n".join(gazetteer() * 2))])]
    slow, quick = (reader(8000, prefill_tok_s=rate) for rate in (100, 5000))
    assert fit(chat, 20, slow, library)[1].how == "passages"
    assert fit(chat, 20, quick, library)[1].how == "whole"
    _, whole = fit(chat, 20, slow, library, read_all=True)
    chat += [Message.of("assistant", "Thorbeck."), asking("When?")]
    assert whole.how == fit(chat, 20, slow, library, given={1: whole})[1].how == "whole"


def test_each_prompt_begins_with_the_one_before_until_a_file_changes(library):
    files = [replace(each, path=f"/{each.name}") for each in TOWN_FILES]
    model, chat, given, last = reader(8000, prefill_tok_s=1), [], {}, ()
    files.append(Document("more.txt", "Ships come and go. " * 200))
    for question in ("Who built the lighthouse?", "When is the physician in?", "Any enzymes?"):
        chat.append(asking(question, () if chat else files))
        sent, given[len(chat)] = fit(chat, 20, model, library, given=dict(given))
        assert sent[: len(last)] == last and given[len(chat)].how == "passages"
        last = sent
        chat.append(Message.of("assistant", "So."))
    assert "Thorbeck" in last[0].prompt_text
    new = Document("5.txt", "The lighthouse was built by Ida Voss.", path="/5.txt")
    sent, _ = fit([*chat, asking("Who built it?", [new])], 20, model, library, given=given)
    prompt = "".join(each.prompt_text for each in sent)
    assert "Ida Voss" in prompt and "Thorbeck" not in prompt


def test_files_of_one_name_from_two_folders_both_stay(offline):
    files = [Document("a.txt", text, path=f"/{text}/a.txt") for text in ("one", "two")]
    chat = [asking("Hi", files[:1]), Message.of("assistant", "Hi"), asking("Compare", files[1:])]
    assert documents_in(fit(chat, 20, reader(900), offline)[0]) == files


def test_the_model_is_told_the_line_of_a_definition(offline):
    code = Document("src/a.py", "import os\n\n\ndef parse_header(data):\n    return data\n")
    sent, _ = fit([asking("Where is parse_header defined?", [code])], 20, reader(900), offline)
    assert "parse_header is defined in src/a.py, line 4." in sent[0].text


def test_a_later_turn_without_words_or_files_asks_for_no_summary(offline):
    chat = [asking("Who built the lighthouse?", TOWN_FILES), Message.of("assistant", "Thorbeck.")]
    _, given = fit([*chat, asking("")], 20, reader(400), offline)
    assert given.how == "passages"


def test_a_full_cache_disk_still_finds_passages_and_still_forgets(offline):
    resource = pytest.importorskip("resource")
    library = offline
    old, new = (
        Document("old.txt", "The zanzibar plan."),
        Document("new.txt", "A. " * 9000 + "Quokka."),
    )
    library.search([old], ["plan"], *QUIET)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        best = library.search([new], ["quokka"], *QUIET).hits[0][0].passage
        forget_files([old.digest.hex()])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Quokka" in best.text([new]) and not index_file().exists()


def after_a_turn(first, question, model, library, then, now):
    """Return the messages of a project's second turn. Its files were `then`, and are `now`."""
    request = Request((asking(first),), Decoding(max_tokens=50))
    _, was_given, kept = fit_documents(request, Linked(then), model, library, *QUIET)
    chat = [asking(first), Message("assistant", make_parts("Yes.", others=kept)), asking(question)]
    return fit(chat, 50, model, library, now, given={1: was_given})[0]


def test_a_project_that_has_grown_is_not_put_whole_into_its_first_turn(offline):
    note = Document("note.txt", "The key is under the mat.", linked=True)
    grown = [note, *(replace(each, linked=True) for each in TOWN_FILES)]
    sent = after_a_turn("Hello", "Where is the key?", reader(600), offline, [note], grown)
    assert sent[0].documents == [note]


def test_the_files_are_listed_again_when_a_change_takes_out_their_list(offline):
    a, b, new = (Document(name, text, linked=True) for name, text in ("a1", "b2", "b3"))
    sent = after_a_turn("Hello", "And now?", reader(600), offline, [a, b], [a, new])
    assert "The user has 2 files" in "".join(each.text for each in sent)


def test_the_passages_of_a_deleted_question_go_into_no_other_message(offline):
    files = [replace(each, linked=True) for each in TOWN_FILES]
    reply = Message("assistant", make_parts("Yes.", others=files[:1]))
    chat = [Message.of("system", "Be brief."), reply, asking("Why?")]
    earlier = {1: Given("passages", (Passage(0, 0, 20),), briefing="Above is 1% of 0.txt.")}
    assert fit(chat, 50, reader(600), offline, files, given=earlier)[0][0] == chat[0]
