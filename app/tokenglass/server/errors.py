"""Refusals, in the shape of OpenAI, Anthropic or Ollama."""

from typing import Any

from starlette.responses import JSONResponse

from tokenglass.core.textfiles import well_formed

KINDS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
ANTHROPIC_KINDS = KINDS | {
    400: "invalid_request_error",
    404: "not_found_error",
    413: "request_too_large",
}
ANTHROPIC_PATH = "/v1/messages"
OLLAMA_PATH = "/api/"
RETRY_AFTER_S = "2"


class ApiError(Exception):
    def __init__(
        self, status: int, message: str, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        kind = KINDS.get(status, "server_error" if status >= 500 else "invalid_request_error")
        error = {"message": message, "type": kind, "param": param, "code": code}
        self.body: dict[str, Any] = {
            "error": {name: text and well_formed(text) for name, text in error.items()}
        }

    @property
    def anthropic_body(self) -> dict[str, Any]:
        error = self.body["error"]
        # Its clients look for these words, and then shorten the chat.
        lead = "The prompt is too long. " if error["code"] == "context_length_exceeded" else ""
        kind = ANTHROPIC_KINDS.get(self.status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": lead + error["message"]}}

    @property
    def ollama_body(self) -> dict[str, Any]:
        return {"error": self.body["error"]["message"]}

    def response(self, path: str = "") -> JSONResponse:
        headers = {"Retry-After": RETRY_AFTER_S} if self.status in (429, 503) else None
        body = self.anthropic_body if path.startswith(ANTHROPIC_PATH) else self.body
        body = self.ollama_body if path.startswith(OLLAMA_PATH) else body
        return JSONResponse(body, self.status, headers)


def interrupted() -> ApiError:
    message = "The call was dropped, the model was closed, or the server stopped."
    return ApiError(503, message, "interrupted")


def too_long(context: int, cause: str) -> ApiError:
    """Begin as OpenAI does: clients look for these words, and read the number."""
    message = f"This model's maximum context length is {context} tokens. {cause}"
    return ApiError(400, message, "context_length_exceeded")
