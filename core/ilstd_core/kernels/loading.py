"""Reading one row of a batch into slots.

Which features repeat or cancel is unpredictable, so these loops select where others would branch.
"""

from typing import Any, NamedTuple

import numpy as np

from ilstd_core.kernels.index import intern
from ilstd_core.kernels.jit import primitive
from ilstd_core.kernels.state import Array, State, Vector
from ilstd_core.kernels.stepping import Sketch, sketched
from ilstd_core.kernels.vectors import head

_ONE = np.uint64(1)


class Row(NamedTuple):
    """What reading a vector found."""

    length: int
    fits: bool  # Whether there was room for it and its new features.
    sketch: Sketch


@primitive
def read_row(state: State, rows: Any, t: int, into: Vector) -> Row:
    """Put row `t` in `into`, without its zeros."""
    count, sketch = np.uint64(0), Sketch(0.0, 0.0)
    first, last = np.uint64(rows.offsets[t]), np.uint64(rows.offsets[t + 1])
    fits = last - first <= np.uint64(into.slots.size)
    for at in range(first, last if fits else first):
        feature, value = rows.indices[at], rows.values[at] if rows.values.size else 1.0
        if value:
            slot = intern(state.seen, state.counters[0], feature)
            fits &= slot >= 0
            into.slots[count], into.values[count] = slot, value
            count += _ONE
            sketch = sketched(sketch, feature, value)
    return Row(int(np.int64(count)) if fits else 0, bool(fits), sketch)


@primitive
def repeats(rows: Any, t: int, earlier: Any) -> bool:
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
def distinct(vector: Vector, marks: Array, base: Any, into: Vector) -> Vector:
    """Sum repeated slots. Leaves `base` plus each slot's position in `marks`."""
    count = np.uint64(0)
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
def difference(
    phi: Vector, next_phi: Vector, discount: float, marks: Array, base: Any, into: Vector
) -> Vector:
    """φ − gφ′ without the entries that cancel, after `distinct(phi)`. A slot may still repeat."""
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
