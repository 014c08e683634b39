"""Starts one of the app's own modules as a child process, from source or when installed."""

import os
import subprocess
import sys

from tokenglass.core.children import NO_CONSOLE


def start_module(
    module: str, flag: str, *arguments: str, pipes: bool = False
) -> "subprocess.Popen[bytes]":
    """Run `module` as a program. The installed app has no `-m`: its launcher looks for `flag`."""
    environment = dict(os.environ)
    command = [sys.executable, flag]
    if not getattr(sys, "frozen", False):
        command = [sys.executable, "-P", "-m", module]  # -P: import nothing from the user's folder
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    return subprocess.Popen(
        [*command, *arguments],
        stdin=subprocess.PIPE if pipes else subprocess.DEVNULL,
        stdout=subprocess.PIPE if pipes else subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=environment,
        creationflags=NO_CONSOLE,
        start_new_session=True,  # or Ctrl+C would look like a crash
    )
