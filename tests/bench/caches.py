"""KV compression, saved caches, beams and the cost of tracing, on the CPU runner.

python tests/bench/caches.py HUB_ID [accuracy] [speed] [restart] [recall] [tracing]
"""

import os
import random
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics
from statistics import mean, median
from threading import Event

import psutil

from tests.support.replies import answer_to
from tokenglass.core.events import Token
from tokenglass.core.kv import PACKINGS
from tokenglass.core.messages import Message
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding, ModelOptions
from tokenglass.engine import generation
from tokenglass.engine.benchmark import timed_reply
from tokenglass.engine.cache.cached_model import CachedModel
from tokenglass.engine.cache.compression import measure_compression
from tokenglass.engine.loading import load_engine
from tokenglass.engine.passes import run_alone
from tokenglass.models.locate import locate_model
from tokenglass.runners.releasing import release_memory

HELD_OUT = ("formatstrings", "import", "types")  # the design was tuned on "execmodel"
FILLER = topics["specialnames"] + topics["compound"]
RECALL_TRIALS = 10


def load(model):
    files = locate_model(model, lambda _: None, Event())
    return load_engine(files, ModelOptions(model=model, device="cpu"), lambda _: None, Event())[0]


def say(engine, messages, chat_id="", traced=False, opening="", **decoding):
    request = Request(
        tuple(messages),
        Decoding(greedy=True, **decoding),
        chat_id=chat_id,
        traced=traced,
        prefix_text=(opening, ""),
    )
    *events, end = answer_to(engine, request).events
    return "".join(event.text for event in events if isinstance(event, Token)), end.stats


def long_chat(engine, opening, tokens):
    start, messages = 0, [Message.of("user", opening), Message.of("assistant", "Noted.")]
    while len(engine.chat.encode(messages)) < tokens:
        messages += [
            Message.of("user", FILLER[start : start + 500]),
            Message.of("assistant", "I have read it."),
        ]
        start += 500
    return messages


def accuracy(engine, _):
    codecs, found = {kv: engine.codec(kv) for kv in PACKINGS}, []
    for name in HELD_OUT:
        tokens = engine.chat._tokenizer.encode(topics[name] + FILLER)[:2048]
        found.append(
            run_alone(measure_compression(engine.model.runner, codecs, tokens, 2048, bool))
        )
    for runs in zip(*found, strict=True):
        each = ", ".join(f"{run.mean_kl:.4f}" for run in runs)
        print(
            f"{runs[0].kv}: {runs[0].plain_bytes / runs[0].packed_bytes:.2f}x smaller, "
            f"mean KL {mean(run.mean_kl for run in runs):.4f} ({each})"
        )


def speed(engine, _):
    models, rates = {}, {}
    for kv in ("auto", *PACKINGS):
        engine.model = models[kv] = CachedModel(
            engine.model.runner, engine.codec(kv) if kv in PACKINGS else None
        )
        timed_reply(engine, 130, 2)
        engine.model.clear()
        release_memory()
        before = psutil.Process().memory_info().rss
        stats = timed_reply(engine, 4096, 2)
        release_memory()
        grown = (psutil.Process().memory_info().rss - before) / 2**20
        print(
            f"{kv}: prefill {stats.prefill_tok_s:.0f} tok/s, cache "
            f"{stats.kv_bytes / 2**20:.0f} MiB, process +{grown:.0f} MiB"
        )
    for _ in range(9):
        for kv, engine.model in models.items():
            rates.setdefault(kv, []).append(timed_reply(engine, 4096, 33).decode_tok_s)
    for kv, each in rates.items():
        share = median(ours / plain for ours, plain in zip(each, rates["auto"], strict=True))
        print(f"{kv}: decode 4,096 deep {median(each):.1f} tok/s, {share:.0%}")
    engine.model = models["auto"]


def restart(engine, model):
    messages = [*long_chat(engine, "Hello.", 4000), Message.of("user", "What was that about?")]
    engine.model.clear()
    reply, cold = say(engine, messages, "long", max_tokens=8)
    say(engine, messages[:1], "other", max_tokens=1)
    messages += [Message.of("assistant", reply), Message.of("user", "Go on.")]
    reply, warm = say(engine, messages, "long", max_tokens=8)
    again = load(model)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TOKENGLASS_CACHE"] = folder
        engine.put_away()
        engine.store.spill(everything=True)
        for file in Path(folder).glob("kv/*") if sys.platform == "linux" else ():
            with file.open("rb") as stream:  # so that it really comes from the disk
                os.fsync(stream)
                os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        _, saved = say(
            again,
            [*messages, Message.of("assistant", reply), Message.of("user", "Go on.")],
            "long",
            max_tokens=1,
        )
    for stats in (cold, warm, saved):
        print(
            f"{stats.prompt_tokens} tokens, from {stats.cache_origin or 'nothing'}: "
            f"first token {stats.ttft_s:.2f} s, {cold.ttft_s / stats.ttft_s:.0f}x"
        )


def recall(engine, _):
    for kv in ("auto", "q4"):
        engine.use_kv(kv)
        noise, right = random.Random(0), 0
        for start in range(0, 1000 * RECALL_TRIALS, 1000):
            code = str(noise.randrange(10**5, 10**6))
            messages = [
                Message.of("user", f"The secret door code is {code}. Remember it."),
                Message.of("assistant", f"I will remember that the secret door code is {code}."),
                Message.of("user", FILLER[start : start + 12_500]),  # about 3,000 tokens in all
                Message.of("assistant", "I have read it."),
                Message.of("user", "What is the secret door code?"),
            ]
            right += (
                code in say(engine, messages, max_tokens=10, opening="The secret door code is")[0]
            )
        print(f"{kv}: recalled {right} of {RECALL_TRIALS}")
    engine.use_kv("auto")


def tracing(engine, _):
    """Timed inside the loop: the difference between two runs would drown in their noise."""
    record_token, spent = generation.record_token, []

    def timed(*arguments):
        began = time.perf_counter()
        note = record_token(*arguments)
        spent.append(time.perf_counter() - began)
        return note

    generation.record_token, story, rates = (
        timed,
        [Message.of("user", "Write a long story about a lighthouse.")],
        {},
    )
    for beams in (1, 4, 8):
        spent.clear()
        stats = say(engine, story, traced=True, max_tokens=200, beams=beams, speculation=False)[1]
        rates[beams] = stats.decode_tok_s
        print(
            f"{beams} beams: {rates[beams] / rates[1]:.0%} of the speed of one; "
            f"notes take {sum(spent) / stats.decode_s:.1%} of decode"
        )


if __name__ == "__main__":
    model, *wanted = sys.argv[1:]
    engine = load(model)
    for part in (accuracy, speed, recall, tracing, restart):
        if part.__name__ in wanted or not wanted:
            part(engine, model)
