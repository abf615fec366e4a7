"""Confidence intervals for states' values.

θ's sampling error is A⁻¹Σzδ. Each fold has its own part of that sum, so one solve per fold gives
vectors whose products with φ scatter as the error of φ·θ does.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ilstd_core import estimates
from ilstd_core.data.features import Rows
from ilstd_core.errors import InvalidInput
from ilstd_core.estimates import Estimate, student_quantile
from ilstd_core.inference import batch_means, diagnosis, tails, tallying
from ilstd_core.inference.policy_value import default_over, policy_value
from ilstd_core.inference.value_function import ValueFunction, lack_history
from ilstd_core.inference.visits import Visits
from ilstd_core.kernels.arrays import total_bytes
from ilstd_core.kernels.state import Array, State
from ilstd_core.kernels.tallies import FOLDS
from ilstd_core.pausing import borrowing, pause
from ilstd_core.settings import Settings
from ilstd_core.solving.solve import solve
from ilstd_core.solving.stacking import Stack
from ilstd_core.solving.system import System

# A state needs about this many visits, as a harmonic mean over its features. With fewer, a rare
# outcome may not have happened yet; more would withhold intervals that are sound.
_MIN_VISITS = 5.0
# The ramp understates the noise of a state that was visited mostly early on. That is made up for
# beyond this factor; within it the difference is mostly chance, and would only widen intervals.
_TOLERATED_INFLATION = 1.5
# Damping of the solve, relative to each feature's mean square and to C. Less lets rounding errors
# through where A is singular; more narrows the intervals of rare states on long horizons.
_DAMPING, _MIN_DAMPING = 1e-4, 1e-11
# An iterative solve that stops early gives intervals that are too narrow, and more takes longer.
_ITERATIONS, _TOLERANCE = 300, 1e-3
_EXCLUDED = 1e12


@dataclass(frozen=True)
class Intervals:
    """A value function with its uncertainty. It stays as it is while the learner goes on."""

    visits: Visits
    deviations: Array
    """By slot. Of θ and then, if there is one, of the θ for states without a history."""
    freedom: float
    unknown: Array
    """For each signal, whether no interval can be given for any state."""
    codes: tuple[str, ...]
    """The warnings that hold for every state."""
    jump: Array
    """For each signal, the size of an outcome that a state's visits may not have shown yet."""
    least_error: Array
    """For each signal, the error that the policy's value has from such an outcome."""
    forgets: bool

    @property
    def memory(self) -> int:
        """The bytes that it holds beside the learner's."""
        return total_bytes((self.deviations, self.visits.by_slot, self.visits.function.theta))

    def estimates(self, inputs: Rows, level: float) -> Estimate:
        """The estimate of each input's value, in arrays of shape (rows, signals)."""
        deviations = self.deviations[-1 if lack_history(inputs) else 0]
        values, moments, visits, inflation = self.visits.read(inputs, deviations)
        inflation = np.clip(inflation[:, None] / _TOLERATED_INFLATION, 1, 1e12)
        error = np.hypot(np.sqrt(moments[..., 0] * inflation), moments[..., 2])
        error[(visits < _MIN_VISITS)[:, None] | self.unknown | np.isnan(error)] = np.inf
        # The effective number of normal deviations is (folds + 2)/3, and 1 if one dominates.
        freedom = np.clip(3 * moments[..., 1] - 2, 1, self.freedom)
        least = np.maximum(tails.unseen_error(self.jump, visits[:, None]), self.least_error)
        reach = error * student_quantile(freedom, level)
        is_narrow = reach < least * student_quantile(self.freedom, level)
        error, freedom = (
            np.where(is_narrow, least, error),
            np.where(is_narrow, self.freedom, freedom),
        )
        codes = [estimates.UNSEEN_STATE] * (not visits.all())
        codes += [estimates.LITTLE_DATA] * bool((visits[visits > 0] < _MIN_VISITS).any())
        warnings = estimates.caveats(*self.codes, *codes, forgets=self.forgets)
        return Estimate.of(values, error, freedom, level, warnings)


def intervals_of(
    state: State, settings: Settings, function: ValueFunction, stack: Stack | None
) -> Intervals:
    """Solve for the folds' vectors. This changes nothing, and depends only on `state`."""
    if not settings.method.keeps_matrix:
        raise InvalidInput(
            "TD keeps no A, which a state's interval needs; use the method ILSTD or LSTD"
        )
    function.check()
    system, codes = System(state), diagnosis.codes(state, settings)
    weights = state.folds.totals["ramp"]
    unknown: Any = ~state.folds.errors[..., : system.size].any(axis=(1, 2))
    unknown |= not diagnosis.has_enough_blocks(state) or estimates.NO_EPISODE_ENDED in codes
    if unknown.any() and estimates.NO_EPISODE_ENDED not in codes:
        codes = (*codes, estimates.LITTLE_DATA)
    policy = policy_value(state, default_over(state))
    codes += (estimates.HEAVY_TAILS,) * policy.has_heavy_tails
    fits = _fits(state, system, stack)
    deviations = np.zeros((len(fits), system.size, settings.signals, FOLDS + 1))
    for fit, found in zip(() if unknown.all() else fits, deviations, strict=False):
        offsets = system.residual(fit.theta, np.zeros(1), np.zeros(1))
        scale = tallying.error_scale(state, settings)
        for k in np.flatnonzero(~unknown).tolist():
            pause()
            with borrowing(4 * 8 * FOLDS * system.size):
                sums = state.folds.errors[k, :, : system.size] * fit.noise[k]
                rhs = np.vstack([scale * batch_means.deviations(sums.T, weights).T, offsets[k]])
                diagonal = ridge_and_damping(state, settings, system, k) + fit.exclusion
                found[:, k] = solve(system, diagonal, rhs, _ITERATIONS, _TOLERANCE).T
    return Intervals(
        Visits.of(state, function),
        deviations.reshape(len(fits), system.size, settings.signals * (FOLDS + 1)),
        batch_means.degrees_of_freedom(weights),
        unknown,
        codes,
        # Two outcomes that are equally likely lie twice their standard deviation apart.
        np.maximum(policy.jump, 2 * np.sqrt(state.folds.ranges["usual_square"])),
        tails.unseen_error(policy.jump, policy.samples),
        bool(settings.half_life),
    )


class _Fit(NamedTuple):
    theta: Array
    exclusion: Array  # A ridge that holds at 0 the features which it does not use.
    noise: Array  # By signal: the size of its errors, against those in the folds.


def _fits(state: State, system: System, stack: Stack | None) -> list[_Fit]:
    """The weights that answer queries."""
    theta = state.weights.theta[:, : system.size]
    fits = [_Fit(theta, np.zeros(1), np.ones(len(theta)))]
    if stack and stack.layout and (memoryless := stack.memoryless()) is not None:
        unused = stack.layout.historical[state.seen.features[: system.size]]
        exclusion = _EXCLUDED * system.moments["mass"] * unused
        fits.append(_Fit(memoryless[:, : system.size], exclusion, stack.cost_of_no_history()))
    return fits


def ridge_and_damping(state: State, settings: Settings, system: System, signal: int) -> Array:
    """The ridge under which θ was found, and a little damping."""
    ridge = state.weights.ridge[signal, : system.size]
    if settings.method.keeps_inverse:
        ridge = ridge + (settings.method.given_ridge or 0.0)
    damping = np.maximum(_DAMPING * system.unit, _MIN_DAMPING * system.moments["mass"])
    return np.asarray(ridge + damping)[None]
