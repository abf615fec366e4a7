"""A range for the return that will follow a prediction, and how surprising a step was.

The range is V − s·q₋ to V + s·q₊. The scale s follows the recent TD errors, times a factor that
is learnt for each level of V. Each q is a quantile of past residuals (G − V)/s on its side, as in
normalised split conformal prediction, times a nudge that grows with each miss and shrinks with
each hit (Gibbs and Candès, "Adaptive Conformal Inference Under Distribution Shift"). Returns come
late, so the residuals are those of a sample of the predictions: about two in each horizon.
"""

import math
from typing import Any

import numpy as np

from ilstd_core.kernels.jit import kernel, primitive
from ilstd_core.kernels.returns import earned, following
from ilstd_core.kernels.state import Array, Scalars, State
from ilstd_core.kernels.tallies import BINS, KNOTS, WAITING_SLOTS
from ilstd_core.kernels.vectors import GOLDEN

_BELOW, _ABOVE = 0, 1
# The first TD errors say only how wrong θ began, so nothing is measured against fewer.
_FIRST_STEPS = 8
# A prediction is sampled every so many horizons. More often adds little, as their returns overlap.
# Once there are many, it is at most every so many steps, which bounds the cost at a small γ.
_GAP, _MIN_STRIDE, _MANY = 0.5, 8.0, 512.0
# A return is taken once this share of it is left, or this share where its episode is cut. V stands
# in for that. More hides a part of V's bias, and less gives the residuals later, or never.
_REMAINDER, _CUT_REMAINDER = 0.035, 0.3
# The scale is a mean of |δ| over half a horizon, with this share, and one over so many horizons.
# A larger share follows a burst sooner, and is noisier on a calm stream.
_FAST_SHARE, _SLOW_HORIZONS, _MAX_RATE = 0.35, 30.0, 0.15
# A level of V has its own factor once it has about this many residuals, each of which counts for at
# most this many times the usual. A smaller count follows chance; a lower cap ignores real risk.
_PRIOR_COUNT, _MAX_RESIDUAL = 10.0, 6.0
# A residual counts for at most this many times the present quantile, since one outlier spoils all
# the returns before it. Less is slower to make room for rare rewards that are real.
_MAX_GROWTH = 4.0
# An error or a scale under this share of the value comes of an idle plant, and says nothing of a
# running one. Until there are others, the quantile is this: less misses more, and more is wider.
_EXACT, _PRIOR_SIZE = 1e-7, 3.0
# The knots span this many standard deviations of V, and the bins each this share of a factor of e.
_KNOT_SPAN, _BIN_WIDTH = 5.0, 1 / 8
# The nudge aims for this share of misses on each side, and its logarithm moves this much at a miss.
# More recovers sooner from a change, and makes the width wander. Past this bound the old residuals
# are the wrong ones, so they are half forgotten instead.
_NUDGED_TAIL, _NUDGE_RATE, _MAX_NUDGE = 0.025, 0.08, 0.7
# All weights are halved when the residuals have doubled in number, or grown by this many. More
# allows a higher level, and remembers an old shape for longer.
_MEMORY = 4096
# The usual size of δ is its root mean square over about this many steps, and the recent surprise
# over this many. A δ² counts for at most this many times the usual, or twice the last that counted,
# so that one outlier does not hide the next event, and yet a lasting change is followed.
_USUAL_STEPS, _RECENT_STEPS, _MAX_SQUARE = 1024.0, 100.0, 100.0
# One step adds at most this to the recent surprise. More keeps it high for longer after a glitch.
_MAX_SURPRISE = 100.0
# Rounding limits the precision to about this share of the value.
_ROUNDING = 1e-9


@primitive
def report(state: State, out: Array) -> None:
    """Fill in a row of `ilstd_core.forecasts` for this step, before `track` has seen it.

    The row comes with its values, and with the level in place of each reach. At level 0 those stay.
    """
    signals = state.signals.size
    if out[signals] > 0:
        _fill_reaches(state.folds.ranges, out, out[signals])
    for k in range(signals):
        ranges, delta = state.folds.ranges[k], state.scratch.delta[k]
        out[3 * signals + k] = _surprise(ranges, out[k], delta)


@kernel
def fill_reaches(ranges: Array, rows: Array, level: float) -> None:
    """Fill in how far the ranges go, in rows of `ilstd_core.forecasts` that have their values."""
    for t in range(len(rows)):
        _fill_reaches(ranges, rows[t], level)


@primitive
def _fill_reaches(by_signal: Array, out: Array, level: float) -> None:
    """A reach is infinite until there are enough residuals for a miss to have been seen."""
    tail, signals = (1 - level) / 2, by_signal.size
    for k in range(signals):
        ranges, value = by_signal[k], out[k]
        is_known = min(ranges.residuals, _MEMORY) * tail >= 1 - _ROUNDING
        scale = _scale(ranges) * _factor(ranges, _place(ranges, value))
        for side in range(2):
            reach = scale * _quantile(ranges, side, tail) if is_known else math.inf
            out[(1 + side) * signals + k] = max(reach, _ROUNDING * abs(value))


