"""The argmax of μⱼ²/Cⱼ.

With a dense A every μⱼ changes each step, so one vectorised scan finds it. With a sparse A a tree
holds an upper bound on the scores of each block of slots. A score that rises raises its bounds at
once; one that falls is noticed only when its block comes to the top. Either way the result is the
exact argmax, the lowest slot among equals, whatever the bounds happen to be.
"""

import functools

import numpy as np

from ilstd_core.data.features import offsets_of
from ilstd_core.kernels.jit import primitive
from ilstd_core.kernels.native import bits
from ilstd_core.kernels.state import Array, State
from ilstd_core.kernels.vectors import BLOCK

# A score's last 16 bits make way for its position, so a single maximum finds both.
MAX_SCAN = 2**16
_POSITION = MAX_SCAN - 1
_SCORE = 2**63 - MAX_SCAN
# So no score is more than this many times the one found.
SLACK = 1 + 2.0**-35
_SHIFT = np.uint64(BLOCK.bit_length() - 1)


@functools.lru_cache(64)
def unknown_bounds(capacity: int) -> tuple[Array, Array]:
    """Where each level of the tree starts, and bounds that make a search read every score.

    Callers share both arrays, and so must not change them.
    """
    counts = [capacity // BLOCK]
    while counts[-1] > BLOCK:
        counts.append(-(-counts[-1] // BLOCK))
    starts = offsets_of([-(-count // BLOCK) * BLOCK for count in counts])
    bounds = np.zeros(starts[-1], np.int64)
    for start, count in zip(starts, counts, strict=False):
        bounds[start : start + count] = _SCORE
    return starts[:-1], bounds


def reset_bounds(state: State) -> None:
    """Make the search read every score again, after μ has changed outside the kernel."""
    if not state.matrix.is_dense:
        state.weights.bounds[:] = unknown_bounds(state.seen.features.size)[1]


@primitive
def _score(mu: float, inverse_mass: float) -> int:
    return int(bits(mu * mu * inverse_mass)) & _SCORE


@primitive
def scan(mu: Array, inverse_mass: Array, length: int) -> tuple[int, int]:
    """The position and score of the best of the first `length` entries."""
    best = 0
    for i in range(length):
        best = max(best, _score(mu[i], inverse_mass[i]) | (_POSITION - i))
    return _POSITION - (best & _POSITION), best & _SCORE


@primitive
def _best_child(bounds: Array) -> tuple[int, int]:
    best = 0
    for i in range(BLOCK):
        best = max(best, bounds[i] | (_POSITION - i))
    return _POSITION - (best & _POSITION), best & _SCORE


@primitive
def raise_bounds(
    bounds: Array, levels: Array, mu: Array, inverse_mass: Array, slots: Array
) -> None:
    """Keep the bounds true after μ has changed at `slots`."""
    for slot in slots:
        score, node = _score(mu[slot], inverse_mass[slot]), np.uint64(slot) >> _SHIFT
        if score > bounds[node]:
            for start in levels:
                at = np.uint64(start) + node
                bounds[at] = max(bounds[at], score)
                node >>= _SHIFT


@primitive
def search(bounds: Array, levels: Array, mu: Array, inverse_mass: Array) -> int:
    """The slot with the best score."""
    while True:
        node = 0
        for level in range(levels.size - 1, -1, -1):
            node = node * BLOCK + _best_child(bounds[levels[level] + node * BLOCK :])[0]
        position, score = scan(mu[node * BLOCK :], inverse_mass[node * BLOCK :], BLOCK)
        if score == bounds[node]:
            return node * BLOCK + position
        for start in levels:
            bounds[start + node] = score
            node //= BLOCK
            score = _best_child(bounds[start + node * BLOCK :])[1]
