"""Embeddings from a small model of their own, in OpenAI's shape and in Ollama's."""

import base64
import re
from threading import Event as CancelFlag
from time import monotonic
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from tokenglass.core.errors import ModelError
from tokenglass.core.textfiles import well_formed
from tokenglass.documents.embedding_models import API_MODEL, EmbeddingModel
from tokenglass.server.errors import ApiError
from tokenglass.server.ollama import nanoseconds
from tokenglass.server.parts import Json
from tokenglass.server.shapes import OPENAI_LABELS, CallBody, Text, invalid

MOST_INPUTS = 2048
MOST_CHARACTERS = 40_000  # of one input
DIMENSIONS = 384
# Its name on Hugging Face, or in Ollama. Another model's vectors would not go with its own.
NAMES = re.compile(r"((sentence-transformers/)?all-minilm(-l6-v2|:(latest|22m|l6|l6-v2|v2))?)?")


class EmbeddingsBody(CallBody):
    ignored = OPENAI_LABELS
    idle: ClassVar = {"dimensions": [DIMENSIONS]}

    model: Text = ""
    input: Any
    encoding_format: Literal["float", "base64"] = "float"


class OllamaEmbedBody(CallBody):
    ignored = frozenset({"keep_alive", "options", "truncate"})  # all of a long text is read
    idle: ClassVar = {"dimensions": [DIMENSIONS, 0]}

    model: Text = ""
    input: Any = None
    prompt: Any = None  # in the older route, /api/embeddings


def openai_embeddings(model: EmbeddingModel, content: bytes, cancel: CancelFlag) -> Json:
    body = EmbeddingsBody.parse(content)
    vectors, tokens = _embed(model, body.model, body.input, cancel)
    is_packed = body.encoding_format == "base64"
    data = [
        {
            "object": "embedding",
            "index": index,
            "embedding": base64.b64encode(row.tobytes()).decode() if is_packed else row.tolist(),
        }
        for index, row in enumerate(vectors.astype("<f4"))
    ]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "model": API_MODEL, "data": data, "usage": usage}


def ollama_embeddings(model: EmbeddingModel, content: bytes, cancel: CancelFlag) -> Json:
    began, body = monotonic(), OllamaEmbedBody.parse(content)
    vectors, tokens = _embed(model, body.model, body.prompt or body.input, cancel)
    if body.prompt:
        return {"embedding": vectors[0].tolist()}
    figures = {"total_duration": nanoseconds(monotonic() - began), "prompt_eval_count": tokens}
    return {"model": body.model or API_MODEL, "embeddings": vectors.tolist()} | figures


def _embed(
    model: EmbeddingModel, name: str, given: object, cancel: CancelFlag
) -> tuple[NDArray[np.float32], int]:
    if not NAMES.fullmatch(name.lower()):
        message = f"The embedding model is {API_MODEL}, or all-minilm, not {name[:200]}."
        raise ApiError(404, message, "model_not_found", "model")
    texts = [given] if isinstance(given, str) else given
    if not (isinstance(texts, list) and texts and all(type(t) is str and t for t in texts)):
        raise invalid("input", "it must be text, or a list of texts. Token ids can't be read")
    if len(texts) > MOST_INPUTS or max(map(len, texts)) > MOST_CHARACTERS:
        raise invalid(
            "input", f"the limit is {MOST_INPUTS:,} texts of {MOST_CHARACTERS:,} characters"
        )
    try:
        return model.embed([*map(well_formed, texts)], cancel)
    except ModelError as error:
        raise ApiError(503, str(error), "no_model") from error
