"""One transition or one query in a single call from Python, which no interrupt can divide.

The row is put on a *desk*: a record that the arguments of prepared calls are views of.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from ilstd_core.kernels.jit import kernel, primitive
from ilstd_core.kernels.prepared import make
from ilstd_core.kernels.state import Array, Stop

# A longer vector takes the general way, whose fixed cost it would outweigh anyway.
MOST_ACTIVE = 2048
DESK = np.dtype(
    [
        # The addresses of prepared calls, or 0.
        ("encode", "i8"),
        ("learn", "i8"),
        ("evaluate", "i8"),
        # Why the last step needs the learner's attention.
        ("stop", "i8"),
        # φ then φ′, or the one state of a query.
        ("offsets", "i8", (3,)),
        ("indices", "u4", (2 * MOST_ACTIVE,)),
        ("values", "f8", (2 * MOST_ACTIVE,)),
        ("reward", "f8"),
        ("discount", "f8"),
        ("ratio", "f8"),
        ("value", "f8"),
        ("lane", "u4"),
        ("flags", "u1"),
        ("clipped", "u1", (2,)),
    ],
    align=True,
)
_TERMINATED, _TRUNCATED = 1, 2
_intrinsic: Any = intrinsic


@kernel
def step(
    desks: Array,
    counters: Array,
    gamma: float,
    lane: int,
    indices: bytes,
    values: bytes,
    next_indices: bytes,
    next_values: bytes,
    terminated: bool,
    truncated: bool,
    reward: float,
    _label: int,
    discount: float | None,
    ratio: float,
    _size: int,
) -> float | None:
    """Learn a transition on the lane of that number, and return V(φ′).

    None means that nothing was learnt. NaN means that it was, but that the learner must look at
    the desk's `stop`, or has something to warn of, before it answers.
    """
    desk, counts = desks[0], counters[0]
    if not (desk.learn and _put(desk, 0, indices, values)):
        return None
    if not _put(desk, 1, next_indices, next_values):
        return None
    desk.reward, desk.ratio, desk.lane = reward, ratio, lane
    desk.flags = _TERMINATED * terminated + _TRUNCATED * truncated
    desk.discount = gamma
    if discount is not None:
        desk.discount = discount
    _encode(desk)
    was_continuous = not counts.discontinuities
    learnt, stop, _ = make(desk.learn)
    if not learnt:
        return None
    counts.clipped += desk.clipped[0] | (0 if terminated else desk.clipped[1])
    looks_wrong = (was_continuous and counts.discontinuities > 0) or (truncated and gamma == 1)
    if stop != Stop.DONE or looks_wrong:
        desk.stop, desk.learn = stop, 0
        return np.nan
    return 0.0 if terminated else _evaluate(desk)


@kernel
def value(desks: Array, indices: bytes, values: bytes) -> float | None:
    """V of a state, or None if it is too long."""
    desk = desks[0]
    if not _put(desk, 0, indices, values):
        return None
    _encode(desk)
    return _evaluate(desk)


@primitive
def _put(desk: Any, row: int, index_bytes: bytes, value_bytes: bytes) -> bool:
    start, count = desk.offsets[row], len(index_bytes) // 4
    if count > MOST_ACTIVE:
        return False
    indices, values = _pointer(index_bytes, np.uint32), _pointer(value_bytes, np.float64)
    for at in range(count):
        desk.indices[start + at] = indices[at]
        desk.values[start + at] = values[at] if 8 * at < len(value_bytes) else 1.0
    desk.offsets[row + 1] = start + count
    return True


@primitive
def _encode(desk: Any) -> None:
    desk.clipped[0] = desk.clipped[1] = 0
    if desk.encode:
        make(desk.encode)


@primitive
def _evaluate(desk: Any) -> float:
    desk.value = 0.0
    make(desk.evaluate)
    return desk.value  # type: ignore[no-any-return]


@_intrinsic  # type: ignore[untyped-decorator]
def _pointer(_context: Any, data: Any, kind: Any) -> Any:
    """Bytes as numbers. `np.frombuffer` would need reference counting."""
    pointer = types.CPointer(kind.instance_type)

    def build(context: Any, builder: Any, _signature: Any, given: Any) -> Any:
        start = context.make_helper(builder, data, given[0]).data
        return builder.bitcast(start, context.get_value_type(pointer))

    return pointer(data, kind), build
