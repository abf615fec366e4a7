"""What the rewards alone say of a value, whatever the features make of a strange state.

A reward r with the discount g has the level r/(1 − g), and a return is a weighted mean of levels.
So a value lies within their range. Where the level is a linear function of one column, the signal
*follows* that column, and the present reading gives "same as now". A value then lies within reach
of that, and a reward that comes of an outlier can be told from one that is merely large.
"""

import math
from typing import NamedTuple

from ilstd_core.kernels.jit import primitive
from ilstd_core.kernels.limiting import HIGH, LOW, NOW
from ilstd_core.kernels.observing import (
    FILLED,
    FOLLOWED,
    GIVEN,
    REMEMBERED,
    Scales,
    is_outside,
    was_filled,
)
from ilstd_core.kernels.references import by_reference
from ilstd_core.kernels.state import Array

# A value may pass the range of the levels by this share of it. Less keeps a rate nearer to its
# range, and more leaves room for levels that have not been seen yet.
_SLACK = 0.05
# The reach is this many times the farthest that a reading has been from its moving average over
# the horizon. Less falls back sooner to "same as now", and more allows for a new extreme.
REACH = 2.0
# After a jump the reach grows back over about this many horizons. More gives the trust longer to
# find that the reading stays, and is slower to predict its return.
_HELD_HORIZONS = 2.0
# A level is the column's if it differs by under these shares of the spread and of its own size.
MISFIT, PRECISION = 1e-3, 1e-6
_UNBOUNDED = 1e100


@by_reference
class Bounds(NamedTuple):
    """Arrays by signal."""

    column: Array  # The one that the signal follows, among those that are read, or −1.
    slope: Array  # The level is offset + slope · reading. It is 0 if no column is sought.
    offset: Array
    farthest: Array  # That a reading's level has been from its lane's moving average.
    free: Array  # The same, but 0 after a jump, from which it grows back.
    has_jumped: Array  # 1 if the last step was a jump farther than any before, and else 0.
    withheld: Array  # The rewards of outliers, which are learnt if they turn out to be real.
    extremes: Array  # Minus the lowest level, and the highest.
    lagging: Array  # The moving averages of those, over the horizon.


@primitive
def find_columns(
    bounds: Bounds, scales: Scales, lane: Array, discount: float, rewards: Array, before: Array
) -> None:
    """Choose a column for each signal that was constant until this step, and so fitted any.

    It is one that also first moves now: if possible, one that reads the same as the level or the
    reward. `before` has the levels of φ.
    """
    for k in range(bounds.column.size if discount < 1 else 0):
        idle, level = bounds.extremes[k, HIGH], rewards[k] / (1 - discount)
        if not (bounds.slope[k] and _agree(-bounds.extremes[k, LOW], idle)) or _agree(level, idle):
            continue
        c, best = bounds.column[k], 0
        miss = bounds.offset[k] + bounds.slope[k] * lane[GIVEN, c] - level if c >= 0 else math.inf
        if not abs(miss) > MISFIT * abs(level - idle):
            continue
        for c in range(lane.shape[1]):
            cell, move = lane[GIVEN, c], lane[GIVEN, c] - scales.centre[c]
            is_first = _agree(abs(move) * scales.gain[c], 1.0)
            is_same = _agree(abs(cell), abs(level)) or _agree(abs(cell), abs(rewards[k]))
            if is_first and 1 + is_same > best and abs(level - idle) < _UNBOUNDED * abs(move):
                best, bounds.column[k], bounds.slope[k] = 1 + is_same, c, (level - idle) / move
                bounds.offset[k] = idle - bounds.slope[k] * scales.centre[c]
        if best:
            scales.patience[bounds.column[k]] = FOLLOWED
            before[k, GIVEN] = before[k, FILLED] = idle


@primitive
def _agree(a: float, b: float) -> bool:
    return bool(abs(a - b) <= PRECISION * min(abs(a), abs(b)))


@primitive
def read_levels(bounds: Bounds, scales: Scales, lane: Array, out: Array) -> None:
    """By signal, the level of the lane's latest reading: as `GIVEN`, and as `FILLED` in."""
    for k in range(bounds.column.size):
        c, offset, slope = bounds.column[k], bounds.offset[k], bounds.slope[k]
        out[k, GIVEN] = out[k, FILLED] = offset + slope * lane[GIVEN, c] if c >= 0 else math.nan
        if c >= 0 and is_outside(scales, c, lane[GIVEN, c]):
            out[k, FILLED] = offset + slope * (scales.centre[c] + lane[FILLED, c] / scales.gain[c])


