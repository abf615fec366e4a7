"""Gaussian elimination on a band.

Slots follow the order in which features were first seen, so a long corridor of states gives a
narrow band. GMRES would need an iteration for each feature to carry a value from end to end.
"""

from ilstd_core.kernels.jit import kernel, primitive
from ilstd_core.kernels.krylov import Operator
from ilstd_core.kernels.state import Array
from ilstd_core.kernels.vectors import add_dense

# A smaller pivot of the scaled system is rounding error, so the matrix counts as singular.
_MIN_PIVOT = 1e-14


@kernel
def bandwidths(a: Operator) -> tuple[int, int]:
    """How far A's entries lie under its diagonal, and over it."""
    lower = upper = 0
    for j in range(a.offsets.size - 1):
        rows, first, last = a.rows[a.offsets[j] : a.offsets[j + 1]], j, j
        for i in range(rows.size):
            first, last = min(first, int(rows[i])), max(last, int(rows[i]))
        lower, upper = max(lower, last - j), max(upper, j - first)
    return lower, upper


@kernel
def fill(a: Operator, diagonal: Array, scale: Array, lower: int, band: Array, x: Array) -> None:
    """Set up (A + diag(diagonal))x = x, scaled on both sides, to be solved in place for each x.

    `band` is zeroed, of shape (n, 2·lower + upper + 1): swapping rows widens the upper part. An
    unknown whose scale is 0 comes out as 0.
    """
    top = band.shape[1] - lower - 1  # A[i, j] is band[j, top + i − j].
    for j in range(len(band)):
        for at in range(a.offsets[j], a.offsets[j + 1]):
            band[j, top + a.rows[at] - j] = a.values[at] * scale[a.rows[at]] * scale[j]
        band[j, top] += diagonal[j] * scale[j] ** 2 if scale[j] else 1.0
        for k in range(len(x)):
            x[k, j] *= scale[j]


@kernel
def eliminate(lower: int, band: Array, x: Array, first: int, stop: int) -> bool:
    """Clear the columns from `first` up to `stop` under the diagonal. False if A is singular."""
    regular, top = True, band.shape[1] - lower - 1
    for j in range(first, stop):
        regular = regular and _clear_under(band, top, j, min(lower, len(band) - 1 - j), x)
    return regular


@kernel
def substitute(scale: Array, lower: int, band: Array, x: Array) -> None:
    """Solve the triangle that elimination has left, and undo the scaling."""
    top = band.shape[1] - lower - 1
    for j in range(len(band) - 1, -1, -1):
        above = min(top, j)
        for k in range(len(x)):
            x[k, j] /= band[j, top]
            add_dense(x[k, j - above :], band[j, top - above :], -x[k, j], above)
            x[k, j] *= scale[j]


@primitive
def _clear_under(band: Array, top: int, j: int, depth: int, x: Array) -> bool:
    """Eliminate the `depth` entries under the diagonal of column `j`, pivoting on the largest."""
    column, best = band[j, top:], 0
    for i in range(1, depth + 1):
        best = i if abs(column[i]) > abs(column[best]) else best
    column[0], column[best] = column[best], column[0]
    if not abs(column[0]) > _MIN_PIVOT:
        return False
    for offset in range(1, min(top, len(band) - 1 - j) + 1):
        _reduce(band[j + offset, top - offset :], column, best, depth)
    for k in range(len(x)):
        _reduce(x[k, j:], column, best, depth)
    return True


@primitive
def _reduce(other: Array, column: Array, best: int, depth: int) -> None:
    other[0], other[best] = other[best], other[0]
    if other[0]:
        add_dense(other[1:], column[1:], -other[0] / column[0], depth)
