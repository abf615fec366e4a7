"""The linear system that a learner has accumulated, and ways to solve it."""

import copy
import warnings

import numpy as np

from ilstd_core.kernels import krylov
from ilstd_core.kernels.arrays import resized, zeros
from ilstd_core.kernels.krylov import Krylov, Operator, multiply
from ilstd_core.kernels.methods import MAX_WEIGHT
from ilstd_core.kernels.state import Array, State
from ilstd_core.solving import elimination, storage
from ilstd_core.solving.slices import slices

# A dense product does about this many multiplications in the time that a sparse one does one.
_DENSE_ADVANTAGE = 6
# Features count as indicators when this share of their mass is explained by being on or off. Lower
# would start graded features at a common level that they do not have.
_INDICATORS = 0.99
# A feature whose C has faded under this many visits is left out of restarts and level shifts.
# Lower moves weights that no data can bring back; higher leaves stale ones in place.
_FADED = 0.1
# A level shift needs this much curvature per visit, or it would divide by rounding error. It may
# raise the residual by this factor: more would accept shifts that terminal states contradict.
_MIN_STIFFNESS, _NO_WORSE = 1e-9, 1.05
# GMRES shares each pass over A among this many signals, within this much memory for its bases:
# speed against memory. It keeps at least `_MIN_DEPTH` vectors, or it would make no headway.
_SIGNALS_AT_ONCE = 32
_MAX_BASIS_BYTES, _MIN_DEPTH = 2**28, 20
# Up to this many features `exact` factorises A, in about a second. The time grows with the cube.
_MAX_FACTORISED = 4096
# Beyond that it restarts GMRES until this relative residual: accuracy against the wait for `solve`.
_RESTARTS, _RESTART_LENGTH, _EXACT = 12, 100, 1e-7
# Restarts end once one leaves this share of the residual: A is then all but singular.
_STALLED = 0.9


