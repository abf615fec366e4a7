"""The returns that followed the rows of a log. `kernels.returns` finds those of a live stream."""

import numpy as np
from numpy.typing import ArrayLike

from ilstd_core.kernels.returns import backwards
from ilstd_core.kernels.state import Array


def discounted(
    rewards: ArrayLike, discounts: ArrayLike, lanes: ArrayLike = 0, following: Array | None = None
) -> Array:
    """G = r + g·G′ of each row, where G′ is that of its lane's next row.

    Args:
        rewards: One for each row, or a row of them.
        discounts: Each row's g, which is 0 where an episode ends.
        lanes: Each row's lane, numbered from 0.
        following: The G′ after these rows, by lane and column, or else 0. It is replaced by the
            G of each lane's first row, so that a long log can go through in parts, the last first.
    """
    returns = np.array(rewards, np.float64, order="C")
    table = returns[:, None] if returns.ndim == 1 else returns
    each = np.full(len(table), lanes, np.int64)
    if following is None:
        following = np.zeros((each.max(initial=0) + 1, table.shape[1]))
    backwards(table, np.full(len(table), discounts, float), each, following)
    return returns
