"""Imports from Claude, Google AI Studio, Jan, SillyTavern and llama.cpp's web UI."""

import base64
import json
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.imports import (
    as_lines,
    assert_sound,
    damaged,
    imported,
    shown,
    version_texts,
    write_files,
)
from tokenglass.core.messages import Document
from tokenglass.store.formats import ai_studio, claude, jan, llama_cpp, sillytavern

WHEN = 1_700_000_000
ISO = "2023-11-14T22:13:20.000000Z"
NOTES = Document("notes.txt", "High at six")
CALL = 'Tool call to search\n\n```json\n{\n  "for": "tide"\n}\n```'
SEARCH = {"for": "tide"}
SEARCH_TEXT = json.dumps(SEARCH, indent=2)


def claude_message(name, parent, sender, *blocks, **more):
    place = {"uuid": name, "parent_message_uuid": parent, "sender": sender, "created_at": ISO}
    return place | {"text": "repeated", "content": list(blocks)} | more


def text_block(text):
    return {"type": "text", "text": text}


CLAUDE = {
    "uuid": "c",
    "name": "Tides",
    "created_at": ISO,
    "chat_messages": [
        claude_message(
            "q",
            claude.ROOT,
            "human",
            text_block("Größe?"),
            attachments=[{"file_name": NOTES.name, "extracted_content": NOTES.text}],
            files=[{"file_name": NOTES.name}],
        ),
        claude_message("a", "q", "assistant", text_block("Other")),
        claude_message(
            "b",
            "q",
            "assistant",
            {"type": "thinking", "thinking": "Hm"},
            {"type": "tool_use", "name": "search", "input": SEARCH},
            {"type": "tool_result", "content": [text_block("Found")]},
            text_block("Size"),
        ),
    ],
}


def studio(*chunks):
    return {
        "runSettings": {"temperature": 1},
        "systemInstruction": {"text": "Be brief"},
        "chunkedPrompt": {"chunks": list(chunks), "pendingInputs": [{"text": "", "role": "user"}]},
    }


QUESTION = {"role": "user", "text": "Größe?", "createTime": ISO}
THOUGHT = {
    "role": "model",
    "text": "Hm",
    "isThought": True,
    "parts": [{"text": "Hm", "thought": True}],
}
STUDIO = studio(
    QUESTION, THOUGHT, {"role": "model", "text": "Size", "parts": [{"text": "Si"}, {"text": "ze"}]}
)
STUDIO_BRANCH = studio(
    QUESTION | {"branchParent": {"promptId": "prompts/1", "displayName": "Tides v1.2"}},
    {"role": "model", "text": "Other"},
)


def jan_part(text, kind="text"):
    return {"type": kind, "text": {"value": text, "annotations": []}}


def jan_message(name, role, *parts, **metadata):
    place = {"id": name, "object": "thread.message", "thread_id": "t", "created_at": WHEN * 1000}
    return place | {"role": role, "content": list(parts), "metadata": metadata}


JAN_THREAD = {
    "id": "t",
    "object": "thread",
    "title": "Tides",
    "assistants": [{"id": "jan", "instructions": "Be brief"}],
}
JAN = [
    jan_message(
        "q",
        "user",
        jan_part(
            "Größe?\n\n[ATTACHED_FILES]\n- file_id: 1, name: notes.txt, size: 11\n[/ATTACHED_FILES]"
        ),
        parentId=None,
        activeChildId="a",
        inline_file_contents=[{"name": NOTES.name, "content": NOTES.text}],
    ),
    jan_message(
        "a",
        "assistant",
        jan_part("Hm", "reasoning"),
        {"type": "tool_call", "tool_name": "search", "input": SEARCH, "output": "Found"},
        jan_part("Size"),
        parentId="q",
    ),
    jan_message("b", "assistant", jan_part("Other"), parentId="q"),
]
TAVERN = [
    {"user_name": "unused", "character_name": "unused", "chat_metadata": {"integrity": "1"}},
    {"name": "User", "is_user": True, "send_date": ISO, "mes": "Größe?", "extra": {}},
    {
        "name": "Guide",
        "is_user": False,
        "send_date": ISO,
        "mes": "Size",
        "extra": {"reasoning": "Hm"},
        "swipe_id": 1,
        "swipes": ["Other", "Size, before an edit"],
        "swipe_info": [{"send_date": ISO, "extra": {"reasoning": "Well"}}, None],
    },
]


