"""Tokenglass against llama.cpp and transformers, in turn, on the same weights and threads.

python tests/bench/peers.py HUB_ID GGUF_PREFIX [speed] [generate] [deep] [speculation]

GGUF_PREFIX-Q8_0.gguf and GGUF_PREFIX-Q4_0.gguf must hold the same model. It needs llama-cpp-python,
built for this CPU: CMAKE_ARGS=-DGGML_NATIVE=ON pip install llama-cpp-python
"""

import argparse
import random
import time
from pathlib import Path
from statistics import median
from threading import Event

import llama_cpp
import torch
import transformers

from tests.support.replies import answer_to
from tokenglass.core.events import Token
from tokenglass.core.messages import Message
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding, ModelOptions
from tokenglass.engine.benchmark import FILLER_IDS, memory_bandwidth, timed_reply
from tokenglass.engine.loading import load_engine
from tokenglass.models.locate import locate_model
from tokenglass.runners.threads import default_threads

THREADS = default_threads()
FORMATS = {"q8": "Q8_0", "q4": "Q4_0"}
STEPS = 64
SAMPLING = Decoding()
OPEN_QUESTIONS = (
    "What is gravity?",
    "Tell me a story about a lighthouse keeper.",
    "How do I plan a week of hiking?",
    "Why did the Roman Empire fall?",
)


def ours(model, weights):
    files = locate_model(model, lambda _: None, Event())
    options = ModelOptions(model=model, weights=weights, threads=THREADS)
    return load_engine(files, options, lambda _: None, Event())[0]


def theirs(prefix, weights):
    return llama_cpp.Llama(
        f"{prefix}-{FORMATS[weights]}.gguf",
        n_ctx=4608,
        n_threads=THREADS,
        n_threads_batch=THREADS,
        flash_attn=True,
        verbose=False,
    )


def filler(count):
    return random.Random(0).choices(FILLER_IDS, k=count)


def our_prefill(engine):
    engine.model.rewind(0)
    return timed_reply(engine, 512, 1).prefill_tok_s


def our_decode(engine, depth):
    return timed_reply(engine, depth, STEPS + 1).decode_tok_s


def llama_prefill(llama):
    llama.reset()
    began = time.perf_counter()
    llama.eval(filler(512))
    return 512 / (time.perf_counter() - began)


def llama_decode(llama, depth):
    settings = {"top_k": SAMPLING.top_k, "top_p": SAMPLING.top_p, "min_p": SAMPLING.min_p}
    tokens = llama.generate(filler(depth), temp=SAMPLING.temperature, **settings)
    times = [time.perf_counter() for _ in zip(range(STEPS + 1), tokens, strict=False)]
    return STEPS / (times[-1] - times[0])


class Clock:
    """A streamer for generate(), which hands it the prompt and then each token."""

    def __init__(self):
        self.times = []

    def put(self, _):
        self.times.append(time.perf_counter())

    def end(self):
        pass


def generate_times(model, prompt, reply):
    torch.set_num_threads(THREADS)
    clock = Clock()
    settings = {name: vars(SAMPLING)[name] for name in ("temperature", "top_k", "top_p", "min_p")}
    length = {"min_new_tokens": reply, "max_new_tokens": reply}
    model.generate(
        torch.tensor([filler(prompt)]), do_sample=True, streamer=clock, **length, **settings
    )
    torch.set_num_threads(1)
    return clock.times


def compare(title, runs, first, second):
    pairs = []
    for _ in range(runs):
        pairs.append([(time.sleep(0.3), measure())[1] for measure in (first, second)])
    rates = [median(column) for column in zip(*pairs, strict=True)]
    ratio = median(a / b for a, b in pairs)
    print(f"{title}: {rates[0]:.1f} against {rates[1]:.1f} tok/s, {ratio:.2f}x", flush=True)
    return rates


def speed(model, prefix, runs):
    for weights, name in FORMATS.items():
        against_llama(
            ours(model, weights), theirs(prefix, weights), f"{weights} against {name}", runs
        )


def generate(model, _prefix, _runs):
    engine = ours(model, "q8")
    reference = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)

    def prefill():
        times = generate_times(reference, 512, 1)
        return 512 / (times[1] - times[0])

    def decode():
        times = generate_times(reference, 256, 17)
        return 16 / (times[-1] - times[1])

    compare("prefill, q8 against transformers", 3, lambda: our_prefill(engine), prefill)
    compare("decode, q8 against transformers", 3, lambda: our_decode(engine, 256), decode)


def against_llama(engine, llama, title, runs):
    compare(f"prefill, {title}", runs, lambda: our_prefill(engine), lambda: llama_prefill(llama))
    rates = compare(
        f"decode, {title}", runs, lambda: our_decode(engine, 256), lambda: llama_decode(llama, 256)
    )
    cache = engine.model.cache
    read = engine.model.runner.placement.step_bytes + sum(cache.layer_bytes) / cache.length * (
        256 + STEPS / 2
    )
    bandwidth = memory_bandwidth(None, THREADS)
    print(
        f"  {rates[0] * read / bandwidth:.0%} of {bandwidth / 1e9:.1f} GB/s; "
        f"all of it would be {bandwidth / read / rates[1]:.2f}x"
    )


def deep(model, prefix, runs):
    for weights, name in FORMATS.items():
        engine, llama = ours(model, weights), theirs(prefix, weights)
        compare(
            f"decode 4,096 deep, {weights} against {name}",
            runs,
            lambda engine=engine: our_decode(engine, 4096),
            lambda llama=llama: llama_decode(llama, 4096),
        )


def speculation(model, _prefix, runs):
    engine = ours(model, "q8")
    text = (Path(__file__).parent / "typos.txt").read_text()
    for title, questions in {
        "fixing typos": [f"Fix the typos in this text:\n\n{text}"],
        "open chat": OPEN_QUESTIONS,
    }.items():
        replies = {}

        def rate(on, questions=questions, replies=replies):
            decoding = Decoding(seed=0, max_tokens=600 // len(questions), speculation=on)
            streams = [
                answer_to(engine, Request((Message.of("user", q),), decoding)).events
                for q in questions
            ]
            replies[on] = [e.token_id for events in streams for e in events if isinstance(e, Token)]
            stats = [events[-1].stats for events in streams]
            return sum(s.decode_steps for s in stats) / sum(s.decode_s for s in stats)

        compare(
            f"{title}, speculation on against off", runs, lambda: rate(True), lambda: rate(False)
        )
        print(
            f"  {len(replies[True])} tokens, the same both ways: {replies[True] == replies[False]}"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, generate, deep, speculation)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("prefix")
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    for part in arguments.parts or parts:
        parts[part](arguments.model, arguments.prefix, arguments.runs)
