"""The parts of a refinement that come before and after its solve. `solving.refinement` calls them.

They are compiled because a new session refines often, and NumPy would take ten times as long as the
solve itself. Their arrays have one row per signal, and one column per seen slot.
"""

import math

import numpy as np

from ilstd_core.kernels import prior
from ilstd_core.kernels.guard import TOLERATED, relative_residual
from ilstd_core.kernels.jit import kernel, primitive, subroutine
from ilstd_core.kernels.matrix import column_of, gather_column
from ilstd_core.kernels.ranking import refresh_bounds
from ilstd_core.kernels.records import record
from ilstd_core.kernels.state import MAX_WEIGHT, Array, State
from ilstd_core.kernels.vectors import add_dense, add_scaled, dense_dot

# Steps have done harm when they leave this many times the residual that no steps would have. Lower
# pauses steps that were only unlucky; higher lets a divergence spoil more predictions.
_HARM = 2.0
# A level shift needs this much curvature per visit, or it would divide by rounding error. It may
# raise the residual by this factor: more would accept shifts that terminal states contradict.
_MIN_STIFFNESS, _NO_WORSE = 1e-9, 1.05
# Damping is at least this share of C, which outweighs rounding errors where A is singular.
_MIN_DAMPING = 1e-11
_BREAKDOWN = 1e-14  # What rounding leaves of a unit vector.

VERDICT = record(
    noise="f8",  # The mean absolute TD error since the last solve.
    harmed="?",  # Whether the steps since then have made things worse.
    doubtful="?",  # Whether θ = 0 leaves less of b, with those steps or without.
    cold="?",  # Whether to solve from θ = 0.
)


@kernel
def subtract_product(state: State, x: Array, y: Array) -> None:
    """y[k] −= A x[k], summed in column order in either layout."""
    for j in range(state.counters[0].seen):
        column = column_of(state, j)
        for k in range(len(x)):
            add_scaled(y[k], column, -x[k, j])


@subroutine
def _residual(state: State, theta: Array, out: Array) -> None:
    """b + prior_rhs − (A + diag(ridge))θ."""
    weights = state.weights
    for k in range(len(theta)):
        for i in range(state.counters[0].seen):
            prior_rhs, ridge = weights.prior_rhs[k, i], weights.ridge[k, i]
            out[k, i] = weights.b[k, i] + prior_rhs - ridge * theta[k, i]
    subtract_product(state, theta, out)


@kernel
def examine(state: State, paused: bool, verdicts: Array, work: Array) -> tuple[float, bool, bool]:
    """Judge each signal's steps since the last solve.

    Returns the largest relative residual, whether any is harmed, and whether any is doubtful.
    """
    counters, weights = state.counters[0], state.weights
    worst, harmed, doubtful = 0.0, False, False
    if not paused:
        _residual(state, weights.solved_theta, work)
    for k in range(verdicts.size):
        verdict, signal = verdicts[k], state.signals[k]
        now = relative_residual(state, weights.mu[k], k)
        unstepped = now if paused else relative_residual(state, work[k], k)
        verdict.harmed = now > max(_HARM * unstepped, TOLERATED)
        verdict.doubtful = min(now, unstepped) > 1
        if not verdict.harmed:  # TD errors from a time of trouble say nothing of the noise.
            verdict.noise = signal.td_absolute / max(1, counters.steps - counters.solved_at)
        signal.baseline = 0.0 if verdict.harmed else now
        worst = max(worst, now)
        harmed, doubtful = harmed or verdict.harmed, doubtful or verdict.doubtful
    return worst, harmed, doubtful


@kernel
def propose(state: State, verdicts: Array, chooses: bool, damping: float, out: Array) -> None:
    """Put in `out` a θ to start from, and the d and r of its correction x: (A + diag(d))x = r.

    θ is the last sound weights, or zero for a cold start. If it `chooses`, it also sets the prior.
    `damping` is in visits.
    """
    weights, seen, moments = state.weights, state.counters[0].seen, state.seen.moments
    theta, diagonal, residual = out[0], out[1], out[2]
    for k in range(len(theta)):
        start = weights.solved_theta[k] if verdicts[k].harmed else weights.theta[k]
        for i in range(seen):
            theta[k, i] = 0.0 if verdicts[k].cold and prior.is_current(moments[i]) else start[i]
    visits, indicators = prior.survey(state)
    if chooses and indicators:
        weights.ridge[:] = weights.prior_rhs[:] = 0.0
        _shift_level(state, visits, theta, diagonal, residual)
    for k in range(len(theta)):
        if chooses:
            signal, noise = state.signals[k], 0.0 if verdicts[k].cold else verdicts[k].noise
            level = prior.choose(state, k, theta[k], noise, visits)
            signal.prior_value = level if indicators else 0.0
        for i in range(seen):
            least = max(damping * prior.mean_square(moments[i]), _MIN_DAMPING * moments[i].mass)
            diagonal[k, i] = weights.ridge[k, i] + least
    _residual(state, theta, residual)


