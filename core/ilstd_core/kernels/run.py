"""The loop over a batch."""

from typing import Any

import numpy as np

from ilstd_core.kernels import guard, loading, methods, traces
from ilstd_core.kernels.jit import kernel, nanoseconds, primitive
from ilstd_core.kernels.matrix import HANDED_OUT, cells_needed
from ilstd_core.kernels.scoring import score
from ilstd_core.kernels.state import Array, Kind, Params, State, Step, StepRule, Stop, Transitions
from ilstd_core.kernels.step_sizes import episode_rate
from ilstd_core.kernels.vectors import dot, head

_TERMINATED = 1
# One step in this many is timed: fewer would cost more clock reads, and more would blur the
# histogram. It is prime, so that it does not keep meeting the guard's check or one lane.
TIMED_EVERY = 31
# `timings` counts the steps that took up to each bound, then those that took longer, then holds
# the sum of their nanoseconds.
BUCKET_NANOSECONDS = tuple(
    mantissa * 10**exponent for exponent in range(1, 7) for mantissa in (10, 15, 22, 33, 47, 68)
)
_BUCKETS = np.array(BUCKET_NANOSECONDS)
# The kernel returns after this long, so that its caller can let other work in. Shorter slices
# spend more on re-entry. The clock is read on timed steps, and on every step while they are slow.
_SLICE_NANOSECONDS, _SLOW_NANOSECONDS = 3_000_000, 50_000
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
    last = loading.Row(0, False, np.uint64(0))
    scratch.score_bound[:] = np.inf
    entered = now = nanoseconds()
    slow = True
    for t in range(first, batch.flags.size):
        began = nanoseconds() if counters.steps % TIMED_EVERY == 0 else 0
        terminated = batch.flags[t] & _TERMINATED != 0
        step, row, next_row = _load(params, state, batch, t, last)
        last = loading.Row(next_row.length, not terminated, next_row.fingerprint)
        lane = state.traces.lanes[step.lane]
        fits = next_row.fits and (not params.lam or lane.length + step.phi.slots.size <= lane.room)
        cells = _cells_needed(params, state, step, lane) if fits else 0
        if not fits or cells > state.matrix.cells.size - state.matrix.usage[HANDED_OUT]:
            return t, Stop.NEEDS_ROOM.value, cells

        if params.lam and located != step.lane:
            traces.locate(state.traces, lane, scratch.position)
            located = step.lane
        counters.steps += 1
        counters.sample_weight *= params.growth
        alpha = rate / counters.steps if params.step_rule == StepRule.PER_STEP else rate
        stable = _predict(params, state, step)
        stable &= _learn(params, state, step, alpha)

        follows = not lane.running or lane.next_fingerprint == row.fingerprint
        counters.discontinuities += params.lam > 0 and not follows
        if stable and not counters.diverged:
            score(state, step, not lane.running, follows, terminated)
        for k in range(predictions.shape[1]):
            predictions[t, k] = scratch.value[k]
        lane.running, lane.next_fingerprint = batch.flags[t] == 0, next_row.fingerprint
        if not lane.running:
            lane.length = 0
            counters.episodes += 1
            rate = episode_rate(params, counters)
            if params.guarded and guard.episode_end_needs_solve(counters):
                counters.refine_at = counters.due_at = counters.steps

        if stable and params.guarded and counters.steps > counters.paused_until:
            stable = guard.residual_is_stable(state)
        if began or slow:
            before, now = began or now, nanoseconds()
            slow = now - before > _SLOW_NANOSECONDS
        if began:
            _record(state.timings, now - began)
        if not stable or counters.steps >= counters.due_at:
            return t + 1, Stop.DUE.value if stable else Stop.UNSTABLE.value, 0
        if now - entered > _SLICE_NANOSECONDS:
            return t + 1, Stop.DONE.value, 0
    return batch.flags.size, Stop.DONE.value, 0


@primitive
def _learn(params: Params, state: State, step: Step, alpha: float) -> bool:
    counters = state.counters[0]
    methods.update_moments(state, step.phi, counters.sample_weight * step.ratio)
    if params.lam:
        z, scale = traces.advance(params, state, step), counters.sample_weight
    else:
        z, scale = step.phi, counters.sample_weight * step.ratio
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
    params: Params, state: State, batch: Transitions, t: int, last: loading.Row
) -> tuple[Step, loading.Row, loading.Row]:
    """Row `t` as a step, and its φ and φ′ as read. `last` is the previous φ′, if that `fits`."""
    scratch, terminated = state.scratch, batch.flags[t] & _TERMINATED != 0
    discount = 0.0 if terminated else batch.discounts[t] if batch.discounts.size else params.gamma
    ratio = batch.ratios[t] if batch.ratios.size else 1.0
    lane = np.int64(batch.lanes[t]) if batch.lanes.size else batch.lane
    row = last
    if not (last.fits and loading.repeats(batch.phi, t, batch.next_phi)):
        row = loading.read_row(state, batch.phi, t, scratch.incoming)
    base = np.uint64((state.counters[0].steps + 1) * scratch.phi.slots.size)  # Above all old marks.
    phi = loading.distinct(head(scratch.incoming, row.length), scratch.marks, base, scratch.phi)
    next_row = loading.Row(0, row.fits, np.uint64(0))
    if row.fits and not terminated:
        next_row = loading.read_row(state, batch.next_phi, t, scratch.incoming)
    next_phi = head(scratch.incoming, next_row.length)
    difference = loading.difference(
        phi, next_phi, discount, scratch.marks, base, scratch.difference
    )
    return (
        Step(phi, next_phi, difference, batch.rewards[t], discount, ratio, int(lane)),
        row,
        next_row,
    )


@primitive
def _cells_needed(params: Params, state: State, step: Step, lane: Any) -> int:
    if state.matrix.is_dense or params.kind == Kind.TD:
        return 0
    return cells_needed(state.matrix, step.difference.slots, lane.length + step.phi.slots.size)


@primitive
def _record(timings: Array, elapsed: int) -> None:
    bucket = 0
    for bound in _BUCKETS:
        bucket += elapsed > bound
    timings[bucket] += 1
    timings[-1] += elapsed
