"""Refinement: when to solve for all the weights, and from where.

All of it follows step counts and the data alone, never the clock or how the data was batched.
"""

import math

import numpy as np

from ilstd_core.kernels.guard import TOLERATED, relative_residual
from ilstd_core.kernels.ranking import reset_bounds
from ilstd_core.kernels.state import Array, State
from ilstd_core.settings import Settings
from ilstd_core.solving import guard
from ilstd_core.solving.blending import Blend
from ilstd_core.solving.correction import MIN_ITERATIONS, TOLERANCE, correct
from ilstd_core.solving.system import System

# The fewest steps between solves: accuracy in the first steps against a solve's fixed cost.
MIN_INTERVAL = 8
# The data grows by these shares between solves: as a rule, and at least while steps are paused.
# Smaller shares track LSTD more closely, and spend more time solving.
_GROWTH, _PAUSED_GROWTH = 0.25, 0.02
# A cold start is taken unless it leaves over this many times the residual of a warm one. Higher
# clears more hidden divergences, and throws away more sound progress on long horizons.
_TIE = 2.0
# The default method skips a step that would move its weight by under a fifth of the weight's
# standard error. That is about this share of the TD errors' variance, in terms of μⱼ²/Cⱼ. Wider
# saves more searching, and lags further behind the data.
_DEAD_BAND = 0.05
# Steps have done harm when they leave this many times the residual that no steps would have. Lower
# pauses steps that were only unlucky; higher lets a divergence spoil more predictions.
_HARM = 2.0


def refine(state: State, settings: Settings, blend: Blend | None) -> float:
    """Solve if that is due, or if the guard's alarm proves right; and schedule the next solve.

    Returns the largest of the signals' relative residuals from before.
    """
    counters, weights, system = state.counters[0], state.weights, System(state)
    n, steps = system.size, int(counters["steps"])
    theta, solved_theta = weights.theta[:, :n], weights.solved_theta[:, :n]
    now = unstepped = _sizes(state, weights.mu)
    if guard.mode(counters) is not guard.Mode.PAUSED:
        unstepped = _sizes(
            state, system.residual(solved_theta, weights.ridge[:, :n], weights.prior_rhs[:, :n])
        )
    harmed = now > np.maximum(_HARM * unstepped, TOLERATED)
    doubtful = np.minimum(now, unstepped) > 1
    troubled = harmed
    if steps >= counters["refine_at"] or (harmed | doubtful).any():
        # TD errors from a time of trouble say nothing of the noise.
        since = max(1, counters["steps"] - counters["solved_at"])
        noise = state.signals["td_absolute"] / since * ~harmed
        state.signals["dead_band"] = _DEAD_BAND * noise**2 * settings.method.has_dead_band
        span = min(steps, (settings.half_life or math.inf) / _GROWTH)
        if blend:
            before = theta.copy()
            adopt_blend(state, system, blend)
            staleness = _staleness(state, settings, system, theta - before, noise**2 * since)
            interval = blend.interval(span, n, staleness)
        else:
            interval = max(MIN_INTERVAL, int(span * _GROWTH))
            theta = np.where(harmed[:, None], solved_theta, theta)
            troubled = harmed | _solve(state, settings, system, theta, noise, doubtful)
        counters["recoveries" if troubled.any() else "refinements"] += 1
        event = guard.Event.RECOVERY if troubled.any() else guard.Event.REFINEMENT
        guard.move(counters, event, interval)
        _schedule(state, interval if blend else _if_paused(state, system, span, interval))
    state.signals["baseline"] = np.maximum(np.where(troubled, 0.0, now), _sizes(state, weights.mu))
    return float(now.max())


def adopt(state: State, system: System, theta: Array) -> None:
    """Take `theta` as the weights, and compute μ afresh, which also sheds its rounding errors."""
    weights, n = state.weights, system.size
    weights.mu[:, :n] = system.residual(theta, weights.ridge[:, :n], weights.prior_rhs[:, :n])
    weights.theta[:, :n] = weights.solved_theta[:, :n] = theta
    reset_bounds(state)


def adopt_blend(state: State, system: System, blend: Blend) -> None:
    """Take the blend as the weights, with the prior under which it is the exact solution."""
    solution, weights, n = blend.solution(state), state.weights, system.size
    blend.adopt(state, solution)
    weights.ridge[:, :n] = solution.ridge
    weights.prior_rhs[:, :n] = -system.residual(solution.theta, solution.ridge, np.zeros(1))
    adopt(state, system, solution.theta)


def _sizes(state: State, residuals: Array) -> Array:
    pairs, seen = zip(residuals, state.weights.b, strict=True), int(state.counters["seen"][0])
    return np.array([relative_residual(mu, b, state.seen.inverse_mass, seen) for mu, b in pairs])


def _solve(
    state: State, settings: Settings, system: System, theta: Array, noise: Array, doubtful: Array
) -> Array:
    """Solve from `theta`, and say which signals were better solved from zero.

    Weights that leave a larger residual than none may hide faults in A's near-null directions,
    where no correction reaches. But on a long horizon noise alone does that, and a fresh start
    would lose what many solves have built. So both are tried, and a tie goes to the fresh start.
    """
    counters = state.counters[0]
    chosen, restarts = correct(state, settings, system, theta, noise), doubtful
    if doubtful.any():
        cold = correct(state, settings, system, np.where(system.current, 0.0, theta), 0 * noise)
        warm_left, cold_left = (_sizes(state, each.residual(system)) for each in (chosen, cold))
        restarts = doubtful & (cold_left <= _TIE * warm_left + TOLERANCE)
        chosen = chosen.unless(restarts, cold)
    weights, signals, prior = state.weights, state.signals, chosen.prior
    weights.ridge[:, : system.size], weights.prior_rhs[:, : system.size] = (
        prior.ridge,
        prior.prior_rhs,
    )
    signals["ridge_strength"], signals["prior_value"] = prior.strength, prior.prior_value
    signals["dead_band"] *= ~restarts
    counters["mean_active"] = system.moments["count"].sum() / max(counters["steps"], 1)
    adopt(state, system, chosen.theta)
    return restarts


def _staleness(
    state: State, settings: Settings, system: System, change: Array, squares: Array
) -> float:
    """The share of the TD errors' `squares` since the last solve that a `change` of θ explains."""
    energy = np.abs((change * system.product(change)).sum(axis=1))
    energy *= (1 - settings.gamma * settings.lam) / state.counters["sample_weight"][0]
    return float((energy / np.where(squares > 0, squares, np.inf)).max())


def _if_paused(state: State, system: System, span: float, interval: int) -> int:
    """While steps are paused, solves stand in for them as often as can be afforded."""
    counters = state.counters[0]
    if counters["steps"] >= counters["paused_until"]:
        return interval
    work_per_step = counters["work"] / max(1, counters["steps"] - counters["solved_at"]) + 1
    earned = MIN_ITERATIONS * system.product_cost / work_per_step
    return min(interval, int(max(MIN_INTERVAL, span * _PAUSED_GROWTH, earned)))


def _schedule(state: State, interval: int) -> None:
    counters, steps = state.counters[0], int(state.counters["steps"][0])
    counters["refine_at"], counters["solved_at"], counters["work"] = steps + interval, steps, 0
    state.signals["td_absolute"] = 0.0
