"""Stacking (Wolpert, "Stacked Generalization"): a mixture of solutions under several priors.

On dense features the best ridge differs a millionfold from task to task. So one A is solved at
several ridges and for several subsets of the features, each candidate is scored on the rows that
follow (see `kernels.candidates`), and θ is the mixture that has done best.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ilstd_core.encoders.base import Layout
from ilstd_core.kernels import candidates as scoring
from ilstd_core.kernels.arrays import allocate, only_lanes, resize, total_bytes
from ilstd_core.kernels.batch_means import RAMP_HALF_LIVES
from ilstd_core.kernels.candidates import MOST, Candidates
from ilstd_core.kernels.guard import LEAST_STACKED
from ilstd_core.kernels.state import Array, State
from ilstd_core.settings import Settings
from ilstd_core.solving.candidates import Equations, menu
from ilstd_core.solving.system import System

# Added to the diagonal of the errors' products, as a share of the best candidate's squared error.
# More spreads the mixture over candidates that are about as good; less follows the scores' noise.
_SPREAD = 0.02
# A gain over a baseline is put down to chance up to this many times the squared error, divided by
# the number of independent returns. Less chases a random walk's accidents; more is slow to start.
_CHANCE = 5.0
_FEWEST_RETURNS = 2.0  # With no more than this, any gain is chance.
# Solves are the first share of the data apart or, if that is more, the second times features ·
# √steps, as a solve costs as much as some steps per feature. Less follows the data more closely.
_RAW_PACE, _PLAIN_PACE, _RELEARNING_PACE = (0.1, 0.03), (0.25, 0.09), (0.3, 0.06)
# After so many episodes, raw observations are taken to be a sample of one fixed task, unless the
# session forgets or follows a reading. Its solves then keep this slower pace, with no haste.
_MANY_EPISODES, _STEADY_PACE = 4, (0.25, 0.04)
# Solves come sooner, down to the last share of that, when one explains more of the recent TD
# errors than noise would: the data is then on the move. Lower values follow it better, for time.
_USUAL_STALENESS, _NOISE_PER_FEATURE, _MOST_HASTE = 0.03, 0.5, 0.2
_TIE = 1e-6  # Scores this close differ by rounding, which depends on the units.
_MEMORYLESS = MOST - 1  # The column of θ that holds the mixture for queries without history.
# Plain features are stacked if this share of them is active at once, and up to this many. Sparser
# rows leave the solves too large a part of the time, and more features make them take seconds.
_LEAST_SHARE, MOST_FEATURES = 0.1, 2048
NO_CANDIDATES = allocate(Candidates, {})


class Solution(NamedTuple):
    """Arrays with one row per signal."""

    theta: Array
    ridge: Array
    """About the ridge that the mixture amounts to."""
    candidates: Array


class Stack:
    """The candidates and their scores."""

    def __init__(self, settings: Settings, layout: Layout | None, began: int = 0) -> None:
        self._settings, self.layout, self._menu = settings, layout, menu(settings, layout)
        empty = allocate(Candidates, {"signals": settings.signals})
        empty.began[:] = began
        self.candidates = empty._replace(number=len(self._menu))

    @property
    def memory(self) -> int:
        """The bytes of state."""
        return total_bytes(self.candidates)

    @property
    def _sums(self) -> Array:
        return np.asarray(self.candidates.sums + self.candidates.earlier)

    def fit(self, state: State) -> None:
        """Grow to the slots and lanes of `state`."""
        sizes = {"slots": state.seen.features.size, "lanes": state.traces.lanes.size}
        self.candidates = resize(self.candidates, sizes)

    def keep_lanes(self, kept: NDArray[np.bool_]) -> None:
        """Forget the lanes that are not `kept`."""
        self.candidates = only_lanes(self.candidates, kept)

    def memoryless(self) -> Array | None:
        """The θ for a state that comes without its history, if features depend on that."""
        if self.layout is None or not self.layout.has_history:
            return None
        return np.ascontiguousarray(self.candidates.theta[:, :, _MEMORYLESS])

    def cost_of_no_history(self) -> Array:
        """By signal, the best RMSE of the candidates that use no history, over the best of all."""
        each = np.arange(len(self._menu))
        errors = scoring.error_products(self._sums, each)[:, each, each]
        without = errors[:, [not candidate.historical for candidate in self._menu]].min(axis=1)
        least = np.maximum(errors.min(axis=1), 1e-12 * np.abs(without) + 1e-300)
        return np.asarray(np.sqrt(np.maximum(without / least, 1.0)))

    def solution(self, state: State) -> Solution:
        """Solve and mix. This changes nothing."""
        equations, count = Equations(state, self.layout), len(self._menu)
        allowed = np.ones((self._settings.signals, count), np.bool_)
        shares, thetas = self._shares(allowed), np.zeros((len(allowed), equations.size, MOST))
        if not self.candidates.number:  # Only TD errors are wanted, so one candidate will do.
            shares = np.eye(count)[shares.argmax(axis=1)]
        for at, candidate in enumerate(self._menu):
            if self.candidates.number or shares[:, at].any():
                thetas[:, :, at] = equations.solve(candidate, self._settings.gamma)
        if self.candidates.number:
            allowed = self._possible(state, thetas[:, :, :count])
            shares = shares if allowed.all() else self._shares(allowed)
        if self.memoryless() is not None:
            own = self._shares(allowed & [not each.historical for each in self._menu])
            thetas[:, :, _MEMORYLESS] = (thetas[:, :, :count] * own[:, None]).sum(axis=2)
        logarithms = np.log([each.ridge for each in self._menu])
        ridge = np.exp((shares * logarithms).sum(axis=1))[:, None] * equations.penalty
        theta = (thetas[:, :, :count] * shares[:, None]).sum(axis=2)
        return Solution(theta, ridge + equations.least_ridge, thetas)

    def refresh(self, system: System) -> None:
        """Solve, take the mixture as θ, and score the new candidates from now on."""
        state, n = system.state, system.size
        theta, ridge, candidates = self.solution(state)
        state.weights.ridge[:, :n] = ridge  # With this prior, the mixture is the solution.
        state.weights.prior_rhs[:, :n] = -system.residual(theta, ridge)
        state.signals["ridge_strength"] = state.signals["prior_value"] = 0.0
        system.adopt(theta)
        self.fit(state)
        now, steps = self.candidates, int(state.counters["steps"][0])
        now.theta[:, :n] = candidates
        if not now.number:
            return
        now.unusual[:, : now.number] = scoring.inverse_spreads(self._sums, now.number)
        (first, latest), reach = now.began, RAMP_HALF_LIVES * (self._settings.half_life or math.inf)
        if steps - latest >= min(latest - first, reach):
            now.earlier[:], now.began[1] = now.sums, steps
            now.sums[:] = now.traces[:] = 0.0

    def interval(self, system: System, span: float, staleness: float) -> int:
        """The steps until the next solve, when the estimate rests on about `span` of them."""
        settings, layout, features = self._settings, self.layout, system.size
        growth, cost = _RAW_PACE if layout else _PLAIN_PACE
        may_move = not layout or settings.half_life or settings.actions or layout.follows.any()
        if not self.candidates.number:
            (growth, cost), staleness = _RELEARNING_PACE, 0.0
        elif not may_move and system.state.counters["episodes"][0] >= _MANY_EPISODES:
            (growth, cost), staleness = _STEADY_PACE, 0.0
        usual = max(growth * span, cost * features * math.sqrt(span))
        expected = _USUAL_STALENESS + _NOISE_PER_FEATURE * features / span
        return max(1, int(usual * max(expected / max(staleness, expected), _MOST_HASTE)))

    def for_relearning(self, layout: Layout | None) -> "Stack":
        """A stack for new features, which keeps these scores and adds none until `resume`."""
        successor = Stack(self._settings, layout)
        successor.add(self)
        successor.candidates = successor.candidates._replace(number=0)
        return successor

    def resume(self, predecessor: "Stack") -> None:
        """Go on scoring where `predecessor` stopped."""
        self.candidates = predecessor.candidates._replace(theta=self.candidates.theta)

    def add(self, other: "Stack") -> None:
        """Count the scores of `other` too."""
        self.candidates.earlier[:] += other._sums

    def _possible(self, state: State, thetas: Array) -> NDArray[np.bool_]:
        """By signal, the candidates whose mean value the rewards could add up to.

        Scores are of the last solve, so they cannot tell that this one was close to singular.
        """
        counters, left = state.counters[0], 1 - self._settings.gamma
        mean = state.seen.moments["total"][: thetas.shape[1], None] / max(counters["steps"], 1)
        totals = state.tallies.totals
        left = min(left, totals["horizons"].sum() / max(totals["steps"].sum(), 1e-300))
        possible = left * np.abs((thetas * mean).sum(axis=1)) <= 2 * counters["reward_peak"]
        possible |= [each.is_baseline for each in self._menu]
        return np.asarray(possible | ~possible.any(axis=1, keepdims=True))

    def _shares(self, allowed: NDArray[np.bool_]) -> Array:
        """By signal, the mixture of the `allowed` candidates with the least squared error.

        As in the James–Stein estimator, it is shrunk by as much as its gain may be chance: towards
        the better baseline and, before that, towards the best simple linear candidate if the signal
        follows a reading. Other values, such as a table's, have no reason to be nearly linear.
        """
        sums, shares = self._sums, np.zeros(allowed.shape)
        counts = scoring.independent_returns(sums)
        for k, chosen in enumerate(map(np.flatnonzero, allowed)):
            products = scoring.error_products(sums[k : k + 1], chosen)[0]
            found = np.empty((2, chosen.size))
            offered = list(enumerate(self._menu[place] for place in chosen))
            follows = self.layout is not None and k in np.flatnonzero(self.layout.follows)
            simple = [at for at, each in offered if follows and not each.drifting]
            baselines = [at for at, each in offered if each.is_baseline]
            best = max(products.diagonal().min(), 0.0)
            scoring.minimise_on_simplex(products + _SPREAD * best * np.eye(chosen.size), *found)
            mixture = found[0]
            for bases in filter(None, (simple, baselines)):
                errors = products.diagonal()[bases]
                base = bases[(errors <= errors.min() + _TIE * abs(errors.min())).argmax()]
                error = max((mixture * products * mixture[:, None]).sum(), 0.0)
                gain, chance = products[base, base] - error, _CHANCE * error / max(counts[k], 1)
                is_proven = gain > chance and counts[k] > _FEWEST_RETURNS
                mixture *= 1 - chance / gain if is_proven else 0.0
                mixture[base] += 1 - mixture.sum()
            shares[k, chosen] = mixture
        return shares


def in_use(state: State, settings: Settings, stack: Stack | None) -> Stack | None:
    """The stack that the session has from now on, if any. A new one makes a solve due.

    Plain features have one while many are active at once and most take several values. Indicators
    gain nothing from it, as their common level is the better prior.
    """
    counters, recent = state.counters[0], state.counters[0]["recent_active"]
    steps, seen = int(counters["steps"]), int(counters["seen"])
    if steps >= counters["refine_at"]:
        counters["peak_active"] = max(counters["peak_active"], counters["mean_active"], recent)
    if settings.encoder or seen < LEAST_STACKED or not settings.method.stacks:
        return stack
    moments, active = state.seen.moments[:seen], max(counters["peak_active"], recent)
    if stack:  # One that was stored without these counts has them in its moments.
        active = max(active, moments["count"].sum() / max(steps, 1))
    if active < max(LEAST_STACKED, _LEAST_SHARE * seen) or seen > MOST_FEATURES:
        return None
    visits = moments["count"] - moments["dropped"]
    graded = moments["total"] ** 2 < (1 - 1e-9) * visits * moments["square"]
    if not stack and 2 * np.count_nonzero(graded) > seen:
        stack, counters["refine_at"] = Stack(settings, None, steps), steps
    return stack
