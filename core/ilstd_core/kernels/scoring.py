"""Scoring every prediction against its realised return, in constant time and memory per lane.

The squared errors of a whole cohort of waiting predictions follow from a few running sums. Each
lane has two cohorts: the young one takes new predictions while the old one waits until even its
newest has seen nearly all of its return. Then the old is scored, and the young takes its place.
"""

from typing import Any

from ilstd_core.kernels import forecasting
from ilstd_core.kernels.jit import primitive
from ilstd_core.kernels.state import Array, Scalars, State

_YOUNG, _OLD = 0, 1
# A return is complete when this share of it is left. The estimate stands in for that remainder.
# Less would score later and drop more at time limits; more would flatter the estimate.
_REMAINDER = 0.01
# About how many of the latest scored predictions, episodes and TD errors a figure reflects.
# More make it steadier, and slower to show a change.
_RECENT_PREDICTIONS = 2000.0
_RECENT_STARTS = 20
_RECENT_ERRORS = 4096


@primitive
def score(state: State, step: Scalars, begins: bool, follows: bool, own_returns: bool) -> None:
    """Account for this step's predictions and TD errors, which are in `scratch`."""
    counters = state.counters[0]
    counters.starts += begins
    if own_returns and not follows:
        state.tallies.totals[state.traces.lanes[step.lane].batch].breaks += counters.sample_weight
    # Otherwise the rewards to come are not the rest of the waiting returns, or not this policy's.
    own = own_returns and step.ratio == 1
    goes_on = own and follows and not begins
    rate = min(1.0, max(8 / counters.steps, 1 / _RECENT_ERRORS))
    for k in range(state.signals.size):
        signal, cohorts = state.signals[k], state.traces.cohorts[step.lane, k]
        value, delta = state.scratch.value[k], state.scratch.delta[k]
        signal.td_square += rate * (delta * delta - signal.td_square)
        signal.td_absolute += step.ratio * abs(delta)
        if begins:
            signal.start_value += (value - signal.start_value) / min(
                counters.starts, _RECENT_STARTS
            )
        forecasting.track(state, step, k, goes_on, own)
        if not goes_on:
            _clear(cohorts[_YOUNG])
            _clear(cohorts[_OLD])
        if own:
            scored = _advance_cohorts(
                signal, cohorts, value, delta, step.rewards[k], step.discount, step.terminated
            )
            counters.scored += scored if k == 0 else 0


@primitive
def _advance_cohorts(
    signal: Any,
    cohorts: Array,
    value: float,
    delta: float,
    reward: float,
    discount: float,
    terminated: bool,
) -> int:
    young, old = cohorts[_YOUNG], cohorts[_OLD]
    _add_prediction(young, value)
    scored = 0
    if old.newest * discount < _REMAINDER:
        scored += _score_cohort(signal, old, value + delta)  # That is r + gV′.
        if terminated:
            return scored + _score_cohort(signal, young, reward)
        cohorts[_OLD] = young
        _clear(young)
    else:
        _add_reward(young, reward, discount)
    _add_reward(old, reward, discount)
    return scored


@primitive
def _clear(c: Any) -> None:
    c.count = c.newest = c.w = c.ww = c.ee = c.ew = c.g = c.gg = c.gw = 0.0


@primitive
def _add_prediction(c: Any, value: float) -> None:
    c.count += 1
    c.newest = 1.0
    c.w += 1
    c.ww += 1
    c.ee += value * value
    c.ew -= value


@primitive
def _add_reward(c: Any, reward: float, discount: float) -> None:
    gain = reward * c.ww
    c.ee += reward * (2 * c.ew + gain)
    c.gg += reward * (2 * c.gw + gain)
    c.g += reward * c.w
    c.ew = discount * (c.ew + gain)
    c.gw = discount * (c.gw + gain)
    c.w *= discount
    c.ww *= discount * discount
    c.newest *= discount


@primitive
def _score_cohort(signal: Any, c: Any, rest: float) -> int:
    _add_reward(c, rest, 0.0)
    # A window, not a decay, so that huge early errors do leave.
    if signal.scored[0] >= _RECENT_PREDICTIONS:
        for sums in (signal.scored, signal.error_square, signal.returns, signal.return_square):
            sums[0], sums[1] = 0.0, sums[0]
    signal.scored[0] += c.count
    signal.error_square[0] += max(c.ee, 0.0)
    signal.returns[0] += c.g
    signal.return_square[0] += c.gg
    return int(c.count)
