"""The models that are open, within the memory that they may take.

A model is closed only when nothing uses it. To make room, it is first marked as leaving: the
replies under way end as usual, and later ones wait for it to be loaded again.
"""

import logging
import math
from collections.abc import Callable
from functools import partial
from itertools import count
from time import monotonic
from typing import Any

from tokenglass.backends.jobs import Job
from tokenglass.backends.opening import Opener
from tokenglass.backends.scheduler import Scheduler
from tokenglass.core.backend import Backend, Channel
from tokenglass.core.errors import Cancelled
from tokenglass.core.events import LoadProgress, ModelInfo
from tokenglass.core.settings import ModelOptions, ModelRef
from tokenglass.core.steps import Compute, Priority, Result, Steps, Until, in_thread

log = logging.getLogger(__name__)

Work = Callable[[Backend, Channel], Steps[Result]]


class Evicted(BaseException):
    """Unwinds an idle job whose model is leaving. No handler of faults may take it for one."""


class Model:
    """One load of a model. Callers name it to the host."""

    info: ModelInfo  # once it has loaded

    def __init__(self, options: ModelOptions) -> None:
        self.options = options
        self.backend: Backend | None = None  # while it is open
        self.users: set[Job[Any]] = set()  # the jobs that use it, or wait for it
        self.load: Job[None] | None = None
        self.is_opening = self.has_loaded = self.is_leaving = False
        self.memory_share: float | None = None  # estimated once another model wants room
        self.last_used = 0  # by anything but idle work
        self.last_acquired = 0  # by a load or a turn
        # If only other programs want it, it is closed after this long without a call.
        self.keep_alive_s: float | None = None
        self.idle_since = monotonic()

    @property
    def stay_s(self) -> float:
        """How much longer it stays, unless a call comes or its room is needed."""
        if self.keep_alive_s is None:
            return math.inf
        return self.keep_alive_s - (0 if self.users else monotonic() - self.idle_since)

    @property
    def is_local(self) -> bool:
        return not self.options.endpoint

    @property
    def ref(self) -> ModelRef:
        """Its lasting name. A server's model may have been asked for by a short one, or none."""
        return self.options.ref if self.is_local else ModelRef(self.info.id, self.options.endpoint)

    def is_named(self, ref: ModelRef) -> bool:
        """Tell whether `ref` means this model. A server may know it by a longer name."""
        known_as = (self.info.id, self.info.source) if self.has_loaded else ()
        is_same_place = ref.endpoint == self.options.endpoint
        return is_same_place and ref.model in (self.options.model, *known_as)

    def report(self, progress: LoadProgress) -> None:
        for user in self.users.copy():
            user.report(progress)


