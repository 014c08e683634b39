"""A ModelHost around backends that the test has made."""

from contextlib import contextmanager
from types import SimpleNamespace

from tokenglass.backends.host import ModelHost
from tokenglass.backends.opening import Opener
from tokenglass.core.settings import ModelOptions

NO_TOOLS = SimpleNamespace(entries=lambda channel: {})


class RoomForTwo(Opener):
    def memory_share(self, options):
        return 0.4


def opener_of(open_backend, memory_share=lambda options: 0.1):
    return SimpleNamespace(fetch=lambda *_: None, memory_share=memory_share, open=open_backend)


def finish(host, *jobs):
    """Run the scheduler on this thread until these jobs have ended. Return the last's result."""
    while not all(job.future.done() for job in jobs):
        host._scheduler.run_once()
    return jobs[-1].future.result()


def hosting(backend):
    """Return a host that `finish` runs, and its model."""
    host = ModelHost(opener_of(lambda *_: backend))
    return host, finish(host, host.load(ModelOptions(model=backend.info.id)))


@contextmanager
def listening(opener=None, **served):
    """Serve the models on disk, with none loaded at first. The listener has the host and log."""
    from tokenglass.server.access import Access
    from tokenglass.server.calls import CallLog
    from tokenglass.server.listener import Listener
    from tokenglass.server.served import ServedModels

    host, log = ModelHost(opener), CallLog()
    listener = Listener(ServedModels(host, **served), Access(), 0, log=log)
    listener.host, listener.log, listener.address = host, log, listener.url.removesuffix("/v1")
    with host.running():
        listener.start()
        try:
            yield listener
        finally:
            listener.stop()


@contextmanager
def running(backend):
    """As `hosting`, but the host runs on a thread of its own."""
    host, model = hosting(backend)
    with host.running():
        yield host, model
