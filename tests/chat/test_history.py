"""Summaries of a chat's first turns, titles, and where two replies part."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.chats import made_up_chats
from tokenglass.chat.comparing import Piece, parting
from tokenglass.chat.history import history_for, tidy_note
from tokenglass.chat.titles import tidy_title
from tokenglass.core.messages import Document, documents_in, make_parts


def test_a_summary_replaces_its_turns_but_not_their_documents():
    chat = made_up_chats(1, length=7)[0]
    branch = chat.branch()
    for place in (0, 2, 6):
        branch[place].parts = make_parts(f"Q{place}", others=[Document(f"{place}.txt", "text")])
    summaries = {branch[1].id: "Early", branch[3].id: "Later", "of another branch": "No"}
    chat.setup = chat.setup.changed(history_summaries=summaries)
    messages, summarised, _ = history_for(chat, branch[6].id)
    assert summarised == 4 and [each.text for each in messages[1:]] == [m.text for m in branch[4:]]
    assert messages[0].text.startswith("Be brief.") and messages[0].text.endswith("\nLater")
    assert documents_in(messages) == documents_in(branch)
    assert [history_for(chat, branch[place].id)[1] for place in (0, 2, 4)] == [0, 2, 4]


def test_a_note_loses_its_repeats_and_its_unfinished_end():
    assert (
        tidy_note("A costs 1.5 euros. B is out.\nB is out. B is") == "A costs 1.5 euros. B is out."
    )
    assert tidy_note("No full stop") == "No full stop"


@pytest.mark.parametrize(
    ("written", "question", "title"),
    [
        (' "Reversing a string."', "How do I reverse a string?", "Reversing a string"),
        ("**東京のラーメン**", "東京でラーメン屋を教えて", "東京のラーメン"),
        ("Cheap Lisbon trip", "What is gravity?", ""),
        ("Gravity is a force that pulls all things towards each other", "What is gravity?", ""),
        ("Gravity\u202e", "What is gravity?", ""),
    ],
)
def test_only_a_short_title_about_the_question_is_taken(written, question, title):
    assert tidy_title(written, question) == title


def pieces(*texts):
    return [Piece(text.encode(), None) for text in texts]


def test_replies_part_at_the_token_that_differs():
    assert parting(pieces("A", " cat"), pieces("A ", "cat")) is None
    assert parting(pieces("A", " cat", "."), pieces("A", " cats", ".")) == (1, 1)
    assert parting(pieces("A", " c", "at", "!"), pieces("A cat", "?")) == (3, 1)
    assert parting(pieces("A"), pieces("A", " cat")) == (1, 1)


@given(*[st.lists(st.text("ab", min_size=1, max_size=3), max_size=6)] * 2)
def test_the_text_before_the_parting_is_the_same(one, other):
    places = parting(pieces(*one), pieces(*other))
    assert (places is None) == ("".join(one) == "".join(other))
    if places:
        assert "".join(one[: places[0]]) == "".join(other[: places[1]])
