"""The scheduler and the pool, with models that only count their passes."""

import random
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.support.hosts import finish, opener_of
from tokenglass.backends.host import ModelHost
from tokenglass.core.backend import Channel
from tokenglass.core.errors import Cancelled, ModelError
from tokenglass.core.events import Failed, Finished, ModelInfo, Stats, Token
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding, ModelOptions, ModelRef
from tokenglass.core.steps import InThread, Priority
from tokenglass.engine.passes import forward
from tokenglass.runners.observing import Output

SHARES = {"a": 0.4, "b": 0.4, "c": 0.4, "huge": 3.0, "broken": 0.4}
SERVER = "http://server.test/v1"
PATIENCE_S = 30


class Panic(BaseException):
    """What a library's Rust code raises."""


class Counting:
    """A backend and its runner. A request's seed names a fault, and where it comes."""

    shares_steps = True

    def __init__(self, options, world):
        self.info = ModelInfo(
            id=options.model,
            name=options.model,
            endpoint=options.endpoint,
            **dict.fromkeys(("runner", "device", "device_label"), ""),
            context=100,
        )
        self._world = world
        self.is_closed = False

    def forward(self, spans, stop):
        self._world.misuses += ["a pass on a closed model"] * self.is_closed
        self._world.passes.append([span.owner for span in spans])
        if stop.is_set():
            raise Cancelled
        if any(span.fault == 1 for span in spans):
            raise MemoryError
        return Output([0] * len(spans))

    def reply(self, request, channel):
        fault = request.decoding.seed
        for place in range(request.decoding.max_tokens):
            if self.info.endpoint or fault == 2:
                yield InThread(lambda: 1 / (fault != 2))
            else:
                yield from self.step(request.id, 1 if place else 5, fault)
            if fault == 3:
                raise Panic
            channel.tell(Token(request.id, place, "x", "", Stats.blank()))
        channel.tell(Finished(request.id, "length", None))
        if fault == 4:
            raise OSError

    def step(self, owner, tokens=1, fault=None):
        cache = SimpleNamespace(token_ids=[], rewind=lambda length: length)
        span = SimpleNamespace(token_ids=[0] * tokens, cache=cache, owner=owner, fault=fault)
        span.wants_states = False
        return forward(self, span)

    def close(self):
        self._world.misuses += ["closed twice"] * self.is_closed
        self.is_closed = True


class World:
    def __init__(self):
        self.backends, self.passes, self.misuses = [], [], []
        self.events = {}  # by job
        self.host = ModelHost(opener_of(self._open, lambda options: SHARES[options.model]))

    @property
    def loaded(self):
        return {model.info.id for model in self.host.loaded}

    def _open(self, options, report, cancel):
        if options.model == "broken":
            raise ModelError("It is broken.")
        held = [each.info.id for each in self.backends if not each.is_closed]
        held = [SHARES[name] for name in held if name in SHARES]
        if held and not options.endpoint and sum(held) + SHARES[options.model] > 1:
            self.misuses.append("over the budget")
        self.backends.append(backend := Counting(options, self))
        return backend

    def follow(self, submit):
        events = []
        self.events[job := submit(events.append)] = events
        return job

    def load(self, name, **options):
        options = ModelOptions(model=name, endpoint="" if name in SHARES else SERVER, **options)
        return self.follow(lambda listener: self.host.load(options, listener))

    def loading(self, name):
        return finish(self.host, self.load(name))

    def reply(self, model, name="", tokens=5, priority=Priority.USER, fault=None):
        request = Request((), Decoding(max_tokens=tokens, seed=fault), priority=priority)
        request = replace(request, id=name or request.id)
        return self.follow(lambda listener: self.host.reply(model, request, listener))

    def idle(self, model, name="idle", passes=3, begun=bool):
        def work(backend, job):
            begun()
            for _ in range(passes):
                yield from backend.step(name, 5)
            return name

        return self.follow(lambda listener: self.host.when_idle(ModelRef(model), work, listener))


@pytest.fixture
def world():
    return World()


def test_the_least_recently_used_model_leaves_and_a_server_takes_no_room(world):
    first, _ = world.loading("a"), world.loading("b")
    world.loading("big")
    assert world.loaded == {"a", "b", "big"}
    finish(world.host, world.reply(first, priority=Priority.API))
    world.loading("c")
    assert world.loaded == {"a", "c", "big"}
    world.loading("huge")
    assert world.loaded == {"huge", "big"} and not world.misuses


def test_a_model_at_work_leaves_last_and_only_when_its_reply_has_ended(world):
    first, _ = world.loading("a"), world.loading("b")
    reply = world.reply(first, tokens=3000)
    finish(world.host, reply, world.load("c"), world.load("huge"))
    assert world.events[reply][-1].reason == "length" and not world.misuses


def test_a_failed_load_fails_only_those_that_wait_for_it(world):
    broken, again, sound = world.load("broken"), world.load("broken"), world.load("a")
    finish(world.host, broken, again, sound)
    assert [world.events[each][-1].message for each in (broken, again)] == ["It is broken."] * 2
    assert world.loaded == {"a"}


