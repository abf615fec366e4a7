"""A value function that can be queried while its learner goes on."""

from dataclasses import dataclass

import numpy as np

from ilstd_core.batch import Batch
from ilstd_core.errors import Diverged
from ilstd_core.features import Floats, Indices, Offsets, Rows
from ilstd_core.kernels.arrays import read_only_rows
from ilstd_core.kernels.index import evaluate, least_seen
from ilstd_core.kernels.state import Array, Index


@dataclass(frozen=True)
class ValueFunction:
    """θ at one moment. Its queries take checked, encoded rows."""

    index: Index
    theta: Array
    seen: int
    divergence: str
    """What to tell the user, if the method has diverged."""

    def check(self) -> None:
        """Raise `Diverged` if θ means nothing."""
        if self.divergence:
            raise Diverged(self.divergence)

    def values(self, rows: Rows) -> Floats:
        """V of each row, of shape (rows, signals)."""
        self.check()
        values = np.zeros((rows.size, len(self.theta)))
        evaluate(self.index.table, self.theta, *read_only_rows(rows), values)
        return values

    def next_values(self, batch: Batch) -> Floats:
        """V(φ′) of each transition, and 0 where it terminated."""
        values = self.values(batch.next_phi)
        values[batch.terminated] = 0.0
        return values

    def coverage(self, rows: Rows) -> Offsets:
        """How often each row's least seen feature was seen."""
        counts = np.empty(rows.size, np.int64)
        least_seen(self.index.table, self.index.moments, *read_only_rows(rows), counts)
        return counts

    def weights(self) -> tuple[Indices, Floats]:
        """The seen features in order, and their weights, of shape (features, signals)."""
        self.check()
        order = np.argsort(self.index.features[: self.seen])
        return self.index.features[order], np.ascontiguousarray(self.theta[:, order].T)
