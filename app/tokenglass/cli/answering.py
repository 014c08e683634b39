"""Runs `ask`'s turn, and shows its progress, its tokens and its tool calls in the terminal."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, cast

from tokenglass.backends.host import ModelHost
from tokenglass.chat.tool_calls import readable_arguments
from tokenglass.chat.turn import Called, Calling, Continued, Reply, Tools, Turn, TurnEvent
from tokenglass.cli.calling import describe_result, user_approves
from tokenglass.cli.progress import StatusLine
from tokenglass.cli.terminal import as_text, say
from tokenglass.core.errors import Cancelled
from tokenglass.core.events import BeamStep, Failed, Finished, PrefillProgress, Progress, Token
from tokenglass.core.messages import ToolCall, documents_in, pictures_in
from tokenglass.core.requests import Request
from tokenglass.core.settings import ModelOptions
from tokenglass.core.sources import SourcedSentence, Written
from tokenglass.core.units import count_of

if TYPE_CHECKING:
    from tokenglass.backends.local import LocalBackend


class _Terminal:
    """Listens to a turn."""

    turn: Turn

    def __init__(self, status: StatusLine, echo: bool) -> None:
        self._status = status
        self._echo = echo
        self._tokens: list[Token] = []  # of the present reply
        self._announced: ToolCall | None = None
        self._is_writing = True
        self.failure: OSError | None = None  # of the output, such as a pipe that was closed

    def __call__(self, event: TurnEvent) -> None:
        try:
            self._show(event)
        except OSError as error:
            self.failure = error
            self.turn.cancel()

    def interrupt(self) -> None:
        """Let a reply end with its figures. At any other time, Ctrl+C does what it always does."""
        if not self._is_writing:
            raise KeyboardInterrupt
        self.turn.cancel()

    def _show(self, event: TurnEvent) -> None:
        status = self._status
        if isinstance(event, Progress):
            status.loading(event.progress)
        elif isinstance(event, PrefillProgress):
            status.show(f"Prefill… {event.stats.kv_tokens:,} of {event.stats.prompt_tokens:,}")
        elif isinstance(event, Token):
            status.clear()
            self._tokens.append(event)
            for text, stream in ((event.reasoning, sys.stderr), (event.text, sys.stdout)):
                if text and self._echo:
                    stream.write(as_text(text, stream))
                    stream.flush()
        elif isinstance(event, BeamStep) and not (self._echo and self._tokens):
            status.show(f"Searching… {count_of(event.stats.reply_tokens, 'token')}")
        elif isinstance(event, Finished | Failed):
            self._end_line()
        elif isinstance(event, Calling):
            self._show_call(event)
        elif isinstance(event, Called):
            say(describe_result(event.result), sys.stderr)
        elif isinstance(event, Continued):
            self._is_writing = True

    def _end_line(self) -> None:
        tokens, self._tokens = self._tokens, []
        self._is_writing = False
        only_calls = any(each.calls for each in tokens) and not any(each.text for each in tokens)
        if self._echo and tokens and not only_calls:
            print(flush=True)

    def _show_call(self, event: Calling) -> None:
        if event.call is not self._announced:
            self._announced = event.call
            self._status.clear()
            say(f"Tool call: {event.call.name} {readable_arguments(event.call)}", sys.stderr)
        if event.must_ask:
            self.turn.decide(user_approves(event.call.name))


def run_turn(
    host: ModelHost,
    options: ModelOptions,
    request: Request,
    tools: Tools,
    status: StatusLine,
    echo: bool,
) -> Reply:
    """Return the turn's last reply. With `echo`, replies are printed as they are written."""
    terminal = _Terminal(status, echo)
    turn = terminal.turn = Turn(host, options, request, tools, terminal)
    try:
        with _on_interrupt(terminal.interrupt):
            return turn.run()
    except Cancelled:
        raise KeyboardInterrupt from None
    finally:
        if terminal.failure:
            raise terminal.failure


def find_sources(host: ModelHost, reply: Reply, status: StatusLine) -> tuple[SourcedSentence, ...]:
    assert reply.given and reply.model
    messages = reply.request.messages
    written = Written(
        reply.prompt_ids,
        reply.token_ids,
        reply.message.text,
        documents_in(messages),
        reply.given.passages,
        next(each.text for each in reversed(messages) if each.role == "user"),
        pictures_in(messages),
    )
    job = host.submit(
        reply.model,
        lambda backend, job: cast("LocalBackend", backend).find_sources(written, job),
        status.follow,
    )
    try:
        return job.result()
    finally:
        status.clear()


@contextmanager
def _on_interrupt(handle: Callable[[], None]) -> Iterator[None]:
    previous = signal.signal(signal.SIGINT, lambda *_: handle())
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
