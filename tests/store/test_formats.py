"""Imports and exports, through the command line."""

import json
import zipfile
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.imports import assert_sound, damaged
from tokenglass.cli.main import main
from tokenglass.store.database import ChatStore
from tokenglass.store.formats.reading import read_chats

WHEN = 1_700_000_000


def node(parent, role, at, **content):
    message = {"author": {"role": role}, "create_time": WHEN + at, "content": content}
    return {"parent": parent, "message": message}


def said(text):
    return [{"type": "text", "text": text}]


def version(text, *steps):
    return {
        "type": "multiStep",
        "role": "assistant",
        "steps": [*steps, {"type": "contentBlock", "content": said(text)}],
    }


CHATGPT = {
    "title": "Größe",
    "create_time": WHEN,
    "current_node": "first",
    "mapping": {
        "second": node("q", "assistant", 4, content_type="text", parts=["Other"]),
        "root": {"parent": None, "message": None},
        "hidden": {
            "parent": "root",
            "message": node("", "user", 0, parts=["x"])["message"]
            | {"metadata": {"is_visually_hidden_from_conversation": True}},
        },
        "q": node(
            "hidden", "user", 1, content_type="multimodal_text", parts=[{"size": 1}, "Größe?"]
        ),
        "think": node("q", "assistant", 2, content_type="thoughts", thoughts=[{"content": "Hm"}]),
        "first": node("think", "assistant", 3, content_type="text", parts=["Size"]),
    },
}
WEBUI = {
    "title": "Größe",
    "history": {
        "currentId": "a",
        "messages": {
            "q": {"parentId": None, "role": "user", "content": "Größe?", "timestamp": WHEN},
            "a": {
                "parentId": "q",
                "role": "assistant",
                "content": "",
                "output": [
                    {"type": "reasoning", "content": said("Hm")},
                    {"type": "message", "content": said("Size")},
                ],
            },
            "b": {"parentId": "q", "role": "assistant", "content": "Other"},
        },
    },
}
THINKING = {"type": "contentBlock", "style": {"type": "thinking"}, "content": said("Hm")}
LM_STUDIO = {
    "name": "Größe",
    "createdAt": WHEN * 1000,
    "messages": [
        {"versions": [{"type": "singleStep", "role": "user", "content": said("Größe?")}]},
        {"versions": [version("Size", THINKING), version("Other")], "currentlySelected": 0},
    ],
}
OPENAI = [
    {"role": "system", "content": "Be brief"},
    {"role": "user", "content": said("Größe?")},
    {"role": "assistant", "content": "Size"},
]
SHAREGPT = {
    "system": "Be brief",
    "conversations": [{"from": "human", "value": "Größe?"}, {"from": "gpt", "value": "Size"}],
}


@pytest.fixture
def bring(tmp_path, home, capsys):
    def run(contents, encoding="utf-8", code=0):
        file = tmp_path / "chats"
        if contents is not None:
            text = (
                contents
                if isinstance(contents, str)
                else json.dumps(contents, ensure_ascii=False, indent=1)
            )
            file.write_text(text, encoding=encoding)
        assert main(["import", str(file)]) == code
        with closing(ChatStore(home / "chats.db")) as store:
            return [store.load(each.id) for each in store.summaries()], "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("contents", [[CHATGPT], [{"chat": WEBUI}], [WEBUI], LM_STUDIO])
def test_branches_dates_and_reasoning_survive_and_arrive_once(bring, contents):
    (chat,), _ = bring(contents)
    question, answer = chat.branch()
    assert (chat.title, chat.created, question.text) == ("Größe", WHEN, "Größe?")
    assert WHEN <= answer.created <= chat.updated < WHEN + 9 and answer.reasoning == "Hm"
    assert [each.text for each in chat.versions(answer)] == ["Size", "Other"]
    for encoding in ("utf-8-sig", "utf-16"):
        assert bring(contents, encoding) == ([chat], "Imported 0 chats, 1 already here.\n")


@pytest.mark.parametrize("contents", [OPENAI, [OPENAI], {"messages": OPENAI}, SHAREGPT, [SHAREGPT]])
def test_plain_lists(bring, contents):
    bring(contents)
    (chat,), _ = bring(contents)
    assert [chat.system_prompt, *(each.text for each in chat.branch())] == [
        "Be brief",
        "Größe?",
        "Size",
    ]


def test_a_later_export_adds_only_its_new_messages(bring):
    bring([CHATGPT | {"id": "x"}])
    more = CHATGPT["mapping"] | {"next": node("first", "user", 50, parts=["More"])}
    (chat,), _ = bring([CHATGPT | {"id": "x", "mapping": more, "current_node": "next"}])
    assert len(chat.messages) == 4 and chat.branch()[-1].text == "More"


def test_a_zip_in_parts(bring, tmp_path):
    with zipfile.ZipFile(tmp_path / "chats", "w") as archive:
        archive.writestr("user.json", "{}")
        for n in range(2):
            archive.writestr(f"../conversations-00{n}.json", json.dumps([CHATGPT | {"id": n + 1}]))
    assert bring(None)[1] == "Imported 2 chats.\n"


