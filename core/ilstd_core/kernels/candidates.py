"""Scoring candidate value functions against returns, in constant time and memory per lane.

A prediction's error e is the discounted sum of the TD errors that follow it. A candidate differs
from the prediction by some d, so its error is e − d. The mean products of those errors therefore
follow from the sums of dd, de and ee, and a trace of d per lane gives Σde as the TD errors come.
Where a return is cut short or not yet complete, the estimate stands in for the rest of it.
"""

from typing import Annotated, NamedTuple

import numpy as np

from ilstd_core.kernels.batch_means import RAMP_HALF_LIVES
from ilstd_core.kernels.jit import kernel, primitive, subroutine
from ilstd_core.kernels.products import add_product
from ilstd_core.kernels.records import Spec
from ilstd_core.kernels.references import by_reference
from ilstd_core.kernels.state import WEIGHT_RANGE, Array, Params, State, Step, Vector
from ilstd_core.kernels.vectors import add_dense

MOST = 16
"""Candidates. Their predictions fill the vector registers of one row of a product."""
# The rows of `Candidates.sums` after those of Σdd, and the entries of the last: the sums
# of ee, of the rows' weights, and of each weight times those of the returns that overlap its own.
CROSS, TOTALS, SUM_ROWS = MOST, MOST + 1, MOST + 2
SQUARE, WEIGHT, OVERLAP = 0, 1, 2
# The entries of a lane's trace after those of d: its weighted errors so far and their weights,
# both discounted, and the value of its last next state.
_ERROR, _WEIGHT, _NEXT_VALUE, TRACE_LENGTH = MOST, MOST + 1, MOST + 2, MOST + 3
# A row counts for less once a candidate differs by this many times what is usual for it. Lower
# recovers sooner from a stretch of outliers, and higher holds such stretches against the candidate.
_USUAL = 1.5
_ROUNDS, _CONVERGED = 400, 1e-6


@by_reference
class Candidates(NamedTuple):
    """The value functions that are scored, and their scores."""

    theta: Annotated[Array, Spec(f"signals slots {MOST}", WEIGHT_RANGE, "stack.theta")]
    # One over each candidate's usual difference, or 0.
    unusual: Annotated[Array, Spec(f"signals {MOST}", "f8", "stack.unusual")]
    # Sums are dropped a generation at a time, so that huge early errors do leave.
    sums: Annotated[Array, Spec(f"signals {SUM_ROWS} {MOST}", "f8", "stack.sums")]
    earlier: Annotated[Array, Spec(f"signals {SUM_ROWS} {MOST}", "f8", "stack.earlier")]
    traces: Annotated[Array, Spec(f"lanes signals {TRACE_LENGTH}", "f8", "stack.traces")]
    # The steps after which scoring began, and this generation.
    began: Annotated[Array, Spec("2", "i8", "stack.began")]
    predictions: Annotated[Array, Spec(f"1 {MOST}")]  # Working space.
    number: int = 0  # How many are scored.


def error_products(sums: Array, chosen: Array) -> Array:
    """By signal, the mean product of the errors of each pair of the `chosen` candidates."""
    cross, totals = sums[:, CROSS, chosen], sums[:, TOTALS, :, None, None]
    whole = sums[:, chosen][:, :, chosen] - cross[:, None] - cross[:, :, None] + totals[:, SQUARE]
    mean: Array = whole / np.maximum(totals[:, WEIGHT], 1e-300)
    return np.nan_to_num(mean, posinf=0.0, neginf=0.0)


def independent_returns(sums: Array) -> Array:
    """By signal, about how many unrelated returns the scores are worth."""
    totals = sums[:, TOTALS]
    return np.asarray(totals[:, WEIGHT] ** 2 / np.maximum(totals[:, OVERLAP], 1e-300))


def inverse_spreads(sums: Array, number: int) -> Array:
    """By signal and candidate, one over how far it usually is from the prediction, or 0."""
    each = np.arange(number)
    best = np.maximum(error_products(sums, each)[:, each, each].min(axis=1, keepdims=True), 0.0)
    square = sums[:, each, each] / np.maximum(sums[:, TOTALS, WEIGHT, None], 1e-300) + best
    return np.asarray(1 / np.sqrt(np.where(square > 0, square, np.inf)))


