"""How many bits each matrix gets in each form of weights."""

from tokenglass.arch.spec import LayerSpec

FORMS = {"q8": 8, "q6": 6, "q4": 4}  # the best first


def matrix_bits(form: str, name: str, layer: LayerSpec, depth: float) -> int:
    """`depth` runs from 0 to 1.

    In q4, a fifth bit goes where it lowers the KL divergence most for its bytes: to the values,
    to keys that several heads share, and to the MLP's last matrix.
    """
    if name == "relative" or "_message_" in name:  # they are small, and steer much
        return 8
    if form == "q6" and name == "down" and depth < 1 / 3:
        return 8  # one of these gets the first token's huge activations, which magnify any error
    if form != "q4":
        return FORMS[form]
    attention = layer.attention
    is_shared_key = name == "k" and attention and attention.kv_heads < attention.heads
    is_near_an_end = abs(depth - 0.5) > 0.25  # experts are too large for all to have it
    if name in ("v", "down") or is_shared_key or (name == "experts_down" and is_near_an_end):
        return 5
    return 4


def table_bits(form: str) -> int:
    """For the embeddings and the head, on which every token's score rests.

    In 6 bits they alone would cause about a third of q6's error.
    """
    return 5 if form == "q4" else 8
