"""The argmax of the score μⱼ²/Cⱼ.

With a dense A every μⱼ changes each step, so one vectorised scan finds it. With a sparse A each
block of slots has an upper bound on its scores, and each group of blocks the greatest of those. A
score that rises raises its bounds at once; one that falls is noticed only when its block comes to
the top. Either way the result is the exact argmax, and the lowest slot among equals.
"""

import numpy as np

from ilstd_core.kernels.jit import kernel, primitive
from ilstd_core.kernels.native import bits
from ilstd_core.kernels.state import Array, State
from ilstd_core.kernels.vectors import BLOCK, padded

# A score's last 21 bits make way for its position, so a single maximum finds both.
_POSITION, _SCORE = 2**21 - 1, 2**63 - 2**21
# So no score is more than this many times the one found.
SLACK = 1 + 2.0**-30
_SHIFT = np.uint64(BLOCK.bit_length() - 1)


@primitive
def best_slot(state: State, signal: int) -> int:
    """The slot with the best score."""
    mu, inverse_mass = state.weights.mu[signal], state.seen.inverse_mass
    if state.matrix.is_dense:
        return _scan(mu, inverse_mass, padded(state.counters[0].seen))[0]
    blocks, groups = state.weights.block_bounds[signal], state.weights.group_bounds[signal]
    while True:
        group = _greatest(groups, groups.size)[0]
        members = blocks[group * BLOCK :]
        block = group * BLOCK + _greatest(members, BLOCK)[0]
        position, score = _scan(mu[block * BLOCK :], inverse_mass[block * BLOCK :], BLOCK)
        if score == blocks[block]:
            return block * BLOCK + position
        blocks[block] = score
        groups[group] = _greatest(members, BLOCK)[1]


@primitive
def raise_bounds(state: State, signal: int, slot: int) -> None:
    """With a sparse A, keep the bounds true after a slot's score has changed."""
    weights, block = state.weights, np.uint64(slot) >> _SHIFT
    score = _score(weights.mu[signal, slot], state.seen.inverse_mass[slot])
    if score > weights.block_bounds[signal, block]:
        groups, group = weights.group_bounds[signal], block >> _SHIFT
        weights.block_bounds[signal, block], groups[group] = score, max(groups[group], score)


@kernel
def refresh_bounds(state: State) -> None:
    """Make the bounds true, after μ, C or the layout of A has changed outside the step."""
    for signal in range(0 if state.matrix.is_dense else state.signals.size):
        for slot in range(state.counters[0].seen):
            raise_bounds(state, signal, slot)


@primitive
def _score(mu: float, inverse_mass: float) -> int:
    return int(bits(mu * mu * inverse_mass)) & _SCORE


@primitive
def _scan(mu: Array, inverse_mass: Array, length: int) -> tuple[int, int]:
    """The position and score of the best of the first `length` slots."""
    best = 0
    for i in range(length):
        best = max(best, _score(mu[i], inverse_mass[i]) | (_POSITION - i))
    return _POSITION - (best & _POSITION), best & _SCORE


@primitive
def _greatest(bounds: Array, length: int) -> tuple[int, int]:
    best = 0
    for i in range(length):
        best = max(best, bounds[i] | (_POSITION - i))
    return _POSITION - (best & _POSITION), best & _SCORE
