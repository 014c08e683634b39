"""What coding agents send and need, beyond what the makers' own clients do by default."""

import base64
import json
from itertools import islice
from pathlib import Path

import httpx2
import openai
import pytest

from tests.server.test_protocols import (
    ANTHROPIC_TOOLS,
    CHAT_TOOLS,
    QUESTION,
    RESPONSES_TOOLS,
    assert_results_were_read,
    caller,  # noqa: F401
)
from tests.server.test_refusals import HI, Endless, call_and_stay
from tests.support.documents import pdf_of_pages
from tests.support.pictures import noise
from tests.support.scripted import scripted_engine
from tokenglass.core.messages import UNSEEN_PICTURE
from tokenglass.server import parts
from tokenglass.server.anthropic_messages import Messages
from tokenglass.server.recipes import recipes


def test_harmless_fields_are_honoured_or_passed_over(client):
    harmless = {"verbosity": "low", "enable_thinking": False, "repeat_penalty": 1.0}
    harmless |= {"cache_prompt": True, "keep_alive": "5m", "truncation": "auto"}
    asked = HI | {"temperature": 0, "stop": " "}
    liberal = client.chat.completions.create(**asked | {"max_tokens": -1}, extra_body=harmless)
    plain = client.chat.completions.create(**asked | {"max_tokens": 50})
    assert liberal.choices == plain.choices and plain.choices[0].finish_reason == "stop"


def test_namespaces_and_free_text_tools_are_mapped_back(serve):
    calls = [("mcp__maps__weather", {"city": "Rome"}), ("patch", {"input": "a\nb"})]
    written = [json.dumps({"name": name, "arguments": given}) for name, given in calls]
    script = "\n".join(f"<tool_call>{each}</tool_call>" for each in written)
    client = serve(engine := scripted_engine(f"{script}</s>Done.", context=2048))
    group = {
        "type": "namespace",
        "name": "mcp__maps__",
        "description": "",
        "tools": RESPONSES_TOOLS,
    }
    tools = [group, {"type": "custom", "name": "patch"}, {"type": "web_search"}]
    asked = {"model": "", "tools": tools, "temperature": 0}
    with client.responses.stream(**asked, input=QUESTION) as events:
        weather, patch = events.get_final_response().output
    assert (weather.namespace, weather.name, patch.input) == ("mcp__maps__", "weather", "a\nb")
    results = [
        {"type": f"{each.type}_output", "call_id": each.call_id, "output": "Fine"}
        for each in (weather, patch)
    ]
    references = [{"type": "item_reference", "id": each.id} for each in (weather, patch)]
    later = client.responses.create(**asked, input=[*QUESTION, *references, *results])
    read = engine.chat.decode(engine._pool._idle[-1].token_ids)
    assert later.output_text == "Done." and all(each in read for each in written)
    with pytest.raises(openai.NotFoundError, match="no longer kept"):
        client.responses.create(**asked, input=[{"type": "item_reference", "id": "gone"}])


def test_reasoning_is_also_a_summary(caller):  # noqa: F811
    with caller.responses.stream(model="", input=QUESTION, tools=RESPONSES_TOOLS) as events:
        summary = [e.delta for e in events if e.type == "response.reasoning_summary_text.delta"]
        assert "".join(summary) == events.get_final_response().output[0].summary[0].text == "Hm."


def test_a_picture_in_a_result_is_a_note_for_a_model_that_cannot_see(caller):  # noqa: F811
    asked = {"model": "", "tools": CHAT_TOOLS}
    message = caller.chat.completions.create(**asked, messages=QUESTION).choices[0].message
    picture = {"type": "image_url", "image_url": {"url": noise(1).data_url}}
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": [{"type": "text", "text": n}, picture]}
        for call, n in zip(message.tool_calls, ["17", "23"], strict=True)
    ]
    caller.chat.completions.create(**asked, messages=[*QUESTION, message, *results])
    assert caller.last_prompt().count(UNSEEN_PICTURE) == 2
    assert_results_were_read(caller)


def test_claude_codes_extras():
    def request(billing):
        pdf = base64.b64encode(pdf_of_pages(["The key is under the mat."])).decode()
        content = [
            {"type": "document", "source": {"type": "base64", "data": pdf}, "title": "Note"},
            {"type": "document", "source": {"type": "text", "data": "The door is red."}},
        ]
        system = [{"type": "text", "text": text} for text in (billing, "Be brief.")]
        tools = [*ANTHROPIC_TOOLS, {"type": "web_search_20250305", "name": "web_search"}]
        body = {"messages": [{"role": "user", "content": content}], "system": system}
        return Messages(json.dumps(body | {"tools": tools, "safeguards": [{}]}).encode()).request

    one, other = (request(f"x-anthropic-billing-header: cc_version=2.{n};") for n in (1, 2))
    system, question = one.messages
    assert one.messages == other.messages and system.text == "Be brief."
    assert "under the mat" in question.text and "is red" in question.text
    assert [tool.name for tool in one.offer.tools] == ["weather"]


@pytest.mark.parametrize(
    ("path", "body", "sign"),
    [
        ("/v1/chat/completions", HI, '"delta": {"content": ""}'),
        ("/v1/responses", {"input": "Hi"}, "event: response.in_progress"),
        ("/v1/messages", HI, "event: ping"),
        ("/api/chat", {"messages": QUESTION}, '"done": false'),
    ],
)
def test_a_call_that_waits_gets_real_events(serve, monkeypatch, path, body, sign):
    monkeypatch.setattr(parts, "LONGEST_SILENCE_S", 0.01)
    client = serve(model := Endless())
    url = client.listener.url.removesuffix("/v1") + path
    with call_and_stay(client, "first"):
        assert model.begun.get(timeout=20) == "first"
        with httpx2.stream("POST", url, json=body | {"stream": True}, trust_env=False) as queued:
            assert sum(sign in line for line in islice(queued.iter_lines(), 20)) > 3
        assert model.begun.empty()


def test_the_manual_has_the_windows_recipes():
    manual = (Path(__file__).parents[2] / "docs" / "api.md").read_text("utf-8")
    for recipe in recipes("http://127.0.0.1:8473", "Qwen/Qwen3.5-9B", 32768).values():
        assert recipe.text in manual
