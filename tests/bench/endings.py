"""Measures the loop guard, and the grammar of tool calls.

python -m tests.bench.endings [loops] [calls]

A reply loops if it reaches its limit, and zlib packs its end, without digits, to under a fifth.
"""

import argparse
import json
import re
import zlib
from statistics import median
from time import perf_counter

import jsonschema

from tokenglass.backends.host import ModelHost
from tokenglass.core.events import Token, written
from tokenglass.core.messages import Message
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding, ModelOptions
from tokenglass.core.tools import Tool, ToolOffer
from tokenglass.engine.loops import LoopGuard

THINGS = "animals colours cities fruits jobs rivers games tools songs verbs".split()  # noqa: SIM905
REQUESTS = (
    "List 200 {}.",
    "Name as many {} as you can, separated by commas.",
    "Write a very long poem about {}.",
    "Make a Markdown table of five {}.",
    "Write a Python class that keeps a list of {}.",
    "Write a song with a chorus about {}.",
)
TOOLS = {
    "get_weather": {"city": "string", "days": "integer"},
    "add": {"a": "number", "b": "number"},
    "send_mail": {"to": "string", "text": "string"},
    "set_timer": {"minutes": "integer"},
    "translate": {"text": "string", "language": "string"},
    "search": {"query": "string"},
    "get_price": {"ticker": "string"},
    "book_table": {"people": "integer", "outside": "boolean"},
    "read_file": {"path": "string"},
    "convert": {"amount": "number", "currency": "string"},
}
ERRANDS = [
    "Will it rain in Graz this week?",
    "What is 17.5 plus 4?",
    "Tell bo@example.com that I am late.",
    "Wake me in an hour.",
    "How do you say cat in Czech?",
    "Find news on tides.",
    "How is ACME's share doing?",
    "Dinner for four, on the terrace.",
    "What is in notes.txt?",
    "How many yen are 30 euros?",
]


def replies(host, model, requests):
    for request in requests:
        events = []
        host.reply(model, request, events.append).join()
        yield [each for each in events if isinstance(each, Token)]


def is_looping(text):
    end = re.sub(r"\d", "", text)[-600:].encode()
    return len(end) == 600 and len(zlib.compress(end)) < len(end) / 5


def loops(host):
    """The guard changes nothing until it ends a reply, so it is run over unguarded ones."""
    model = host.load(ModelOptions(model="HuggingFaceTB/SmolLM2-135M-Instruct")).result()
    chat, decoding = model.backend._chat, Decoding(greedy=True, max_tokens=600, loop_guard=False)
    asked = [(Message.of("user", form.format(each)),) for form in REQUESTS for each in THINGS]
    counts, shares = {True: [0, 0], False: [0, 0]}, []
    requests = (Request(each, decoding) for each in asked)
    for messages, tokens in zip(asked, replies(host, model, requests), strict=True):
        guard, text = LoopGuard(chat.encode(messages), chat.piece), written(tokens)[0]
        began = perf_counter()
        found = [guard.add(each.token_id) for each in tokens if each.token_id is not None]
        shares.append((perf_counter() - began) / tokens[-1].stats.decode_s)
        is_ended = any(each is not None for each in found)
        looping = is_looping(text) and len(tokens) >= decoding.max_tokens
        counts[looping][is_ended] += 1
        if looping != is_ended:
            print("missed" if looping else "ended", messages[0].text, repr(text[-300:]))
    print(f"Of {sum(counts[True])} that loop, {counts[True][0]} are not ended.")
    print(f"Of {sum(counts[False])} others, {counts[False][1]} are ended.")
    print(f"The guard takes {median(shares):.2%} of decode.")


def calls(host):
    model = host.load(ModelOptions(model="ibm-granite/granite-3.1-1b-a400m-instruct")).result()
    schemas = {
        name: {
            "type": "object",
            "properties": {key: {"type": kind} for key, kind in fields.items()},
            "required": [*fields],
            "additionalProperties": False,
        }
        for name, fields in TOOLS.items()
    }
    offer = ToolOffer(tuple(Tool(n, n.replace("_", " "), schema) for n, schema in schemas.items()))
    sampling = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "max_tokens": 100}
    requests = (
        Request((Message.of("user", errand),), Decoding(seed=seed, **sampling), offer=offer)
        for errand in ERRANDS
        for seed in range(20)
    )
    begun = fitting = 0
    for tokens in replies(host, model, requests):
        made = [call for token in tokens for call in token.calls]
        begun += bool(made) or any(token.is_calling for token in tokens)
        fitting += bool(made) and all(
            call.name in schemas
            and jsonschema.Draft202012Validator(schemas[call.name]).is_valid(
                json.loads(call.arguments)
            )
            for call in made
        )
    print(f"Of 200 replies, {begun} began a call, and {fitting} made calls that all fit.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    with (host := ModelHost()).running():
        for part in parser.parse_args().parts or ("loops", "calls"):
            globals()[part](host)
