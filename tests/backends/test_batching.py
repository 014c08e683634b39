"""Calls that arrive together share each pass, and get what they would get alone."""

from dataclasses import replace

import pytest

from tests.support.hosts import finish, hosting
from tests.support.replies import Answer, as_messages, open_backend
from tests.support.tiny import save_fast
from tokenglass.core.events import Failed, PrefillProgress, Token
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding
from tokenglass.core.steps import Priority

TEXTS = ["Hi", "one two " * 9, "What is gravity?" * 3, "ab" * 70]


def counting(folder, **options):
    """Return the host, and the sizes of the spans of each pass."""
    backend = open_backend(folder, **options)
    runner, passes = backend._engine.model.runner, []
    forward = runner.forward

    def counted(spans, cancel):
        passes.append([len(span.token_ids) for span in spans])
        return forward(spans, cancel)

    runner.forward = counted
    return hosting(backend)[0], passes


def call(*texts, priority=Priority.API, **decoding):
    decoding = Decoding(**{"temperature": 1.5, "seed": len(texts[0]), "max_tokens": 24} | decoding)
    return Request(as_messages(*texts), decoding, priority=priority, top_logprobs=2)


def together(host, requests, watch=bool):
    answers = [Answer([]) for _ in requests]
    host.jobs = [
        host.reply(host.loaded[0], request, lambda e, to=answer: (to.events.append(e), watch(e)))
        for request, answer in zip(requests, answers, strict=True)
    ]
    finish(host, *host.jobs)
    return answers


def bits(answer):
    return answer.token_ids, [token.logprobs for token in answer.tokens], answer.end.reason


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {}),
        ("llama", {"kv": "q4"}),
        ("llama", {"runner": "transformers"}),
        ("granitemoe", {}),
        ("qwen3_5", {}),
        ("gemma3", {}),
    ],
)
def test_each_call_gets_the_very_logits_that_it_would_get_alone(tmp_path, family, options):
    save_fast(folder := tmp_path / family, family)
    requests = [call(text, max_tokens=12 + 5 * n) for n, text in enumerate(TEXTS)]
    alone = [together(counting(folder, **options)[0], [each])[0] for each in requests]
    host, passes = counting(folder, **options)
    assert [*map(bits, together(host, requests))] == [*map(bits, alone)]
    assert ([1] * 4 in passes) == ("runner" not in options)


def test_two_chats_share_passes_and_each_keeps_its_cache(tiny_folder):
    chats = [replace(call(each * 90, priority=Priority.USER), chat_id=each) for each in "ab"]
    alone = [together(counting(tiny_folder)[0], [each])[0] for each in chats]
    host, passes = counting(tiny_folder)
    assert [*map(bits, together(host, chats))] == [*map(bits, alone)] and [1, 1] in passes
    assert [each.stats.reuse for each in together(host, chats)] == ["whole", "whole"]


def test_a_chat_that_is_deleted_in_mid_reply_leaves_no_cache(tiny_folder):
    host, _ = counting(tiny_folder)
    backend = host.loaded[0].backend
    secret = replace(call("secret " * 20, priority=Priority.USER), chat_id="gone")
    together(host, [secret], lambda event: isinstance(event, Token) and backend.forget("gone"))
    assert together(host, [secret])[0].stats.reused_tokens == 0


def test_each_call_finds_its_own_cache_again(tiny_folder):
    host, _ = counting(tiny_folder)
    texts = [letter * 100 for letter in "abcd"]
    first = together(host, [call(text) for text in texts])
    for text, earlier in zip(texts, first, strict=True):
        (later,) = together(host, [call(text, "Yes", "More")])
        assert later.stats.reused_tokens >= earlier.stats.prompt_tokens


def test_a_call_learns_nothing_of_the_windows_chat_and_leaves_its_cache(tiny_folder):
    host, _ = counting(tiny_folder)
    own = replace(call("secret " * 20, priority=Priority.USER), chat_id="mine")
    together(host, [own])
    assert together(host, [call("secret " * 20)])[0].stats.reused_tokens == 0
    again = together(host, [own])[0].stats
    assert (again.cache_origin, again.reuse) == ("at hand", "whole")


def test_a_long_prompt_and_a_search_take_turns_with_a_reply(tiny_folder):
    host, _ = counting(tiny_folder)
    short = replace(call("Hi", max_tokens=300), logit_bias={70: 100})
    long = call("x" * 400, max_tokens=1)
    beams = call("Go", priority=Priority.USER, beams=2, max_tokens=5)
    events = []
    together(host, [short, long, beams], events.append)
    chunks = [n for n, e in enumerate(events) if e.request_id == long.id][1:-2]
    assert len(chunks) >= 3 and all(isinstance(events[n], PrefillProgress) for n in chunks)
    between = events[chunks[-2] : chunks[-1]]
    assert any(isinstance(e, Token) and e.request_id == short.id for e in between)
    assert events[-1].request_id == short.id  # the window's own didn't wait for it


def test_cancelling_one_or_unloading_in_mid_step(tiny_folder):
    host, _ = counting(tiny_folder)
    requests = [replace(call(text), logit_bias={70: 100}) for text in TEXTS]

    def watch(event):
        if isinstance(event, Token) and event.request_id == requests[0].id:
            if event.stats.reply_tokens == 5:
                host.jobs[1].cancel()
            if event.stats.reply_tokens == 15:
                host.unload(bool)

    answers = together(host, requests, watch)
    assert {each.end.reason for each in answers} == {"cancelled"}
    assert len(answers[1].token_ids) <= 6 and len(answers[2].token_ids) >= 14
    assert not host.is_busy


def test_a_fault_in_a_shared_pass_fails_its_calls_and_no_later_one(tiny_folder):
    host, passes = counting(tiny_folder)
    runner = host.loaded[0].backend._engine.model.runner
    forward = runner.forward

    def failing(spans, cancel):
        if len(spans) > 1:
            raise MemoryError
        return forward(spans, cancel)

    runner.forward = failing
    answers = together(host, [call(text) for text in TEXTS[:2]])
    assert all(isinstance(each.end, Failed) and "Memory" in each.end.message for each in answers)
    assert together(host, [call("Hi")])[0].stats.reused_tokens == 0 < len(passes)
