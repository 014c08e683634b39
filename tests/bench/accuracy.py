"""Mean KL divergence from float32, on text that guided no tuning.

python -m tests.bench.accuracy HUB_ID [FORM or GGUF FILE ...]

A form such as gpu:q4 runs on the GPU runner, on any Vulkan device or on Apple's GPU.
TOKENS sets the length of each text, which a software device needs short.
A GGUF file of the same model is run by llama.cpp, which needs llama-cpp-python.
"""

import inspect
import os
import pydoc_data.topics
import shlex
import sys
import time
import tomllib
from pathlib import Path

import numpy as np
import torch
import transformers

from tests.support.replies import open_runner, open_vulkan_runner, read

TOKENS = int(os.environ.get("TOKENS", 512))
TEXTS = {
    **{name: pydoc_data.topics.topics[name] for name in ("formatstrings", "exceptions", "import")},
    "code": inspect.getsource(shlex.shlex.read_token),
    **tomllib.loads(Path(__file__).with_name("other_languages.toml").read_text("utf-8")),
}


def ours(model, form):
    on_gpu, _, weights = form.rpartition(":")
    runner = (open_vulkan_runner if on_gpu else open_runner)(model, weights=weights, dtype="auto")
    return runner.placement.weight_bytes, lambda text: read(runner, text, rows=len(text))


def llama_cpps(file):
    import llama_cpp

    llama = llama_cpp.Llama(file, n_ctx=TOKENS, flash_attn=True, logits_all=True, verbose=False)

    def logits_of(text):
        llama.reset()
        llama.eval(text)
        return torch.tensor(llama.scores[: len(text)])

    return Path(file).stat().st_size, logits_of


def truths_of(model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    texts = [tokenizer.encode(text)[:TOKENS] for text in TEXTS.values()]
    reference = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    with torch.inference_mode():
        return [(text, reference(torch.tensor([text])).logits[0].log_softmax(-1)) for text in texts]


def report(title, size, logits_of, truths):
    each = [
        float((truth.exp() * (truth - logits_of(text).log_softmax(-1))).sum(-1).mean())
        for text, truth in truths
    ]
    by_text = ", ".join(f"{name} {kl:.4f}" for name, kl in zip(TEXTS, each, strict=True))
    print(f"{title}: KL {np.mean(each):.4f} ({by_text}), {size / 1e6:.0f} MB", flush=True)


def main(model, *forms):
    transformers.logging.disable_progress_bar()
    truths = truths_of(model)
    for form in forms or ("q8", "q6", "q4"):
        began = time.perf_counter()
        loaded = llama_cpps(form) if form.endswith(".gguf") else ours(model, form)
        report(f"{Path(form).name}, loaded in {time.perf_counter() - began:.0f} s", *loaded, truths)


if __name__ == "__main__":
    main(*sys.argv[1:])
