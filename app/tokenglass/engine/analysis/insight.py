"""Works out, for one token, what each head attended to and what each layer would have guessed."""

from collections.abc import Callable, Sequence

import numpy as np

from tokenglass.core.insight import Attended, Guess, Head, LayerGuesses, TokenInsight
from tokenglass.core.steps import Steps
from tokenglass.engine.analysis.rereading import Rereader, log_total
from tokenglass.engine.passes import forward
from tokenglass.kernels.layout import Floats
from tokenglass.runners.base import Span
from tokenglass.runners.observing import Watch

TOKENS_LISTED = 8
GUESSES_LISTED = 3


def inspect_token(
    reader: Rereader, retrieval_heads: Sequence[Head], piece: Callable[[int], bytes]
) -> Steps[TokenInsight]:
    """The token is the reader's last."""
    *earlier, chosen = reader.token_ids
    layers = reader.runner.attention_layers
    heads = [Head(layer.layer, head) for layer in layers for head in range(layer.heads)]
    cache = yield from reader.cache_at(len(earlier) - 1)
    found = yield from forward(reader.runner, Span(earlier[-1:], cache), Watch(heads, layers=True))
    assert found.layer_logits is not None
    weights = dict(zip(heads, found.attention[:, 0], strict=True))
    retrieving = [weights[head] for head in retrieval_heads]
    probabilities = np.exp(found.layer_logits - log_total(found.layer_logits)[:, None])
    return TokenInsight(
        pieces=tuple(map(piece, earlier)),
        by_head={head: _strongest(row) for head, row in weights.items()},
        by_retrieval_heads=_strongest(np.mean(retrieving, 0)) if retrieving else (),
        retrieval_heads=tuple(retrieval_heads),
        layers=tuple(
            LayerGuesses(
                tuple(Guess(piece(at), float(row[at])) for at in _largest(row, GUESSES_LISTED)),
                float(row[chosen]),
                tuple(sorted(experts, key=lambda each: -each[1])),
            )
            for row, experts in zip(probabilities, found.experts, strict=True)
        ),
    )


def _strongest(weights: Floats) -> tuple[Attended, ...]:
    places = _largest(weights, TOKENS_LISTED)
    return tuple(Attended(at, float(weights[at])) for at in places if weights[at] > 0)


def _largest(values: Floats, count: int) -> list[int]:
    best = np.argpartition(-values, min(count, len(values) - 1))[:count]
    return sorted(best.tolist(), key=lambda at: -values[at])
