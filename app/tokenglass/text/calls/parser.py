"""Takes tool calls out of an answer while it streams."""

import re
import secrets

from tokenglass.core.messages import ToolCall
from tokenglass.core.tools import ToolOffer, as_json
from tokenglass.text.calls.base import CallFormat
from tokenglass.text.streaming import MarkerScanner


class CallParser:
    """What turns out to be no call is given back as text, so that nothing is lost."""

    def __init__(self, calls: CallFormat, offer: ToolOffer) -> None:
        self._format = calls
        self._offer = offer
        self._tools = {tool.name: tool for tool in offer.tools}
        self._openers = [*filter(None, (calls.opener, *calls.other_openers, calls.bare_opening))]
        self._ending = re.compile("|".join(map(re.escape, calls.endings)))
        self._scanner = MarkerScanner(self._openers)
        self._may_be_bare = calls.may_be_bare
        self._opener = ""  # of the call being written; empty if it is bare
        self._body: str | None = None
        self._tried = 0  # of the body's characters
        self._lead: str | None = ""  # white space, or the last call's closer, until text comes
        self._found: list[ToolCall] = []
        self._count = 0

    @property
    def is_in_call(self) -> bool:
        return self._body is not None

    @property
    def has_ended(self) -> bool:
        """Whether the reply has made the one call that it may."""
        return bool(self._count) and not self._offer.parallel

    def take(self) -> tuple[ToolCall, ...]:
        found = tuple(self._found)
        self._found = []
        return found

    def push(self, text: str) -> str:
        shown = ""
        while text and not self.has_ended:
            if self._body is not None:
                text = self._read(self._body + text)
            elif self._lead is not None:
                text = self._begin(self._lead + text)
            else:
                before = self._scanner.held + text
                shown += (fresh := self._scanner.push(text))
                text = ""
                if self._scanner.found:
                    text = self._scanner.held
                    self._open(before[len(fresh) : len(before) - len(text)])
        return shown

    def flush(self) -> str:
        if self._body is not None:
            return self._opener + self._body
        return "" if self.has_ended else self._scanner.held

    def _begin(self, text: str) -> str:
        """Look at the start of the answer, or at what follows a call."""
        rest = text.lstrip()
        closer = self._format.closer if self._count else ""
        if closer and rest.startswith(closer):
            self._lead = ""
            return rest.removeprefix(closer)
        if closer.startswith(rest):
            self._lead = text
            return ""
        self._lead = None
        if self._may_be_bare and rest[0] in "{[" and not rest.startswith(tuple(self._openers)):
            self._open("")
        return rest if self._count or rest.startswith(tuple(self._openers)) else text

    def _open(self, opener: str) -> None:
        self._scanner = MarkerScanner(self._openers)
        self._opener = opener
        self._body = ""
        self._tried = 0

    def _read(self, body: str) -> str:
        """Return what is left after a whole call, or after what can't be one."""
        self._body = body
        start = "".join(body[:200].split())[:12].lstrip("[")
        if not self._opener and not any(
            key.startswith(start[: len(key)]) for key in ('{"name"', '{"type"', '{"arguments"')
        ):
            self._body = None
            return body
        for ending in self._ending.finditer(body, self._tried):
            self._tried = ending.end()
            start = self._opener if self._opener == self._format.bare_opening else ""
            try:
                calls = self._format.read(start + body[: ending.end()], self._tools)
            except ValueError:
                continue
            self._body = None
            if not self._opener and any(call.name not in self._tools for call in calls):
                return body  # JSON that only looks like a call
            for name, arguments in calls if self._offer.parallel else calls[:1]:
                self._found.append(ToolCall(new_call_id(), name, as_json(arguments)))
                self._count += 1
            self._lead = ""
            return body[ending.end() :]
        return ""


def new_call_id() -> str:
    return f"call_{secrets.token_hex(12)}"
