"""How a card's memory is shared out. Loading and the estimates of fit both go by this."""

from tokenglass.arch.spec import ModelSpec
from tokenglass.core.kv import CacheShape, Packing

CHUNK_ROWS = 512
BIASED_ROWS = 128  # in a chunk of a model whose attention needs a mask for each head
MASK_VALUE_BYTES = 6  # such a mask is made in float32, and then copied to float16
WORKING_BYTES = 640 * 2**20  # for a prefill's activations, the driver's own, and the desktop
STATES_KEPT = 8  # of a recurrent layer: its checkpoints, the present state, the next, and zeros
LEAST_SHARE = 0.2  # of a step's bytes; with less on the card, the CPU runner serves as well
WORTH_NARROWING = 0.8  # a GGUF file is quantised again only if that leaves less than this of it


def bytes_beside_weights(
    shape: CacheShape, context: int, packing: Packing | None, mask: int
) -> int:
    """Return the memory for all but the weights. `mask` is the model's `mask_bytes`."""
    states = (STATES_KEPT - 1) * sum(layer.state_bytes for layer in shape.layers)
    return WORKING_BYTES + shape.size(context, packing or 2) + mask * context + states


def chunk_rows(spec: ModelSpec) -> int:
    return BIASED_ROWS if any(each.relative for each in spec.attentions) else CHUNK_ROWS


def mask_bytes(spec: ModelSpec) -> int:
    """Return the memory, for each token of context, of the masks that carry a relative bias."""
    heads = max((each.heads for each in spec.attentions if each.relative), default=0)
    return MASK_VALUE_BYTES * heads * BIASED_ROWS
