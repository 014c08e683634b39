"""The one way to reach a model, for the window, `ask` and `serve` alike."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cached_property, partial
from threading import Event as CancelFlag
from typing import TYPE_CHECKING, Any

from tokenglass.backends.jobs import Job
from tokenglass.backends.opening import Opener
from tokenglass.backends.pool import Model, ModelPool, Work
from tokenglass.backends.scheduler import Scheduler
from tokenglass.core.backend import Backend, Channel, EventCallback
from tokenglass.core.events import on_progress
from tokenglass.core.heavy_imports import importing
from tokenglass.core.keys import Keys
from tokenglass.core.requests import Request
from tokenglass.core.settings import ModelOptions, ModelRef
from tokenglass.core.steps import Compute, Priority, Result, Steps, Until
from tokenglass.runners.gpu.crashes import unmark_when_told_to_end

if TYPE_CHECKING:
    from tokenglass.documents.library import Library

PASS_GRACE_S = 10
LOAD_GRACE_S = 0.25  # an import or a download can't always be stopped


class ModelHost:
    """Joins the pool of models to the scheduler. One thread calls `run`; any may call the rest."""

    def __init__(self, opener: Opener | None = None) -> None:
        self.on_change: Callable[[], object] = bool  # called when `loaded` or an info changes
        self.is_unloading = False  # at the end of `run`
        self._scheduler = Scheduler()
        self._pool = ModelPool(self._scheduler, opener or Opener(Keys()), lambda: self.on_change())

    @cached_property
    def library(self) -> "Library":
        """The search index of documents."""
        with importing():
            from tokenglass.documents.library import Library
        return Library()

    @cached_property
    def temporary_library(self) -> "Library":
        """As `library`, but it writes nothing to disk."""
        return type(self.library)(in_memory=True, model=self.library.model)

    @property
    def loaded(self) -> tuple[Model, ...]:
        """The models that are ready, the one that was last loaded or given a turn first."""
        return self._pool.loaded

    @property
    def is_busy(self) -> bool:
        """Whether a model on this machine is loading or at work."""
        return any(model.users for model in self._pool.models.copy() if model.is_local)

    def load(self, options: ModelOptions, listener: EventCallback = bool) -> Job[Model]:
        """Load a model with exactly these options. Others leave if it needs their room."""

        def load(job: Job[Model]) -> Steps[Model]:
            try:
                return (yield from self._pool.acquire(options, job, exactly=True))
            finally:
                self._pool.release(job)

        return self._scheduler.submit(load, listener=listener, doing=f"loading {options.model}")

    @contextmanager
    def holding(self, options: ModelOptions, caller: Channel) -> Iterator[Model]:
        """Wait for a model, loading it if need be, and keep it from leaving during the block.

        Idle work keeps off the cores meanwhile, so the caller can search documents with them.
        """
        ready: Future[Model] = Future()
        released = threading.Event()

        def hold(job: Job[None]) -> Steps[None]:
            try:
                ready.set_result(model := (yield from self._pool.acquire(options, job)))
                yield Until(released.is_set, uses_cores=model.is_local)
            finally:
                self._pool.release(job)

        listener = on_progress(caller.report)
        job = self._scheduler.submit(hold, listener=listener, cancelled=caller.cancelled)
        try:
            job.join(ready)
            if not ready.done():
                job.result()
            yield ready.result()
        finally:
            released.set()
            self.wake()

    def call(
        self,
        options: ModelOptions,
        keep_alive_s: float,
        work: Work[Result],
        listener: EventCallback = bool,
    ) -> Job[Result]:
        """Do another program's work with a model, which is loaded first if need be."""

        def steps(job: Job[Result]) -> Steps[Result]:
            try:
                model = yield from self._pool.acquire(options, job, keep_alive_s=keep_alive_s)
                return (yield from self._pool.run(model, work, job))
            finally:
                self._pool.release(job)

        return self._scheduler.submit(
            steps, Priority.API, listener, doing=f"running {options.model}"
        )

    def unload(self, is_meant: Callable[[Model], bool]) -> Job[None]:
        """Close models, and cancel whatever uses them or waits for them."""
        return self._scheduler.submit(lambda _: self._pool.unload(is_meant))

    def reply(
        self,
        model: Model,
        request: Request,
        listener: EventCallback,
        cancelled: CancelFlag | None = None,
    ) -> Job[None]:
        """Answer a request, with the priority that it names."""

        def write(backend: Backend, channel: Channel) -> Steps[None]:
            return backend.reply(request, channel)

        work = partial(self._pool.run, model, write)
        doing = "writing the reply"
        return self._scheduler.submit(
            work, request.priority, listener, cancelled, request.id, doing
        )

    def submit(
        self,
        model: Model,
        work: Work[Result],
        listener: EventCallback = bool,
        cancelled: CancelFlag | None = None,
    ) -> Job[Result]:
        """Do other work with a model, which the user waits for."""
        with_model = partial(self._pool.run, model, work)
        return self._scheduler.submit(with_model, Priority.USER, listener, cancelled)

    def when_idle(
        self,
        model: ModelRef,
        work: Work[Result],
        listener: EventCallback = bool,
        cancelled: CancelFlag | None = None,
    ) -> Job[Result]:
        """Do work whenever the model is loaded and nothing else wants the cores."""
        with_model = partial(self._pool.run_when_idle, model, work)
        return self._scheduler.submit(with_model, Priority.IDLE, listener, cancelled)

    def call_with_all(self, work: Callable[[list[Backend]], object]) -> Job[Any]:
        """Do brief work with every open model, once none is saving its caches as it closes."""
        models = self._pool.models

        def steps(_: object) -> Steps[object]:
            yield Until(lambda: not any(each.is_leaving and not each.backend for each in models))
            return work([each.backend for each in models if each.backend])

        return self._scheduler.submit(steps)

    def wait_until_idle(self, cancelled: CancelFlag) -> None:
        """Return when idle work may use the cores. It is for work that needs no chat model."""

        def steps(_: object) -> Steps[None]:
            yield Compute()

        self._scheduler.submit(steps, Priority.IDLE, cancelled=cancelled).result()

    def wake(self) -> None:
        """Make the scheduler notice now that a caller has set its own cancel flag."""
        self._scheduler.wake()

    def close(self) -> None:
        """Cancel everything, and make `run` return."""
        self._scheduler.close()

    def run(self) -> None:
        """Do jobs until `close` is called, and then close the models."""
        self._scheduler.run()
        self.is_unloading = True
        self._pool.close_all()
        self.is_unloading = False

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run on a thread of its own during the block."""
        unmark_when_told_to_end()
        thread = threading.Thread(target=self.run, name="scheduler", daemon=True)
        thread.start()
        try:
            yield
        finally:
            grace_s = PASS_GRACE_S if self.loaded else LOAD_GRACE_S
            self.close()
            thread.join(grace_s)
            if self.is_unloading:
                thread.join()
