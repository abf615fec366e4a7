"""Batches in the form that the step reads."""

import numpy as np

from ilstd_core.data.batch import Batch
from ilstd_core.data.features import NO_INDICES, Indices
from ilstd_core.kernels.arrays import vectors_of
from ilstd_core.kernels.encoding import Encoded
from ilstd_core.kernels.state import Transitions

# The last fields of `Transitions` whose rewards are learnt, and values reported, as they are.
_UNLIMITED = np.empty((0, 0)), np.empty((0, 0, 0, 0))


class Frame:
    """A checked batch of many sessions' rows, converted once. Each takes its own by `attempt`."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.transitions = batch, transitions_of(batch, NO_INDICES)
        self.lanes: list[int] = batch.lanes.tolist()
        """Each row's label, or nothing if they are all 0."""
        self.flags: list[int] = batch.flags.tolist()


def transitions_of(batch: Batch, lanes: Indices, encoded: Encoded | None = None) -> Transitions:
    """A batch over features, with the learner's numbers for its `lanes`, and as its `Piece` has."""
    rewards, flags, lanes, discounts, ratios = map(
        np.ascontiguousarray, (batch.rewards, batch.flags, lanes, batch.discounts, batch.ratios)
    )
    phi, next_phi = vectors_of(batch.phi), vectors_of(batch.next_phi)
    limited = (encoded.rewards, encoded.limits) if encoded else _UNLIMITED
    return Transitions(phi, rewards, next_phi, flags, lanes, discounts, ratios, *limited)
