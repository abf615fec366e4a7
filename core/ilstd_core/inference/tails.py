"""What the shape of the returns says of their mean: its skew, heavy tails, and unseen outcomes.

Each function takes records of `RETURN_MOMENTS`, which hold the central sums mₙ = Σw(G − mean)ⁿ.
"""

import numpy as np

from ilstd_core.kernels.state import Array

# Tails are heavy when the kurtosis exceeds a normal's by this many roots of the count: the first if
# the returns scatter by more than their mean, as lognormal ones do, and else the second. Lower also
# warns of bounded returns with rare failures, whose intervals hold; higher misses some that do not.
_HEAVY, _VERY_HEAVY = 0.6, 1.5


def count(moments: Array) -> Array:
    """Kish's effective number of returns."""
    return np.asarray(moments["weight"] ** 2 / np.maximum(moments["weight_2"], 1e-300))


def skew(moments: Array) -> Array:
    """The skewness of the mean: that of one return over √n. It is ±1 if one is all the variance."""
    of_mean = _standardised(moments)[0] / np.sqrt(np.maximum(count(moments), 1))
    return np.asarray(of_mean.clip(-1, 1))


def are_heavy(moments: Array) -> Array:
    """Whether a few returns make up most of the variance, and the next could be larger still.

    That leaves out returns of just two values, for which alone the kurtosis is skewness² + 1.
    """
    skewness, kurtosis = _standardised(moments)
    is_wide = moments["second"] > moments["weight"] * moments["mean"] ** 2
    is_high = kurtosis > 3 + np.where(is_wide, _HEAVY, _VERY_HEAVY) * np.sqrt(count(moments))
    return np.asarray(is_high & (kurtosis > (skewness**2 + 1) * (1 + 1e-6)))


def unseen_jump(moments: Array, sample_weight: float) -> Array:
    """What a failure would cost, if the data has only ever shown one outcome; else 0.

    That is the whole return if it never varied, or else the last reward if that never did. With
    forgetting, a change counts until it has faded to half of a new sample's weight.
    """
    ending = moments["endings"] / np.maximum(moments["weight"], 1e-300)
    jump = np.where(moments["ending_changes"] < sample_weight / 2, ending, 0.0)
    return np.abs(np.where(moments["total_changes"] < sample_weight / 2, moments["mean"], jump))


def unseen_error(jump: Array | float, samples: Array | float) -> Array:
    """A standard error that allows for an outcome which n samples have not shown: 2·jump/(n + 4).

    At 95% that gives about the exact bound of Clopper and Pearson for no failure in n trials.
    """
    return np.asarray(2 * jump / (samples + 4))


def merged(a: Array, b: Array) -> Array:
    """The moments of two sets of returns together."""
    both = np.stack([a, b])
    weights, result = both["weight"], b.copy()
    for name in ("weight", "weight_2", "endings", "total_changes", "ending_changes"):
        result[name] = both[name].sum(axis=0)
    for changes, last in (("total_changes", "last_total"), ("ending_changes", "last_ending")):
        result[changes] += weights.all(axis=0) & ~np.isclose(a[last], b[last], 1e-9, 0)
        result[last] = np.where(b["weight"] > 0, b[last], a[last])
    result["mean"] = (weights * both["mean"]).sum(axis=0) / np.maximum(result["weight"], 1e-300)
    gap, second, third = both["mean"] - result["mean"], both["second"], both["third"]
    result["second"] = (second + weights * gap**2).sum(axis=0)
    result["third"] = (third + 3 * gap * second + weights * gap**3).sum(axis=0)
    fourth = both["fourth"] + 4 * gap * third + 6 * gap**2 * second + weights * gap**4
    result["fourth"] = fourth.sum(axis=0)
    return result


def _standardised(moments: Array) -> tuple[Array, Array]:
    """One return's skewness and kurtosis. Both are 0 where the returns differ only by rounding."""
    weight = np.maximum(moments["weight"], 1e-300)
    variance = moments["second"] / weight
    variance = np.where(variance > (1e-9 * moments["mean"]) ** 2 + 1e-140, variance, np.inf)
    return moments["third"] / weight / variance**1.5, moments["fourth"] / weight / variance**2
