"""How long a short API call waits for its first token, beside other work on the same model.

python -m tests.bench.waits [--model M] [--seeing-model M]
"""

import argparse
import os
import random
import statistics
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pydoc_data.topics import topics

import anthropic
import openai

from tests.support.hosts import NO_TOOLS
from tests.support.pictures import sign
from tokenglass.backends.host import ModelHost
from tokenglass.chat import history
from tokenglass.chat.turn import Turn
from tokenglass.core.backend import Channel
from tokenglass.core.errors import Cancelled
from tokenglass.core.messages import Document, Message, Text
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding, ModelOptions
from tokenglass.server.access import Access
from tokenglass.server.listener import Listener
from tokenglass.server.served import ServedModels

CALLS = 10
LONG_TEXT = " ".join(topics.values())
ENDLESS = Decoding(seed=0, max_tokens=2000)
dice = random.Random(0)


def some_text(length):
    start = dice.randrange(len(LONG_TEXT) - length)
    return LONG_TEXT[start : start + length]


def turn_with(make_parts, decoding=ENDLESS):
    """Return work that sends a message as the window does."""

    def work(host, options, stopping):
        request = Request((Message("user", make_parts()),), decoding, chat_id="chat", traced=True)
        turn = Turn(host, options, request, NO_TOOLS, bool)
        stopping.append(turn.cancel)
        turn.run()

    return work


def summary_of_a_chat(host, options, stopping):
    channel = Channel()
    stopping.append(channel.cancelled.set)
    with suppress(Cancelled):
        history.summarise(some_text(40_000), host, options, channel)


def loading(model):
    def work(host, options, stopping):
        host.load(other := ModelOptions(model=model)).result()
        host.unload(lambda each: each.options == other).result()

    return work


@contextmanager
def meanwhile(work, host, options):
    """Do the work over and over during the block."""
    stopping, done = [], threading.Event()

    def repeat():
        while work and not done.is_set():
            work(host, options, stopping)

    (thread := threading.Thread(target=repeat)).start()
    yield
    done.set()
    while thread.is_alive():
        for stop in stopping:
            stop()
        thread.join(0.1)


def measure(model, cases):
    host, options = ModelHost(), ModelOptions(model=model)
    with host.running():
        host.load(options).result()
        (listener := Listener(ServedModels(host), Access(), 0)).start()
        client = openai.OpenAI(base_url=listener.url, api_key="none")
        counter = anthropic.Anthropic(base_url=listener.url.removesuffix("/v1"), api_key="none")

        def call():
            messages = [{"role": "user", "content": f"Name a use of the number {dice.random()}."}]
            began = time.perf_counter()
            counter.messages.count_tokens(model=model, messages=messages)
            counted = time.perf_counter()
            with client.chat.completions.create(
                model=model, messages=messages, max_tokens=8, stream=True
            ) as stream:
                next(each for each in stream if each.choices and each.choices[0].delta.content)
                return time.perf_counter() - counted, counted - began

        call()
        for name, work in cases.items():
            with meanwhile(work, host, options):
                waits = [time.sleep(0.3 + dice.random()) or call() for _ in range(CALLS)]
            first, counting = zip(*waits, strict=True)
            print(
                f"{model}, beside {name}: median {statistics.median(first):.2f} s, "
                f"worst {max(first):.2f} s; counting tokens, worst {max(counting):.2f} s"
            )
        listener.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--seeing-model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    arguments = parser.parse_args()
    story = Text("Write a long story about a lighthouse.")
    summarise = Text("Summarise this file.")
    measure(
        arguments.model,
        {
            "nothing": None,
            "a reply's decode": turn_with(lambda: (story,)),
            "a long prefill": turn_with(lambda: (Text(some_text(12_000)),)),
            "notes on a file": turn_with(lambda: (Document("a", some_text(99_000)), summarise)),
            "a chat's summary": summary_of_a_chat,
            "another model's load": loading(arguments.seeing_model),
        },
    )
    describe, brief = Text("What does it say?"), Decoding(max_tokens=1)
    picture = turn_with(lambda: (sign(str(dice.random())), describe), brief)
    measure(arguments.seeing_model, {"a picture": picture})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["TOKENGLASS_HOME"] = home
        main()
