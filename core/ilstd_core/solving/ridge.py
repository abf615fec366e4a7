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
_STRENGTH = 0.15
_MOST = 1.0


class Prior(NamedTuple):
    """Arrays with one row a signal."""

    ridge: Array
    pull: Array
    """The ridge times the weights that it shrinks towards."""
    strength: Array
    """The ridge of a feature of size 1."""
    fresh_value: Array
    """What a new feature is taken to be worth: the level, if features are indicators, else 0."""


def choose(system: System, theta: Array, noise: Array) -> Prior:
    """The prior for weights like `theta`, given each signal's mean absolute TD error."""
    mass, counts, flat = system.moments["mass"], system.moments["count"], system.flat
    level = (theta * (mass * flat)).sum(axis=1) / max((mass * flat**2).sum(), 1e-300)
    centre = level[:, None] * flat
    spread = (mass * (theta - centre) ** 2).sum(axis=1) / max(system.visits, 1e-300)
    # Until features are seen again, a TD error is surprise at a new state, not noise.
    repeated = 1 - system.live.sum() / max(counts.sum(), 1)
    strength = repeated * np.fmin(_STRENGTH * noise**2 / np.maximum(spread, 1e-300), _MOST)
    # This is each feature's mean square, but it fades with C, so forgotten features stay put.
    ridge = strength[:, None] * (mass / np.maximum(counts, 1))
    return Prior(ridge, ridge * centre, strength, level * system.indicators)
