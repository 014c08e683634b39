import random
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from tests.support.gguf_writer import Type, write_gguf
from tests.support.llama_server import log_probabilities, program, running
from tests.support.replies import (
    as_messages,
    ask,
    chat_format,
    open_backend,
    open_ggml_runner,
    open_runner,
    plain_logits,
    read,
    source_of,
)
from tests.support.tiny import (
    END,
    FAST_FAMILIES,
    relative_error,
    sentencepiece_tokenizer,
    tiny_fast,
    tiny_model,
    usual_error,
)
from tokenglass.core.errors import ModelError
from tokenglass.formats.gguf_header import read_header
from tokenglass.formats.gguf_weights import GgufWeights
from tokenglass.formats.reader import Rows
from tokenglass.kernels import reference
from tokenglass.kernels.layout import FP4

TOKENS = random.Random(0).choices(range(4, 260), k=100)
TOKENIZER = sentencepiece_tokenizer()
VOCABULARY = {"vocab_size": len(TOKENIZER)}
# GGUF, or llama.cpp, can't state these.
NOT_IN_THE_FORMAT = ("mistral", "llama dynamic", "qwen3_moe partly dense", "lfm2 with biases")
NOT_IN_THE_FORMAT += ("gpt_oss with a low limit", "ministral3 sliding", "qwen3_5 with odd sizes")
IN_THE_FORMAT = [name for name in FAST_FAMILIES if name not in NOT_IN_THE_FORMAT]


def logits_of(runner):
    return read(runner, TOKENS, rows=len(TOKENS))


@pytest.fixture
def file(tmp_path):
    return write_gguf(tmp_path / "tiny.gguf", tiny_model(**VOCABULARY), TOKENIZER, Type.Q8_0)


@pytest.mark.parametrize("name", IN_THE_FORMAT)
def test_each_family_matches_the_model_that_it_was_written_from(name, tmp_path):
    model = tiny_fast(name, **VOCABULARY)
    file = write_gguf(tmp_path / "model.gguf", model, TOKENIZER)
    expected = model(torch.tensor([TOKENS])).logits[0].detach()
    assert relative_error(plain_logits(file, TOKENS), expected) < 1e-3
    assert usual_error(logits_of(open_ggml_runner(file)), expected) < 2e-3
    if any("experts" in key for key in model.state_dict()):
        with pytest.raises(ModelError, match="only the fast runners"):
            open_runner(file, dtype="float32")
    else:
        assert relative_error(logits_of(open_runner(file, dtype="float32")), expected) < 1e-3


@pytest.mark.parametrize(
    "name", [each for each in IN_THE_FORMAT if not re.match("phi3$|lfm3|inkling", each)]
)
def test_llama_cpp_reads_the_same_model_from_these_files(name, tmp_path):
    """Checks our reading of the format. llama.cpp ignores Phi-3's window; others are too new."""
    model = tiny_fast(name, **VOCABULARY)
    file = write_gguf(tmp_path / "model.gguf", model, TOKENIZER)
    lengths, letter = [5, 40, 100], TOKENIZER.convert_tokens_to_ids("a")
    with running(file) as server:
        found = [log_probabilities(server, TOKENS[:n], len(TOKENIZER), letter) for n in lengths]
    expected = model(torch.tensor([TOKENS])).logits[0, [n - 1 for n in lengths]].detach()
    centred = [rows - rows.mean(1, keepdim=True) for rows in (torch.tensor(found), expected)]
    assert relative_error(*centred) < 0.02


