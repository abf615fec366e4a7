"""The map from features to slots.

A table only gains entries, each in one store, so a query may read it while a learner adds to it.
"""

from typing import Any

import numpy as np

from ilstd_core.kernels.arrays import read_only
from ilstd_core.kernels.jit import brief_kernel, kernel, primitive
from ilstd_core.kernels.native import release_gil, take_gil
from ilstd_core.kernels.state import Array, Index, Vectors
from ilstd_core.kernels.vectors import GOLDEN

_HALF = np.uint64(32)
_LOW = np.uint64(0xFFFFFFFF)
_ONE = np.uint64(1)
_BRIEF_WORK = 2**15  # Multiplications that are over sooner than the GIL could be handed over.


@primitive
def probe(table: Array, feature: Any) -> tuple[Any, int]:
    """Where `feature` is or would go in the table, and its slot or −1."""
    key, mask = np.uint64(feature), np.uint64(table.size - 1)
    at = (key * GOLDEN >> _HALF) & mask
    entry = table[at]
    while entry >> _HALF != key and entry:
        at = (at + _ONE) & mask
        entry = table[at]
    return at, int(np.int64(entry & _LOW)) - 1


@primitive
def direction_of(feature: Any) -> float:
    """A fixed pseudo-random number in [−1, 1]."""
    word = (np.uint64(feature) + _ONE) * GOLDEN
    return float(np.int64((word ^ (word >> np.uint64(29))) * GOLDEN) * 2.0**-63)


@primitive
def intern(index: Index, counters: Any, feature: Any) -> int:
    """The slot of `feature`, which is given one if it is new; −1 if there is none left."""
    at, slot = probe(index.table, feature)
    if slot < 0 and counters.seen < index.features.size:
        slot = counters.seen
        counters.seen += 1
        _enter(index, at, feature, slot)
    return slot


@primitive
def _enter(index: Index, at: Any, feature: Any, slot: int) -> None:
    index.features[slot], index.directions[slot] = feature, direction_of(feature)
    index.table[at] = np.uint64(feature) << _HALF | np.uint64(slot + 1)


@kernel
def fill(index: Index, features: Array) -> bool:
    """Give `features` the first slots of an index with an empty table. False if one is repeated."""
    for slot in range(features.size):
        at, earlier = probe(index.table, features[slot])
        if earlier >= 0:
            return False
        _enter(index, at, features[slot], slot)
    return True


def slots_of(table: Array, features: Array) -> Array:
    """The slot of each feature, or −1 if it has none."""
    _look_up(table, read_only(features), slots := np.empty(features.size, np.int32))
    return slots


@kernel
def _look_up(table: Array, features: Array, slots: Array) -> None:
    for at in range(features.size):
        slots[at] = probe(table, features[at])[1]


@brief_kernel
def evaluate(table: Array, theta: Array, phi: Vectors, first: int, out: Array) -> None:
    """Set `out` to φ·θ, by signal, of rows from `first`. Slots past θ's end count as unseen."""
    work = (phi.offsets[first + len(out)] - phi.offsets[first]) * len(theta)
    thread = release_gil() if work > _BRIEF_WORK else 0
    for row in range(len(out)):
        out[row, : len(theta)] = 0.0
        for at in range(phi.offsets[first + row], phi.offsets[first + row + 1]):
            slot = probe(table, phi.indices[at])[1]
            if 0 <= slot < theta.shape[1]:
                value = phi.values[at] if phi.values.size else 1.0
                for signal in range(theta.shape[0]):
                    out[row, signal] += theta[signal, slot] * value
    if thread:
        take_gil(thread)
