"""The loop over a batch of dense rows: `run`'s default method, arranged for matrix products.

Adding z(φ − gφ′)ᵀ to A at every step is bound by memory. So the last few dozen pairs are held, and
added as one product. A coordinate step stays exact, as its column is A's plus the held rows' part.
Each entry is one chain of multiply-adds in order of time, so when they are added changes no bit.
"""

from typing import Any, NamedTuple

import numpy as np

from ilstd_core.kernels import folds, ranking, stepping
from ilstd_core.kernels.arrays import zeros
from ilstd_core.kernels.candidates import MOST, Candidates, branch, follow, score
from ilstd_core.kernels.index import intern
from ilstd_core.kernels.jit import kernel, primitive, reduction
from ilstd_core.kernels.loading import repeats
from ilstd_core.kernels.methods import MAX_WEIGHT, MIN_MASS
from ilstd_core.kernels.products import add_product
from ilstd_core.kernels.references import by_reference
from ilstd_core.kernels.state import Array, Params, Scalars, State, Stop, Transitions
from ilstd_core.kernels.traces import MAX_ENTRY
from ilstd_core.kernels.vectors import add_dense, dense_dot, padded

# Rows held, for a small A and a large one. More pass over A less often, and slow coordinate steps.
_FEW_ROWS, _MANY_ROWS, _SMALL = 32, 64, 512
# A trace's entry is dropped under this size, before it turns into a slow subnormal number.
_FADED = 1e-150
# Columns of A are skipped in groups of this many, if no held row touches them.
_GROUP = 4


@by_reference
class Held(NamedTuple):
    """Working space, by slot. Nothing is held between calls."""

    slots: Array  # By feature: its slot, or −1 until it has been looked up.
    directions: Array  # What a `Sketch` projects on.
    rows: Array  # φ and φ′, which take turns in the first two; then a column of A.
    traces: Array  # By held row.
    differences: Array
    predictions: Array  # The candidates', as one row.


def new_held(features: int, capacity: int) -> Held:
    """Working space for `capacity` slots."""
    stride = capacity + 8  # Rows a power of two apart would compete for the same cache sets.
    shape = (_FEW_ROWS if capacity <= _SMALL else _MANY_ROWS, stride)
    unknown = np.full(features, -1, np.int32)
    parts = (capacity,), (3, stride), shape, shape, (1, MOST)
    return Held(unknown, *map(zeros, parts))


@kernel
def run_dense(
    params: Params,
    state: State,
    candidates: Candidates,
    held: Held,
    batch: Transitions,
    first: int,
    predictions: Array,
) -> tuple[int, int, int]:
    """Like `run`. A must be a block, and each lane's trace in the order of the slots."""
    counters, clock = state.counters[0], stepping.start_clock()
    t, side, count, stop, reusable = first, 0, 0, -1, False
    while stop < 0 and t < batch.flags.size:
        began, row = stepping.start_timing(counters), stepping.scalars_of(params, batch, t)
        phi, next_phi, lane = held.rows[side], held.rows[1 - side], state.traces.lanes[row.lane]
        fits = reusable and repeats(batch.phi, t, batch.next_phi)
        fits = fits or _read(state, held, batch.phi, t, False, phi)
        fits = fits and _read(state, held, batch.next_phi, t, row.terminated, next_phi)
        if not fits or (params.lam > 0 and lane.room < counters.seen):
            stop = Stop.NEEDS_ROOM.value
            break

        stepping.begin(params, counters)
        counters.initialised, n = counters.seen, padded(counters.seen)
        phi, next_phi = phi[:n], next_phi[:n]
        follows = stepping.follows_last(lane, _sketch(held, phi), _sketch(held, next_phi))
        goes_on, cut = follows or params.has_actions, stepping.cut_of(params, batch, t)
        lane.discount *= cut
        _predict(params, state, candidates, held, side, row, goes_on and lane.running != 0, cut)
        stepping.report(state, predictions, t)
        z, difference = held.traces[count, :n], held.differences[count, :n]
        _advance_trace(params, state, row, phi, z)
        for i in range(n):
            difference[i] = phi[i] - row.discount * next_phi[i]
        _accumulate(state, row, folds.account(params, state, row), phi, z, difference)
        count += 1
        stable = counters.steps <= counters.paused_until or _step(params, state, held, count)
        if count == len(held.traces):
            count = _flush(state, held, count)
        stable = stepping.finish(params, state, row, follows, stable)

        t, side, reusable = t + 1, 1 - side, not row.terminated
        clock = stepping.tick(state, clock, began)
        stop = stepping.reason_to_stop(counters, clock, stable)
    _flush(state, held, count)
    return t, max(stop, Stop.DONE.value), 0


