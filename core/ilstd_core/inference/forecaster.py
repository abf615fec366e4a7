"""Forecasts of states. `kernels.forecasting` has the method."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ilstd_core import estimates
from ilstd_core.data.features import Rows
from ilstd_core.forecasts import Forecast, check_forecasts
from ilstd_core.inference import diagnosis
from ilstd_core.inference.visits import Visits
from ilstd_core.kernels.forecasting import reaches
from ilstd_core.kernels.state import Array, State
from ilstd_core.learning.value_function import ValueFunction, without_history
from ilstd_core.settings import Settings


@dataclass(frozen=True)
class Forecaster:
    """A value function with its ranges. It stays as it is while the learner goes on."""

    visits: Visits
    ranges: Array
    cost_of_no_history: Array | float
    """By signal, how many times larger the errors are of states that come without a history."""
    codes: tuple[str, ...]
    forgets: bool

    @classmethod
    def of(
        cls, state: State, settings: Settings, function: ValueFunction, cost: Array | float
    ) -> Self:
        """`function` must be a lasting one."""
        check_forecasts(settings)
        function.check()
        visits, codes = Visits.of(state, function), diagnosis.codes(state, settings)
        return cls(visits, state.folds.ranges.copy(), cost, codes, bool(settings.half_life))

    def forecasts(self, inputs: Rows, level: float) -> Forecast:
        """The forecast of each input, in arrays of shape (rows, signals)."""
        values, _, visits, _ = self.visits.read(inputs)
        reach = reach_of(self.ranges, values, level)
        reach[:, : without_history(inputs)] *= self.cost_of_no_history
        codes = self.codes + (estimates.UNSEEN_STATE,) * (not visits.all())
        warnings = warnings_of(codes, reach, forgets=self.forgets)
        return Forecast(values, values - reach[0], values + reach[1], level, warnings)


def reach_of(ranges: Array, values: Array, level: float) -> Array:
    """How far the ranges go below these values, and then how far above."""
    reach = np.empty((2, *values.shape))
    reaches(ranges, np.ascontiguousarray(values), level, reach)
    return reach


def warnings_of(
    codes: tuple[str, ...], ends: Array, *, forgets: bool
) -> tuple[estimates.Caveat, ...]:
    """The session's warnings, and one that explains any infinite ends."""
    is_unexplained = estimates.NO_EPISODE_ENDED not in codes and bool(np.isinf(ends).any())
    return estimates.caveats(*codes, *(estimates.LITTLE_DATA,) * is_unexplained, forgets=forgets)
