"""Reading one row of a batch into vectors over slots.

The vectors are lists of entries, or dense while most features are active. That changes the order of
sums, and so follows the rows alone. It changes nothing else about the method.
"""

from typing import Any, NamedTuple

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
)
from ilstd_core.kernels.stepping import Sketch
from ilstd_core.kernels.vectors import dense_dot, head, padded, spread

_ONE = np.uint64(1)
# Dense vectors are quicker from this many active features, if that is one in this many of those
# seen. Past this many slots it must be one in two, since they need A as a block.
LEAST_DENSE, DENSE_SHARE, MOST_DENSE = 16, 8, 2560


class Read(NamedTuple):
    """What reading a vector found."""

    length: int  # Its entries that are not 0.
    fits: bool  # Whether there was room for it and its new features.
    dense: bool
    lasts: bool  # Whether `scratch.incoming` holds it.
    sketch: Sketch


@primitive
def nothing_read() -> Read:
    """What stands for the row before the first."""
    return Read(0, False, False, False, Sketch(0.0, 0.0))


@primitive
def has_dense_rows(params: Params, recent_active: float, seen: int) -> bool:
    """Whether the next row's vectors are dense, given the counters after the last step."""
    share = DENSE_SHARE if seen <= MOST_DENSE else 2
    wide = recent_active >= LEAST_DENSE and recent_active * share >= seen
    return wide and params.kind == MethodKind.ILSTD.value


@primitive
def load(
    params: Params, state: State, batch: Transitions, t: int, row: Scalars, earlier: Read
) -> tuple[Step, Read, Read]:
    """Row `t` as a step, and its φ and φ′ as read. `earlier` is the φ′ of the row before."""
    scratch, counters = state.scratch, state.counters[0]
    dense = has_dense_rows(params, counters.recent_active, counters.initialised)
    now = earlier
    if not (earlier.lasts and earlier.dense == dense and _repeats(batch.phi, t, batch.next_phi)):
        now = _read(state, batch.phi, t, dense)
    base = np.uint64((counters.steps + 1) * scratch.phi.slots.size)  # Above all old marks.
    phi = _distinct(head(scratch.incoming, 0 if dense else now.length), scratch, base)
    if dense and now.fits:
        _combine(scratch.incoming.values, 0.0, scratch.phi.values, scratch.spare.size, False)
    then = Read(0, now.fits, dense, False, Sketch(0.0, 0.0))
    if now.fits and not row.terminated:
        then = _read(state, batch.next_phi, t, dense)
    next_phi = head(scratch.incoming, 0 if dense else then.length)
    difference = _difference(phi, next_phi, row.discount, scratch, base)
    if dense and then.fits:
        n = padded(counters.seen)
        phi, difference = spread(scratch.phi, n), spread(scratch.difference, n)
        next_phi = spread(scratch.incoming, 0 if row.terminated else n)
        _combine(phi.values, 0.0, difference.values, n, False)
        _combine(next_phi.values, -row.discount, difference.values, next_phi.values.size, True)
    rewards = batch.learnt[t] if batch.learnt.size else row.rewards
    step = Step(phi, next_phi, difference, rewards, row.discount, row.ratio, row.lane)
    return step, now, then


@primitive
def _combine(source: Array, scale: float, into: Array, length: int, adds: bool) -> None:
    for i in range(length):
        into[i] = into[i] + scale * source[i] if adds else source[i]


@primitive
def _read(state: State, rows: Any, t: int, dense: bool) -> Read:
    """Put row `t` in `scratch.incoming`, without its zeros unless it is `dense`."""
    first, last = rows.offsets[t], rows.offsets[t + 1]
    into, count, projection, norm = state.scratch.incoming, np.uint64(0), 0.0, 0.0
    if dense:
        given = rows.values[first:last]
        active = _read_dense(state, rows.indices[first:last], given)
        cells = into.values[: padded(state.counters[0].seen) if active >= 0 else 0]
        sketch = Sketch(dense_dot(cells, state.seen.directions), _absolute_sum(cells))
        return Read(active, active >= 0, True, True, sketch)
    fits = last - first <= into.slots.size
    for at in range(np.uint64(first), np.uint64(last if fits else first)):
        value = rows.values[at] if rows.values.size else 1.0
        if value:
            slot = intern(state.seen, state.counters[0], rows.indices[at])
            if slot < 0:
                fits = False
                break
            into.slots[count], into.values[count] = slot, value
            count += _ONE
            projection += value * state.seen.directions[np.uint64(slot)]
            norm += abs(value)
    return Read(int(np.int64(count)) if fits else 0, fits, False, True, Sketch(projection, norm))


