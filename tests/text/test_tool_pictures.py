"""A picture in a tool's result, on its way into a prompt."""

from tests.support.pictures import noise
from tests.support.replies import chat_format
from tests.support.tiny import byte_tokenizer
from tokenglass.core.messages import Message, ToolCall, ToolResult, showing_pictures
from tokenglass.text.prompt import build_prompt

DRAWN = Message(
    "assistant", (ToolCall("1", "draw", "{}"), ToolResult("1", "It", pictures=(noise(1),)))
)


def test_the_roles_alternate_around_it():
    shown = showing_pictures([Message.of("user", "Draw"), DRAWN])
    assert [each.role for each in shown if not each.tool_calls] == ["user", "assistant", "user"]


def test_a_long_chat_keeps_the_question_that_led_to_it(monkeypatch):
    chat = chat_format(byte_tokenizer(), ())
    monkeypatch.setattr(
        chat, "encode", lambda messages, **_: [*"".join(m.text for m in messages).encode()]
    )
    earlier = [Message.of("user", "One"), DRAWN, Message.of("assistant", "Done")]
    messages = showing_pictures([*earlier, Message.of("user", "Two " * 75), DRAWN])
    prompt = build_prompt(chat, messages, 400, 100)
    assert bytes(prompt.token_ids).startswith(b"Two") and prompt.left_out_turns == len(earlier)
