"""The step that every session takes, and the loop over rows."""

from typing import Any

import numpy as np

from ilstd_core.kernels import batch_means, loading, matrix, methods, stepping, traces
from ilstd_core.kernels import candidates as stacking
from ilstd_core.kernels.candidates import Candidates
from ilstd_core.kernels.jit import brief_kernel, primitive
from ilstd_core.kernels.limiting import limit_step
from ilstd_core.kernels.native import release_gil, take_gil
from ilstd_core.kernels.state import (
    Array,
    MethodKind,
    Params,
    Scalars,
    State,
    Step,
    StepRule,
    Stop,
    Transitions,
)
from ilstd_core.kernels.step_sizes import episode_rate
from ilstd_core.kernels.vectors import dot

# A TD error this many times the largest reward means that the method has diverged. Lower notices
# sooner, but would condemn sound values on a long horizon.
_DIVERGED_TD_ERROR = 1e10
# A brief call leaves a row that may take more multiplications than this: about 0.2 ms.
_BRIEF_WORK = 2**19


@brief_kernel
def run(
    params: Params,
    state: State,
    candidates: Candidates,
    batch: Transitions,
    lane: int,
    first: int,
    last: int,
    predictions: Array,
    brief: bool,
) -> tuple[int, int, int]:
    """Learn the rows from `first` up to `last`, until a time slice ends or the caller is needed.

    `lane` is added to each row's. `predictions`, unless empty, gets V(φ) of each row from before it
    was learnt. A `brief` call keeps the GIL, which another thread might be slow to give back.

    Returns the next row, a `Stop`, and with NEEDS_ROOM how many cells of A the row may take.
    """
    thread = 0 if brief else release_gil()
    counters, clock = state.counters[0], stepping.start_clock(brief)
    rate, located = episode_rate(params, counters), -1
    state.scratch.score_bound[:] = np.inf
    t, stop, cells = first, Stop.NOT_YET.value, 0
    while stop == Stop.NOT_YET and t < last:
        began, row = stepping.start_timing(counters), stepping.scalars_of(params, batch, t, lane)
        trace = state.traces.lanes[row.lane]
        step, phi, next_phi = loading.load(params, state, batch, t, row)
        fits = min(phi.active, next_phi.active) >= 0
        stop, cells = _obstacle(params, state, step, fits, trace, brief)
        if stop != Stop.NOT_YET:
            break
        if params.lam and located != row.lane and not step.phi.dense:
            traces.locate(state.traces, trace, state.scratch.position)
        located = -1 if step.phi.dense else row.lane

        stepping.begin(params, counters, phi.active)
        follows = stepping.follows_last(trace, phi.sketch, next_phi.sketch) or params.has_actions
        cut = stepping.cut_of(params, batch, t) if follows else 0.0
        trace.discount *= cut
        stable = _predict(params, state, step)
        if candidates.number:
            stacking.score(params, state, candidates, step, follows and trace.running != 0, cut)
        alpha = rate / counters.steps if params.step_rule == StepRule.PER_STEP else rate
        stable &= _learn(params, state, step, row, follows, alpha)
        if batch.limits.size:
            limit_step(state, row, batch.limits[t])
        stepping.report(state, row.lane, predictions, t - first)
        stable = stepping.finish(params, state, row, follows, stable)
        if row.ends:
            rate = episode_rate(params, counters)

        t, clock = t + 1, stepping.tick(state, clock, began)
        stop = stepping.reason_to_stop(counters, clock, stable)
    if thread:
        take_gil(thread)
    return t, max(stop, Stop.DONE.value), cells


@primitive
def _learn(
    params: Params, state: State, step: Step, row: Scalars, follows: bool, alpha: float
) -> bool:
    """Advance the trace, add the transition to the sums, and move θ. False if that diverged."""
    counters, shares = state.counters[0], batch_means.account(params, state, row)
    methods.update_moments(state, step.phi, counters.sample_weight * step.ratio)
    if params.lam:
        z, scale = traces.advance(params, state, step), counters.sample_weight
    else:
        z, scale = step.phi, counters.sample_weight * step.ratio
    batch_means.add_vectors(state, shares, step, z, scale)
    if params.kind != MethodKind.TD:
        methods.accumulate(state, step, z, scale)
    if counters.diverged or counters.steps <= counters.paused_until or not counters.seen:
        return True
    if params.kind == MethodKind.ILSTD:
        return methods.ilstd(params, state, alpha)
    if params.kind == MethodKind.TD:
        return methods.td(state, z, alpha * scale)
    return methods.lstd(state, step, z, scale)


@primitive
def _predict(params: Params, state: State, step: Step) -> bool:
    """Put V(φ), V(φ′) and δ of each signal in `scratch`. False if an unguarded δ has diverged."""
    counters, scratch, largest = state.counters[0], state.scratch, 0.0
    for k in range(state.signals.size):
        scratch.value[k] = scratch.delta[k] = dot(state.weights.theta[k], step.phi)
    if counters.seen > counters.initialised:
        methods.init_new_features(state, step.next_phi)
        methods.init_new_features(state, step.phi)
        counters.initialised = counters.seen
        for k in range(state.signals.size):  # δ must use the initialised weights, for μ to hold.
            scratch.delta[k] = dot(state.weights.theta[k], step.phi)
    for k in range(state.signals.size):
        following = scratch.next_value[k] = dot(state.weights.theta[k], step.next_phi)
        scratch.delta[k] = step.rewards[k] + (step.discount * following - scratch.delta[k])
        counters.reward_peak = max(counters.reward_peak, abs(step.rewards[k]))
        largest = max(largest, abs(scratch.delta[k]))
    return (
        params.guarded
        or params.kind == MethodKind.LSTD
        or largest <= _DIVERGED_TD_ERROR * counters.reward_peak
    )


@primitive
def _obstacle(
    params: Params, state: State, step: Step, fits: bool, trace: Any, brief: bool
) -> tuple[int, int]:
    """The `Stop` that keeps a loaded step from being taken, and the cells that it may take."""
    fits &= not step.phi.dense or state.matrix.held.shape[2] > state.seen.features.size
    if not (fits and (not params.lam or traces.make_room(state, trace, step.phi))):
        return Stop.NEEDS_ROOM.value, 0
    seen, length, cells = state.counters[0].seen, trace.length + step.phi.slots.size, 0
    if not (state.matrix.is_dense or params.kind == MethodKind.TD):
        cells = matrix.cells_needed(state.matrix, step.difference.slots, length)
        if cells > state.matrix.cells.size - state.matrix.usage[0].handed_out:
            return Stop.NEEDS_ROOM.value, cells
    if brief:
        squared = step.phi.dense or params.kind == MethodKind.LSTD
        work = seen * seen if squared else length * step.difference.slots.size
        if work + state.signals.size * (length + params.updates * seen) > _BRIEF_WORK:
            return Stop.DONE.value, 0
    return Stop.NOT_YET.value, 0
