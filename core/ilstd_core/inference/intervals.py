"""Confidence intervals for states' values.

θ's sampling error is A⁻¹Σzδ. Each batch has its own part of that sum, so one solve per batch gives
vectors whose products with φ scatter as the error of φ·θ does.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ilstd_core import estimates
from ilstd_core.data.features import Rows
from ilstd_core.errors import InvalidInput
from ilstd_core.estimates import Estimate, student_quantile
from ilstd_core.inference import batch_means, diagnosis, tails, tallying
from ilstd_core.inference.policy_value import default_over, policy_value
from ilstd_core.inference.value_function import ValueFunction, without_history
from ilstd_core.inference.visits import Visits
from ilstd_core.kernels.arrays import total_bytes
from ilstd_core.kernels.state import Array, State
from ilstd_core.kernels.tallies import BATCHES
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
ITERATIONS, TOLERANCE = 300, 1e-3
_EXCLUDED = 1e12


@dataclass(frozen=True)
class Intervals:
    """A value function with its uncertainty. It stays as it is while the learner goes on."""

    visits: Visits
    deviations: Array
    """Those of θ and then, if there is one, of the θ for states without a history.

    For each signal in turn, they are each batch's deviation and θ's offset from the exact solution.
    """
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
        visits = self.visits
        return total_bytes((self.deviations, visits.by_slot, visits.largest, visits.function.theta))

    def estimates(self, inputs: Rows, level: float) -> Estimate:
        """The estimate of each input's value, in arrays of shape (rows, signals)."""
        deviations = self.deviations[-1 if without_history(inputs) == inputs.size else 0]
        values, visits, inflation, moves = self.visits.read(inputs, deviations)
        squares = moves.reshape(*values.shape, BATCHES + 1) ** 2
        variance, offset = squares[..., :-1].sum(axis=-1), squares[..., -1]
        inflation = (inflation[:, None] / _TOLERATED_INFLATION).clip(1, 1e12)
        error = np.sqrt(variance * inflation + offset)
        error[(visits < _MIN_VISITS)[:, None] | self.unknown | np.isnan(error)] = np.inf
        # Kish's count of n normal deviations' squares is (n + 2)/3, and 1 if one dominates.
        shares = squares[..., :-1] / np.maximum(variance[..., None], 1e-300)
        freedom = (3 / np.maximum((shares**2).sum(axis=-1), 1e-9) - 2).clip(1, self.freedom)
        least = np.maximum(tails.unseen_error(self.jump, visits[:, None]), self.least_error)
        reach = error * student_quantile(freedom, level)
        is_narrow = reach < least * student_quantile(self.freedom, level)
        error[is_narrow], freedom[is_narrow] = least[is_narrow], self.freedom
        codes = [estimates.UNSEEN_STATE] * (not visits.all())
        codes += [estimates.LITTLE_DATA] * bool((visits[visits > 0] < _MIN_VISITS).any())
        warnings = estimates.caveats(*self.codes, *codes, forgets=self.forgets)
        return Estimate.of(values, error, freedom, level, warnings)


def intervals_of(
    state: State, settings: Settings, function: ValueFunction, stack: Stack | None
) -> Intervals:
    """Solve for the batches' vectors. This changes nothing, and depends only on `state`."""
    if not settings.method.keeps_matrix:
        raise InvalidInput(
            "TD keeps no A, which a state's interval needs; use the method ILSTD or LSTD"
        )
    visits, system, tallies = Visits.of(state, settings, function), System(state), state.tallies
    codes, weights = diagnosis.codes(state, settings), tallies.totals["ramp"]
    unknown: Any = ~tallies.errors[..., : system.size].any(axis=(1, 2))
    unknown |= not diagnosis.has_enough_blocks(state) or estimates.NO_EPISODE_ENDED in codes
    if unknown.any() and estimates.NO_EPISODE_ENDED not in codes:
        codes = (*codes, estimates.LITTLE_DATA)
    policy = policy_value(state, default_over(state))
    codes += (estimates.HEAVY_TAILS,) * policy.has_heavy_tails
    fits = _fits(state, system, stack)
    deviations = np.zeros((len(fits), settings.signals, BATCHES + 1, system.size))
    for (theta, exclusion, noise), found in zip(fits, deviations, strict=True):
        offsets, scale = system.residual(theta), noise * tallying.error_scale(state, settings)
        for k in np.flatnonzero(~unknown).tolist():
            pause()
            with borrowing(4 * 8 * BATCHES * system.size):
                sums = batch_means.deviations(tallies.errors[k, :, : system.size].T, weights).T
                rhs = np.vstack([scale[k] * sums, offsets[k]])
                diagonal = ridge_and_damping(state, settings, system, k) + exclusion
                found[k] = solve(system, diagonal, rhs, ITERATIONS, TOLERANCE)
    return Intervals(
        visits,
        deviations.reshape(len(fits), settings.signals * (BATCHES + 1), system.size),
        batch_means.degrees_of_freedom(weights),
        unknown,
        codes,
        # Two outcomes that are equally likely lie twice their standard deviation apart.
        np.maximum(
            np.maximum(policy.jump, policy.rare), 2 * np.sqrt(tallies.ranges["usual_square"])
        ),
        tails.unseen_error(policy.jump, policy.samples),
        bool(settings.half_life),
    )


def _fits(state: State, system: System, stack: Stack | None) -> list[tuple[Array, Any, Array]]:
    """Each θ that answers queries, a ridge on what it leaves out, and its errors' relative size."""
    theta = state.weights.theta[:, : system.size]
    fits = [(theta, 0.0, np.ones(len(theta)))]
    if stack and stack.layout and (memoryless := stack.memoryless()) is not None:
        unused = stack.layout.historical[state.seen.features[: system.size]]
        exclusion = _EXCLUDED * system.moments["mass"] * unused
        fits.append((memoryless[:, : system.size], exclusion, stack.cost_of_no_history()))
    return fits


def ridge_and_damping(state: State, settings: Settings, system: System, signal: int) -> Array:
    """The ridge under which θ was found, and a little damping."""
    ridge = state.weights.ridge[signal, : system.size]
    if settings.method.keeps_inverse:
        ridge = ridge + (settings.method.given_ridge or 0.0)
    damping = np.maximum(_DAMPING * system.unit, _MIN_DAMPING * system.moments["mass"])
    return np.asarray(ridge + damping)[None]