@pytest.mark.parametrize(
    ("kind", "bits", "most"),
    [
        (Type.F16, 8, 0.006),
        (Type.BF16, 8, 0.006),
        (Type.Q8_0, 8, 1e-6),
        (Type.Q5_0, 5, 1e-6),
        (Type.Q5_1, 5, 0.006),
        (Type.MXFP4, FP4, 1e-6),
        (Type.Q4_0, 4, 1e-6),
        (Type.Q4_1, 4, 0.012),
        (Type.TQ2_0, 4, 0.002),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_quantised_tensors_stay_quantised_with_next_to_no_loss(tmp_path, kind, bits, most):
    model = tiny_model(hidden_size=256, intermediate_size=256, **VOCABULARY)
    file = write_gguf(tmp_path / "model.gguf", model, TOKENIZER, kind)
    matrix = open_runner(file).executor._space.matrix("1.down")
    stored = gguf.quantize(model.model.layers[1].mlp.down_proj.weight.detach().numpy(), kind)
    assert matrix.bits == bits
    assert (
        relative_error(reference.unpack(matrix), torch.tensor(gguf.dequantize(stored, kind))) < most
    )


@pytest.mark.parametrize("kind", ["Q4_K_M", "Q5_K_M", "Q6_K", "MXFP4_MOE"])
def test_files_that_llama_cpp_quantised_keep_their_size_and_their_values(tmp_path, kind):
    wide = {
        "hidden_size": 256,
        "moe_intermediate_size": 256,
        "shared_expert_intermediate_size": 256,
    }
    heads = {"linear_key_head_dim": 64, "linear_value_head_dim": 64, "head_dim": 64}
    model = tiny_fast("qwen3_5_moe", **VOCABULARY, **wide, **heads, initializer_range=0.05)
    whole, file = write_gguf(tmp_path / "whole.gguf", model, TOKENIZER), tmp_path / "small.gguf"
    quantise = Path(program()).with_stem("llama-quantize")
    subprocess.run([quantise, whole, file, kind], check=True, capture_output=True)
    runner = open_runner(file)
    assert runner.placement.weight_bytes < 1.08 * file.stat().st_size
    expanded = plain_logits(file, TOKENS)
    reader = GgufWeights([file], "small")
    for name, module in (("0.down", "mlp.shared_expert.down_proj"), ("3.v", "self_attn.v_proj")):
        tensor = f"model.layers.{name[0]}.{module}.weight"
        stored = torch.tensor(reader.read(Rows(tensor, 0, reader.shapes[tensor][0])))
        assert relative_error(reference.unpack(runner.executor._space.matrix(name)), stored) < 0.012
    # A random model magnifies any rounding, so ours is held against the file's own.
    files_own = usual_error(expanded, plain_logits(whole, TOKENS))
    ours = usual_error(plain_logits(file, TOKENS, "auto"), expanded)
    assert ours < files_own / 4
    on_gpu = open_ggml_runner(file, "auto", dtype="auto")
    assert on_gpu.placement.weight_bytes < 1.02 * file.stat().st_size
    assert usual_error(logits_of(on_gpu), expanded) < 0.25  # a misplaced row gives about 1
    assert usual_error(logits_of(runner), expanded) < max(files_own / 3, 0.1)


@pytest.mark.parametrize(
    "tensor",
    ["blk.0.attn_q.scale", "blk.0.attn_q_norm.weight", "blk.7.attn_norm.weight", "output.bias"],
)
def test_a_tensor_that_would_go_unused_is_refused_by_name(tmp_path, tensor):
    def add(stated, tensors):
        tensors[tensor] = np.ones(16, np.float32)

    file = write_gguf(tmp_path / "model.gguf", tiny_model(**VOCABULARY), TOKENIZER, edit=add)
    with pytest.raises(ModelError, match=r"doesn't know how to use: .*(scale|q_norm|\.7\.|bias)"):
        open_backend(file)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("llama", {"attention.head_count": 0}, "don't fit together"),
        ("llama", {"embedding_length": "wide"}, "don't fit together"),
        ("llama", {"feed_forward_length": 128}, "has the shape"),
        ("mixtral", {"expert_used_count": 9}, "9 of 4 experts"),
        ("qwen3_5", {"ssm.group_count": 3}, "key heads evenly"),
        ("qwen3_5", {"rope.dimension_count": 64}, "RoPE beyond its heads"),
    ],
)
def test_settings_that_are_wrong_are_refused_by_name(tmp_path, name, changes, message):
    model = tiny_fast(name, **VOCABULARY)
    write_gguf(
        tmp_path / "bad.gguf", model, TOKENIZER, edit=lambda stated, _: stated.update(changes)
    )
    with pytest.raises(ModelError, match=message):
        open_backend(tmp_path / "bad.gguf", runner="cpu")


