"""Adds the routing of tokens to experts to a program, and holds its working memory."""

import numpy as np

from tokenglass.kernels.cpu import tasks
from tokenglass.kernels.cpu.constants import FIRST_GROUP, GROUP_FIELDS, GROUPS, LANES, MAX_EXPERTS
from tokenglass.kernels.cpu.program import Array, Kind, Program, aligned
from tokenglass.kernels.layout import Floats


class Routes:
    """Each row gets `active` slots. `groups` tells a product which slots are which expert's."""

    def __init__(self, experts: int, active: int, most_rows: int) -> None:
        assert 0 < active <= experts <= MAX_EXPERTS
        self.groups = aligned((FIRST_GROUP + GROUP_FIELDS * experts,), np.int32)
        self._experts = experts
        self._active = active
        self._weights = aligned((most_rows, active))
        self._counts = aligned((experts,), np.int32)
        self._slots = aligned((most_rows, active), np.int32)

    def experts(self, rows: int) -> Array:
        """Return the experts that the rows had in the latest layer."""
        groups = self.groups[FIRST_GROUP:].reshape(-1, GROUP_FIELDS)[: self.groups[GROUPS]]
        return np.take(groups[:, 0].repeat(groups[:, 2]), self._slots[:rows])

    def weights(self, rows: int) -> Floats:
        return self._weights[:rows].copy()

    def choose(
        self,
        program: Program,
        scores: Floats,
        *,
        sigmoid: bool,
        normalises: bool,
        scale: float,
        choice_bias: Floats | None = None,
        expert_scales: Floats | None = None,
    ) -> None:
        count, rows = self._experts, len(scores)
        choosing = tasks.ChooseExperts(
            scores=scores,
            choice_bias=None if choice_bias is None else np.pad(choice_bias, (0, -count % LANES)),
            expert_scales=np.ones(count, np.float32) if expert_scales is None else expert_scales,
            routes=self._slots,
            weights=self._weights,
            rows=rows,
            stride=scores.shape[1],
            experts=count,
            active=self._active,
            sigmoid=sigmoid,
            normalises=normalises,
            scale=scale,
        )
        program.add_by_row(Kind.CHOOSE_EXPERTS, choosing)
        grouping = tasks.GroupRows(
            self._slots, self.groups, self._counts, rows, count, self._active
        )
        program.add(Kind.GROUP_ROWS, 1, grouping)

    def copy_to_slots(self, program: Program, slots: Array, quantised: Array) -> None:
        rows, row_bytes = quantised.shape
        assert slots.shape == (rows * self._active, row_bytes)
        record = tasks.CopyToSlots(quantised, self._slots, slots, rows, row_bytes, self._active)
        program.add_by_row(Kind.COPY_TO_SLOTS, record)

    def mix(
        self, program: Program, target: Floats, slots: Floats, scale: float, adds: bool
    ) -> None:
        rows, stride = target.shape
        assert slots.shape == (rows * self._active, stride)
        record = tasks.MixExperts(
            slots, self._slots, self._weights, target, rows, stride, self._active, adds, scale
        )
        program.add_by_row(Kind.MIX_EXPERTS, record)
