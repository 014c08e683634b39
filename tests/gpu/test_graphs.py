"""The GPU runner's results, and what it reuses and shares."""

import random
import subprocess
from pathlib import Path
from threading import Event
from unittest.mock import DEFAULT, Mock

import gguf
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support.gguf_writer import write_gguf
from tests.support.llama_server import program
from tests.support.replies import open_ggml_runner, plain_logits, read
from tests.support.tiny import (
    FAST_FAMILIES,
    relative_error,
    save_fast,
    sentencepiece_tokenizer,
    tiny_fast,
    usual_error,
)
from tokenglass.core.errors import GpuFailure
from tokenglass.formats.parts import Part
from tokenglass.formats.repacking import repack_fp4
from tokenglass.kernels import reference
from tokenglass.kernels.ggml.blocks import ggml_type, to_ggml
from tokenglass.kernels.layout import FP4, Matrix
from tokenglass.runners.base import Span
from tokenglass.runners.gpu.device import Allocation, Device
from tokenglass.runners.gpu.executor import GpuExecutor
from tokenglass.runners.gpu.room import WORKING_BYTES
from tokenglass.runners.observing import Watch
from tokenglass.runners.preparing import random_weights

TOKENS = random.Random(0).choices(range(4, 260), k=80)
NEVER = Event()


def prefill_draft_and_steps(runner):
    cache = runner.new_cache()
    spans = TOKENS[:72], TOKENS[72:75], *([each] for each in TOKENS[75:])
    return torch.cat([read(runner, each, cache, rows=len(each)) for each in spans])


def assert_near(logits, expected, most):
    """Prefill and decode take different kernels, so each must be right."""
    assert usual_error(logits[:72], expected[:72]) < most
    assert usual_error(logits[72:], expected[72:]) < most


@pytest.mark.parametrize("name", FAST_FAMILIES)
def test_each_family_matches_transformers(name, tmp_path):
    expected = save_fast(tmp_path, name)(torch.tensor([TOKENS])).logits[0].detach()
    assert_near(prefill_draft_and_steps(open_ggml_runner(tmp_path)), expected, 0.005)
    # ggml rounds activations to 8 bits, which a random DeltaNet magnifies.
    weights = ("q8", "q6", "q4")[len(name) % 3]
    logits = prefill_draft_and_steps(open_ggml_runner(tmp_path, weights))
    assert_near(logits, plain_logits(tmp_path, TOKENS, weights), 0.15 if "3_5" in name else 0.08)


@given(st.sampled_from([8, 6, 5, 4, FP4]), st.integers(1, 40), st.sampled_from([32, 70, 256, 512]))
def test_prepared_weights_keep_their_values_in_ggmls_blocks(bits, rows, columns):
    if bits == FP4:
        values = np.random.default_rng(rows).standard_normal((rows, 256), np.float32)
        matrix = Matrix(FP4, rows, columns := 256, repack_fp4(values))
    else:
        matrix = random_weights([Part("m", "m", rows, columns, bits)])["m"]
    kind = gguf.GGMLQuantizationType(ggml_type(bits, columns))
    found = gguf.dequantize(to_ggml(matrix.data, bits, columns), kind)[:rows, :columns]
    assert relative_error(torch.tensor(found), reference.unpack(matrix)) < 1e-3


@pytest.mark.parametrize(("kind", "label"), [("Q2_K", "q2"), ("IQ3_S", "q3")])
def test_a_gguf_file_under_four_bits_goes_to_the_card_as_it_is(tmp_path, monkeypatch, kind, label):
    tokenizer = sentencepiece_tokenizer()
    wide = {"hidden_size": 256, "intermediate_size": 256, "initializer_range": 0.05}
    model = tiny_fast("llama", vocab_size=len(tokenizer), **wide)
    whole, file = write_gguf(tmp_path / "whole.gguf", model, tokenizer), tmp_path / "small.gguf"
    quantise = Path(program()).with_stem("llama-quantize")
    subprocess.run([quantise, whole, file, kind], check=True, capture_output=True)
    monkeypatch.setattr("tokenglass.runners.gpu.loading.prepare_weights", None)
    runner = open_ggml_runner(file, "auto", dtype="auto")
    assert runner.placement.weights == label and runner.placement.weight_bytes < file.stat().st_size
    assert_near(prefill_draft_and_steps(runner), plain_logits(file, TOKENS), 0.04)


