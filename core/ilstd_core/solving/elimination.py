"""Exact solves, for an A that is small or that can be ordered into a narrow band."""

from typing import Any

import numpy as np

from ilstd_core.kernels.banded import bandwidths, eliminate, fill, substitute
from ilstd_core.kernels.krylov import Operator
from ilstd_core.kernels.state import Array
from ilstd_core.solving.slices import slices

# Starting a loop costs about as much as this many multiplications in it.
_LOOP_COST = 32
# Past this the band's memory matters more than an exact answer, and GMRES is used.
_MAX_BAND_BYTES = 2**28
# With this few entries per column, as in a gridworld, reordering may narrow the band. With more it
# seldom does, and the attempt is wasted time.
_WORTH_REORDERING = 16


def solve(a: Operator, diagonal: Array, scale: Array, rhs: Array, budget: float) -> Array | None:
    """Like GMRES, but exact. None if A is singular, or a diagonal would take over `budget` work."""
    order = np.arange(a.offsets.size - 1)
    if not _affordable(a, budget):
        if a.rows.size > _WORTH_REORDERING * order.size:
            return None
        a, order = _reordered(a)
        if not _affordable(a, budget):
            return None
    lower, upper = bandwidths(a)
    solution = np.empty(rhs.shape)
    for k in range(len(diagonal)):
        rows = slice(k, k + 1) if len(diagonal) > 1 else slice(None)
        band, x = np.zeros((order.size, 2 * lower + upper + 1)), rhs[rows].take(order, axis=1)
        fill(a, diagonal[k][order], scale[k][order], lower, band, x)
        for first, stop in slices(order.size, lower * (lower + upper + len(x))):
            if not eliminate(lower, band, x, first, stop):
                return None
        substitute(scale[k][order], lower, band, x)
        solution[rows, order] = x
    return solution


def _affordable(a: Operator, budget: float) -> bool:
    n, (lower, upper) = a.offsets.size - 1, bandwidths(a)
    work = n * (lower + _LOOP_COST) * min(lower + upper + 1, n // 2 + 1)
    return work <= budget and 8 * n * (2 * lower + upper + 1) <= _MAX_BAND_BYTES


def _reordered(a: Operator) -> tuple[Operator, Array]:
    """A in reverse Cuthill–McKee order, and that order."""
    import scipy.sparse.csgraph  # noqa: PLC0415 - slow to load, and seldom needed.

    shape = (a.offsets.size - 1,) * 2
    matrix: Any = scipy.sparse.csc_array((a.values, a.rows, a.offsets), shape=shape, copy=True)
    matrix.sort_indices()  # Or the order would depend on how A is stored.
    links: Any = scipy.sparse.csc_matrix(abs(matrix) + abs(matrix.T))
    order = scipy.sparse.csgraph.reverse_cuthill_mckee(links, symmetric_mode=True).astype(np.int64)
    moved = matrix[order][:, order].tocsc()
    offsets, rows = moved.indptr.astype(np.int64), moved.indices.astype(np.uint32)
    return Operator(a.block[:0], offsets, rows, moved.data), order
