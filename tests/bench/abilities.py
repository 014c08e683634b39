"""Measures shared steps, decode under a schema, and decode after a picture.

python -m tests.bench.abilities [parallel] [schema] [fits] [picture]
"""

import json
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from tests.support.replies import answer_to, ask, open_backend
from tokenglass.core.messages import Message, Text
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
PAIRS = 5
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 30},
        "born": {"type": "integer", "minimum": 1000, "maximum": 2100},
        "field": {"enum": ["physics", "biology", "music"]},
        "works": {"type": "array", "items": {"type": "string", "maxLength": 30}, "maxItems": 3},
    },
    "required": ["name", "born", "field", "works"],
    "additionalProperties": False,
}
STORY = {"type": "object", "properties": {"story": {"type": "string"}}, "required": ["story"]}


def report(name, pairs, unit="tok/s"):
    ratios = sorted(one / other for one, other in pairs)
    medians = " against ".join(
        f"{statistics.median(each):.1f}" for each in zip(*pairs, strict=True)
    )
    print(
        f"{name}: {medians} {unit}, {statistics.median(ratios):.2f}x"
        f" ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    )


def parallel():
    """Through `serve` and OpenAI's client, prefill and HTTP included. Each reply has 128 tokens."""
    import openai

    command = [sys.executable, "-m", "tokenglass", "serve", "--port", "0", "--model", MODEL]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        client = openai.OpenAI(base_url=server.stdout.readline().strip(), api_key="none")

        def reply(seed):
            messages = [{"role": "user", "content": f"Write a long story about lighthouse {seed}."}]
            found = client.chat.completions.create(
                model="",
                messages=messages,
                seed=seed,
                max_tokens=128,
                temperature=0.7,
                top_p=0.95,
                logit_bias={2: -100},
            )
            return found.choices[0].message.content

        def timed(run):
            began = time.perf_counter()
            return list(run(reply, range(4))), 4 * 128 / (time.perf_counter() - began)

        try:
            reply(9)
            with ThreadPoolExecutor(4) as threads:
                runs = [(timed(threads.map), timed(map)) for _ in range(PAIRS)]
        finally:
            server.terminate()
    assert all(together[0] == alone[0] for together, alone in runs)
    report("Four at once, against one after another", [(a[1], b[1]) for a, b in runs])


def schema():
    """Without speculation, which would favour JSON. The free reply has the same prompt."""
    backend = open_backend(MODEL)
    options = {"greedy": False, "speculation": False, "max_tokens": 96}
    for name, shape, question in (
        ("fields", PERSON, "Describe Curie."),
        ("text", STORY, "Write a long story."),
    ):
        pairs = []
        for seed in range(2 * PAIRS):
            bound = ask(backend, question, seed=seed, request={"schema": shape}, **options).stats
            same = {
                "raw_prompt": backend._engine.model.token_ids[: bound.prompt_tokens],
                "logit_bias": {2: -100},
            }
            free = ask(
                backend, seed=seed, request=same, **options | {"max_tokens": bound.decode_steps + 1}
            ).stats
            pairs.append((bound.decode_tok_s, free.decode_tok_s))
        report(f"Under a schema of {name}, against free", pairs)


def fits():
    import jsonschema

    backend = open_backend(MODEL)
    hot = {"greedy": False, "temperature": 1.5, "top_k": 0, "top_p": 1, "min_p": 0}
    replies = [
        ask(backend, "Describe Curie.", seed=n, request={"schema": PERSON}, **hot)
        for n in range(200)
    ]
    finished = [each.text for each in replies if each.end.reason == "stop"]
    valid = sum(jsonschema.Draft202012Validator(PERSON).is_valid(json.loads(t)) for t in finished)
    print(f"At temperature 1.5: {len(finished)} of 200 finished, and {valid} of those fit")


def picture():
    import torch
    import transformers

    from tests.support.pictures import SMOL_VLM, encoded, sign
    from tokenglass.core.pictures import as_image, read_picture
    from tokenglass.models.locate import locate_model

    folder = locate_model(SMOL_VLM, bool, Event()).path
    shown = read_picture(encoded(sign("LEMON", (640, 320))), "sign.png")
    backend = open_backend(folder)
    bans = dict.fromkeys(backend._engine.chat.stop_ids, -100)
    decoding = Decoding(greedy=True, speculation=False, max_tokens=65)
    request = Request((Message("user", (shown, Text("Describe it."))),), decoding, logit_bias=bans)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    content = [
        {"type": "image", "image": as_image(shown)},
        {"type": "text", "text": "Describe it."},
    ]
    inputs = processor.apply_chat_template(
        [{"role": "user", "content": content}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    for dtype in (torch.float32, torch.bfloat16):
        model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=dtype)
        pairs = []
        for _ in range(2):
            times = []
            clock = transformers.LogitsProcessorList(
                [lambda _, scores, times=times: times.append(time.perf_counter()) or scores]
            )
            model.generate(
                **inputs.to(dtype), min_new_tokens=65, max_new_tokens=65, logits_processor=clock
            )
            time.sleep(0.5)  # until torch's threads rest
            ours = answer_to(backend, request).stats
            pairs.append((ours.decode_tok_s, 64 / (times[-1] - times[0])))
            print(f"  {ours.prompt_tokens} tokens; the first after {ours.ttft_s:.1f} s")
        report(f"After a picture, against transformers in {dtype}", pairs)


if __name__ == "__main__":
    for part in (parallel, schema, fits, picture):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
