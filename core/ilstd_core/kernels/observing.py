"""From raw numeric cells to standardised columns and their trends."""

import math
from typing import NamedTuple

from ilstd_core.kernels.jit import kernel, primitive
from ilstd_core.kernels.references import by_reference
from ilstd_core.kernels.state import Array

# The rows of a lane's memory: its last cells as given, the same standardised and filled in, and
# then one moving average per rate.
_GIVEN, FILLED, AVERAGES = 0, 1, 2
# A column is still constant while it differs by under this share of its value, as by rounding.
ROUNDING = 1e-12
# Passes over a row's missing cells. More help only where related cells are missing together.
_SWEEPS = 3
# No standardised value is larger, so that A stays finite.
_LARGEST = 1e12


@by_reference
class Scales(NamedTuple):
    """How numeric columns are standardised."""

    adapts: bool  # Whether rows may change the next four. If not, a wild cell is clipped.
    centre: Array
    gain: Array  # One over the spread, or 0 while the column is constant.
    low: Array  # The range of the standardised values, which is empty until there is one.
    high: Array
    from_row: Array  # Predicts a standardised cell from the others of its row. It may be empty.
    from_change: Array  # Predicts a cell's change from the others' changes, then the last row.
    rates: Array  # Of the moving averages.
    trend_gain: Array  # By rate, for as many of the first columns as have trends.


@by_reference
class Memory(NamedTuple):
    """What each lane remembers of its episode."""

    running: Array
    rows: Array


@kernel
def observe(
    scales: Scales, memory: Memory, lanes: Array, ends: Array, cells: Array, out: Array, gaps: Array
) -> int:
    """Put the inputs of transitions in `out`, and count those with a wild cell.

    `cells` and `out` hold the states, then the next states. `gaps` is scratch, one per column.
    """
    count = 0
    for t in range(lanes.size):
        lane, running = memory.rows[lanes[t]], memory.running[lanes[t]]
        wild = _read_state(scales, lane, running, cells[0, t], out[0, t], gaps)
        _write_trends(scales, lane, out[0, t])
        _advance(scales, lane, out[0, t])
        for c in range(gaps.size):
            out[1, t, c] = _standardise(scales, c, cells[1, t, c])
            wild |= math.isnan(out[1, t, c]) and not math.isnan(cells[1, t, c])
            lane[_GIVEN, c] = cells[1, t, c]
        _fill_from_last(scales, lane[FILLED], out[1, t], gaps)
        _write_trends(scales, lane, out[1, t])
        for c in range(gaps.size):
            lane[FILLED, c] = out[1, t, c]
        memory.running[lanes[t]] = not ends[t]
        count += wild
    return count


@kernel
def inspect(
    scales: Scales, lane: Array, is_episode: bool, cells: Array, out: Array, gaps: Array
) -> None:
    """Put the inputs of states in `out`, and leave the scales as they are.

    If `is_episode`, each row has those before it as its history, and a cell that turns wild is
    filled in where learning would do so. Others are clipped. `lane` and `gaps` are scratch.
    """
    for t in range(len(cells)):
        for c in range(gaps.size):
            out[t, c] = _clipped(scales, c, cells[t, c])
            if is_episode and t and scales.adapts and _turns_wild(scales, c, cells[t - 1 : t + 1]):
                out[t, c] = math.nan
        if is_episode and t:
            _fill_from_last(scales, lane[FILLED], out[t], gaps)
        else:
            _fill_from_row(scales, out[t], gaps)
            _begin(lane, out[t])
        _write_trends(scales, lane, out[t])
        _advance(scales, lane, out[t])


@primitive
def _read_state(
    scales: Scales, lane: Array, running: bool, cells: Array, z: Array, gaps: Array
) -> bool:
    """Standardise a state. What it shares with the lane's last next state is not read twice."""
    follows, wild = running, False
    for c in range(gaps.size):
        follows &= not abs(cells[c] - lane[_GIVEN, c]) > 0
    for c in range(gaps.size):
        if (running and cells[c] == lane[_GIVEN, c]) or (follows and math.isnan(cells[c])):
            z[c] = lane[FILLED, c]
        else:
            z[c] = _standardise(scales, c, cells[c])
            wild |= math.isnan(z[c]) and not math.isnan(cells[c])
    _fill_from_row(scales, z, gaps)
    if not running:
        _begin(lane, z)
    return wild


