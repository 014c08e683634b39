"""The forms that a KV cache can take, and the arithmetic of its size."""

from dataclasses import dataclass, replace
from typing import Literal

FIRST_EXACT = 4  # models rest much of their attention on the first tokens
SPARE_EXACT = 8  # kept beyond the exact window, so that a wrong draft can be taken back
SCALE_BYTES = 2
GGML_BLOCK = 32

LayerKind = Literal["full", "sliding", "recurrent", "shared"]


@dataclass(frozen=True)
class Packing:
    """TurboQuant: `bits` a value, with the first and the `latest` tokens kept exact as well."""

    bits: int
    latest: int

    @property
    def ring(self) -> int:
        return self.latest + SPARE_EXACT

    def vector_bytes(self, size: int) -> int:
        return size * self.bits // 8 + SCALE_BYTES

    def block_bytes(self, size: int) -> int:
        """Return a vector's size on the GPU runner. ggml has no 3-bit cache, so q3 is q4."""
        return -(-size // GGML_BLOCK) * (GGML_BLOCK * max(self.bits, 4) // 8 + SCALE_BYTES)

    def exact_tokens(self, tokens: int) -> int:
        return min(tokens, FIRST_EXACT + self.latest)

    def rewind_to(self, wanted: int, exact_from: int) -> int:
        """Return the length to rewind to. It is shorter if the exact tokens must be read again."""
        is_whole = max(wanted - self.latest + 1, FIRST_EXACT) >= exact_from
        return wanted if is_whole else max(wanted - self.latest, 0)


PACKINGS = {"q8": Packing(8, 32), "q4": Packing(4, 32), "q3": Packing(3, 64)}
KV_FORMATS = ("auto", *PACKINGS)


@dataclass(frozen=True)
class LayerShape:
    kind: LayerKind
    kv_heads: int = 0
    head_size: int = 0
    most_tokens: int | None = None  # a sliding layer that forgets keeps no more than this
    state_bytes: int = 0  # of a recurrent state, whose size is fixed
    can_be_packed: bool = True
    # If set, a packed key or value takes whole blocks of ggml's, and no token is kept exact.
    in_blocks: bool = False

    def kept_tokens(self, tokens: int) -> int:
        return min(tokens, self.most_tokens or tokens)


@dataclass(frozen=True)
class CacheShape:
    layers: tuple[LayerShape, ...]
    heads: int  # of queries
    value_bytes: int  # without compression

    @property
    def attending(self) -> list[LayerShape]:
        return [layer for layer in self.layers if layer.kv_heads]

    def packed_in_blocks(self) -> "CacheShape":
        """Return the shape on the GPU runner."""
        layers = tuple(replace(layer, in_blocks=True) for layer in self.layers)
        return replace(self, layers=layers)

    def size(self, tokens: int, form: int | Packing, grouped: bool = True) -> int:
        """`form` is the bytes of a plain value, or a packing. Ungrouped, no heads share keys."""
        total = 0
        for layer in self.layers:
            kept = layer.kept_tokens(tokens)
            plain = layer.head_size * (form if isinstance(form, int) else self.value_bytes)
            a_head = kept * plain
            if isinstance(form, Packing) and layer.in_blocks:
                a_head = kept * form.block_bytes(layer.head_size)
            elif isinstance(form, Packing) and layer.can_be_packed:
                a_head = (
                    kept * form.vector_bytes(layer.head_size) + form.exact_tokens(tokens) * plain
                )
            total += 2 * (layer.kv_heads if grouped else self.heads) * a_head + layer.state_bytes
        return total


LLAMA_3_1_8B = CacheShape((LayerShape("full", 8, 128),) * 32, heads=32, value_bytes=2)
