"""A GGUF model sees through its mmproj file.

With LLAMA_CPP_SOURCE naming a copy of llama.cpp, its own converter writes the files too.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import gguf
import pytest
import torch
import transformers
from safetensors.torch import save_file

from tests.support.gguf_writer import write_gguf
from tests.support.llama_server import write_projector
from tests.support.pictures import SMOL_VLM, encoded, noise, save_seeing, sign
from tests.support.replies import QUIET, answer_to, open_backend, source_of
from tests.support.tiny import relative_error
from tokenglass.core.messages import Message, Text
from tokenglass.core.pictures import read_picture
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding
from tokenglass.formats.projector import Projector, likeliest_first
from tokenglass.models.locate import locate_model
from tokenglass.runners.transformers.vision import Vision
from tokenglass.runners.transformers.vision_files import from_folder, from_projector

SOURCE = os.environ.get("LLAMA_CPP_SOURCE")
needs_converter = pytest.mark.skipif(not SOURCE, reason="LLAMA_CPP_SOURCE is not set")
# How published checkpoints name what transformers has renamed.
AS_PUBLISHED = {
    "gemma3": {"^model.": "", "^vision_tower.": "vision_tower.vision_model."},
    "mistral3": {"^model.": ""},
}


def convert(folder, file, *options):
    command = [sys.executable, Path(SOURCE, "convert_hf_to_gguf.py"), folder, "--outfile", file]
    subprocess.run([*command, *options], check=True)
    return file


def what_it_reads(file):
    picture = read_picture(encoded(sign("HARBOUR")), "sign.png")
    asked = Message("user", (picture, Text("What does the sign say?")))
    return answer_to(open_backend(file), Request((asked,), Decoding(greedy=True, max_tokens=16)))


def test_smolvlm_reads_a_sign_once_its_projector_is_beside_it(tmp_path):
    folder = locate_model(SMOL_VLM, *QUIET).path
    whole = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    text = transformers.LlamaForCausalLM(
        whole.config.text_config.__class__(vocab_size=1, num_hidden_layers=0)
    )
    text.model, text.lm_head, text.config = (
        whole.model.text_model,
        whole.lm_head,
        whole.config.text_config,
    )
    text.config.tie_word_embeddings = False
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    tokenizer.chat_template = json.loads((folder / "chat_template.json").read_text())[
        "chat_template"
    ]
    file = write_gguf(tmp_path / "vlm.gguf", text, tokenizer, gguf.GGMLQuantizationType.F16)
    assert "mmproj" in open_backend(file).info.why_blind

    vision, connector = whole.model.vision_model, whole.model.connector.modality_projection.proj
    write_projector(tmp_path / "mmproj-F16.gguf", vision, connector.weight, vision.config)
    assert "harbour" in what_it_reads(file).text.lower()


@needs_converter
def test_smolvlm_as_llama_cpp_converts_it(tmp_path):
    folder = locate_model(SMOL_VLM, *QUIET).path
    convert(folder, tmp_path / "mmproj-vlm.gguf", "--mmproj", "--outtype", "q8_0")
    file = convert(folder, tmp_path / "vlm.gguf", "--outtype", "q8_0")
    assert "harbour" in what_it_reads(file).text.lower()


@needs_converter
@pytest.mark.parametrize("name", ["gemma3", "gemma4", "qwen3_5", "mistral3"])
def test_each_familys_encoder_is_the_same_after_conversion(tmp_path, name):
    model = save_seeing(tmp_path, name)
    for key, weight in model.state_dict().items():
        weight += 0.2 * torch.randn_like(weight) * ("norm" in key)
    model.save_pretrained(tmp_path)
    stated = json.loads((tmp_path / "preprocessor_config.json").read_text())
    stated |= {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    for file in ("preprocessor_config.json", "processor_config.json"):
        (tmp_path / file).write_text(json.dumps(stated))
    original = Vision(from_folder(locate_model(str(tmp_path), *QUIET)), "cpu", 1, False)
    expected = original.encode(noise(1, (80, 48)), QUIET[1])
    tokenizer = source_of(tmp_path).description.tokenizer

    tensors = {}
    for key, weight in model.state_dict().items():
        for old, new in AS_PUBLISHED.get(name, {}).items():
            key = re.sub(old, new, key)
        tensors |= {} if "language_model" in key or "lm_head" in key else {key: weight}
    save_file(tensors, tmp_path / "model.safetensors")
    projector = Projector(
        convert(tmp_path, tmp_path / "mmproj.gguf", "--mmproj", "--outtype", "f32")
    )
    tokenizer.backend.add_special_tokens(
        [*projector.kind.tokens.values(), "[IMG_BREAK]", "[IMG_END]"]
    )
    converted = Vision(from_projector(projector, tokenizer), "cpu", 1, False)
    picture = noise(1, (80, 48))
    assert converted.layout(picture).tokens == len(converted.encode(picture, QUIET[1]))
    converted._last = picture, original._inputs(picture)  # the tiny ones' pictures are smaller
    found = converted.encode(picture, QUIET[1])
    assert relative_error(torch.tensor(found), torch.tensor(expected)) < 2e-3


def test_the_projector_that_is_named_like_the_model_comes_first():
    names = ["mmproj-F32.gguf", "mmproj-Other-7B-f16.gguf", "mmproj-Harbour-4B-f32.gguf"]
    names += ["mmproj-Harbour-4B-f16.gguf", "mmproj-F16.gguf"]
    assert likeliest_first("Harbour-4B-Q4_K_M.gguf", [*map(Path, names)])[0].name == names[3]
    plain = map(Path, ["mmproj-F32.gguf", "mmproj-F16.gguf"])
    assert likeliest_first("Harbour-4B-Q4_K_M.gguf", [*plain])[0].name == "mmproj-F16.gguf"
