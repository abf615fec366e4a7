"""The returns of stored rows: G = r + g·G′, where G′ is that of the lane's next row."""

from typing import NamedTuple

import numpy as np

from ilstd_core.kernels.jit import kernel
from ilstd_core.kernels.state import Array


class Ahead(NamedTuple):
    """By row, its return as far as its episode is known. The whole is returns + left·V(φ′ₗₐₛₜ)."""

    returns: Array
    left: Array
    last: Array


def look_ahead(rewards: Array, discounts: Array, ends: Array, lanes: Array) -> Ahead:
    """`rewards` is by row and signal. A row that terminates has the discount 0."""
    returns, left = (np.array(each, float, order="C") for each in (rewards, discounts))
    found = Ahead(returns, left, np.arange(ends.size))
    later = np.full(int(lanes.max(initial=0)) + 1, -1)
    _backwards(lanes.astype(np.int64), ends, *found, later)
    return found


@kernel
def _backwards(
    lanes: Array, ends: Array, returns: Array, left: Array, last: Array, later: Array
) -> None:
    for t in range(lanes.size - 1, -1, -1):
        following = later[lanes[t]]
        if following >= 0 and not ends[t]:
            for k in range(returns.shape[1]):
                returns[t, k] += left[t] * returns[following, k]
            left[t] *= left[following]
            last[t] = last[following]
        later[lanes[t]] = t
