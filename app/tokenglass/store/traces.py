"""A reply's trace as it is stored: compressed JSON."""

import base64
import json
import zlib
from typing import Annotated, Any

from pydantic import AfterValidator, Base64Bytes, BaseModel, BeforeValidator, ConfigDict, Field

from tokenglass.core.trace import (
    BeamEnding,
    BeamNode,
    Candidate,
    Ranking,
    Removed,
    TokenRecord,
    Trace,
)

BYTES_AS_TEXT = "utf-8", "surrogateescape"
# A real trace unpacks to about three times its size. This limit keeps a made-up one cheap.
SPARE_BYTES = 8 * 2**20
MAX_GROWTH = 12

# A token's bytes are stored as text, and the rest as lists, which are much smaller than objects.
_Piece = Annotated[str, AfterValidator(lambda text: text.encode(*BYTES_AS_TEXT))]
_Candidate = Annotated[tuple[int, _Piece, float, bool], AfterValidator(Candidate._make)]
_Ranking = Annotated[tuple[int, Base64Bytes], AfterValidator(Ranking._make)]
_Removed = Annotated[
    tuple[float, int, tuple[tuple[_Piece, float], ...]], AfterValidator(Removed._make)
]
_Record = Annotated[
    tuple[tuple[_Candidate, ...], int, float, float, _Ranking, _Ranking, _Removed | None],
    BeforeValidator(lambda stored: [*stored, None][:7]),  # only a grammar's has the last
    AfterValidator(TokenRecord._make),
]
_Node = Annotated[
    tuple[int | None, int, _Piece, float, bool, _Record | None], AfterValidator(BeamNode._make)
]


class _TraceJson(BaseModel):
    model_config = ConfigDict(defer_build=True)

    vocabulary: str
    prompt_ids: tuple[int, ...]
    prompt_pieces: tuple[_Piece, ...]
    prefix: tuple[tuple[int, _Piece], ...] = Field(alias="opening")
    tokens: list[_Record]
    drafted: list[int] = []
    beams: list[_Node]
    endings: tuple[BeamEnding, ...]


def pack_trace(trace: Trace) -> bytes:
    useful = {node for ending in trace.endings for node in trace.path_to(ending.node)}
    values = {
        "vocabulary": trace.vocabulary,
        "prompt_ids": trace.prompt_ids,
        "prompt_pieces": trace.prompt_pieces,
        "opening": trace.prefix,
        "tokens": [_plain(record) for record in trace.tokens],
        "beams": [
            [*node[:-1], _plain(node.record) if node.record and number in useful else None]
            for number, node in enumerate(trace.beams)
        ],
        "endings": trace.endings,
        **({"drafted": trace.drafted} if trace.drafted else {}),
    }
    text = json.dumps(values, default=lambda raw: raw.decode(*BYTES_AS_TEXT), separators=(",", ":"))
    return zlib.compress(text.encode(), 1)


def unpack_trace(stored: bytes) -> Trace | None:
    """Return None if the trace is damaged, or unpacks to far more than a real one does."""
    unpacker = zlib.decompressobj()
    try:
        text = unpacker.decompress(stored, SPARE_BYTES + MAX_GROWTH * len(stored))
        if not unpacker.eof:
            return None
        found = _TraceJson.model_validate(json.loads(text))
    except (zlib.error, ValueError, TypeError, RecursionError):
        return None  # the reply's text doesn't depend on it
    return Trace(**vars(found))


def _plain(record: TokenRecord) -> list[Any]:
    rankings = ([count, base64.b64encode(means)] for count, means in (record.seen, record.unseen))
    removed = [record.removed] if record.removed else []
    return [*record[:4], *rankings, *removed]