@subroutine
def _read_dense(state: State, features: Array, values: Array) -> int:
    """Returns how many are active, or −1 if there is no room."""
    into, known, counters = state.scratch.incoming.values, state.seen.features, state.counters[0]
    if into.size < known.size or state.matrix.held.shape[2] < known.size:
        return -1
    into[: known.size] = 0.0
    in_order, active = 0 < values.size <= counters.seen, 0
    for i in range(values.size if in_order else 0):
        in_order &= features[i] == known[i]
    if in_order:  # Each feature's slot is its place in the row.
        for i in range(values.size):
            into[i] = values[i]
            active += values[i] != 0
        return active
    for i in range(features.size):
        value = values[i] if values.size else 1.0
        if value:
            slot = intern(state.seen, counters, features[i])
            if slot < 0:
                return -1
            into[np.uint64(slot)] += value
            active += 1
    return active


@reduction
def _absolute_sum(values: Array) -> float:
    total = 0.0
    for i in range(values.size):
        total += abs(values[i])
    return total


@primitive
def _repeats(rows: Any, t: int, earlier: Any) -> bool:
    """Whether row `t` is, entry for entry, row `t` − 1 of `earlier`."""
    first, before = np.uint64(rows.offsets[t]), np.uint64(earlier.offsets[t - 1])
    length = rows.offsets[t + 1] - rows.offsets[t]
    if length != earlier.offsets[t] - earlier.offsets[t - 1] or (rows.values.size > 0) != (
        earlier.values.size > 0
    ):
        return False
    same = True
    for i in range(np.uint64(length)):
        same &= rows.indices[first + i] == earlier.indices[before + i]
    for i in range(np.uint64(length if rows.values.size else 0)):
        same &= rows.values[first + i] == earlier.values[before + i]
    return bool(same)


@primitive
def _distinct(vector: Vector, scratch: Any, base: Any) -> Vector:
    """Sum repeated slots. Leaves `base` plus each slot's position in `marks`."""
    marks, into, count = scratch.marks, scratch.phi, np.uint64(0)
    for i in range(vector.slots.size):
        slot, value = vector.slots[i], vector.values[i]
        if marks[slot] - base < count:
            into.values[marks[slot] - base] += value
        else:
            marks[slot] = base + count
            into.slots[count], into.values[count] = slot, value
            count += _ONE
    return head(into, np.int64(count))


@primitive
def _difference(phi: Vector, next_phi: Vector, discount: float, scratch: Any, base: Any) -> Vector:
    """φ − gφ′ without the entries that cancel, after `_distinct(phi)`. A slot may still repeat.

    Which features repeat or cancel is unpredictable, so these loops select and do not branch.
    """
    marks, into = scratch.marks, scratch.difference
    size = count = np.uint64(phi.slots.size)
    for i in range(phi.slots.size):
        into.slots[i], into.values[i] = phi.slots[i], phi.values[i]
    for i in range(next_phi.slots.size):
        slot, position = next_phi.slots[i], marks[next_phi.slots[i]] - base
        into.slots[count], into.values[count] = slot, 0.0
        into.values[position if position < size else count] -= discount * next_phi.values[i]
        count += np.uint64(position >= size)
    kept = np.uint64(0)
    for i in range(np.int64(count)):
        slot, value = into.slots[i], into.values[i]
        into.slots[kept], into.values[kept] = slot, value
        kept += np.uint64(value != 0)
    return head(into, np.int64(kept))
