"""ChatGPT's marks, tool calls and files."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.imports import assert_sound, damaged, imported, shown, write_files
from tokenglass.store.formats import chatgpt
from tokenglass.store.formats.chatgpt_marks import without_marks
from tokenglass.store.formats.tree import BadRecord


def mark(*fields):
    return "\ue200" + "\ue202".join(fields) + "\ue201"


def message(role, *parts, recipient="all", content=None, **metadata):
    return {
        "author": {"role": role},
        "recipient": recipient,
        "content": content or {"content_type": "text", "parts": list(parts)},
        "metadata": metadata,
    }


def export(*messages):
    mapping = {str(n): {"parent": str(n - 1), "message": each} for n, each in enumerate(messages)}
    return {"title": "Tides", "create_time": 1_700_000_000, "mapping": mapping}


CITE = mark("cite", "turn0search1", "turn0news2")
PAGES = [
    {"url": "https://example.com/a_(b)", "attribution": "The [Example]", "title": "Long title"},
    {"url": "javascript:void(0)", "attribution": "Script"},
    {"url": "https://example.org/"},
]
METADATA = {
    "content_references": [
        {"matched_text": CITE, "items": PAGES},
        {"matched_text": " ", "type": "sources_footnote", "safe_urls": ["https://example.net"]},
        {"matched_text": mark("url", "Docs", "turn1"), "item": {"url": "https://example.com/d"}},
    ],
    "citations": [{"start_ix": 3, "metadata": {"url": "https://example.com/o", "title": "Old"}}],
}
LINKS = r"([The \[Example\]](https://example.com/a_%28b%29), [example.org](https://example.org/))"
FILE = message("user", "", attachments=[{"id": "file-1", "name": "tides.csv"}])
CODE = {"content_type": "code", "language": "unknown", "text": "print('```')"}
CALL = message("assistant", recipient="python", content=CODE)
CALL_TEXT = "Tool call to python\n\n````\nprint('```')\n````"
OUTPUT = message("tool", "```")
REPLY = message("assistant", f"At six. {CITE}", **METADATA)
TIDES = export(message("user", "Hi"), message("assistant", "Hello"), FILE, CALL, OUTPUT, REPLY)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"At six. {CITE} Yes", f"At six. {LINKS} Yes"),
        (f"At six {mark('cite', 'turn9view9')}.", "At six."),
        (f"Read {mark('filecite', 'turn0file0', 'L1-L2')} it", "Read it"),
        ("In " + mark("entity", json.dumps(["city", "Łódź", "Poland"])) + ".", "In Łódź."),
        ("**" + mark("product_entity", '["turn0product1","Kettle"]') + "**", "**Kettle**"),
        (mark("products", '{"selections":[["t0","Kettle"],["t1","Pot"]]}'), "Kettle, Pot"),
        (mark("url", "Site", "https://example.com"), "[Site](https://example.com)"),
        (mark("url", "Docs", "turn1"), "[Docs](https://example.com/d)"),
        (mark("url", "Lost", "turn2"), "Lost"),
        (mark("genui", '{"math_block_widget":{"content":"x^2"}}'), "$$x^2$$"),
        (mark("image_group", '{"query":["tide"]}') + "Tides", "Tides"),
        ("\ue203Cited words\ue204\ue206", "Cited words"),
        ('In \ue200entity\ue202["city","Ly', "In Ly"),
        ("A \ue200 stray loses nothing", "A  stray loses nothing"),
        ("Yes【4†source】 no【5:1†a.pdf】", "Yes([Old](https://example.com/o)) no"),
        ("【重要】 stays", "【重要】 stays"),
    ],
    ids=range(16),
)
def test_marks(text, expected):
    assert without_marks(text, METADATA) == expected


def test_a_file_is_named_and_a_call_is_in_the_reasoning_of_its_reply(tmp_path, home):
    (chat,), _ = imported(home, write_files(tmp_path / "a.zip", {"conversations.json": [TIDES]}))
    assert shown(chat)[2:] == [("[file: tides.csv]", ""), (f"At six. {LINKS}", CALL_TEXT)]


@pytest.mark.parametrize("after", [[], [OUTPUT], [OUTPUT, message("user", "Thanks")]])
def test_a_call_that_no_reply_follows_is_kept(after):
    chat = chatgpt.read(export(message("user", "Draw"), CALL, *after))
    assert shown(chat)[:2] == [("Draw", ""), ("", CALL_TEXT)]


def test_a_picture_is_marked_once_and_the_users_own_text_is_untouched():
    picture = {"content_type": "image_asset_pointer", "asset_pointer": "sediment://file_1"}
    files = [{"id": "file_1", "name": "a.png"}, {"id": "file_2", "name": "b.pdf"}]
    chat = chatgpt.read(export(message("user", picture, CITE, attachments=files)))
    assert shown(chat) == [(f"[image]\n{CITE}\n\n[file: b.pdf]", "")]


def test_long_runs_of_calls_are_joined_once_and_endless_copies_are_refused():
    run = export(message("user", "Go"), *[CALL] * 3000, message("assistant", "Done"))
    assert chatgpt.read(run).branch()[1].reasoning.count("Tool call") == 3000
    replies = {
        f"r{n}": {"parent": "3000", "message": message("assistant", "x")} for n in range(200)
    }
    with pytest.raises(BadRecord, match="share the same reasoning"):
        chatgpt.read(run | {"mapping": run["mapping"] | replies})


@given(st.data())
def test_any_damaged_field_gives_a_sound_chat_or_a_note(tmp_path_factory, data):
    assert_sound(tmp_path_factory.mktemp("damaged"), [damaged(TIDES, data)])
