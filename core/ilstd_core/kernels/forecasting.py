"""A range for the return that will follow a prediction, and how surprising a step was.

The range is V − s·q₋ to V + s·q₊. The scale s follows the recent TD errors, times a factor that
is learnt for each level of V. Each q is a quantile of past residuals (G − V)/s on its side, as in
normalised split conformal prediction, times a nudge that grows with each miss and shrinks with
each hit (Gibbs and Candès, "Adaptive Conformal Inference Under Distribution Shift"). Returns come
late, so the residuals are those of a sample of the predictions: about two in each horizon.

A step's scale is that of its own lane, and a query's, which names no lane, that of the session.
So the residuals are kept over each.
"""

import math
from typing import Any

import numpy as np

from ilstd_core.kernels.jit import kernel, primitive, subroutine
from ilstd_core.kernels.state import Array, Scalars, State
from ilstd_core.kernels.tallies import BINS, KNOTS, SAMPLES
from ilstd_core.kernels.vectors import GOLDEN

_SESSION, _LANE = 0, 1
# The first TD errors say only how wrong θ began, so nothing is measured against fewer. A new lane
# starts from the session's sizes, as if they were those of so many steps of its own.
_FIRST_STEPS = 8
# A prediction is sampled every so many horizons. More often adds little, as their returns overlap.
# Once there are many, it is at most every so many steps, which bounds the cost at a small γ.
_GAP, _MIN_STRIDE, _MANY = 0.5, 16.0, 1024.0
# A return is taken once this share of it is left, or this share where its episode is cut. V stands
# in for that. More hides a part of V's bias, and less gives the residuals later, or never.
_REMAINDER, _CUT_REMAINDER = 0.035, 0.3
# The scale is a mean of |δ| over half a horizon, with this share, and one over so many horizons.
# A larger share follows a burst sooner, and is noisier on a calm stream.
_FAST_SHARE, _SLOW_HORIZONS, _MAX_RATE = 0.35, 30.0, 0.15
# The usual discount follows each step's at this rate. More makes noise of uneven gaps between rows,
# and less is slower to notice that a logger has changed its rate.
_PACE_RATE = 1 / 32
# A level of V has its own factor once it has about this many residuals, each of which counts for at
# most this many times the usual. A smaller count follows chance; a lower cap ignores real risk.
_PRIOR_COUNT, _MAX_RESIDUAL = 10.0, 6.0
# One outlier spoils all the returns before it. So those are dropped at a δ of this many times the
# largest so far, and otherwise count for at most this many times the present quantile. Less is
# slower to make room for rare rewards that are real.
_MAX_GROWTH = 4.0
# An error or a scale under this share of the value comes of an idle plant, and says nothing of a
# running one. Until there are others, the quantile is this: less misses more, and more is wider.
_IDLE, _PRIOR_SIZE = 1e-7, 3.0
# An idle plant has started once a δ is this many times the usual. Less would take noise for that.
_WAKING = 1e3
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
# over this many. One step adds at most this surprise, lest a glitch keep it high for long.
_USUAL_STEPS, _RECENT_STEPS, _MAX_SURPRISE = 1024.0, 100.0, 100.0
# A δ or a V counts for at most this many times its usual size, or a δ² for twice the last one. So
# one outlier does not hide the next event, and yet a lasting change is followed.
_OUTLIER = 10.0
# Rounding limits the precision to about this share of the value.
_ROUNDING = 1e-9


@primitive
def report(state: State, lane: int, out: Array) -> None:
    """Fill in a row of `ilstd_core.forecasts` for this step, before `track` has seen it.

    The row comes with its values, and with the level in place of each reach. At level 0 the
    reaches are left for `fill_reaches`, and the first upper one tells it the lane.
    """
    signals, tallies, waiting = state.signals.size, state.tallies, state.traces.waiting
    out[2 * signals] = lane
    if out[signals] > 0:
        _fill_reaches(tallies.ranges, tallies.residuals, waiting, out, out[signals])
    for k in range(signals):
        delta = state.scratch.delta[k]
        out[3 * signals + k] = _surprise(tallies.ranges[k], waiting[lane, k], out[k], delta)


@kernel
def fill_reaches(
    ranges: Array, residuals: Array, waiting: Array, rows: Array, level: float
) -> None:
    """Complete rows that `report` has left. Without lanes in `waiting`, they need only values."""
    for t in range(len(rows)):
        _fill_reaches(ranges, residuals, waiting, rows[t], level)


@subroutine
def _fill_reaches(
    ranges: Array, residuals: Array, waiting: Array, out: Array, level: float
) -> None:
    """A reach is infinite until there are enough residuals for a miss to have been seen."""
    tail, signals, lane = (1 - level) / 2, ranges.size, out[2 * ranges.size]
    for k in range(signals):
        scale, past = _scale(ranges[k]), residuals[k, _SESSION]
        if 0 <= lane < len(waiting) and waiting[int(lane), k].steps:
            scale, past = _scale(waiting[int(lane), k]), residuals[k, _LANE]
        scale *= _factor(past, _place(ranges[k], out[k]))
        is_known = min(ranges[k].residuals, _MEMORY) * tail >= 1 - _ROUNDING
        for side in range(2):
            reach = scale * _quantile(past, side, tail) if is_known else math.inf
            out[(1 + side) * signals + k] = max(reach, _ROUNDING * abs(out[k]))


