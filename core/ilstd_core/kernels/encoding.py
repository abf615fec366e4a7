"""`Auto`'s features of raw observations, one row at a time.

    inputs   = standardised columns, their trends, the clock's waves, and the commonest labels
    p        = [x / (1 + x²/4)^¼ for x in inputs, 1] @ projection
    features = 1, the inputs but for the labels, the units, and the indicators

Even units are |p|, which suits sharp edges, and odd ones p/√(1 + p²), which suits plateaus. There
is an indicator for each label and, if every column holds labels, for each combination of them.
"""

import math
from typing import NamedTuple

from ilstd_core.data.batch import TERMINATED
from ilstd_core.data.features import Rows
from ilstd_core.data.observations import MAX_LABELS
from ilstd_core.kernels import bounds as bounding
from ilstd_core.kernels import observing
from ilstd_core.kernels.bounds import Bounds
from ilstd_core.kernels.jit import kernel, primitive
from ilstd_core.kernels.limiting import HIGH, LOW, NOW
from ilstd_core.kernels.observing import GIVEN, Scales
from ilstd_core.kernels.references import by_reference
from ilstd_core.kernels.state import Array


@by_reference
class FeatureMap(NamedTuple):
    """What is fitted. Only `encode` changes it, in its scales and combinations, if it adapts."""

    columns: Array  # The numeric columns that are read.
    scales: Scales
    clock: int
    periods: Array  # In seconds. Each gives a sine and a cosine of the clock.
    label_inputs: Array  # The labels that the units read.
    projection: Array
    combinations: Array  # Room for rows of labels, or none if no combinations are made.
    combined: Array  # How many of those rows are in use, as its one entry.
    reward_weights: Array  # By signal: the reward on arriving, from the constant and the columns.
    drifting: Array  # Those of the columns that never returned to an earlier level, like a meter.

    @property
    def trends(self) -> slice:
        """Where the trends are among the inputs."""
        return slice(self.columns.size, self.columns.size + self.scales.trend_gain.size)

    @property
    def units(self) -> slice:
        """Where the units are among the features. The indicators follow them."""
        first = len(self.projection) - self.label_inputs.size
        return slice(first, first + self.projection.shape[1])


@by_reference
class Memory(NamedTuple):
    """What each lane remembers of its episode."""

    running: Array
    rows: Array  # See `observing`.
    means: Array  # See `bounds`.


@by_reference
class Scratch(NamedTuple):
    """Working space, for observations with labels in certain columns."""

    label_columns: Array
    numeric: Array  # The map's columns, with −1 for those that have turned out to hold labels.
    cells: Array
    gaps: Array
    inputs: Array
    last_inputs: Array  # Those that `units` were made from: a φ is mostly the last φ′.
    units: Array
    levels: Array  # Of φ and of φ′: see `bounds.read_levels`.


class Encoded(NamedTuple):
    """Transitions as they are learnt. Every row has the same number of entries."""

    phi: Rows
    next_phi: Rows
    rewards: Array  # Without what is withheld.
    limits: Array  # By row, side and signal: see `limiting`.


@kernel
def encode(
    fitted: FeatureMap,
    bounds: Bounds,
    memory: Memory,
    scratch: Scratch,
    cells: Array,
    next_cells: Array,
    rewards: Array,
    discounts: Array,
    lanes: Array,
    flags: Array,
    out: Encoded,
) -> int:
    """Encode transitions in order, and count those with an outlier."""
    scales, count, read, gaps = fitted.scales, 0, scratch.cells, scratch.gaps
    for t in range(flags.size):
        number, terminated = lanes[t], bool(flags[t] & TERMINATED)
        lane, running, means = memory.rows[number], memory.running[number], memory.means[number]
        learnt, has_outlier = out.rewards[t], False
        for k in range(learnt.size):
            learnt[k] = rewards[t, k]
        for k in range(0 if running else means.size):
            means[k] = 0.0

        _gather(scratch, cells[t])
        if not (running and _repeats(read, lane[GIVEN])):
            has_outlier = observing.adapt(scales, lane, False, read)
            observing.read_alone(scales, lane, running, read, scratch.inputs, gaps)
        bounding.read_levels(bounds, scales, lane, scratch.levels[0])
        bounding.write_limits(bounds, scales, lane, out.limits[t, 0])
        _write(fitted, scratch, lane, cells[t], scales.adapts, out.phi, t)

        _gather(scratch, next_cells[t])
        has_outlier |= observing.adapt(scales, lane, True, read)
        observing.read_next(scales, lane, read, scratch.inputs, gaps)
        if not terminated:
            bounding.find_columns(bounds, scales, lane, discounts[t], learnt, scratch.levels[0])
        bounding.read_levels(bounds, scales, lane, scratch.levels[1])
        discount, limits = 0.0 if terminated else discounts[t], out.limits[t, 1]
        if not terminated:
            bounding.check_rewards(bounds, scales, scratch.levels, discount, learnt)
        bounding.note_readings(bounds, scales, scratch.levels, discount, learnt, means)
        bounding.note_levels(bounds, discount, learnt)
        bounding.write_limits(bounds, scales, lane, limits)
        for k in range(bounds.column.size if terminated else 0):
            limits[k, LOW] = limits[k, HIGH] = limits[k, NOW] = 0.0
        _write(fitted, scratch, lane, next_cells[t], scales.adapts, out.next_phi, t)

        memory.running[number] = not flags[t]
        count += has_outlier
    return count


