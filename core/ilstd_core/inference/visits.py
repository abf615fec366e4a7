"""How much data bears on the states of a query."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ilstd_core.data.features import Rows
from ilstd_core.inference.value_function import ValueFunction, in_parts
from ilstd_core.kernels.state import Array, State
from ilstd_core.settings import Settings
from ilstd_core.solving.system import System

# A feature value this many times its root mean square is outside the data. Lower would also flag
# the tails of the data, and higher would put a narrow interval on an extrapolation.
_FAR = 8.0


@dataclass(frozen=True)
class Visits:
    """A value function, with what is known of each feature. The learner may go on meanwhile."""

    function: ValueFunction
    by_slot: Array
    """Rows of 1, of one over the visits, and of the inflation: see `read`."""
    largest: Array
    """By slot, the largest value that is inside the data. A last 0 is for unseen features."""
    has_clipped: bool
    """Whether the outermost tiles have learnt from states beyond them."""
    steps: int

    @classmethod
    def of(cls, state: State, settings: Settings, function: ValueFunction) -> Self:
        """`function` must be a lasting one."""
        function.check()
        system, counters = System(state), state.counters[0]
        exposure = state.tallies.exposure[: system.size]
        usual = state.tallies.progress["exposure"][0] / max(int(counters["steps"]), 1)
        mass = np.where(system.current, system.moments["mass"], 1.0)
        inverse_visits = np.where(exposure > 0, counters["sample_weight"] * system.unit / mass, 1e6)
        inflation = usual * system.moments["count"] / np.maximum(exposure, 1.0)
        by_slot = np.array([np.ones(system.size), inverse_visits, inflation])
        largest = np.append(_FAR * np.sqrt(system.unit) * system.current, 0.0)
        steps = int(counters["steps"] + counters["forgotten"])
        return cls(function, by_slot, largest, bool(counters["clipped"] and settings.width), steps)

    def read(self, inputs: Rows, vectors: Array) -> tuple[Array, ...]:
        """By state: its values, its visits, their inflation, and its products with `vectors`.

        The visits are a harmonic mean over its features, or 0 if the data has nothing like it. The
        inflation is how far the ramp understates its noise, as it does if it was visited early on.
        """
        parts = [self._read(part, vectors) for part in in_parts(inputs)]
        return tuple(map(np.concatenate, zip(*parts, strict=True))) if parts[1:] else parts[0]

    def _read(self, inputs: Rows, vectors: Array) -> tuple[Array, ...]:
        function, phi = self.function, self.function.coder.features(inputs)
        active = phi._replace(values=1.0 * (phi.values != 0))
        count, inverse_visits, inflation = function.products(self.by_slot, active).T
        visits = np.maximum(count, 1) / np.maximum(inverse_visits, 1e-300)
        sizes = np.abs(phi.values) if phi.values.size else 1.0
        far = np.flatnonzero(sizes > function.of_slots(self.largest, phi))
        visits[phi.offsets.searchsorted(far, "right") - 1] = 0.0
        outside = None if self.has_clipped else function.coder.outside(inputs, self.steps)
        if outside is not None:
            visits[outside] = 0.0
        values, products = function.of_features(phi, inputs), function.products(vectors, phi)
        return values, visits, inflation / np.maximum(count, 1), products
