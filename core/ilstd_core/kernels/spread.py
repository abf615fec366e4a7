"""Reading error bars. Sums call no BLAS, whose results depend on its number of threads."""

import math

from ilstd_core.kernels.index import probe
from ilstd_core.kernels.jit import kernel, primitive
from ilstd_core.kernels.state import Array
from ilstd_core.kernels.tallies import FOLDS
from ilstd_core.kernels.vectors import add_dense, dense_dot

# The columns of `support` and `summary`.
INVERSE_VISITS, INFLATION, LARGEST = 0, 1, 2


@kernel
def products(rows: Array, theta: Array, seen: int, out: Array) -> None:
    """out[i, k] = rows[i] · theta[k], over the seen slots."""
    for i in range(len(rows)):
        for k in range(len(theta)):
            out[i, k] = dense_dot(rows[i, :seen], theta[k])


@kernel
def spread(
    table: Array,
    deviations: Array,
    support: Array,
    phi: tuple[Array, Array, Array],
    work: Array,
    moments: Array,
    summary: Array,
) -> None:
    """How far each fold would move each row's value, and how much data bears on the row.

    Args:
        deviations: By slot, for each signal in turn: `FOLDS` deviations of θ and then its offset.
        support: By slot, the three figures named above.
        moments: Gets, by row and signal, the deviations' sum of squares, the effective number of
            folds that make it up, and the offset.
        summary: Gets each row's means of the first two figures. They are infinite if it is unseen.
    """
    offsets, indices, values = phi
    for row in range(offsets.size - 1):
        work[:] = summary[row, :] = 0.0
        active = 0
        for at in range(offsets[row], offsets[row + 1]):
            slot, value = probe(table, indices[at])[1], values[at] if values.size else 1.0
            active += value != 0
            if value and 0 <= slot < len(support) and abs(value) <= support[slot, LARGEST]:
                add_dense(work, deviations[slot], value, work.size)
                add_dense(summary[row], support[slot], 1.0, LARGEST)
            elif value:
                summary[row, :] = math.inf
        for column in range(LARGEST):
            summary[row, column] /= max(active, 1)
        for k in range(moments.shape[1]):
            _summarise(work[k * (FOLDS + 1) :], moments[row, k])


@primitive
def _summarise(deviations: Array, into: Array) -> None:
    square = concentration = 0.0
    for fold in range(FOLDS):
        square += deviations[fold] ** 2
    for fold in range(FOLDS if square else 0):
        concentration += (deviations[fold] ** 2 / square) ** 2
    into[0], into[1], into[2] = square, 1 / concentration if square else FOLDS, deviations[FOLDS]
