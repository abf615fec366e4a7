"""The algorithms, as in "Incremental Least-Squares Temporal Difference Learning" (2007).

Each takes the trace z, with the TD errors δ = r + gφ′·θ − φ·θ already in `scratch`, and returns
whether its weights are still bounded.
"""

import math
from typing import Any

from ilstd_core.kernels import ranking
from ilstd_core.kernels.jit import primitive, subroutine
from ilstd_core.kernels.matrix import add_outer, column_of
from ilstd_core.kernels.native import add_four
from ilstd_core.kernels.selection import select
from ilstd_core.kernels.state import MAX_WEIGHT, Array, Params, State, Step, Vector
from ilstd_core.kernels.step_sizes import step_size
from ilstd_core.kernels.vectors import add_dense, add_scaled, dot, padded, slot_at

# A smaller C counts as zero, so that 1/C stays finite.
MIN_MASS = 1e-200


@primitive
def accumulate(state: State, step: Step, z: Vector, scale: float) -> None:
    """Algorithm 6, lines 6 to 9: add the transition to A, b and μ."""
    add_outer(state, z, step.difference, scale)
    for k in range(state.signals.size):
        b, mu, bound = state.weights.b[k], state.weights.mu[k], state.scratch.score_bound[k]
        reward, delta = scale * step.rewards[k], scale * state.scratch.delta[k]
        if z.dense:
            add_scaled(b, z, reward)
            add_scaled(mu, z, delta)
            bound = math.inf
        for i in range(z.slots.size):  # The same in one pass, with a bound on the scores.
            slot, value = z.slots[i], z.values[i]
            residual = mu[slot] + value * delta
            b[slot], mu[slot] = b[slot] + value * reward, residual
            bound = max(bound, residual * residual * state.seen.inverse_mass[slot])
        state.scratch.score_bound[k] = bound
        _changed(state, k, z.slots)


@primitive
def ilstd(params: Params, state: State, alpha: float) -> bool:
    """Algorithm 6, lines 10 to 14: step m coordinates of θ down the residual μ."""
    for k in range(state.signals.size):
        theta, mu = state.weights.theta[k], state.weights.mu[k]
        dead_band = state.signals[k].dead_band * state.counters[0].sample_weight
        for _ in range(0 if state.scratch.score_bound[k] < dead_band else params.updates):
            j, factor = select(params, state, k)
            if j < 0:
                break
            score = mu[j] * mu[j] * state.seen.inverse_mass[j]
            if score < dead_band:
                state.scratch.score_bound[k] = score * ranking.SLACK
                break
            column = column_of(state, j)
            change = step_size(params, state, k, j, column, alpha * factor)
            if not abs(theta[j] + change) < MAX_WEIGHT:
                return False
            theta[j] += change
            _subtract_column(state, k, j, column, change)
    return True


@primitive
def td(state: State, z: Vector, alpha: float) -> bool:
    """Algorithm 2: θ ← θ + αδz."""
    stable = True
    for k in range(state.signals.size):
        theta, change = state.weights.theta[k], alpha * state.scratch.delta[k]
        for i in range(z.slots.size):
            weight = theta[z.slots[i]] + change * z.values[i]
            theta[z.slots[i]] = weight
            stable &= abs(weight) < MAX_WEIGHT
    return stable


@subroutine
def lstd(state: State, step: Step, z: Vector, scale: float) -> bool:
    """Algorithm 4: update P = (A + ωI)⁻¹ by Sherman and Morrison, and θ with it.

    θ moves by its exact increment. Multiplying P by b anew would lose digits to P's entries of 1/ω.
    """
    inverse, length = state.inverse, padded(state.counters[0].seen)
    gain = state.scratch.spare
    gain[:length] = 0.0
    for i in range(z.slots.size):
        add_dense(gain, inverse[z.slots[i]], scale * z.values[i], length)
    shrink = 1 / (1 + dot(gain, step.difference))
    for j in range(state.counters[0].seen):
        along = dot(inverse[j], step.difference)
        if along:
            add_dense(inverse[j], gain, -shrink * along, length)
    stable = True
    for k in range(state.signals.size):
        theta = state.weights.theta[k]
        add_dense(theta, gain, shrink * state.scratch.delta[k], length)
        for i in range(length):
            stable &= abs(theta[i]) < MAX_WEIGHT
    return stable


@subroutine
def init_new_features(state: State, phi: Vector) -> None:
    """Start the new features of `phi` at the prior. They are not in A yet, so μ holds."""
    counters, weights, active = state.counters[0], state.weights, 0
    for value in phi.values:
        active += value != 0
    if active > counters.mean_active + 0.5:
        return  # They are active besides the usual features, whose weights sum to the level.
    for i in range(phi.values.size):
        slot, value = slot_at(phi, i), phi.values[i]
        for k in range(state.signals.size if slot >= counters.initialised else 0):
            signal = state.signals[k]
            if signal.prior_value and abs(signal.prior_value) < MAX_WEIGHT * abs(value):
                weights.theta[k, slot] = weights.solved_theta[k, slot] = signal.prior_value / value
                weights.ridge[k, slot] = (
                    signal.ridge_strength * counters.sample_weight * value * value
                )
                weights.prior_rhs[k, slot] = weights.ridge[k, slot] * weights.theta[k, slot]


@primitive
def update_moments(state: State, phi: Vector, scale: float) -> None:
    """C ← C + ρφ², and the features' other moments."""
    moments, inverse_mass = state.seen.moments, state.seen.inverse_mass
    for i in range(phi.slots.size):
        mass = _add_moments(moments[phi.slots[i]], phi.values[i], 1.0, scale)
        inverse_mass[phi.slots[i]] = 1 / mass if mass > MIN_MASS else 0.0
    if phi.dense:  # The divisions are apart, so that they vectorise.
        for i in range(phi.values.size):
            count = 1.0 if phi.values[i] else 0.0
            inverse_mass[i] = _add_moments(moments[i], phi.values[i], count, scale)
        for i in range(phi.values.size):
            inverse_mass[i] = 1 / inverse_mass[i] if inverse_mass[i] > MIN_MASS else 0.0


@primitive
def _add_moments(moments: Any, value: float, count: float, scale: float) -> float:
    return add_four(moments, count, value, value * value, scale * value * value)


@primitive
def _subtract_column(state: State, signal: int, j: int, column: Vector, change: float) -> None:
    """μ ← μ − change · (A + ridge)[:, j]."""
    mu = state.weights.mu[signal]
    mu[j] -= change * state.weights.ridge[signal, j]
    add_scaled(mu, column, -change)
    state.scratch.score_bound[signal] = math.inf
    _changed(state, signal, column.slots)
    if not state.matrix.is_dense:
        ranking.raise_bounds(state, signal, j)


@primitive
def _changed(state: State, signal: int, slots: Array) -> None:
    for i in range(0 if state.matrix.is_dense else slots.size):
        ranking.raise_bounds(state, signal, slots[i])
