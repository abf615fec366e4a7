"""The features of a state and an action, from those of the state. See `encoders.pairs`."""

from typing import Any

from ilstd_core.kernels.jit import kernel
from ilstd_core.kernels.state import Array


@kernel
def pair(
    states: Any, factors: Array, products: Array, stride: int, shared: tuple[int, int], out: Any
) -> None:
    """Fill `out` with each state's features, a copy times each factor, and then its `products`.

    Copies are `stride` features apart, and leave out the range `shared`.
    """
    at = 0
    for t in range(len(factors)):
        for block in range(factors.shape[1] + 1):
            factor = factors[t, block - 1] if block else 1.0
            for i in range(states.offsets[t], states.offsets[t + 1] if factor else 0):
                feature = states.indices[i]
                if not (block and shared[0] <= feature < shared[1]):
                    out.indices[at] = block * stride + feature
                    out.values[at] = factor * states.values[i] if states.values.size else factor
                    at += 1
        for i in range(products.shape[1]):
            out.indices[at] = (factors.shape[1] + 1) * stride + i
            out.values[at] = products[t, i]
            at += 1
        out.offsets[t + 1] = at
