"""Refinement: when to solve for all the weights, under which prior, and from where.

All of it follows step counts and the data alone, never the clock or how the data was batched.
"""

import math

import numpy as np

from ilstd_core.kernels import refining
from ilstd_core.kernels.guard import MIN_INTERVAL
from ilstd_core.kernels.state import Array, State
from ilstd_core.settings import Settings
from ilstd_core.solving import guard
from ilstd_core.solving.solve import SMALL, solve
from ilstd_core.solving.stacking import Stack
from ilstd_core.solving.system import System

# The data grows by these shares between solves: as a rule, and while a small A's steps are paused.
# Smaller shares track LSTD more closely, and spend more time solving.
_GROWTH, _PAUSED_GROWTH = 0.25, 0.02
# A young session also takes this many steps per feature between solves. Fewer make its first
# hundred values a little better, and a crowd of new sessions much slower.
_PER_FEATURE = 0.5
# A cold start is taken unless it leaves over this many times the residual of a warm one. Higher
# clears more hidden divergences, and throws away more sound progress on long horizons.
_TIE = 2.0
# The default method skips a step that would move its weight by under a fifth of the weight's
# standard error. That is about this share of the TD errors' variance, in terms of μⱼ²/Cⱼ. Wider
# saves more searching, and lags further behind the data.
_DEAD_BAND = 0.05
# Bounds on GMRES iterations. Fewer make no headway on a long horizon; more hold up learning.
_MIN_ITERATIONS, _MAX_ITERATIONS = 20, 200
# GMRES stops once the residual has shrunk by this factor. Tighter only fits sampling noise.
_TOLERANCE = 1e-4
# An iteration carries a value one transition further, so a sparse A needs more: at least this many
# divided by its entries per column. It trades accuracy on long chains against time.
_REACH = 700
# Tikhonov damping of each correction, in visits. More keeps rare features from jumping, and slows
# convergence. It falls once there are `_WELL_SEEN` transitions per feature.
_DAMPING, _WELL_SEEN = 1e-3, 30


def refine(state: State, settings: Settings, stack: Stack | None) -> float:
    """Solve if that is due, or if the guard's alarm proves right; and schedule the next solve.

    Returns the largest of the signals' relative residuals from before.
    """
    counters, system, signals = state.counters[0], System(state), state.signals
    steps, paused = int(counters["steps"]), guard.mode(counters) is guard.Mode.PAUSED
    verdicts, work = np.zeros(signals.size, refining.VERDICT), np.empty((signals.size, system.size))
    residual, troubled, doubtful = refining.examine(state, paused, verdicts, work)
    if not (steps >= counters["refine_at"] or troubled or doubtful):
        return residual
    variance = verdicts["noise"] ** 2
    if settings.method.has_dead_band:
        signals["dead_band"] = _DEAD_BAND * variance
    span = min(steps, (settings.half_life or math.inf) / _GROWTH)
    if stack:
        interval = _restack(system, settings, stack, span, variance)
        if span < steps:
            interval = max(interval, least_interval(state, stack))
    else:
        interval = int(max(MIN_INTERVAL, span * _GROWTH, min(system.size, SMALL) * _PER_FEATURE))
        troubled |= _correct(system, settings, verdicts, doubtful=doubtful)
    counters["recoveries" if troubled else "refinements"] += 1
    guard.move(counters, guard.Event.RECOVERY if troubled else guard.Event.REFINEMENT, interval)
    if steps < counters["paused_until"] and not stack and system.size <= SMALL:
        interval = max(MIN_INTERVAL, int(span * _PAUSED_GROWTH))
    counters["refine_at"], counters["solved_at"] = steps + interval, steps
    signals["td_absolute"] = 0.0
    return residual


def least_interval(state: State, stack: Stack | None) -> int:
    """The fewest steps between solves that forgetting calls for, however short the half-life."""
    return max(MIN_INTERVAL, int(state.counters[0]["seen"]) // MIN_INTERVAL if stack else 0)


def _restack(system: System, settings: Settings, stack: Stack, span: float, variance: Array) -> int:
    """Solve for the stack's candidates. Returns the steps until the next solve."""
    counters, theta = system.state.counters[0], system.state.weights.theta[:, : system.size]
    before = theta.copy()
    stack.refresh(system)
    # The share of the TD errors' squares since the last solve that the change of θ explains.
    change, squares = theta - before, variance * max(1, counters["steps"] - counters["solved_at"])
    energy = np.abs((change * system.product(change)).sum(axis=1))
    energy *= (1 - settings.gamma * settings.lam) / counters["sample_weight"]
    staleness = float((energy / np.where(squares > 0, squares, np.inf)).max())
    span = min(span, max(counters["steps"] - stack.candidates.began[0], MIN_INTERVAL))
    return stack.interval(system, span, staleness)


def _correct(system: System, settings: Settings, verdicts: Array, *, doubtful: bool) -> bool:
    """Solve from the last sound weights, and say if a signal was better solved from zero.

    Weights that leave a larger residual than none may hide faults in A's near-null directions,
    where no correction reaches. But on a long horizon noise alone does that, and a fresh start
    would lose what many solves have built. So both are tried, and a tie goes to the fresh start.
    """
    state, n, damping, iterations = system.state, system.size, _DAMPING, _MAX_ITERATIONS
    if not settings.half_life:
        damping /= max(1.0, int(state.counters[0]["steps"]) / (_WELL_SEEN * n + 1)) ** 2
    if n > SMALL:
        iterations = min(max(_REACH * n // (system.extent[0] + 1), _MIN_ITERATIONS), iterations)
    proposal = np.empty((3, len(verdicts), n))

    def propose() -> None:
        refining.propose(state, verdicts, settings.method.chooses_ridge, damping, proposal)

    def left(theta: Array) -> Array:
        prior = state.weights.ridge[:, :n], state.weights.prior_rhs[:, :n]
        return system.residual(theta, *prior)

    def corrected() -> Array:
        propose()
        theta, diagonal, residual = proposal
        if settings.actions and (levels := state.signals["prior_value"][:, None]).any():
            # An action that was never tried in a state has no equation, yet the policy may take it.
            theta[:, system.moments["count"] == 0] = levels / system.usual_size
            residual = left(theta)
        return np.asarray(theta + solve(system, diagonal, residual, iterations, _TOLERANCE))

    theta, restarts = corrected(), verdicts["cold"]
    if doubtful:
        warm_left, restarts[:] = system.relative(left(theta)), verdicts["doubtful"]
        cold = corrected()
        restarts &= ~(system.relative(left(cold)) > _TIE * warm_left + _TOLERANCE)
        theta[restarts] = cold[restarts]
        state.signals["dead_band"][restarts] = state.signals["baseline"][restarts] = 0.0
        propose()  # For the prior of the starts that were chosen.
    system.adopt(theta)
    return doubtful and bool(restarts.any())
