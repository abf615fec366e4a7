"""A prediction with a range for what will really happen.

Forecasts travel as rows of four parts, each with one number for each signal: the values, how far
the ranges reach below them, how far above, and the surprises.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ilstd_core import estimates
from ilstd_core.errors import InvalidInput
from ilstd_core.estimates import DEFAULT_LEVEL, Caveat, Ranged
from ilstd_core.settings import Settings

PARTS = 4
_LITTLE_DATA = estimates.caveats(estimates.LITTLE_DATA)


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(Ranged):
    """A value, and a range for the return that will follow. For several, the numbers are arrays.

    An `Estimate`'s interval is for the mean of that return, and shrinks as data comes in. This
    range does not. It is infinite until enough returns have been seen, and `warnings` then say so.
    """

    value: Any
    low: Any
    high: Any
    level: float = DEFAULT_LEVEL
    """The share of the returns that such ranges should hold."""
    warnings: tuple[Caveat, ...] = ()
    surprise: Any = None
    """From `step` and `replay`: the step's TD error, in units of its usual size."""

    @classmethod
    def of(cls, parts: Sequence[Any], level: float, warnings: tuple[Caveat, ...]) -> Self:
        """The forecast with these parts, of which the last may be left out."""
        value, below, above, *surprise = parts
        is_unbounded = below == math.inf if type(below) is float else np.isinf(below).any()
        if is_unbounded and all(each.code != estimates.NO_EPISODE_ENDED for each in warnings):
            warnings = estimates.in_order((*warnings, *_LITTLE_DATA))
        return cls(value, value - below, value + above, level, warnings, *surprise)


def checked_forecast_level(settings: Settings, level: object) -> float:
    """The level of a forecast that a session with these settings is asked for."""
    if settings.actions:
        raise InvalidInput(
            "a session with actions gives no forecasts, as it never sees the evaluated policy's "
            "returns: use estimate for the error of its values"
        )
    return estimates.checked_level(level)
