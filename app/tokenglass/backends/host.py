"""Owns the model and the loop that runs it, for the window, `ask` and `serve` alike."""

import logging
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from queue import Empty, SimpleQueue
from threading import Event as CancelFlag
from typing import TYPE_CHECKING, TypeVar, cast

from tokenglass.backends.keys import Keys
from tokenglass.backends.opening import open_backend
from tokenglass.backends.rotation import Rotation, Work
from tokenglass.core.backend import Backend, EventCallback, ProgressCallback
from tokenglass.core.errors import Cancelled
from tokenglass.core.events import (
    Adjusted,
    Event,
    Failed,
    Finished,
    GaveWay,
    ModelInfo,
    ReadingDocuments,
)
from tokenglass.core.heavy_imports import importing
from tokenglass.core.messages import documents_in
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding, ModelOptions

if TYPE_CHECKING:
    from tokenglass.backends.local import LocalBackend
    from tokenglass.documents.library import Library

log = logging.getLogger(__name__)

WAKE_EVERY_S = 0.2  # on Windows, a wait with no timeout can't be interrupted by Ctrl+C

Result = TypeVar("Result")
Model = TypeVar("Model")
Opener = Callable[[ModelOptions, ProgressCallback, CancelFlag], Backend]


@dataclass
class _Reply:
    """How other threads reach a request that is waiting or running."""

    is_shared: bool
    cancel: CancelFlag = field(default_factory=CancelFlag)
    adjustments: SimpleQueue[Decoding] = field(default_factory=SimpleQueue)

    def latest_adjustment(self) -> Decoding | None:
        latest = None
        while not self.adjustments.empty():
            latest = self.adjustments.get()
        return latest


