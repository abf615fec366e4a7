"""The default method's prior on the weights, θⱼ ~ N(level · uⱼ, σ² / (strength · pⱼ)).

σ² is the TD errors' variance, u the weights that give all states about the same value, and pⱼ the
feature's `penalty`. So the equations gain the ridge strength · pⱼ, which shrinks θ towards a common
level, and neither the features' units nor an offset in the rewards matter. `choose` estimates the
strength from θ's spread. Where several solves can be afforded, `solving.stacking` tries a range.
"""

from typing import Any

from ilstd_core.kernels.jit import kernel, primitive
from ilstd_core.kernels.state import Array, State

# Neighbouring features have similar weights, so the plain ratio of variances would shrink far too
# much. More lowers the variance of rare features' weights, and biases them towards the level.
_STRENGTH = 0.15
# In visits. A higher cap helps noisy problems, and slows those whose values have yet to spread.
_MAX_STRENGTH = 1.0
# Features count as indicators when this share of their mass is explained by being on or off. Lower
# would start graded features at a common level that they do not have.
_INDICATORS = 0.99
# A feature whose C has faded under this many visits is left out of restarts and level shifts.
# Lower moves weights that no data can bring back; higher leaves stale ones in place.
FADED = 0.1


@primitive
def mean_square(moments: Any) -> float:
    """A feature's mean square when it is active."""
    return float(moments.square / max(moments.count - moments.dropped, 1.0))


@primitive
def is_current(moments: Any) -> bool:
    """Whether a feature still has enough data to find its weight again if that is moved."""
    return bool(moments.mass > FADED * mean_square(moments))


@primitive
def direction(state: State, slot: int) -> float:
    """uⱼ: 1/φⱼ for an indicator, and near 0 for a feature of either sign."""
    moments = state.seen.moments[slot]
    return moments.total / moments.square if state.seen.inverse_mass[slot] else 0.0


@primitive
def penalty(state: State, slot: int) -> float:
    """pⱼ: the feature's variance, over the share of rows in which it is active."""
    moments = state.seen.moments[slot]
    mean = moments.total / max(moments.count - moments.dropped, 1.0)
    activity = moments.count / max(state.counters[0].steps, 1)
    return float(max(mean_square(moments) - activity * mean * mean, 0.0))


@kernel
def penalties(state: State, out: Array) -> None:
    """The `penalty` of each seen slot."""
    for slot in range(out.size):
        out[slot] = penalty(state, slot)


@primitive
def survey(state: State) -> tuple[float, bool]:
    """How often features have been active in all, weighted like C; and if they are indicators."""
    visits = explained = 0.0
    for slot in range(state.counters[0].seen):
        if state.seen.inverse_mass[slot]:
            moments = state.seen.moments[slot]
            visits += moments.mass / mean_square(moments)
            explained += moments.mass * direction(state, slot) ** 2
    return visits, explained > _INDICATORS * visits


@primitive
def choose(state: State, k: int, theta: Array, noise: float, visits: float) -> float:
    """Set signal `k`'s prior for weights like `theta`, by empirical Bayes. Returns the level.

    The strength is the ratio of the `noise`² in the TD errors to θ's variance about the level.
    """
    seen, moments, signal = state.counters[0].seen, state.seen.moments, state.signals[k]
    ridge, prior_rhs = state.weights.ridge[k], state.weights.prior_rhs[k]
    along = length = spread = live = count = 0.0
    for i in range(seen):
        along += moments[i].mass * direction(state, i) * theta[i]
        length += moments[i].mass * direction(state, i) ** 2
        live, count = live + (state.seen.inverse_mass[i] > 0), count + moments[i].count
    level = along / max(length, 1e-300)
    for i in range(seen):
        spread += moments[i].mass * (theta[i] - level * direction(state, i)) ** 2
    ratio = _STRENGTH * noise * noise * visits / max(spread, 1e-300)
    # Until features are seen again, a TD error is surprise at a new state, not noise.
    strength = (1 - live / max(count, 1.0)) * (ratio if ratio < _MAX_STRENGTH else _MAX_STRENGTH)
    for i in range(seen):  # The ridge fades with C, so that a forgotten feature stays put.
        remembered = moments[i].mass / max(moments[i].count * mean_square(moments[i]), 1e-300)
        ridge[i] = strength * remembered * penalty(state, i)
        prior_rhs[i] = ridge[i] * level * direction(state, i)
    signal.ridge_strength = strength
    return level