@subroutine
def score(
    params: Params, state: State, candidates: Candidates, step: Step, follows: bool, cut: float
) -> None:
    """Score a step whose values and TD errors are in `scratch`. `cut` is from `cut_of`."""
    scratch = state.scratch
    # Later rows weigh more, as the candidates have improved since the early ones. The first weighs
    # nothing, as its error is only the rewards' offset.
    age = state.counters[0].steps - candidates.began[0] - 1.0
    weight = min(age, RAMP_HALF_LIVES * params.half_life) ** 3
    for k in range(state.signals.size):
        sums, trace, value = candidates.sums[k], candidates.traces[step.lane, k], scratch.value[k]
        if not follows:
            trace[:] = 0.0
        if params.has_actions:  # The TD errors after this action count by `cut` in earlier errors.
            _decay(trace, min(1.0, cut), value)
        # θ has moved since the last TD error, and the errors must add up to a return.
        _add_error(sums, trace, value - trace[_NEXT_VALUE])
        _predict(candidates.theta[k], step.phi, candidates.predictions)
        _add_differences(candidates, k, trace, candidates.predictions[0], value, weight)
        _add_error(sums, trace, step.ratio * scratch.delta[k])
        _decay(trace, step.discount * min(1.0, step.ratio), scratch.next_value[k])


@primitive
def _predict(theta: Array, phi: Vector, out: Array) -> None:
    out[:] = 0.0
    if phi.dense:
        add_product(out, phi.values[None, :], theta[: phi.values.size])
    for i in range(phi.slots.size):
        add_dense(out[0], theta[phi.slots[i]], phi.values[i], MOST)


@primitive
def _add_differences(
    candidates: Candidates, k: int, trace: Array, differences: Array, value: float, weight: float
) -> None:
    """Note how the candidates' predictions, which come in `differences`, differ from `value`."""
    sums, worst = candidates.sums[k], _USUAL
    for i in range(candidates.number):
        differences[i] -= value
        worst = max(worst, abs(differences[i]) * candidates.unusual[k, i])
    weight *= (_USUAL / worst) ** 2
    for i in range(candidates.number):
        trace[i] += weight * differences[i]
        add_dense(sums[i], differences, weight * differences[i], MOST)
    trace[_WEIGHT] += weight
    sums[TOTALS, WEIGHT] += weight
    sums[TOTALS, OVERLAP] += weight * trace[_WEIGHT]


@primitive
def _decay(trace: Array, rate: float, next_value: float) -> None:
    for i in range(_WEIGHT):
        trace[i] *= rate
    trace[_WEIGHT] *= rate * rate
    trace[_NEXT_VALUE] = next_value


@primitive
def _add_error(sums: Array, trace: Array, delta: float) -> None:
    for i in range(MOST):
        sums[CROSS, i] += trace[i] * delta
    sums[TOTALS, SQUARE] += delta * (2 * trace[_ERROR] + delta * trace[_WEIGHT])
    trace[_ERROR] += delta * trace[_WEIGHT]


@kernel
def minimise_on_simplex(products: Array, shares: Array, gradient: Array) -> None:
    """Set `shares`, which are not negative and sum to 1, to minimise shares·products·shares.

    Each round moves the best amount from the worst share to the best. `gradient` is scratch.
    """
    shares[:] = 1 / shares.size
    for _ in range(_ROUNDS):
        best, worst = 0, -1
        for i in range(shares.size):
            gradient[i] = 0.0
            for j in range(shares.size):
                gradient[i] += products[i, j] * shares[j]
            best = i if gradient[i] < gradient[best] else best
            worst = i if shares[i] > 0 and (worst < 0 or gradient[i] > gradient[worst]) else worst
        gain = gradient[worst] - gradient[best]
        if not gain > _CONVERGED * abs(gradient[best]):
            return
        curvature = products[best, best] + products[worst, worst] - 2 * products[best, worst]
        moved = min(shares[worst], gain / curvature) if curvature > 0 else shares[worst]
        shares[best] += moved
        shares[worst] -= moved
