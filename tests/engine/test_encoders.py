"""The encoders on our kernels, against transformers' own in float32."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

from tests.support.replies import QUIET
from tests.support.tiny import relative_error
from tokenglass.documents.embedder import Embedder
from tokenglass.documents.embedding_models import API_MODEL, SEARCH_MODEL
from tokenglass.models.locate import locate_model
from tokenglass.runners.transformers.vision_layers import KernelLayer, use_kernels

TEXTS = ["Hi", "Wo liegt der Hafen?", "The harbour froze in 1911, and no ship left. " * 18]


@pytest.mark.parametrize("name", [API_MODEL, SEARCH_MODEL])
@torch.inference_mode()
def test_embeddings_are_those_of_transformers(name):
    folder = locate_model(name, *QUIET).path
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for text, found in zip(TEXTS, Embedder(folder)(TEXTS), strict=True):
        states = model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0]
        pooled = states.mean(0) if name == API_MODEL else states[0]
        assert np.dot(found, (pooled / pooled.norm()).numpy()) > 0.998


def test_embedding_needs_no_torch():
    script = "import sys, tokenglass.documents.embedder; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def siglip(width):
    shape = {"hidden_size": width, "intermediate_size": 100, "num_attention_heads": 2}
    shape |= {"num_hidden_layers": 2, "image_size": 96, "patch_size": 4, "vision_use_head": False}
    model = transformers.SiglipVisionModel(transformers.SiglipVisionConfig(**shape))
    return model, [torch.randn(2, 3, 96, 96)]


def qwen(width):
    shape = {"hidden_size": width, "intermediate_size": 100, "num_heads": 2, "depth": 2}
    config = transformers.Qwen3_5VisionConfig(**shape, patch_size=4, initializer_range=0.1)
    model = transformers.models.qwen3_5.modeling_qwen3_5.Qwen3_5VisionModel(config)
    return model, [torch.randn(140, 96), torch.tensor([[1, 10, 14]])]


@pytest.mark.parametrize("width", [64, 144])  # real heads have 64 values, or 72
@pytest.mark.parametrize("build", [siglip, qwen])
@torch.inference_mode()
def test_vision_layers_compute_what_torchs_do(build, width):
    torch.manual_seed(0)
    model, inputs = build(width)
    for weight in model.parameters():
        weight += 0.1 * torch.randn_like(weight) * (weight.ndim == 1)
    expected = model.eval()(*inputs).last_hidden_state
    model.config.vision_config = model.config
    use_kernels(model, 2)
    assert sum(isinstance(each, KernelLayer) for each in model.modules()) == 2
    assert relative_error(model(*inputs).last_hidden_state, expected) < 0.04
