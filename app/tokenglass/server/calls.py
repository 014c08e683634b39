"""A record of the latest calls, for the window to show. It never reaches the disk."""

import time
from collections import deque
from dataclasses import dataclass, field

from tokenglass.core.events import PromptChanged, Stats

MOST_KEPT = 100


@dataclass(eq=False)
class CallRecord:
    """The server's thread fills it in as the call goes on. Any thread may read it."""

    client: str  # its User-Agent
    route: str
    began: float = field(default_factory=time.time)
    model: str = ""
    doing: str = "Waiting"  # empty once it has ended
    stats: Stats | None = None
    change: PromptChanged | None = None
    error: str = ""


class CallLog:
    def __init__(self) -> None:
        self._records: deque[CallRecord] = deque(maxlen=MOST_KEPT)

    def begin(self, client: str, route: str) -> CallRecord:
        self._records.appendleft(record := CallRecord(client[:200], route[:200]))
        return record

    def latest(self) -> list[CallRecord]:
        """List the calls, the newest first."""
        return list(self._records.copy())

    def clear(self) -> None:
        self._records.clear()
