"""Runs the API on a thread of its own."""

import asyncio
import errno
import os
import socket
import threading

import uvicorn

from tokenglass.core.endpoints import is_loopback
from tokenglass.core.errors import TokenglassError, first_line
from tokenglass.core.settings import USUAL_PARALLEL
from tokenglass.server.access import Access
from tokenglass.server.calls import CallLog
from tokenglass.server.request_queue import RequestQueue
from tokenglass.server.routes import Routes
from tokenglass.server.served import ServedModels

GRACE_S = 1
MOST_CONNECTIONS = 512


class Listener:
    """The API's server. It takes its port at once, and calls wait there until `start`."""

    def __init__(
        self,
        models: ServedModels,
        access: Access,
        port: int,
        parallel: int = USUAL_PARALLEL,
        log: CallLog | None = None,
    ) -> None:
        self._access = access
        self._sockets = [_bind(access, port)]
        host = f"[{access.host}]" if ":" in access.host else access.host
        self.url = f"http://{host}:{self._sockets[0].getsockname()[1]}/v1"
        self._queue = RequestQueue(models.host, parallel)
        self._stopping = threading.Event()
        config = uvicorn.Config(
            access.guard(Routes(models, self._queue, log or CallLog()).app),
            loop="asyncio",
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            proxy_headers=False,
            limit_concurrency=MOST_CONNECTIONS,
            timeout_graceful_shutdown=GRACE_S,
        )
        config.load()
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), daemon=True)

    def also_take(self, port: int) -> None:
        """Listen on another port too. Call it before `start`."""
        self._sockets.append(_bind(self._access, port))

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Fail the unfinished calls, and return once the port is free."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(2 * GRACE_S)
        for each in self._sockets:
            each.close()

    async def _run(self) -> None:
        serving = asyncio.create_task(self._server.serve(self._sockets))
        while not (self._stopping.is_set() or serving.done()):
            await asyncio.sleep(0.1)
        self._queue.close()
        self._server.should_exit = True
        await serving


def _bind(access: Access, port: int) -> socket.socket:
    host = access.host
    if not (access.key or is_loopback(host)):
        raise TokenglassError(
            f"Other machines could reach {host}, so it needs a key. Give --api-key, "
            "or set TOKENGLASS_API_KEY."
        )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        server = socket.create_server((host, port), family=family)
        # Connections inherit it. Otherwise a reply's body waits 40 ms behind its headers.
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return server
    except (OSError, TypeError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        if number == errno.EADDRINUSE:
            raise TokenglassError(f"Port {port} is in use. Choose another.") from error
        cause = os.strerror(number) if number > 0 else first_line(error)
        raise TokenglassError(f"Nothing can listen on {host}, port {port}: {cause}.") from error
