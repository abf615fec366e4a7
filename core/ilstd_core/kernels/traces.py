"""Eligibility traces, one per lane."""

from typing import Any

import numpy as np

from ilstd_core.kernels.jit import primitive, subroutine
from ilstd_core.kernels.state import Array, Params, State, Step, Traces, Vector
from ilstd_core.kernels.vectors import add_entry

# A run of ratios above 1 multiplies a trace without bound, and A must stay finite.
MAX_ENTRY = 1e50
# No cut-off is smaller, so that no entry turns into a slow subnormal number.
_LEAST_CUTOFF = 1e-150


@primitive
def make_room(state: State, lane: Any, phi: Vector) -> bool:
    """Move the trace to a longer stretch if adding φ needs that. False if there is none free."""
    traces, seen = state.traces, state.counters[0].seen
    needed = seen if phi.dense else min(lane.length + phi.slots.size, seen + 1)
    if needed <= lane.room:
        return True
    room = room_for(needed, state.seen.features.size)
    if room > traces.free[0]:
        return False
    start = traces.slots.size - traces.free[0]
    for at in range(lane.length):
        old, new = lane.start + at, start + at
        traces.slots[new], traces.values[new] = traces.slots[old], traces.values[old]
        traces.cutoffs[new] = traces.cutoffs[old]
    lane.start, lane.room = start, room
    traces.free[0] -= room
    return True


@primitive
def room_for(length: int, capacity: int) -> int:
    """The stretch that a trace gets when it needs `length` entries."""
    return min(length + length // 2, capacity + 1)


@primitive
def locate(traces: Traces, lane: Any, position: Array) -> None:
    """Note where each slot lies in this lane's trace. Other entries of `position` are stale."""
    slots = traces.slots[lane.start :]
    for at in range(lane.length):
        position[slots[at]] = at


@primitive
def advance(params: Params, state: State, step: Step) -> Vector:
    """z ← ρ(g₋λz + φ), dropping what has decayed under the cut-off before φ is added."""
    lane, position = state.traces.lanes[step.lane], state.scratch.position
    slots = state.traces.slots[lane.start :]
    values, cutoffs = state.traces.values[lane.start :], state.traces.cutoffs[lane.start :]
    rate, lane.discount = lane.discount * params.lam, step.discount
    if step.phi.dense:
        _advance_dense(params, state, step, rate)
        return Vector(slots[:0], values[: lane.length], True)
    count = np.uint64(_decay(slots, values, cutoffs, lane.length, rate, position))
    for i in range(step.phi.slots.size):
        slot, value = np.uint64(step.phi.slots[i]), step.phi.values[i]
        at, count = add_entry(slots, values, position, count, slot, value)
        cutoffs[at] = _cutoff(params, value)
    length = int(np.int64(count))
    if step.ratio != 1:
        for i in range(length):
            values[i] = min(max(values[i] * step.ratio, -MAX_ENTRY), MAX_ENTRY)
    lane.length, lane.in_order = length if step.ratio else 0, False
    return Vector(slots[: lane.length], values[: lane.length], False)


@primitive
def _cutoff(params: Params, value: float) -> float:
    return max(params.cutoff * (abs(value) if params.relative_cutoff else 1.0), _LEAST_CUTOFF)


@subroutine
def _advance_dense(params: Params, state: State, step: Step, rate: float) -> None:
    lane, seen, phi = state.traces.lanes[step.lane], state.counters[0].seen, step.phi.values
    slots = state.traces.slots[lane.start :]
    values, cutoffs = state.traces.values[lane.start :], state.traces.cutoffs[lane.start :]
    if not lane.in_order:
        _put_in_order(slots[: lane.length], values, seen, state.scratch.dense)
        _put_in_order(slots[: lane.length], cutoffs, seen, state.scratch.dense)
    for at in range(lane.length if lane.in_order else 0, seen):
        slots[at] = at
        if lane.in_order:
            values[at] = cutoffs[at] = 0.0
    for i in range(seen):
        decayed = rate * values[i]
        entry = step.ratio * ((0.0 if abs(decayed) < cutoffs[i] else decayed) + phi[i])
        values[i] = min(max(entry, -MAX_ENTRY), MAX_ENTRY)
        cutoffs[i] = _cutoff(params, phi[i]) if phi[i] else cutoffs[i]
    lane.length, lane.in_order = seen, True


@primitive
def _put_in_order(slots: Array, values: Array, seen: int, zeros: Array) -> None:
    for at in range(slots.size):
        zeros[slots[at]] = values[at]
    for slot in range(seen):
        values[slot], zeros[slot] = zeros[slot], 0.0


@primitive
def _decay(
    slots: Array, values: Array, cutoffs: Array, length: int, rate: float, position: Array
) -> int:
    if not rate:
        return 0
    faded = 0
    for i in range(length):
        values[i] *= rate
        faded += (abs(values[i]) < cutoffs[i]) | (values[i] == 0)
    at = np.uint64(0)
    while faded:
        if abs(values[at]) < cutoffs[at] or values[at] == 0:
            faded -= 1
            length -= 1
            slots[at], values[at], cutoffs[at] = slots[length], values[length], cutoffs[length]
            position[slots[at]] = at
        else:
            at += np.uint64(1)
    return length
