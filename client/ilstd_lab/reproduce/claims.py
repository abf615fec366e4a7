"""From runs to verdicts. Intervals are the bootstrap's, as errors are too skewed for the normal."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from ilstd_core.data.features import Floats
from ilstd_lab.reproduce.domains import Domain
from ilstd_lab.reproduce.trials import Trial

CLOSE = 1.5
"""An error within this factor of another is what the papers' "close" is taken to mean."""
# More would steady the intervals' ends, at a cost paid for every point of every curve.
_RESAMPLES = 2000

Pairs = dict[str, tuple[Floats, Floats]]
"""For each case, the top and the bottom of a ratio in each run."""
Method = Callable[[Domain], Trial]


class Mean(NamedTuple):
    """A mean and its 95% interval, over the runs that did not diverge, or None if all did."""

    mean: float | None
    low: float | None
    high: float | None
    runs: int
    diverged: int


@dataclass(frozen=True)
class Case:
    """A claim on one problem: the ratio of two means, with its 95% interval."""

    name: str
    holds: bool | None
    """None if the interval straddles the claim's bound."""
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    diverged: int = 0
    """Runs in which either side diverged. If there are any, there is no ratio."""


@dataclass(frozen=True)
class Claim:
    """A statement, which is tested as a bound on a ratio in one or more cases."""

    source: str
    statement: str
    test: str = ""
    cases: tuple[Case, ...] = ()

    def above(self, least: float, ratio: str, pairs: Pairs) -> Self:
        """Test that `ratio` exceeds `least`."""
        return self.between(least, math.inf, ratio, pairs)

    def below(self, most: float, ratio: str, pairs: Pairs) -> Self:
        """Test that `ratio` is under `most`."""
        return self.between(0, most, ratio, pairs)

    def between(self, least: float, most: float, ratio: str, pairs: Pairs) -> Self:
        """Test that `ratio`, of the two means of each pair, lies between the bounds."""
        bounds = [f"> {least:g}"] * (least > 0) + [f"< {most:g}"] * (most < math.inf)
        cases = tuple(_judge(name, *pair, least, most) for name, pair in pairs.items())
        return replace(self, test=f"{ratio} {' and '.join(bounds)}", cases=cases)

    @property
    def verdict(self) -> str:
        """What the cases add up to."""
        outcomes = {case.holds for case in self.cases}
        if False in outcomes:
            return "partly" if True in outcomes else "does not hold"
        if None in outcomes:
            return "holds where clear" if True in outcomes else "unclear"
        return "holds"


def versus(
    measure: Callable[[Trial], Floats], top: Method, bottom: Method, domains: Iterable[Domain]
) -> Pairs:
    """One measure of two methods, with a case for each problem."""
    return {each.name: (measure(top(each)), measure(bottom(each))) for each in domains}


def quotient(top: Floats, bottom: Floats) -> Floats:
    """Each run's ratio, which counts as diverged if either part did."""
    finite = np.isfinite(top) & np.isfinite(bottom)
    return np.asarray(np.divide(top, bottom, out=np.full(top.shape, np.inf), where=finite))


def mean_of(samples: Floats) -> Mean:
    """Summarise one value per run."""
    kept = samples[np.isfinite(samples)]
    if not kept.size:
        return Mean(None, None, None, samples.size, samples.size)
    low, high = np.percentile(_resampling(kept.size) @ kept, [2.5, 97.5]).tolist()
    return Mean(float(kept.mean()), low, high, samples.size, samples.size - kept.size)


def _judge(name: str, top: Floats, bottom: Floats, least: float, most: float) -> Case:
    if diverged := int(np.sum(np.isinf(top) | np.isinf(bottom))):
        # The side that ever diverges is the worse by any factor.
        holds = most == math.inf if np.isinf(top).any() else least == 0
        both = np.isinf(top).any() and np.isinf(bottom).any()
        return Case(name, None if both else holds, diverged=diverged)
    weights = _resampling(top.size)  # The same for both, which pairs runs by their trajectory.
    low, high = np.percentile((weights @ top) / (weights @ bottom), [2.5, 97.5]).tolist()
    inside, outside = least < low and high < most, high <= least or most <= low
    ratio = float(top.mean() / bottom.mean())
    return Case(name, inside if inside or outside else None, ratio, low, high)


@cache
def _resampling(runs: int) -> Floats:
    """Each run's weight in each resample."""
    return np.random.default_rng(0).multinomial(runs, np.full(runs, 1 / runs), _RESAMPLES) / runs
