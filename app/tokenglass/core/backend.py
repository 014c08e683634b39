"""The interface between the app and whatever writes its replies."""

from collections.abc import Callable, Sequence
from queue import SimpleQueue
from threading import Event as CancelFlag
from typing import Protocol

from tokenglass.core.events import Event, LoadProgress, ModelInfo, Progress
from tokenglass.core.messages import Message
from tokenglass.core.requests import Request, new_id
from tokenglass.core.settings import Decoding
from tokenglass.core.steps import Steps
from tokenglass.core.tools import Tool

ProgressCallback = Callable[[LoadProgress], None]
EventCallback = Callable[[Event], object]


class Channel:
    """Connects work to its caller: events go out, and a cancel or new settings come in."""

    def __init__(
        self, listener: EventCallback = bool, cancelled: CancelFlag | None = None, id: str = ""
    ) -> None:
        self.id = id or new_id()
        self.cancelled = cancelled or CancelFlag()
        self._listener = listener
        self._adjustments: SimpleQueue[Decoding] = SimpleQueue()

    def tell(self, event: Event) -> None:
        self._listener(event)

    def report(self, progress: LoadProgress) -> None:
        self.tell(Progress(self.id, progress))

    def adjust(self, decoding: Decoding) -> None:
        """Change a local reply's settings from its next token on. Adjusted marks the place."""
        self._adjustments.put(decoding)

    def take_adjustment(self) -> Decoding | None:
        """Return the latest settings that have come in since the last call."""
        latest = None
        while not self._adjustments.empty():
            latest = self._adjustments.get()
        return latest


class Backend(Protocol):
    """A model that is open. Any thread may count its tokens."""

    info: ModelInfo  # replaced when a reply shows what a server can do, or that a GPU has failed
    prefill_tok_s: float | None  # as last measured, or an estimate; None for a server

    def reply(self, request: Request, channel: Channel) -> Steps[None]:
        """Write a reply, and tell its events. The last is Finished or Failed."""

    def count_tokens(self, text: str) -> int:
        """Count a text's tokens. A server's are estimated, here and in `count_prompt`."""

    def count_prompt(
        self, messages: Sequence[Message], thinking: bool, tools: Sequence[Tool] = ()
    ) -> int: ...

    def usable_context(self, cancel: CancelFlag) -> int:
        """Return the context, or a guess at a server's."""

    def close(self) -> None:
        """Give the model's memory back."""
