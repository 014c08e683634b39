"""The steps that a job is made of.

A job is a generator. It yields a step whenever it needs the cores or must wait, and the scheduler
resumes it with that step's result. Between two steps it runs on the scheduler's thread, so it may
touch a model's caches without a lock, and it must be brief.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from enum import IntEnum
from threading import Event as CancelFlag
from typing import Any, TypeVar, cast

Result = TypeVar("Result")


class Priority(IntEnum):
    IDLE = 0  # titles, sources and other work that no one is watching
    API = 1  # another program's call
    USER = 2  # a reply, or anything else that the user waits for


class Step:
    """Something that a job asks of the scheduler."""


class Compute(Step):
    """Asks for a turn on the cores. A forward pass is one; a bare one only lets others go first."""


@dataclass(frozen=True)
class InThread(Step):
    """Runs slow work on a thread of its own, while the other jobs go on."""

    work: Callable[[], object]
    uses_cores: bool = False  # then idle jobs keep off them meanwhile


@dataclass(frozen=True)
class Until(Step):
    """Waits for something that another job will do. It is looked at after every step of any job."""

    condition: Callable[[], object]
    uses_cores: bool = False  # whether what it waits for does


class StopWhen(CancelFlag):
    """A flag that is set whenever its condition holds. Runners look at it between layers."""

    def __init__(self, condition: Callable[[], bool]) -> None:
        super().__init__()
        self._condition = condition

    def is_set(self) -> bool:
        return self._condition()


Steps = Generator[Step, Any, Result]


def in_thread(work: Callable[[], Result]) -> Steps[Result]:
    return cast(Result, (yield InThread(work)))


def at_once(work: Callable[[], Result]) -> Steps[Result]:
    """Make a job of brief work, which needs no step."""
    yield from ()
    return work()
