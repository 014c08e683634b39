"""Tools, schemas and pictures in each protocol, through the makers' own clients."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import anthropic
import numpy as np
import openai
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.pictures import noise, save_seeing
from tests.support.replies import open_backend
from tests.support.scripted import scripted_engine
from tests.support.tiny import CHATML, byte_tokenizer
from tokenglass.server.anthropic_messages import Messages, MessagesBody
from tokenglass.server.errors import ApiError
from tokenglass.server.openai_responses import Conversations, Responses, ResponsesBody

QUESTION = [{"role": "user", "content": "How warm is Paris?"}]
CALL = '<tool_call>{"name": "weather", "arguments": {"city": "%s"}}</tool_call>'
TWO_CALLS = f"<think>Hm.</think>I'll look.{CALL % 'Paris'}\n{CALL % 'Rome'}"
CITIES = [{"city": "Paris"}, {"city": "Rome"}]


class Weather(pydantic.BaseModel):
    city: Literal["Paris", "Rome"]


FUNCTION = {
    "name": "weather",
    "description": "Forecasts.",
    "parameters": Weather.model_json_schema(),
}
CHAT_TOOLS = [{"type": "function", "function": FUNCTION}]
RESPONSES_TOOLS = [{"type": "function", **FUNCTION}]
ANTHROPIC_TOOLS = [{"name": "weather", "input_schema": FUNCTION["parameters"]}]


@pytest.fixture
def caller(serve):
    """A model that makes two calls, and then answers."""
    tokenizer = byte_tokenizer(CHATML + "{# </think> #}")
    script = tokenizer.encode(f"{TWO_CALLS}</s>Mild.", add_special_tokens=False)
    engine = scripted_engine(script, tokenizer, context=2048)
    client = serve(engine)
    client.last_prompt = lambda: tokenizer.decode(engine._pool._idle[-1].token_ids)
    return client


def assert_results_were_read(client):
    prompt = client.last_prompt()
    assert prompt.count("I'll look.") == 1 and prompt.count("<tool_call>") == 3
    assert prompt.index('Rome"}}') < prompt.index("\n17\n") < prompt.index("\n23\n")


@pytest.mark.parametrize("stream", [False, True])
def test_a_round_of_calls_in_chat_completions(caller, stream):
    asked = {"model": "", "messages": QUESTION, "tools": CHAT_TOOLS, "temperature": 0}
    if stream:
        with caller.chat.completions.stream(**asked | {"tools": [], "extra_body": asked}) as events:
            (choice,) = events.get_final_completion().choices
    else:
        (choice,) = caller.chat.completions.create(**asked).choices
    message = choice.message
    assert (choice.finish_reason, message.content) == ("tool_calls", "I'll look.")
    assert [json.loads(call.function.arguments) for call in message.tool_calls] == CITIES
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": text}
        for call, text in zip(message.tool_calls, ["17", "23"], strict=True)
    ]
    later = caller.chat.completions.create(
        **asked | {"messages": [*QUESTION, message, *results[::-1]]}
    )
    assert (later.choices[0].message.content, later.choices[0].finish_reason) == ("Mild.", "stop")
    assert_results_were_read(caller)


@pytest.mark.parametrize("stream", [False, True])
def test_a_round_of_calls_in_responses(caller, stream):
    asked = {"model": "", "input": QUESTION, "tools": RESPONSES_TOOLS, "temperature": 0}
    if stream:
        with caller.responses.stream(**asked) as events:
            numbers = [event.sequence_number for event in events]
            first = events.get_final_response()
        assert numbers == list(range(len(numbers)))
    else:
        first = caller.responses.create(**asked)
        type(first).model_validate(first.model_dump())
    thought, _, *calls = first.output
    assert (thought.content[0].text, first.output_text) == ("Hm.", "I'll look.")
    assert [json.loads(call.arguments) for call in calls] == CITIES
    results = [
        {"type": "function_call_output", "call_id": call.call_id, "output": text}
        for call, text in zip(calls, ["17", "23"], strict=True)
    ]
    more = {"previous_response_id": first.id, "input": results}
    more = more if stream else {"input": [*QUESTION, *first.output, *results]}
    assert caller.responses.create(**asked | more).output_text == "Mild."
    assert_results_were_read(caller)


@pytest.mark.parametrize("stream", [False, True])
def test_a_round_of_calls_in_anthropics_messages(caller, as_anthropic, stream):
    messages = as_anthropic(caller).messages
    asked = {"model": "", "messages": QUESTION, "tools": ANTHROPIC_TOOLS, "max_tokens": 500}
    asked |= {"thinking": {"type": "adaptive"}, "system": [{"type": "text", "text": "Be brief."}]}
    if stream:
        with messages.stream(**asked) as events:
            first = events.get_final_message()
    else:
        first = messages.create(**asked)
        type(first).model_validate(first.model_dump())
    thought, said, *calls = first.content
    assert (thought.thinking, said.text, first.stop_reason) == ("Hm.", "I'll look.", "tool_use")
    assert [call.input for call in calls] == CITIES
    results = [
        {"type": "tool_result", "tool_use_id": call.id, "content": text}
        for call, text in zip(calls, ["17", "23"], strict=True)
    ]
    turns = [{"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
    later = messages.create(**asked | {"messages": QUESTION + turns})
    assert (later.content[0].text, later.stop_reason) == ("Mild.", "end_turn")
    assert_results_were_read(caller)


def test_one_call_only_or_none(caller):
    asked = {"model": "", "messages": QUESTION, "tools": CHAT_TOOLS}
    one = caller.chat.completions.create(**asked, parallel_tool_calls=False).choices[0]
    assert len(one.message.tool_calls) == 1 and one.finish_reason == "tool_calls"
    none = caller.chat.completions.create(**asked, tool_choice="none").choices[0].message
    assert not none.tool_calls and "Forecasts" not in caller.last_prompt()


def test_a_real_model_is_held_to_a_required_call(client, as_anthropic):
    named = {"type": "function", "function": {"name": "weather"}}
    tools = [openai.pydantic_function_tool(Weather, name="weather")]
    asked = {"model": "", "messages": QUESTION, "seed": 1}
    reply = client.chat.completions.parse(**asked, tools=tools, tool_choice=named).choices[0]
    assert isinstance(reply.message.tool_calls[0].function.parsed_arguments, Weather)
    assert reply.message.content is None
    only_city = ANTHROPIC_TOOLS[0]["input_schema"] | {"additionalProperties": False}
    forced = as_anthropic(client).messages.create(
        model="",
        messages=QUESTION,
        max_tokens=99,
        tools=[{"name": "weather", "input_schema": only_city}],
        tool_choice={"type": "any", "disable_parallel_tool_use": True},
    )
    assert [block.input in CITIES for block in forced.content] == [True]


def test_each_clients_parse_helper_gets_its_schema(client, as_anthropic):
    asked = {"model": "", "messages": QUESTION, "max_tokens": 40}
    found = [
        client.chat.completions.parse(**asked, response_format=Weather).choices[0].message.parsed,
        client.responses.parse(model="", input="Paris?", text_format=Weather).output_parsed,
        as_anthropic(client).messages.parse(**asked, output_format=Weather).parsed_output,
    ]
    assert all(isinstance(each, Weather) for each in found)
    free = client.chat.completions.create(**asked, response_format={"type": "json_object"}, seed=0)
    assert free.choices[0].message.content.startswith("{")
    unique = {"name": "a", "schema": {"type": "array", "uniqueItems": True}}
    with pytest.raises(openai.BadRequestError, match="uniqueItems"):
        client.chat.completions.create(
            **asked, response_format={"type": "json_schema", "json_schema": unique}
        )


def test_anthropics_endings_counts_keys_and_errors(client, serve, smol, as_anthropic):
    messages = as_anthropic(client).messages
    asked = {"model": "", "messages": [{"role": "user", "content": "What is gravity?"}]}
    greedy = {"max_tokens": 6, "extra_body": {"temperature": 0}}
    stopped = messages.create(**asked | greedy, stop_sequences=["never", " is a"])
    assert (stopped.content[0].text, stopped.stop_sequence) == ("Gravity", " is a")
    cut = messages.create(**asked | greedy)
    read = cut.usage.input_tokens + cut.usage.cache_read_input_tokens
    assert cut.stop_reason == "max_tokens" and messages.count_tokens(**asked).input_tokens == read
    begun = [*asked["messages"], {"role": "assistant", "content": "Gravity"}]
    assert messages.create(**asked | greedy | {"messages": begun}).content[0].text.startswith(" is")
    assert messages.count_tokens(**asked | {"messages": begun}).input_tokens > read
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long") as refusal:
        messages.create(**asked | greedy, system="word " * 2000)
    assert refusal.value.body["type"] == "error"
    hosted = [{"type": "web_search_20250305", "name": "a"}]
    assert messages.count_tokens(**asked, tools=hosted).input_tokens == read
    locked = serve(smol, key="sesame")
    assert as_anthropic(locked, "sesame").messages.count_tokens(**asked).input_tokens == read
    with pytest.raises(anthropic.AuthenticationError):
        as_anthropic(locked, "wrong").messages.count_tokens(**asked)


def test_a_response_that_is_cut_or_not_kept(client):
    cut = client.responses.create(
        model="", input="Hi", max_output_tokens=2, store=False, temperature=0
    )
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    with pytest.raises(openai.NotFoundError, match="no longer"):
        client.responses.create(model="", input="Hi", previous_response_id=cut.id)


def test_a_picture_is_the_same_prompt_in_each_protocol(client, serve, as_anthropic, tmp_path):
    save_seeing(tmp_path, "mistral3")
    seeing = serve(open_backend(tmp_path))
    picture = noise(1)

    def chat(server, url):
        content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Hi"}]
        messages = [{"role": "user", "content": content}]
        return server.chat.completions.create(model="", messages=messages, max_tokens=1).usage

    length = chat(seeing, picture.data_url).prompt_tokens
    content = [
        {"type": "input_image", "image_url": picture.data_url},
        {"type": "input_text", "text": "Hi"},
    ]
    usage = seeing.responses.create(
        model="", input=[{"role": "user", "content": content}], max_output_tokens=1
    ).usage
    assert usage.input_tokens_details.cached_tokens == length - 1
    source = {
        "type": "base64",
        "media_type": "image/png",
        "data": base64.b64encode(picture.data).decode(),
    }
    content = [{"type": "image", "source": source}, {"type": "text", "text": "Hi"}]
    usage = (
        as_anthropic(seeing)
        .messages.create(model="", messages=[{"role": "user", "content": content}], max_tokens=1)
        .usage
    )
    assert usage.cache_read_input_tokens == length - 1
    for server, url, cause in [
        (client, picture.data_url, "can't see"),
        (seeing, picture.data_url[:2000], "damaged|base 64"),
        (seeing, f"{client.listener.url}/models", "fetches no pictures"),
    ]:
        with pytest.raises(openai.BadRequestError, match=cause):
            chat(server, url)


def test_calls_at_once_get_what_they_get_alone(client):
    def reply(seed):
        messages = [{"role": "user", "content": f"Tell story {seed}."}]
        found = client.chat.completions.create(
            model="", messages=messages, seed=seed, max_tokens=16
        )
        return found.choices[0].message.content

    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(reply, range(6))) == list(map(reply, range(6)))


def test_embeddings_tell_meanings_and_read_a_long_text_to_its_end(client):
    filler = "The committee met again on Tuesday. " * 40
    texts = [
        "A cat naps.",
        "The kitten is asleep.",
        "Tax law",
        filler,
        filler + "Kittens sleep. " * 60,
    ]
    found = client.embeddings.create(model="all-MiniLM-L6-v2", input=texts)
    vectors = np.array([each.embedding for each in found.data])
    likeness = vectors @ vectors[0]
    assert likeness[0] == pytest.approx(1, abs=1e-5) and likeness[1] > likeness[2] + 0.3
    assert likeness[4] > likeness[3] + 0.1 and found.usage.prompt_tokens > 800
    plain = client.embeddings.create(model="", input=texts[0], encoding_format="float")
    assert plain.data[0].embedding == pytest.approx(vectors[0], abs=1e-6)
    with pytest.raises(openai.NotFoundError, match="MiniLM"):
        client.embeddings.create(model="text-embedding-3-small", input="a")
    with pytest.raises(openai.BadRequestError, match="Token ids"):
        client.embeddings.create(model="", input=[1, 2])


WORDS = "user assistant message reasoning function_call function_call_output tool_use tool_result"
KEYS = "role content type text id call_id name function source format schema output tool_use_id"
values = st.recursive(
    st.none()
    | st.integers(0, 2)
    | st.sampled_from([*WORDS.split(), "image", "function", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner)
    ),
    max_leaves=8,
)


@given(st.sampled_from([*MessagesBody.model_fields, *ResponsesBody.model_fields]), values)
def test_any_body_is_a_request_or_a_refusal(name, value):
    for read, bodies in (
        (
            Messages,
            [
                {"messages": QUESTION, name: value},
                {"messages": [{"role": "user", "content": [value]}]},
            ],
        ),
        (
            lambda body: Responses(Conversations(), body),
            [{"input": "a", name: value}, {"input": [value]}],
        ),
    ):
        for body in bodies:
            try:
                assert read(json.dumps(body).encode()).request.decoding.max_tokens > 0
            except ApiError as refusal:
                assert refusal.response("/v1/messages").status_code in (400, 404)


@pytest.mark.parametrize(
    ("protocol", "body", "name"),
    [
        (Responses, {"input": "Hi", "max_output_tokens": -5}, "max_output_tokens"),
        (Responses, {"input": "Hi", "text": {"format": {"type": "yaml"}}}, "text.format"),
        (
            Messages,
            {"messages": [{"role": "user", "content": "Hi"}], "stop_sequences": ["x"] * 99},
            "stop_sequences",
        ),
    ],
)
def test_an_error_names_the_parameter_as_its_protocol_does(protocol, body, name):
    kept = [Conversations()] if protocol is Responses else []
    with pytest.raises(ApiError) as refusal:
        protocol(*kept, json.dumps(body).encode())
    error = refusal.value.body["error"]
    assert error["param"] == name and name in error["message"]