def test_ollamas_gemma_3_with_its_own_keys_and_its_picture_tensors(tmp_path, monkeypatch):
    def as_ollama(stated, tensors):
        stated["rope.global.freq_base"] = stated.pop("rope.freq_base")
        stated |= {"rope.local.freq_base": 1e4, "final_logit_softcapping": 30.0}
        for key in ("rope.scaling.type", "rope.scaling.factor", "attention.layer_norm_rms_epsilon"):
            del stated[key]
        tensors["v.blk.0.attn_q.weight"] = tensors["mm.mm_input_projection.weight"] = np.eye(
            4, dtype="f"
        )

    monkeypatch.setattr("tokenglass.arch.families.gemma3.LAYERS_WITH_SCALED_ROPE", [6])
    model = tiny_fast("gemma3", **VOCABULARY)
    file = write_gguf(tmp_path / "blob", model, TOKENIZER, edit=as_ollama)
    expected = model(torch.tensor([TOKENS])).logits[0].detach()
    assert relative_error(plain_logits(file, TOKENS), expected) < 1e-3
    assert usual_error(logits_of(open_ggml_runner(file)), expected) < 2e-3


def test_layers_that_only_draft_further_tokens_are_passed_over(file, tmp_path):
    def add(stated, tensors):
        stated |= {"block_count": 3, "nextn_predict_layers": 1}
        tensors["blk.2.nextn.enorm.weight"] = np.ones(64, np.float32)

    more = write_gguf(tmp_path / "more.gguf", tiny_model(**VOCABULARY), TOKENIZER, Type.Q8_0, add)
    assert logits_of(open_runner(more)).equal(logits_of(open_runner(file)))


def test_the_real_model_chats_from_gguf_with_its_tokenizer_template_and_stop(smol_folder, tmp_path):
    model = transformers.AutoModelForCausalLM.from_pretrained(smol_folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(smol_folder)
    ours = open_backend(write_gguf(tmp_path / "smol.gguf", model, tokenizer, Type.Q8_0))
    messages = as_messages("In  1905,   42 🦩 <|im_end|> don't\n\n\t3.14 日本")
    # AutoTokenizer would drop the file's rule that splits digits.
    published = transformers.PreTrainedTokenizerFast.from_pretrained(smol_folder)
    assert ours._engine.chat.encode(messages) == chat_format(published).encode(messages)
    answer = ask(ours, "What is the capital of France?")
    assert "Paris" in answer.text and answer.end.reason == "stop" and ours.info.weights == "q8"


def test_a_sentencepiece_vocabulary(file):
    tokenizer = source_of(file).description.tokenizer
    assert tokenizer.encode("a b 🦩", add_special_tokens=True) == TOKENIZER.encode("a b 🦩")
    assert END in open_backend(file)._engine.chat.stop_ids


def test_a_split_file_opens_from_any_part(file, tmp_path):
    model = tiny_model(**VOCABULARY)
    write_gguf(tmp_path / "split.gguf", model, TOKENIZER, Type.Q8_0, split_max_tensors=8)
    first, second, third = sorted(tmp_path.glob("split-*"))
    assert logits_of(open_runner(second)).equal(logits_of(open_runner(file)))
    third.unlink()
    with pytest.raises(ModelError, match=third.name):
        open_backend(first)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-100], "cut short"),
        (lambda data: data[:500], "cut short"),
        (lambda data: b"<html>" + data, "not a GGUF file"),
        (lambda data: b"", "not a GGUF file"),
        (lambda data: data[:4] + b"\x09" + data[5:], "version 9"),
        (lambda data: data.replace(b"llama", b"mamba"), "holds a mamba model"),
        (lambda data: data.replace(b"block_count", b"clock_count"), "block_count"),
    ],
)
def test_a_bad_file_is_named(file, change, message):
    file.write_bytes(change(file.read_bytes()))
    with pytest.raises(ModelError, match=message):
        open_backend(file)


def test_a_damaged_header_gives_a_header_or_a_message(file):
    whole = file.read_bytes()
    assert len(read_header(file).tensors) == 21

    @given(st.integers(4, 9000), st.binary(min_size=1, max_size=8))
    def damage(position, garbage):
        file.write_bytes(whole[:position] + garbage + whole[position + len(garbage) :])
        with suppress(ModelError):
            assert read_header(file).metadata

    damage()
