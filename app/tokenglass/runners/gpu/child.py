"""Calls a function in a child process, where a driver can crash or hang without harm."""

import importlib
import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from threading import Event as CancelFlag
from time import monotonic
from typing import Any

from tokenglass.core.errors import Cancelled, GpuFailure, first_line
from tokenglass.core.own_processes import start_module

FLAG = "--gpu-child"  # the installed app's launcher looks for it
LOOK_EVERY_S = 0.05


def call_in_child(function: str, arguments: list[Any], timeout_s: float, cancel: CancelFlag) -> Any:
    """`function` is "module:name", and JSON must hold what it takes and gives.

    Raises GpuFailure with the function's error, or with how the child ended.
    """
    import tempfile  # late, since every start imports this module

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "call.json")  # not the child's output, to which drivers print
        file.write_text(json.dumps({"function": function, "arguments": arguments}))
        with start_module(__name__, FLAG, str(file)) as process:
            try:
                _wait(process, timeout_s, cancel)
            finally:
                process.kill()
        outcome = json.loads(file.read_text())
    if "result" not in outcome:
        crash = f"its driver crashed in a trial, with the status {process.returncode}"
        raise GpuFailure(outcome.get("error", crash))
    return outcome["result"]


def _wait(process: "subprocess.Popen[bytes]", timeout_s: float, cancel: CancelFlag) -> None:
    end = monotonic() + timeout_s
    while process.poll() is None:
        if cancel.is_set():
            raise Cancelled
        if monotonic() > end:
            raise GpuFailure(f"its driver gave no answer in {timeout_s:.0f} seconds")
        with suppress(subprocess.TimeoutExpired):
            process.wait(LOOK_EVERY_S)


def answer(path: str) -> None:
    """Make the call that this file describes, and write the outcome in its place."""
    call = json.loads(Path(path).read_text())
    module, _, name = call["function"].partition(":")
    try:
        outcome = {"result": getattr(importlib.import_module(module), name)(*call["arguments"])}
    except Exception as error:
        outcome = {"error": first_line(error)}
    Path(path).write_text(json.dumps(outcome))


if __name__ == "__main__":
    answer(sys.argv[1])
