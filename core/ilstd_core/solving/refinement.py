"""Refinement and the guard's response: when to solve, from where, and when to pause the steps.

All of it follows step counts and the data alone, never the clock or how the data was batched.
"""

import math

import numpy as np

from ilstd_core.kernels.guard import TOLERATED, relative_residual
from ilstd_core.kernels.state import Array, State
from ilstd_core.learning.allocation import forget_ranking
from ilstd_core.methods import ILSTD
from ilstd_core.settings import Settings
from ilstd_core.solving.correction import LEAST_ITERATIONS, TOLERANCE, correct
from ilstd_core.solving.system import System

LEAST_INTERVAL = 8
# The data grows by these shares between solves: as a rule, and at least while steps are paused.
_GROWTH, _PAUSED_GROWTH = 0.25, 0.02
# A cold start is taken unless it leaves over this many times the residual of a warm one.
_TIE = 2.0
# The default method skips a step that would move its weight by under a fifth of the weight's
# standard error. That is about this share of the TD errors' variance, in terms of μⱼ²/Cⱼ.
_DEAD_BAND = 0.05
# Steps have done harm when they leave this many times the residual that no steps would have.
_HARM = 2.0
# Each relapse doubles the pause, up to this many times.
_LONGEST_PAUSE = 4


def refine(state: State, settings: Settings) -> None:
    """Solve if that is due, or if the guard's alarm proves right; and plan the next solve."""
    tally, weights, system = state.tally[0], state.weights, System(state)
    n, steps = system.size, int(tally["steps"])
    theta, anchor = weights.theta[:, :n], weights.anchor[:, :n]
    now = unstepped = _sizes(state, weights.mu)
    if steps > tally["paused_until"]:
        unstepped = _sizes(
            state, system.residual(anchor, weights.ridge[:, :n], weights.pull[:, :n])
        )
    harmed = now > np.maximum(_HARM * unstepped, TOLERATED)
    doubtful = np.minimum(now, unstepped) > 1
    troubled = harmed
    if steps >= tally["refine_at"] or (harmed | doubtful).any():
        theta = np.where(harmed[:, None], anchor, theta)
        troubled = harmed | _solve(state, settings, system, theta, harmed, doubtful)
        tally["recoveries" if troubled.any() else "refinements"] += 1
        _plan(state, settings, system, in_trouble=bool(troubled.any()))
    state.signals["baseline"] = np.maximum(np.where(troubled, 0.0, now), _sizes(state, weights.mu))


def adopt(state: State, system: System, theta: Array) -> None:
    """Take `theta` as the weights, and compute μ afresh, which also sheds its rounding errors."""
    weights, n = state.weights, system.size
    weights.mu[:, :n] = system.residual(theta, weights.ridge[:, :n], weights.pull[:, :n])
    weights.theta[:, :n] = weights.anchor[:, :n] = theta
    forget_ranking(state)


def _sizes(state: State, residuals: Array) -> Array:
    pairs, seen = zip(residuals, state.weights.b, strict=True), int(state.tally["seen"][0])
    return np.array([relative_residual(mu, b, state.seen.rarity, seen) for mu, b in pairs])


def _solve(
    state: State, settings: Settings, system: System, theta: Array, harmed: Array, doubtful: Array
) -> Array:
    """Solve from `theta`, and say which signals were better solved from zero.

    Weights that leave a larger residual than none may hide faults in A's near-null directions,
    where no correction reaches. But on a long horizon noise alone does that, and a fresh start
    would lose what many solves have built. So both are tried, and a tie goes to the fresh start.
    """
    tally = state.tally[0]
    # TD errors from a time of trouble say nothing of the noise, so they set no ridge or dead band.
    noise = state.signals["td_total"] / max(1, tally["steps"] - tally["solved_at"]) * ~harmed
    chosen, restarts = correct(state, settings, system, theta, noise), doubtful
    if doubtful.any():
        cold = correct(state, settings, system, np.where(system.current, 0.0, theta), 0 * noise)
        warm_left, cold_left = (_sizes(state, each.residual(system)) for each in (chosen, cold))
        restarts = doubtful & (cold_left <= _TIE * warm_left + TOLERANCE)
        chosen = chosen.unless(restarts, cold)
    weights, signals, prior = state.weights, state.signals, chosen.prior
    weights.ridge[:, : system.size], weights.pull[:, : system.size] = prior.ridge, prior.pull
    signals["strength"], signals["fresh_value"] = prior.strength, prior.fresh_value
    signals["dead_band"] = _DEAD_BAND * noise**2 * ~restarts * (settings.method == ILSTD())
    tally["usual_active"] = system.moments["count"].sum() / max(tally["steps"], 1)
    adopt(state, system, chosen.theta)
    return restarts


def _plan(state: State, settings: Settings, system: System, *, in_trouble: bool) -> None:
    tally = state.tally[0]
    steps = int(tally["steps"])
    span = min(steps, (settings.half_life or math.inf) / _GROWTH)
    interval = max(LEAST_INTERVAL, int(span * _GROWTH))
    if steps > tally["paused_until"]:
        if in_trouble:
            tally["paused_until"] = steps + (interval << int(tally["relapses"])) // 2
        tally["relapses"] = min(tally["relapses"] + 1, _LONGEST_PAUSE) if in_trouble else 0
    if steps < tally["paused_until"]:  # Solves stand in for steps, as often as can be afforded.
        work_a_step = tally["work"] / max(1, steps - tally["solved_at"]) + 1
        earned = LEAST_ITERATIONS * system.product_cost / work_a_step
        interval = min(interval, int(max(LEAST_INTERVAL, span * _PAUSED_GROWTH, earned)))
    tally["refine_at"], tally["solved_at"], tally["work"] = steps + interval, steps, 0
    state.signals["td_total"] = 0.0
