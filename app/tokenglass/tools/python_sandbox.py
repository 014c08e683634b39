"""Runs a model's Python in Monty, an interpreter that can reach neither files nor the network."""

import asyncio
import sys
from datetime import datetime
from pathlib import Path
from typing import Any

from tokenglass.core.textfiles import well_formed
from tokenglass.tools.source import Asking, Output, ToolError, ToolSource, text_argument, text_tool

MOST_SECONDS = 5
MOST_BYTES = 256 * 2**20
MOST_PRINTED_BYTES = 2**20
RUN = text_tool(
    "run_python",
    "Run Python code to calculate, or to work with dates or text. Print the result. It can import "
    "math, decimal, statistics, datetime, re and json. It has no files or network.",
    "code",
)


class Python(ToolSource):
    name = "Python"

    def __init__(self) -> None:
        self.tools = [RUN]

    def asking(self, name: str) -> Asking:
        return "never"

    async def call(self, name: str, arguments: dict[str, Any]) -> Output:
        # Monty's own async pool can abort the app as it exits, so a thread waits instead.
        return Output(await asyncio.to_thread(run_python, text_argument(arguments, "code")))


def run_python(code: str) -> str:
    """Return what the code printed, and the value of its last line. Raise ToolError."""
    import pydantic_monty as monty

    printed = monty.CollectString(MOST_PRINTED_BYTES)
    try:
        with (
            monty.Monty(binary_path=_installed_program(), request_timeout=2 * MOST_SECONDS) as pool,
            pool.checkout(
                limits={"max_feed_duration_secs": MOST_SECONDS, "max_memory": MOST_BYTES},
                os_policy={"datetime": datetime.now().astimezone(), "sleep": "zero"},
            ) as session,
        ):
            value = session.feed_run(code, print_callback=printed)
        text = printed.output + ("" if value is None else str(value))
    except (monty.MontySyntaxError, monty.MontyRuntimeError) as error:
        raise ToolError(well_formed(printed.output + error.display())) from error
    except (monty.MontyError, OSError, ValueError, MemoryError, RecursionError) as error:
        raise ToolError(f"The code gave no result: {error}") from error
    return well_formed(text).rstrip() or "The code printed nothing. Print the result."


def _installed_program() -> Path | None:
    """Return the installer's copy of the interpreter. Elsewhere Monty finds its own."""
    folder = getattr(sys, "_MEIPASS", None)
    return next(Path(folder, "sandbox").iterdir()) if folder else None
