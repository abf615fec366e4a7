"""From raw numeric cells to standardised columns and their trends.

An outlier is a cell that lies outside its column's range so far by more than that range. It is
filled in like a missing cell, or clipped where the row before cannot tell that it is sudden.
A jump within the range is filled in too, for one row, if the last that was filled in came back.
"""

import math
from typing import NamedTuple

from ilstd_core.kernels.jit import primitive
from ilstd_core.kernels.references import by_reference
from ilstd_core.kernels.state import Array

# The rows of a lane's memory: its last cells as given, the same standardised and filled in, and
# then one moving average per rate.
GIVEN, FILLED, AVERAGES = 0, 1, 2
# A column is still constant while it differs by under this share of its value, as by rounding.
ROUNDING = 1e-12
# What is left of an outlier's record after each row. Slower takes unrelated glitches for a
# pattern, and quicker takes rare real events for glitches.
REMEMBERED = 1 - 2.0**-16
# Passes over a row's missing cells. More help only where related cells are missing together.
SWEEPS = 3
# A jump is a step this many times the largest so far. Less takes real moves out of the trends.
JUMP = 3.0
# Stands for no limit in `Scales.patience` and `Scales.largest_step`.
NEVER = 1e12
# The patience of a column that a signal follows: its third outlier is real. Sooner lets a glitch
# do lasting harm, and later keeps a real jump from the learner for longer.
FOLLOWED = 1.5
# No standardised value is larger, so that A stays finite.
_LARGEST = 1e12


@by_reference
class Scales(NamedTuple):
    """How numeric columns are standardised. Most arrays are by column."""

    adapts: bool  # Whether rows may change the next seven. If not, every outlier is clipped.
    centre: Array
    gain: Array  # One over the spread, or 0 while the column is constant.
    low: Array  # The range of the standardised values, which is empty until there is one.
    high: Array
    largest_step: Array  # A larger change from one row to the next is a jump, and no trend.
    outliers: Array  # How many there have been lately.
    spikes: Array  # 1 if a signal follows it, and the last cell that was filled in came back.
    patience: Array  # After so many, the next outlier is taken as real and widens the range.
    from_row: Array  # Predicts a standardised cell from the others of its row. It may be empty.
    from_change: Array  # Predicts a cell's change from the others' changes, then the last row.
    rates: Array  # Of the moving averages.
    trend_gain: Array  # By rate, for as many of the first columns as have trends.


@primitive
def adapt(scales: Scales, lane: Array, is_next: bool, cells: Array) -> bool:
    """Widen the ranges to a row's cells, but for outliers. Returns whether it has any."""
    found = False
    for c in range(cells.size if scales.adapts else 0):
        cell = cells[c]
        scales.outliers[c] *= REMEMBERED if scales.outliers[c] > ROUNDING else 0.0
        if math.isnan(cell):
            continue
        if scales.high[c] < scales.low[c]:
            scales.centre[c], scales.low[c], scales.high[c] = cell, 0.0, 0.0
        change = cell - scales.centre[c]
        if not scales.gain[c]:  # Its earlier values were 0 at any scale, so this one may set it.
            if not abs(change) > max(ROUNDING * abs(cell), 1e-300):
                continue
            scales.gain[c], scales.low[c], scales.high[c] = 1 / abs(change), -1.0, 1.0
        follows_gap = is_next and was_filled(scales, lane, c)
        if follows_gap and scales.patience[c] == FOLLOWED:
            scales.spikes[c] = not _is_jump(scales, c, cell, lane[FILLED, c])
        is_sudden = is_next and _is_sudden(scales, lane, c, cell)
        if is_sudden or _is_far(scales, c, cell):
            if scales.outliers[c] < scales.patience[c]:
                scales.outliers[c], found = scales.outliers[c] + 1, True
                if not is_sudden and scales.patience[c] == NEVER:
                    _widen(scales, c, _clipped(scales, c, cell))
                continue
            scales.outliers[c] = 0.0
        elif follows_gap:  # It is back, so it may do the same again.
            _widen(scales, c, _clipped(scales, c, lane[GIVEN, c]))
        step = abs(cell - lane[GIVEN, c]) * scales.gain[c]
        if is_next and step <= scales.largest_step[c] < JUMP * step:
            scales.largest_step[c] = JUMP * step
        _widen(scales, c, min(max(_standardised(scales, c, cell), -_LARGEST), _LARGEST))
    return found


@primitive
def is_outside(scales: Scales, c: int, cell: float) -> bool:
    """Whether a cell is outside its column's range. After `adapt`, only an outlier is."""
    z = _standardised(scales, c, cell)
    return bool(scales.gain[c] and (z < scales.low[c] or z > scales.high[c]))


@primitive
def was_filled(scales: Scales, lane: Array, c: int) -> bool:
    """Whether the lane's latest cell was given, and yet filled in."""
    cell, z = lane[GIVEN, c], lane[FILLED, c]
    is_inside = scales.low[c] <= z <= scales.high[c]
    return is_inside and (is_outside(scales, c, cell) or _is_jump(scales, c, cell, z))


