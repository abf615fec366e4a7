"""Whether data from one policy can speak for another."""

import math

# Support is poor when under this share of the data is in effect, or when the importance ratios
# average clearly under this, as they do if the evaluated policy takes actions that never appear.
# Higher values would also warn of data that is merely wasteful.
_MIN_EFFECTIVE_SHARE, _MIN_MEAN_RATIO = 0.1, 0.7


def effective_share(mean: float, mean_square: float) -> float:
    """Kish's E[w]² / E[w²]: the share of the data that weights with these moments leave."""
    return float(min(mean**2 / mean_square, 1.0)) if mean > 0 and mean_square > 0 else 0.0


def is_poor(share: float, mean_ratio: float, mean_square_ratio: float, count: float) -> bool:
    """Whether the effective `share` is small, or `count` ratios fall short of their mean of 1."""
    error = math.sqrt(max(mean_square_ratio - mean_ratio**2, 0.0) / max(count, 1.0))
    return bool(share < _MIN_EFFECTIVE_SHARE or mean_ratio + 3 * error < _MIN_MEAN_RATIO)
