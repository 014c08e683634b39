"""The weights and the working memory that all of the CPU runner's steps share."""

from collections import Counter
from collections.abc import Callable
from typing import cast

import numpy as np

from tokenglass.arch.spec import ModelSpec
from tokenglass.formats.prepared import Weights
from tokenglass.kernels.cpu.attention_space import (
    AttentionContext,
    AttentionSpace,
    Heads,
    by_nearness,
)
from tokenglass.kernels.cpu.program import Array, aligned, float_rows, quantised_rows
from tokenglass.kernels.cpu.routing import Routes
from tokenglass.kernels.layout import BLOCK, Floats, Matrix
from tokenglass.runners.cpu.storage import table_numbers

DENSE_ROWS = 128
# Each expert gets only a share of a chunk's tokens, and reading it must pay for enough of them.
EXPERT_ROWS = 512
PICTURE_ROWS = 512  # of a picture that must be read in one pass
MOST_SPLITS = 16


class Workspace:
    def __init__(
        self, spec: ModelSpec, weights: Weights, threads: int, chunk_rows: int = 0
    ) -> None:
        self.spec = spec
        self.threads = threads
        mixtures = [layer.experts for layer in spec.layers if layer.experts]
        self.chunk_rows = chunk_rows or (EXPERT_ROWS if mixtures else DENSE_ROWS)
        self.most_rows = PICTURE_ROWS if spec.reads_pictures_whole else self.chunk_rows
        self.tables = table_numbers(spec)
        self.context = AttentionContext(len(self.tables))
        self.token_ids = aligned((self.most_rows,), np.int32)
        self.weights = weights
        # Rounding the inputs of the last MLP and the head once would cause over half of the whole
        # pass's rounding error, so they go as two terms, which a step has time for.
        last = () if spec.layers[-1].experts else ("gate", "down")
        self.precise = {spec.head.matrix, *(f"{len(spec.layers) - 1}.{name}" for name in last)}
        self._memory: dict[object, Array] = {}
        self._arranged: dict[str, Floats] = {}
        self._spaces: dict[Heads, AttentionSpace] = {}
        self._routes: dict[tuple[int, int], Routes] = {}

    def matrix(self, name: str) -> Matrix:
        return cast(Matrix, self.weights[name])

    def vector(self, name: str) -> Floats:
        return cast(Floats, self.weights[name])

    def optional(self, name: str) -> Floats | None:
        return cast(Floats | None, self.weights.get(name))

    def float_matrix(self, name: str, rows: int) -> Floats:
        """Return it with its rows padded as activations are."""
        matrix = self.vector(name).reshape(rows, -1)
        if matrix.shape[1] % BLOCK == 0:
            return matrix
        if name not in self._arranged:
            self._arranged[name] = np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % BLOCK)))
        return self._arranged[name]

    def taps(self, name: str, channels: int) -> Floats:
        """Return a convolution's weights as [taps, channels]."""
        if name not in self._arranged:
            self._arranged[name] = self.vector(name).reshape(channels, -1).T.copy()
        return self._arranged[name]

    def biases(self, name: str, size: int) -> Floats:
        """Return attention's relative biases as its kernels read them."""
        if name not in self._arranged:
            self._arranged[name] = by_nearness(self.vector(name).reshape(-1, size))
        return self._arranged[name]

    def buffers(self) -> "Buffers":
        return Buffers(self._memory, self.most_rows)

    def attention_space(self, heads: int, kv_heads: int, head_size: int) -> AttentionSpace:
        shape = Heads(
            heads, kv_heads, head_size, min(-(-4 * self.threads // kv_heads), MOST_SPLITS)
        )
        if shape not in self._spaces:
            self._spaces[shape] = AttentionSpace(shape, self.most_rows, self.context)
        return self._spaces[shape]

    def routes(self, experts: int, active: int) -> Routes:
        if (experts, active) not in self._routes:
            self._routes[experts, active] = Routes(experts, active, self.most_rows)
        return self._routes[experts, active]


class Buffers:
    """Hands out one program's activations. All layers of all programs use the same memory."""

    def __init__(self, memory: dict[object, Array], most_rows: int) -> None:
        self._memory = memory
        self._most_rows = most_rows
        self._stage: str | None = None
        self._taken: Counter[object] = Counter()
        self._lasting = 0

    def enter(self, layer: int | None) -> None:
        """What comes before the layers outlives them. What follows is the program's own."""
        self._stage = "layer" if layer is not None else None if self._stage else "embedding"
        self._taken.clear()

    def floats(self, rows: int, width: int, each: int = 1) -> Floats:
        return self._take(float_rows, rows, width, each)

    def lasting(self, rows: int, width: int) -> Floats:
        """Return rows that no later layer of the program is given."""
        self._lasting += 1
        if (key := ("lasting", width, self._lasting)) not in self._memory:
            self._memory[key] = float_rows(self._most_rows, width)
        return self._memory[key][:rows]

    def quantised(self, rows: int, width: int, each: int = 1) -> Array:
        return self._take(quantised_rows, rows, width, each)

    def _take(self, make: Callable[[int, int], Array], rows: int, width: int, each: int) -> Array:
        if self._stage is None:
            return make(each * rows, width)
        kind = self._stage, make, width, each
        self._taken[kind] += 1
        key = kind, self._taken[kind]
        if key not in self._memory:
            self._memory[key] = make(each * self._most_rows, width)
        return self._memory[key][: each * rows]
