"""Everything that needs a GPU: the runner's tests on the card, then its speed beside its targets.

python tests/bench/gpu.py [--llama-bench PROGRAM] [--release FOLDER]

It runs from the source tree, with no Qt, network or models. It needs torch, transformers, psutil
and gguf; the tests also need pytest, hypothesis and Numba. Without a network, TOKENGLASS_GGML
must name ggml's libraries. It fails if any model would run on another runner than it names.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from threading import Event
from time import perf_counter

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "app"))
QUIET = (lambda progress: None), Event()
STEPS = "tests", "host", "peers"


def open_on_gpu(model, device, random_weights=False, **options):
    from tokenglass.backends.local import LocalBackend
    from tokenglass.core.settings import ModelOptions

    chosen = ModelOptions(model=str(model), runner="gpu", device=device, **options)
    return on_gpu(LocalBackend(chosen, *QUIET, random_weights)._engine)


def on_gpu(engine):
    placement = engine.model.runner.placement
    if placement.runner != "gpu" or placement.notes:
        sys.exit(f"This would time the {placement.runner} runner. {' '.join(placement.notes)}")
    return engine


def run_tests():
    """All that CI runs on ggml's CPU backend, on the card."""
    files = ["gpu/test_graphs.py", "engine/test_contract.py", "engine/test_observing.py"]
    chosen = "(ggml or test_graphs) and not does_not_fit"
    command = [sys.executable, "-m", "pytest", "-q", "-k", chosen, *(f"tests/{f}" for f in files)]
    return subprocess.call(command, cwd=ROOT, env=os.environ | {"TOKENGLASS_TEST_ON_CARD": "1"})


def host_time(shape, device, depth):
    """Time a decode step, less the time inside ggml's computing of the graph.

    A software device would take hours, so there the computing is left out, and random logits stand
    in for those that are read back.
    """
    from unittest.mock import patch

    from tokenglass.core.backend import Channel
    from tokenglass.core.requests import Prompt, Request
    from tokenglass.core.settings import Decoding
    from tokenglass.engine.passes import run_alone
    from tokenglass.runners.gpu.device import Scheduler
    from tokenglass.runners.gpu.executor import GpuExecutor

    engine = open_on_gpu(shape, device, random_weights=True, weights="q4")
    runner = engine.model.runner
    is_software = runner.gpu.card.kind == "software"
    vocabulary = runner._spec.embedding.vocabulary
    logits = 2 * np.random.default_rng(0).standard_normal((1, vocabulary), np.float32)
    compute, read, inside = Scheduler.compute, GpuExecutor._read, []

    def timed(*given):
        began = perf_counter()
        if not is_software:
            compute(*given)
        inside.append(perf_counter() - began)

    def read_back(*given):
        found = read(*given)
        return logits if is_software else found

    prompt = Prompt(np.random.default_rng(0).integers(100, 20_000, depth).tolist())
    with patch.object(Scheduler, "compute", timed), patch.object(GpuExecutor, "_read", read_back):
        for name, traced in (
            ("ask and the API", False),
            ("the window's record of each token", True),
        ):
            request = Request(
                (), Decoding(seed=0, max_tokens=600, speculation=False), traced=traced
            )
            steps, times = [], [perf_counter()]

            def note(_, steps=steps, times=times):
                times.append(perf_counter())
                steps.append(times[-1] - times[-2] - sum(inside))
                inside.clear()

            run_alone(engine.generate(request, prompt, Channel(note), times[0], may_stop=False))
            steps = 1000 * np.array(steps[-590:])
            print(
                f"{shape}, {depth:,} deep, with {name}: {steps.mean():.2f} ms of host time a step, "
                f"median {np.median(steps):.2f} (target: under 1)",
                flush=True,
            )
    on_gpu(engine)


