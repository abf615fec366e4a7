"""A prediction with a range for what will really happen."""

from dataclasses import dataclass, replace
from typing import Any, Self

from ilstd_core.errors import InvalidInput
from ilstd_core.estimates import DEFAULT_LEVEL, Caveat, Ranged, plain
from ilstd_core.settings import Settings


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

    def __getitem__(self, index: Any) -> Self:
        """The forecast for some of the rows or signals. It keeps all the warnings."""
        value, low, high = (plain(part[index]) for part in (self.value, self.low, self.high))
        surprise = None if self.surprise is None else plain(self.surprise[index])
        return replace(self, value=value, low=low, high=high, surprise=surprise)


def check_forecasts(settings: Settings) -> None:
    """Raise unless a session with these settings sees the returns that it predicts."""
    if settings.actions:
        raise InvalidInput(
            "a session with actions gives no forecasts, as it never sees the evaluated policy's "
            "returns: use estimate for the error of its values"
        )