def llama_message(name, parent, role, content, **more):
    place = {"id": name, "convId": "c", "parent": parent, "timestamp": WHEN * 1000}
    return place | {"type": "text", "role": role, "content": content, "toolCalls": ""} | more


CALLS = [{"type": "function", "function": {"name": "search", "arguments": SEARCH_TEXT}}]
LLAMA = {
    "conv": {"id": "c", "name": "Tides", "currNode": "a", "lastModified": WHEN * 1000},
    "messages": [  # a browser's database gives them in the order of their ids
        llama_message("a", "output", "assistant", "Size"),
        llama_message("b", "q", "assistant", "Other"),
        llama_message(
            "call", "q", "assistant", "", reasoningContent="Hm", toolCalls=json.dumps(CALLS)
        ),
        llama_message("output", "call", "tool", "Found"),
        llama_message(
            "q", "s", "user", "Größe?", extra=[{"name": NOTES.name, "content": NOTES.text}]
        ),
        llama_message("root", None, "system", "", type="root"),
        llama_message("s", "root", "system", "Be brief"),
    ],
}
LLAMA_LINES = [
    {"type": "session", "harness": "llama.app"} | LLAMA["conv"],
    *(
        {"type": "message", "message": each | {"toolCalls": json.loads(each["toolCalls"] or "[]")}}
        for each in LLAMA["messages"]
    ),
]
JAN_FILES = {"threads/t/thread.json": JAN_THREAD, "threads/t/messages.jsonl": as_lines(JAN)}
EXPORTS = {
    "claude": {"conversations.json": [CLAUDE], "users.json": [{"uuid": "u"}]},
    "studio": {
        "Drive/Branch of Tides v1.2": STUDIO_BRANCH,
        "Drive/Tides v1.2": STUDIO,
        "Drive/attached": "Not a chat",
    },
    "jan": JAN_FILES | {"assistants/jan/assistant.json": {"id": "jan"}},
    "tavern": {
        "chats/Guide/Tides.jsonl": as_lines(TAVERN),
        "backups/chat_guide.jsonl": as_lines([TAVERN[0], TAVERN[1] | {"mes": "Deleted"}]),
        "groups/1.json": {"id": "1", "chats": ["Tides"]},
        "settings.json": {"theme": "dark"},
    },
    "llama": {"conversations_2023-11-14.json": [LLAMA]},
    "llama lines": {"conv_c_tides.jsonl": as_lines(LLAMA_LINES), "__MACOSX/._a.jsonl": "\0"},
}


@pytest.mark.parametrize("place", ["folder", "export.zip"])
@pytest.mark.parametrize("app", EXPORTS)
def test_branches_reasoning_and_dates_arrive_once(tmp_path, home, app, place):
    (chat,), result = imported(home, write_files(tmp_path / place, EXPORTS[app]))
    assert result.summary == "Imported 1 chat."
    assert chat.title == ("Tides v1.2" if app == "studio" else "Tides") and chat.created == WHEN
    has_tools = app not in ("studio", "tavern")
    assert shown(chat) == [("Größe?", ""), ("Size", f"Hm\n\n{CALL}" if has_tools else "Hm")]
    assert sorted(version_texts(chat, 1)) == ["Other", "Size"]
    assert chat.branch()[0].documents == ([NOTES] if has_tools else [])
    assert chat.system_prompt == ("" if app in ("claude", "tavern") else "Be brief")


