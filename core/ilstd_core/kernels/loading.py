"""Reading one row of a batch into vectors over slots.

The vectors are lists of entries, or dense while most features are active. That changes the order of
sums, and so follows the rows alone. It changes nothing else about the method.
"""

from typing import NamedTuple

import numpy as np

from ilstd_core.kernels.index import intern
from ilstd_core.kernels.jit import primitive, reduction, subroutine
from ilstd_core.kernels.state import (
    Array,
    MethodKind,
    Params,
    Scalars,
    State,
    Step,
    Transitions,
    Vector,
    Vectors,
)
from ilstd_core.kernels.stepping import Sketch
from ilstd_core.kernels.vectors import add_entry, dense_dot, padded

# Dense vectors are quicker from this many active features, if that is one in this many of those
# seen. Past this many slots it must be one in two, since they need A as a block.
LEAST_DENSE, DENSE_SHARE, MOST_DENSE = 16, 8, 2560


class Read(NamedTuple):
    """What reading a vector found."""

    active: int  # Its entries that are not 0, or −1 if a new feature found no slot.
    listed: int  # How many slots the row has in `scratch.slots` so far.
    sketch: Sketch


@primitive
def has_dense_rows(params: Params, recent_active: float, seen: int) -> bool:
    """Whether the next row's vectors are dense, given the counters after the last step."""
    share = DENSE_SHARE if seen <= MOST_DENSE else 2
    wide = recent_active >= LEAST_DENSE and recent_active * share >= seen
    return wide and params.kind == MethodKind.ILSTD.value


@primitive
def load(
    params: Params, state: State, batch: Transitions, t: int, row: Scalars
) -> tuple[Step, Read, Read]:
    """Row `t` as a step, and what was found of its φ and φ′."""
    scratch, counters = state.scratch, state.counters[0]
    dense = has_dense_rows(params, counters.recent_active, counters.initialised)
    now = _read(state, batch.phi, t, True, dense, 0, scratch.phi)
    goes_on = not row.terminated
    then = _read(state, batch.next_phi, t, goes_on, dense, now.listed, scratch.next_phi)
    n = padded(counters.seen)
    for i in range(n if dense else 0):
        scratch.difference[i] = scratch.phi[i] - row.discount * scratch.next_phi[i]
    changed = np.uint64(0)
    for i in range(then.listed):  # Which entries cancel is unpredictable, so this does not branch.
        value = (scratch.phi[i] if i < now.listed else 0.0) - row.discount * scratch.next_phi[i]
        scratch.changed[changed], scratch.difference[changed] = scratch.slots[i], value
        changed += np.uint64(value != 0)
    step = Step(
        _vector(scratch.slots, scratch.phi, now.listed, dense, n),
        _vector(scratch.slots, scratch.next_phi, then.listed, dense, n),
        _vector(scratch.changed, scratch.difference, int(np.int64(changed)), dense, n),
        batch.learnt[t] if batch.learnt.size else row.rewards,
        row.discount,
        row.ratio,
        row.lane,
    )
    return step, now, then


@primitive
def _vector(slots: Array, values: Array, listed: int, dense: bool, n: int) -> Vector:
    return Vector(slots[:listed], values[: n if dense else listed], dense)


@primitive
def _read(
    state: State, rows: Vectors, t: int, wanted: bool, dense: bool, listed: int, into: Array
) -> Read:
    """Put row `t` in `into`, or zeros if it is not `wanted`. Repeated features are summed.

    Unless it is `dense`, its values go by the list `scratch.slots`, to which it adds its own.
    """
    first, last = rows.offsets[t], rows.offsets[t + wanted]
    if dense:
        return _read_dense(state, rows.indices[first:last], rows.values[first:last], into)
    slots, places = state.scratch.slots, state.scratch.places
    for i in range(listed):
        into[i] = 0.0
    active, count, projection, norm = 0, np.uint64(listed), 0.0, 0.0
    for i in range(np.uint64(first), np.uint64(last)):
        value = rows.values[i] if rows.values.size else 1.0
        if value:
            found = intern(state.seen, state.counters[0], rows.indices[i])
            if found < 0:
                active = -1
                break
            slot, active = np.uint64(found), active + 1
            count = add_entry(slots, into, places, count, slot, value)[1]
            projection, norm = projection + value * state.seen.directions[slot], norm + abs(value)
    return Read(active, int(np.int64(count)), Sketch(projection, norm))


@subroutine
def _read_dense(state: State, features: Array, values: Array, into: Array) -> Read:
    counters, active = state.counters[0], 0
    into[:] = 0.0
    in_order = 0 < values.size <= counters.seen  # Whether each feature's slot is its place.
    for i in range(values.size if in_order else 0):
        in_order &= features[i] == state.seen.features[i]
    for i in range(values.size if in_order else 0):
        into[i] = values[i]
        active += values[i] != 0
    for i in range(0 if in_order else features.size):
        value = values[i] if values.size else 1.0
        if value:
            slot = intern(state.seen, counters, features[i])
            if slot < 0:
                return Read(-1, 0, Sketch(0.0, 0.0))
            into[np.uint64(slot)] += value
            active += 1
    cells = into[: padded(counters.seen)]
    return Read(active, 0, Sketch(dense_dot(cells, state.seen.directions), _absolute_sum(cells)))


@reduction
def _absolute_sum(values: Array) -> float:
    total = 0.0
    for i in range(values.size):
        total += abs(values[i])
    return total