@primitive
def _surprise(ranges: Any, value: float, delta: float) -> float:
    """δ over its usual size, or 0 while that is not known."""
    usual = max(math.sqrt(ranges.usual_square), _ROUNDING * (abs(value) + abs(delta)), 1e-150)
    return float(delta / usual) if ranges.steps >= _FIRST_STEPS else 0.0


@primitive
def track(state: State, row: Scalars, k: int, goes_on: bool, own: bool) -> None:
    """Account for signal `k`'s step.

    Args:
        goes_on: Whether the step's reward belongs to the returns that wait in its lane.
        own: Whether the rewards from here on are the evaluated policy's.
    """
    ranges, waiting = state.folds.ranges[k], state.traces.waiting[row.lane, k]
    value, delta = state.scratch.value[k], state.scratch.delta[k]
    if not goes_on:
        waiting.count = 0
    ranges.steps += 1
    ranges.horizons += 1 - row.discount
    if ranges.steps >= ranges.due_at:
        _plan(ranges, value, max(state.counters[0].starts - state.counters[0].episodes, 1))
        if own and ranges.steps > _FIRST_STEPS and waiting.count < WAITING_SLOTS:
            _sample(ranges, waiting, value)
    enough = _CUT_REMAINDER if row.ends else _REMAINDER
    while waiting.count and waiting.weights[waiting.oldest] * row.discount < enough:
        _resolve(ranges, waiting, row, row.rewards[k] + following(state, row, k))
    for at in range(WAITING_SLOTS if waiting.count else 0):
        weight = waiting.weights[at]
        waiting.errors[at] += earned(weight, weight, row.rewards[k], value)
        waiting.weights[at] = weight * row.discount if weight > _ROUNDING else 0.0
    _add_td_error(ranges, value, delta)


@primitive
def _add_td_error(ranges: Any, value: float, delta: float) -> None:
    square = delta * delta
    surprise = min(abs(_surprise(ranges, value, delta)), _MAX_SURPRISE)
    ranges.surprise_square += (surprise * surprise - ranges.surprise_square) * (1 / _RECENT_STEPS)
    was_idle = ranges.usual_square <= (_EXACT * ranges.value_mean) ** 2
    if ranges.steps > _FIRST_STEPS and not was_idle:
        least = _ROUNDING**2 * (value * value + square) + 1e-300
        square = min(square, max(_MAX_SQUARE * ranges.usual_square, 2 * ranges.last_square, least))
    ranges.last_square = square
    ranges.usual_square += ranges.usual_rate * (square - ranges.usual_square)
    ranges.fast += ranges.fast_rate * (abs(delta) - ranges.fast)
    ranges.slow += ranges.slow_rate * (math.sqrt(square) - ranges.slow)


@primitive
def _plan(ranges: Any, value: float, lanes: int) -> None:
    """Choose the next step to sample, at random lest it keep to one of the running `lanes`."""
    steps = ranges.steps
    per_step, early = (ranges.horizons + 1) / (steps + 1), 4 / (steps + 3)
    stride = max(_GAP / per_step, _MIN_STRIDE * min(ranges.residuals / _MANY, 1.0))
    word = np.uint64(steps) * GOLDEN
    chance = ((word ^ (word >> np.uint64(29))) * GOLDEN >> np.uint64(11)) * 2.0**-53
    ranges.due_at = steps + stride * (0.5 + chance)
    ranges.usual_rate = max(early, 1 / _USUAL_STEPS)
    ranges.slow_rate = max(early, min(per_step, _MAX_RATE) / _SLOW_HORIZONS)
    ranges.fast_rate = max(ranges.slow_rate, min(per_step / _GAP, _MAX_RATE) / lanes)
    rate, gap = max(2 / (ranges.residuals + 2), 1 / _MEMORY), value - ranges.value_mean
    ranges.value_mean += rate * gap
    ranges.value_variance += rate * ((1 - rate) * gap * gap - ranges.value_variance)


@primitive
def _sample(ranges: Any, waiting: Any, value: float) -> None:
    at, place = (waiting.oldest + waiting.count) % WAITING_SLOTS, _place(ranges, value)
    waiting.count += 1
    waiting.weights[at], waiting.errors[at], waiting.places[at] = 1.0, -value, place
    waiting.scales[at], waiting.factors[at] = _scale(ranges), _factor(ranges, place)


