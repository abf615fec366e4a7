"""The returns that followed the rows of a log. `kernels.returns` finds those of a live stream."""

import numpy as np
from numpy.typing import ArrayLike

from ilstd_core.kernels.discounting import look_ahead
from ilstd_core.kernels.state import Array


def discounted(rewards: ArrayLike, discounts: ArrayLike) -> Array:
    """Gₜ = rₜ + gₜ·Gₜ₊₁, for one reward in each row or several. g is 0 where an episode ends."""
    table = np.column_stack([rewards])
    each = np.full(len(table), discounts, float)
    return look_ahead(table, each, each == 0, np.zeros(len(table))).returns.reshape(
        np.shape(rewards)
    )
