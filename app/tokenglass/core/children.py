"""Child processes that end with this one, even if it is killed."""

import os
import subprocess
import sys
from collections.abc import Callable, Mapping

NO_CONSOLE = getattr(subprocess, "CREATE_NO_WINDOW", 0)  # or Windows flashes one for a child
KILL_ON_JOB_CLOSE = 0x2000
EXTENDED_LIMITS = 9  # JobObjectExtendedLimitInformation
EXTENDED_LIMITS_WORDS = 36  # its size in 32-bit words, on 64-bit Windows
LIMIT_FLAGS_WORD = 4
SET_QUOTA_AND_TERMINATE = 0x0101


def outside_environment() -> Mapping[str, str]:
    """Return the environment without the installed app's own libraries, which suit no other."""
    environment = dict(os.environ)
    if getattr(sys, "frozen", False):
        environment["LD_LIBRARY_PATH"] = environment.pop("LD_LIBRARY_PATH_ORIG", "")
    return environment


if sys.platform == "win32":
    import ctypes

    def tie_to_this_process(pid: int) -> Callable[[], None]:
        """Put it in a job, which Windows ends when our handle closes. Return what closes it."""
        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.CreateJobObjectW.restype = kernel.OpenProcess.restype = ctypes.c_void_p
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        limits = (ctypes.c_uint32 * EXTENDED_LIMITS_WORDS)()
        limits[LIMIT_FLAGS_WORD] = KILL_ON_JOB_CLOSE
        kernel.SetInformationJobObject(job, EXTENDED_LIMITS, limits, ctypes.sizeof(limits))
        process = ctypes.c_void_p(kernel.OpenProcess(SET_QUOTA_AND_TERMINATE, False, pid))
        kernel.AssignProcessToJobObject(job, process)
        kernel.CloseHandle(process)
        return lambda: kernel.CloseHandle(job)

else:

    def tie_to_this_process(pid: int) -> Callable[[], None]:
        """Have a shell kill it when our end of a pipe closes. Return what calls the shell off."""
        watcher = subprocess.Popen(
            ["/bin/sh", "-c", 'read line; kill -9 "$0"', str(pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=outside_environment(),
            start_new_session=True,
        )

        def call_off() -> None:
            with watcher:
                watcher.kill()

        return call_off
