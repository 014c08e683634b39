"""Measures the loop guard, the grammar of tool calls, and thinking budgets.

python -m tests.bench.endings [loops] [calls] [grammar] [budgets]

A reply loops if it reaches its limit, and zlib packs its end, without digits, to under a fifth.
"""

import argparse
import json
import random
import re
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from statistics import median
from time import perf_counter
from unittest.mock import patch

import jsonschema

from tokenglass.backends.host import ModelHost
from tokenglass.core.events import Token, written
from tokenglass.core.messages import Message
from tokenglass.core.requests import Priority, Request
from tokenglass.core.settings import NO_LIMIT, Decoding, ModelOptions
from tokenglass.core.tools import Tool, ToolOffer
from tokenglass.engine.loops import LoopGuard
from tokenglass.text.chat_format import ChatFormat

THINGS = """animals lakes towns berries crafts mountains toys knives films adjectives herbs fishes
gems ships drinks soups weeds deserts poems stars coats sauces reptiles planes chairs""".split()  # noqa: SIM905
REQUESTS = (
    "List 200 {}.",
    "Name as many {} as you can, separated by commas.",
    "Write a very long poem about {}.",
    "Make a Markdown table of five {}.",
    "Write a Python class that keeps a list of {}.",
    "Write a song with a chorus about {}.",
    "Write a JSON list of six {}, each with an id, a name and a price.",
    "Copy this text exactly:\n" + "We like {0}. We like {0} a lot. Do you like {0} too?\n" * 6,
    "Write a SQL table for {}, and insert five rows.",
    "Explain in two paragraphs why people care about {}.",
    "Write an HTML page with a list of four {}.",
    "Write unit tests for a function that counts {}.",
    "Write a CSV file of eight {}, with their weights.",
    "Write a short dialogue about {}.",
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


def replies(host, model, requests, at_once=1):
    """Batching changes no reply, so it is used where nothing is timed."""

    def reply(request):
        events = []
        host.reply(model, replace(request, priority=Priority.API), events.append).join()
        return [each for each in events if isinstance(each, Token)]

    with ThreadPoolExecutor(at_once) as threads:
        yield from threads.map(reply, requests)


def is_looping(text):
    end = re.sub(r"\d", "", text)[-600:].encode()
    return len(end) == 600 and len(zlib.compress(end)) < len(end) / 5


def loops(host):
    """The guard changes nothing until it ends a reply, so it is run over unguarded ones."""
    model = host.load(ModelOptions(model="HuggingFaceTB/SmolLM2-135M-Instruct")).result()
    chat, decoding = model.backend._chat, Decoding(greedy=True, max_tokens=600, loop_guard=False)
    asked = [(Message.of("user", form.format(each)),) for form in REQUESTS for each in THINGS]
    counts, seconds, missed = {True: [0, 0], False: [0, 0]}, [], []
    requests = (Request(each, decoding) for each in asked)
    for messages, tokens in zip(asked, [*replies(host, model, requests, 8)], strict=True):
        guard, text = LoopGuard(chat.encode(messages), chat.piece), written(tokens)[0]
        began = perf_counter()
        found = [guard.add(each.token_id) for each in tokens if each.token_id is not None]
        seconds.append((perf_counter() - began) / len(tokens))
        is_ended = any(each is not None for each in found)
        looping = is_looping(text) and len(tokens) >= decoding.max_tokens
        counts[looping][is_ended] += 1
        if looping and not is_ended:
            missed.append(Request(messages, Decoding(greedy=True, max_tokens=2500)))
        elif is_ended and not looping:
            start = next(each for each in found if each is not None)
            print(messages[0].text, repr(written(tokens[start : found.index(start)])[0][:300]))
    endless = sum(len(tokens) >= 2500 for tokens in replies(host, model, missed, 8))
    print(f"Of {sum(counts[True])} that loop, {len(missed)} reach 600 tokens, and {endless} 2,500.")
    print(f"Of {sum(counts[False])} others, {counts[False][1]} are ended. They are shown above.")
    (alone,) = replies(host, model, [Request(asked[0], decoding)])
    print(f"The guard takes {median(seconds) * alone[-1].stats.decode_tok_s:.2%} of decode.")


def granite_and_tools(host):
    model = host.load(ModelOptions(model="ibm-granite/granite-3.1-1b-a400m-instruct")).result()
    schemas = {
        name: {
            "type": "object",
            "properties": {key: {"type": kind} for key, kind in fields.items()},
            "required": [*fields],
        }
        for name, fields in TOOLS.items()
    }
    offer = ToolOffer(tuple(Tool(n, n.replace("_", " "), schema) for n, schema in schemas.items()))
    return model, offer


def calls(host):
    model, offer = granite_and_tools(host)
    schemas = {each.name: each.parameters | {"additionalProperties": False} for each in offer.tools}
    sampling = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "max_tokens": 300}
    requests = (
        Request((Message.of("user", errand),), Decoding(seed=seed, **sampling), offer=offer)
        for errand in ERRANDS
        for seed in range(20)
    )
    begun = fitting = 0
    for tokens in replies(host, model, requests, 4):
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


def grammar(host):
    """Time the same greedy replies with the grammar of calls, and without."""
    model, offer = granite_and_tools(host)
    decoding, ratios = Decoding(greedy=True, max_tokens=100, speculation=False), []
    for errand in ERRANDS * 3:
        request = Request((Message.of("user", errand),), decoding, offer=offer)
        (held,) = replies(host, model, [request])
        with patch.object(ChatFormat, "constraint", return_value=None):
            (free,) = replies(host, model, [request])
        ratios.append(held[-1].stats.decode_tok_s / free[-1].stats.decode_tok_s)
    print(f"With the grammar, decode has {median(ratios):.1%} of its speed.")


def sums():
    """Yield twenty questions of two or three steps, each with its answer."""
    draw = random.Random(1)
    for _ in range(5):
        a, b, c = draw.randint(13, 49), draw.randint(6, 19), draw.randint(21, 77)
        yield f"{a} boxes hold {b} pens each. {c} pens are sold. How many are left?", a * b - c
        yield (
            f"Ann is {a}. Bo is {b} years older, and Cy is twice Bo's age. Sum their ages.",
            4 * a + 3 * b,
        )
        yield f"How many minutes pass from 7:{a} to {b + 4}:{c // 2}?", (b - 3) * 60 + c // 2 - a
        yield f"How many multiples of {b} lie between 1 and {a * c}, inclusive?", a * c // b


def budgets(host):
    model = host.load(ModelOptions(model="HuggingFaceTB/SmolLM3-3B")).result()
    questions, answers = zip(*sums(), strict=True)
    asked = [(Message.of("user", f"{each} Answer with only the number."),) for each in questions]
    for budget in (64, 256, NO_LIMIT):
        decoding = Decoding(thinking_budget=budget, seed=1, max_tokens=2048)
        made = [*replies(host, model, (Request(each, decoding) for each in asked), 10)]
        texts = [written(tokens)[0] for tokens in made]
        numbers = [re.findall(r"\d+", text.replace(",", ""))[-1:] for text in texts]
        right = sum(found == [str(each)] for found, each in zip(numbers, answers, strict=True))
        print(
            f"Budget {budget}: {sum(map(bool, map(str.strip, texts)))} of 20 answer, "
            f"{right} rightly, in a median of {median(map(len, made)):.0f} tokens.",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    with (host := ModelHost()).running():
        for part in parser.parse_args().parts or ("loops", "calls", "grammar", "budgets"):
            globals()[part](host)
