"""A value function that can be queried while its learner goes on."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ilstd_core.data.actions import Choices, states_of
from ilstd_core.data.batch import Batch
from ilstd_core.data.features import Floats, Indices, Offsets, Rows
from ilstd_core.data.observations import Observations
from ilstd_core.encoders.base import Coder, Piece
from ilstd_core.errors import Diverged
from ilstd_core.kernels.arrays import vectors_of
from ilstd_core.kernels.index import evaluate, slots_of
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
        parts = [self.of_features(self.coder.features(part), part) for part in in_parts(inputs)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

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
        values = self.products(self.theta, phi)
        if alone and self.memoryless is not None:
            values[:alone] = self.products(self.memoryless, phi.part(0, alone))
        if limits is not None:
            limit(self.signals, limits, values)
        return values

    def products(self, vectors: Array, phi: Rows) -> Floats:
        """φ·v, by row, for each of some vectors over slots."""
        evaluate(
            self.index.table, vectors, vectors_of(phi), 0, out := np.empty((phi.size, len(vectors)))
        )
        return out

    def of_slots(self, by_slot: Array, phi: Rows) -> Array:
        """What `by_slot` has for each entry of φ. Its last item is for those that were not seen."""
        return np.asarray(by_slot[np.minimum(slots_of(self.index.table, phi.indices), self.seen)])

    def next_values(self, batch: Batch) -> Floats:
        """V(φ′) of each transition as a query would give it, and 0 where it terminated."""
        policy = batch.next_policies
        values = self.values(Choices.of(batch.next_phi, policy) if policy.size else batch.next_phi)
        values[batch.terminated] = 0.0
        return values

    def coverage(self, inputs: Rows) -> Offsets:
        """How often each input's least seen feature was seen."""
        phi = self.coder.features(inputs)
        counts = self.of_slots(np.append(self.counts[: self.seen], 0), phi)
        counts[np.flatnonzero(phi.values == 0)], least = np.inf, np.full(phi.size, np.inf)
        np.minimum.at(least, np.arange(phi.size).repeat(phi.lengths()), counts)
        return np.where(least < np.inf, least, 0).astype(np.int64)

    def weights(self) -> tuple[Indices, Floats]:
        """The seen features in order, and their weights, of shape (features, signals)."""
        self.check()
        order = np.argsort(self.index.features[: self.seen])
        return self.index.features[order], np.ascontiguousarray(self.theta[:, order].T)


def in_parts(inputs: Rows) -> Iterator[Rows]:
    """A query in pieces that are small enough to encode."""
    if inputs.size <= _ROWS_AT_ONCE:
        return iter([inputs])
    starts = range(0, inputs.size, _ROWS_AT_ONCE)
    return (inputs.part(at, min(at + _ROWS_AT_ONCE, inputs.size)) for at in starts)


def without_history(inputs: Rows) -> int:
    """How many of a query's first states have none before them."""
    states = states_of(inputs)
    if not isinstance(states, Observations):
        return 0
    if states.history is None:
        return inputs.size
    return 0 if states.history.size else inputs.size // max(states.size, 1)
