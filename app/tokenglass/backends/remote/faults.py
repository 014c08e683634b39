"""What went wrong with a server, in words for the user."""

import json
import re
import socket
import ssl
from collections.abc import Iterator
from typing import Any

import httpx2

from tokenglass.core.endpoints import EXAMPLE, WHERE_KEYS_GO, host_of
from tokenglass.core.errors import ServerError, first_line

LONGEST_QUOTE = 300
SHORTEST_KEY = 5  # hiding a shorter one would garble ordinary words
OVERFLOW = re.compile(
    r"context[ _](length|size|window)|maximum model length|prompt is too long", re.I
)


class Objection(ServerError):
    """The server found fault with the request. `said` is its whole answer."""

    def __init__(self, message: str, said: str) -> None:
        super().__init__(message)
        self.said = said


class Overflow(ServerError):
    """The chat is longer than the model's context."""


def refusal(response: httpx2.Response, content: bytes, url: str, key: str) -> ServerError:
    host = host_of(url)
    status = response.status_code
    try:
        answer = json.loads(content)
    except (ValueError, RecursionError):
        answer = "" if content.lstrip().startswith(b"<") else content.decode(errors="replace")
    said = _quote(answer, key)
    if status == 401:
        lack = "refused the key" if key else "needs a key"
        return ServerError(f"{host} {lack} (401).{WHERE_KEYS_GO}")
    if status == 429:
        wait = response.headers.get("retry-after", "")
        when = f"in {wait[:6]} s" if wait.isdecimal() else "later"
        return ServerError(f"{host} has too many requests (429). Try again {when}.{said}")
    if response.is_redirect:  # following it would send the chat where the user didn't choose
        place = response.headers.get("location", "")[:LONGEST_QUOTE]
        return ServerError(f"{host} redirects to {place!r}. If you trust that address, use it.")
    if OVERFLOW.search(str(answer)):
        return _overflow(host, said)
    if status in (400, 422):
        return Objection(f"{host} refused the request ({status}).{said}", _words(answer))
    if status == 404:
        return ServerError(
            f"{url} doesn't have that (404). Check the model, and the address, "
            f"which usually ends in /v1.{said}"
        )
    trouble = "failed, or isn't ready" if status >= 500 else "refused the request"
    return ServerError(f"{host} {trouble} ({status}).{said}")


def checked(answer: Any, host: str, key: str) -> Any:
    """Return a chunk of a stream, or raise if it reports an error."""
    if not (isinstance(answer, dict) and (answer.get("error") or answer.get("object") == "error")):
        return answer
    if OVERFLOW.search(str(answer)):
        raise _overflow(host, _quote(answer, key))
    raise Objection(f"{host} failed while it was writing.{_quote(answer, key)}", _words(answer))


def explained(error: Exception, url: str) -> ServerError:
    host = host_of(url)
    if isinstance(error, ServerError):
        return error
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
        return ServerError(_unreachable(error, host))
    if isinstance(error, httpx2.NetworkError | httpx2.RemoteProtocolError):
        return cut(host)
    if isinstance(error, json.JSONDecodeError | UnicodeDecodeError | RecursionError):
        return foreign(url)
    return ServerError(f"{host} can't be used: {first_line(error)}.")


def cut(host: str) -> ServerError:
    return ServerError(f"The connection to {host} was cut before its answer ended. Try again.")


def stalled(host: str, seconds: float) -> ServerError:
    return ServerError(f"{host} has stalled: it sent nothing for {seconds:g} s. Try again.")


def foreign(url: str) -> ServerError:
    return ServerError(
        f"{url} didn't answer as an OpenAI-compatible server does. "
        f"Check that the address is like {EXAMPLE}."
    )


def _overflow(host: str, said: str) -> Overflow:
    return Overflow(
        f"This chat is too long for the model's context on {host}. Shorten the message, "
        f"lower max tokens, or start a new chat.{said}"
    )


def _unreachable(error: Exception, host: str) -> str:
    for cause in _causes(error):
        if isinstance(cause, ConnectionRefusedError):
            return f"{host} refused the connection. Check the port, and that the server is running."
        if isinstance(cause, socket.gaierror):
            return f"The name in {host} can't be found. Check it, and your network."
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"The certificate of {host} isn't trusted: {cause.verify_message}."
        if isinstance(cause, ssl.SSLError):
            return f"{host} doesn't speak https. Check whether its address begins with http://."
    return f"{host} can't be reached. Check the address, and your network."


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None
        error = inner or error.__cause__ or error.__context__


def _words(answer: Any) -> str:
    """Find the message in a server's error. Servers nest it in different ways."""
    if isinstance(answer, list):
        return "; ".join(map(_words, answer[:10]))
    if not isinstance(answer, dict):
        return str(answer or "")
    if "loc" in answer:  # FastAPI's own kind
        return f"{answer['loc']}: {answer.get('msg')}"
    if isinstance(about := answer.get("metadata"), dict) and about.get("raw"):  # OpenRouter's
        return f"{answer.get('message')}: {about['raw']}"
    return _words(answer.get("error") or answer.get("message") or answer.get("detail"))


def _quote(answer: object, key: str) -> str:
    """Shorten a server's words and take the key out, since they are saved with the chat."""
    words = _words(answer).replace(key, "[key]") if len(key) >= SHORTEST_KEY else _words(answer)
    words = " ".join(words[:LONGEST_QUOTE].split())
    return f" It says: “{''.join(filter(str.isprintable, words))}”" if words else ""
