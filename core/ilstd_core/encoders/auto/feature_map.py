"""Making a `FeatureMap`, and the arrays with which `kernels.encoding` applies it."""

from typing import Any

import numpy as np

from ilstd_core.data.batch import Batch
from ilstd_core.data.features import Rows, even_offsets
from ilstd_core.data.observations import MAX_LABELS, Observations
from ilstd_core.encoders.auto.options import MAX_COMBINATIONS
from ilstd_core.encoders.base import Layout
from ilstd_core.kernels.arrays import read_only, zeros
from ilstd_core.kernels.bounds import Bounds
from ilstd_core.kernels.encoding import Encoded, FeatureMap, Memory, Scratch, encode, encode_states
from ilstd_core.kernels.limiting import LIMITS
from ilstd_core.kernels.observing import AVERAGES, Scales
from ilstd_core.kernels.state import Array


def linear_map(columns: Array, scales: Scales, clock: int, periods: Array) -> FeatureMap:
    """A map with no units and no combinations."""
    projection = np.zeros((columns.size + scales.trend_gain.size + 2 * periods.size + 1, 0))
    labels, combined = np.empty(0, np.int64), np.zeros(1, np.int64)
    rest = labels, projection, room_for_combinations(0), combined, np.zeros((0, 0)), labels
    return FeatureMap(columns, scales, clock, periods, *rest)


def room_for_combinations(width: int) -> Array:
    """`FeatureMap.combinations` for so many columns of labels, or for none."""
    return np.zeros((MAX_COMBINATIONS if width else 0, width), np.int16)


def linear_count(fitted: FeatureMap) -> int:
    """How many columns, trends and waves there are."""
    return len(fitted.projection) - 1 - fitted.label_inputs.size


def dense_count(fitted: FeatureMap) -> int:
    """How many features there are before the indicators."""
    return 1 + linear_count(fitted) + int(fitted.projection.shape[1])


def trend_inputs(fitted: FeatureMap) -> slice:
    """Where the trends are among the inputs."""
    return slice(fitted.columns.size, fitted.columns.size + fitted.scales.trend_gain.size)


def layout_of(fitted: FeatureMap) -> Layout:
    """What the learner may use of how the features are made."""
    dense, trends = dense_count(fitted), trend_inputs(fitted)
    nonlinear, historical = np.zeros((2, dense + MAX_LABELS + MAX_COMBINATIONS), np.bool_)
    units = slice(1 + linear_count(fitted), dense)
    nonlinear[units] = nonlinear[dense + MAX_LABELS :] = True
    historical[1:][trends], historical[units] = True, fitted.projection[trends].any(axis=0)
    has_history = fitted.scales.rates.size > 0
    return Layout(has_history, nonlinear, historical, 1 + fitted.drifting, fitted.reward_weights)


def copy_of(fitted: FeatureMap) -> FeatureMap:
    """A map that shares nothing that changes."""
    changing = ("centre", "gain", "low", "high", "largest_step", "outliers")
    scales = fitted.scales._replace(**{n: getattr(fitted.scales, n).copy() for n in changing})
    combinations, combined = fitted.combinations.copy(), fitted.combined.copy()
    return fitted._replace(scales=scales, combinations=combinations, combined=combined)


def new_memory(fitted: FeatureMap, lanes: int, signals: int) -> Memory:
    """Lanes that remember nothing."""
    rows = np.zeros((lanes, AVERAGES + fitted.scales.rates.size, fitted.columns.size))
    return Memory(np.zeros(lanes, np.bool_), rows, np.zeros((lanes, signals)))


def new_scratch(fitted: FeatureMap, label_columns: list[int], signals: int = 0) -> Scratch:
    """Working space for observations with these columns of labels."""
    columns, (rows, units) = fitted.columns, fitted.projection.shape
    numeric = np.where(np.isin(columns, label_columns), -1, columns) if label_columns else columns
    cells, gaps = np.empty(columns.size), np.empty(columns.size, np.bool_)
    inputs = np.empty(rows - 1), np.full(rows - 1, np.nan)
    rest = *inputs, zeros((units,)), np.empty((2, signals, 2))
    return Scratch(np.array(label_columns, np.int64), numeric, cells, gaps, *rest)


def new_encoded(
    fitted: FeatureMap, scratch: Scratch, rows: int, signals: int, bounded: int
) -> Encoded:
    """Room for transitions, with limits for as many signals as are `bounded`."""
    sides = _new_rows(fitted, scratch, rows), _new_rows(fitted, scratch, rows)
    return Encoded(*sides, np.empty((rows, signals)), np.empty((rows, 2, bounded, LIMITS)))


def encoded(
    fitted: FeatureMap,
    bounds: Bounds,
    memory: Memory,
    scratch: Scratch,
    batch: Batch,
    lanes: Array,
    gamma: float,
) -> tuple[Encoded, int]:
    """Transitions on these `lanes` as they are learnt, and how many of them had an outlier."""
    assert isinstance(batch.phi, Observations)
    assert isinstance(batch.next_phi, Observations)
    out = new_encoded(fitted, scratch, len(batch), batch.rewards.shape[1], bounds.column.size)
    discounts = batch.discounts if batch.discounts.size else np.full(len(batch), gamma)
    given = batch.phi.cells, batch.next_phi.cells, batch.rewards, discounts, lanes.astype(np.int64)
    rest: list[Any] = [*(read_only(np.ascontiguousarray(a)) for a in (*given, batch.flags)), out]
    return out, encode(fitted, bounds, memory, scratch, *rest)


def states(
    fitted: FeatureMap, bounds: Bounds, asked: Observations, *, features: bool
) -> tuple[Rows, Array]:
    """The `features` of states if wanted, and their limits. They may bring a history."""
    earlier = asked.history if fitted.scales.rates.size else None
    cells = read_only(np.vstack([earlier.cells, asked.cells]) if earlier else asked.cells)
    scratch, lane = new_scratch(fitted, asked.label_columns), new_memory(fitted, 1, 0).rows[0]
    rows = _new_rows(fitted, scratch, asked.size * features)
    limits = np.empty((asked.size, bounds.column.size, LIMITS))
    encode_states(fitted, bounds, lane, scratch, cells, earlier is not None, rows, limits)
    return rows, limits


def _new_rows(fitted: FeatureMap, scratch: Scratch, rows: int) -> Rows:
    length = dense_count(fitted) + scratch.label_columns.size + bool(len(fitted.combinations))
    offsets = even_offsets(rows, length)
    return Rows(offsets, np.empty(rows * length, np.uint32), np.empty(rows * length))
