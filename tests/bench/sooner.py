"""The waits that drafts, reading ahead, the encoders and repacking shorten.

python -m tests.bench.sooner drafts --before COMMAND [--llama FOLDER MODEL.gguf DRAFTER.gguf]
python -m tests.bench.sooner {picture,index,first_load} FILE --before COMMAND
python -m tests.bench.sooner {no_loss,head}
python -m tests.bench.sooner typing FILE --before COMMAND      (it opens the window)
python -m tests.bench.sooner picture_kl FOLDER

COMMAND runs the release to compare with. FOLDER, for llama.cpp, has its programs.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean, median

import numpy as np

from tests.support.replies import QUIET, answer_to, ask, open_backend
from tokenglass.core.messages import Message, Text
from tokenglass.core.paths import cache_folder
from tokenglass.core.pictures import read_picture
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding
from tokenglass.engine.passes import run_alone
from tokenglass.engine.sampling import log_softmax
from tokenglass.runners.base import Span

LARGE, MIDDLE = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("1.7B", "360M"))
SEEING = "HuggingFaceTB/SmolVLM-256M-Instruct"
OURS = [sys.executable, "-m", "tokenglass"]
# These guided no tuning.
QUESTIONS = (
    "How does a bill become a law?",
    "Give me advice for my first day at a new job.",
    "Write a short essay about the sea.",
    "What is the difference between a virus and a bacterium?",
    "How should I start learning the piano as an adult?",
)
REPLY_TOKENS = 160


def asked(command, *arguments, **environment):
    """Return `ask`'s figures, and the seconds from its launch to its end."""
    began = time.perf_counter()
    output = subprocess.check_output(
        [*command, "ask", "--json", *map(str, arguments)], env=os.environ | environment
    )
    return json.loads(output) | {"wall_s": time.perf_counter() - began}


def report(title, pairs):
    """Each pair has ours first."""
    ours, theirs = map(median, zip(*pairs, strict=True))
    ratio = median(a / b for a, b in pairs)
    print(
        f"{title}: {ours:.2f} against {theirs:.2f}; {ratio:.2f}x, or 1/{1 / ratio:.2f}", flush=True
    )


def llama_rates(folder, model, drafter, question):
    """Return its plain decode's speed, and that with the drafter."""
    plain = [Path(folder, "llama-bench"), "-m", model, "-p", "0", "-n", "48", "-d", "100"]
    plain += ["-r", "1", "-fa", "1", "-o", "json"]
    (timed,) = json.loads(subprocess.check_output(plain, stderr=subprocess.DEVNULL))
    prompt = f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
    drafted = [Path(folder, "llama-speculative-simple"), "-m", model, "-md", drafter, "-p", prompt]
    drafted += ["-n", str(REPLY_TOKENS), "-c", "1024", "--temp", "0.7", "--seed", "1", "-fa", "on"]
    drafted += ["--spec-type", "draft-simple"]
    log = subprocess.run(drafted, capture_output=True, text=True, check=True)
    return timed["avg_ts"], float(re.search(r"decoded.*speed:\s+([\d.]+)", log.stderr)[1])


def drafts(given):
    rates = []
    for question in QUESTIONS:
        options = question, "--model", LARGE, "--weights", "q8", "--seed", 1
        options += "--max-tokens", REPLY_TOKENS
        ours, before = (asked(command, *options) for command in (OURS, given.before))
        print(f"the same reply: {ours['token_ids'] == before['token_ids']}", flush=True)
        llama = llama_rates(*given.llama, question) if given.llama else ()
        rates.append((ours["decode_tok_s"], before["decode_tok_s"], *llama))
    peers = "the release", "llama.cpp", "llama.cpp with the drafter"
    for column, peer in enumerate(peers[: len(rates[0]) - 1], 1):
        report(f"Tokens a second, against {peer}", [(row[0], row[column]) for row in rates])


def no_loss(_):
    """Texts and models on which drafts have little to gain."""
    hot = {"temperature": 1.6, "top_k": 0, "top_p": 1.0, "min_p": 0.0}
    for model, settings, tokens in (
        (LARGE, hot, 40),
        (MIDDLE, {}, 80),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", {}, 200),
        ("ibm-granite/granite-3.1-1b-a400m-instruct", {}, 80),
    ):
        backend = open_backend(model)
        settings = settings | {"greedy": False, "max_tokens": tokens}
        pairs = [
            [
                ask(backend, each, speculation=on, seed=seed, **settings).stats.decode_tok_s
                for on in (True, False)
            ]
            for seed, each in enumerate(QUESTIONS * 3)
        ]
        report(f"{model}, drafts on against off", pairs)


def head(_):
    """Time the steps of Qwen3.5-4B's shape and of its draft head, on random weights."""
    import transformers

    from tokenglass.arch.registry import describe, describe_draft_head
    from tokenglass.backends.local import LocalBackend
    from tokenglass.core.settings import ModelOptions
    from tokenglass.formats.source import ModelSource
    from tokenglass.runners.choice import load_draft_head

    shape = {"hidden_size": 2560, "intermediate_size": 9216, "tie_word_embeddings": True}
    with tempfile.TemporaryDirectory() as folder:
        transformers.Qwen3_5TextConfig(**shape).save_pretrained(folder)
        options = ModelOptions(model=folder, weights="q8", device="cpu")
        runner = LocalBackend(options, *QUIET, random_weights=True)._engine.model.runner
        source = ModelSource(None, folder)
    shapes, spec = (
        source.description.shapes,
        describe_draft_head(describe(source.description.config)),
    )
    shapes |= {key.replace("model.layers.3.", "mtp.layers.0."): shapes[key] for key in [*shapes]}
    hidden = spec.embedding.hidden
    norms = "pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"
    shapes |= {f"mtp.{name}.weight": (hidden,) for name in norms}
    shapes["mtp.fc.weight"] = hidden, 2 * hidden
    drafter = load_draft_head(source, runner, options, *QUIET)
    cache, own = runner.new_cache(), drafter.new_cache()
    times = {}

    def timed(name, work, *arguments):
        began = time.perf_counter()
        result = work(*arguments)
        times.setdefault(name, []).append(time.perf_counter() - began)
        return result

    for _ in range(7):
        timed("A plain step", runner.forward, [Span([5], cache)], QUIET[1])
        checking = [Span([5] * 4, cache, 4, wants_states=True)]
        output = timed("Checking 3 guesses", runner.forward, checking, QUIET[1])
        timed("Taking 2 back", runner.take_back, cache, 2, output)
        guessing = [Span([5], own, 1, output.states[:1], True)]
        timed("A step of the head", drafter.forward, guessing, QUIET[1])
        runner.forward([Span([5], cache)], QUIET[1])
    for name, seconds in times.items():
        print(f"{name}: {1000 * median(seconds):.0f} ms")


