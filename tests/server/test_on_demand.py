"""Models that are loaded because a call names them, and the prompts that they needn't reread."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import ollama
import openai
import pytest

from tests.support.hosts import RoomForTwo, listening
from tests.support.tiny import byte_tokenizer, tiny_fast
from tokenglass.backends.opening import Opener
from tokenglass.core.keys import Keys
from tokenglass.core.settings import CacheLimits, ModelOptions

NAMES = ["owner/One", "owner/Two", "owner/Three"]
OPENING = "".join(f"Rule {n}: be kind. " for n in range(70))  # over 1,024 tokens of one byte


def on_cpu(name):
    return ModelOptions(model=name, device="cpu")


@pytest.fixture
def downloaded(hub, tiny_folder, tmp_path):
    for name in NAMES:
        folder = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
        shutil.copytree(tiny_folder, folder / "snapshots" / "1")
    yield
    assert not hub.requests


@contextmanager
def serving(default=NAMES[1], opener=None, **served):
    usual = {"default": lambda: default and on_cpu(str(default)), "options_for": on_cpu}
    with (
        listening(opener or RoomForTwo(Keys()), **usual | served) as listener,
        openai.OpenAI(base_url=listener.url, api_key="-", max_retries=0) as client,
    ):
        client.listener = listener
        yield client


def chat(client, model="", system="", question="Hi", **options):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    usual = {"model": model, "messages": messages, "max_tokens": 3, "temperature": 0}
    return client.chat.completions.create(**usual | options)


def loaded(client):
    return {model.info.id for model in client.listener.host.loaded}


def wait_for(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    raise TimeoutError


def test_any_listed_model_answers_and_nothing_else_does(downloaded, tiny_folder):
    with serving() as client:
        listed = client.models.list().data
        assert listed[0].id == NAMES[1] and {each.id for each in listed} == {*NAMES}
        assert all(each.max_model_len for each in listed) and not loaded(client)
        for asked, expected in {
            "owner/one": NAMES[0],
            "THREE:latest": NAMES[2],
            "": NAMES[1],
            "claude-sonnet-4-5": NAMES[1],
            "openai/gpt-5": NAMES[1],
        }.items():
            assert chat(client, asked).model == expected
        for name in ("owner/model", str(tiny_folder), "../..", "openai/gpt-oss-20b", "a\0"):
            with pytest.raises(openai.NotFoundError, match="not found"):
                chat(client, name)
    with serving("owner/deleted") as client, pytest.raises(openai.InternalServerError):
        chat(client)


def test_calls_that_switch_among_more_models_than_fit_all_succeed(downloaded):
    with serving() as client, ThreadPoolExecutor(4) as threads:
        host, counts = client.listener.host, []
        host.on_change = lambda: counts.append(sum(bool(m.backend) for m in host._pool.models))
        names = [NAMES[n * n % 7 % 3] for n in range(24)]
        assert [reply.model for reply in threads.map(partial(chat, client), names)] == names
        assert max(counts) == 2


def test_an_idle_model_leaves_unless_the_user_loaded_it(downloaded):
    with serving(keep_alive_s=0.05) as client:
        client.listener.host.load(on_cpu(NAMES[0])).result()
        assert chat(client, NAMES[2], max_tokens=200, logit_bias={70: 100}).usage.total_tokens > 200
        chat(client, NAMES[0], extra_body={"keep_alive": 0})
        wait_for(lambda: loaded(client) == {NAMES[0]})
        theirs = ollama.Client(client.listener.address, trust_env=False)
        assert theirs.generate(NAMES[2], keep_alive="1h").done_reason == "load"
        expiry = {each.model: each.expires_at.timestamp() for each in theirs.ps().models}
        assert 3000 < expiry[NAMES[2]] - time.time() <= 3600 < expiry[NAMES[0]] - time.time()
        assert theirs.chat(NAMES[2], keep_alive=0).done_reason == "unload"
        wait_for(lambda: loaded(client) == {NAMES[0]})


def test_ollamas_listings(downloaded):
    with serving() as client:
        theirs = ollama.Client(client.listener.address, trust_env=False)
        first, *others = theirs.list().models
        assert (first.model, first.details.family, len(others)) == (NAMES[1], "llama", 2)
        shown = theirs.show("owner/one")
        assert shown.modelinfo["llama.context_length"] and "completion" in shown.capabilities
        assert not theirs.ps().models
        with pytest.raises(ollama.ResponseError, match="not found") as refusal:
            theirs.show("llama9")
        assert refusal.value.status_code == 404


def save_long(folder, family):
    tiny_fast(family, max_position_embeddings=4096).save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return folder


def reused(reply):
    return reply.usage.prompt_tokens_details.cached_tokens


@pytest.mark.parametrize("family", ["llama", "mistral", "qwen3_5"])
def test_an_opening_is_read_once_also_across_a_restart(tmp_path, monkeypatch, cache, family):
    folder = save_long(tmp_path / "model", family)
    ask = partial(chat, system=OPENING, logprobs=True)
    with serving(folder) as client, ThreadPoolExecutor(3) as threads:
        replies = [*threads.map(lambda n: ask(client, question=f"{n}? " * 60), range(3))]
        assert sorted(reused(each) >= len(OPENING) for each in replies) == [False, True, True]
    with serving(folder) as client:
        again = ask(client, question="1? " * 60)
        assert reused(again) >= len(OPENING) and again.choices == replies[1].choices
        assert client.listener.log.latest()[0].stats.cache_origin == "disk"
    with serving(folder) as client:
        assert reused(ask(client, question="1? " * 60)) < len(OPENING) + 40  # no question is saved


def test_no_opening_is_saved_without_room_for_caches(tmp_path):
    folder = save_long(tmp_path / "model", "llama")
    for _ in range(2):
        with serving(folder, Opener(Keys(), False, lambda: CacheLimits(disk_gib=0))) as client:
            assert reused(chat(client, system=OPENING)) == 0


def test_a_hybrid_learns_where_prompts_part_and_the_log_quotes_it(tmp_path):
    with serving(save_long(tmp_path / "model", "qwen3_5")) as client:
        systems = [f"{OPENING[:300]}It is {n} o'clock. {OPENING[:200]}" for n in (1, 2, 3)]
        counts = [reused(chat(client, system=system)) for system in systems]
        assert counts[1] == 0 and counts[2] > 300
        change = client.listener.log.latest()[0].change
        assert (change.before[-6:], change.was[:3], change.now[:3]) == ("It is ", "2 o", "3 o")
