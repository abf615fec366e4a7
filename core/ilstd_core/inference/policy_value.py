"""The policy's own value, from realised returns, so that it holds whatever the features miss.

An episode contributes V(start) + Σ ρ₀…ρₜγᵗδₜ. On-policy that is its return, with V for a tail that
was cut. Off-policy it is the doubly robust estimate of Jiang and Li, "Doubly Robust Off-policy
Value Evaluation for Reinforcement Learning". It is linear in θ, so the latest θ serves them all.
`kernels.returns` keeps the sums.
"""

from typing import NamedTuple

import numpy as np

from ilstd_core.estimates import Over
from ilstd_core.inference import batch_means, tails, unfinished
from ilstd_core.inference.batch_means import effective_count
from ilstd_core.inference.diagnosis import MIN_SAMPLES, has_enough_data
from ilstd_core.kernels.state import Array, State
from ilstd_core.kernels.tallies import BATCHES, STARTS, VISITS

# The data must add up to this many whole returns, or the interval would be about θ's guess.
_MIN_REALISED = 3.0
# Episodes' returns count as one outcome if they scatter by under this share of their mean. More
# would widen the interval of returns that only lie far from 0.
_ALIKE = 3e-3
# Rounding limits the precision to about this share of the value.
_ROUNDING = 1e-12


class PolicyValue(NamedTuple):
    """Arrays with one entry per signal. The error is infinite where too little is known."""

    value: Array
    error: Array
    freedom: Array
    skew: Array
    """That of the value's own sampling distribution."""
    has_heavy_tails: bool
    is_guessed: bool = False
    """Whether much of the value lies beyond all that any episode has shown."""
    jump: Array | float = 0.0
    """What a failure would cost, if the data has only ever shown one outcome."""
    rare: Array | float = 0.0
    """The size of the rare outcomes that skew the returns: their third moment over their second."""
    samples: Array | float = 0.0
    """The effective number of episodes or horizons."""


def default_over(state: State) -> Over:
    """Visits while nothing has terminated and there are too few episodes for an interval."""
    by_starts = state.tallies.progress["ended"][0] or _episode_count(state) >= MIN_SAMPLES
    return "starts" if by_starts else "visits"


def policy_value(state: State, over: Over) -> PolicyValue:
    """The mean return from the start of an episode, or from every state."""
    found = (_over_starts if over == "starts" else _over_visits)(state)
    moments = state.tallies.moments[STARTS if over == "starts" else VISITS]
    count, size = tails.count(moments), np.abs(found.value)
    are_alike = (over == "starts") & (found.error * np.sqrt(np.maximum(count, 1)) < _ALIKE * size)
    jump = np.where(are_alike, size, tails.unseen_jump(moments, state.counters["sample_weight"][0]))
    unseen = tails.unseen_error(jump, count)
    error = np.maximum(found.error, np.maximum(unseen, _ROUNDING * size))
    error[error == 0] = np.inf  # Until some reward has been seen, it may just be rare.
    rare = np.abs(tails.skew(moments)) * count * np.nan_to_num(found.error, posinf=0)
    return found._replace(error=error, jump=jump, rare=rare, samples=count)


def _episode_count(state: State) -> float:
    """One that is under way counts, but not all of many lanes that have only just begun."""
    totals = state.tallies.totals
    finished = effective_count(totals["finished"], totals["finished_2"])
    return min(effective_count(totals["starts"], totals["starts_2"]), finished + 1)


