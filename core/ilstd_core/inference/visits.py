"""How much data bears on the states of a query."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ilstd_core.data.features import Rows
from ilstd_core.inference.value_function import ValueFunction
from ilstd_core.kernels.arrays import read_only_rows
from ilstd_core.kernels.spread import INFLATION, INVERSE_VISITS, spread
from ilstd_core.kernels.state import Array, State
from ilstd_core.kernels.tallies import FOLDS
from ilstd_core.solving.system import System

# A feature value this many times its root mean square is outside the data. Lower would also flag
# the tails of the data, and higher would put a narrow interval on an extrapolation.
_FAR = 8.0
# A query is encoded this many rows at a time. More take more memory, and fewer more calls.
_ROWS_AT_ONCE = 1024


class Reading(NamedTuple):
    """Arrays with one row for each state of a query."""

    values: Array
    moments: Array
    """Those of the deviations, as `spread` gives them."""
    visits: Array
    """A harmonic mean over the state's features. It is 0 if the data has nothing like the state."""
    inflation: Array
    """How far the ramp understates the state's noise, as it does if it was visited early on."""


@dataclass(frozen=True)
class Visits:
    """A value function, with what is known of each feature. The learner may go on meanwhile."""

    function: ValueFunction
    by_slot: Array
    has_clipped: bool

    @classmethod
    def of(cls, state: State, function: ValueFunction) -> Self:
        """`function` must be a lasting one."""
        system, counters = System(state), state.counters[0]
        exposure = state.folds.exposure[: system.size]
        usual = state.folds.progress["exposure"][0] / max(int(counters["steps"]), 1)
        mass = np.where(system.current, system.moments["mass"], 1.0)
        inverse_visits = np.where(exposure > 0, counters["sample_weight"] * system.unit / mass, 1e6)
        inflation = usual * system.moments["count"] / np.maximum(exposure, 1.0)
        largest = np.where(system.current, _FAR * np.sqrt(system.unit), 0.0)
        by_slot = np.stack([inverse_visits, inflation, largest], axis=1)
        return cls(function, by_slot, bool(counters["clipped"]))

    def read(self, inputs: Rows, deviations: Array | None = None) -> Reading:
        """Each state's value and visits, and its product with any `deviations` of θ, by slot."""
        if inputs.size > _ROWS_AT_ONCE:
            starts = range(0, inputs.size, _ROWS_AT_ONCE)
            parts = (inputs.part(at, min(at + _ROWS_AT_ONCE, inputs.size)) for at in starts)
            readings = [self.read(part, deviations) for part in parts]
            return Reading(*map(np.concatenate, zip(*readings, strict=True)))
        function, phi = self.function, self.function.coder.features(inputs)
        deviations = np.empty((len(self.by_slot), 0)) if deviations is None else deviations
        work, summary = np.empty(deviations.shape[1]), np.empty((phi.size, 2))
        moments = np.empty((phi.size, work.size // (FOLDS + 1), 3))
        given = function.index.table, deviations, self.by_slot, tuple(read_only_rows(phi))
        spread(*given, work, moments, summary)  # type: ignore[arg-type]
        visits = 1 / np.maximum(summary[:, INVERSE_VISITS], 1e-300)
        if not self.has_clipped and (outside := function.coder.outside(inputs)) is not None:
            visits[outside] = 0.0
        return Reading(function.of_features(phi, inputs), moments, visits, summary[:, INFLATION])