@primitive
def _surprise(ranges: Any, lane: Any, value: float, delta: float) -> float:
    """δ over its usual size, or 0 while that is not known."""
    usual = math.sqrt(lane.usual_square if lane.steps else ranges.usual_square)
    usual = max(usual, _ROUNDING * (abs(value) + abs(delta)), 1e-150)
    return float(delta / usual) if (lane.steps or ranges.steps) >= _FIRST_STEPS else 0.0


@primitive
def track(state: State, row: Scalars, k: int, goes_on: bool, own: bool) -> None:
    """Account for signal `k`'s step.

    Args:
        goes_on: Whether the step's reward belongs to the returns that wait in its lane.
        own: Whether the rewards from here on are the evaluated policy's.
    """
    ranges, lane = state.tallies.ranges[k], state.traces.waiting[row.lane, k]
    value, delta = state.scratch.value[k], state.scratch.delta[k]
    surprise = min(abs(_surprise(ranges, lane, value, delta)), _MAX_SURPRISE)
    if _wakes(ranges, value, delta):  # Idle steps tell nothing of those to come.
        ranges.steps = ranges.residuals = ranges.endings = ranges.due_at = 0
    if not lane.steps or _wakes(lane, value, delta):
        lane.steps, lane.fast, lane.slow = min(ranges.steps, _FIRST_STEPS), ranges.fast, ranges.slow
        lane.usual_square = ranges.usual_square
    if not goes_on or abs(delta) > _MAX_GROWTH * ranges.peak > 0:
        lane.weights[:] = 0.0
    if ranges.steps >= ranges.due_at:
        _plan(ranges, value)
        if own and ranges.steps >= _FIRST_STEPS:
            _sample(ranges, lane, value)
    _await_returns(state, row, k)
    ranges.surprise_square += (surprise * surprise - ranges.surprise_square) * (1 / _RECENT_STEPS)
    ranges.peak, ranges.endings = max(ranges.peak, abs(delta)), ranges.endings + (not row.discount)
    if row.discount:
        ranges.fading += max(1 / (ranges.steps + 1), _PACE_RATE) * (
            1 - row.discount - ranges.fading
        )
    running, pace = max(state.counters[0].starts - state.counters[0].episodes, 1), _pace(ranges)
    _add_td_error(lane, delta, ranges.value_mean, pace, 1)
    _add_td_error(ranges, delta, ranges.value_mean, pace, running)


@primitive
def _wakes(sizes: Any, value: float, delta: float) -> bool:
    """Whether this is the first TD error of a plant that was idle."""
    least, usual = (_IDLE * value) ** 2, sizes.usual_square
    return bool(usual <= least and sizes.steps and delta**2 > max(least, _WAKING**2 * usual))


@primitive
def _add_td_error(sizes: Any, delta: float, value: float, pace: float, lanes: int) -> None:
    square, early = delta * delta, 4 / (sizes.steps + 4)
    if sizes.steps >= _FIRST_STEPS and sizes.usual_square > (_IDLE * value) ** 2:
        square = min(square, max(_OUTLIER**2 * sizes.usual_square, 2 * sizes.last_square))
    sizes.steps, sizes.last_square, size = sizes.steps + 1, square, math.sqrt(square / pace)
    slow_rate = max(early, min(pace, _MAX_RATE) * (1 / _SLOW_HORIZONS))
    sizes.usual_square += max(early, 1 / _USUAL_STEPS) * (square - sizes.usual_square)
    sizes.slow += slow_rate * (size - sizes.slow)
    sizes.fast += max(slow_rate, min(pace / _GAP, _MAX_RATE) / lanes) * (size - sizes.fast)


@primitive
def _plan(ranges: Any, value: float) -> None:
    """Choose the next step to sample, at random lest it keep to one lane, and move the knots."""
    stride = max(_GAP / _pace(ranges), _MIN_STRIDE * min(ranges.residuals / _MANY, 1.0))
    word = np.uint64(ranges.steps + 1) * GOLDEN
    chance = ((word ^ (word >> np.uint64(29))) * GOLDEN >> np.uint64(11)) * 2.0**-53
    ranges.due_at = ranges.steps + stride * (0.5 + chance)
    rate, gap = max(2 / (ranges.residuals + 2), 1 / _MEMORY), value - ranges.value_mean
    if ranges.residuals > _PRIOR_COUNT:
        most = _OUTLIER * (math.sqrt(ranges.value_variance) + _scale(ranges))
        gap = min(max(gap, -most), most)
    ranges.value_mean += rate * gap
    ranges.value_variance += rate * ((1 - rate) * gap * gap - ranges.value_variance)