def _over_starts(state: State) -> PolicyValue:
    tallies, weights = state.tallies, state.tallies.totals["starts"]
    if not (whole := weights.sum()):
        return _unknown(state.signals["start_value"].copy())
    estimated = _values(state, tallies.tails)
    parts = (tallies.by_signal["rewards"] + estimated).T / whole
    value, realised = parts.sum(axis=1), min(tallies.totals["realised"].sum() / whole, 1.0)
    begun = effective_count(weights, tallies.totals["starts_2"])
    if _episode_count(state) < MIN_SAMPLES or begun * realised < _MIN_REALISED:
        return _unknown(value)
    variance, freedom, explained = _with_control_variate(state, parts, weights)
    # θ stands in for a share τ of the returns. It was fitted to the same noise, which therefore
    # counts 1/(1 − τ) times. And it may go on missing in the tails as it did before them.
    miss = value - _values(state, tallies.starts[None])[0] / whole
    error = np.sqrt(variance + ((1 - realised) * miss) ** 2) / realised
    given = estimated.sum(axis=0) / whole
    change, doubt, is_guessed = unfinished.correction(state, given, 1 - realised, begun, error)
    value, error = value + change, np.hypot(error, doubt)
    # An outlier that only an early θ put among the returns explains nothing, and does not count.
    moments = tallies.moments[STARTS]
    is_heavy = (tails.are_heavy(moments) & (explained > 0.5)).any()
    skew = tails.skew(moments) * explained**1.5
    return PolicyValue(value, error, freedom, skew, bool(is_heavy), is_guessed)


def _with_control_variate(state: State, parts: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The mean's variance, its degrees of freedom, and the share that the control variate explains.

    That is the returns as they stood when each episode ended, whose variance is known from all the
    episodes and not only from 16 batches. With the batches' deviations d and c, and d's slope β on
    c, the variance is β²·Var(c) + Σ(d − βc)².
    """
    finished, moments = state.tallies.totals["finished"], state.tallies.moments[STARTS]
    own, freedom = batch_means.deviations(parts, weights), batch_means.degrees_of_freedom(weights)
    control = batch_means.deviations(
        state.tallies.by_signal["returns"].T / finished.sum(), finished
    )
    slope = (own * control).sum(axis=1) / np.maximum((control**2).sum(axis=1), 1e-300)
    slope *= moments["second"] > _ROUNDING**2 * moments["weight"] * moments["mean"] ** 2
    whole, rest = (own**2).sum(axis=1), ((own - slope[:, None] * control) ** 2).sum(axis=1)
    explained, count = np.clip(1 - rest / np.maximum(whole, 1e-300), 0, 1), tails.count(moments)
    if count[0] <= BATCHES + 1 or np.count_nonzero(finished) < BATCHES:
        return whole, np.full(whole.size, freedom), explained
    variance = slope**2 * moments["second"] / moments["weight"] / (count - 1) + rest
    share = rest / np.maximum(variance, 1e-300)
    return variance, 1 / ((1 - share) ** 2 / (count - 1) + share**2 / freedom), explained


def _over_visits(state: State) -> PolicyValue:
    totals, moments = state.tallies.totals, state.tallies.moments[VISITS]
    weights = totals["stream_realised"] + totals["stream_estimated"]
    if not (totals["stream_realised"].any() and (whole := weights.sum()) > 1e-100):
        return _unknown(state.signals["start_value"].copy())
    parts = state.tallies.by_signal["stream"].T / whole
    value, realised = parts.sum(axis=1), min(totals["stream_realised"].sum() / whole, 1.0)
    blocks = effective_count(totals["blocks"], totals["blocks_2"])
    freedom = batch_means.degrees_of_freedom(weights)
    if not has_enough_data(state) or blocks * realised < _MIN_REALISED or freedom <= 1:
        return _unknown(value)
    deviations = batch_means.deviations(parts, weights)
    error = np.sqrt((deviations**2).sum(axis=1))
    # Single horizons show a rare reward, and the batches a rare spell that lasts for many of them.
    brief = tails.skew(moments)
    lasting = ((deviations / np.maximum(error[:, None], 1e-300)) ** 3).sum(axis=1)
    skew = np.where(np.abs(lasting) > np.abs(brief), lasting, brief)
    is_heavy = bool(tails.are_heavy(moments).any())
    return PolicyValue(value, error / realised, np.full(value.size, freedom), skew, is_heavy)


def _values(state: State, rows: Array) -> Array:
    """By row and signal. The sums call no BLAS, whose results depend on its number of threads."""
    seen = state.counters["seen"][0]
    return np.asarray(np.einsum("rs,ks->rk", rows[:, :seen], state.weights.theta[:, :seen]))


def _unknown(value: Array) -> PolicyValue:
    ones = np.ones(value.size)
    return PolicyValue(value, np.inf * ones, ones, 0 * ones, has_heavy_tails=False)
