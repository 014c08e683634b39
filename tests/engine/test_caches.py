"""Caches across chats, formats and restarts, and replies without one."""

import os
import random

import pytest

from tests.support.replies import ask, open_backend
from tests.support.tiny import save_tiny
from tokenglass.core.backend import Channel
from tokenglass.core.errors import ModelError
from tokenglass.core.kv import LLAMA_3_1_8B
from tokenglass.core.settings import CacheLimits
from tokenglass.engine.passes import run_alone

STORY = "The keeper climbed the lighthouse stairs and counted every step. " * 4


@pytest.fixture
def files(cache):
    folder = cache / "kv"
    for file in folder.glob("*"):
        file.unlink()
    return lambda: sorted(folder.glob("*"))


def chat(backend, name, **options):
    return ask(backend, f"{name}: {STORY}", max_tokens=6, request={"chat_id": name}, **options)


def reopened(folder, name="a", **options):
    backend = open_backend(folder, **options)
    answer = chat(backend, name)
    backend.close()
    return answer


def test_the_sizes_of_llama_3_1_8b():
    assert LLAMA_3_1_8B.size(4096, 2) == 512 * 2**20
    assert LLAMA_3_1_8B.size(4096, 2, grouped=False) == 2048 * 2**20


def test_chats_come_back_from_memory_and_then_from_disk(tiny_folder, files):
    backend = open_backend(tiny_folder)
    first = chat(backend, "a")
    chat(backend, "b")
    again = chat(backend, "a")
    assert (again.stats.cache_origin, again.stats.prefilled_tokens, files()) == ("memory", 1, [])
    backend.limit_caches(CacheLimits(memory_gib=0))
    assert chat(backend, "b").stats.cache_origin == "disk"
    last = chat(backend, "a")
    assert (last.stats.cache_origin, last.stats.prefilled_tokens) == ("disk", 1)
    assert first.token_ids == again.token_ids == last.token_ids
    backend.forget("a")
    backend.forget("b")
    backend.close()
    assert files() == []


def test_a_file_serves_only_its_model_weights_and_format(tmp_path, files):
    folder = save_tiny(tmp_path / "model")
    reopened(folder)
    for other in ({"weights": "q4"}, {"kv": "q4"}, {"runner": "transformers"}):
        assert reopened(folder, **other).stats.reused_tokens == 0
        assert reopened(folder, **other).stats.cache_origin == "disk"
    assert reopened(folder).stats.cache_origin == "disk"
    os.utime(folder / "model.safetensors", (1, 1))
    assert reopened(folder).stats.reused_tokens == 0


def test_a_damaged_file_never_changes_a_reply(tiny_folder, files):
    backend, noise = open_backend(tiny_folder), random.Random(0)
    backend.limit_caches(CacheLimits(memory_gib=0))
    expected = chat(backend, "a").token_ids
    chat(backend, "b")
    (file,) = files()
    whole = file.read_bytes()
    damaged = [b"", b"not a cache", whole[: len(whole) // 2], bytes(len(whole))]
    for at in [*noise.sample(range(1500), 12), *noise.sample(range(len(whole)), 12)]:
        damaged.append(whole[:at] + bytes([whole[at] ^ 0x40]) + whole[at + 1 :])
    origins = []
    for contents in damaged:
        file.write_bytes(contents)
        answer = chat(backend, "a")
        assert answer.token_ids == expected
        origins.append(answer.stats.cache_origin)
        chat(backend, "b")
    assert origins[:4] == [""] * 4 and origins.count("") > 20  # a few bytes are only padding


def test_the_disk_limit_removes_the_oldest(tiny_folder, files):
    backend = open_backend(tiny_folder)
    backend.limit_caches(CacheLimits(memory_gib=0))
    for name in "ab":
        chat(backend, name)
    room = 2.5 * files()[0].stat().st_size / 2**30
    backend.limit_caches(CacheLimits(memory_gib=0, disk_gib=room))
    for name in "cde":
        chat(backend, name)
    assert len(files()) == 2
    assert [chat(backend, name).stats.cache_origin for name in "da"] == ["disk", ""]


def test_a_folder_that_cannot_be_written_costs_only_time(tiny_folder, tmp_path, monkeypatch):
    backend = open_backend(tiny_folder)
    (tmp_path / "kv").write_text("in the way")
    monkeypatch.setenv("TOKENGLASS_CACHE", str(tmp_path))
    backend.limit_caches(CacheLimits(memory_gib=0))
    assert [chat(backend, name).end.reason for name in "aba"] == ["length"] * 3


@pytest.mark.parametrize("options", [{}, {"kv": "q4"}, {"runner": "transformers"}])
def test_without_the_cache_every_step_reads_everything(tiny_folder, options):
    backend = open_backend(tiny_folder, **options)
    cached, runner, read = chat(backend, "a"), backend._engine.model.runner, []
    forward = runner.forward
    runner.forward = lambda spans, cancel: (
        read.append(len(spans[0].token_ids)) or forward(spans, cancel)
    )
    plain = chat(backend, "a", cache=False)
    assert plain.token_ids == cached.token_ids and plain.stats.kv_bytes == 0
    assert sum(read) == sum(range(plain.stats.prompt_tokens, plain.stats.prompt_tokens + 6))
    assert chat(backend, "a").stats.reused_tokens > 200  # the chat's own cache is still there


def test_compression_on_the_real_model(smol_folder):
    from pydoc_data.topics import topics

    backend = open_backend(smol_folder, kv="q4")
    tokens = backend._engine.chat._tokenizer.encode(topics["types"])[:400]
    q8, q4, q3 = run_alone(backend.measure_compression(tokens, Channel()))
    assert q8.mean_kl < 0.002 and q8.mean_kl < q4.mean_kl < 0.005 and q3.mean_kl < 0.01
    assert q4.plain_bytes / q4.packed_bytes > 2.8 and q4.same_best > 0.9
    typos = f"Repeat this exactly: {STORY}"
    drafted = ask(backend, typos, max_tokens=60)
    backend._engine.model.clear()
    assert drafted.stats.accepted_tokens > 0
    assert drafted.token_ids == ask(backend, typos, max_tokens=60, speculation=False).token_ids


def test_a_model_without_attention_refuses_compression(tmp_path):
    with pytest.raises(ModelError, match="no full-attention layer"):
        open_backend(save_tiny(tmp_path, "mamba2"), kv="q4")
