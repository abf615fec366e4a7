"""The default method's choice of its own lasting ridge.

Think of each weight, in its feature's own units, as drawn around a common level. The ridge is then
the ratio of the noise in the TD errors to the weights' spread around that level, and it shrinks
towards the level. So it vanishes when the data is clean, and neither the features' units nor an
offset in the rewards matter. It is worth at most one visit, so it holds only rare features.
"""

from typing import NamedTuple

import numpy as np

from ilstd_core.kernels.state import Array
from ilstd_core.solving.system import System

# Neighbouring features have similar weights, so the plain ratio would shrink far too much.
# More lowers the variance of rare features' weights, and biases them towards the level.
_STRENGTH = 0.15
# In visits. A higher cap helps noisy problems, and slows those whose values have yet to spread.
_MAX_STRENGTH = 1.0


class Prior(NamedTuple):
    """Arrays with one row per signal."""

    ridge: Array
    prior_rhs: Array
    """The ridge times the weights that it shrinks towards."""
    strength: Array
    """The ridge of a feature of size 1."""
    prior_value: Array
    """What a new feature is taken to be worth: the level, if features are indicators, else 0."""


def choose(system: System, theta: Array, noise: Array) -> Prior:
    """The prior for weights like `theta`, given each signal's mean absolute TD error."""
    mass, counts, constant = (
        system.moments["mass"],
        system.moments["count"],
        system.constant_direction,
    )
    level = (theta * (mass * constant)).sum(axis=1) / max((mass * constant**2).sum(), 1e-300)
    centre = level[:, None] * constant
    spread = (mass * (theta - centre) ** 2).sum(axis=1) / max(system.visits, 1e-300)
    # Until features are seen again, a TD error is surprise at a new state, not noise.
    repeated = 1 - system.live.sum() / max(counts.sum(), 1)
    strength = repeated * np.fmin(_STRENGTH * noise**2 / np.maximum(spread, 1e-300), _MAX_STRENGTH)
    # This is each feature's mean square, but it fades with C, so forgotten features stay put.
    ridge = strength[:, None] * (mass / np.maximum(counts, 1))
    return Prior(ridge, ridge * centre, strength, level * system.indicators)
