"""Restarted GMRES (Saad and Schultz, "GMRES: A Generalized Minimal Residual Algorithm").

SciPy's takes one right-hand side at a time and orthogonalises in Python. With it, 100 episodes of
the mountain car take twice as long to learn, and a wide session's intervals 1.7 times as long.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from ilstd_core.kernels.refining import arnoldi
from ilstd_core.kernels.state import Array
from ilstd_core.pausing import borrowing, pause

LEAST_ROOM = 2**24
"""Bytes that a basis may always take. More make restarts rarer."""
# A basis has this many vectors. Fewer make no headway, and more cost more than they gain.
_LEAST_DEPTH, _MOST_DEPTH = 20, 300
# Restarts end once one leaves this share of the residual: the matrix is then all but singular.
_STALLED = 0.9

Product = Callable[[slice, Array], Array]
"""Multiplies a vector for each of some right-hand sides by that one's matrix."""


def gmres(
    product: Product, b: Array, x: Array, iterations: int, tolerance: float, room: int
) -> Array:
    """Improve each row of `x` until it leaves `tolerance` of that of `b`, within `room` bytes."""
    count, n = b.shape
    depth = min(iterations, n, _MOST_DEPTH, max(_LEAST_DEPTH, room // (8 * n)))
    each = 8 * (depth + 1) * (n + depth)
    together = min(count, max(1, room // each))
    with borrowing(together * each):
        for rows in (slice(at, at + together) for at in range(0, count, together)):
            goal, before = tolerance * np.linalg.norm(b[rows], axis=1), np.inf
            for done in range(0, iterations, depth):
                residual = b[rows] - product(rows, x[rows]) if x[rows].any() else b[rows]
                left = np.linalg.norm(residual, axis=1)
                wanted = (left > goal * 1.01) & (left < _STALLED * before) & np.isfinite(left)
                if not wanted.any():
                    break
                length, before = min(depth, iterations - done), left
                x[rows] += _cycle(product, rows, residual, np.where(wanted, goal, np.inf), length)
    return x


def _cycle(product: Product, rows: slice, residual: Array, goal: Array, depth: int) -> Array:
    """The correction in each residual's Krylov space that leaves the least of it."""
    count, n = residual.shape
    basis, hessenberg = np.zeros((count, depth + 1, n)), np.zeros((count, depth, depth + 1))
    norm, depths = np.linalg.norm(residual, axis=1), [0] * count
    busy = np.flatnonzero(norm > goal).tolist()
    basis[busy, 0] = residual[busy] / norm[busy, None]
    # With H the Hessenberg matrix, and q₀ = 1 and qᵀH = 0, the residual has shrunk by 1/‖q‖.
    null = np.eye(1, depth + 1).repeat(count, axis=0)
    for k in range(depth):
        newest = np.ascontiguousarray(product(rows, basis[:, k]))
        for row in busy:
            arnoldi(newest[row], k, basis[row], hessenberg[row], null[row])
            depths[row] += 1
        if not (busy := [r for r in busy if norm[r] > goal[r] * math.sqrt(null[r] @ null[r])]):
            break
        pause()
    correction = np.zeros(residual.shape)
    for row, k in enumerate(depths):
        if k:
            first = norm[row] * np.eye(k + 1, 1)
            correction[row] = (
                least_squares(hessenberg[row, :k, : k + 1].T, first).T @ basis[row, :k]
            )
    return correction


def least_squares(a: Array, b: Array) -> Array:
    """The smallest x that minimises ‖ax − b‖. It overwrites `a`."""
    options: Any = {"overwrite_a": True, "check_finite": False}
    return np.asarray(scipy.linalg.lstsq(a, b, 1e-12, lapack_driver="gelsy", **options)[0])
