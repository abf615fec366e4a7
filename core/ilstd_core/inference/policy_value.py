"""The policy's own value, from realised returns, so that it holds whatever the features miss.

An episode contributes V(start) + Σ ρ₀…ρₜγᵗδₜ. On-policy that is its return, with V for a tail that
was cut. Off-policy it is the doubly robust estimate of Jiang and Li, "Doubly Robust Off-policy
Value Evaluation for Reinforcement Learning". It is linear in θ, so the latest θ serves them all.
"""

from typing import NamedTuple

import numpy as np

from ilstd_core.estimates import Over
from ilstd_core.inference.batch_means import effective_count
from ilstd_core.inference.diagnosis import MIN_SAMPLES, has_enough_blocks
from ilstd_core.kernels.spread import products
from ilstd_core.kernels.state import Array, State
from ilstd_core.kernels.tallies import FOLDS

# The episodes must add up to this many whole returns, or the interval would be about θ's guess.
_MIN_REALISED = 3.0
# Rounding limits the precision to about this share of the value.
_ROUNDING = 1e-12


class PolicyValue(NamedTuple):
    """Arrays with one entry per signal. The error is infinite where too little is known."""

    value: Array
    error: Array
    freedom: Array


def default_over(state: State) -> Over:
    """Visits while nothing has terminated and too few episodes have ended for an interval."""
    few = state.counters["episodes"][0] < MIN_SAMPLES
    return "visits" if few and not state.folds.progress["ended"][0] else "starts"


def policy_value(state: State, over: Over) -> PolicyValue:
    """The mean return from the start of an episode, or from every state."""
    value, error, freedom = (_of_episodes if over == "starts" else _of_stream)(state)
    # Until some reward has been seen, it may just be rare.
    known = ((value != 0) | (error > 0)) & np.isfinite(error)
    error = np.where(known, np.maximum(error, _ROUNDING * np.abs(value)), np.inf)
    return PolicyValue(value, error, np.fmax(freedom, 1.0) + np.zeros(value.size))


def _of_episodes(state: State) -> PolicyValue:
    folds = state.folds
    weights = folds.totals["starts"]
    if not weights.any():
        return _unknown(state.signals["start_value"].copy())
    sums = folds.by_signal["rewards"] + _values(state, folds.tails)
    value, deviations, freedom = _fold_mean(sums, weights)
    count = effective_count(weights, folds.totals["starts_2"])
    realised = folds.totals["realised"].sum() / weights.sum()
    finished = effective_count(folds.totals["finished"], folds.totals["finished_2"])
    if min(count, finished + 1) < MIN_SAMPLES or count * realised < _MIN_REALISED:
        return _unknown(value)
    variance, degrees = _sharpened(state, deviations, freedom, finished)
    # θ stands in for a share τ of the returns. It was fitted to the same noise, which therefore
    # counts 1/(1 − τ) times. And it may go on missing in the tails as it did before them.
    realised = min(realised, 1.0)
    miss = value - _values(state, folds.starts[None])[0] / weights.sum()
    error = np.sqrt(variance + ((1 - realised) * miss) ** 2) / realised
    return PolicyValue(value, error, degrees)


def _sharpened(
    state: State, deviations: Array, freedom: float, count: float
) -> tuple[Array, Array]:
    """The variance of the mean and its degrees of freedom, from all episodes rather than 16 folds.

    The returns as they stood when each episode ended have a variance that is known from all of
    them. As far as they explain the folds' deviations, that variance replaces the folds' own.
    """
    totals, sums = state.folds.totals, state.folds.by_signal
    whole = (deviations**2).sum(axis=0)
    if count <= FOLDS + 1 or np.count_nonzero(totals["finished"]) < FOLDS:
        return whole, np.full(whole.size, freedom)
    mean, covariate, _ = _fold_mean(sums["returns"], totals["finished"])
    squares = sums["return_squares_2"].sum(axis=0)
    scatter = squares - mean * (
        2 * sums["returns_2"].sum(axis=0) - mean * totals["finished_2"].sum()
    )
    exact = scatter / totals["finished"].sum() ** 2 * count / (count - 1)
    slope = (deviations * covariate).sum(axis=0) / np.maximum((covariate**2).sum(axis=0), 1e-300)
    slope *= scatter > _ROUNDING * squares
    explained, rest = slope**2 * exact, ((deviations - slope * covariate) ** 2).sum(axis=0)
    variance = explained + rest
    share = rest / np.maximum(variance, 1e-300)
    return variance, 1 / ((1 - share) ** 2 / (count - 1) + share**2 / freedom)


def _of_stream(state: State) -> PolicyValue:
    totals, sums = state.folds.totals, state.folds.by_signal["stream"]
    realised, estimated = totals["stream_realised"], totals["stream_estimated"]
    whole = realised.sum() + estimated.sum()
    if not whole > 1e-100:
        return _unknown(state.signals["start_value"].copy())
    value, share = sums.sum(axis=0) / whole, min(realised.sum() / whole, 1.0)
    blocks = effective_count(totals["blocks"], totals["blocks_2"])
    if not has_enough_blocks(state) or blocks * share < _MIN_REALISED:
        return _unknown(value)
    concentration = ((totals["steps"] / totals["steps"].sum()) ** 2).sum()
    deviations = (sums - (realised + estimated)[:, None] * value) / whole
    variance = (deviations**2).sum(axis=0) / max(1 - concentration, 1e-300)
    return PolicyValue(value, np.sqrt(variance) / share, 1 / concentration - 1)


def _fold_mean(sums: Array, weights: Array) -> tuple[Array, Array, float]:
    """The mean, deviations whose squares sum to its variance, and their degrees of freedom."""
    shares = weights / weights.sum()
    mean, concentration = sums.sum(axis=0) / weights.sum(), float((shares**2).sum())
    deviations = (sums / weights.sum() - shares[:, None] * mean) / max(
        1 - concentration, 1e-9
    ) ** 0.5
    return mean, deviations, 1 / concentration - 1


def _values(state: State, rows: Array) -> Array:
    values = np.empty((len(rows), state.signals.size))
    products(rows, state.weights.theta, int(state.counters["seen"][0]), values)
    return values


def _unknown(value: Array) -> PolicyValue:
    return PolicyValue(value, np.full(value.size, np.inf), np.ones(value.size))
