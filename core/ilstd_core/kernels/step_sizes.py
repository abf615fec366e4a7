"""How far a step goes."""

from typing import Any

from ilstd_core.kernels.jit import primitive, subroutine
from ilstd_core.kernels.matrix import diagonal
from ilstd_core.kernels.state import Params, State, StepRule, Vector
from ilstd_core.kernels.vectors import add_scaled, dense_dot


@primitive
def episode_rate(params: Params, counters: Any) -> float:
    """The part of a schedule's α that changes only between episodes."""
    if params.step_rule < StepRule.PER_NONE:
        return 0.0
    episode = counters.episodes + 1.0
    alpha: float = params.alpha0 * (params.n0 + 1) / (params.n0 + episode**params.exponent)
    return alpha / episode if params.step_rule == StepRule.PER_EPISODE else alpha


@primitive
def step_size(
    params: Params, state: State, signal: int, j: int, column: Vector, alpha: float
) -> float:
    """The change to θⱼ, whose `column` of A is given."""
    mu, ridge = state.weights.mu[signal, j], state.weights.ridge[signal, j]
    if params.step_rule == StepRule.STEEPEST:
        return _steepest(state, signal, j, column, ridge)
    if params.step_rule != StepRule.AUTO:
        return float(alpha * mu / state.counters[0].sample_weight)
    if not state.seen.inverse_mass[j]:
        return 0.0
    # Aⱼⱼ alone would zero μⱼ, but diverges: it is tiny for a feature that stays on.
    return float(mu / (max(state.seen.moments[j].mass, diagonal(state.matrix, j, column)) + ridge))


@subroutine
def _steepest(state: State, signal: int, j: int, column: Vector, ridge: float) -> float:
    """The step that leaves the least ‖μ‖ (§3.6). Spreading the column fixes the sums' order."""
    seen, spread = state.counters[0].seen, state.scratch.dense
    add_scaled(spread, column, 1.0)
    spread[j] += ridge
    along = dense_dot(spread[:seen], state.weights.mu[signal])
    square = dense_dot(spread[:seen], spread)
    spread[:seen] = 0.0
    return along / square if square else 0.0
