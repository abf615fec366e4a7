"""Forecasts of states. `kernels.forecasting` has the method."""

from dataclasses import dataclass

import numpy as np

from ilstd_core import estimates
from ilstd_core.data.features import Rows
from ilstd_core.forecasts import Forecast
from ilstd_core.inference.value_function import without_history
from ilstd_core.inference.visits import Visits
from ilstd_core.kernels.forecasting import fill_reaches
from ilstd_core.kernels.state import Array
from ilstd_core.kernels.tallies import WAITING


@dataclass(frozen=True)
class Forecaster:
    """A value function with copies of its ranges, so that the learner may go on meanwhile."""

    visits: Visits
    ranges: Array
    residuals: Array
    cost_of_no_history: Array | float
    """By signal, how many times larger the errors are of states that come without a history."""
    warnings: tuple[estimates.Caveat, ...]

    def forecasts(self, inputs: Rows, level: float) -> Forecast:
        """The forecast of each input, in arrays of shape (rows, signals)."""
        values, visits, *_ = self.visits.read(inputs, np.empty((0, 0)))
        no_lanes, rows = np.zeros((0, self.ranges.size), WAITING), np.tile(values, 3)
        fill_reaches(self.ranges, self.residuals, no_lanes, rows, level)
        parts = np.array(np.hsplit(rows, 3))
        parts[1:, : without_history(inputs)] *= self.cost_of_no_history
        unseen = () if visits.all() else estimates.caveats(estimates.UNSEEN_STATE)
        return Forecast.of(list(parts), level, estimates.in_order(self.warnings + unseen))
