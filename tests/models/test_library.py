"""What is on disk, what fits, and `tokenglass models`."""

import json
import shutil

import pytest

from tests.support.gguf_writer import write_gguf
from tests.support.replies import open_backend
from tests.support.tiny import sentencepiece_tokenizer, tiny_model
from tokenglass.cli.main import main
from tokenglass.core.errors import ModelError
from tokenglass.core.settings import ModelOptions
from tokenglass.models.discovery import OLLAMA_WEIGHTS, models_on_disk
from tokenglass.models.fit import PROGRAM_BYTES, TRANSFORMERS_BYTES, estimate, shape_of_config
from tokenglass.models.hub import save_token, search_hub


@pytest.fixture
def gguf(tmp_path):
    tokenizer = sentencepiece_tokenizer()
    return write_gguf(tmp_path / "tiny.gguf", tiny_model(vocab_size=len(tokenizer)), tokenizer)


@pytest.fixture
def models(capsys):
    def run(*arguments, code=0):
        assert main(["models", *arguments]) == code
        return "".join(capsys.readouterr())

    return run


def test_search_pull_list_and_remove(hub, models, tmp_path):
    assert "owner/model" in models("search", "mod")
    told = models("pull", "owner/model")
    assert all(part in told for part in ("to download", "Licence: mit", "Fits", "cpu runner"))
    assert [each["model"] for each in json.loads(models("list", "--json"))] == ["owner/model"]
    assert "Qwen3.5-9B" in models()
    models("remove", "owner/model")
    assert not list((tmp_path / "hub").glob("models--*"))
    assert "not among" in models("remove", "owner/model", code=1)


def test_one_file_of_a_gguf_repository(hub, models, gguf):
    hub.files = {
        "a-Q8_0.gguf": gguf.read_bytes(),
        "small/a-Q4_K_M.gguf": gguf.read_bytes() + bytes(32),
    }
    assert "a-Q8_0.gguf" in models("pull", "owner/model", code=1)
    assert (
        "owner/model/small/a-Q4_K_M.gguf: " in (told := models("show", "owner/model"))
        and "Fits" in told
    )
    models("pull", "owner/model/a-Q8_0.gguf")
    assert [each.model for each in models_on_disk()] == ["owner/model/a-Q8_0.gguf"]
    assert open_backend("owner/model/small/a-Q4_K_M.gguf").info.runner == "cpu"
    models("remove", "owner/model/a-Q8_0.gguf")
    assert [each.model for each in models_on_disk()] == ["owner/model/small/a-Q4_K_M.gguf"]


def test_other_apps_models_are_used_in_place_and_never_removed(hub, models, gguf, tmp_path):
    studio, ollama = tmp_path / ".lmstudio/models/maker/tiny/tiny.gguf", tmp_path / ".ollama/models"
    manifest = ollama / "manifests/registry.ollama.ai/library/tiny/1b"
    for file in (studio, studio.with_name("mmproj.gguf"), ollama / "blobs/sha256-ab", manifest):
        file.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(gguf, file)
    manifest.write_text(
        json.dumps({"layers": [{"mediaType": OLLAMA_WEIGHTS, "digest": "sha256:ab"}]})
    )
    manifest.with_name("broken").write_text("{")
    assert [each.model for each in models_on_disk()] == [str(studio), "tiny:1b"]
    assert open_backend("tiny:1b").info.name == "tiny:1b" and hub.requests == []
    assert "belongs to Ollama" in models("remove", "tiny:1b", code=1)
    assert "belongs to LM Studio" in models("remove", str(studio), code=1)


def test_search_lists_all_that_write_text_and_nothing_else(hub):
    hub.listed += [
        {"id": "a/sees", "downloads": 9, "pipeline_tag": "image-text-to-text"},
        {"id": "a/untagged-GGUF", "downloads": 8, "tags": ["gguf"]},
        {
            "id": "a/tagged-GGUF",
            "downloads": 1,
            "tags": ["gguf"],
            "pipeline_tag": "text-generation",
        },
        {"id": "a/paints-GGUF", "downloads": 99, "tags": ["gguf"], "pipeline_tag": "text-to-image"},
        {"id": "a/untagged", "downloads": 99},
    ]
    assert search_hub("a") == [
        ("a/sees", 9),
        ("a/untagged-GGUF", 8),
        ("owner/model", 7),
        ("a/tagged-GGUF", 1),
    ]


def test_a_token_opens_a_gated_model(hub, models, tmp_path, monkeypatch):
    monkeypatch.delenv("HF_TOKEN", raising=False)
    assert "is gated" in models("pull", "owner/gated", code=1)
    with pytest.raises(ModelError, match="not saved"):
        save_token("hf_wrong")
    assert save_token("hf_right") == "tester" and (tmp_path / "token").read_text() == "hf_right"
    models("pull", "owner/gated")


@pytest.mark.parametrize(
    "chosen", [{}, {"weights": "q4", "kv": "q4"}, {"runner": "transformers"}, {"dtype": "bfloat16"}]
)
def test_the_estimate_follows_the_engine(smol_folder, chosen, monkeypatch):
    monkeypatch.setattr("tokenglass.models.fit.expected_card", lambda *_: None)
    shape = shape_of_config(json.loads((smol_folder / "config.json").read_text()), 0)
    fit, info = (
        estimate(shape, ModelOptions(model="m", **chosen)),
        open_backend(smol_folder, **chosen).info,
    )
    assert (fit.runner, fit.context) == (info.runner, info.context)
    besides = PROGRAM_BYTES + TRANSFORMERS_BYTES * (info.runner == "transformers")
    assert fit.empty_bytes - besides == pytest.approx(info.weight_bytes, rel=0.02)
    assert (
        estimate(shape._replace(parameters=10**13), ModelOptions(model="m")).verdict
        == "Doesn't fit"
    )


def test_a_quantised_checkpoint_is_sized_by_its_parameters(smol_folder):
    config = json.loads((smol_folder / "config.json").read_text())
    shape = shape_of_config(config | {"quantization_config": {"bits": 4}}, 70_000_000)
    assert not shape.has_fast_runner and shape.parameters == pytest.approx(135e6, rel=0.01)
