"""The returns that followed stored rows. `kernels.returns` finds those of a live stream."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ilstd_core.data.features import Floats


def discounted(rewards: ArrayLike, discounts: ArrayLike, lanes: ArrayLike = 0) -> Floats:
    """G = r + g·G′, where G′ is that of the lane's next row, and 0 after its last.

    A row has one finite reward or several. Its g is 0 where an episode ends. With each lane's rows
    together, these equations are bidiagonal, so one pass of back substitution solves them.
    """
    from scipy.linalg.lapack import dtbtrs  # noqa: PLC0415 - slow to load.

    returns = np.array(rewards, np.float64)
    if returns.size:
        lanes = np.broadcast_to(lanes, len(returns))
        order = lanes.argsort(kind="stable")
        links = np.broadcast_to(discounts, lanes.size)[order[:-1]] * (np.diff(lanes[order]) == 0)
        diagonals = [np.append(0.0, -1.0 * links), np.ones(lanes.size)]
        returns[order] = dtbtrs(np.array(diagonals), returns[order], diag="U")[0]
    return returns


def look_ahead(
    rewards: Floats, discounts: Floats, ends: NDArray[np.bool_], lanes: NDArray[Any]
) -> tuple[Floats, Floats, NDArray[np.intp]]:
    """Each row's return as far as its episode is known, the discount of the rest, and its last row.

    So the whole return is G + left·V(φ′ₗₐₛₜ). A row that terminates has the discount 0.
    """
    is_last = ends.copy()
    is_last[-1 - np.unique(lanes[::-1], return_index=True)[1]] = True
    going, rows = discounts * ~is_last, np.arange(ends.size)
    left = discounted(discounts * is_last, going, lanes)
    last = discounted(rows * is_last, ~is_last, lanes).astype(np.intp)
    return discounted(rewards, going, lanes), left, last
