"""Primitives over dense and sparse vectors, and random numbers."""

from typing import Any

import numpy as np

from ilstd_core.kernels.jit import primitive, reduction
from ilstd_core.kernels.state import Array, Vector

# Arrays by slot are a multiple of this long, so loops over them need no scalar remainder.
BLOCK = 32
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@primitive
def padded(seen: int) -> int:
    """Round up to a whole number of blocks."""
    return (seen + BLOCK - 1) & -BLOCK


@primitive
def slot_at(vector: Vector, at: int) -> Any:
    """The slot of the value at some place."""
    return np.uint32(at) if vector.dense else vector.slots[at]


@primitive
def dot(dense: Array, vector: Vector) -> float:
    """dense · vector."""
    if vector.dense:
        return dense_dot(vector.values, dense)
    total = 0.0
    for i in range(vector.slots.size):
        total += dense[vector.slots[i]] * vector.values[i]
    return total


@primitive
def add_scaled(dense: Array, vector: Vector, scale: float) -> None:
    """dense += scale · vector."""
    if vector.dense:
        add_dense(dense, vector.values, scale, vector.values.size)
    for i in range(vector.slots.size):
        dense[vector.slots[i]] += vector.values[i] * scale


@primitive
def add_entry(
    slots: Array, values: Array, places: Array, length: Any, slot: Any, value: float
) -> tuple[Any, Any]:
    """Add to a slot's entry in a list with one spare, or append it. Returns its place and length.

    `places` says where each slot lies, and is stale unless the list agrees (Briggs and Torczon's
    sparse set). Whether a slot is present is unpredictable, so this multiplies and does not branch.
    """
    at = min(np.uint64(places[slot]), length)
    present = np.uint64((at < length) & (slots[at] == slot))
    value += values[at] * np.int64(present)
    at = length + (at - length) * present
    slots[at], values[at], places[slot] = slot, value, at
    return at, length + np.uint64(1) - present


@primitive
def add_where_active(dense: Array, vector: Vector, amount: float) -> None:
    """Add `amount` to `dense` wherever `vector` is not 0."""
    for i in range(vector.values.size if vector.dense else 0):
        dense[i] += amount if vector.values[i] else 0.0
    for i in range(vector.slots.size):
        dense[vector.slots[i]] += amount


@primitive
def add_dense(dense: Array, other: Array, scale: float, length: int) -> None:
    """dense += scale · other, over the first `length` entries."""
    for i in range(length):
        dense[i] += other[i] * scale


@reduction
def dense_dot(left: Array, right: Array) -> float:
    """left · right."""
    total = 0.0
    for i in range(left.size):
        total += left[i] * right[i]
    return total


@primitive
def mix(word: Any) -> Any:
    """Scramble a uint64, by the finaliser of SplitMix64."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@primitive
def uniform(counters: Any) -> float:
    """Draw from [0, 1), advancing the random state in `counters`."""
    counters.random += GOLDEN
    return float(np.int64(mix(counters.random) >> np.uint64(11))) * 2.0**-53
