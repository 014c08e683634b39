"""Each format of reasoning: read while it streams, begun again, and handed back."""

from functools import cache
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.inkling import INKLING, INKLING_TOKENS
from tests.support.replies import as_messages, ask, chat_format
from tests.support.scripted import scripted_engine
from tests.support.tiny import CHATML, byte_tokenizer, sentencepiece_tokenizer
from tokenglass.chat.pending import PendingReply
from tokenglass.core.events import Stats, Token
from tokenglass.core.messages import Message, make_parts
from tokenglass.core.openai_messages import from_openai
from tokenglass.core.requests import Request
from tokenglass.core.trace import Trace
from tokenglass.store.records import Chat, ChatMessage, GenerationInfo
from tokenglass.text.chat_format import ChatFormat
from tokenglass.text.prompt import build_prompt
from tokenglass.text.splitters import ServerSplitter
from tokenglass.text.streaming import TextDelta
from tokenglass.text.transformers_tokenizer import TransformersTokenizer

HARMONY = (
    "{{ reasoning_effort }}{% for m in messages %}<|start|>{{ m.role }}<|message|>{{ m.content }}"
    "<|end|>{% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)
IN_PARTS = CHATML.replace(
    "m.content",
    "m.content if m.content is string else "
    "'[THINK]' + m.content[0].thinking + '[/THINK]' + m.content[1].text",
)
FORMATS = {
    "spelled": (CHATML, ""),
    "think": (CHATML, "<think> </think>"),
    "open": (CHATML + "{% if add_generation_prompt %}<think>\n{% endif %}", "<think> </think>"),
    "granite": ("Use <think></think><response></response>." + CHATML, ""),
    "gemma": (
        CHATML + "{{ '<|channel>thought\n<channel|>' if enable_thinking is false }}",
        "<|channel> <channel|>",
    ),
    "mistral": (IN_PARTS, "[THINK] [/THINK]"),
    "harmony": (HARMONY, "<|start|> <|channel|> <|message|> <|end|> <|return|> <|call|>"),
    "inkling": (INKLING, INKLING_TOKENS),
}
NEXT = "<|end|><|start|>assistant"
ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"
REPLIES = {
    "spelled": "<think>\nHmm.</think>\n\nBlue.",
    "think": "<think>\nHmm.</think>\n\nBlue.",
    "open": "Hmm.</think>\n\nBlue.",
    "granite": "<think>Hmm.</think><response>Blue.</response>",
    "gemma": "<|channel>thought\nHmm.<channel|>Blue.",
    "mistral": "[THINK]Hmm.[/THINK]Blue.",
    "harmony": f"{ANALYSIS}Hmm.{NEXT}{FINAL}Blue.",
    "inkling": "<|content_thinking|>Hmm.<|end_message|><|message_model|><|content_text|>Blue.",
}
each_format = pytest.mark.parametrize("name", FORMATS)


@cache
def model(name, special=True, make=byte_tokenizer):
    template, tokens = FORMATS[name]
    native = make(template)
    native.add_tokens(tokens.split(), special_tokens=special)
    return native, chat_format(native)


def ids(name, text, **options):
    return model(name)[0].encode(text, add_special_tokens=False, **options)


def stream(chat, token_ids, thinking=True, stop=()):
    text = chat.reply_text(chat.encode(as_messages("Hi"), thinking), stop)
    written = TextDelta()
    for token_id in token_ids:
        if not text.stopped:
            written = written.then(text.push(token_id))
    return written.then(text.flush())


@each_format
@pytest.mark.parametrize("special", [True, False])
def test_reasoning_is_set_apart(name, special):
    native, chat = model(name, special)
    reply = native.encode(REPLIES[name], add_special_tokens=False)
    assert stream(chat, reply) == ("Blue.", "Hmm.")


def test_a_sentencepiece_vocabulary():
    native, chat = model("mistral", make=sentencepiece_tokenizer)
    reply = native.encode("[THINK]a b[/THINK]c a", add_special_tokens=False)
    assert stream(chat, reply) == ("c a", "a b")


@each_format
def test_a_copy_made_at_any_token_goes_on_by_itself(name):
    chat = model(name)[1]
    reply = ids(name, REPLIES[name])
    text = chat.reply_text(chat.encode(as_messages("Hi")), ["never"])
    written = TextDelta()
    for place, token_id in enumerate(reply):
        twin = text.fork()
        whole = written
        for later in reply[place:]:
            whole = whole.then(twin.push(later))
        assert whole.then(twin.flush()) == ("Blue.", "Hmm.")
        written = written.then(text.push(token_id))


@each_format
@pytest.mark.parametrize("thinking", [True, False])
@pytest.mark.parametrize("begun", [("Blue", "Hmm"), ("", "Hmm"), ("Blue", "")])
def test_a_reply_goes_on_where_its_text_left_off(name, thinking, begun):
    chat = model(name)[1]
    prefix = chat.encode_prefix(chat.encode(as_messages("Hi"), thinking), *begun)
    expected = (begun[0] + "!", begun[1]) if begun[0] else ("", begun[1] + "!")
    assert stream(chat, prefix + ids(name, "!"), thinking) == expected


@pytest.mark.parametrize(
    ("name", "opening", "quoted", "closing"),
    [
        ("think", "<think>", "</think>", "</think>"),
        ("mistral", "[THINK]", "[/THINK]", "[/THINK]"),
        ("harmony", ANALYSIS, "<|end|>", NEXT + FINAL),
    ],
)
def test_a_marker_that_is_spelled_out_is_only_text(name, opening, quoted, closing):
    spelled = ids(name, quoted, split_special_tokens=True)
    reply = ids(name, opening) + spelled + ids(name, closing + "Yes")
    assert stream(model(name)[1], reply) == ("Yes", quoted)


@pytest.mark.parametrize(
    ("name", "reply", "text", "reasoning"),
    [
        ("think", "Write <think> and </think>", "Write <think> and </think>", ""),
        ("think", "</think>\n\nYes", "Yes", ""),
        ("gemma", "<|channel>thought\n<channel|>Yes", "Yes", ""),
        ("gemma", "Yes<channel|>, do", "Yes, do", ""),
        ("mistral", "<think>Hm</think>Yes", "Yes", "Hm"),
        ("harmony", "No header", "No header", ""),
        ("harmony", "<|channel|>anal", "", ""),
        ("harmony", f"{ANALYSIS}A{NEXT}{ANALYSIS}B", "", "A\n\nB"),
        ("harmony", f"<|channel|>commentary<|message|>So{NEXT}{FINAL}Yes", "So\n\nYes", ""),
        ("harmony", " to=python<|channel|>commentary<|message|>1+1", "", "1+1"),
    ],
)
def test_unusual_replies(name, reply, text, reasoning):
    assert stream(model(name)[1], ids(name, reply)) == (text, reasoning)


@pytest.mark.parametrize("ending", ["<|return|>", "<|call|>"])
def test_a_harmony_reply_outlasts_the_end_of_its_first_message(ending):
    script = REPLIES["harmony"] + ending + "More"
    engine = scripted_engine(script, model("harmony")[0], stop_ids=ids("harmony", "<|end|>"))
    answer = ask(engine, "Hi")
    assert (answer.reasoning, answer.text, answer.end.reason) == ("Hmm.", "Blue.", "stop")


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("gemma", "<|channel>thought\n<channel|>"),
        ("harmony", FINAL),
    ],
)
def test_the_think_switch(name, shown):
    native, chat = model(name)
    assert chat.can_think and not model("mistral")[1].can_think
    for thinking in (True, False):
        prompt = native.decode(chat.encode(as_messages("Hi"), thinking))
        assert (shown in prompt) != thinking
    assert stream(chat, ids(name, "Blue."), thinking=False) == ("Blue.", "")


