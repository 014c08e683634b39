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


class NoText(TokenglassError):
    """A PDF or a picture has no text, even by OCR."""


class EncodingInDoubt(TokenglassError):
    """A text's bytes could mean different characters."""

    def __init__(self, name: str, samples: dict[str, str]) -> None:
        super().__init__(name, samples)
        self.name = name
        self.samples = samples  # one of its lines, by the encodings that are likely

    @property
    def cause(self) -> str:
        shown = "; ".join(f"“{line}” in {name}" for name, line in [*self.samples.items()][:3])
        return f"The encoding of {self.name} is in doubt: a line reads {shown}."

    def __str__(self) -> str:
        return f"{self.cause} Save it as UTF-8, and try again."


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
