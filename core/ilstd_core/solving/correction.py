"""One approximate solve for all the weights: its ridge, its effort and its damping."""

from typing import NamedTuple

import numpy as np

from ilstd_core.kernels.state import Array, State
from ilstd_core.settings import Settings
from ilstd_core.solving import ridge
from ilstd_core.solving.system import System, zero_if_diverged

# A solve may take this share of the multiplications that the steps since the last one took, plus
# a fixed allowance, which keeps small problems exact. More buys accuracy with time per step.
_SHARE, _FREE_WORK = 0.15, 500_000
# Bounds on GMRES iterations. Fewer make no headway on a long horizon; more hold up learning.
MIN_ITERATIONS, _MAX_ITERATIONS = 20, 200
# GMRES stops once the residual has shrunk by this factor. Tighter only fits sampling noise.
TOLERANCE = 1e-4
# An iteration carries a value one transition further, so a sparse A needs more: at least this many
# divided by its entries per column. It trades accuracy on long chains against time.
_REACH = 700
# Tikhonov damping of each correction, relative to the feature's mean square. More keeps rare
# features from jumping, and slows convergence. It falls once there are `_WELL_SEEN` transitions per
# feature, down to a share of C that still outweighs rounding errors.
_DAMPING, _WELL_SEEN, _MIN_DAMPING = 1e-3, 30, 1e-11


class Correction(NamedTuple):
    """Better weights, and the prior under which they were found."""

    theta: Array
    prior: ridge.Prior

    def residual(self, system: System) -> Array:
        """The residual μ of these weights."""
        return system.residual(self.theta, self.prior.ridge, self.prior.prior_rhs)

    def unless(self, signals: Array, other: "Correction") -> "Correction":
        """This one, but with `other` for the `signals` that are true."""
        pairs = zip((other.theta, *other.prior), (self.theta, *self.prior), strict=True)
        theta, *prior = (np.where(signals, theirs.T, ours.T).T for theirs, ours in pairs)
        return Correction(theta, ridge.Prior(*prior))


def correct(
    state: State, settings: Settings, system: System, theta: Array, noise: Array
) -> Correction:
    """Solve from `theta`, changing nothing. `noise` is each signal's mean absolute TD error."""
    counters, n, method = state.counters[0], system.size, settings.method
    if method.chooses_ridge:
        theta = system.with_best_level(theta, np.zeros(1))
        prior = ridge.choose(system, theta, noise)
    else:
        none = np.zeros(len(theta))
        prior = ridge.Prior(state.weights.ridge[:, :n], state.weights.prior_rhs[:, :n], none, none)
    affordable = int(_SHARE * counters["work"] + _FREE_WORK) // (system.product_cost + 1)
    needed = _REACH * n // (system.columns.rows.size + 1)
    iterations = min(max(affordable, needed, MIN_ITERATIONS), _MAX_ITERATIONS)
    damping = _DAMPING * system.unit
    if not settings.half_life:
        damping /= max(1.0, counters["steps"] / (_WELL_SEEN * n + 1)) ** 2
    diagonal = prior.ridge + np.maximum(damping, _MIN_DAMPING * system.moments["mass"])
    residual = system.residual(theta, prior.ridge, prior.prior_rhs)
    return Correction(
        zero_if_diverged(theta + system.approximate(diagonal, residual, iterations, TOLERANCE)),
        prior,
    )
