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


@reduction
def _scaled_square(values: Array, inverse_mass: Array, seen: int) -> float:
    total = 0.0
    for i in range(seen):
        total += values[i] * values[i] * inverse_mass[i]
    return total


@kernel
def relative_residual(mu: Array, b: Array, inverse_mass: Array, seen: int) -> float:
    """‖μ‖/‖b‖, both scaled by 1/√C. With b = 0, any residual counts as 1."""
    left, whole = _scaled_square(mu, inverse_mass, seen), _scaled_square(b, inverse_mass, seen)
    ratio = math.sqrt(left / whole) if whole else 1.0 if left else 0.0
    return ratio if ratio < 1e100 else 1e100


@primitive
def residual_is_stable(state: State) -> bool:
    """False if a check is due, and a signal's residual has grown well past its baseline."""
    counters, weights = state.counters[0], state.weights
    if counters.steps < counters.check_at:
        return True
    interval = 1 if counters.relapses else _INTERVAL  # On probation, check every step.
    counters.check_at = counters.steps + max(interval, counters.seen // _READS_PER_STEP)
    for k in range(state.signals.size):
        residual = relative_residual(
            weights.mu[k], weights.b[k], state.seen.inverse_mass, counters.seen
        )
        if residual > max(_GROWTH * state.signals[k].baseline, TOLERATED):
            return False
    return True


@primitive
def episode_end_needs_solve(counters: Any) -> bool:
    """Whether the episode that has just ended is worth a solve, as endings fix the values' level.

    It is when their number has doubled, and for each of the first few while steps are paused.
    """
    doubled = counters.episodes & (counters.episodes - 1) == 0
    return bool(
        doubled or (counters.episodes < _FEW_EPISODES and counters.steps <= counters.paused_until)
    )
