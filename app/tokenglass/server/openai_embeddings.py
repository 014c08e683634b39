"""OpenAI's embeddings, from a small model of their own."""

import base64
from threading import Event as CancelFlag
from typing import Any, ClassVar, Literal

from tokenglass.core.errors import ModelError
from tokenglass.core.textfiles import well_formed
from tokenglass.documents.embedding_models import API_MODEL, EmbeddingModel
from tokenglass.server.errors import ApiError
from tokenglass.server.parts import Json
from tokenglass.server.shapes import OPENAI_LABELS, CallBody, Text, invalid

MOST_INPUTS = 2048
MOST_CHARACTERS = 40_000  # of one input
DIMENSIONS = 384


class EmbeddingsBody(CallBody):
    ignored = OPENAI_LABELS
    idle: ClassVar = {"dimensions": [DIMENSIONS]}

    model: Text = ""
    input: Any
    encoding_format: Literal["float", "base64"] = "float"


def embeddings(model: EmbeddingModel, content: bytes, cancel: CancelFlag) -> Json:
    body = EmbeddingsBody.parse(content)
    if body.model not in ("", API_MODEL, API_MODEL.partition("/")[2]):
        message = f"The embedding model is {API_MODEL}, not {body.model[:200]}."
        raise ApiError(404, message, "model_not_found", "model")
    texts = [body.input] if isinstance(body.input, str) else body.input
    if not (isinstance(texts, list) and texts and all(type(t) is str and t for t in texts)):
        raise invalid("input", "it must be text, or a list of texts. Token ids can't be read")
    if len(texts) > MOST_INPUTS or max(map(len, texts)) > MOST_CHARACTERS:
        raise invalid(
            "input", f"the limit is {MOST_INPUTS:,} texts of {MOST_CHARACTERS:,} characters"
        )
    try:
        vectors, tokens = model.embed([*map(well_formed, texts)], cancel)
    except ModelError as error:
        raise ApiError(503, str(error), "no_model") from error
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
