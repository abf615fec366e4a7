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
def head(vector: Vector, length: Any) -> Vector:
    """The first `length` entries."""
    return Vector(vector.slots[:length], vector.values[:length])


@primitive
def dot(dense: Array, vector: Vector) -> float:
    """dense · vector."""
    total = 0.0
    for i in range(vector.slots.size):
        total += dense[vector.slots[i]] * vector.values[i]
    return total


@primitive
def add_scaled(dense: Array, vector: Vector, scale: float) -> None:
    """dense += scale · vector."""
    for i in range(vector.slots.size):
        dense[vector.slots[i]] += vector.values[i] * scale


@primitive
def add_dense(dense: Array, other: Array, scale: float, length: int) -> None:
    """dense += scale · other, over the first `length` entries."""
    for i in range(length):
        dense[i] += other[i] * scale


@primitive
def clear(dense: Array, vector: Vector) -> None:
    """Zero `dense` wherever `vector` has an entry."""
    for i in range(vector.slots.size):
        dense[vector.slots[i]] = 0.0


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