def picture(given):
    options = "What is this?", "--attach", given.file, "--model", SEEING, "--max-tokens", 1
    asked(OURS, "Hi", *options[3:]), asked(given.before, "Hi", *options[3:])
    pairs = [[asked(each, *options)["ttft_s"] for each in (OURS, given.before)] for _ in range(3)]
    report("Seconds to the first word", pairs)


def picture_kl(given):
    """Compare the predictions along float32's greedy reply about each picture in a folder."""
    exact, ours = (open_backend(SEEING, **each)._engine for each in ({"dtype": "float32"}, {}))
    found = []
    for file in sorted(Path(given.file).iterdir()):
        shown = read_picture(file.read_bytes(), file.name)
        messages = (Message("user", (shown, Text("Describe this picture."))),)
        reply = answer_to(exact, Request(messages, Decoding(greedy=True, max_tokens=48))).token_ids
        run_alone(ours.know_pictures([shown]))
        span = [*exact.chat.encode(messages), *reply[:-1]]
        expected, actual = (
            log_softmax(
                runner.forward([Span(span, runner.new_cache(), len(reply))], QUIET[1]).logits
            )
            for runner in (exact.model.runner, ours.model.runner)
        )
        found.append(float((np.exp(expected) * (expected - actual)).sum(1).mean()))
        print(f"{file.name}: {found[-1]:.4f}; mean of {len(found)}: {mean(found):.4f}", flush=True)


def index(given):
    """Each run has a new copy of the text, which differs in every line."""
    pairs = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "text.txt")
            mark = Path(folder).name[-4:]
            copy.write_text(Path(given.file).read_text().replace(". ", f" {mark}. "))
            options = "Who won?", "--attach", copy, "--full-index", "--max-tokens", 1
            options += "--model", "HuggingFaceTB/SmolLM2-135M-Instruct"
            pairs.append([asked(each, *options)["wall_s"] for each in (OURS, given.before)])
    report("Seconds to index it and answer", pairs)


def first_load(given):
    """Each run has a new time stamp on the file. The kernels are compiled already."""
    pairs = []
    for _ in range(3):
        Path(given.file).touch()
        options = "Hi", "--model", given.file, "--max-tokens", 1
        pairs.append([asked(each, *options)["wall_s"] for each in (OURS, given.before)])
    report(f"Seconds for a first load, into {cache_folder()}", pairs)


def typing(given):
    """Attach the file, type a question at 60 words a minute, and send it at once."""
    from PySide6.QtTest import QTest
    from PySide6.QtWidgets import QApplication

    from tokenglass.ui.shell.application import open_window

    application = QApplication([])
    sys.setswitchinterval(0.0005)
    window = open_window(Path(tempfile.mkdtemp()), {"model": MIDDLE, "max_tokens": 4})
    state, pairs = window.state, []

    def wait(condition):
        while not condition():
            application.processEvents()
            time.sleep(0.002)

    wait(lambda: state.model.info)
    for question in given.questions:
        state.chat_list.open(None)
        # Under a name of its own, or the chat before would have read it.
        copy = Path(shutil.copy(given.file, Path(tempfile.mkdtemp(), f"{len(pairs)}.txt")))
        state.draft.attach([copy])
        wait(lambda: state.draft.files)
        state.draft.set_read_all(given.read_all)
        for letter in question:
            next_key = time.perf_counter() + 0.2
            wait(lambda next_key=next_key: time.perf_counter() > next_key)
            QTest.keyClicks(window.composer.box, letter)
        sent = time.perf_counter()
        state.draft.send()
        generation = state.conversation.pending.generation
        wait(lambda generation=generation: generation.stats and generation.stats.ttft_s)
        seconds, stats = time.perf_counter() - sent, generation.stats
        print(f"{seconds:.2f} s; {stats.ahead_tokens} of {stats.prompt_tokens} tokens read ahead")
        wait(lambda: not (state.conversation.pending or state.worker.host.is_busy))
        options = question, "--attach", given.file, "--model", MIDDLE, "--max-tokens", 1
        pairs.append((seconds, asked(given.before, *options)["ttft_s"]))
    window.close()
    state.worker.wait()
    report("Seconds from Send to the first word", pairs)


if __name__ == "__main__":
    parts = drafts, no_loss, head, picture, picture_kl, index, first_load, typing
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=[part.__name__ for part in parts])
    parser.add_argument("file", nargs="?")
    parser.add_argument("--before", type=shlex.split)
    parser.add_argument("--llama", nargs=3)
    parser.add_argument("--questions", nargs="+", help="for typing")
    parser.add_argument("--read-all", action="store_true", help="for typing")
    arguments = parser.parse_args()
    globals()[arguments.part](arguments)