def test_decode_reuses_its_graph_and_attends_only_over_the_length_in_use(tiny_folder, monkeypatch):
    runner, shapes = open_ggml_runner(tiny_folder), []
    record = GpuExecutor._record
    monkeypatch.setattr(
        GpuExecutor, "_record", lambda *given: shapes.append(given[-1]) or record(*given)
    )
    cache = runner.new_cache()
    read(runner, TOKENS * 20, cache)
    cache.rewind(200)
    shapes.clear()
    for step in range(100):
        read(runner, [5] * (1 + step % 2), cache)
        cache.rewind(201 + step)
    assert [(each.rows, len(each.extents[0][1])) for each in shapes] == [
        (1, 256),
        (2, 256),
        (2, 512),
        (1, 512),
    ]


def test_the_pool_is_sound_after_a_growth_that_failed_halfway(tiny_folder, monkeypatch):
    runner = open_ggml_runner(tiny_folder)
    read(runner, TOKENS, cache := runner.new_cache())
    failing = Mock(wraps=Allocation, side_effect=[DEFAULT, GpuFailure("its memory ran out")])
    with monkeypatch.context() as patch, pytest.raises(GpuFailure):
        patch.setattr("tokenglass.runners.gpu.storage.Allocation", failing)
        read(runner, TOKENS * 15, cache)
    logits = read(runner, (TOKENS * 16)[cache.length :], cache)
    assert relative_error(logits, read(runner, TOKENS * 16)) < 0.01


def test_copies_and_beams_share_the_prompts_memory(tiny_folder):
    runner = open_ggml_runner(tiny_folder)
    read(runner, TOKENS * 5, cache := runner.new_cache())
    rows = runner.fork(cache)
    rows.select_rows([0] * 8)
    rows.forward(range(8), NEVER)
    assert rows.held_bytes == sum(cache.layer_bytes) // 400 * 408


def test_a_snapshot_holds_nothing_of_the_tokens_that_were_cut(tiny_folder):
    runner = open_ggml_runner(tiny_folder)

    def cut_back(tail):
        read(runner, [*TOKENS, *tail], cache := runner.new_cache())
        cache.rewind(len(TOKENS))
        return cache.snapshot().buffers

    assert all(map(np.array_equal, cut_back([7] * 5), cut_back([8] * 5)))


@pytest.mark.parametrize(
    ("name", "share", "first", "never"),
    [
        ("qwen3_5_moe", 0.8, "3.experts_up", "3.up"),
        ("llama with biases", 0.5, "0.down", "0.q"),
        ("inkling2_loop", 0.8, "2.experts_up", "0.q"),  # layer 2 runs three times
    ],
)
def test_what_does_not_fit_runs_on_our_cpu_kernels(
    tmp_path, monkeypatch, name, share, first, never
):
    from tokenglass.runners.gpu.cards import GGML_CPU
    from tokenglass.runners.gpu.room import bytes_beside_weights, mask_bytes

    save_fast(tmp_path, name)
    whole = open_ggml_runner(tmp_path, "q8")
    besides = bytes_beside_weights(whole.cache_shape, 512, None, 0)
    assert besides > WORKING_BYTES
    besides += mask_bytes(whole._spec) * 512
    room = int(share * whole.placement.gpu_weight_bytes)
    monkeypatch.setattr(Device, "free_memory", lambda _: besides + room)
    runner = open_ggml_runner(tmp_path, "q8", GGML_CPU._replace(kind="discrete"))
    offloaded = runner.executor.weights.offloaded
    assert first in offloaded and never not in offloaded
    assert runner.placement.gpu_weight_bytes <= room and "main memory" in runner.placement.notes[0]
    assert_near(prefill_draft_and_steps(runner), prefill_draft_and_steps(whole), 0.1)
    lens = runner.forward([Span(TOKENS, runner.new_cache())], NEVER, Watch(layers=True))
    assert all(lens.experts) == ("experts" in first)