@primitive
def _read(state: State, held: Held, rows: Any, t: int, blank: bool, into: Array) -> bool:
    """Put row `t`, or zeros if `blank`, in `into`. False if a new feature found no slot."""
    for i in range(padded(state.counters[0].seen)):
        into[i] = 0.0
    first = np.uint64(rows.offsets[t])
    for at in range(first, first if blank else np.uint64(rows.offsets[t + 1])):
        feature, value = rows.indices[at], rows.values[at] if rows.values.size else 1.0
        slot = held.slots[feature]
        if slot < 0:
            if not value:
                continue
            slot = held.slots[feature] = intern(state.seen, state.counters[0], feature)
            if slot < 0:
                return False
            held.directions[slot] = stepping.sketched(stepping.Sketch(0.0, 0.0), feature, 1.0)[0]
        into[np.uint32(slot)] += value
    return True


@reduction
def _absolute_sum(values: Array) -> float:
    total = 0.0
    for i in range(values.size):
        total += abs(values[i])
    return total


@primitive
def _sketch(held: Held, phi: Array) -> stepping.Sketch:
    return stepping.Sketch(dense_dot(phi, held.directions), _absolute_sum(phi))


@primitive
def _predict(
    params: Params,
    state: State,
    candidates: Candidates,
    held: Held,
    side: int,
    row: Scalars,
    follows: bool,
    cut: float,
) -> None:
    """Put V(φ) and δ of each signal in `scratch`, and score the candidates."""
    counters, scratch, n = state.counters[0], state.scratch, padded(state.counters[0].seen)
    # Later rows weigh more, as the candidates have improved since the early ones. The first weighs
    # nothing, as its error is only the rewards' offset.
    weight = min(counters.steps - 1.0, folds.RAMP_HALF_LIVES * params.half_life) ** 3
    for k in range(state.signals.size):
        value = dense_dot(held.rows[side, :n], state.weights.theta[k])
        following = dense_dot(held.rows[1 - side, :n], state.weights.theta[k])
        delta = row.rewards[k] + (row.discount * following - value)
        scratch.value[k], scratch.delta[k] = value, delta
        counters.reward_peak = max(counters.reward_peak, abs(row.rewards[k]))
        if candidates.number:
            phi = held.rows[side : side + 1, :n]
            if params.has_actions:
                branch(candidates, k, row.lane, min(1.0, cut), value)
            score(candidates, k, row.lane, phi, value, weight, follows, held.predictions)
            decay = row.discount * min(1.0, row.ratio)
            follow(candidates, k, row.lane, row.ratio * delta, decay, following)


@primitive
def _advance_trace(params: Params, state: State, row: Scalars, phi: Array, out: Array) -> None:
    """z ← ρ(g₋λz + φ). `out` gets it times the sample's weight."""
    lane, weight = state.traces.lanes[row.lane], state.counters[0].sample_weight
    if not params.lam:
        for i in range(phi.size):
            out[i] = weight * row.ratio * phi[i]
        return
    seen, rate = state.counters[0].seen, lane.discount * params.lam
    slots, z = state.traces.slots[lane.start :], state.traces.values[lane.start :]
    for slot in range(lane.length, seen):
        slots[np.uint64(slot)], z[np.uint64(slot)] = slot, 0.0
    for i in range(seen):
        entry = min(max(row.ratio * (rate * z[i] + phi[i]), -MAX_ENTRY), MAX_ENTRY)
        z[i] = entry if abs(entry) > _FADED else 0.0
    for i in range(seen):
        out[i] = weight * z[i]
    lane.length, lane.discount = seen, row.discount


