"""One rough solve for all the weights: its ridge, its effort and its damping."""

from typing import NamedTuple

import numpy as np

from ilstd_core.kernels.state import Array, State
from ilstd_core.methods import ILSTD
from ilstd_core.settings import Settings
from ilstd_core.solving import ridge
from ilstd_core.solving.system import System, sane

# A solve gets a share of the work that the steps since the last one took, within these bounds.
_SHARE, _FREE_WORK = 0.15, 500_000
LEAST_ITERATIONS, _MOST_ITERATIONS = 20, 200
TOLERANCE = 1e-4
# An iteration carries a value one link further, so a sparser A gets at least this many iterations
# over its entries a column.
_REACH = 700
# In each feature's own units: how firmly a solve holds weights where they are. It gives way once
# there are this many transitions a feature, down to a share of C that rounding cannot overcome.
_DAMPING, _WELL_SEEN, _LEAST_DAMPING = 1e-3, 30, 1e-11


class Correction(NamedTuple):
    """Better weights, and the prior under which they were found."""

    theta: Array
    prior: ridge.Prior

    def residual(self, system: System) -> Array:
        """What they leave."""
        return system.residual(self.theta, self.prior.ridge, self.prior.pull)

    def unless(self, signals: Array, other: "Correction") -> "Correction":
        """This one, but with `other` for the `signals` that are true."""
        pairs = zip((other.theta, *other.prior), (self.theta, *self.prior), strict=True)
        theta, *prior = (np.where(signals, theirs.T, ours.T).T for theirs, ours in pairs)
        return Correction(theta, ridge.Prior(*prior))


def correct(
    state: State, settings: Settings, system: System, theta: Array, noise: Array
) -> Correction:
    """Solve from `theta`, changing nothing. `noise` is each signal's mean absolute TD error."""
    tally, n, method = state.tally[0], system.size, settings.method
    if isinstance(method, ILSTD) and method.step == "auto" and method.ridge is None:
        theta = system.levelled(theta, np.zeros(1))
        prior = ridge.choose(system, theta, noise)
    else:
        none = np.zeros(len(theta))
        prior = ridge.Prior(state.weights.ridge[:, :n], state.weights.pull[:, :n], none, none)
    affordable = int(_SHARE * tally["work"] + _FREE_WORK) // (system.product_cost + 1)
    needed = _REACH * n // (system.columns.rows.size + 1)
    iterations = min(max(affordable, needed, LEAST_ITERATIONS), _MOST_ITERATIONS)
    damping = _DAMPING * system.unit
    if not settings.half_life:
        damping /= max(1.0, tally["steps"] / (_WELL_SEEN * n + 1)) ** 2
    diagonal = prior.ridge + np.maximum(damping, _LEAST_DAMPING * system.moments["mass"])
    residual = system.residual(theta, prior.ridge, prior.pull)
    return Correction(sane(theta + system.rough(diagonal, residual, iterations, TOLERANCE)), prior)
