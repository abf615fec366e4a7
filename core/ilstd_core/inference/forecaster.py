"""Forecasts of states. `kernels.forecasting` has the method."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ilstd_core import estimates
from ilstd_core.data.features import Rows
from ilstd_core.forecasts import Forecast
from ilstd_core.inference import diagnosis
from ilstd_core.inference.value_function import ValueFunction, without_history
from ilstd_core.inference.visits import Visits
from ilstd_core.kernels.forecasting import fill_reaches
from ilstd_core.kernels.state import Array, State
from ilstd_core.settings import Settings


@dataclass(frozen=True)
class Forecaster:
    """A value function with its ranges. It stays as it is while the learner goes on."""

    visits: Visits
    ranges: Array
    cost_of_no_history: Array | float
    """By signal, how many times larger the errors are of states that come without a history."""
    warnings: tuple[estimates.Caveat, ...]

    @classmethod
    def of(
        cls, state: State, settings: Settings, function: ValueFunction, cost: Array | float
    ) -> Self:
        """`function` must be a lasting one."""
        function.check()
        visits, warnings = Visits.of(state, function), diagnosis.warnings(state, settings)
        return cls(visits, state.folds.ranges.copy(), cost, warnings)

    def forecasts(self, inputs: Rows, level: float) -> Forecast:
        """The forecast of each input, in arrays of shape (rows, signals)."""
        values, _, visits, _ = self.visits.read(inputs)
        fill_reaches(self.ranges, rows := np.tile(values, 3), level)
        parts = np.array(np.hsplit(rows, 3))
        parts[1:, : without_history(inputs)] *= self.cost_of_no_history
        unseen = () if visits.all() else estimates.caveats(estimates.UNSEEN_STATE)
        return Forecast.of(list(parts), level, estimates.in_order(self.warnings + unseen))
