"""The candidate solutions that are stacked. They all come from one A and b."""

from typing import NamedTuple

import numpy as np

from ilstd_core.encoders.base import Layout
from ilstd_core.kernels.prior import penalties
from ilstd_core.kernels.state import Array, State
from ilstd_core.settings import Settings
from ilstd_core.solving.solve import solve
from ilstd_core.solving.system import System, zero_if_diverged

# In transitions, for a feature of variance 1. A finer grid costs solves, and a mixture of two
# neighbours does about as well as the ridge between them.
_RIDGES = (0.01, 0.3, 5.0, 50.0, 500.0, 1e4)
# Linear terms and labels get this share of the ridge. They are few, and seldom fit mere noise.
_LINEAR_SHARE = 0.03
# On raw observations every ridge is raised by this, times the active features per transition so
# far. More tames the first extrapolations, and less is quicker to fit a smooth task.
_EARLY_RIDGE = 3.0
# Of each feature's C. Less lets rounding errors through where A is singular; more biases values.
_LEAST_RIDGE = 1e-10


class Candidate(NamedTuple):
    """A ridge, and the features that are solved for. Its place in `menu` is stored."""

    ridge: float
    linear: bool = True
    nonlinear: bool = True
    historical: bool = True
    drifting: bool = True
    persists: bool = False
    """Instead of solving, take every later reward to be the latest: "same as now"."""

    @property
    def is_baseline(self) -> bool:
        """Whether it is a constant or "same as now"."""
        return self.persists or not (self.linear or self.nonlinear)


def menu(settings: Settings, layout: Layout | None) -> list[Candidate]:
    """The candidates for a session."""
    candidates = [Candidate(ridge) for ridge in _RIDGES]
    if layout is None:
        return candidates
    candidates += [Candidate(1.0, nonlinear=False), Candidate(3e3, nonlinear=False, drifting=False)]
    candidates += [Candidate(_RIDGES[-1], linear=False, nonlinear=False, historical=False)]
    if settings.gamma < 1:
        candidates += [Candidate(_RIDGES[-1], historical=False, persists=True)]
    if layout.has_history:
        candidates += [Candidate(ridge, historical=False) for ridge in (3.0, 300.0)]
        candidates += [Candidate(1.0, nonlinear=False, historical=False, drifting=False)]
    return candidates


class Equations:
    """A and b, with the ridges of the prior in `kernels.prior`."""

    def __init__(self, state: State, layout: Layout | None) -> None:
        counters, system = state.counters[0], System(state)
        self._system, self._layout, self.size = system, layout, system.size
        self._features, moments = state.seen.features[: self.size], system.moments
        self.penalty = np.empty(self.size)
        """The ridge of a strength of one transition."""
        penalties(state, self.penalty)
        self.penalty *= counters["sample_weight"]
        # Until something is discounted or ends, the equations do not fix a constant's weight.
        unfixed = np.abs(system.diagonal()) < _LEAST_RIDGE * moments["mass"]
        self.least_ridge = np.where(unfixed, 1.0, _LEAST_RIDGE) * moments["mass"]
        if layout:
            activity = moments["count"] / max(counters["steps"], 1)
            fading = _EARLY_RIDGE * activity.sum() / max(counters["steps"], 1)
            self.least_ridge += fading * activity * self.penalty
            self.penalty *= np.where(layout.nonlinear[self._features], 1.0, _LINEAR_SHARE)

    def solve(self, candidate: Candidate, gamma: float) -> Array:
        """The candidate's θ, by signal and slot: (A + R)θ = b + Rθ₀, where R is its ridge.

        θ₀ is "same as now" for a signal that follows a column, and otherwise 0.
        """
        b, used, ridge = self._system.b, None, candidate.ridge * self.penalty + self.least_ridge
        if layout := self._layout:
            if len(layout.reward_weights) == len(b) and gamma < 1:
                theta, known = np.zeros(b.shape), self._features < layout.reward_weights.shape[1]
                theta[:, known] = layout.reward_weights[:, self._features[known]] / (1 - gamma)
                if candidate.persists:
                    return zero_if_diverged(theta)
                b = b + ridge * theta * (self._features > 0) * layout.follows[:, None]
            used = np.where(layout.nonlinear[self._features], candidate.nonlinear, candidate.linear)
            used &= candidate.historical | ~layout.historical[self._features]
            used &= candidate.drifting or ~np.isin(self._features, layout.drifting)
            used |= self._features == 0
        return zero_if_diverged(solve(self._system, ridge[None], b, used=used))