@kernel
def encode_states(
    fitted: FeatureMap,
    bounds: Bounds,
    lane: Array,
    scratch: Scratch,
    cells: Array,
    in_order: bool,
    out: Rows,
    limits: Array,
) -> None:
    """Find the `limits` of the last rows of `cells`, and their features if `out` has room.

    If they are `in_order`, each has those before it as its history. `lane` is scratch.
    """
    scales, first = fitted.scales, len(cells) - len(limits)
    for t in range(len(cells)):
        _gather(scratch, cells[t])
        if in_order and t:
            observing.read_next(scales, lane, scratch.cells, scratch.inputs, scratch.gaps)
        else:
            observing.read_alone(scales, lane, False, scratch.cells, scratch.inputs, scratch.gaps)
        if t >= first:
            bounding.write_limits(bounds, scales, lane, limits[t - first])
        if t >= first and out.values.size:
            _write(fitted, scratch, lane, cells[t], False, out, t - first)


@primitive
def _gather(scratch: Scratch, row: Array) -> None:
    for c in range(scratch.cells.size):
        scratch.cells[c] = row[scratch.numeric[c]] if scratch.numeric[c] >= 0 else math.nan


@primitive
def _repeats(cells: Array, last: Array) -> bool:
    """Whether a state tells nothing that its lane's last next state did not."""
    same = True
    for c in range(cells.size):
        same &= cells[c] == last[c] or math.isnan(cells[c])
    return same


@primitive
def _write(
    fitted: FeatureMap, scratch: Scratch, lane: Array, row: Array, adds: bool, out: Rows, t: int
) -> None:
    """Put the features of the lane's latest `row` in row `t` of `out`."""
    first, last = out.offsets[t], out.offsets[t + 1]
    indices, values, inputs = out.indices[first:last], out.values[first:last], scratch.inputs
    linear = inputs.size - fitted.label_inputs.size
    dense = 1 + linear + scratch.units.size
    observing.write_columns(fitted.scales, lane, inputs)
    _write_waves(fitted, row, inputs[linear - 2 * fitted.periods.size :])
    for i in range(linear, inputs.size):
        inputs[i] = 0.0
    for at in range(scratch.label_columns.size):
        label = row[scratch.label_columns[at]]
        indices[dense + at], values[dense + at] = dense + (label if label > 0 else 0), label >= 0
        for i in range(fitted.label_inputs.size):
            inputs[linear + i] += label == fitted.label_inputs[i]
    if len(fitted.combinations):
        number = _combination(fitted, row, adds)
        indices[-1], values[-1] = dense + MAX_LABELS + max(number, 0), number >= 0
    _update_units(fitted.projection, scratch)
    values[0], after_constant, after_linear = 1.0, values[1:], values[1 + linear :]
    for i in range(linear):
        after_constant[i] = inputs[i]
    for j in range(scratch.units.size):
        after_linear[j] = scratch.units[j]
    for i in range(dense):
        indices[i] = i


@primitive
def _write_waves(fitted: FeatureMap, row: Array, out: Array) -> None:
    """Each has a mean of 0, which stands in for a missing time, and a variance of 1."""
    for i in range(fitted.periods.size):
        time, period = row[fitted.clock], fitted.periods[i]
        angle, size = 2 * math.pi * (time % period) / period, math.sqrt(2)
        out[2 * i] = 0.0 if math.isnan(time) else size * math.sin(angle)
        out[2 * i + 1] = 0.0 if math.isnan(time) else size * math.cos(angle)


@primitive
def _combination(fitted: FeatureMap, row: Array, adds: bool) -> int:
    """The number of a row of labels, or −1."""
    known, count, is_whole = fitted.combinations, int(fitted.combined[0]), True
    for number in range(count):
        c = 0
        while c < known.shape[1] and known[number, c] == row[c]:
            c += 1
        if c == known.shape[1]:
            return number
    for c in range(known.shape[1]):
        is_whole &= row[c] >= 0
    if not (adds and is_whole and count < len(known)):
        return -1
    for c in range(known.shape[1]):
        known[count, c] = row[c]
    fitted.combined[0] += 1
    return count


@primitive
def _update_units(projection: Array, scratch: Scratch) -> None:
    inputs, p, same = scratch.inputs, scratch.units, True
    for i in range(inputs.size):
        same &= inputs[i] == scratch.last_inputs[i]
    if same:
        return
    for j in range(p.size):
        p[j] = projection[inputs.size, j]
    for i in range(inputs.size):  # Far from the data, units flatten and the linear terms go on.
        x, weights = inputs[i] / math.sqrt(math.sqrt(1 + 0.25 * inputs[i] ** 2)), projection[i]
        scratch.last_inputs[i] = inputs[i]
        for j in range(p.size):
            p[j] += x * weights[j]
    for j in range(p.size):
        soft = p[j] / math.sqrt(1 + p[j] * p[j])
        p[j] = soft if j & 1 else abs(p[j])