@primitive
def _shift_level(state: State, visits: float, theta: Array, work: Array, residual: Array) -> None:
    """Raise or lower every value alike, so that the TD errors sum to zero.

    On a long horizon that is the correction that iterations are slowest to find. The last two
    arrays are working space.
    """
    seen = state.counters[0].seen
    constant, response = state.scratch.spare[:seen], work[0]
    for i in range(seen):
        constant[i] = prior.direction(state, i) if prior.is_current(state.seen.moments[i]) else 0.0
        residual[0, i], response[i] = -constant[i], 0.0
    subtract_product(state, residual[:1], work[:1])
    stiffness = dense_dot(constant, response)
    if not stiffness > _MIN_STIFFNESS * visits:  # Nothing ends, so no level is implied.
        return
    _residual(state, theta, residual)
    for k in range(len(theta)):
        shift, before, after = dense_dot(constant, residual[k]) / stiffness, 0.0, 0.0
        for i in range(seen):
            before += residual[k, i] ** 2 * state.seen.inverse_mass[i]
            after += (residual[k, i] - shift * response[i]) ** 2 * state.seen.inverse_mass[i]
        # Where terminal states pin some values down, shifting them all is no correction.
        for i in range(seen if after <= _NO_WORSE**2 * before and abs(shift) < MAX_WEIGHT else 0):
            theta[k, i] += shift * constant[i]


@kernel
def adopt(state: State, theta: Array) -> None:
    """Take these weights under the present prior. μ is found afresh, to shed its rounding."""
    counters, weights, active = state.counters[0], state.weights, 0.0
    for k in range(state.signals.size):
        usable = True
        for i in range(counters.seen):
            usable &= abs(theta[k, i]) < MAX_WEIGHT
        for i in range(counters.seen):
            weights.theta[k, i] = weights.solved_theta[k, i] = theta[k, i] if usable else 0.0
    _residual(state, weights.theta, weights.mu)
    refresh_bounds(state)
    for k in range(state.signals.size):
        signal = state.signals[k]
        signal.baseline = max(signal.baseline, relative_residual(state, weights.mu[k], k))
    for i in range(counters.seen):
        active += state.seen.moments[i].count
    counters.mean_active = active / max(counters.steps, 1)


@kernel
def extent(state: State, place: Array) -> tuple[int, int, int]:
    """A's non-zero entries: their number, and how far they lie under the diagonal and over it.

    `place` has each slot's place in the order that is meant.
    """
    seen, entries, lower, upper = state.counters[0].seen, 0, 0, 0
    for j in range(seen):
        column = column_of(state, j)
        own = first = last = place[j]
        for i in range(column.values.size if column.dense else 0):  # Selects, so it vectorises.
            at, present = place[i], column.values[i] != 0
            at = at if present else own
            entries, first, last = entries + present, min(first, at), max(last, at)
        for slot in column.slots:
            entries, first, last = entries + 1, min(first, place[slot]), max(last, place[slot])
        lower, upper = max(lower, last - own), max(upper, own - first)
    return entries, lower, upper


@kernel
def arnoldi(newest: Array, k: int, basis: Array, hessenberg: Array, null: Array) -> None:
    """Orthogonalise `newest` against the first k + 1 vectors of `basis`, to make the next.

    `hessenberg` gets column k of H, and `null` entry k + 1 of the q with qᵀH = 0. That is infinite
    if the basis already holds all that it ever will.
    """
    total = 0.0
    for i in range(k + 1):
        along = hessenberg[k, i] = dense_dot(newest, basis[i])
        add_dense(newest, basis[i], -along, newest.size)
        total += null[i] * along
    length = hessenberg[k, k + 1] = math.sqrt(dense_dot(newest, newest))
    null[k + 1] = -total / length if length > _BREAKDOWN else math.inf
    for i in range(newest.size if length > _BREAKDOWN else 0):
        basis[k + 1, i] = newest[i] / length


@kernel
def equilibrate(
    state: State,
    order: Array,
    diagonal: Array,
    transposed: bool,
    top: int,
    scale: Array,
    out: Array,
) -> None:
    """Write A + diag(diagonal) over the slots of `order`, times 1/√(C + diagonal) on each side.

    `scale` gets those factors. `out` is zeroed, and has a row for each column. Unless `top` is −1
    it is a band, as LAPACK stores one, whose diagonal is at `top`.
    """
    seen, place = state.counters[0].seen, state.scratch.position
    slots, values = state.scratch.column_slots, state.scratch.column
    place[:seen] = order.size
    for at in range(order.size):
        place[order[at]] = at
        scale[at] = 1 / math.sqrt(state.seen.moments[order[at]].mass + diagonal[order[at]])
    for at in range(order.size):
        column = column_of(state, order[at])
        if column.dense and top < 0 and not transposed:  # The same as below, but it vectorises.
            for row in range(order.size):
                out[at, row] = column.values[np.uint64(order[row])] * scale[row] * scale[at]
        elif column.dense:
            column = gather_column(state.matrix, order[at], seen, slots, values)
        for entry in range(column.slots.size):
            other = np.int64(place[column.slots[entry]])
            if other < order.size:
                i, j = (at, other) if transposed else (other, at)
                out[j, i if top < 0 else top + i - j] = column.values[entry] * scale[i] * scale[j]
        out[at, at if top < 0 else top] += diagonal[order[at]] * scale[at] ** 2