@primitive
def _accumulate(
    state: State, row: Scalars, shares: folds.Shares, phi: Array, z: Array, difference: Array
) -> None:
    """Add the transition to all that is indexed by slot, but for A."""
    counters, sums, n = state.counters[0], state.folds, phi.size
    counters.work += n * n
    scale, inverse_mass = counters.sample_weight * row.ratio, state.seen.inverse_mass
    for i in range(n):
        moments, value = state.seen.moments[i], phi[i]
        moments.count += value != 0
        moments.total += value
        moments.square += value * value
        moments.mass += scale * value * value
        inverse_mass[i] = moments.mass
    for i in range(n):
        inverse_mass[i] = 1 / inverse_mass[i] if inverse_mass[i] > MIN_MASS else 0.0
        sums.exposure[i] += shares.ramp * shares.ramp if phi[i] else 0.0
    for k in range(state.signals.size):
        add_dense(state.weights.b[k], z, row.rewards[k], n)
        add_dense(state.weights.mu[k], z, state.scratch.delta[k], n)
        add_dense(sums.errors[k, shares.fold], z, shares.ramp * state.scratch.delta[k], n)
    if shares.start:
        add_dense(sums.starts, phi, shares.start, n)
        add_dense(sums.tails[shares.episode_fold], phi, shares.start, n)
    if shares.tail:
        add_dense(sums.tails[shares.episode_fold], difference, -shares.tail, n)


@primitive
def _step(params: Params, state: State, held: Held, count: int) -> bool:
    """Algorithm 6, lines 10 to 14, as in `methods.ilstd`. False if a weight would diverge."""
    counters, inverse_mass = state.counters[0], state.seen.inverse_mass
    n, column = padded(counters.seen), held.rows[2]
    for k in range(state.signals.size):
        theta, mu, ridge = state.weights.theta[k], state.weights.mu[k], state.weights.ridge[k]
        dead_band = state.signals[k].dead_band * counters.sample_weight
        for _ in range(params.updates if n else 0):
            j = ranking.scan(mu, inverse_mass, n)[0]
            if not mu[j] * mu[j] * inverse_mass[j] > dead_band:
                break
            for i in range(n):
                column[i] = state.matrix.block[j, i]
            _add_held(held.rows[2:3, :n], held, count, j, j + 1)
            change = mu[j] / (max(state.seen.moments[j].mass, column[j]) + ridge[j])
            if not abs(theta[j] + change) < MAX_WEIGHT:
                return False
            theta[j] += change
            column[j] += ridge[j]
            add_dense(mu, column, -change, n)
    return True


@primitive
def _flush(state: State, held: Held, count: int) -> int:
    """Add the held rows to A, passing over the columns that they leave alone. Returns 0."""
    n, first = padded(state.counters[0].seen) if count else 0, 0
    for j in range(0, n + 1, _GROUP):
        if j == n or not _touches(held.differences, count, j):
            if first < j:
                _add_held(state.matrix.block[first:j, :n], held, count, first, j)
            first = j + _GROUP
    return 0


@primitive
def _touches(differences: Array, count: int, first: int) -> bool:
    for t in range(count):
        for j in range(_GROUP):
            if differences[t, first + j]:
                return True
    return False


@primitive
def _add_held(columns: Array, held: Held, count: int, first: int, last: int) -> None:
    """Add the held rows' part of A's columns `first` to `last`, each of which is a row here."""
    add_product(columns, held.differences[:count, first:last].T, held.traces[:count])
