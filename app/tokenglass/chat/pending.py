"""A reply that is waiting or being written."""

from dataclasses import dataclass, replace
from typing import Any

from tokenglass.chat.turn import Began, Calling
from tokenglass.core.events import (
    Adjusted,
    BeamStep,
    DocumentsGiven,
    Event,
    Failed,
    Finished,
    LoadProgress,
    Progress,
    PromptChanged,
    PromptTokens,
    Token,
    joined,
)
from tokenglass.core.messages import make_parts
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding, ModelRef
from tokenglass.core.trace import Trace
from tokenglass.store.records import Chat, ChatMessage, GenerationInfo


@dataclass
class PendingReply:
    """Records events in a reply. It keeps its chat, so it goes on while another is on show."""

    chat: Chat
    message: ChatMessage
    generation: GenerationInfo
    trace: Trace
    request: Request
    question: ChatMessage | None  # None unless it was sent with this reply
    leaf_before: str | None  # what was on show, to go back to if the model refuses
    wanted: ModelRef | None = None  # the model to load for it
    is_trial: bool = False  # its model and settings are its own, and not the chat's
    # What the leading beam has beyond the message. Another may yet overtake it.
    lead_text: str = ""
    lead_reasoning: str = ""
    is_remote: bool = False
    is_calling: bool = False  # the model is writing a tool call
    reading: LoadProgress | None = None  # loading, or work on the documents, before the prompt
    open_call: Calling | None = None  # the tool call that runs, or that the user is asked about
    follows_calls: bool = False  # it reads the tool results of the reply before it

    @property
    def has_own_settings(self) -> bool:
        """Whether the sliders leave it alone."""
        return self.is_trial or bool(self.generation.rerun_of)

    @property
    def is_unsent(self) -> bool:
        """Whether no model has seen any of its turn."""
        return not (self.generation.model or self.follows_calls)

    def begin(self, began: Began) -> None:
        """Note the model that writes it, and the request as that model gets it."""
        model = began.model
        self.generation.model = model.name
        self.generation.model_ref = began.ref
        self.generation.device = model.device_label
        self.generation.weights = model.weights
        self.trace.vocabulary = model.vocabulary
        self.request = began.request
        self.is_remote = model.is_server
        self.reading = None

    def set_schema(self, schema: dict[str, Any] | None) -> None:
        self.request = replace(self.request, schema=schema)
        self.generation.schema = schema

    def begin_with_text(self, text: str, reasoning: str = "") -> None:
        self.request = replace(self.request, prefix_text=(text, reasoning))

    def record(self, event: Event) -> None:
        generation = self.generation
        trace = self.trace
        self.reading = event.progress if isinstance(event, Progress) else None
        if isinstance(event, Progress):
            return
        if isinstance(event, Token) and event.record:
            accepted_before = generation.stats.accepted_tokens if generation.stats else 0
            if event.stats.accepted_tokens > accepted_before:
                trace.drafted.append(len(trace.tokens))
        if isinstance(event, DocumentsGiven):
            generation.given = event.given
            self.message.parts = make_parts(self.message.text, self.message.reasoning, event.kept)
        elif isinstance(event, PromptTokens):
            trace.prompt_ids = event.token_ids
            trace.prompt_pieces = event.pieces
            trace.prefix = trace.prefix or event.prefix
        elif isinstance(event, Adjusted):
            self._note_settings(event.decoding)
        elif isinstance(event, Failed):
            generation.status = "failed"
            generation.error = event.message
        elif not isinstance(event, PromptChanged):
            generation.stats = event.stats or generation.stats
        if isinstance(event, Token):
            self._add(event)
            self.message.parts += event.calls
            self.is_calling = event.is_calling
            trace.tokens += [event.record] if event.record else []
        elif isinstance(event, BeamStep):
            trace.beams += event.nodes
            trace.endings = event.endings
            self.lead_text = event.text
            self.lead_reasoning = event.reasoning
        elif isinstance(event, Finished):
            generation.status = event.reason
        if generation.status != "writing":
            self.message.append(self.lead_text, self.lead_reasoning)
            self.lead_text = self.lead_reasoning = ""

    def _note_settings(self, decoding: Decoding) -> None:
        generation = self.generation
        written = generation.stats.reply_tokens if generation.stats else 0
        earlier = [entry for entry in generation.settings if entry[0] < written]
        generation.settings = [*earlier, (written, decoding)]

    def _add(self, token: Token) -> None:
        message = self.message
        text, reasoning = joined(message.text, message.reasoning, token)
        message.parts = make_parts(text, reasoning, message.other_parts)
        self.lead_text = self.lead_text[len(token.text) :]
        self.lead_reasoning = self.lead_reasoning[len(token.reasoning) :]
