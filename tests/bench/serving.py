"""Measures the reuse of an agent's opening, and calls that switch among models.

python -m tests.bench.serving openings
python -m tests.bench.serving switching MODEL MODEL MODEL
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pydoc_data.topics import topics
from statistics import median

import openai
import psutil

from tests.support.hosts import RoomForTwo, listening
from tests.support.replies import SMOL, open_backend
from tokenglass.core.keys import Keys
from tokenglass.core.settings import ModelOptions

QUESTIONS = "What does `yield` do?", "Explain classes.", "How do I catch an error?"
TOOLS = [{"type": "function", "function": {"name": f"tool_{n}"}} for n in range(5)]
CALLS = 1000


@contextmanager
def serve(model):
    command = [sys.executable, "-m", "tokenglass", "serve", "--port", "0", "--model", model]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield openai.OpenAI(base_url=server.stdout.readline().strip(), api_key="none")
        finally:
            server.terminate()


def openings():
    """The hybrid has Qwen3.5's layers, with random weights and SmolLM2's tokenizer."""
    import transformers

    from tests.support.tiny import tiny_fast

    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    text = tokenizer.decode(tokenizer.encode(topics["specialnames"])[:3800])
    with tempfile.TemporaryDirectory() as hybrid:
        shape = {"vocab_size": len(tokenizer), "max_position_embeddings": 8192}
        tiny_fast("qwen3_5", **shape).save_pretrained(hybrid)
        tokenizer.save_pretrained(hybrid)
        for model in (SMOL, hybrid):
            system = {"role": "system", "content": f"{os.getpid()} {text}"}
            for questions in (QUESTIONS[:2], QUESTIONS[2:]):
                print(f"{model}, after a start:")
                with serve(model) as client:
                    for question in questions:
                        began = time.perf_counter()
                        messages = [system, {"role": "user", "content": question}]
                        usage = client.chat.completions.create(
                            model="", messages=messages, tools=TOOLS, max_tokens=1
                        ).usage
                        share = usage.prompt_tokens_details.cached_tokens / usage.prompt_tokens
                        seconds = time.perf_counter() - began
                        print(f"  {share:.1%} of {usage.prompt_tokens} reused; {seconds:.2f} s")


def switching(*models):
    """Four clients call at random. Each model counts as 40% of the budget."""
    sizes = sorted(open_backend(model).info.weight_bytes for model in models)
    chosen = random.Random(1).choices(models, k=CALLS)
    process, held, open_at_once = psutil.Process(), [], []
    with listening(RoomForTwo(Keys())) as server:
        client = openai.OpenAI(base_url=server.url, api_key="none", max_retries=0)
        pool = server.host._pool
        server.host.on_change = lambda: open_at_once.append(
            sum(bool(m.backend) for m in pool.models)
        )
        before = process.memory_info().rss

        def call(model):
            name = ModelOptions(model=model).public_id
            began = time.perf_counter()
            messages = [{"role": "user", "content": "Hi"}]
            reply = client.chat.completions.create(model=name, messages=messages, max_tokens=2)
            held.append(process.memory_info().rss - before)
            return reply.model == name, time.perf_counter() - began

        with ThreadPoolExecutor(4) as threads:
            right, seconds = zip(*threads.map(call, chosen), strict=True)
    print(f"{sum(right)} of {CALLS} answered by the model named; at most {max(open_at_once)} open")
    print(f"A call took {median(seconds):.2f} s, and at most {max(seconds):.2f}")
    first, last = (max(part) / 1e6 for part in (held[: CALLS // 5], held[-CALLS // 5 :]))
    print(f"Peak growth: {first:.0f} MB in the first fifth, {last:.0f} in the last")
    print(f"Weights: {[round(size / 1e6) for size in sizes]} MB")


if __name__ == "__main__":
    {"openings": openings, "switching": switching}[sys.argv[1]](*sys.argv[2:])