class ModelHost:
    """One thread runs the jobs, in order. Any thread, or a signal handler, may add or cancel one.

    A shared request is no job: it begins at once, and takes turns with whatever else goes on.
    Callbacks are called on the thread that runs the jobs. A job's result or error is in its
    future; a cancelled load's error is Cancelled.
    """

    def __init__(self, opener: Opener | None = None) -> None:
        self._open = opener or partial(open_backend, Keys())
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._backend: Backend | None = None
        self._loading = CancelFlag()
        self._replies: dict[str, _Reply] = {}  # by request id
        self.served: ModelInfo | None = None  # the local model that is open, and not about to close
        self._rotation = Rotation()
        self._joining: SimpleQueue[Callable[[], None]] = SimpleQueue()  # shared requests
        self._own_reply: Future[ModelInfo | None] | None = None  # the next job waits for it
        self.is_unloading = False
        self._giving_way: set[CancelFlag] = set()

    @cached_property
    def library(self) -> "Library":
        """The search index of documents. Other threads may fill it meanwhile."""
        with importing():
            from tokenglass.documents.library import Library
        return Library()

    @cached_property
    def temporary_library(self) -> "Library":
        """As `library`, but it writes nothing to disk."""
        return type(self.library)(in_memory=True)

    @property
    def is_busy(self) -> bool:
        return bool(self._replies or self._giving_way)

    def load(self, options: ModelOptions, report: ProgressCallback) -> Future[ModelInfo]:
        """Replace the model. Replies and a load that are waiting or running are cancelled."""
        self._cancel_all()
        self._loading = CancelFlag()
        return self.call(partial(self._load, options, report, self._loading))

    def unload(self) -> Future[None]:
        """Close the model, and cancel as `load` does."""
        self._cancel_all()
        return self.call(self._unload)

    def submit(
        self, request: Request, tell: EventCallback, only_on: ModelInfo | None = None
    ) -> Future[ModelInfo | None]:
        """Answer a request. The future gives the model's info, which a server's reply can revise.

        If `only_on` is no longer the model that is served, the request ends as cancelled.
        """
        reply = self._replies[request.id] = _Reply(request.shared)
        self._make_way()
        future: Future[ModelInfo | None] = Future()

        def begin() -> None:
            self._rotation.add(self._answer(request, reply, tell, only_on), future)
            if not request.shared:
                self._own_reply = future

        if request.shared:
            self._joining.put(begin)
            self._jobs.put(lambda: None)  # wakes the thread
        else:
            self._jobs.put(begin)
        return future

    def cancel(self, request_id: str) -> None:
        if reply := self._replies.get(request_id):
            reply.cancel.set()

    def adjust(self, request_id: str, decoding: Decoding) -> None:
        """Change a reply's settings from its next token on. An Adjusted event marks the place."""
        if reply := self._replies.get(request_id):
            reply.adjustments.put(decoding)

    def call(self, work: Callable[[], Result]) -> Future[Result]:
        """Do other work between two jobs."""
        future: Future[Result] = Future()

        def job() -> None:
            try:
                result = work()
            except Exception as error:  # the loop must outlive a fault in one job
                traceback.clear_frames(error.__traceback__)  # they may hold half a model
                future.set_exception(error)
            else:
                future.set_result(result)

        self._jobs.put(job)
        return future

    def call_local(self, work: "Callable[[LocalBackend], Result]") -> Future[Result]:
        """Do work with the model. It ends in Cancelled unless a local one is open by then."""

        def with_backend() -> Result:
            if self._backend is None or self._backend.info.is_server:
                raise Cancelled
            return work(cast("LocalBackend", self._backend))

        return self.call(with_backend)

    def call_when_idle(
        self, work: "Callable[[LocalBackend], Result]", cancel: CancelFlag
    ) -> Future[Result]:
        """As `call_local`, but any reply or load sets `cancel`, and so never waits for the work."""

        return self._give_way(cancel, self.call_local, work)

    def write_when_idle(
        self, model: ModelInfo, work: Callable[[Backend], Result], cancel: CancelFlag
    ) -> Future[Result]:
        """As `call_when_idle`, for this model alone, which may be a server's."""

        def call_with_model(job: Callable[[Backend], Result]) -> Future[Result]:
            return self.call(lambda: job(self._backend_of(model)))

        return self._give_way(cancel, call_with_model, work)

    def close(self) -> None:
        """Cancel everything, and make `run` return."""
        self._cancel_all()
        self._jobs.put(None)

    def run(self) -> None:
        """Do jobs until `close` is called, and then unload the model."""
        while self._run_next():
            pass
        self._unload()

    def wait_for(self, future: Future[Result]) -> Result:
        """Do jobs on this thread until this one is done, and return its result or raise."""
        while not future.done() and self._run_next():
            pass
        return future.result(timeout=0)

    def _run_next(self) -> bool:
        while not self._joining.empty():
            self._joining.get()()
        if self._rotation:
            self._rotation.advance()
            if self._jobs.empty() or (self._own_reply and not self._own_reply.done()):
                return True
        with suppress(Empty):
            if (job := self._jobs.get(timeout=WAKE_EVERY_S)) is None:
                return False
            job()
        return True

    def _backend_of(self, model: ModelInfo) -> Backend:
        backend = self._backend
        if backend and (backend.info.id, backend.info.endpoint) == (model.id, model.endpoint):
            return backend
        raise Cancelled

    def _give_way(
        self,
        cancel: CancelFlag,
        call: Callable[[Callable[[Model], Result]], Future[Result]],
        work: Callable[[Model], Result],
    ) -> Future[Result]:
        def unless_needed(backend: Model) -> Result:
            if cancel.is_set() or self._replies:
                raise Cancelled
            return work(backend)

        self._giving_way.add(cancel)
        future = call(unless_needed)
        future.add_done_callback(lambda _: self._giving_way.discard(cancel))
        return future

    def _make_way(self) -> None:
        for cancel in list(self._giving_way):
            cancel.set()

    def _cancel_all(self) -> None:
        self._make_way()
        self._loading.set()
        self.served = None
        for reply in list(self._replies.values()):
            reply.cancel.set()

    def _load(
        self, options: ModelOptions, report: ProgressCallback, cancel: CancelFlag
    ) -> ModelInfo:
        self._unload()
        if cancel.is_set():
            raise Cancelled
        self._backend = self._open(options, report, cancel)
        info = self._backend.info
        self.served = None if info.is_server else info
        if cancel.is_set():
            self.served = None
            raise Cancelled
        return info

    def _answer(
        self, request: Request, reply: _Reply, tell: EventCallback, only_on: ModelInfo | None
    ) -> Work:
        backend = self._backend
        report_to = getattr(None if request.shared else backend, "report_to", lambda report: None)
        try:
            if backend is None or (only_on and only_on is not self.served):
                tell(Finished(request.id, "cancelled", None))
                return None
            if decoding := reply.latest_adjustment():
                request = replace(request, decoding=decoding)
                tell(Adjusted(request.id, decoding))
            report_to(lambda progress: tell(ReadingDocuments(request.id, progress)))
            for event in self._stream(backend, request, reply.cancel, tell):
                if isinstance(event, GaveWay):
                    yield True
                    continue
                tell(event)
                has_ended = isinstance(event, Finished | Failed)
                if not has_ended and (decoding := reply.latest_adjustment()):
                    backend.adjust(decoding)
                    tell(Adjusted(request.id, decoding))
                if not has_ended:
                    yield False
            return backend.info
        finally:
            report_to(lambda progress: None)
            self._replies.pop(request.id, None)

    def _stream(
        self, backend: Backend, request: Request, cancel: CancelFlag, tell: EventCallback
    ) -> Iterator[Event]:
        if request.prompt or not documents_in(request.messages):
            return backend.stream(request, cancel)
        library = self.temporary_library if request.temporary else self.library
        from tokenglass.backends.with_documents import stream_with_documents

        return stream_with_documents(backend, library, request, cancel, tell)

    def _unload(self) -> None:
        self.served = None
        for reply in list(self._replies.values()):
            if reply.is_shared:
                reply.cancel.set()
        while self._rotation:
            self._rotation.advance()
        backend = self._backend
        self._backend = None
        self.is_unloading = True
        try:
            if backend:
                backend.close()
        except Exception:  # after a fault on the GPU, even freeing its memory raises
            log.exception("Unloading failed")
        self.is_unloading = False