class ModelPool:
    """Loads and closes models. Only jobs call it, so it has no lock; anyone may read `loaded`."""

    def __init__(self, scheduler: Scheduler, opener: Opener, changed: Callable[[], object]) -> None:
        self._scheduler = scheduler
        self._opener = opener
        self._changed = changed
        self._ticks = count(1)
        self.models: list[Model] = []  # also those that are loading or leaving
        self.loaded: tuple[Model, ...] = ()  # the one that was acquired last is the first

    def acquire(
        self,
        options: ModelOptions,
        user: Job[Any],
        exactly: bool = False,
        keep_alive_s: float | None = None,
    ) -> Steps[Model]:
        """Load a model unless it is there, and keep it until the user is released.

        `exactly` loads it anew if its options differ, and connects anew to a server.
        `keep_alive_s` is for other programs. It can't send away a model that the user has loaded.
        """
        model = self._find(options.ref)
        is_stale = model and (model.backend if options.endpoint else model.options != options)
        if model and exactly and is_stale:
            self._retire(model)
            model = None
        if not model:
            self.models.append(model := Model(options))
            model.load = self._scheduler.submit(
                partial(self._load, model), doing=f"loading {options.model}"
            )
            if keep_alive_s is not None:
                model.keep_alive_s = keep_alive_s
                self._scheduler.submit(partial(self._close_when_expired, model), Priority.IDLE)
        if model.keep_alive_s is not None:
            model.keep_alive_s = keep_alive_s
        model.users.add(user)
        assert model.load
        yield Until(model.load.future.done)
        model.load.future.result()
        model.last_used = next(self._ticks)
        if keep_alive_s is None:
            model.last_acquired = model.last_used
        if keep_alive_s is None or model not in self.loaded:
            self._publish()
        return model

    def release(self, user: Job[Any]) -> None:
        for model in [each for each in self.models if user in each.users]:
            model.users.remove(user)
            model.idle_since = monotonic()
            if model.backend and model.backend.info != model.info:
                model.info = model.backend.info
                self._changed()
            elif not (model.backend or model.users) and model.load:  # no one waits for it now
                model.load.cancel()
                self._retire(model)

    def run(self, model: Model, work: Work[Result], job: Job[Result]) -> Steps[Result]:
        """Do work with a model. If that has been closed, the job is cancelled."""
        if not model.backend:
            raise Cancelled
        model.users.add(job)
        if job.priority is not Priority.IDLE:
            model.last_used = next(self._ticks)
        try:
            return (yield from work(model.backend, job))
        finally:
            self.release(job)

    def run_when_idle(self, ref: ModelRef, work: Work[Result], job: Job[Result]) -> Steps[Result]:
        """As `run`, but it neither loads nor keeps a model: it begins again when that is back."""
        while True:
            yield Until(partial(self.find_loaded, ref))
            yield Compute()
            try:
                if model := self.find_loaded(ref):
                    return (yield from self.run(model, work, job))
            except Evicted:
                continue

    def find_loaded(self, ref: ModelRef) -> Model | None:
        return next((each for each in self.loaded if each.is_named(ref)), None)

    def unload(self, is_meant: Callable[[Model], bool]) -> Steps[None]:
        """Close these models now. Whatever uses them, or waits for them, is cancelled."""
        meant = [*filter(is_meant, self.models)]
        for model in meant:
            for user in model.users:
                user.cancelled.set()
            self._retire(model)
        yield Until(lambda: not any(model in self.models for model in meant))

    def close_all(self) -> None:
        """Close what is left once the scheduler has stopped."""
        self.loaded = ()
        while self.models:
            model = self.models.pop()
            backend, model.backend = model.backend, None
            _close(backend)

    def _find(self, ref: ModelRef) -> Model | None:
        staying = (each for each in self.models if not each.is_leaving)
        return next((each for each in staying if each.is_named(ref)), None)

    def _load(self, model: Model, job: Job[None]) -> Steps[None]:
        given = model.options, model.report, job.cancelled
        try:
            if model.is_local:
                yield from in_thread(partial(self._opener.fetch, *given))
                yield from self._make_room(model)
            model.backend = yield from in_thread(partial(self._opener.open, *given))
        except Exception:
            self._retire(model)
            raise
        finally:
            model.is_opening = False
        model.info = model.backend.info
        model.has_loaded = True

    def _make_room(self, model: Model) -> Steps[None]:
        """Close the least recently used models until this one fits. Models open one at a time."""
        yield Until(lambda: not any(each.is_opening for each in self.models))
        model.is_opening = True
        if others := self._holding_memory():
            for each in (model, *others):
                if each.memory_share is None:
                    estimate = partial(self._opener.memory_share, each.options)
                    each.memory_share = yield from in_thread(estimate)
            others = sorted(self._holding_memory(), key=_eviction_order)
            while others and sum(each.memory_share or 0 for each in (model, *others)) > 1:
                self._retire(others.pop(0))
        if leaving := [*filter(_still_holds_memory, self.models)]:
            model.report(LoadProgress(f"Making room: waiting for {leaving[0].info.name} to close"))
        yield Until(lambda: not any(map(_still_holds_memory, self.models)))

    def _holding_memory(self) -> list[Model]:
        return [m for m in self.models if m.is_local and m.backend and not m.is_leaving]

    def _retire(self, model: Model) -> None:
        if not model.is_leaving:
            model.is_leaving = True
            for user in filter(_is_idle_job, model.users):
                user.interruption = Evicted()
            self._publish()
            self._scheduler.submit(partial(self._close_when_unused, model))

    def _close_when_expired(self, model: Model, job: Job[Any]) -> Steps[None]:
        yield Until(lambda: model.is_leaving or (not model.users and model.stay_s <= 0))
        self._retire(model)

    def _close_when_unused(self, model: Model, job: Job[Any]) -> Steps[None]:
        assert model.load
        load = model.load.future
        yield Until(lambda: load.done() and not model.users)
        if backend := model.backend:
            model.backend = None
            yield from in_thread(partial(_close, backend))
        self.models.remove(model)

    def _publish(self) -> None:
        ready = (each for each in self.models if each.backend and not each.is_leaving)
        self.loaded = tuple(sorted(ready, key=lambda each: -each.last_acquired))
        self._changed()


def _is_idle_job(user: Job[Any]) -> bool:
    return user.priority is Priority.IDLE


def _eviction_order(model: Model) -> tuple[bool, int]:
    """Put a model that is at work last, since the load would have to wait for it."""
    return not all(map(_is_idle_job, model.users)), model.last_used


def _still_holds_memory(model: Model) -> bool:
    return model.is_local and model.is_leaving and model.has_loaded


def _close(backend: Backend | None) -> None:
    try:
        if backend:
            backend.close()
    except Exception:  # after a fault on the GPU, even freeing its memory raises
        log.exception("Unloading failed")