class System:
    """A view of A, b and C over the seen features, valid until the next transition."""

    def __init__(self, state: State) -> None:
        self.size = n = int(state.counters["seen"][0])
        self.b = state.weights.b[:, :n]
        self.moments = state.seen.moments[:n]
        self.live = state.seen.inverse_mass[:n] > 0
        """Which features have an equation: those seen in a φ, and not forgotten."""
        visits = np.maximum(self.moments["count"] - self.moments["dropped"], 1)
        self.mean = self.moments["total"] / visits
        """Each feature's mean when it is active."""
        self.unit = self.moments["square"] / visits
        """Each feature's mean square when it is active."""
        mass = self.moments["mass"]
        self.current = mass > _FADED * self.unit
        """Which features still have enough data to find their weight again if it is moved."""
        self.visits = float((mass / np.where(self.live, self.unit, np.inf)).sum())
        """How often features have been active in all, weighted like C."""
        self.constant_direction = self.moments["total"] / np.where(
            self.live, self.moments["square"], np.inf
        )
        """Weights that give all states about the same value: 1/φⱼ for an indicator, and near 0 for
        a feature of either sign."""
        self.indicators = bool(
            (mass * self.constant_direction**2).sum() > _INDICATORS * self.visits
        )
        """Whether each feature has one value whenever it is active, as tiles do."""
        self.columns = storage.to_columns(state.matrix, n)
        self.product_cost = min(self.columns.rows.size, n * n // _DENSE_ADVANTAGE) + n
        """The work of one product with A, which is the same for either layout."""
        dense = state.matrix.is_dense and self.columns.rows.size > n * n // _DENSE_ADVANTAGE
        self._operator = Operator(state.matrix.block if dense else zeros((0, 0)), *self.columns)

    def residual(self, theta: Array, ridge: Array, prior_rhs: Array) -> Array:
        """b + prior_rhs − (A + diag(ridge))θ, for each signal."""
        result: Array = np.ascontiguousarray(self.b + prior_rhs - ridge * theta)
        multiply(self._operator, np.ascontiguousarray(-theta), result)
        return result

    def product(self, vectors: Array) -> Array:
        """A times each row of `vectors`."""
        result = np.zeros(vectors.shape)
        multiply(self._operator, np.ascontiguousarray(vectors), result)
        return result

    def transposed(self) -> "System":
        """The same system with Aᵀ in place of A."""
        other, block = copy.copy(self), self._operator.block
        other.columns = self.columns.transposed()
        other._operator = Operator(resized(block.T, *block.shape), *other.columns)
        return other

    def approximate(self, diagonal: Array, rhs: Array, iterations: int, tolerance: float) -> Array:
        """An x with about (A + diag(diagonal))x = rhs, for each row of `rhs`.

        A `diagonal` of one row serves them all. The result is exact if elimination costs no more
        than so many iterations.
        """
        scale = 1 / np.sqrt(np.where(self.live, self.moments["mass"] + diagonal, np.inf))
        n, depth = self.size, min(iterations, self.size)
        budget = depth * (_DENSE_ADVANTAGE * self.product_cost + depth * n)
        if (
            solution := elimination.solve(self._operator, diagonal, scale, rhs, budget)
        ) is not None:
            return solution
        diagonal, scale = (np.broadcast_to(each, rhs.shape) for each in (diagonal, scale))
        solution, depth = (
            np.zeros(rhs.shape),
            min(depth, max(_MIN_DEPTH, _MAX_BASIS_BYTES // (8 * n + 1))),
        )
        chunk = min(_SIGNALS_AT_ONCE, max(1, _MAX_BASIS_BYTES // (8 * n * (depth + 1) + 1)))
        for first in range(0, len(rhs), chunk):
            part = slice(first, first + chunk)
            count = len(rhs[part])
            space = Krylov(
                basis=np.zeros((count, depth + 1, n)),
                triangle=np.zeros((count, depth, depth + 1)),
                rotations=np.zeros((count, depth, 2)),
                residuals=np.zeros((count, depth + 1)),
                depths=np.zeros(count, np.int64),
                product=np.zeros((count, n)),
            )
            added, scaled, wanted = (np.array(x[part], order="C") for x in (diagonal, scale, rhs))
            krylov.begin(scaled, wanted, space)
            given = self._operator, added, scaled, tolerance, space
            for depths in slices(depth, count * (self.product_cost + depth * n)):
                if not krylov.iterate(*given, depths, solution[part]):
                    break
            krylov.finish(scaled, space, solution[part])
        return solution

    def with_best_level(self, theta: Array, ridge: Array) -> Array:
        """`theta`, with every value raised or lowered alike so that the TD errors sum to zero.

        On a long horizon that is the correction that iterations are slowest to find.
        """
        none, constant = np.zeros(1), self.constant_direction * self.current
        if not self.indicators:
            return theta
        response = ridge * constant + np.zeros((1, self.size))
        multiply(self._operator, constant[None], response)
        stiffness = (constant * response).sum()
        if not stiffness > _MIN_STIFFNESS * self.visits:  # Nothing ends, so no level is implied.
            return theta
        residual = self.residual(theta, ridge, none)
        shift = (constant * residual).sum(axis=1, keepdims=True) / stiffness
        # Where terminal states pin some values down, shifting them all is no correction.
        before, after = (self.norms(r) for r in (residual, residual - shift * response))
        return zero_if_diverged(theta + shift * (after <= _NO_WORSE * before)[:, None] * constant)

    def norms(self, residuals: Array) -> Array:
        """Each signal's norm, scaled by 1/√C."""
        mass = np.where(self.live, self.moments["mass"], np.inf)
        return np.asarray(np.sqrt((residuals**2 / mass).sum(axis=1)))

    def exact(self, ridge: Array, start: Array) -> tuple[Array, float]:
        """The θ with (A + diag(ridge))θ = b, and the share of b that it leaves unexplained.

        A large system is solved by bounded iteration from `start`, which may leave much.
        """
        if self.size <= _MAX_FACTORISED:
            return zero_if_diverged(self._factorised(ridge)), 0.0
        ridges, none = np.broadcast_to(ridge, self.b.shape), np.zeros(1)
        whole = np.maximum(self.norms(self.b), 1e-300)
        theta, left = np.where(self.live, start, 0.0), np.full(len(start), np.inf)
        for _ in range(_RESTARTS):
            theta = self.with_best_level(theta, ridge)
            change = self.approximate(
                ridges, self.residual(theta, ridge, none), _RESTART_LENGTH, _EXACT
            )
            theta, before = zero_if_diverged(theta + change), left
            left = self.norms(self.residual(theta, ridge, none)) / whole
            if ((left <= _EXACT) | (left > _STALLED * before)).all():
                break
        return theta, float(left.max())

    def dense(self) -> Array:
        """A as a plain array."""
        a = np.zeros((self.size, self.size))
        a[self.columns.rows, self.columns.column_numbers()] = self.columns.values
        return a

    def _factorised(self, ridge: Array) -> Array:
        import scipy.linalg  # noqa: PLC0415 - slow to load, and seldom needed.

        theta = np.zeros(self.b.shape)
        if not self.live.any():
            return theta
        scale = 1 / np.sqrt((self.moments["mass"] + ridge)[self.live])
        a = (self.dense() + np.diag(ridge))[np.ix_(self.live, self.live)] * scale * scale[:, None]
        b = (self.b[:, self.live] * scale).T
        with warnings.catch_warnings(action="ignore", category=scipy.linalg.LinAlgWarning):
            factors = scipy.linalg.lu_factor(a)
        pivots = np.abs(np.diag(factors[0]))
        if pivots.min() > 1e-14 * pivots.max():
            solution = scipy.linalg.lu_solve(factors, b)
        else:  # Singular, as A is on tiles with no ridge: take the smallest solution.
            solution = np.linalg.lstsq(a, b, rcond=1e-12)[0]
        theta[:, self.live] = solution.T * scale
        return theta


def zero_if_diverged(theta: Array) -> Array:
    """`theta`, with zeros for any signal whose weights are unusable."""
    return np.where((np.abs(theta) < MAX_WEIGHT).all(axis=1, keepdims=True), theta, 0.0)
