from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import openai
import pytest

from tests.support.hosts import running
from tests.support.replies import open_backend
from tokenglass.server.access import Access
from tokenglass.server.listener import Listener
from tokenglass.server.served import ServedModels


@contextmanager
def serving(backend, info, parallel=4, **access):
    borrowed = SimpleNamespace(info=info, reply=backend.reply, close=lambda: None)
    for name in ("count_prompt", "count_tokens"):
        setattr(borrowed, name, getattr(backend, name, None))
    with running(borrowed) as (host, _):
        listener = Listener(ServedModels(host), Access(**access), 0, parallel)
        listener.start()
        try:
            with openai.OpenAI(base_url=listener.url, api_key="none", max_retries=0) as client:
                client.listener = listener
                yield client
        finally:
            listener.stop()


@pytest.fixture(scope="module")
def smol(smol_folder):
    return open_backend(smol_folder, context=1024)


@pytest.fixture(scope="module")
def client(smol):
    with serving(smol, smol.info) as connected:
        yield connected


@pytest.fixture
def serve(smol):
    """Another server, around anything that replies."""
    with ExitStack() as stack:
        yield lambda backend, **access: stack.enter_context(
            serving(backend, smol.info, 1, **access)
        )


@pytest.fixture
def as_anthropic():
    """Turn OpenAI's client into Anthropic's, for the same server."""
    import anthropic

    with ExitStack() as stack:
        yield lambda client, key="none": stack.enter_context(
            anthropic.Anthropic(
                base_url=client.listener.url.removesuffix("/v1"), api_key=key, max_retries=0
            )
        )
