"""95% confidence intervals, by the bootstrap: errors are too skewed for a normal interval."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from ilstd_core.data.features import Floats

# More would steady the intervals' ends, at a cost paid for every point of every curve.
_RESAMPLES = 2000


@dataclass(frozen=True)
class MeanInterval:
    """A mean over the runs that did not diverge, or None if all did."""

    mean: float | None
    low: float | None
    high: float | None
    runs: int
    diverged: int


def mean_of(samples: Floats) -> MeanInterval:
    """Summarise one value per run."""
    kept = samples[np.isfinite(samples)]
    if not kept.size:
        return MeanInterval(None, None, None, samples.size, samples.size)
    low, high = _interval(_resampling(kept.size) @ kept)
    return MeanInterval(float(kept.mean()), low, high, samples.size, samples.size - kept.size)


def ratio_of(top: Floats, bottom: Floats) -> tuple[float, float, float]:
    """The ratio of two finite means and its interval, with runs paired by their trajectory."""
    weights = _resampling(top.size)
    return float(top.mean() / bottom.mean()), *_interval((weights @ top) / (weights @ bottom))


def quotient(top: Floats, bottom: Floats) -> Floats:
    """Each run's ratio, which counts as diverged if either part did."""
    finite = np.isfinite(top) & np.isfinite(bottom)
    result: Floats = np.divide(top, bottom, out=np.full(top.shape, np.inf), where=finite)
    return result


@cache
def _resampling(runs: int) -> Floats:
    """Each run's weight in each resample."""
    return np.random.default_rng(0).multinomial(runs, np.full(runs, 1 / runs), _RESAMPLES) / runs


def _interval(resampled: Floats) -> tuple[float, float]:
    low, high = np.percentile(resampled, [2.5, 97.5])
    return float(low), float(high)