def test_bad_records_are_named_and_the_rest_arrive(bring):
    loop = {"title": "Loop", "mapping": {"a": node("b", "user", 0), "b": node("a", "user", 0)}}
    chats, told = bring([loop, 7, CHATGPT, {"title": "Odd", "mapping": 3}])
    assert len(chats) == 1 and all(
        part in told for part in ("'Loop'", "Record 2", "'Odd'", "3 skipped")
    )
    chats, told = bring(f'{{"messages": [oops\n{json.dumps({"messages": OPENAI})}\n')
    assert len(chats) == 2 and "Record 1 of chats was skipped: it is not valid JSON" in told
    chats, told = bring(json.dumps([WEBUI, WEBUI])[:-40])
    assert len(chats) == 3 and "cut short" in told


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not JSON"),
        ("Dear diary", "not JSON"),
        ("[]", "No chats"),
        ('{"a": 1}', "not a chat"),
        ('{"version": 2, "chats": []}', "newer"),
        ("[" * 10**5, "damaged"),
    ],
    ids=range(6),
)
def test_other_files_are_refused_in_a_line(bring, text, cause):
    chats, told = bring(text, code=1)
    assert not chats and cause in told and told.count("\n") == 1


@given(st.sampled_from([CHATGPT, WEBUI, LM_STUDIO, {"messages": OPENAI}, SHAREGPT]), st.data())
def test_any_damaged_field_gives_a_sound_chat_or_a_note(tmp_path_factory, record, data):
    assert_sound(tmp_path_factory.mktemp("damaged"), [damaged(record, data)])


def test_export_as_markdown_and_as_json_that_other_programs_wrote(bring, capsys, tmp_path):
    messages = [{"id": 1, "parent": None, "role": "user", "content": "Hi"}]
    chats, _ = bring(
        {"chats": [{"title": t, "messages": messages} for t in ("<a>", "b")], "version": 1}
    )
    assert [len(chat.messages) for chat in chats] == [1, 1]
    assert main(["export", "--chat", "<a>", "--output", str(tmp_path / "a.md")]) == 0
    assert (tmp_path / "a.md").read_text() == "# \\<a\\>\n\n## You\n\nHi\n"
    assert main(["export"]) == 0
    assert {chat["title"] for chat in json.loads(capsys.readouterr().out)["chats"]} == {"<a>", "b"}
    assert main(["export", "--output", str(tmp_path / "no" / "a.json")]) == 1


def test_a_role_is_read_in_any_case_and_an_unknown_one_is_named(bring):
    records = [{"messages": [{"role": role, "content": "Hi"}]} for role in (" User", "narrator")]
    (chat,), told = bring(records)
    assert chat.branch()[0].role == "user" and "unknown role 'narrator'" in told


def test_a_chat_that_has_grown_shows_its_new_end(bring):
    bring(LM_STUDIO)
    (chat,), _ = bring(LM_STUDIO | {"messages": LM_STUDIO["messages"] * 2})
    assert len(chat.branch()) == 4


def test_a_file_cut_short_inside_a_character_keeps_its_encoding(bring, tmp_path):
    whole = json.dumps([WEBUI, WEBUI], ensure_ascii=False).encode()
    (tmp_path / "chats").write_bytes(whole[: whole.rindex("ß".encode()) + 1])
    assert bring(None)[0][0].title == "Größe"


def test_two_exports_joined_in_one_file_both_count(tmp_path):
    exports = (json.dumps([{"messages": [{"role": "user", "content": text}]}]) for text in "ab")
    (file := tmp_path / "joined.json").write_text("\n".join(exports))
    assert [found.what.title for found in read_chats([file])] == ["a", "b"]


def test_files_and_tool_calls_are_named_in_the_older_formats(bring):
    files = [{"type": "file", "name": "a.pdf"}]
    call = {"function": {"name": "add", "arguments": "[1, 2]"}}
    openai = [
        {"role": "user", "content": [{"type": "file", "file": {"filename": "a.pdf"}}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "3"},
        {"role": "assistant", "content": "Three"},
    ]
    webui = {"chat": {"messages": [{"role": "user", "content": "", "files": files}]}}
    lm_studio = {"messages": [{"versions": [{"role": "user", "content": files}]}]}
    chats, _ = bring([{"messages": openai}, webui, lm_studio])
    assert [chat.branch()[0].text for chat in chats] == ["[file: a.pdf]"] * 3
    (reply,) = (each for chat in chats for each in chat.branch()[1:])
    assert (reply.text, reply.reasoning) == ("Three", "Tool call to add\n\n```json\n[1, 2]\n```")


def test_open_webuis_folded_reasoning(bring):
    folded = (
        '<details type="reasoning" done="true"><summary>Thought</summary>\n> Hm\n</details>\nSize'
    )
    (chat,), _ = bring({"chat": {"messages": [{"role": "assistant", "content": folded}]}})
    assert [(each.text, each.reasoning) for each in chat.branch()] == [("Size", "Hm")]


@pytest.mark.parametrize("bad", ['{"messages": oops}', '{"messages": [', '{"a": "cut'])
def test_bad_lines_cost_linear_work_and_only_the_first_are_listed(bring, monkeypatch, bad):
    counted = []
    original = json.JSONDecodeError.__init__

    def count(error, message, document, position):
        counted.append(position)  # an error counts the lines up to here
        original(error, message, document, position)

    monkeypatch.setattr(json.JSONDecodeError, "__init__", count)
    good = json.dumps({"messages": OPENAI})
    text = "\n".join([bad] * 1200 + [good])
    chats, told = bring(text)
    assert len(chats) == 1 and "1,200 skipped" in told and told.count("not valid JSON") == 1000
    assert sum(counted) < 3 * len(text)


def test_a_deleted_chat_comes_back_and_is_counted(bring, home):
    (chat,), _ = bring([WEBUI])
    chat.deleted = True
    with closing(ChatStore(home / "chats.db")) as store:
        store.save(chat, [])
    chats, told = bring([WEBUI, WEBUI])
    assert len(chats) == 1 and told == "Imported 1 chat, 1 already here.\n"