@primitive
def _resolve(ranges: Any, waiting: Any, row: Scalars, rest: float) -> None:
    """Learn from the oldest waiting prediction, whose return from this step on is `rest`."""
    at, weight = waiting.oldest, waiting.weights[waiting.oldest]
    waiting.oldest, waiting.count = (at + 1) % WAITING_SLOTS, waiting.count - 1
    error = waiting.errors[at] + weight * rest
    ranges.residuals += 1
    if min(abs(error), waiting.scales[at]) <= _EXACT * abs(weight * rest):
        return
    # The part that was not waited for is taken to err alike, as it does between rare rewards.
    size = abs(error) / (waiting.scales[at] * (1 - weight * row.discount))
    _add_to_histogram(ranges, _ABOVE if error > 0 else _BELOW, size / waiting.factors[at])
    place, size = _within(waiting.places[at], KNOTS - 1), min(size, _MAX_RESIDUAL * _usual(ranges))
    knot = int(place)
    for near, share in ((knot, knot + 1 - place), (knot + 1, place - knot)):
        ranges.knot_sizes[near] += share * size
        ranges.knot_counts[near] += share
    ranges.size += size
    ranges.count += 1
    if ranges.residuals % _MEMORY == 0 or ranges.residuals & (ranges.residuals - 1) == 0:
        _halve(ranges)


@primitive
def _add_to_histogram(ranges: Any, side: int, size: float) -> None:
    if size > _MAX_GROWTH * _usual(ranges):
        size = min(size, _MAX_GROWTH * max(_quantile(ranges, side, _NUDGED_TAIL), _usual(ranges)))
    place, counts = math.log(size + 1e-300) / _BIN_WIDTH + BINS / 2, ranges.histogram[side]
    if ranges.residuals * _NUDGED_TAIL >= 1:
        nudged = _within(place - ranges.nudges[side] / _BIN_WIDTH, BINS)
        at, allowed = int(nudged), _NUDGED_TAIL * ranges.count
        beyond = counts[at] * (at + 1 - nudged)
        while beyond < allowed and at + 1 < BINS:
            at += 1
            beyond += counts[at]
        for each in (_BELOW, _ABOVE):
            missed = each == side and beyond < allowed and nudged > 0
            nudge = ranges.nudges[each] + _NUDGE_RATE * (missed - _NUDGED_TAIL)
            ranges.nudges[each] = max(nudge, -_MAX_NUDGE)
        if ranges.nudges[side] > _MAX_NUDGE:
            ranges.nudges[side] /= 2
            _halve(ranges)
    counts[int(_within(place, BINS))] += 1


@primitive
def _halve(ranges: Any) -> None:
    ranges.size, ranges.count = ranges.size / 2, ranges.count / 2
    for at in range(BINS):
        ranges.histogram[_BELOW, at] /= 2
        ranges.histogram[_ABOVE, at] /= 2
    for at in range(KNOTS):
        ranges.knot_sizes[at] /= 2
        ranges.knot_counts[at] /= 2


@primitive
def _quantile(ranges: Any, side: int, tail: float) -> float:
    """The size that a share `tail` of all residuals exceed on this side, with the nudge."""
    if ranges.count < _PRIOR_COUNT:
        return _PRIOR_SIZE
    counts, left = ranges.histogram[side], tail * ranges.count
    for at in range(BINS - 1, -1, -1):
        if counts[at] > left:
            place = at + 1 - left / counts[at]
            return math.exp((place - BINS / 2) * _BIN_WIDTH + ranges.nudges[side])
        left -= counts[at]
    return 0.0


@primitive
def _scale(ranges: Any) -> float:
    """The size of a TD error, times the root of the steps in a horizon."""
    size = _FAST_SHARE * ranges.fast + (1 - _FAST_SHARE) * ranges.slow
    return float(size * math.sqrt((ranges.steps + 1) / (ranges.horizons + 1)) + 1e-300)


@primitive
def _place(ranges: Any, value: float) -> float:
    """Where a value lies among the knots."""
    z = (value - ranges.value_mean) / math.sqrt(ranges.value_variance + 1e-300)
    return _within((z / _KNOT_SPAN + 0.5) * (KNOTS - 1), KNOTS - 1)


@primitive
def _factor(ranges: Any, place: float) -> float:
    """The residuals' size there over their usual size: linear between knots, and shrunk to 1."""
    knot, usual, factor = int(place), _usual(ranges), 0.0
    for near, share in ((knot, knot + 1 - place), (knot + 1, place - knot)):
        sizes = ranges.knot_sizes[near] / usual + _PRIOR_COUNT
        factor += share * sizes / (ranges.knot_counts[near] + _PRIOR_COUNT)
    return factor


@primitive
def _usual(ranges: Any) -> float:
    return float((ranges.size + 1) / (ranges.count + 1))


@primitive
def _within(place: float, end: int) -> float:
    """`place` moved into [0, end), even if it is NaN, so that it is safe to index with."""
    return min(place, end - _ROUNDING) if place > 0 else 0.0