@primitive
def _accepted(scales: Scales, c: int) -> tuple[float, float]:
    """The range so far, and as much again on either side."""
    span = scales.high[c] - scales.low[c]
    return max(scales.low[c] - span, -_LARGEST), min(scales.high[c] + span, _LARGEST)


@primitive
def _clipped(scales: Scales, c: int, cell: float) -> float:
    """The cell in standard units, within what is accepted."""
    if math.isnan(cell):
        return cell
    low, high = _accepted(scales, c)
    z = (cell - scales.centre[c]) * scales.gain[c]
    return float(min(max(z, low), high)) if scales.gain[c] else 0.0


@primitive
def _turns_wild(scales: Scales, c: int, pair: Array) -> bool:
    low, high = _accepted(scales, c)
    before, after = _clipped(scales, c, pair[0, c]), _clipped(scales, c, pair[1, c])
    return low < before < high and not low < after < high


@primitive
def _standardise(scales: Scales, c: int, cell: float) -> float:
    """The cell in standard units, or NaN if it is missing or wild.

    A wild cell widens the range, so a lasting jump is accepted after a few rows.
    """
    if math.isnan(cell) or not scales.adapts:
        return _clipped(scales, c, cell)
    if scales.high[c] < scales.low[c]:
        scales.centre[c], scales.low[c], scales.high[c] = cell, 0.0, 0.0
    change = cell - scales.centre[c]
    if not scales.gain[c]:  # All its earlier values were 0 at any scale, so this one may set it.
        if not abs(change) > max(ROUNDING * abs(cell), 1e-300):
            return 0.0
        scales.gain[c], scales.low[c], scales.high[c] = 1 / abs(change), -1.0, 1.0
    z = change * scales.gain[c]
    low, high = _accepted(scales, c)
    inside = min(max(z, low), high)
    scales.low[c], scales.high[c] = min(scales.low[c], inside), max(scales.high[c], inside)
    return float(z) if z == inside else math.nan


@primitive
def _mark_gaps(z: Array, gaps: Array) -> bool:
    any_gap = False
    for c in range(gaps.size):
        gaps[c] = math.isnan(z[c])
        any_gap |= gaps[c]
        z[c] = 0.0 if gaps[c] else z[c]
    return any_gap


@primitive
def _fill_from_row(scales: Scales, z: Array, gaps: Array) -> None:
    for _ in range(_SWEEPS if _mark_gaps(z, gaps) else 0):
        for c in range(len(scales.from_row)):
            if gaps[c]:
                guess = 0.0
                for i in range(gaps.size):
                    guess += scales.from_row[c, i] * z[i]
                z[c] = guess


@primitive
def _fill_from_last(scales: Scales, last: Array, z: Array, gaps: Array) -> None:
    if not _mark_gaps(z, gaps):
        return
    for c in range(gaps.size):
        z[c] = last[c] if gaps[c] else z[c]
    for _ in range(_SWEEPS):
        for c in range(len(scales.from_change)):
            if gaps[c]:
                guess, weights = last[c], scales.from_change[c]
                for i in range(gaps.size):
                    guess += weights[i] * (z[i] - last[i]) + weights[gaps.size + i] * last[i]
                z[c] = min(max(guess, scales.low[c]), scales.high[c]) if scales.gain[c] else 0.0


@primitive
def _begin(lane: Array, z: Array) -> None:
    for row in range(AVERAGES, len(lane)):
        for c in range(lane.shape[1]):
            lane[row, c] = z[c]


@primitive
def _write_trends(scales: Scales, lane: Array, inputs: Array) -> None:
    """After the columns, put each one less its moving averages over the earlier rows."""
    columns, trended = lane.shape[1], scales.trend_gain.shape[1]
    for k in range(scales.rates.size):
        for c in range(trended):
            trend = inputs[c] - lane[AVERAGES + k, c]
            inputs[columns + k * trended + c] = trend * scales.trend_gain[k, c]


@primitive
def _advance(scales: Scales, lane: Array, z: Array) -> None:
    for c in range(lane.shape[1]):
        lane[FILLED, c] = z[c]
        for k in range(scales.rates.size):
            lane[AVERAGES + k, c] += scales.rates[k] * (z[c] - lane[AVERAGES + k, c])