def test_a_load_goes_on_while_anyone_waits_for_it(world):
    abandoned, wanted = world.load("a"), world.load("a")
    world.host._scheduler.run_once()
    abandoned.cancel()
    assert finish(world.host, abandoned, wanted).info.id == "a" and len(world.backends) == 1


def test_a_short_call_does_not_wait_for_a_long_reply(world):
    model = world.loading("a")
    long = world.reply(model, "long", tokens=5000)
    for _ in range(100):
        world.host._scheduler.run_once()
    world.passes.clear()
    finish(world.host, world.reply(model, "short", priority=Priority.API))
    assert ["short"] in world.passes[:2] and ["long", "short"] in world.passes
    assert not long.future.done()


def test_idle_work_waits_for_the_user_in_order_and_begins_only_once(world):
    model, begun = world.loading("a"), []
    jobs = [world.idle("a", name, begun=lambda: begun.append(1)) for name in ("one", "two")]
    while not world.passes:
        world.host._scheduler.run_once()
    finish(world.host, world.reply(model, "user", tokens=2), *jobs)
    order = [owner for (owner,) in world.passes]
    assert order == ["one", "user", "user", "one", "one", "two", "two", "two"] and len(begun) == 2


def test_endless_calls_do_not_starve_idle_work(world, monkeypatch):
    monkeypatch.setattr("tokenglass.backends.scheduler.OVERDUE_S", 0.01)
    endless = world.reply(world.loading("a"), tokens=10**9, priority=Priority.API)
    assert finish(world.host, world.idle("a")) == "idle" and not endless.future.done()


def test_idle_work_keeps_no_model_and_goes_on_when_that_is_back(world):
    world.loading("a")
    job = world.idle("a", passes=10**5)
    while not world.passes:
        world.host._scheduler.run_once()
    world.loading("huge")
    assert world.loaded == {"huge"} and not (job.future.done() or world.host.is_busy)
    world.loading("a")
    world.passes.clear()
    while len(world.passes) < 3:
        world.host._scheduler.run_once()
    assert not (job.future.done() or world.misuses)


@pytest.mark.parametrize("fault", [1, 2, 3])
def test_a_fault_in_mid_reply_ends_that_reply_alone(world, fault):
    model = world.loading("a")
    faulty, sound = world.reply(model, fault=fault), world.reply(model)
    finish(world.host, faulty, sound)
    assert isinstance(world.events[faulty][-1], Failed)
    assert world.events[sound][-1].reason == "length"


@pytest.mark.parametrize("seed", range(25))
def test_in_any_mix_each_job_ends_once_and_none_starves(world, seed):
    dice, host = random.Random(seed), world.host
    names = [*SHARES, "big", "small"]
    idle, turns, turn_ends = [], [], []

    def take_turn(name, tokens):
        options = ModelOptions(model=name, endpoint="" if name in SHARES else SERVER)
        with suppress(Cancelled, ModelError), host.holding(options, Channel()) as model:
            for _ in range(2):
                world.reply(model, tokens=tokens).join()
        turn_ends.append(name)

    with host.running():
        for _ in range(150):
            action, name, loaded = dice.random(), dice.choice(names), host.loaded
            if action < 0.1 or not loaded:
                job = world.load(name, context=dice.choice([None, None, 64]))
                if dice.random() < 0.5:
                    job.join()
            elif action < 0.2:
                given = name, dice.randint(1, 30)
                turns.append(threading.Thread(target=take_turn, args=given, daemon=True))
                turns[-1].start()
            elif action < 0.65:
                priority = dice.choice([Priority.USER, Priority.API])
                fault = dice.choice([None] * 8 + [1, 2, 3, 4])
                world.reply(dice.choice(loaded), "", dice.randint(1, 60), priority, fault)
            elif action < 0.8:
                idle.append(world.idle(dice.choice("abc"), passes=dice.randint(1, 9)))
            elif action < 0.96:
                dice.choice(list(world.events)).cancel()
            else:
                host.unload(lambda model, name=name: model.options.model == name)
        for turn in turns:
            turn.join(PATIENCE_S)
        for job in world.events.keys() - idle:
            job.future.exception(PATIENCE_S)
        for name in "abc":  # idle work loads no model, so its own has to come back
            world.load(name).result()
            host.when_idle(ModelRef(name), lambda backend, _: backend.step("last")).future.result(
                PATIENCE_S
            )
        for job in idle:
            assert job.future.exception(PATIENCE_S) is None or job.cancelled.is_set()
        assert len(turn_ends) == len(turns)

    for events in world.events.values():
        assert [e for e in events if isinstance(e, Finished | Failed)] == events[-1:] != []
    endings = Counter(getattr(events[-1], "reason", "failed") for events in world.events.values())
    assert endings.keys() == {"stop", "length", "cancelled", "failed"}
    assert not world.misuses and all(each.is_closed for each in world.backends)
