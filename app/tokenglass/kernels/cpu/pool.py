"""The threads that run programs."""

import ctypes
import sys
import threading
import weakref
from functools import cache
from queue import SimpleQueue

import numpy as np

from tokenglass.kernels.cpu.constants import BOARD_STRIDE, DONE, END, JOB_FIELDS, TABLE, TAKEN
from tokenglass.kernels.cpu.machine_code import load_kernels
from tokenglass.kernels.cpu.program import Array, Program


@cache
def _ways_to_wait() -> "ctypes.Array[ctypes.c_void_p]":
    """Return the system's functions that yield the core, and that sleep."""
    if sys.platform == "win32":
        both = [ctypes.windll.kernel32.SwitchToThread] * 2  # Sleep would take a millisecond or more
    else:
        # Unlike a yield, a sleep lets the core take over work that waits for another.
        both = [ctypes.CDLL(None).sched_yield, ctypes.CDLL(None).usleep]
    return (ctypes.c_void_p * 2)(*(ctypes.cast(each, ctypes.c_void_p) for each in both))


class Pool:
    """The calling thread works too. Helpers wait a moment for the next program, and then sleep."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._kernels = load_kernels()
        self._running = threading.Lock()  # a model may warm up while another one answers
        _ways_to_wait()  # before any helper, so that all get the one that is kept
        self._board = np.zeros(threads * BOARD_STRIDE, np.int64)
        self._board_address = self._board.ctypes.data
        self._jobs: dict[int, tuple[Array, Array]] = {}  # by address: those that a thread is at
        self._alarms: list[SimpleQueue[bool]] = [SimpleQueue() for _ in range(threads - 1)]
        for helper, alarm in enumerate(self._alarms, 1):
            given = self._board, helper, alarm, self._jobs
            threading.Thread(target=_help, args=given, name="kernels", daemon=True).start()
            weakref.finalize(self, alarm.put, False)

    def run(self, program: Program, start: int = 0, end: int | None = None) -> None:
        """Run the tasks from `start` to `end`; by default, all."""
        with self._running:
            self._run(program, start, end)

    def _run(self, program: Program, start: int, end: int | None) -> None:
        # New counters each time: a helper that comes too late finds its own job used up.
        job = np.zeros(JOB_FIELDS, np.int64)
        job[TABLE] = program.table.ctypes.data
        job[END] = program.tasks if end is None else end
        job[TAKEN] = job[DONE] = start
        in_use = self._board[::BOARD_STRIDE].tolist()
        for unused in self._jobs.keys() - in_use:
            del self._jobs[unused]
        address = job.ctypes.data
        self._jobs[address] = job, program.table
        for at, alarm in zip(in_use[1:], self._alarms, strict=True):
            if not at and alarm.empty():
                alarm.put(True)
        self._kernels.work(self._board_address, address, 0, ctypes.addressof(_ways_to_wait()))


def shared_pool(threads: int) -> Pool:
    """Return the pool of all loaded models that use this many threads."""
    return _shared.get(threads) or _shared.setdefault(threads, Pool(threads))


_shared: weakref.WeakValueDictionary[int, Pool] = weakref.WeakValueDictionary()


def _help(board: Array, helper: int, alarm: "SimpleQueue[bool]", kept_alive: object) -> None:
    while alarm.get():
        load_kernels().work(board.ctypes.data, 0, helper, ctypes.addressof(_ways_to_wait()))
