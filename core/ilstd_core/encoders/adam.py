"""Gradient descent by Adam ("Adam: A Method for Stochastic Optimization", Kingma and Ba, 2015)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# How fast the means of the gradient and of its square move: the paper's 1 − β₁ and 1 − β₂.
_MEAN_RATE, _SQUARE_RATE = 0.1, 0.01
_EPSILON = 1e-7


class Adam:
    """Changes `values` in place. `rates` is one number, or one for each of them."""

    def __init__(self, values: NDArray[Any], rates: NDArray[Any] | float) -> None:
        self._values, self._rates, self._steps = values, np.asarray(rates, values.dtype), 0
        self._mean, self._square = np.zeros_like(values), np.zeros_like(values)

    def step(self, gradient: NDArray[Any], share: float = 1.0) -> None:
        """Move by `share` of the rates times m/√v, the means of the gradient and of its square.

        v starts as a plain mean. m starts at 0, so the first steps are short.
        """
        self._steps += 1
        self._mean += _MEAN_RATE * (gradient - self._mean)
        self._square += max(_SQUARE_RATE, 1 / self._steps) * (gradient * gradient - self._square)
        self._values -= share * self._rates * self._mean / (np.sqrt(self._square) + _EPSILON)
