"""Offer your models to other programs, through the APIs of OpenAI, Anthropic and Ollama."""

import argparse
import os
import signal
import sys
import time
from functools import partial

from tokenglass.backends.host import ModelHost
from tokenglass.backends.jobs import WAKE_EVERY_S
from tokenglass.backends.opening import Opener
from tokenglass.cli.options import add_model_options, own_model_options, whole_number
from tokenglass.cli.progress import StatusLine
from tokenglass.core.durations import seconds_in
from tokenglass.core.endpoints import checked_key
from tokenglass.core.keys import Keys
from tokenglass.core.paths import home_folder
from tokenglass.core.settings import (
    API_PORT,
    MOST_PARALLEL,
    USUAL_KEEP_ALIVE_S,
    USUAL_PARALLEL,
    ModelOptions,
)
from tokenglass.core.steps import at_once


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", metavar="H", help="any but loopback needs a key")
    add(
        "--port",
        type=whole_number(0, 65_535),
        default=API_PORT,
        metavar="P",
        help=f"0 takes any ({API_PORT})",
    )
    add("--api-key", metavar="K", help="clients must give it (TOKENGLASS_API_KEY)")
    add(
        "--allow-host",
        action="append",
        default=[],
        metavar="NAME",
        help="another name by which clients reach this machine; repeatable",
    )
    add(
        "--allow-origin",
        action="append",
        default=[],
        metavar="ORIGIN",
        help="let web pages of this origin call; repeatable (TOKENGLASS_ALLOW_ORIGINS)",
    )
    add(
        "--parallel",
        type=whole_number(1, MOST_PARALLEL),
        default=USUAL_PARALLEL,
        metavar="N",
        help=f"how many calls are answered at once ({USUAL_PARALLEL})",
    )
    add(
        "--keep-alive",
        type=_duration,
        default=USUAL_KEEP_ALIVE_S,
        metavar="T",
        help=f"how long an idle model stays loaded; -1 is for ever ({USUAL_KEEP_ALIVE_S // 60}m)",
    )
    add_model_options(parser)
    parser.set_defaults(run=run)


def _duration(text: str) -> float:
    try:
        return seconds_in(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def run(arguments: argparse.Namespace) -> int:
    from tokenglass.server.access import Access
    from tokenglass.server.listener import Listener
    from tokenglass.server.origins import allowed_origins
    from tokenglass.server.served import ServedModels
    from tokenglass.store.home import SETTINGS
    from tokenglass.store.preferences import stored_cache_limits

    options = own_model_options(arguments, "serve", "llama-server")
    host = ModelHost(Opener(Keys(), False, partial(stored_cache_limits, home_folder() / SETTINGS)))

    def options_for(name: str) -> ModelOptions:
        device = options.device if options.allows_gpu else "cpu"
        return ModelOptions(model=name, device=device, threads=options.threads)

    models = ServedModels(host, lambda: options, options_for, arguments.keep_alive)
    status = StatusLine()
    key = checked_key(arguments.api_key or os.environ.get("TOKENGLASS_API_KEY", ""))
    origins = allowed_origins(arguments.allow_origin)
    access = Access(arguments.host, key, tuple(arguments.allow_host), origins)
    listener = Listener(models, access, arguments.port, arguments.parallel)
    try:
        with host.running():
            model = host.call(
                options,
                arguments.keep_alive,
                lambda backend, _: at_once(lambda: backend.info),
                status.follow,
            ).result()
            status.clear()
            for note in model.notes:
                print(note, file=sys.stderr)
            signals: list[int] = []  # that have come
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda number, _: signals.append(number))
            listener.start()
            print(
                f"Serving {model.id}, and any other model on disk. Ctrl+C stops.", file=sys.stderr
            )
            print(listener.url, flush=True)
            while not signals:
                time.sleep(WAKE_EVERY_S)
    finally:
        status.clear()
        listener.stop()
    return 0
