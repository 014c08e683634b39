"""Ollama cuts a long chat to its context without saying so. This finds out what it will cut."""

from collections.abc import Callable, Sequence
from contextlib import closing
from threading import Event as CancelFlag
from typing import Any, NamedTuple

from tokenglass.backends.remote import faults
from tokenglass.backends.remote.connection import Connection
from tokenglass.core.errors import ServerError
from tokenglass.core.messages import Message, alternating
from tokenglass.core.openai_messages import to_openai

IGNORED = {"top_k", "min_p", "repetition_penalty", "repeat_penalty"}
LOOK_S = 5
LOAD_S = 300
SMALLEST_CONTEXT = 256  # assumed until the model is loaded
USUAL_CONTEXT = 4096  # its default on most machines
TEMPLATE_TOKENS_PER_TURN = 32


class Fit(NamedTuple):
    context: int  # 0 if it isn't told
    left_out_turns: int = 0


class Ollama:
    """Calls Ollama's own routes, beside /v1. A proxy or an old version may lack any of them."""

    def __init__(self, endpoint: str, key: Callable[[], str], model: str) -> None:
        self._connection = Connection(endpoint.removesuffix("/v1"), key)
        self._model = model
        self.is_in_cloud = model.endswith((":cloud", "-cloud"))

    def is_there(self, entry: dict[str, Any], cancel: CancelFlag) -> bool:
        """Tell whether the server is Ollama. `entry` is the model's, in /v1/models."""
        if ":" not in self._model:  # Ollama's names all have a tag
            return False
        version = self._call("api/version", None, cancel).get("version")
        return isinstance(version, str) or entry.get("owned_by") == "library"

    def fit(self, messages: Sequence[Message], cancel: CancelFlag) -> Fit:
        """Count the oldest turns that it will leave out. Raise Overflow if it would cut more."""
        if self.is_in_cloud:  # calls are metered
            return Fit(0)
        context = self.context(cancel)
        if _surely_fits(messages, context):
            return Fit(context)
        # This loads the model, as the reply would, and returns the prompt without reading it.
        answer = self._chat(messages, cancel, _debug_render_only=True)
        context = context or self.context(cancel)
        debug_info = answer.get("_debug_info")
        prompt = debug_info.get("rendered_template") if isinstance(debug_info, dict) else None
        system = [message for message in messages if message.role == "system"]
        turns = [message for message in messages if message.role != "system"]
        found = _count_kept(turns, prompt) if isinstance(prompt, str) else 0
        kept = turns[-found:] if found else turns
        # It keeps the last turn even if that is too long, and then cuts its tokens.
        if found <= 1 and not _surely_fits([*system, *kept], context):
            self._chat([*system, *kept], cancel, truncate=False)
        return Fit(context, len(turns) - len(kept))

    def context(self, cancel: CancelFlag) -> int:
        """Return the context that the model is loaded with, or 0."""
        loaded = self._call("api/ps", None, cancel).get("models")
        for entry in loaded if isinstance(loaded, list) else ():
            if isinstance(entry, dict) and entry.get("name") == self._model:
                context = entry.get("context_length")
                return context if isinstance(context, int) and 0 < context < 2**31 else 0
        return 0

    def _chat(
        self, messages: Sequence[Message], cancel: CancelFlag, **options: bool
    ) -> dict[str, Any]:
        body = {
            "model": self._model,
            "messages": to_openai(alternating(messages)),
            "stream": False,
            "options": {"num_predict": 1},
            **options,
        }
        return self._call("api/chat", body, cancel)

    def _call(self, route: str, body: object, cancel: CancelFlag) -> dict[str, Any]:
        """Return the answer, or nothing. A fault that matters will recur in the reply's call."""
        patience_s = LOOK_S if body is None else LOAD_S
        try:
            with closing(self._connection.call(route, body, cancel, lambda: patience_s)) as answers:
                answer = next(answers, None)
        except faults.Overflow:
            raise
        except ServerError:
            return {}
        return answer if isinstance(answer, dict) else {}


def _surely_fits(messages: Sequence[Message], context: int) -> bool:
    """Tell whether they would fit even at a token a byte."""
    sizes = (len(each.prompt_text.encode()) + TEMPLATE_TOKENS_PER_TURN for each in messages)
    return sum(sizes) < (context or SMALLEST_CONTEXT)


def _count_kept(turns: Sequence[Message], prompt: str) -> int:
    """Count the newest turns that are in the prompt. A template may rewrite the assistant's."""
    kept = 0
    end = len(prompt)
    for count, turn in enumerate(reversed(turns), 1):
        start = prompt.rfind(turn.prompt_text.strip(), 0, end)
        if start >= 0:
            kept = count
            end = start
        elif turn.role == "user":
            break
    return kept
