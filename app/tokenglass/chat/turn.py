"""One turn of a chat: from the question, through documents, replies and tools, to the answer.

The window and `ask` both run it. It waits for the model, the user and the tools, so it needs a
thread that is neither the scheduler's nor the window's.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from queue import Empty, SimpleQueue
from threading import Event as CancelFlag
from threading import Lock
from typing import TYPE_CHECKING, Protocol, cast

from tokenglass.backends.host import ModelHost
from tokenglass.backends.jobs import WAKE_EVERY_S, Job
from tokenglass.backends.pool import Model, Work
from tokenglass.backends.side_requests import Overflow, write_exactly, write_note
from tokenglass.chat import tool_calls
from tokenglass.core.backend import Backend, Channel
from tokenglass.core.errors import Cancelled, PromptError, TokenglassError
from tokenglass.core.events import (
    Adjusted,
    DocumentsGiven,
    Event,
    Failed,
    Finished,
    ModelInfo,
    PromptTokens,
    Token,
    written,
)
from tokenglass.core.failures import explain_failure
from tokenglass.core.messages import (
    Document,
    Message,
    ToolCall,
    ToolResult,
    documents_in,
    make_parts,
    pictures_in,
    showing_pictures,
    without_pictures,
)
from tokenglass.core.pictures import refuse_unseen
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding, ModelOptions, ModelRef
from tokenglass.core.sources import Given
from tokenglass.core.steps import Steps

if TYPE_CHECKING:
    from tokenglass.backends.local import LocalBackend
    from tokenglass.documents.fitting import Fitted
    from tokenglass.documents.linked import LinkedFiles
    from tokenglass.tools.toolbox import Entry

SMALLEST_CONTEXT_TRIED = 512  # of a server's
LARGE_MODEL_BYTES = 2 * 10**9
SET_AT_THE_START = ("beams", "length_penalty", "cache")


@dataclass(frozen=True)
class Began:
    """The model is ready, and a reply to this request begins."""

    request_id: str
    request: Request
    model: ModelInfo
    ref: ModelRef


@dataclass(frozen=True)
class Calling:
    """A tool call runs now, or with `must_ask` waits for `Turn.decide`."""

    request_id: str
    call: ToolCall
    entry: "Entry"
    must_ask: bool
    preview: str = ""  # of the change that it would make


@dataclass(frozen=True)
class Called:
    request_id: str
    result: ToolResult


@dataclass(frozen=True)
class Continued:
    """Every call has its result, and the next events are those of a further reply."""

    request_id: str


TurnEvent = Event | Began | Calling | Called | Continued


class Tools(Protocol):
    def entries(self, channel: Channel) -> "Mapping[str, Entry]":
        """List the tools that the chat may use, once their servers have started."""

    def is_allowed(self, entry: "Entry") -> bool:
        """Tell whether the user lets its calls run unasked. No message can change that."""

    def run(self, entry: "Entry", call: ToolCall, cancel: CancelFlag) -> ToolResult: ...


@dataclass
class Reply:
    """What the model wrote in one round."""

    request: Request  # with the chat's documents whole, whatever the model was given
    ending: Finished | Failed
    model: Model | None = None
    tokens: list[Token] = field(default_factory=list)
    prompt_ids: tuple[int, ...] = ()  # only of a traced request
    given: Given | None = None
    kept: tuple[Document, ...] = ()  # the linked files that `given` names

    @property
    def message(self) -> Message:
        calls = [call for token in self.tokens for call in token.calls]
        return Message("assistant", make_parts(*written(self.tokens), [*self.kept, *calls]))

    @property
    def token_ids(self) -> list[int]:
        return [token.token_id for token in self.tokens if token.token_id is not None]

    @property
    def calls_tools(self) -> bool:
        return tool_calls.awaits_results(self.message, self.request.offer, self.ending)


class Turn:
    """Writes replies, and runs their tool calls, until one reply calls no tool.

    One thread calls `run`. Any thread may cancel it, adjust it, or decide on a call.
    Each reply ends in one Finished or Failed. All events carry the first request's id.
    """

    def __init__(
        self,
        host: ModelHost,
        options: ModelOptions,
        request: Request,
        tools: Tools,
        listener: Callable[[TurnEvent], object],
        may_drop_beams: bool = False,
        linked: "LinkedFiles | None" = None,
    ) -> None:
        """`may_drop_beams` uses one beam where a search is impossible, in place of a refusal."""
        self._host = host
        self._options = options
        self._request = request
        self._tools = tools
        self._tell = listener
        self._may_drop_beams = may_drop_beams
        self._linked = linked
        self._channel = Channel(listener, id=request.id)
        self._decisions: SimpleQueue[bool] = SimpleQueue()
        self._decoding = request.decoding  # as the user last set it
        self._writing: tuple[Job[None], Decoding] | None = None  # with the settings it began with
        self._adjusting = Lock()

    def run(self) -> Reply:
        """Return the last reply. Raise Cancelled if it is stopped during a tool call."""
        request = self._request
        while (reply := self._reply(request)).calls_tools:
            answered = self._run_calls(reply.request, reply.message)
            request = request.followed_by(answered, reply.given)
            self._tell(Continued(request.id))
        return reply

    def read_ahead(self, model: Model) -> None:
        """Have a local model read, as idle work, what `run` would give it. Don't call both."""
        host, cancelled = self._host, self._channel.cancelled
        host.wait_until_idle(cancelled)
        request = self._with_offer(self._request)
        if (backend := model.backend) and (self._linked or documents_in(request.messages)):
            context = backend.usable_context(cancelled)
            fitted = self._fit_documents(model, backend, request, context, may_write=False)
            request = replace(request, messages=fitted.messages)
        request = _showing_pictures(request, model.info)

        def read(backend: Backend, channel: Channel) -> Steps[None]:
            return cast("LocalBackend", backend).read_ahead(request, channel)

        host.when_idle(model.ref, read, self._tell, cancelled).result()

    def cancel(self) -> None:
        self._channel.cancelled.set()
        self._decisions.put(False)
        self._host.wake()

    def adjust(self, decoding: Decoding) -> None:
        """Change the settings of later replies, and those that the present one can still take."""
        with self._adjusting:
            self._decoding = decoding
            if self._writing:
                job, first = self._writing
                kept = {name: getattr(first, name) for name in SET_AT_THE_START}
                for_search = replace(first, max_tokens=decoding.max_tokens)
                job.adjust(for_search if first.beams > 1 else replace(decoding, **kept))

    def decide(self, may_run: bool) -> None:
        """Answer the last Calling event that had `must_ask`."""
        self._decisions.put(may_run)

    def _reply(self, request: Request) -> Reply:
        reply = Reply(request, Finished(request.id, "cancelled", None))
        doing = f"loading {self._options.model}"
        try:
            reply.request = request = self._with_offer(request)
            with self._host.holding(self._options, self._channel) as model:
                reply.model = model
                doing = "reading the files"
                if model.info.why_blind and request.may_leave_out_pictures:
                    messages = without_pictures(request.messages)
                    reply.request = request = replace(request, messages=messages)
                refuse_unseen(pictures_in(request.messages), model.info.why_blind)
                self._tell(Began(request.id, request, model.info, model.ref))
                if request.prompt or not (self._linked or documents_in(request.messages)):
                    self._generate(model, request, reply)
                else:
                    self._generate_with_documents(model, reply)
        except Cancelled:
            reply.ending = Finished(request.id, "cancelled", None)
        except PromptError as error:
            reply.ending = Failed.refusal(request.id, error)
        except Exception as error:
            reply.ending = Failed(request.id, explain_failure(error, doing), not reply.model)
        self._tell(reply.ending)
        return reply

    def _with_offer(self, request: Request) -> Request:
        offer = tool_calls.offer_for(request.messages, self._tools.entries(self._channel))
        return replace(request, offer=offer, decoding=self._decoding)

    def _generate_with_documents(self, model: Model, reply: Reply) -> None:
        """Give the model what fits of them. If a server finds that too long, try with less."""
        if not (backend := model.backend):
            raise Cancelled
        context = backend.usable_context(self._channel.cancelled)
        while True:
            sent = context
            try:
                fitted = self._fit_documents(model, backend, reply.request, context)
                messages, reply.given, reply.kept = fitted
                request = replace(reply.request, messages=messages)
                self._tell(DocumentsGiven(request.id, reply.given, reply.kept))
                self._generate(model, request, reply)
                ending = reply.ending
                has_written = len(reply.tokens) > bool(request.prefix_text[0])
                is_too_long = isinstance(ending, Failed) and ending.too_long and not has_written
                if not (is_too_long and model.info.estimates_tokens):
                    return
                assert isinstance(ending, Failed)
                sent = backend.count_prompt(request.messages, True, request.offer.tools)
                raise Overflow(ending.message)
            except Overflow:
                context = min(context, sent) * 2 // 3
                if context < SMALLEST_CONTEXT_TRIED or not model.info.estimates_tokens:
                    raise

    def _fit_documents(
        self, model: Model, backend: Backend, request: Request, context: int, may_write: bool = True
    ) -> "Fitted":
        """Fit the documents in. Without `may_write`, raise Cancelled if the model must help."""
        from tokenglass.documents.choosing import Reader
        from tokenglass.documents.fitting import fit_documents
        from tokenglass.documents.linked import Linked
        from tokenglass.text.prompt import refuse_oversized

        host, channel, decoding = self._host, self._channel, request.decoding
        spoken = tuple(Message.of(each.role, each.text) for each in request.messages)
        refuse_oversized(replace(request, messages=spoken), context)

        def write(work: Work[str]) -> str:
            if not may_write:
                raise Cancelled
            return host.submit(model, work, cancelled=channel.cancelled).result()

        def take_note(question: Message, limit: int) -> str:
            return write(partial(write_note, question, limit))

        def write_query(messages: Sequence[Message], limit: int, grammar: str) -> str:
            return write(partial(write_exactly, messages, limit, grammar))

        is_large = model.info.weight_bytes > LARGE_MODEL_BYTES
        count = partial(backend.count_prompt, thinking=decoding.thinking, tools=request.offer.tools)
        reader = Reader(
            context,
            backend.count_tokens,
            count,
            take_note,
            write_query,
            backend.prefill_tok_s,
            is_large,
        )
        library = host.temporary_library if request.temporary else host.library
        progress = channel.report, channel.cancelled
        linked = self._linked.refresh(*progress) if self._linked else Linked()
        return fit_documents(request, linked, reader, library, *progress)

    def _generate(self, model: Model, request: Request, reply: Reply) -> None:
        """Have the model write, and pass on every event but the last, which is kept in `reply`."""
        repeats = len(reply.tokens)  # a second try begins with the same given text

        def listen(event: Event) -> None:
            nonlocal repeats
            if isinstance(event, Finished | Failed):
                reply.ending = event
                return
            if isinstance(event, PromptTokens):
                reply.prompt_ids = event.token_ids
            elif isinstance(event, Token):
                if (repeats := repeats - 1) >= 0:
                    return
                reply.tokens.append(event)
            self._tell(event)

        request = _showing_pictures(request, model.info)
        with self._adjusting:
            request = replace(request, decoding=self._possible_decoding(request, model.info))
            self._tell(Adjusted(request.id, request.decoding))
            job = self._host.reply(model, request, listen, self._channel.cancelled)
            self._writing = job, request.decoding
        job.join()
        self._writing = None

    def _possible_decoding(self, request: Request, model: ModelInfo) -> Decoding:
        decoding = self._decoding
        if self._may_drop_beams and model.is_server:
            return replace(decoding, beams=1, cache=True)
        if self._may_drop_beams and (request.offer.tools or request.schema is not None):
            return replace(decoding, beams=1)
        return decoding

    def _run_calls(self, request: Request, message: Message) -> Message:
        """Return the message with a result for each of its calls."""
        approved = None  # the call that the user allowed, and for which server's tool
        while step := tool_calls.next_call(message, self._tools.entries(self._channel)):
            if self._channel.cancelled.is_set():
                raise Cancelled
            if isinstance(step, ToolResult):
                result = step
            elif self._may_run_unasked(step.entry) or approved == step.identity:
                self._tell(Calling(self._request.id, *step, must_ask=False))
                result = self._tools.run(step.entry, step.call, self._channel.cancelled)
                result = self._fitted(result, request, message)
            elif refusal := self._ask_user(step):
                result = refusal
            else:
                approved = step.identity
                continue  # the servers may have been changed while the user was being asked
            message = Message(message.role, (*message.parts, result))
            self._tell(Called(self._request.id, result))
        return message

    def _may_run_unasked(self, entry: "Entry") -> bool:
        is_allowed = entry.asking == "unless allowed" and self._tools.is_allowed(entry)
        return is_allowed or entry.asking == "never"

    def _fitted(self, result: ToolResult, request: Request, calling: Message) -> ToolResult:
        """Cut a result to its share of the context. It is kept even if the model is gone."""
        holding = self._host.holding(self._options, self._channel)
        with suppress(Cancelled, TokenglassError), holding as model:
            if backend := model.backend:
                count = backend.count_tokens
                context = backend.usable_context(self._channel.cancelled)
                room = tool_calls.result_room(request, calling, context, count)
                return tool_calls.fitted(result, room, count)
        return tool_calls.fitted(result, tool_calls.MOST_RESULT_CHARACTERS, len)

    def _ask_user(self, step: tool_calls.NextCall) -> ToolResult | None:
        """Return None if the call may run. One that plainly can't work is not asked about."""
        try:
            preview = step.entry.preview(step.call)
        except TokenglassError as error:
            return ToolResult(step.call.id, str(error), "failed")
        self._tell(Calling(self._request.id, *step, must_ask=True, preview=preview))
        is_approved = self._wait_for_decision()
        return None if is_approved else ToolResult(step.call.id, tool_calls.REFUSED, "refused")

    def _wait_for_decision(self) -> bool:
        while not self._channel.cancelled.is_set():
            with suppress(Empty):
                may_run = self._decisions.get(timeout=WAKE_EVERY_S)
                if not self._channel.cancelled.is_set():
                    return may_run
        raise Cancelled


def _showing_pictures(request: Request, model: ModelInfo) -> Request:
    """Give the pictures in tools' results to a local model that can see."""
    if model.why_blind or model.is_server:
        return request
    return replace(request, messages=showing_pictures(request.messages))