@primitive
def _sample(ranges: Any, lane: Any, value: float) -> None:
    for at in range(SAMPLES):
        if not lane.weights[at]:
            lane.weights[at], lane.errors[at], lane.places[at] = 1.0, -value, _place(ranges, value)
            lane.scales[at, _SESSION] = _scale(ranges)
            lane.scales[at, _LANE] = _scale(lane)
            return


@primitive
def _await_returns(state: State, row: Scalars, k: int) -> None:
    """Take the step of `returns` for each sample, and learn from those that are complete."""
    ranges, lane = state.tallies.ranges[k], state.traces.waiting[row.lane, k]
    for at in range(SAMPLES):
        weight = lane.weights[at]
        if not weight:
            continue
        lane.errors[at] += weight * row.rewards[k]
        lane.weights[at] = left = weight * row.discount
        if left >= (_CUT_REMAINDER if row.ends else _REMAINDER):
            continue
        lane.weights[at], ranges.residuals = 0.0, ranges.residuals + 1
        error = lane.errors[at] + left * state.scratch.next_value[k]
        for kind in (_SESSION, _LANE):
            scale, past = lane.scales[at, kind], state.tallies.residuals[k, kind]
            if min(abs(error), scale) > _IDLE * abs(weight * state.scratch.value[k]) + 1e-300:
                # What was not waited for is taken to err alike, as it does between rare rewards.
                _add_residual(past, error / scale / (1 - left), lane.places[at], ranges.residuals)


@subroutine
def _add_residual(past: Any, residual: float, place: float, number: int) -> None:
    side, place, usual = int(residual > 0), _within(place, KNOTS - 1), _usual(past)
    size, quantile = abs(residual) / _factor(past, place), _quantile(past, side, _NUDGED_TAIL)
    for each in range(2 if number * _NUDGED_TAIL >= 1 else 0):
        nudge = past.nudges[each] + _NUDGE_RATE * (
            (each == side and size > quantile) - _NUDGED_TAIL
        )
        past.nudges[each] = max(nudge, -_MAX_NUDGE)
    size = min(size, _MAX_GROWTH * max(quantile, usual))
    past.histogram[side, int(_within(math.log(size + 1e-300) / _BIN_WIDTH + BINS / 2, BINS))] += 1
    knot, size = int(place), min(abs(residual), _MAX_RESIDUAL * usual)
    for near, share in ((knot, knot + 1 - place), (knot + 1, place - knot)):
        past.knot_sizes[near] += share * size
        past.knot_counts[near] += share
    past.size, past.count = past.size + size, past.count + 1
    is_stale = past.nudges[side] > _MAX_NUDGE
    if is_stale or number % _MEMORY == 0 or number & (number - 1) == 0:
        past.nudges[side] /= 1 + is_stale
        past.size, past.count = past.size / 2, past.count / 2
        for at in range(2 * BINS):
            past.histogram[at // BINS, at % BINS] /= 2
        for at in range(KNOTS):
            past.knot_sizes[at] /= 2
            past.knot_counts[at] /= 2


@primitive
def _quantile(past: Any, side: int, tail: float) -> float:
    """The size that a share `tail` of all residuals exceed on this side, with the nudge."""
    if past.count < _PRIOR_COUNT:
        return _PRIOR_SIZE
    counts, left = past.histogram[side], tail * past.count
    for at in range(BINS - 1, -1, -1):
        if counts[at] > left:
            place = at + 1 - left / counts[at]
            return math.exp((place - BINS / 2) * _BIN_WIDTH + past.nudges[side])
        left -= counts[at]
    return 0.0


@primitive
def _pace(ranges: Any) -> float:
    """The share of a horizon that a step takes, by its discount or by ending its episode."""
    return float(ranges.fading + (1 - ranges.fading) * (ranges.endings + 1) / (ranges.steps + 1))


@primitive
def _scale(sizes: Any) -> float:
    """The size of a TD error, times the root of the steps in a horizon."""
    return float(_FAST_SHARE * sizes.fast + (1 - _FAST_SHARE) * sizes.slow)


@primitive
def _place(ranges: Any, value: float) -> float:
    """Where a value lies among the knots."""
    z = (value - ranges.value_mean) / math.sqrt(ranges.value_variance + 1e-300)
    return _within((z / _KNOT_SPAN + 0.5) * (KNOTS - 1), KNOTS - 1)


@primitive
def _factor(past: Any, place: float) -> float:
    """The residuals' size there over their usual size: linear between knots, and shrunk to 1."""
    knot, usual, factor = int(place), _usual(past), 0.0
    for near, share in ((knot, knot + 1 - place), (knot + 1, place - knot)):
        sizes = past.knot_sizes[near] / usual + _PRIOR_COUNT
        factor += share * sizes / (past.knot_counts[near] + _PRIOR_COUNT)
    return factor


@primitive
def _usual(past: Any) -> float:
    return float((past.size + 1) / (past.count + 1))


@primitive
def _within(place: float, end: int) -> float:
    """`place` moved into [0, end), even if it is NaN, so that it is safe to index with."""
    return min(place, end - _ROUNDING) if place > 0 else 0.0
