"""A prepared model starts from what was saved, without torch, transformers or Numba."""

import json
import os
import shutil
import subprocess
import sys

import httpx2
import pytest

from tests.support.gguf_writer import write_gguf
from tests.support.replies import (
    as_messages,
    ask,
    open_backend,
    open_runner,
    prepare_for_other_processes,
    read,
)
from tests.support.tiny import CHATML, FAST_FAMILIES, save_fast, sentencepiece_tokenizer, tiny_model
from tokenglass.core.paths import cache_folder
from tokenglass.formats import prepared
from tokenglass.formats.source import ModelSource
from tokenglass.kernels.cpu import machine_code

WITHOUT_HEAVY_LIBRARIES = """
import runpy, sys

class Refuse:
    def find_spec(self, name, *_):
        if name.startswith("torch.") or name.partition(".")[0] in ("transformers", "numba"):
            raise SystemExit(f"{name} was imported")

sys.meta_path.insert(0, Refuse())
runpy.run_module("tokenglass", run_name="__main__")
"""
TOKENS = list(range(4, 104))


def light(*arguments):
    """`import torch` imports its submodules, so that is refused too."""
    return [sys.executable, "-c", WITHOUT_HEAVY_LIBRARIES, *map(str, arguments)]


@pytest.fixture(scope="module")
def prepared_model(tiny_folder):
    """With its greedy reply."""
    return tiny_folder, ask(prepare_for_other_processes(tiny_folder), "Hi <s>", max_tokens=8)


@pytest.mark.parametrize("options", [[], ["--kv", "q4", "--beams", "2"], ["--top-k", "0"]])
def test_ask(prepared_model, options):
    folder, expected = prepared_model
    settings = ["--temperature", 0.7 if options else 0, "--max-tokens", 8, *options]
    command = light("ask", "Hi <s>", "--json", "--model", folder, *settings)
    report = json.loads(subprocess.check_output(command))
    assert report["runner"] == "cpu" and report["token_ids"]
    assert options or report["token_ids"] == expected.token_ids


def test_ask_with_a_gguf_file(prepared_model, tmp_path):
    tokenizer = sentencepiece_tokenizer()
    file = write_gguf(tmp_path / "tiny.gguf", tiny_model(vocab_size=len(tokenizer)), tokenizer)
    expected = ask(open_backend(file), "a b", max_tokens=8).token_ids
    command = light("ask", "a b", "--json", "--model", file, "--temperature", 0, "--max-tokens", 8)
    assert json.loads(subprocess.check_output(command))["token_ids"] == expected


def test_serve(prepared_model):
    folder, expected = prepared_model
    with subprocess.Popen(light("serve", "--port", 0, "--model", folder), stdout=-1) as server:
        try:
            url = server.stdout.readline().decode().strip()
            body = {"messages": [{"role": "user", "content": "Hi <s>"}], "logprobs": True}
            body |= {"temperature": 0, "max_tokens": 8}
            answer = httpx2.post(f"{url}/chat/completions", json=body, trust_env=False).json()
        finally:
            server.terminate()
    assert answer["choices"][0]["message"]["content"] == expected.text


def test_the_window_answers_and_saves_its_cache(prepared_model, tmp_path):
    pytest.importorskip("PySide6")
    before = set(cache_folder().glob("kv/*"))
    arguments = "--model", prepared_model[0], "--max-tokens", 8, "--prompt", "Hi"
    subprocess.run(light(*arguments, "--screenshot", tmp_path / "a.png"), check=True, timeout=60)
    assert len(set(cache_folder().glob("kv/*")) - before) == 1


@pytest.mark.parametrize("name", FAST_FAMILIES)
def test_a_saved_description_gives_the_same_model(name, tmp_path, monkeypatch):
    save_fast(tmp_path, name)
    first = open_backend(tmp_path)
    monkeypatch.setattr(ModelSource, "reader", None)
    second = open_backend(tmp_path)
    assert second.info == first.info
    assert read(second._engine.model.runner, TOKENS).equal(read(first._engine.model.runner, TOKENS))
    messages = as_messages("a <|im_end|>", "b", "c", system="d")
    assert second._engine.chat.encode(messages) == first._engine.chat.encode(messages)


@pytest.mark.skipif(sys.platform == "win32", reason="it has no time of the last change")
def test_an_edited_template_is_read_again_even_with_its_old_size_and_date(tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    open_backend(folder)
    file = folder / "chat_template.jinja"
    before = file.stat()
    file.write_text(CHATML.replace("assistant", "ASSISTANT"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    chat = open_backend(folder)._engine.chat
    assert "ASSISTANT" in chat.decode(chat.encode(as_messages("Hi")))


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"64", b"32")]
)
def test_a_damaged_description_is_made_again(tiny_folder, tmp_path, monkeypatch, damage):
    monkeypatch.setenv("TOKENGLASS_CACHE", str(tmp_path))
    expected = read(open_runner(tiny_folder), TOKENS)
    (file,) = tmp_path.glob("models/*")
    file.write_bytes(damage(damaged_from := file.read_bytes()))
    assert read(open_runner(tiny_folder), TOKENS).equal(expected)
    assert len(file.read_bytes()) == len(damaged_from)


def test_damaged_machine_code_is_never_loaded(prepared_model, tmp_path, monkeypatch):
    whole = machine_code.kernel_file().read_bytes()
    sound = machine_code.read_checked(machine_code.kernel_file())
    compiled = []
    monkeypatch.setattr(machine_code, "_compile", lambda: compiled.append(1) or sound)
    monkeypatch.setenv("TOKENGLASS_CACHE", str(tmp_path))
    (file := machine_code.kernel_file()).parent.mkdir()
    for contents in (whole, whole[:1000], whole[:5000] + b"\xcc" * 8 + whole[5008:]):
        file.write_bytes(contents)
        machine_code.load_kernels.__wrapped__()
        assert file.read_bytes() == whole
    assert len(compiled) == 2


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("llama with biases", "cccf699ce7eab85331350664192008a4"),
        ("qwen3", "a0fda56f8a80fcb66faea536a6646c60"),
        ("phi3", "8248f704c9cee5d46f015804f684cf03"),
        ("gemma3", "77a05c49e2347c4782670f4478306ec5"),
    ],
)
def test_weights_prepared_by_the_first_release_are_found(name, key, tmp_path, monkeypatch):
    """The keys are those that it gave these models."""
    monkeypatch.setenv("TOKENGLASS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(prepared, "origins", lambda files: "the same files")
    save_fast(tmp_path / "model", name)
    open_backend(tmp_path / "model")
    assert [file.stem for file in tmp_path.glob("cache/weights/*")] == [key]