def test_one_folder_can_hold_several_apps_exports_and_zips(tmp_path, home):
    folder = write_files(tmp_path / "all", {"conversations.json": [LLAMA]} | EXPORTS["studio"])
    write_files(folder / "conversations-000.zip", EXPORTS["claude"])
    write_files(folder, EXPORTS["tavern"] | JAN_FILES)
    assert imported(home, folder)[1].summary == "Imported 5 chats."


def test_claudes_older_export_and_its_artifacts():
    artifact = {"command": "create", "title": "Sum", "language": "python", "content": "1 + 1"}
    messages = [
        {"uuid": "q", "sender": "human", "text": "", "files": [{"file_name": "a.png"}]},
        {"uuid": "a", "sender": "assistant", "text": "Seen"},
        {
            "sender": "assistant",
            "content": [{"type": "tool_use", "name": "artifacts", "input": artifact}],
        },
    ]
    chat = claude.read({"uuid": "c", "chat_messages": messages})
    assert [text for text, _ in shown(chat)] == [
        "[file: a.png]",
        "Seen",
        "Sum\n\n```python\n1 + 1\n```",
    ]


def test_ai_studios_files_and_code_join_their_turn():
    pasted = {"mimeType": "text/plain", "data": base64.b64encode("Größe".encode()).decode()}
    code = {"executableCode": {"language": "PYTHON", "code": "1 + 1"}}
    record = studio(
        {"role": "user", "driveImage": {"id": "1"}},
        {"role": "user", "inlineFile": pasted},
        {"role": "user", "text": "Sum?"},
        {"role": "model"} | code,
        {"role": "model", "text": "Two", "isEdited": True, "parts": [{"text": "Three"}]},
    )
    chat = ai_studio.read(record, "Sums", WHEN)
    assert shown(chat) == [
        ("Sum?\n\n[image]", ""),
        ("Two", "Tool call to python\n\n```python\n1 + 1\n```"),
    ]
    assert chat.branch()[0].documents[0].text == "Größe" and chat.created == WHEN


def test_ai_studios_undated_chats_that_begin_alike_stay_apart(tmp_path, home):
    record = studio({"role": "user", "text": "Hi"})
    folder = write_files(tmp_path / "drive", {".NET": record, "Tides": record, "Tides (1)": record})
    assert [chat.title for chat in imported(home, folder / "Tides", folder)[0]] == [".NET", "Tides"]


@pytest.mark.parametrize(
    "names", [["thread.json"], ["messages.jsonl"], ["thread.json", "messages.jsonl"]]
)
def test_either_of_jans_files_brings_the_thread(tmp_path, home, names):
    folder = write_files(tmp_path / "jan", JAN_FILES) / "threads" / "t"
    (chat,), result = imported(home, *(folder / name for name in names))
    assert (chat.title, len(chat.messages), result.summary) == ("Tides", 3, "Imported 1 chat.")


@pytest.mark.parametrize("thread", ['{"id": "t", "tit', "\0\0\0"])
def test_jans_messages_survive_a_damaged_thread_file(tmp_path, home, thread):
    folder = write_files(tmp_path / "jan", JAN_FILES | {"threads/t/thread.json": thread})
    (chat,), result = imported(home, folder)
    assert (chat.title, len(chat.messages), len(result.skipped)) == ("Größe?", 3, 1)


@pytest.mark.parametrize(
    "reply",
    [
        "<think>Hm</think>Size",
        "\n<thought>\nHm\n</thought>\n\nSize",
        "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>Size",
    ],
)
def test_jans_older_threads_have_no_parents_and_reasoning_in_the_text(reply):
    question = "Hi\n\n[ATTACHED_FILES]\n- file_id: 1, name: a, b.pdf, type: pdf\n[/ATTACHED_FILES]"
    messages = [
        jan_message("q", "user", jan_part(question)),
        jan_message("a", "assistant", jan_part(reply)),
    ]
    assert shown(jan.read({}, messages)) == [("Hi\n\n[file: a, b.pdf]", ""), ("Size", "Hm")]


