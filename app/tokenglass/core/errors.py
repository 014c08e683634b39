"""Errors that are written for the user: one line with the cause and the remedy."""

OUT_OF_GPU_MEMORY = "its memory ran out"  # the cause in a GpuFailure that is no fault of the card's


class TokenglassError(Exception):
    """A problem the user can act on."""


class ModelError(TokenglassError):
    """A model can't be found, fetched, loaded or run."""


class GpuFailure(TokenglassError):
    """A GPU can't be used, or no longer. The message completes "because …"."""


class PromptError(TokenglassError):
    """A prompt was refused before the model saw it."""


class ContextError(PromptError):
    """A prompt is longer than the model's context."""


class ScanError(TokenglassError):
    """A PDF has pages, but no text."""


class ServerError(TokenglassError):
    """A remote server can't be reached, or didn't give a whole answer."""


class StoreError(TokenglassError):
    """Chats or preferences can't be read or written."""


class Cancelled(Exception):
    """Unwinds work that the user stopped."""


def first_line(error: BaseException) -> str:
    """Cut a library's error down to fit in one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(". ") if lines else type(error).__name__
