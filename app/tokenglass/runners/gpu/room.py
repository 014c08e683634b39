"""How a card's memory is shared out. Loading and the estimates of fit both go by this."""

from tokenglass.core.kv import CacheShape, Packing

WORKING_BYTES = 640 * 2**20  # for a prefill's activations, the driver's own, and the desktop
STATES_KEPT = 8  # of a recurrent layer: its checkpoints, the present state, the next, and zeros
LEAST_SHARE = 0.2  # of a step's bytes; with less on the card, the CPU runner serves as well
WORTH_NARROWING = 0.8  # a GGUF file is quantised again only if that leaves less than this of it


def bytes_beside_weights(shape: CacheShape, context: int, packing: Packing | None) -> int:
    states = sum(layer.state_bytes for layer in shape.layers)
    return WORKING_BYTES + shape.size(context, packing or 2) + (STATES_KEPT - 1) * states