@primitive
def write_limits(bounds: Bounds, scales: Scales, lane: Array, out: Array) -> None:
    """By signal, the limits of the value of the lane's latest row: see `limiting`."""
    for k in range(bounds.column.size):
        extremes, c, now = bounds.extremes[k], bounds.column[k], math.nan
        if c >= 0 and not was_filled(scales, lane, c):  # One outlier is more often a glitch.
            now = bounds.offset[k] + bounds.slope[k] * lane[GIVEN, c]
        slack, reach = _SLACK * (extremes[LOW] + extremes[HIGH]), REACH * bounds.free[k]
        for end in (LOW, HIGH):
            # An extreme that is on the move, as on a ramp, will go as far again.
            outwards = slack + 2 * extremes[end] - bounds.lagging[k, end]
            limit = (2 * end - 1) * (outwards if slack >= 0 else math.inf)
            out[k, end] = limit if math.isnan(now) else min(max(limit, now - reach), now + reach)
        out[k, NOW] = now


@primitive
def check_rewards(
    bounds: Bounds, scales: Scales, levels: Array, discount: float, rewards: Array
) -> None:
    """Withhold from `rewards` what comes of outliers. `levels` are those of φ and of φ′.

    A signal stops following its column at the first reward that is no mixture of the two.
    """
    for k in range(bounds.column.size):
        before, after, share = levels[0, k], levels[1, k], 1 - discount
        if math.isnan(before[GIVEN] + after[GIVEN]) or share <= 0:
            continue
        c, level, step = bounds.column[k], rewards[k] / share, after[GIVEN] - before[GIVEN]
        unit = abs(bounds.slope[k]) / scales.gain[c] if scales.gain[c] else 0.0
        noise = MISFIT * unit + PRECISION * (abs(level) + abs(bounds.offset[k]))
        mix = min(max((level - before[GIVEN]) / step, 0.0), 1.0) if step else 1.0
        bounds.withheld[k] *= REMEMBERED
        if abs(before[GIVEN] + mix * step - level) > noise:
            bounds.column[k] = -1
        elif before[GIVEN] != before[FILLED] or after[GIVEN] != after[FILLED]:
            learnt = share * (before[FILLED] + mix * (after[FILLED] - before[FILLED]))
            bounds.withheld[k], rewards[k] = bounds.withheld[k] + rewards[k] - learnt, learnt
        if bounds.withheld[k] and not scales.outliers[c]:  # Real, if they were like this one.
            usual = bounds.offset[k] + bounds.slope[k] * scales.centre[c]
            most = 2 * scales.patience[c] * share * abs(after[GIVEN] - usual)
            rewards[k] += min(max(bounds.withheld[k], -most), most)
            bounds.withheld[k] = 0.0


@primitive
def note_levels(bounds: Bounds, discount: float, rewards: Array) -> None:
    """Widen the range of the levels. The `discount` is 0 where an episode terminates."""
    for k in range(bounds.column.size):
        if discount == 1 and not rewards[k]:
            continue
        level = rewards[k] / max(1 - discount, 1 / _UNBOUNDED)
        extremes, lagging = bounds.extremes[k], bounds.lagging[k]
        for end in (LOW, HIGH):
            reached = level if end else -level
            if discount == 1:  # Nothing is known of the rest of the sum, which may be near 0.
                reached = max(reached, 0.0)
            lag = reached if extremes[end] == -math.inf else lagging[end]
            extremes[end] = max(extremes[end], reached)
            lagging[end] = lag + (1 - discount) * (extremes[end] - lag)


@primitive
def note_readings(
    bounds: Bounds, scales: Scales, levels: Array, discount: float, rewards: Array, means: Array
) -> None:
    """Widen the reach to a step, or to the last reward if the `discount` is 0.

    The features know nothing of what follows a jump farther than any before. So if the reading
    then stays, its value is held at "same as now" for a while. A jump can only double the reach,
    and an outlier cannot widen it at all. `means` are the lane's, and 0 as its episode begins.
    """
    for k in range(bounds.column.size):
        c, before, after = bounds.column[k], levels[0, k], levels[1, k]
        level, farthest = after[GIVEN] if discount else rewards[k], bounds.farthest[k]
        if c < 0 or math.isnan(level):
            continue
        means[k] = means[k] or (level if math.isnan(before[GIVEN]) else before[GIVEN])
        distance, step = abs(level - means[k]), abs(level - before[GIVEN]) * scales.gain[c]
        was_outlier, is_outlier = abs(before[GIVEN] - before[FILLED]) > 0, level != after[FILLED]
        is_jump = step > scales.largest_step[c] * abs(bounds.slope[k]) or is_outlier != was_outlier
        held = (farthest - bounds.free[k]) * (1 - (1 - discount) / _HELD_HORIZONS)
        held = farthest if bounds.has_jumped[k] and not is_jump else held
        is_new = discount and is_jump and distance > farthest and not bounds.has_jumped[k]
        bounds.has_jumped[k] = 1.0 if is_new else 0.0
        if discount and (is_jump or is_outlier):
            means[k] = level
            distance = 0.0 if is_outlier or was_outlier else min(distance, 2 * farthest)
        means[k] += (1 - discount) * (level - means[k])
        bounds.farthest[k] = max(farthest, distance)
        bounds.free[k] = bounds.farthest[k] - held
