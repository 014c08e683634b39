"""Splitting, the index, and what a model is given."""

import stat
import sys
from threading import Event

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.documents import FILLER, TOWNS, gazetteer
from tokenglass.core.errors import Cancelled, ContextError, ModelError
from tokenglass.core.messages import Document, Message, make_parts
from tokenglass.core.sources import Passage
from tokenglass.documents import library as library_module
from tokenglass.documents.fitting import Reader, fit_documents
from tokenglass.documents.index import forget_files, index_file
from tokenglass.documents.library import Library
from tokenglass.documents.passages import LONGEST, excerpts, split
from tokenglass.documents.summary_requests import names_file, wants_summary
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

    monkeypatch.setattr(library_module, "locate_model", refuse)
    return Library()


def best(library, documents, query):
    return library.rank(documents, [query], *QUIET).passages[0].text(documents)


def words(text):
    return len(text.split())


def reader(context, write=None):
    return Reader(context, words, lambda chat: sum(words(m.prompt_text) + 4 for m in chat), write)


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
    caveat = offline.rank(documents, ["?"], *QUIET).caveat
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
    assert "isn't finished" in library.rank(TOWN_FILES, ["lamp"], *QUIET).caveat
    library.index(TOWN_FILES, *QUIET)
    assert not library.rank(TOWN_FILES, ["lamp"], *QUIET).caveat


def test_the_index_is_private_mends_itself_and_really_forgets(offline):
    assert "Thorbeck" in best(offline, TOWN_FILES, "lighthouse")
    index_file().write_bytes(b"damaged" * 999)
    assert "Thorbeck" in best(offline, TOWN_FILES, "lighthouse")
    assert sys.platform == "win32" or stat.S_IMODE(index_file().stat().st_mode) == 0o600
    forget_files([each.digest.hex() for each in TOWN_FILES[5:6]])
    assert b"horbeck" not in index_file().read_bytes() and b"Hollin" in index_file().read_bytes()


def test_what_fits_goes_in_whole_and_stays_in_its_turn(offline):
    chat = (asking("Hi", TOWN_FILES), Message.of("assistant", "Hello"), asking("Who?"))
    sent, given = fit_documents(chat, 100, reader(4000), offline, *QUIET)
    assert sent == chat and given.summary == "all of 8 files" and not index_file().exists()


def test_a_short_file_outlives_the_turn_that_it_came_in(offline):
    chat = (asking("Hi", TOWN_FILES[5:6]), Message.of("assistant", FILLER * 9), asking("Who?"))
    sent, given = fit_documents(chat, 20, reader(300), offline, *QUIET)
    assert given.how == "whole" and [each.documents for each in sent] == [[], [], TOWN_FILES[5:6]]


@pytest.mark.parametrize(
    ("question", "wanted"),
    [("And how old is it?", "1868"), ("When is the physician in?", "Tuesday")],
)
def test_a_follow_up_and_a_change_of_subject_both_find_their_passage(library, question, wanted):
    chat = [asking("Who built the lighthouse?", TOWN_FILES), Message.of("assistant", "Thorbeck.")]
    sent, _ = fit_documents([*chat, asking(question)], 20, reader(400), library, *QUIET)
    assert wanted in sent[-1].prompt_text and not sent[0].documents


@pytest.mark.parametrize("question", ["Translate this into French.", "Summarise this."])
def test_a_short_file_after_a_long_one_goes_in_whole(offline, question):
    memo = Document("memo.txt", "Lunch moves to noon.")
    chat = [asking("Where is Gault?", TOWN_FILES), Message.of("assistant", "In the north.")]
    model = reader(400)
    sent, _ = fit_documents([*chat, asking(question, [memo])], 20, model, offline, *QUIET)
    assert sent[-1].documents[-1] == memo and model.count_prompt(sent) <= 380


@pytest.mark.parametrize("context", [100, 131, 300, 900])
def test_passages_always_fit_and_leave_room_for_the_reply(offline, context):
    model = reader(context)
    sent, given = fit_documents([asking("Where is Gault?", TOWN_FILES)], 20, model, offline, *QUIET)
    assert "Gault is a town" in sent[0].prompt_text and model.count_prompt(sent) <= context - 20
    assert all(each.text(TOWN_FILES) in sent[0].prompt_text for each in given.passages)


def test_a_question_that_leaves_no_room_is_refused(offline):
    with pytest.raises(ContextError, match="leaves its files no room"):
        fit_documents([asking(FILLER * 2, TOWN_FILES)], 20, reader(160), offline, *QUIET)


@pytest.mark.parametrize(("copies", "is_cut"), [(1, False), (4, False), (40, True)])
def test_a_summary_reads_every_part_and_shortens_its_notes_until_they_fit(offline, copies, is_cut):
    documents = [Document("all.txt", "\n\n".join(gazetteer() * copies))]
    read = []

    def write(question, limit):
        assert model.count_prompt([question]) + limit <= 400
        read.append(question.prompt_text)
        return "note " * limit

    model = reader(400, write)
    sent, given = fit_documents([asking("Summarise this.", documents)], 50, model, offline, *QUIET)
    assert given.how == "notes" and given.notes in sent[0].prompt_text
    assert model.count_prompt(sent) <= 350 and ("evenly spread" in given.caveat) == is_cut
    assert is_cut or all("".join(read).count(f"{town} is a town") == copies for town in TOWNS)


def test_a_request_for_a_summary_is_told_from_a_question():
    wanted = [
        "",
        "Summarize this",
        "tl;dr",
        "Give me a short summary.",
        "Sum it up",
        "请总结这份文件",
    ]
    wanted += [
        "What is this paper about?",
        "What are the key points of the report?",
        "Summary please",
    ]
    wanted += ["Summarise it in about 100 words", "Fasse den Text zusammen", "Overview of a.pdf"]
    others = [
        "When was the Summary for Policymakers published?",
        "Summarise what it says about tax",
    ]
    others += ["Summarise page 12", "Who wrote the overview?", "Does his resume list Python?"]
    wanted += ["Summarize this document about climate", "Tell me what this document is about"]
    wanted += ["What does this file say?", "Can you summarize the annual report? I care about it."]
    others += ["What is the sum paid up front?", "Sum up the March invoices", "Summarise slide 3"]
    others += ["Summarise the termination clause.", "Summarize your last answer"]
    assert names_file("Summarise A.txt.", "x/a.txt") and not names_file("See data.txt", "a.txt")
    assert not names_file("Any license problems?", "x/LICENSE")
    assert [each for each in wanted + others if wants_summary(each)] == wanted


def test_a_later_turn_without_words_or_files_asks_for_no_summary(offline):
    chat = [asking("Who built the lighthouse?", TOWN_FILES), Message.of("assistant", "Thorbeck.")]
    _, given = fit_documents([*chat, asking("")], 20, reader(400), offline, *QUIET)
    assert given.how == "passages"


def test_a_full_cache_disk_still_finds_passages_and_still_forgets(offline):
    resource = pytest.importorskip("resource")
    library = Library()
    old, new = (
        Document("old.txt", "The zanzibar plan."),
        Document("new.txt", "A. " * 9000 + "Quokka."),
    )
    library.rank([old], ["plan"], *QUIET)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        best = library.rank([new], ["quokka"], *QUIET).passages[0]
        forget_files([old.digest.hex()])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Quokka" in best.text([new]) and not index_file().exists()
