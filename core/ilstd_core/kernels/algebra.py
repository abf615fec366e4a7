"""NumPy's `@` and `solve`, with results that do not depend on a BLAS or its number of threads."""

import numpy as np

from ilstd_core.kernels.arrays import zeros
from ilstd_core.kernels.products import PANEL, eliminate_rows, multiply_into, substitute_back
from ilstd_core.kernels.state import Array
from ilstd_core.pausing import borrowing, pause

# A product is summed over this many terms at a time, so that its right factor stays in the cache.
_DEPTH = 128
# Multiplications between pauses: a few milliseconds.
_WORK_PER_PAUSE = 2**25


def matmul(a: Array, b: Array) -> Array:
    """a @ b, for 2-D arrays."""
    columns = b.shape[1]
    result = zeros((len(a), _whole_panels(columns)))
    for first in range(0, len(b), _DEPTH):
        part = b[first : first + _DEPTH]
        right = zeros((len(part), result.shape[1]))
        right[:, :columns] = part
        multiply_into(result, np.array(a[:, first : first + _DEPTH], float, order="C"), right)
    return result[:, :columns]


def solve(a: Array, ridge: Array, b: Array) -> Array:
    """The x with (a + diag(ridge)) x = b, for a 2-D b and an a whose entries are about 1 at most.

    An unknown that the system does not determine comes out as 0.
    """
    n, columns = b.shape
    size = _whole_panels(n)
    width = size + _whole_panels(columns)
    stride = width + PANEL // 2  # Rows a power of two apart would compete for the same cache sets.
    with borrowing(8 * size * stride):
        m = zeros((size, stride))
        m[:n, :n], m[:n, size : size + columns] = a, b
        m.reshape(-1)[:: stride + 1][:n] += ridge
        step = PANEL * max(1, _WORK_PER_PAUSE // (PANEL * size * width + 1))
        for first in range(0, size, step):
            eliminate_rows(m, width, first, min(first + step, size))
            pause()
        substitute_back(m, width)
        return -m[:n, size : size + columns]


def _whole_panels(count: int) -> int:
    return -(-count // PANEL) * PANEL
