"""The loop over a batch."""

from typing import Any

import numpy as np

from ilstd_core.kernels import folds, loading, methods, stepping, traces
from ilstd_core.kernels.jit import kernel, primitive
from ilstd_core.kernels.matrix import HANDED_OUT, cells_needed
from ilstd_core.kernels.state import (
    Array,
    Kind,
    Params,
    Scalars,
    State,
    Step,
    StepRule,
    Stop,
    Transitions,
)
from ilstd_core.kernels.step_sizes import episode_rate
from ilstd_core.kernels.vectors import dot, head

# A TD error this many times the largest reward means that the method has diverged. Lower notices
# sooner, but would condemn sound values on a long horizon.
_DIVERGED_TD_ERROR = 1e10


@kernel
def run(
    params: Params, state: State, batch: Transitions, first: int, predictions: Array
) -> tuple[int, int, int]:
    """Learn from row `first` on, until the batch or a time slice ends, or the caller is needed.

    `predictions`, unless empty, gets V(φ) of each row from before it was learnt.

    Returns the next row, a `Stop`, and with NEEDS_ROOM how many cells of A the row may take.
    """
    counters, scratch = state.counters[0], state.scratch
    rate, located = episode_rate(params, counters), -1
    last, clock = loading.Row(0, False, stepping.Sketch(0.0, 0.0)), stepping.start_clock()
    scratch.score_bound[:] = np.inf
    for t in range(first, batch.flags.size):
        began, scalars = stepping.start_timing(counters), stepping.scalars_of(params, batch, t)
        step, row, next_row = _load(state, batch, t, scalars, last)
        last = loading.Row(next_row.length, not scalars.terminated, next_row.sketch)
        lane = state.traces.lanes[step.lane]
        fits = next_row.fits and (not params.lam or lane.length + step.phi.slots.size <= lane.room)
        cells = _cells_needed(params, state, step, lane) if fits else 0
        if not fits or cells > state.matrix.cells.size - state.matrix.usage[HANDED_OUT]:
            return t, Stop.NEEDS_ROOM.value, cells

        if params.lam and located != step.lane:
            traces.locate(state.traces, lane, scratch.position)
            located = step.lane
        stepping.begin(params, counters)
        lane.discount *= stepping.cut_of(params, batch, t)
        alpha = rate / counters.steps if params.step_rule == StepRule.PER_STEP else rate
        stable = _predict(params, state, step)
        stepping.report(state, predictions, t)
        stable &= _learn(params, state, step, folds.account(params, state, scalars), alpha)
        follows = stepping.follows_last(lane, row.sketch, next_row.sketch)
        stable = stepping.finish(params, state, scalars, follows, stable)
        if scalars.ends:
            rate = episode_rate(params, counters)

        clock = stepping.tick(state, clock, began)
        stop = stepping.reason_to_stop(counters, clock, stable)
        if stop >= 0:
            return t + 1, stop, 0
    return batch.flags.size, Stop.DONE.value, 0


@primitive
def _learn(params: Params, state: State, step: Step, shares: folds.Shares, alpha: float) -> bool:
    counters = state.counters[0]
    methods.update_moments(state, step.phi, counters.sample_weight * step.ratio)
    if params.lam:
        z, scale = traces.advance(params, state, step), counters.sample_weight
    else:
        z, scale = step.phi, counters.sample_weight * step.ratio
    folds.add_vectors(state, shares, step, z, scale)
    if params.kind != Kind.TD:
        methods.accumulate(state, step, z, scale)
    if counters.diverged or counters.steps <= counters.paused_until or not counters.seen:
        return True
    if params.kind == Kind.ILSTD:
        return methods.ilstd(params, state, alpha)
    if params.kind == Kind.TD:
        return methods.td(state, z, alpha * scale)
    return methods.lstd(state, step, z, scale)


@primitive
def _predict(params: Params, state: State, step: Step) -> bool:
    """Put V(φ) and δ of each signal in `scratch`. False if an unguarded δ has diverged."""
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
        following = step.discount * dot(state.weights.theta[k], step.next_phi)
        scratch.delta[k] = step.rewards[k] + (following - scratch.delta[k])
        counters.reward_peak = max(counters.reward_peak, abs(step.rewards[k]))
        largest = max(largest, abs(scratch.delta[k]))
    return (
        params.guarded
        or params.kind == Kind.LSTD
        or largest <= _DIVERGED_TD_ERROR * counters.reward_peak
    )


@primitive
def _load(
    state: State, batch: Transitions, t: int, scalars: Scalars, last: loading.Row
) -> tuple[Step, loading.Row, loading.Row]:
    """Row `t` as a step, and its φ and φ′ as read. `last` is the previous φ′, if that `fits`."""
    scratch, (rewards, discount, ratio, lane, terminated, _) = state.scratch, scalars
    row = last
    if not (last.fits and loading.repeats(batch.phi, t, batch.next_phi)):
        row = loading.read_row(state, batch.phi, t, scratch.incoming)
    base = np.uint64((state.counters[0].steps + 1) * scratch.phi.slots.size)  # Above all old marks.
    phi = loading.distinct(head(scratch.incoming, row.length), scratch.marks, base, scratch.phi)
    next_row = loading.Row(0, row.fits, stepping.Sketch(0.0, 0.0))
    if row.fits and not terminated:
        next_row = loading.read_row(state, batch.next_phi, t, scratch.incoming)
    next_phi = head(scratch.incoming, next_row.length)
    difference = loading.difference(
        phi, next_phi, discount, scratch.marks, base, scratch.difference
    )
    return (
        Step(phi, next_phi, difference, rewards, discount, ratio, lane),
        row,
        next_row,
    )


@primitive
def _cells_needed(params: Params, state: State, step: Step, lane: Any) -> int:
    if state.matrix.is_dense or params.kind == Kind.TD:
        return 0
    return cells_needed(state.matrix, step.difference.slots, lane.length + step.phi.slots.size)
