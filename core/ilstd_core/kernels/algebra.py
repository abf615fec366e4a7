"""NumPy's `@` and `solve`, with results that do not depend on BLAS's number of threads."""

import numpy as np

from ilstd_core.blas import one_thread
from ilstd_core.kernels.state import Array


def matmul(a: Array, b: Array) -> Array:
    """a @ b, for 2-D arrays."""
    with one_thread():
        return np.asarray(np.array(a, float, order="C") @ np.array(b, float, order="C"))


def solve(a: Array, ridge: Array, b: Array) -> Array:
    """The x with (a + diag(ridge)) x = b."""
    with one_thread():
        return np.asarray(np.linalg.solve(a + np.diag(ridge + np.full(len(a), 1e-13)), b))