@pytest.mark.parametrize(
    ("line", "why"), [('{"id": "1", "content": [', "not valid JSON"), ('{"id": "1"}', "not a chat")]
)
def test_a_bad_line_loses_only_its_own_message(tmp_path, home, line, why):
    chain = [
        jan_message(str(n), "user", jan_part(str(n)), parentId=str(n - 1) if n else None)
        for n in range(3)
    ]
    text = as_lines(chain[:1]) + line + "\n" + as_lines(chain[2:])
    (chat,), result = imported(home, write_files(tmp_path / "t", {"messages.jsonl": text}))
    assert shown(chat) == [("0", ""), ("2", "")]
    (note,) = result.skipped
    assert note.startswith(f"Record 2 of t/messages.jsonl was skipped: it is {why}")


def test_sillytaverns_branch_files_join_their_chat(tmp_path, home):
    header = TAVERN[0] | {"chat_metadata": {"main_chat": "Tides"}}
    files = {
        "Branch #1.jsonl": as_lines([header, *TAVERN[1:], TAVERN[1] | {"mes": "Why?"}]),
        "Tides.jsonl": as_lines([*TAVERN, TAVERN[1] | {"mes": "When?"}]),
        "Later.jsonl": as_lines([TAVERN[0], TAVERN[1] | {"send_date": WHEN + 99}]),
    }
    (_, chat), _ = imported(home, write_files(tmp_path / "Guide", files))
    assert chat.title == "Tides" and version_texts(chat, 2) == ["Why?", "When?"]
    assert [each.reasoning for each in chat.versions(chat.branch()[1])] == ["Well", "Hm"]


def test_sillytaverns_group_chats_name_who_speaks(tmp_path, home):
    calls = {"tool_invocations": [{"name": "search", "parameters": SEARCH_TEXT}]}
    lines = [
        {"name": "Guide", "mes": "Hello"},
        {"name": "User", "is_user": True, "is_system": True, "mes": "Hidden from the model"},
        {"name": "System", "is_system": True, "mes": "<details>", "extra": calls},
        {"name": "Cook", "mes": "Soup", "extra": {"media": [{"type": "image", "url": "a.png"}]}},
    ]
    (chat,), _ = imported(home, write_files(tmp_path / "group", {"1.jsonl": as_lines(lines)}))
    assert shown(chat) == [
        ("Guide:\n\nHello", ""),
        ("Hidden from the model", ""),
        ("Cook:\n\nSoup\n\n[image]", CALL),
    ]


@pytest.mark.parametrize(
    "date", ["June 5, 2024 12:07am", "2024-6-5 @00h 07m 00s 0ms", "2024-06-05@00h07m00s000ms"]
)
def test_sillytaverns_dates(date):
    chat = sillytavern.read({}, [TAVERN[1] | {"send_date": date}], "a.jsonl")
    assert chat.created == datetime(2024, 6, 5, 0, 7).timestamp()


def test_llama_cpps_earlier_forms():
    thinking = f"{llama_cpp.REASONING_START}Hm{llama_cpp.REASONING_END}Size"
    messages = [
        llama_message(1, -1, "system", "", type="root"),
        llama_message(2, 1, "user", "", extra=[{"type": "imageFile", "name": "a.png"}]),
        llama_message(3, 2, "assistant", "Other", thinking="Well"),
        llama_message(4, 2, "assistant", thinking),
    ]
    chat = llama_cpp.read({"conv": {"id": "conv-1", "currNode": 4}, "messages": messages})
    assert shown(chat) == [("[file: a.png]", ""), ("Size", "Hm")]
    assert chat.versions(chat.branch()[1])[0].reasoning == "Well"


@given(
    st.sampled_from([[CLAUDE], [STUDIO], [JAN_THREAD, *JAN], TAVERN, [LLAMA], LLAMA_LINES]),
    st.data(),
)
def test_any_damaged_field_gives_a_sound_chat_or_a_note(tmp_path_factory, records, data):
    assert_sound(tmp_path_factory.mktemp("damaged"), damaged(records, data))
