"""Safetensors as makers publish them: beside a picture encoder, or in narrow formats."""

import json
import random

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from tests.support.replies import open_backend, open_runner, plain_logits, read
from tests.support.tiny import byte_tokenizer, relative_error, save_fast, tiny_fast, usual_error
from tokenglass.core.errors import ModelError

TOKENS = random.Random(0).choices(range(20, 260), k=40)
SMALL_EYES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}


def logits_of(runner):
    return read(runner, TOKENS, rows=len(TOKENS))


def expected_of(model):
    return model(input_ids=torch.tensor([TOKENS])).logits[0].detach()


def rewrite(folder, change, **quantisation):
    tensors = {key: each.clone() for key, each in load_file(folder / "model.safetensors").items()}
    change(tensors)
    save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": quantisation}))


@pytest.mark.parametrize(
    ("outer", "name", "eyes"),
    [
        ("mistral3", "ministral3", SMALL_EYES | {"num_attention_heads": 2}),
        ("qwen3_5", "qwen3_5", {"depth": 1, "hidden_size": 32, "num_heads": 2}),
        ("qwen3_5_moe", "qwen3_5_moe", {"depth": 1, "hidden_size": 32, "num_heads": 2}),
        ("gemma4", "gemma4", SMALL_EYES | {"num_attention_heads": 2, "num_key_value_heads": 2}),
        ("lfm2_vl", "lfm2", SMALL_EYES | {"num_attention_heads": 2}),
        ("idefics3", "llama", SMALL_EYES | {"num_attention_heads": 2}),
    ],
)
def test_the_text_part_of_a_model_that_sees_pictures(tmp_path, outer, name, eyes):
    text = tiny_fast(name).config
    config = transformers.AutoConfig.for_model(
        outer, text_config=text, vision_config=eyes, tie_word_embeddings=text.tie_word_embeddings
    )
    model = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.float32).eval()
    model.save_pretrained(tmp_path)
    byte_tokenizer().save_pretrained(tmp_path)
    assert open_backend(tmp_path).info.runner == "cpu"
    general = open_runner(tmp_path, dtype="float32")
    for logits in (plain_logits(tmp_path, TOKENS), logits_of(general)):
        assert relative_error(logits, expected_of(model)) < 1e-3


@pytest.mark.parametrize("block", [None, [16, 32]])
def test_fp8_weights_with_one_scale_or_one_for_each_block(tmp_path, block):
    model = save_fast(tmp_path, "ministral3")

    def narrow(tensors):
        for key in [key for key in tensors if key.endswith("proj.weight")]:
            rows, columns = tensors[key].shape
            height, width = block or (rows, columns)
            scales = (1 + torch.rand(rows // height, columns // width)) / 500
            spread = scales.repeat_interleave(height, 0).repeat_interleave(width, 1)
            tensors[key] = (tensors[key] / spread).to(torch.float8_e4m3fn)
            tensors[f"{key}_scale_inv"] = scales if block else scales.reshape(())
            model.state_dict()[key].copy_(tensors[key].float() * spread)

    rewrite(tmp_path, narrow, quant_method="fp8", weight_block_size=block)
    assert relative_error(plain_logits(tmp_path, TOKENS), expected_of(model)) < 1e-4
    assert open_backend(tmp_path).info.runner == "cpu"
    scale = "model.layers.0.mlp.up_proj.weight_scale_inv"
    rewrite(
        tmp_path, lambda tensors: tensors.pop(scale), quant_method="fp8", weight_block_size=block
    )
    with pytest.raises(ModelError, match=scale):
        open_backend(tmp_path)


def test_inkling_beside_its_encoder_with_experts_in_nvfp4_and_mxfp8(tmp_path):
    text = tiny_fast("inkling2_loop").config
    eyes = {"model_type": "inkling2_vision", "text_hidden_size": 64, "num_attention_heads": 2}
    config = transformers.Inkling2LoopConfig(text_config=text, vision_config=SMALL_EYES | eyes)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(tmp_path)
    byte_tokenizer().save_pretrained(tmp_path)
    tensors = {key: each.clone() for key, each in load_file(tmp_path / "model.safetensors").items()}
    for key in [key for key in tensors if ".experts." in key]:
        experts, rows, columns = tensors[key].shape
        if ".layers.3." in key:
            tensors[key] = torch.randn(experts, rows, columns).to(torch.float8_e4m3fn)
            scales = torch.randint(122, 125, (experts, rows, columns // 32), dtype=torch.uint8)
        else:
            tensors[key] = torch.randint(256, (experts, rows, columns // 2), dtype=torch.uint8)
            scales = (400 * torch.rand(experts, rows, columns // 16)).to(torch.float8_e4m3fn)
            tensors[f"{key}_amax"] = 0.3 + torch.rand(experts) / 4
            tensors[f"{key}_outer_scale_denominator"] = torch.tensor([2688.0])
        tensors[f"{key}_scale"] = scales
    save_file(tensors, tmp_path / "model.safetensors")
    model = transformers.AutoModelForImageTextToText.from_pretrained(tmp_path, dtype=torch.float32)
    assert relative_error(plain_logits(tmp_path, TOKENS), expected_of(model)) < 1e-4
    assert open_backend(tmp_path).info.runner == "cpu"


def test_mxfp4_experts_stay_exact_in_four_bits(tmp_path):
    model = save_fast(tmp_path, "gpt_oss")
    in_q8 = open_backend(tmp_path).info.weight_bytes

    def narrow(tensors):
        for key in [key for key in tensors if key.endswith("_proj")]:
            experts, inputs, outputs = tensors.pop(key).shape
            blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
            scales = torch.randint(121, 124, blocks.shape[:-1], dtype=torch.uint8)
            tensors |= {f"{key}_blocks": blocks, f"{key}_scales": scales}
            model.state_dict()[key].copy_(convert_moe_packed_tensors(blocks, scales))

    rewrite(tmp_path, narrow, quant_method="mxfp4")
    assert relative_error(plain_logits(tmp_path, TOKENS), expected_of(model)) < 1e-4
    runner = open_runner(tmp_path)
    assert usual_error(logits_of(runner), expected_of(model)) < 0.05
    assert in_q8 - runner.placement.weight_bytes == 2 * 4 * 3 * 64 * 96 // 2