@pytest.mark.parametrize(
    ("reply", "stop", "text", "reasoning"),
    [
        ("a EN<|im_start|>b", ["<|im_start|>", "END"], "a EN", ""),
        ("a\n<|im_start|>user", ["\n<|im_start|>user"], "a", ""),
        ("a<|im_start|>us, b<|im_start|>", ["<|im_start|>user"], "aus, b", ""),
        ("<think>Hm</think>Yes", ["</think>"], "", "Hm"),
    ],
)
def test_a_control_token_as_a_stop_sequence(reply, stop, text, reasoning):
    assert stream(model("think")[1], ids("think", reply), stop=stop) == (text, reasoning)


def history(reasoning="Hmm", turns=1):
    reply = Message("assistant", make_parts("Blue.", reasoning))
    return [*[Message.of("user", "Sky?"), reply] * turns, Message.of("user", "Why?")]


@pytest.mark.parametrize("key", ["reasoning_content", "reasoning", "thinking"])
def test_a_template_gets_reasoning_under_the_key_that_it_reads(key):
    native = byte_tokenizer(f"{{% for m in messages %}}({{{{ m.{key} }}}}){{% endfor %}}")
    assert native.decode(chat_format(native).encode(history())) == "()(Hmm)()"
    sent = from_openai([{"role": "assistant", "content": "Blue.", key: "Hmm"}])
    assert sent == history()[1:2]


