"""Works out what a graph is told at each step: tokens, positions, cells and attention's masks."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tokenglass.arch.ops import PositionScale
from tokenglass.arch.spec import ModelSpec
from tokenglass.kernels.layout import Floats, round_up
from tokenglass.runners.fast import Step
from tokenglass.runners.gpu.storage import CELLS_PER_BLOCK, FIXED, ZERO_STATE, Cells, CellStorage
from tokenglass.runners.pictures import grid_positions

HALF_MINUS_INFINITY = np.uint16(0xFC00)
NO_POSITION = 2**30


class StepInputs:
    """Making it takes the step's cells. `rows`, in its methods, counts the step's last rows."""

    def __init__(self, spec: ModelSpec, step: Step) -> None:
        self.step = step
        self._spec = spec
        self._storages = [cast(CellStorage, span.cache.storage) for span in step.spans]
        self._each = len(step.spans[0].token_ids)
        self._after = [storage.extended(self._each) for storage in self._storages]
        starts = np.array([storage.held.length for storage in self._storages], np.int32)
        self._positions = np.add.outer(starts, np.arange(self._each)).astype(np.int32).ravel()
        # By group: the part of the pool that attention covers.
        self.extents = {
            group: _extent([self._visible(group, held.cells[group]) for held in self._after])
            for group in self._after[0].cells
            if group != FIXED and not step.is_replay
        }

    def commit(self) -> None:
        """Give the storages their new cells, once the pass has filled them."""
        for storage, held in zip(self._storages, self._after, strict=True):
            storage.held = held

    def token_ids(self) -> NDArray[np.int32]:
        return np.array(self.step.token_ids, np.int32)

    def given(self, name: str, layer: int | None) -> Floats:
        return np.ascontiguousarray(self.step.given[name, layer])

    def new_cells(self, group: int) -> Cells:
        count = 1 if group == FIXED else self._each
        return np.concatenate([held.cells[group][-count:] for held in self._after])

    def state_cells(self) -> NDArray[np.int32]:
        """Return the cell that holds each sequence's recurrent state before the step."""
        held = (storage.held.cells[FIXED] for storage in self._storages)
        return np.array([cells[0] if len(cells) else ZERO_STATE for cells in held], np.int32)

    def positions(self, rows: int, axes: int) -> NDArray[np.int32]:
        """Return [axes, rows]. M-RoPE has four: a picture's start, row, column, and start again."""
        if not self._spec.picture_axes:
            return self._positions[-rows:]
        grids = []
        for span, own in zip(self.step.spans, self._positions.reshape(-1, self._each), strict=True):
            whole = [*span.cache.token_ids, *span.token_ids]
            has_picture = min(whole) < 0
            grids.append(grid_positions(whole)[own] if has_picture else own[:, None].repeat(3, 1))
        return np.concatenate(grids)[-rows:, [0, 1, 2, 0][:axes]].T.astype(np.int32)

    def position_factors(self, rows: int, scale: PositionScale) -> Floats:
        return scale.factors(self._positions[-rows:])

    def mask(self, rows: int, group: int, bidirectional: bool) -> NDArray[Any]:
        """Return float16 [rows, the extent's cells]: 0 where a row sees a cell, and else -inf."""
        positions, own = self._cell_positions(group), self._positions[-rows:, None]
        is_masked = positions > (np.full_like(own, own.max()) if bidirectional else own)
        if group:
            is_masked |= positions <= own - group
        return is_masked * HALF_MINUS_INFINITY

    def distances(self, group: int, farthest: int) -> NDArray[np.int32]:
        """Return [rows, the extent's cells], up to `farthest`; one more for a cell not seen."""
        distances = self._positions[:, None] - self._cell_positions(group)
        is_seen = (distances >= 0) & (distances < (group or NO_POSITION))
        return np.where(is_seen, np.minimum(distances, farthest), farthest + 1).astype(np.int32)

    def _cell_positions(self, group: int) -> NDArray[np.int32]:
        """Return [sequences, the extent's cells]: the position of the token that each holds."""
        extent, hidden = self.extents[group], self.step.hidden
        positions = np.full((len(self._after), len(extent)), NO_POSITION, np.int32)
        for row, held in zip(positions, self._after, strict=True):
            cells = self._visible(group, held.cells[group])
            row[cells - extent.start] = np.arange(held.length - len(cells), held.length)
        if hidden:
            positions[(positions >= hidden.start) & (positions < hidden.stop)] = NO_POSITION
        return positions

    def text_rows(self) -> Floats:
        """Return 1 for a token of text, and 0 for one of a picture."""
        is_text = np.ones(len(self.step.token_ids), np.float32)
        is_text[self.step.picture_rows] = 0
        return is_text

    def pictures(self) -> Floats:
        rows = np.zeros((len(self.step.token_ids), self._spec.embedding.hidden), np.float32)
        rows[self.step.picture_rows] = self.step.pictures
        return rows

    def _visible(self, window: int, cells: Cells) -> Cells:
        return cells[-(window + self._each - 1) :] if window else cells


def _extent(cells: Sequence[Cells]) -> range:
    first = min(int(each.min()) for each in cells) // CELLS_PER_BLOCK * CELLS_PER_BLOCK
    return range(first, round_up(max(int(each.max()) for each in cells) + 1, CELLS_PER_BLOCK))
