"""Which coordinate iLSTD steps (thesis, chapter 5).

Each rule gives a slot, or −1 if μ is all zero, and the factor 1/(P(j)·n) for a schedule's α.
"""

import math
from typing import Any

from ilstd_core.kernels import ranking
from ilstd_core.kernels.jit import primitive
from ilstd_core.kernels.native import bits
from ilstd_core.kernels.state import Array, Params, Selection, State
from ilstd_core.kernels.vectors import uniform

# Random draws find a non-zero μⱼ at once unless nearly all are zero; then a full count is quicker.
_DRAWS_BEFORE_COUNTING = 8
_EXP_UNDERFLOW = -746.0


@primitive
def select(params: Params, state: State, signal: int) -> tuple[int, float]:
    """Apply the selection rule to one signal's μ."""
    if params.selection == Selection.SCALED:
        return ranking.best_slot(state, signal), 1.0
    counters, mu = state.counters[0], state.weights.mu[signal, : state.counters[0].seen]
    if params.selection == Selection.UNIFORM:
        return int(uniform(counters) * mu.size), 1.0
    if params.selection == Selection.RANDOM:
        return _random_nonzero(mu, counters), 1.0
    if params.selection == Selection.BOLTZMANN:
        tau = params.tau * counters.sample_weight
        return _boltzmann(mu, counters, tau, params.psi, state.scratch.spare)
    j, factor = _epsilon_greedy(mu, counters, params.epsilon)
    return j, 1.0 if params.selection == Selection.GREEDY else factor


@primitive
def _size(value: float) -> int:
    return int(bits(abs(value)))


@primitive
def _largest(mu: Array) -> int:
    largest = 0
    for i in range(mu.size):
        largest = max(largest, _size(mu[i]))
    return largest


@primitive
def _count(mu: Array, least: int) -> int:
    count = 0
    for i in range(mu.size):
        count += _size(mu[i]) >= least
    return count


@primitive
def _one_of(mu: Array, least: int, count: int, counters: Any) -> int:
    """A uniform choice among the `count` entries whose size is at least `least`."""
    skip = int(uniform(counters) * count)
    for i in range(mu.size):
        if _size(mu[i]) >= least:
            if not skip:
                return i
            skip -= 1
    return -1


@primitive
def _random_nonzero(mu: Array, counters: Any) -> int:
    for _ in range(_DRAWS_BEFORE_COUNTING):
        j = int(uniform(counters) * mu.size)
        if mu[j]:
            return j
    return _one_of(mu, 1, _count(mu, 1), counters)


@primitive
def _epsilon_greedy(mu: Array, counters: Any, epsilon: float) -> tuple[int, float]:
    largest = _largest(mu)
    if not largest:
        return -1, 1.0
    ties, nonzero = _count(mu, largest), _count(mu, 1)
    explores = uniform(counters) < epsilon
    j = _one_of(mu, 1 if explores else largest, nonzero if explores else ties, counters)
    chance = epsilon / nonzero + ((1 - epsilon) / ties if _size(mu[j]) == largest else 0.0)
    return j, 1 / (chance * mu.size)


@primitive
def _boltzmann(mu: Array, counters: Any, tau: float, psi: float, odds: Array) -> tuple[int, float]:
    largest, total = 0.0, 0.0
    for i in range(mu.size):
        largest = max(largest, abs(mu[i]))
    for i in range(mu.size):
        exponent = (abs(mu[i]) - largest) / tau
        odds[i] = math.exp(exponent) if mu[i] and exponent > _EXP_UNDERFLOW else 0.0
        total += odds[i]
    share = (1 - _count(mu, 1) * psi) / total
    left, j, factor = uniform(counters), -1, 1.0
    for i in range(mu.size):
        chance = psi + share * odds[i]
        if mu[i] and chance > 0:
            j, factor = i, 1 / (chance * mu.size)
            left -= chance
            if left < 0:
                break
    return j, factor
