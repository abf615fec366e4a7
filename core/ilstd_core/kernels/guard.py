"""The guard's alarm: a residual that grows may mean that coordinate steps are diverging.

`solving.guard` has the response.
"""

import math
from typing import Any

from ilstd_core.kernels.jit import kernel, primitive, reduction
from ilstd_core.kernels.state import Array, State

# Steps between checks. Fewer catch a divergence while it is smaller, and cost more time.
_INTERVAL = 32
# A check reads every seen feature, so checks thin out until they cost this many reads a step.
_READS_PER_STEP = 8
# While paused, each of this many first episodes gets a solve: early accuracy against time.
_FEW_EPISODES = 128
# The alarm needs the relative residual to have grown by this factor, and to be above `TOLERATED`.
# Lower values stop a divergence earlier, and raise more false alarms, each a product with A.
_GROWTH = 3.0
TOLERATED = 0.02
# The fewest steps between solves: accuracy in the first steps against a solve's fixed cost.
MIN_INTERVAL = 8
# Stacking needs this many active features. Fewer have little to gain from a stronger ridge.
LEAST_STACKED = 8
_WIDER = 1.25


@reduction
def _scaled_square(values: Array, inverse_mass: Array, seen: int) -> float:
    total = 0.0
    for i in range(seen):
        total += values[i] * values[i] * inverse_mass[i]
    return total


@primitive
def relative_residual(state: State, mu: Array, signal: int) -> float:
    """‖μ‖/‖b‖, both scaled by 1/√C. With b = 0, any residual counts as 1."""
    inverse_mass, seen = state.seen.inverse_mass, state.counters[0].seen
    left = _scaled_square(mu, inverse_mass, seen)
    whole = _scaled_square(state.weights.b[signal], inverse_mass, seen)
    ratio = math.sqrt(left / whole) if whole else 1.0 if left else 0.0
    return ratio if ratio < 1e100 else 1e100


@kernel
def relative_residuals(state: State, residuals: Array, out: Array) -> None:
    """The `relative_residual` of each signal."""
    for k in range(out.size):
        out[k] = relative_residual(state, residuals[k], k)


@primitive
def residual_is_stable(state: State) -> bool:
    """False if a check is due, and a signal's residual has grown well past its baseline."""
    counters, weights = state.counters[0], state.weights
    if counters.steps < counters.check_at:
        return True
    interval = 1 if counters.relapses else _INTERVAL  # On probation, check every step.
    counters.check_at = counters.steps + max(interval, counters.seen // _READS_PER_STEP)
    for k in range(state.signals.size):
        residual = relative_residual(state, weights.mu[k], k)
        if residual > max(_GROWTH * state.signals[k].baseline, TOLERATED):
            return False
    return True


@primitive
def needs_solve(counters: Any, ended: bool) -> bool:
    """Whether this step is worth a solve ahead of the schedule.

    Endings fix the values' level, so one is when their number has doubled, as is each of the first
    few while steps are paused. So is a step at which rows have grown wider than ever before.
    """
    if counters.recent_active >= max(LEAST_STACKED, _WIDER * counters.peak_active):
        return bool(counters.steps >= counters.solved_at + MIN_INTERVAL)
    paused = counters.episodes < _FEW_EPISODES and counters.steps <= counters.paused_until
    return bool(ended and (paused or counters.episodes & (counters.episodes - 1) == 0))