@primitive
def read_alone(
    scales: Scales, lane: Array, running: bool, cells: Array, z: Array, gaps: Array
) -> None:
    """Make `cells` the lane's latest row, with no regard to the one before. `z` is scratch."""
    for c in range(gaps.size):
        z[c] = _clipped(scales, c, cells[c])
    for _ in range(SWEEPS if _mark_gaps(z, gaps) else 0):
        for c in range(len(scales.from_row)):
            if gaps[c]:
                guess = 0.0
                for i in range(gaps.size):
                    guess += scales.from_row[c, i] * z[i]
                z[c] = guess
    for c in range(gaps.size):
        lane[GIVEN, c], lane[FILLED, c] = cells[c], z[c]
        for row in range(AVERAGES, AVERAGES if running else len(lane)):
            lane[row, c] = z[c]


@primitive
def read_next(scales: Scales, lane: Array, cells: Array, z: Array, gaps: Array) -> None:
    """Make `cells` the lane's latest row, and move the last one into the averages."""
    given, last = lane[GIVEN], lane[FILLED]
    for c in range(gaps.size):
        step = (cells[c] - given[c]) * scales.gain[c]
        is_spike = abs(step) * scales.spikes[c] > scales.largest_step[c]
        is_spike = is_spike and not was_filled(scales, lane, c)
        is_sudden = scales.adapts and (is_spike or _is_sudden(scales, lane, c, cells[c]))
        z[c] = math.nan if is_sudden else _clipped(scales, c, cells[c])
    if _mark_gaps(z, gaps):
        _fill_from_last(scales, last, z, gaps)
    for c in range(gaps.size):
        skipped = _skipped(scales, c, z[c] - last[c], (cells[c] - given[c]) * scales.gain[c])
        for k in range(scales.rates.size):
            average = lane[AVERAGES + k, c]
            lane[AVERAGES + k, c] = average + scales.rates[k] * (last[c] - average) + skipped
        given[c], last[c] = cells[c], z[c]


@primitive
def write_columns(scales: Scales, lane: Array, inputs: Array) -> None:
    """Put the lane's latest row in `inputs`, then the same less each of its moving averages."""
    columns, trended = lane.shape[1], scales.trend_gain.shape[1]
    for c in range(columns):
        inputs[c] = lane[FILLED, c]
    for k in range(scales.rates.size):
        for c in range(trended):
            trend = lane[FILLED, c] - lane[AVERAGES + k, c]
            inputs[columns + k * trended + c] = trend * scales.trend_gain[k, c]


@primitive
def _widen(scales: Scales, c: int, z: float) -> None:
    scales.low[c], scales.high[c] = min(scales.low[c], z), max(scales.high[c], z)


@primitive
def _standardised(scales: Scales, c: int, cell: float) -> float:
    return float((cell - scales.centre[c]) * scales.gain[c])


@primitive
def _is_jump(scales: Scales, c: int, cell: float, z: float) -> bool:
    return bool(abs(_standardised(scales, c, cell) - z) > scales.largest_step[c])


@primitive
def _is_far(scales: Scales, c: int, cell: float) -> bool:
    z, span = _standardised(scales, c, cell), scales.high[c] - scales.low[c]
    return bool(span > 0 and (z < scales.low[c] - span or z > scales.high[c] + span))


@primitive
def _is_sudden(scales: Scales, lane: Array, c: int, cell: float) -> bool:
    """Whether the lane's next cell is to be filled in.

    A column that has jumped stays filled in while it is outside its range, unless it has a
    patience: the learner would otherwise take the place that it jumped to for a new kind of state.
    """
    last = lane[GIVEN, c]
    if math.isnan(last) or not is_outside(scales, c, cell):
        return False
    if scales.largest_step[c] < NEVER <= scales.patience[c] and was_filled(scales, lane, c):
        return True
    return _is_far(scales, c, cell) and not _is_far(scales, c, last)


@primitive
def _skipped(scales: Scales, c: int, step: float, unclipped: float) -> float:
    """The part of a column's `step` that its trends leave out: a jump, or what clipping did."""
    largest = scales.largest_step[c]
    if abs(unclipped) <= largest < NEVER:
        return step - unclipped
    return step if abs(step) > largest else 0.0


@primitive
def _clipped(scales: Scales, c: int, cell: float) -> float:
    """The cell in standard units, no farther outside its range than that is wide."""
    if math.isnan(cell):
        return cell
    span = scales.high[c] - scales.low[c]
    low, high = max(scales.low[c] - span, -_LARGEST), min(scales.high[c] + span, _LARGEST)
    return float(min(max(_standardised(scales, c, cell), low), high)) if scales.gain[c] else 0.0


@primitive
def _mark_gaps(z: Array, gaps: Array) -> bool:
    any_gap = False
    for c in range(gaps.size):
        gaps[c] = math.isnan(z[c])
        any_gap |= gaps[c]
        z[c] = 0.0 if gaps[c] else z[c]
    return any_gap


@primitive
def _fill_from_last(scales: Scales, last: Array, z: Array, gaps: Array) -> None:
    for c in range(gaps.size):
        z[c] = last[c] if gaps[c] else z[c]
    for _ in range(SWEEPS):
        for c in range(len(scales.from_change)):
            if gaps[c]:
                guess, weights = last[c], scales.from_change[c]
                for i in range(gaps.size):
                    guess += weights[i] * (z[i] - last[i]) + weights[gaps.size + i] * last[i]
                z[c] = min(max(guess, scales.low[c]), scales.high[c]) if scales.gain[c] else 0.0
