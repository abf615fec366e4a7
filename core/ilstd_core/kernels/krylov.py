"""GMRES on A plus a diagonal, for several signals at once.

It calls no BLAS, whose sums depend on its number of threads.
"""

import math
from typing import NamedTuple

from ilstd_core.kernels.jit import kernel, primitive
from ilstd_core.kernels.references import by_reference
from ilstd_core.kernels.state import Array, Vector
from ilstd_core.kernels.vectors import add_dense, add_scaled, dense_dot


@by_reference
class Operator(NamedTuple):
    """A, as a dense block by column if that is not empty, else as compressed sparse columns."""

    block: Array
    offsets: Array
    rows: Array
    values: Array


@by_reference
class Krylov(NamedTuple):
    """Zeroed working space, each array with one row per signal."""

    basis: Array  # (signals, iterations + 1, n)
    triangle: Array  # (signals, iterations, iterations + 1), by column.
    rotations: Array  # (signals, iterations, 2)
    residuals: Array  # (signals, iterations + 1)
    depths: Array  # How many iterations each signal took.
    product: Array  # (signals, n)


@kernel
def multiply(a: Operator, x: Array, y: Array) -> None:
    """y[k] += A x[k] for each k, summed in column order in either form."""
    signals, n = x.shape
    if not a.block.size:
        for j in range(n):
            first, last = a.offsets[j], a.offsets[j + 1]
            for k in range(signals):
                add_scaled(y[k], Vector(a.rows[first:last], a.values[first:last]), x[k, j])
        return
    for j in range(0, n - 3, 4):  # Four columns at a time, to load and store y less.
        c0, c1, c2, c3 = a.block[j], a.block[j + 1], a.block[j + 2], a.block[j + 3]
        for k in range(signals):
            out, x0, x1, x2, x3 = y[k], x[k, j], x[k, j + 1], x[k, j + 2], x[k, j + 3]
            for i in range(n):
                out[i] = out[i] + c0[i] * x0 + c1[i] * x1 + c2[i] * x2 + c3[i] * x3
    for j in range(n - n % 4, n):
        for k in range(signals):
            add_dense(y[k], a.block[j], x[k, j], n)


@kernel
def begin(scale: Array, rhs: Array, space: Krylov) -> None:
    """Start on (A + diag(diagonal[k]))x[k] = rhs[k], scaled on both sides by `scale[k]`."""
    for k in range(len(rhs)):
        for i in range(rhs.shape[1]):
            space.basis[k, 0, i] = scale[k, i] * rhs[k, i]
        space.residuals[k, 0] = _normalise(space.basis[k, 0])


@kernel
def iterate(
    a: Operator,
    diagonal: Array,
    scale: Array,
    tolerance: float,
    space: Krylov,
    depths: tuple[int, int],
    x: Array,
) -> bool:
    """Take the iterations in the range `depths`, with `x` as scratch. False if no more are needed.

    A signal stops when its scaled residual has shrunk by `tolerance`.
    """
    signals, n = x.shape
    for depth in range(depths[0], depths[1]):
        for k in range(signals):
            for i in range(n):
                x[k, i] = scale[k, i] * space.basis[k, depth, i]
                space.product[k, i] = diagonal[k, i] * x[k, i]
        multiply(a, x, space.product)
        busy = False
        for k in range(signals):
            if space.depths[k] == depth and _is_open(space, k, tolerance):
                for i in range(n):
                    space.basis[k, depth + 1, i] = scale[k, i] * space.product[k, i]
                busy |= _extend(space, k, depth)
        if not busy:
            return False
    return True


@kernel
def finish(scale: Array, space: Krylov, x: Array) -> None:
    """Set each x[k] to the best solution that the iterations have found."""
    for k in range(len(x)):
        _combine(space, k, x[k])
        for i in range(x.shape[1]):
            x[k, i] *= scale[k, i]


@primitive
def _is_open(space: Krylov, k: int, tolerance: float) -> bool:
    left = 1.0
    for depth in range(space.depths[k]):
        left *= abs(space.rotations[k, depth, 1])
    return bool(space.residuals[k, space.depths[k]] != 0 and left > tolerance)


@primitive
def _normalise(vector: Array) -> float:
    norm = math.sqrt(dense_dot(vector, vector))
    factor = 1 / norm if norm else 0.0
    for i in range(vector.size):
        vector[i] *= factor
    return norm


@primitive
def _extend(space: Krylov, k: int, depth: int) -> bool:
    """One Arnoldi step, then the Givens rotations that keep the projected system triangular."""
    basis, column, turns = space.basis[k], space.triangle[k, depth], space.rotations[k]
    newest = basis[depth + 1]
    for i in range(depth + 1):
        column[i] = dense_dot(newest, basis[i])
        add_dense(newest, basis[i], -column[i], newest.size)
    column[depth + 1] = _normalise(newest)
    for i in range(depth):
        cos, sin, upper, lower = turns[i, 0], turns[i, 1], column[i], column[i + 1]
        column[i], column[i + 1] = cos * upper + sin * lower, cos * lower - sin * upper
    pivot = math.hypot(column[depth], column[depth + 1])
    if not pivot > 1e-14:  # The scaled system is singular along this direction.
        return False
    cos, sin = column[depth] / pivot, column[depth + 1] / pivot
    turns[depth, 0], turns[depth, 1], column[depth] = cos, sin, pivot
    residuals = space.residuals[k]
    residuals[depth], residuals[depth + 1] = cos * residuals[depth], -sin * residuals[depth]
    space.depths[k] += 1
    return True


@primitive
def _combine(space: Krylov, k: int, x: Array) -> None:
    """Solve the triangular system, and sum the basis with its coefficients."""
    coefficients, triangle = space.residuals[k], space.triangle[k]
    x[:] = 0.0
    for depth in range(space.depths[k] - 1, -1, -1):
        coefficient = coefficients[depth] / triangle[depth, depth]
        add_dense(coefficients, triangle[depth], -coefficient, depth)
        add_dense(x, space.basis[k, depth], coefficient, x.size)
