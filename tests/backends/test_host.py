"""The ModelHost with real models, run on the test's own thread."""

import shutil
import weakref
from dataclasses import FrozenInstanceError, replace
from functools import partial

import numpy as np
import pytest

from tests.support.hosts import finish
from tests.support.replies import Answer, as_messages, open_runner, read
from tests.support.tiny import save_fast
from tokenglass.backends.host import ModelHost
from tokenglass.backends.side_requests import write_note
from tokenglass.core.errors import Cancelled, ModelError
from tokenglass.core.events import Adjusted, Token
from tokenglass.core.messages import Message
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding, ModelOptions
from tokenglass.engine.passes import Forward
from tokenglass.models.memory_share import memory_share
from tokenglass.runners.base import Span

GREEDY = Decoding(greedy=True, max_tokens=20, seed=1, temperature=100, top_k=0, top_p=1)
HOT = replace(GREEDY, greedy=False, max_tokens=9)


@pytest.fixture
def options(tiny_folder):
    return ModelOptions(model=str(tiny_folder), device="cpu")


@pytest.fixture
def host(options):
    host = ModelHost()
    finish(host, host.load(options))
    return host


def submit(host, decoding=GREEDY, at_token=0, do=None, model=None):
    answer = Answer([])

    def tell(event):
        answer.events.append(event)
        if isinstance(event, Token) and event.stats.reply_tokens == at_token:
            do(job)

    job = host.reply(model or host.loaded[0], Request(as_messages("Hi"), decoding), tell)
    return job, answer


def answered(host, *arguments, **options):
    job, answer = submit(host, *arguments, **options)
    finish(host, job)
    return answer


def test_a_request_is_frozen():
    with pytest.raises(FrozenInstanceError):
        Request(()).decoding = HOT


def test_an_adjustment_applies_from_the_next_token_and_is_marked_there(host):
    plain = answered(host).token_ids
    changed = answered(host, at_token=5, do=lambda job: job.adjust(HOT))
    assert changed.token_ids[:5] == plain[:5] and changed.token_ids[5] != plain[5]
    (place,) = (n for n, event in enumerate(changed.events) if isinstance(event, Adjusted))
    assert len(changed.token_ids) == 9 and changed.events[place - 1].stats.reply_tokens == 5


def test_waiting_requests_can_be_adjusted_or_cancelled_one_by_one(host):
    first, second, third = (submit(host) for _ in range(3))
    first[0].cancel()
    second[0].adjust(HOT)
    finish(host, first[0], second[0], third[0])
    assert [each[1].end.reason for each in (first, second, third)] == ["cancelled"] + ["length"] * 2
    assert second[1].token_ids == answered(host, HOT).token_ids != third[1].token_ids[:9]


def test_loading_with_other_options_lets_the_reply_end_first(host, options):
    (old,), loads = host.loaded, []
    shorter = replace(options, context=100)
    answer = answered(host, at_token=3, do=lambda _: loads.append(host.load(shorter)))
    assert (len(answer.token_ids), answer.end.reason) == (20, "length")
    assert (finish(host, *loads),) == host.loaded and host.loaded[0].info.context == 100
    job, late = submit(host, model=old)
    with pytest.raises(Cancelled):
        finish(host, job)
    assert late.end.reason == "cancelled"


def test_two_models_share_the_kernels_threads_and_answer_at_once(host, options, tmp_path):
    expected = answered(host).token_ids
    other = shutil.copytree(options.model, tmp_path / "other")
    finish(host, host.load(replace(options, model=str(other))))
    assert len({each.backend._engine.model.runner.executor._pool for each in host.loaded}) == 1
    (first, one), (second, two) = (submit(host, model=each) for each in host.loaded)
    finish(host, first, second)
    assert one.token_ids == two.token_ids == expected


def test_a_models_share_of_memory_follows_its_size_and_context(smol_folder, tmp_path, monkeypatch):
    for name in ("installed_memory", "available_memory"):
        monkeypatch.setattr(f"tokenglass.models.memory_share.{name}", lambda: 2**30)
    short = ModelOptions(model=str(smol_folder), device="cpu", context=16)
    assert 130 < memory_share(short) * 0.6 * 1024 < 160  # MiB: 135M weights in about 8.5 bits
    cache_share = 30 * 2 * 3 * 64 * 2 * 8176 / (0.6 * 2**30)
    longer = memory_share(replace(short, context=8192))
    assert longer - memory_share(short) == pytest.approx(cache_share, rel=0.05)
    assert memory_share(ModelOptions(model=str(tmp_path))) == 1


def test_the_loop_outlives_a_failed_load_and_a_faulty_listener(host, options, tmp_path):
    assert answered(host, at_token=2, do=lambda _: 1 / 0).end.reason == "cancelled"
    with pytest.raises(ModelError):
        finish(host, host.load(replace(options, model=str(tmp_path))))
    assert answered(host).end.reason == "length"


def test_unloading_in_the_middle_of_idle_work_frees_the_model(host):
    (model,) = host.loaded
    runner = weakref.ref(model.backend._engine.model.runner)
    job = host.when_idle(model.ref, partial(write_note, Message.of("user", "Hi"), 500))
    for _ in range(5):
        host._scheduler.run_once()
    finish(host, host.unload(bool))
    assert isinstance(job.future.exception(), Cancelled) and runner() is None


def test_closing_ends_the_reply_the_loop_and_any_later_job(host):
    (model,) = host.loaded
    _, answer = submit(host, at_token=2, do=lambda _: host.close())
    host.run()
    assert (len(answer.token_ids), answer.end.reason, host.loaded) == (2, "cancelled", ())
    assert submit(host, model=model)[1].end.reason == "cancelled"


@pytest.mark.parametrize("family", ["llama", "gemma3", "qwen3_5"])
@pytest.mark.parametrize("runner", ["cpu", "transformers"])
@pytest.mark.parametrize("looks", [1, 2, 3])
def test_a_pass_that_was_broken_off_gives_the_same_when_resumed(tmp_path, family, runner, looks):
    class StopsLater:
        left = looks

        def is_set(self):
            self.left -= 1
            return self.left == -1

    save_fast(tmp_path, family)
    runner = open_runner(tmp_path, runner=runner)
    tokens, cache = list(range(10, 220)), runner.new_cache()
    read(runner, tokens[:150], cache)
    step, stop = Forward(runner, Span(tokens[150:], cache)), StopsLater()
    try:
        found = step.run_resumably(stop)
    except Cancelled:
        found = step.run_resumably(stop)
    assert cache.token_ids == tokens
    np.testing.assert_allclose(found.logits, read(runner, tokens), atol=2e-3)
