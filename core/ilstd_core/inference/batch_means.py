"""The method of batch means: the variance of a sum, from how its nearly independent parts differ.

Part k is xₖ and holds a share wₖ of the data. The variance of Σx is Σ(xₖ − wₖΣx)² / (1 − Σwₖ²),
with 1/Σwₖ² − 1 degrees of freedom. In every function here the parts lie along the last axis.
"""

import numpy as np

from ilstd_core.kernels.state import Array


def deviations(parts: Array, weights: Array) -> Array:
    """(xₖ − wₖΣx) / √(1 − Σwₖ²). Their squares sum to the variance, after any linear map too."""
    shares = weights / max(weights.sum(), 1e-300)
    centred = parts - shares * parts.sum(axis=-1, keepdims=True)
    return np.asarray(centred / max(1 - (shares**2).sum(), 1e-9) ** 0.5)


def variance(parts: Array, weights: Array) -> Array:
    """The variance of the parts' sum."""
    return np.asarray((deviations(parts, weights) ** 2).sum(axis=-1))


def degrees_of_freedom(weights: Array) -> float:
    """Those of the variance, and at least 1."""
    return max(effective_count(weights, weights**2) - 1, 1.0)


def effective_count(weights: Array | float, squares: Array | float) -> float:
    """Kish's (Σw)² / Σw²: how many equal samples are worth as much as these weighted ones."""
    return float(np.sum(weights) ** 2 / max(np.sum(squares), 1e-300)) * (1 + 1e-12)
