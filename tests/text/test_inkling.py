"""Inkling's turns: messages of thought, of words and of calls, each with its own end."""

import json

import pytest

from tests.support.inkling import INKLING, INKLING_TOKENS
from tests.support.replies import as_messages, chat_format
from tests.support.tiny import byte_tokenizer
from tokenglass.core.errors import PromptError
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding
from tokenglass.core.tools import Tool, ToolOffer

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
OFFER = ToolOffer((Tool("weather", "Forecasts.", CITY),))
OPEN, END = "<|message_model|>", "<|end_message|>"
THOUGHT, WORDS = f"<|content_thinking|>Hm.{END}", f"<|content_text|>So.{END}"
CALL = f'weather<|content_invoke_tool_json|>{{"name":"weather","args":{{"city":"Oslo"}}}}{END}'


@pytest.fixture(scope="module")
def inkling():
    tokenizer = byte_tokenizer(INKLING)
    tokenizer.add_tokens(INKLING_TOKENS.split(), special_tokens=True)
    return tokenizer, chat_format(tokenizer)


def follow(inkling, request, prompt_ids, written):
    """Take a reply through its grammar, to where it may end."""
    tokenizer, chat = inkling
    constraint = chat.constraint(request, prompt_ids)
    for token_id in (token_ids := tokenizer.encode(written, add_special_tokens=False)):
        constraint.add(token_id)
    assert chat.stop_ids & set(constraint.allowed(300).tolist())
    return token_ids


@pytest.mark.parametrize("opens", ["", f"{{% if add_generation_prompt %}}{OPEN}{{% endif %}}"])
def test_the_reply_is_opened_once_and_ends_only_with_the_turn(opens):
    tokenizer = byte_tokenizer(INKLING + opens)
    tokenizer.add_tokens(INKLING_TOKENS.split(), special_tokens=True)
    chat = chat_format(tokenizer)
    thinking, direct = (tokenizer.decode(chat.encode(as_messages("Hi"), each)) for each in (1, 0))
    assert thinking.endswith(f"Hi{END}{OPEN}")
    assert "none" in direct and direct.endswith(f"Hi{END}{OPEN}<|content_text|>")
    ends = set(tokenizer.convert_ids_to_tokens(list(chat.stop_ids)))
    assert "<|content_model_end_sampling|>" in ends and END not in ends


@pytest.mark.parametrize(
    ("messages", "text", "count"),
    [
        ([WORDS], "So.", 0),
        ([CALL], "", 1),
        ([THOUGHT, f"<|content_text|>{END}", CALL], "", 1),
        ([THOUGHT, WORDS, CALL, CALL], "So.", 2),
    ],
)
def test_words_and_calls_fit_the_grammar_and_are_told_apart(inkling, messages, text, count):
    chat = inkling[1]
    prompt_ids = chat.encode(as_messages("Hi"), tools=OFFER.tools)
    token_ids = follow(inkling, Request((), offer=OFFER), prompt_ids, OPEN.join(messages))
    reply = chat.reply_text(prompt_ids, [], calls=(parser := chat.call_parser(OFFER)))
    assert "".join(reply.push(each).text for each in token_ids) + reply.flush().text == text
    calls = [(call.name, json.loads(call.arguments)) for call in parser.take()]
    assert calls == [("weather", {"city": "Oslo"})] * count


@pytest.mark.parametrize("thinking", [True, False])
def test_a_schema_binds_the_answer_and_lets_its_message_end(inkling, thinking):
    prompt_ids = inkling[1].encode(as_messages("Hi"), thinking)
    request = Request((), Decoding(thinking=thinking), schema=CITY)
    start = f"{THOUGHT}{OPEN}<|content_text|>" * thinking
    follow(inkling, request, prompt_ids, f'{start}{{"city": "Oslo"}}{END}')
    with pytest.raises(PromptError, match="doesn't fit"):
        follow(inkling, request, prompt_ids, f"{start}Oslo")