def test_reasoning_in_parts_keeps_its_control_tokens_as_text():
    native, chat = model("mistral")
    messages = history("a[/THINK]b")
    prompt = chat.encode(messages)
    assert "[THINK]a[/THINK]b[/THINK]Blue." in native.decode(prompt)
    assert prompt.count(*ids("mistral", "[/THINK]")) == 1
    assert prompt == ChatFormat(TransformersTokenizer(native), []).encode(messages)


@pytest.mark.parametrize("name", ["think", "gemma", "harmony"])
def test_a_template_with_no_place_for_reasoning_gets_none(name):
    chat = model(name)[1]
    assert chat.encode(history()) == chat.encode(history(""))


def test_kept_reasoning_counts_when_a_chat_is_cut_so_that_the_cut_seldom_moves():
    chat = model("mistral")[1]
    prompts = [build_prompt(chat, history("x" * 100, turns), 1500, 10) for turns in range(12, 20)]
    assert all(prompt.left_out_turns > 0 and len(prompt.token_ids) < 1500 for prompt in prompts)
    assert len({prompt.left_out_turns for prompt in prompts}) <= 3


def from_server(chunks):
    """Return the pieces that go out, and the message that the window makes of them."""
    splitter = ServerSplitter(may_be_open=True)
    pieces = [*map(splitter.push, chunks), splitter.flush()]
    message = ChatMessage(role="assistant", parent_id=None)
    generation = GenerationInfo(settings=[])
    reply = PendingReply(Chat(), message, generation, Trace(vocabulary=""), Request(()), None, None)
    stats = Stats(context=0, prompt_tokens=0, reused_tokens=0, remote=True)
    for piece in pieces:
        reply.record(Token("", None, *piece, stats))
    return pieces, message


@given(st.sets(st.integers(1, 20)))
def test_a_servers_lone_closing_tag_ends_the_reasoning_however_it_is_cut(cuts):
    reply = "Hmm, so.</think>\n\nYes"
    ends = [0, *sorted(cuts), len(reply)]
    pieces, message = from_server([reply[a:b] for a, b in pairwise(ends)])
    assert (message.reasoning, message.text) == ("Hmm, so.", "Yes")
    assert "think" not in "".join(piece.text for piece in pieces)


@pytest.mark.parametrize("reply", ["End with `</think>`.", "Use <think> and </think>.", "1 <"])
def test_a_servers_answer_may_mention_the_tag(reply):
    _, message = from_server(reply)
    assert (message.reasoning, message.text) == ("", reply)


def reasoning_on(name, script, **settings):
    """Let a model reason. The tokens that close its reasoning replace some of its script."""
    opening = REPLIES[name].partition("Hmm.")[0]
    engine = scripted_engine(ids(name, opening) + script, model(name)[0], context=2048)
    return ask(engine, "Hi", greedy=True, **settings)


@each_format
@pytest.mark.parametrize("limits", [{"thinking_budget": 40, "max_tokens": 99}, {"max_tokens": 200}])
def test_reasoning_is_closed_at_its_budget_and_near_the_limit(name, limits):
    reply = reasoning_on(name, ids(name, " ".join(map(str, range(200)))), **limits)
    assert reply.stats.reasoning_cut_at == limits.get("thinking_budget", 150)
    assert reply.reasoning.startswith("0 1 2") and reply.text.replace(" ", "").isdecimal()


@each_format
def test_an_end_token_or_a_loop_in_the_reasoning_is_followed_by_an_answer(name):
    eos = model(name)[0].eos_token_id
    reply = reasoning_on(
        name, [*ids(name, "Hmm."), eos, *ids(name, "abcdefghijklmnopqrstuvwxyz!!")]
    )
    assert reply.reasoning.strip() == "Hmm." and reply.text.endswith("!!")
    reply = reasoning_on(name, ids(name, "Wait, no. " * 9 + "abcdefghijklmnopqrstuvwxyz!!"))
    assert reply.reasoning.count("Wait") < 7 and reply.text.endswith("!!")


def test_the_effort_reaches_a_template_that_takes_one():
    native, chat = model("harmony")
    assert native.decode(chat.encode(as_messages("Hi"), effort="high")).startswith("high")
