"""A ModelHost around backends that the test has made."""

from contextlib import contextmanager
from types import SimpleNamespace

from tokenglass.backends.host import ModelHost
from tokenglass.core.settings import ModelOptions

NO_TOOLS = SimpleNamespace(entries=lambda channel: {})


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
def running(backend):
    """As `hosting`, but the host runs on a thread of its own."""
    host, model = hosting(backend)
    with host.running():
        yield host, model
