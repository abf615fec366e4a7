"""A value function that can be queried while its learner goes on."""

from dataclasses import dataclass

import numpy as np

from ilstd_core.data.actions import Choices, states_of
from ilstd_core.data.batch import Batch
from ilstd_core.data.features import Floats, Indices, Offsets, Rows
from ilstd_core.data.observations import Observations
from ilstd_core.encoders.base import Coder, Piece
from ilstd_core.errors import Diverged
from ilstd_core.kernels.arrays import read_only_rows, vectors_of
from ilstd_core.kernels.index import evaluate, least_seen
from ilstd_core.kernels.limiting import limit
from ilstd_core.kernels.state import Array, Index

# A query is encoded this many rows at a time. More take more memory, and fewer more calls.
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class ValueFunction:
    """θ and the encoder at one moment. Its queries take checked inputs, and encode them."""

    coder: Coder
    index: Index
    theta: Array
    counts: Array
    """How often each slot's feature has been active."""
    seen: int
    divergence: str
    """What to tell the user, if the method has diverged."""
    signals: Array
    """Their records, which say how far each is trusted."""
    memoryless: Array | None = None
    """The θ for states that come without a history, if the encoder uses one."""

    def check(self) -> None:
        """Raise `Diverged` if θ means nothing."""
        if self.divergence:
            raise Diverged(self.divergence)

    def values(self, inputs: Rows) -> Floats:
        """V of each input, of shape (rows, signals)."""
        if inputs.size <= _ROWS_AT_ONCE:
            return self.of_features(self.coder.features(inputs), inputs)
        starts = range(0, inputs.size, _ROWS_AT_ONCE)
        parts = (inputs.part(at, min(at + _ROWS_AT_ONCE, inputs.size)) for at in starts)
        return np.concatenate([self.values(part) for part in parts])

    def of_features(self, phi: Rows, asked: Rows) -> Floats:
        """V of the query `asked`, which is encoded as `phi`."""
        alone = without_history(asked) if self.memoryless is not None else 0
        return self._limited(phi, alone, self.coder.limits(asked))

    def of_next_states(self, piece: Piece) -> Floats:
        """V(φ′) of rows that have been learnt, each with the history of its lane."""
        limits = np.ascontiguousarray(piece.encoded.limits[:, 1]) if piece.encoded else None
        return self._limited(piece.batch.next_phi, 0, limits)

    def _limited(self, phi: Rows, alone: int, limits: Floats | None) -> Floats:
        """The first rows come `alone`, without a history."""
        self.check()
        values = np.zeros((phi.size, len(self.theta)))
        for theta, start, stop in ((self.memoryless, 0, alone), (self.theta, alone, phi.size)):
            if start < stop and theta is not None:
                evaluate(self.index.table, theta, vectors_of(phi), start, values[start:stop])
        if limits is not None:
            limit(self.signals, limits, values)
        return values

    def next_values(self, batch: Batch) -> Floats:
        """V(φ′) of each transition as a query would give it, and 0 where it terminated."""
        policy = batch.next_policies
        values = self.values(Choices.of(batch.next_phi, policy) if policy.size else batch.next_phi)
        values[batch.terminated] = 0.0
        return values

    def coverage(self, inputs: Rows) -> Offsets:
        """How often each input's least seen feature was seen."""
        phi = self.coder.features(inputs)
        least = np.empty(phi.size, np.int64)
        least_seen(self.index.table, np.ascontiguousarray(self.counts), *read_only_rows(phi), least)
        return least

    def weights(self) -> tuple[Indices, Floats]:
        """The seen features in order, and their weights, of shape (features, signals)."""
        self.check()
        order = np.argsort(self.index.features[: self.seen])
        return self.index.features[order], np.ascontiguousarray(self.theta[:, order].T)


def lack_history(inputs: Rows) -> bool:
    """Whether a query's states are observations that come without the ones before them."""
    return without_history(inputs) == inputs.size


def without_history(inputs: Rows) -> int:
    """How many of a query's first states have none before them."""
    states = states_of(inputs)
    if not isinstance(states, Observations):
        return 0
    if states.history is None:
        return inputs.size
    return 0 if states.history.size else inputs.size // max(states.size, 1)
