"""Names as people paste them, a busy or refusing hub, and families that our runners lack."""

from dataclasses import replace

import gguf
import pytest

from tests.support.replies import QUIET, ask
from tokenglass.backends.llama_server import find_server
from tokenglass.backends.opening import Opener
from tokenglass.core.errors import ModelError
from tokenglass.core.keys import Keys
from tokenglass.core.settings import ModelOptions
from tokenglass.models.addresses import download_for, hub_name
from tokenglass.models.catalogue import catalogue
from tokenglass.models.discovery import is_on_disk
from tokenglass.models.locate import locate_model

FILES = ("m-UD-Q4_K_M.gguf", "m-Q4_K_M.gguf", "m-IQ4_XS.gguf", "mtp-m-Q8_0.gguf", "m-BF16.gguf")


@pytest.fixture
def ggufs(hub):
    hub.files = dict.fromkeys(FILES, b"GGUF" + bytes(60))
    return hub


@pytest.mark.parametrize(
    ("pasted", "file"),
    [
        ("owner/m:Q4_K_M", "m-Q4_K_M.gguf"),
        ("hf.co/owner/m:ud-q4_k_m", "m-UD-Q4_K_M.gguf"),
        ("hf.co/owner/m:latest", "m-Q4_K_M.gguf"),
        ("https://huggingface.co/owner/m/tree/main", "m-Q4_K_M.gguf"),
        ("https://huggingface.co/owner/m/resolve/main/m-BF16.gguf?download=true", "m-BF16.gguf"),
        ("huggingface.co/owner/m/m-IQ4_XS.gguf", "m-IQ4_XS.gguf"),
    ],
)
def test_a_pasted_name_is_downloaded_once(ggufs, pasted, file):
    assert not is_on_disk(pasted) and locate_model(pasted, *QUIET).path.name == file
    ggufs.requests.clear()
    assert is_on_disk(pasted) and str(hub_name(pasted)) == f"owner/m/{file}" and not ggufs.requests


@pytest.mark.parametrize("tag", ["Q8_0", "Q4_XS", "F16"])
def test_neither_a_drafter_nor_a_similar_name_stands_in(ggufs, tag):
    with pytest.raises(ModelError, match=f"has no {tag}. It has: m-UD"):
        hub_name(f"owner/m:{tag}")


def test_the_catalogue_falls_back_on_the_makers_files(ggufs):
    entry = replace(catalogue()[0], gguf="owner/m:Q4_K_M")
    assert download_for(entry).file == "m-Q4_K_M.gguf"
    assert str(download_for(replace(entry, gguf="owner/misspelt:Q4_K_M"))) == entry.hub_id


def test_a_busy_hub_is_waited_for_and_its_advice_is_passed_on(ggufs):
    ggufs.busy = [True, False, False, True, True]
    assert locate_model("owner/m/m-BF16.gguf", *QUIET).path.is_file() and not ggufs.busy
    with pytest.raises(ModelError, match="It says: Enable access"):
        locate_model("owner/private", *QUIET)


def test_a_family_that_we_lack_goes_to_llama_cpp(smol_gguf, tmp_path, monkeypatch):
    """ERNIE 4.5's layers have the same tensors as Llama's, so the model still makes sense."""
    kind, source = "ernie4_5", gguf.GGUFReader(smol_gguf)
    writer = gguf.GGUFWriter(file := tmp_path / "other.gguf", kind)
    for name, field in source.fields.items():
        if not name.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(name.replace("llama.", f"{kind}."), field.contents(), *field.types)
    for tensor in source.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    options = ModelOptions(model=str(file), device="cpu")
    if find_server():
        backend = Opener(Keys()).open(options, *QUIET)
        try:
            assert "runs in llama.cpp instead" in backend.info.notes[0]
            assert ask(backend, "What is gravity?", max_tokens=4).text.startswith("Gravity")
        finally:
            backend.close()
    monkeypatch.setenv("LLAMA_SERVER", str(tmp_path / "none"))
    with pytest.raises(ModelError, match=r"holds a ernie4_5 model.*brew install"):
        Opener(Keys()).open(options, *QUIET)
