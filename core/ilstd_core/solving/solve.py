"""The one solve of (A + diag(d))x = y: by LAPACK where that is affordable, and else by GMRES.

The choice follows A's entries alone, not their layout, and BLAS runs on one thread. So the same
equations give the same bits.
"""

import contextlib
import math
from typing import Any, NamedTuple

import numpy as np
import scipy

from ilstd_core import blas
from ilstd_core.kernels.refining import equilibrate, extent
from ilstd_core.kernels.state import Array
from ilstd_core.pausing import borrowing, pause
from ilstd_core.solving import gmres, storage
from ilstd_core.solving.system import System

# Up to this many unknowns, a dense factorisation is over before any other could be planned.
SMALL = 128
_TINY = 32  # No BLAS shares a solve for so few numbers among its threads.
# Factors take at most this much memory, or twice that of A's entries: 4,096 dense unknowns.
_MOST_BYTES = 2**27
# In the time of one multiplication with a sparse A, LAPACK does about this many on a dense matrix
# and on a band, and an iteration of GMRES spends as long as this many in Python.
_DENSE_SPEED, _BAND_SPEED, _ITERATION_COST = 20, 5, 20_000
# With this few entries per column, as in a gridworld, reordering may narrow the band.
_WORTH_REORDERING = 16
# A smaller pivot of the scaled system is rounding error, so the matrix counts as singular.
_LEAST_PIVOT = 1e-14
# What stands in for an exact solve that would not fit: accuracy against the wait for it.
_MOST_ITERATIONS, _TIGHTEST = 1200, 1e-7


class _Factors(NamedTuple):
    """A way to factorise: the unknowns in order, and their band unless `lower` is −1."""

    order: Array
    lower: int = -1
    upper: int = -1

    @property
    def shape(self) -> tuple[int, int]:
        n = self.order.size
        return n, n if self.lower < 0 else 2 * self.lower + self.upper + 1

    @property
    def cost(self) -> float:
        n, lower, upper = self.order.size, self.lower, self.upper
        if lower < 0:
            return n**3 / 3 / _DENSE_SPEED
        return n * (lower + SMALL) * (lower + upper + 1) / _BAND_SPEED


def solve(
    system: System,
    diagonal: Array,
    rhs: Array,
    iterations: int = _MOST_ITERATIONS,
    tolerance: float = 0.0,
    *,
    used: Array | None = None,
    start: Array | None = None,
) -> Array:
    """The x with (A + diag(diagonal[k]))x[k] = rhs[k]. A `diagonal` of one row serves them all.

    Args:
        iterations: It is exact if that takes no longer than GMRES may, with so many iterations.
        tolerance: GMRES stops once the residual has shrunk by this factor. With 0 the solve is
            exact whenever memory allows.
        used: Which features to solve for. The others, and those with no equation, come out as 0.
        start: Where GMRES begins, if not at 0.
    """
    order = (system.live if used is None else system.live & used).nonzero()[0]
    if not order.size:
        return np.zeros(rhs.shape)
    depth, ways = min(iterations, order.size), [_Factors(order)]
    if order.size > SMALL:
        each = len(rhs) / len(diagonal) * (system.product_cost + depth * order.size / 4)
        ways = _ways(system, order, depth / 2 * (_ITERATION_COST + each) if tolerance else math.inf)
    with blas.one_thread() if rhs.size > _TINY else contextlib.nullcontext():
        for factors in ways:
            with borrowing(8 * math.prod(factors.shape)):
                if (x := _factorised(system, factors, diagonal, rhs)) is not None:
                    return x
        effort = iterations, tolerance or _TIGHTEST
        return _iterated(system, order, np.broadcast_to(diagonal, rhs.shape), rhs, start, *effort)


def _ways(system: System, order: Array, budget: float) -> list[_Factors]:
    """The factorisations that fit in memory and within `budget`, the cheapest first."""
    entries, *widths = system.extent
    ways = [_Factors(order), _banded(system, order, *widths)]
    cheapest = min(way.cost for way in ways)
    if entries <= _WORTH_REORDERING * system.size and cheapest > SMALL * _ITERATION_COST:
        narrow = _cuthill_mckee(system)
        widths = list(extent(system.state, narrow.argsort())[1:])
        ways[1] = _banded(system, narrow[np.isin(narrow, order)], *widths)
    most = max(_MOST_BYTES, 16 * entries)
    ways = [way for way in ways if way.cost <= budget and 8 * math.prod(way.shape) <= most]
    return sorted(ways, key=lambda way: way.cost)


def _banded(system: System, order: Array, lower: int, upper: int) -> _Factors:
    return _Factors(order, upper, lower) if system.is_transposed else _Factors(order, lower, upper)


def _cuthill_mckee(system: System) -> Array:
    a = system.sparse()
    a.sort_indices()  # Or the order would depend on how A is stored.
    links: Any = scipy.sparse.csc_matrix(abs(a) + abs(a.T))
    return scipy.sparse.csgraph.reverse_cuthill_mckee(links, symmetric_mode=True).astype(np.int64)


def _scaled(system: System, factors: _Factors, diagonal: Array) -> tuple[Array, Array]:
    """A + diag(diagonal) as LAPACK takes it, with entries of about 1 at most, and its scale."""
    order, lower, upper = factors
    scale, a = np.empty(order.size), np.zeros(factors.shape)
    given = order, np.array(diagonal), system.is_transposed, max(lower + upper, -1)
    equilibrate(system.state, *given, scale, a)
    return a.T, scale


def _factorised(system: System, factors: _Factors, diagonal: Array, rhs: Array) -> Array | None:
    """None if a band is singular. A dense matrix that is gets the smallest solution."""
    (order, lower, upper), x, lapack = factors, np.zeros(rhs.shape), scipy.linalg.lapack
    for k in range(len(diagonal)):
        rows = slice(k, k + 1) if len(diagonal) > 1 else slice(None)
        a, scale = _scaled(system, factors, diagonal[k])
        b = (rhs[rows].take(order, axis=1) * scale).T
        if lower < 0:
            a, _, found, _ = lapack.dgesv(a, b, 1)
        else:
            a, swaps, _ = lapack.dgbtrf(a, lower, upper, overwrite_ab=True)
            found = lapack.dgbtrs(a, lower, upper, b, swaps)[0]
        pivots = a.diagonal() if lower < 0 else a[lower + upper]
        if not min(map(abs, pivots.tolist())) > _LEAST_PIVOT:
            if lower >= 0:
                return None
            del a, pivots
            found = gmres.least_squares(_scaled(system, factors, diagonal[k])[0], b)
        x[rows, order] = found.T * scale
        pause()
    return x


def _iterated(
    system: System,
    order: Array,
    diagonal: Array,
    rhs: Array,
    start: Array | None,
    iterations: int,
    tolerance: float,
) -> Array:
    scale = np.zeros(rhs.shape)
    scale[:, order] = 1 / np.sqrt(system.moments["mass"][order] + diagonal[:, order])
    with system.operator() as a:

        def product(rows: slice, v: Array) -> Array:
            x = scale[rows] * v
            return np.asarray(scale[rows] * ((a @ x.T).T + diagonal[rows] * x))

        first = np.zeros(rhs.shape) if start is None else start / np.where(scale, scale, np.inf)
        room = max(gmres.LEAST_ROOM, storage.EXPORTED_BYTES * system.extent[0])
        return scale * gmres.gmres(product, scale * rhs, first, iterations, tolerance, room)
