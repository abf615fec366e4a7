"""The linear system that a learner has accumulated."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy

from ilstd_core import blas
from ilstd_core.kernels import prior, refining
from ilstd_core.kernels.guard import relative_residuals
from ilstd_core.kernels.state import MAX_WEIGHT, Array, State
from ilstd_core.kernels.vectors import padded
from ilstd_core.pausing import borrowing
from ilstd_core.solving import storage

# A dense product does about this many multiplications in the time that a sparse one does one.
DENSE_ADVANTAGE = 6


class System:
    """A view of A, b and C over the seen features, valid until the next transition."""

    def __init__(self, state: State) -> None:
        self.size = int(state.counters[0]["seen"])
        self.state, self.is_transposed = state, False
        self._extent: tuple[int, int, int] | None = None
        storage.settle(state.matrix, self.size)

    @property
    def b(self) -> Array:
        """By signal and slot."""
        return self.state.weights.b[:, : self.size]

    @property
    def moments(self) -> Array:
        """See `MOMENTS`."""
        return self.state.seen.moments[: self.size]

    @property
    def live(self) -> Array:
        """Which features have an equation: those seen in a φ, and not forgotten."""
        return self.state.seen.inverse_mass[: self.size] > 0

    @property
    def unit(self) -> Array:
        """Each feature's mean square when it is active."""
        moments = self.moments
        return np.asarray(moments["square"] / np.maximum(moments["count"] - moments["dropped"], 1))

    @property
    def usual_size(self) -> float:
        """Of an active feature. It stands in for that of one that no φ has had."""
        return float(np.sqrt(np.median(self.unit[self.live]))) if self.live.any() else 1.0

    @property
    def current(self) -> Array:
        """Which features still have enough data to find their weight again if it is moved."""
        return np.asarray(self.moments["mass"] > prior.FADED * self.unit)

    @property
    def extent(self) -> tuple[int, int, int]:
        """A's non-zero entries: their number, and how far they lie under and over the diagonal."""
        self._extent = self._extent or refining.extent(self.state, np.arange(self.size))
        return self._extent

    @property
    def product_cost(self) -> int:
        """The work of one product with A, which is the same for either layout."""
        return min(self.extent[0], self.size**2 // DENSE_ADVANTAGE) + self.size

    def transposed(self) -> "System":
        """The same system with Aᵀ in place of A."""
        other = copy.copy(self)
        other.is_transposed = not self.is_transposed
        return other

    def product(self, vectors: Array) -> Array:
        """A times each row of `vectors`."""
        if self.is_transposed:
            with self.operator() as a, blas.one_thread():
                return np.ascontiguousarray((a @ vectors.T).T)
        result = np.zeros(vectors.shape)
        refining.subtract_product(self.state, np.negative(vectors, order="C"), result)
        return result

    def residual(self, theta: Array, ridge: Any = 0.0, prior_rhs: Any = 0.0) -> Array:
        """b + prior_rhs − (A + diag(ridge))θ, for each signal."""
        return np.asarray(self.b + prior_rhs - ridge * theta - self.product(theta))

    def adopt(self, theta: Array) -> None:
        """Take `theta` as the weights, under the prior that there is."""
        refining.adopt(self.state, np.array(theta, order="C"))

    def diagonal(self) -> Array:
        """A's diagonal."""
        matrix = self.state.matrix
        return np.asarray(
            (matrix.block if matrix.is_dense else self.sparse()).diagonal()[: self.size]
        )

    def relative(self, residuals: Array) -> Array:
        """Each signal's ‖residual‖/‖b‖, both scaled by 1/√C."""
        sizes = np.empty(len(residuals))
        relative_residuals(self.state, np.ascontiguousarray(residuals), sizes)
        return sizes

    def sparse(self) -> Any:
        """A copy of A for SciPy. No product with it depends on how A is stored."""
        offsets, rows, values = storage.to_columns(self.state.matrix, self.size)
        parts = values, rows.view(np.int32), offsets.astype(np.int32 if rows.size < 2**31 else int)
        a = scipy.sparse.csc_array(parts, shape=(self.size, self.size))
        if self.is_transposed:  # Its products sum along each column, in the order of storage.
            a.sort_indices()
        return a.T if self.is_transposed else a

    def dense(self) -> Array:
        """A as a plain array: a view, unless A is hashed."""
        matrix, n = self.state.matrix, self.size
        block = (matrix if matrix.is_dense else storage.as_block(matrix, n, padded(n))).block
        return block[:n, :n] if self.is_transposed else block[:n, :n].T

    @contextlib.contextmanager
    def operator(self) -> Iterator[Any]:
        """A in whichever form is quicker to multiply with. A copy is borrowed for the block."""
        entries, n = self.extent[0], self.size
        if entries * DENSE_ADVANTAGE > n * n:
            with borrowing(0 if self.state.matrix.is_dense else 20 * n * n):
                yield self.dense()
        else:
            with borrowing(storage.EXPORTED_BYTES * entries):
                yield self.sparse()


def zero_if_diverged(theta: Array) -> Array:
    """`theta`, with zeros for any signal whose weights are unusable."""
    return np.where((np.abs(theta) < MAX_WEIGHT).all(axis=1, keepdims=True), theta, 0.0)