def write_random_gguf(file, shape, kind):
    """A Llama of this shape. Its blocks repeat, which makes it quick to write."""
    import gguf

    from tokenglass.core.model_files import RANDOM_SHAPES

    config, kind = RANDOM_SHAPES[shape], gguf.GGMLQuantizationType[kind]
    hidden, inner, heads = (
        config[n] for n in ("hidden_size", "intermediate_size", "num_attention_heads")
    )
    keys, vocabulary = hidden // heads * config["num_key_value_heads"], config["vocab_size"]
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(8192)
    writer.add_embedding_length(hidden)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(config["rope_theta"])
    words = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(words + [f"▁w{n}" for n in range(len(words), vocabulary)])
    writer.add_token_scores([0.0] * vocabulary)
    writer.add_token_types([2, 3, 3, *[6] * 256, *[1] * (vocabulary - len(words))])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    blocks = gguf.quantize(np.random.default_rng(0).normal(0, 0.01, (2003, 32)), kind)
    outer = ["token_embd"] + ["output"] * (not config.get("tie_word_embeddings"))
    shapes = dict.fromkeys(outer, (vocabulary, hidden)) | {"output_norm": (hidden,)}
    layer = dict.fromkeys(("attn_norm", "ffn_norm"), (hidden,))
    layer |= dict.fromkeys(("attn_q", "attn_output"), (hidden, hidden))
    layer |= dict.fromkeys(("attn_k", "attn_v"), (keys, hidden))
    layer |= dict.fromkeys(("ffn_gate", "ffn_up"), (inner, hidden)) | {"ffn_down": (hidden, inner)}
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"blk.{index}.{name}": sizes for name, sizes in layer.items()}
    for name, sizes in shapes.items():
        if len(sizes) == 1:
            writer.add_tensor(f"{name}.weight", np.ones(sizes, np.float32))
        else:
            data = np.resize(blocks, (sizes[0], sizes[1] // 32 * blocks.shape[1]))
            writer.add_tensor(f"{name}.weight", data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return file


def llama_bench(program, file, card, sizes):
    environment = os.environ | {"GGML_VK_VISIBLE_DEVICES": str(card.number)}
    if card.kind == "software":  # as we do, since its products are wrong otherwise
        environment["GGML_VK_DISABLE_COOPMAT"] = "1"

    def rate(*options):
        command = [program, "-m", file, "-ngl", 999, "-fa", 1, "-r", 1, "-o", "json", *options]
        told = subprocess.run(
            [*map(str, command)], env=environment, capture_output=True, check=True
        )
        (result,) = json.loads(told.stdout)
        if card.api == "vulkan" and card.name not in result["gpu_info"]:
            sys.exit(f"llama-bench didn't use {card.name}.")
        return result["avg_ts"]

    decode = rate("-p", 0, "-n", sizes.reply_tokens, "-d", sizes.depth)
    return rate("-p", sizes.prompt_tokens, "-n", 0), decode


def against_llama_cpp(file, arguments):
    from tokenglass.engine.benchmark import timed_reply

    engine = open_on_gpu(file, arguments.device)
    card = engine.model.runner.gpu.card

    def ours():
        engine.model.rewind(0)
        prefill = timed_reply(engine, arguments.prompt_tokens, 1).prefill_tok_s
        decode = timed_reply(engine, arguments.depth, arguments.reply_tokens + 1).decode_tok_s
        on_gpu(engine)
        return prefill, decode

    ours()  # compiles the shaders
    if not arguments.llama_bench:
        print(f"{Path(file).name} on {card.name}: prefill and decode at {ours()}; no llama-bench")
        return
    pairs = [
        (ours(), llama_bench(arguments.llama_bench, file, card, arguments))
        for _ in range(arguments.pairs)
    ]
    for place, name in enumerate(("prefill", "decode")):
        rates = (f"{median(pair[side][place] for pair in pairs):.2f}" for side in (0, 1))
        ratio = median(own[place] / theirs[place] for own, theirs in pairs)
        print(
            f"{Path(file).name} on {card.name}, {name}: {' / '.join(rates)} tokens a second, "
            f"{ratio:.2f}x (target: {0.9 if card.kind == 'software' else 0.95})",
            flush=True,
        )


def cuda_runner_of(release, shape, weights, arguments):
    command = [sys.executable, "-m", "tokenglass", "bench", "--json", "--runner", "cuda"]
    command += ["--random-weights", shape, "--weights", weights]
    for name in ("prompt_tokens", "depth", "reply_tokens"):
        command += [f"--{name.replace('_', '-')}", str(vars(arguments)[name])]
    environment = os.environ | {"PYTHONPATH": str(Path(release, "app").resolve())}
    found = json.loads(subprocess.check_output(command, env=environment))
    if found["runner"] != "cuda":
        sys.exit(f"Release 0.2 timed its {found['runner']} runner.")
    rates = f"prefill {found['prefill_tok_s']:.0f}, decode {found['decode_tok_s']:.1f}"
    print(f"{shape} in {weights} on the CUDA runner of release 0.2: {rates} tokens a second")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=STEPS)
    parser.add_argument("--device", default="auto", help="vulkan also takes a software device")
    parser.add_argument("--shape", default="llama-3.1-8b", help="of the random weights")
    parser.add_argument("--file", action="append", help="a GGUF file to time in their place")
    parser.add_argument("--llama-bench", default=shutil.which("llama-bench"))
    parser.add_argument("--release", help="a checkout of release 0.2, to time its CUDA runner")
    for name, usual in (
        ("prompt-tokens", 512),
        ("depth", 256),
        ("reply-tokens", 128),
        ("pairs", 3),
    ):
        parser.add_argument(f"--{name}", type=int, default=usual)
    arguments = parser.parse_args()
    steps = [arguments.only] if arguments.only else STEPS
    failed = run_tests() if "tests" in steps else 0
    if "host" in steps:
        host_time(arguments.shape, arguments.device, 4096)
    for file in arguments.file or () if "peers" in steps else ():
        against_llama_cpp(file, arguments)
    for kind in ("Q4_0", "Q8_0") if "peers" in steps and not arguments.file else ():
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, f"{arguments.shape}-{kind}.gguf")
            against_llama_cpp(write_random_gguf(file, arguments.shape, kind), arguments)
        if arguments.release:
            cuda_runner_of(arguments.release, arguments.shape, kind[:2].lower(), arguments)
    return failed


if __name__ == "__main__":
    sys.exit(main())
