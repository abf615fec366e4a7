"""Claims, and the rule that turns measurements into verdicts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ilstd_core.data.features import Floats
from ilstd_lab.reproduce.intervals import ratio_of

CLOSE = 1.5
"""An error within this factor of another is what the papers' "close" is taken to mean."""


@dataclass(frozen=True)
class Case:
    """A claim on one problem: the ratio of two means, with its 95% interval."""

    name: str
    ratio: float | None
    low: float | None
    high: float | None
    diverged: int
    """Runs in which either side diverged. If there are any, there is no ratio."""
    holds: bool | None
    """None if the interval straddles the claim's bound."""


@dataclass(frozen=True)
class Claim:
    """A statement, as a bound on a ratio that is measured in one or more cases."""

    source: str
    statement: str
    test: str
    cases: Sequence[Case]

    @property
    def verdict(self) -> str:
        """What the cases add up to."""
        outcomes = {case.holds for case in self.cases}
        if False in outcomes:
            return "partly" if True in outcomes else "does not hold"
        if None in outcomes:
            return "holds where clear" if True in outcomes else "unclear"
        return "holds"


def claim(
    source: str,
    statement: str,
    ratio: str,
    cases: dict[str, tuple[Floats, Floats]],
    *,
    above: float = 0.0,
    below: float = math.inf,
) -> Claim:
    """Test that `ratio`, of the two means of each case, lies between the bounds."""
    bounds = [f"> {above:g}"] * (above > 0) + [f"< {below:g}"] * (below < math.inf)
    judged = [_judge(name, *pair, above, below) for name, pair in cases.items()]
    return Claim(source, statement, f"{ratio} {' and '.join(bounds)}", judged)


def _judge(name: str, top: Floats, bottom: Floats, above: float, below: float) -> Case:
    top_diverged, bottom_diverged = np.isinf(top), np.isinf(bottom)
    if diverged := int(np.sum(top_diverged | bottom_diverged)):
        if top_diverged.any() and bottom_diverged.any():
            return Case(name, None, None, None, diverged, None)
        # The side that ever diverges is the worse by any factor.
        holds = below == math.inf if top_diverged.any() else above == 0
        return Case(name, None, None, None, diverged, holds)
    ratio, low, high = ratio_of(top, bottom)
    inside, outside = above < low and high < below, high <= above or below <= low
    return Case(name, ratio, low, high, 0, inside if inside or outside else None)
