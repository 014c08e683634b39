"""Asks an engine and collects what it says."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from threading import Event

from tokenglass.core.backend import Channel
from tokenglass.core.events import Failed, Finished, Token
from tokenglass.core.messages import Message
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding, ModelOptions
from tokenglass.engine.passes import run_alone
from tokenglass.runners.base import Span
from tokenglass.text.chat_format import ChatFormat
from tokenglass.text.transformers_tokenizer import TransformersTokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUIET = (lambda progress: None), Event()


@dataclass
class Answer:
    events: list

    @property
    def tokens(self):
        return [event for event in self.events if isinstance(event, Token)]

    @property
    def token_ids(self):
        return [token.token_id for token in self.tokens if token.token_id is not None]

    @property
    def text(self):
        return "".join(token.text for token in self.tokens)

    @property
    def reasoning(self):
        return "".join(token.reasoning for token in self.tokens)

    @property
    def records(self):
        return [token.record for token in self.tokens if token.record]

    @property
    def end(self):
        return self.events[-1]

    @property
    def stats(self):
        return self.end.stats


def as_messages(*texts, system=None):
    spoken = [Message.of(("user", "assistant")[n % 2], text) for n, text in enumerate(texts)]
    return tuple([Message.of("system", system)] * (system is not None) + spoken)


def ask(engine, *texts, system=None, on_event=None, request=None, **decoding):
    """Texts alternate between user and assistant. Greedy, unless told otherwise."""
    settings = Decoding(**{"greedy": True} | decoding)
    request = Request(as_messages(*texts, system=system), settings, **request or {})
    return answer_to(engine, request, on_event)


def answer_to(engine, request, on_event=None, cancel=None):
    """Run one request on an engine or a backend. If `on_event` returns settings, they apply."""
    events = []

    def listen(event):
        events.append(event)
        if on_event and isinstance(new := on_event(event, request, channel.cancelled), Decoding):
            channel.adjust(new)

    channel = Channel(listen, cancel, request.id)
    run_alone(engine.reply(request, channel), channel.cancelled)
    assert [e for e in events if isinstance(e, Finished | Failed)] == [events[-1]]
    assert {event.request_id for event in events} == {request.id}
    return Answer(events)


def read(runner, token_ids, cache=None, cancel=None, rows=1):
    """Run one sequence, by default in a new cache. The logits come as a torch tensor."""
    import torch

    span = Span(token_ids, cache or runner.new_cache(), rows)
    return torch.from_numpy(runner.forward([span], cancel or Event()).logits)


def chat_format(native, stop_ids=()):
    """As the app makes it from a transformers tokenizer."""
    tokenizer = TransformersTokenizer(native)
    return ChatFormat(tokenizer.standalone() or tokenizer, stop_ids)


def open_ggml_runner(model, weights="original", card=None, **options):
    """The GPU runner with no fallback; by default on ggml's CPU backend, which starts quickly."""
    from tokenglass.arch.registry import describe
    from tokenglass.kernels.ggml.libraries import require_libraries
    from tokenglass.runners.fast import FastRunner
    from tokenglass.runners.gpu.cards import GGML_CPU
    from tokenglass.runners.gpu.loading import load_gpu_executor

    require_libraries(*QUIET)
    card = card or (vulkan_card() if os.environ.get("TOKENGLASS_TEST_ON_CARD") else GGML_CPU)
    source = source_of(model)
    spec = describe(source.description.config)
    chosen = ModelOptions(model=str(model), weights=weights, **{"dtype": "float32"} | options)
    return FastRunner(spec, load_gpu_executor(source, spec, chosen, card, 512, *QUIET))


def open_vulkan_runner(model, weights="original", **options):
    """The GPU runner on a card, or else on a software device."""
    return open_ggml_runner(model, weights, vulkan_card(), **options)


def vulkan_card():
    import pytest

    from tokenglass.core.errors import GpuFailure
    from tokenglass.runners.gpu.cards import choose_card

    card = None
    with suppress(GpuFailure):
        card = choose_card("mps" if sys.platform == "darwin" else "vulkan")
    if not card and sys.platform != "linux":
        pytest.skip("there is no GPU")
    assert card, "there is no Vulkan device; the README's test command installs lavapipe"
    return card


def plain_logits(model, token_ids, weights="original", ops=None):
    """All tokens' logits from the pass in plain torch."""
    import torch

    from tokenglass.arch.forward import forward
    from tokenglass.arch.registry import describe
    from tokenglass.formats.plan import plan_parts
    from tokenglass.kernels.layout import Matrix
    from tokenglass.kernels.reference import unpack
    from tokenglass.runners.plain import PlainOps
    from tokenglass.runners.preparing import prepare_weights

    source = source_of(model)
    spec = describe(source.description.config)
    parts = plan_parts(spec, source, weights)
    prepared = {} if weights == "original" else prepare_weights(source, parts, 2, *QUIET)

    def values(part, expert):
        if not isinstance(found := prepared.get(part.name), Matrix):
            return torch.tensor(part.read(source.reader, 0, part.rows, expert))
        return unpack(replace(found, data=found.data.reshape(part.count, -1)[expert]))

    tensors = {
        part.name: torch.stack([values(part, n) for n in range(part.count)]).view(part.shape)
        for part in parts
    }
    return forward(spec, (ops or PlainOps)(spec, token_ids, tensors.get), len(token_ids))


def source_of(model):
    from tokenglass.formats.source import ModelSource
    from tokenglass.models.locate import locate_model

    return ModelSource(locate_model(str(model), *QUIET), "tiny")


def open_runner(model, **options):
    return open_backend(model, **options)._engine.model.runner


def open_backend(model, **options):
    from tokenglass.backends.local import LocalBackend

    options = ModelOptions(model=str(model), **{"device": "cpu"} | options)
    return LocalBackend(options, lambda progress: None, Event())


def always_drafting(engine):
    """Turn its clock off and count its drafter as tiny, so that the same drafts are always made."""
    from tokenglass.engine.payoff import Payoff

    engine._payoff = Payoff(uses_clock=False)
    runner = engine.drafter.runner
    runner.placement = replace(runner.placement, step_bytes=1)
    return engine


def prepare_for_other_processes(model):
    """The kernels may have been compiled for an earlier cache folder."""
    from tokenglass.kernels.cpu import machine_code

    if not machine_code.kernel_file().exists():
        machine_code.load_kernels.__wrapped__()
    return open_backend(model)


def open_remote(url, model="", key=""):
    from tokenglass.backends.remote.backend import RemoteBackend

    return RemoteBackend(ModelOptions(model=model, endpoint=url), lambda: key, Event())
