"""The API's answers, through OpenAI's own client."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import torch
import transformers

from tests.support.replies import SMOL, ask, open_remote
from tests.support.scripted import scripted_engine
from tests.support.tiny import CHATML, byte_tokenizer
from tokenglass.core.events import Token

GRAVITY = "What is gravity?"


def chat(client, text=GRAVITY, **options):
    usual = {"messages": [{"role": "user", "content": text}], "temperature": 0, "max_tokens": 8}
    return client.chat.completions.create(model="", **usual | options)


def complete(client, prompt="The capital of France is", **options):
    return client.completions.create(model="", prompt=prompt, **{"temperature": 0} | options)


def test_the_model_is_listed_and_answers_to_its_name(client, smol):
    model, *_ = client.models.list()
    assert client.models.retrieve(model.id).id == model.id == smol.info.name
    assert client.completions.create(model=model.id, prompt="a", max_tokens=1).model == model.id
    with pytest.raises(openai.NotFoundError, match="not found") as refusal:
        client.completions.create(model="llama9", prompt="a")
    assert refusal.value.code == "model_not_found"


def test_whole_and_streamed_replies_equal_the_engines(client, smol):
    chat(client)  # so that both of the next find the prompt in the cache
    expected, whole = ask(smol, GRAVITY, max_tokens=8), chat(client)
    choice, usage = whole.choices[0], whole.usage
    assert (choice.message.content, choice.finish_reason) == (expected.text, "length")
    assert (usage.prompt_tokens, usage.completion_tokens) == (expected.stats.prompt_tokens, 8)
    *chunks, last = chat(client, stream=True, stream_options={"include_usage": True})
    assert "".join(each.choices[0].delta.content or "" for each in chunks) == expected.text
    assert chunks[0].choices[0].delta.role == "assistant" and last.usage == usage
    assert [each.choices[0].finish_reason for each in chunks][-2:] == [None, "length"]
    for each in (whole, *chunks, last):
        type(each).model_validate(each.model_dump())


def test_the_next_turn_is_cached_and_the_clients_helper_works(client):
    first = chat(client)
    more = [{"type": "text", "text": "Why?"}]
    asked = {"role": "user", "content": GRAVITY}, first.choices[0].message.model_dump()
    messages = [*asked, {"role": "user", "content": more}]
    with client.chat.completions.stream(model="", messages=messages, max_tokens=2) as stream:
        assert [event for event in stream if event.type == "content.delta"]
    chat(client)
    cached = chat(client, messages=messages).usage.prompt_tokens_details.cached_tokens
    assert cached >= first.usage.total_tokens - 1


def test_cached_tokens_say_nothing_of_a_chat_in_the_window(client, smol):
    ask(smol, "Hi", system="A secret.", max_tokens=1, request={"chat_id": "private"})
    guess = [{"role": "system", "content": "A secret."}, {"role": "user", "content": "Hi"}]
    usage = chat(client, messages=guess, max_tokens=1).usage
    assert usage.prompt_tokens_details.cached_tokens <= 3  # what every prompt begins with


def test_stop_and_seed(client):
    stopped = chat(client, stop=" is a", logprobs=True).choices[0]
    assert (stopped.message.content, stopped.finish_reason) == ("Gravity", "stop")
    assert "".join(each.token for each in stopped.logprobs.content) == "Gravity"
    texts = [chat(client, temperature=2, seed=n).choices[0].message.content for n in (-1, -1, 2)]
    assert texts[0] == texts[1] != texts[2]


@pytest.mark.parametrize("penalty", ["frequency_penalty", "presence_penalty"])
def test_a_penalty_gives_the_engines_reply(client, smol, penalty):
    text = "Repeat: ha ha ha ha ha ha ha ha"
    expected = ask(smol, text, max_tokens=16, **{penalty: 2}).text
    assert chat(client, text, max_tokens=16, **{penalty: 2}).choices[0].message.content == expected
    assert expected != ask(smol, text, max_tokens=16).text


def test_logit_bias_bans_and_forces_tokens_and_leaves_logprobs_alone(client, smol):
    (paris,) = smol._engine.chat.encode_raw(" Paris")
    assert "Paris" not in complete(client, logit_bias={paris: -100}, max_tokens=2).choices[0].text
    forced = chat(client, logit_bias={paris: 100}, max_tokens=2, logprobs=True).choices[0]
    assert forced.message.content.split() == ["Paris", "Paris"]
    assert forced.logprobs.content[0].logprob < -5


@pytest.mark.parametrize(
    ("options", "thinks"),
    [
        ({}, True),
        ({"reasoning_effort": "low"}, True),
        ({"reasoning_effort": "none"}, False),
        ({"reasoning_effort": "high", "chat_template_kwargs": {"enable_thinking": False}}, False),
    ],
)
def test_reasoning_effort_sets_the_templates_switch(serve, options, thinks):
    tokenizer = byte_tokenizer(CHATML + "[{{ enable_thinking }}]")
    engine = scripted_engine("a", tokenizer)
    chat(serve(engine), extra_body=options)
    assert f"[{thinks}]" in tokenizer.decode(engine._pool._idle[-1].token_ids)


@pytest.mark.parametrize("roles", [["system"], ["user", "assistant"], ["system", "assistant"]])
def test_a_chat_need_not_end_with_the_user(client, smol, roles):
    messages = [{"role": role, "content": "Say hello."} for role in roles]
    assert chat(client, messages=messages, max_tokens=2).choices[0].message.content
    read = smol._engine.chat.decode(smol._engine._pool._idle[-1].token_ids)
    assert f"{roles[-1]}\nSay hello.\nassistant\n" in read


def test_stop_text_in_a_message_to_go_on_with_ends_nothing(client):
    begun = [{"role": "user", "content": GRAVITY}, {"role": "assistant", "content": "Yes. It is a"}]
    options = {"messages": begun, "max_tokens": 3, "extra_body": {"continue_final_message": True}}
    plain, guarded = chat(client, **options), chat(client, stop=["Yes", " a x"], **options)
    assert guarded.choices == plain.choices and plain.usage.completion_tokens == 3


def test_completions_and_logprobs_match_transformers(client, smol_folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(smol_folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(smol_folder, dtype=torch.float32)
    prompt = tokenizer.encode("The capital of France is")
    with torch.no_grad():
        best = model(torch.tensor([prompt])).logits[0, -1].log_softmax(0).topk(3)
    whole = complete(client, logprobs=3)
    choice, logprobs = whole.choices[0], whole.choices[0].logprobs
    assert choice.text.startswith(" Paris") and "".join(logprobs.tokens) == choice.text
    assert logprobs.top_logprobs[0] == pytest.approx(
        dict(zip(map(tokenizer.decode, best.indices), best.values.tolist(), strict=True)), abs=0.25
    )
    assert logprobs.text_offset[:2] == [24, 30] and whole.usage.prompt_tokens == len(prompt)
    assert (
        "".join(each.choices[0].text for each in complete(client, prompt, stream=True))
        == choice.text
    )


def test_a_character_of_several_tokens_has_its_bytes(serve):
    client = serve(scripted_engine("🦩"))
    chunks = [each.choices[0] for each in chat(client, stream=True, logprobs=True, top_logprobs=2)]
    entries = [entry for each in chunks if each.logprobs for entry in each.logprobs.content]
    assert bytes(byte for entry in entries for byte in entry.bytes).decode() == "🦩"
    assert all(len(entry.top_logprobs) == 2 for entry in entries)


def test_reasoning_is_apart_in_a_chat_and_text_in_a_completion(serve):
    script = "<think>Hmm</think>Yes"
    message = chat(serve(scripted_engine(script)), max_tokens=None).choices[0].message
    assert (message.reasoning_content, message.content) == ("Hmm", "Yes")
    assert complete(serve(scripted_engine(script)), max_tokens=40).choices[0].text == script


def test_a_failure_in_mid_stream_reaches_the_client(serve):
    stream = chat(serve(scripted_engine([70, 71, MemoryError()])), stream=True)
    with pytest.raises(openai.APIError, match="Memory ran out"):
        list(stream)


def test_twenty_clients_each_get_their_own_answer(client, smol):
    questions = [f"Repeat this number: {n * 37}" for n in range(20)]
    expected = [ask(smol, text, max_tokens=8).text for text in questions]

    def call(number):
        if number % 2:
            return chat(client, questions[number]).choices[0].message.content
        chunks = chat(client, questions[number], stream=True)
        return "".join(each.choices[0].delta.content or "" for each in chunks)

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(call, range(20))) == expected
    assert len(set(expected)) > 10


def test_another_tokenglass_can_be_the_client(client, smol):
    remote, expected = open_remote(client.listener.url), ask(smol, GRAVITY, max_tokens=6).text
    answer = ask(remote, GRAVITY, max_tokens=6, request={"traced": True})
    assert (answer.text, len(answer.records), remote.info.context) == (expected, 6, 1024)
    rest = ask(remote, GRAVITY, max_tokens=2, request={"prefix_text": ("Gravity is", "")})
    assert expected.startswith(rest.text) and len([e for e in rest.events if type(e) is Token]) == 3


@pytest.mark.skipif(sys.platform == "win32", reason="stops it by a signal")
def test_the_command_serves_until_it_is_stopped(smol_folder):
    options = f"--model {SMOL} --port 0 --api-key sesame"
    command = [sys.executable, "-m", "tokenglass", "serve", *options.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            client = openai.OpenAI(base_url=url, api_key="sesame", max_retries=0)
            assert client.models.list().data[0].id == SMOL
            stream = chat(client, "Write a long story.", stream=True, max_tokens=None)
            next(stream)
            process.send_signal(signal.SIGTERM)
            with pytest.raises(openai.APIError, match="server stopped"):
                list(stream)
            assert process.wait(40) == 0
        finally:
            process.kill()
