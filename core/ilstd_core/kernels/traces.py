"""Eligibility traces, one per lane."""

from typing import Any

import numpy as np

from ilstd_core.kernels.jit import primitive
from ilstd_core.kernels.state import Array, Params, State, Step, Traces, Vector

# A run of ratios above 1 multiplies a trace without bound, and A must stay finite.
MAX_ENTRY = 1e50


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
    length = _decay(slots, values, cutoffs, lane.length, lane.discount * params.lam, position)
    for i in range(step.phi.slots.size):
        slot, value = step.phi.slots[i], step.phi.values[i]
        at = min(np.uint64(position[slot]), np.uint64(length))
        present = (np.int64(at) < length) & (slots[at] == slot)
        at = at if present else np.uint64(length)
        values[at] = (values[at] if present else 0.0) + value
        cutoffs[at] = params.cutoff * (abs(value) if params.relative_cutoff else 1.0)
        slots[at], position[slot] = slot, at
        length += not present
    if step.ratio != 1:
        for i in range(length):
            values[i] = min(max(values[i] * step.ratio, -MAX_ENTRY), MAX_ENTRY)
    lane.length, lane.discount = length if step.ratio else 0, step.discount
    return Vector(slots[: lane.length], values[: lane.length])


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
