"""Making a `FeatureMap`, and the arrays with which `kernels.encoding` applies it."""

from typing import Any

import numpy as np

from ilstd_core.data.batch import Batch
from ilstd_core.data.features import Rows, even_offsets
from ilstd_core.data.observations import Observations
from ilstd_core.kernels.arrays import read_only, zeros
from ilstd_core.kernels.bounds import Bounds
from ilstd_core.kernels.encoding import Encoded, FeatureMap, Memory, Scratch, encode, encode_states
from ilstd_core.kernels.limiting import LIMITS
from ilstd_core.kernels.observing import AVERAGES, Scales
from ilstd_core.kernels.state import Array


def linear_map(columns: Array, scales: Scales, clock: int = -1, periods: Any = ()) -> FeatureMap:
    """A map with no units and no combinations."""
    projection = np.zeros((columns.size + scales.trend_gain.size + 2 * len(periods) + 1, 0))
    nothing, combined = np.empty(0, np.int64), np.zeros(1, np.int64)
    rest = nothing, projection, np.zeros((0, 0), np.int16), combined, np.zeros((0, 0)), nothing
    return FeatureMap(columns, scales, clock, np.array(periods, float), *rest)


def copy_of(fitted: FeatureMap) -> FeatureMap:
    """A map that shares nothing that changes."""
    changing = ("centre", "gain", "low", "high", "largest_step", "outliers", "spikes")
    scales = fitted.scales._replace(**{n: getattr(fitted.scales, n).copy() for n in changing})
    combinations, combined = fitted.combinations.copy(), fitted.combined.copy()
    return fitted._replace(scales=scales, combinations=combinations, combined=combined)


def new_memory(fitted: FeatureMap, lanes: int, signals: int) -> Memory:
    """Lanes that remember nothing."""
    rows = np.zeros((lanes, AVERAGES + fitted.scales.rates.size, fitted.columns.size))
    return Memory(np.zeros(lanes, np.bool_), rows, np.zeros((lanes, signals)))


def encoding_call(
    state: tuple[FeatureMap, Bounds, Memory], label_columns: list[int], batch: Batch, lanes: Array
) -> tuple[tuple[Any, ...], Encoded]:
    """`encode` with its arguments, and what it fills. Each row has its discount and its lane."""
    fitted, signals = state[0], state[1].column.size
    sides = (_new_rows(fitted, label_columns, len(batch)) for _ in range(2))
    limits = np.empty((len(batch), 2, signals, LIMITS))
    out = Encoded(next(sides), next(sides), np.empty(batch.rewards.shape), limits)
    given = *batch.cells, batch.rewards, batch.discounts, np.asarray(lanes, np.int64), batch.flags
    arrays = [read_only(np.ascontiguousarray(each)) for each in given]
    return (encode, *state, _new_scratch(fitted, label_columns, signals), *arrays, out), out


def states(
    fitted: FeatureMap, bounds: Bounds, asked: Observations, *, features: bool
) -> tuple[Rows, Array]:
    """The `features` of states if wanted, and their limits. They may bring a history."""
    earlier = asked.history if fitted.scales.rates.size else None
    cells = read_only(np.vstack([earlier.cells, asked.cells]) if earlier else asked.cells)
    scratch, lane = _new_scratch(fitted, asked.label_columns, 0), new_memory(fitted, 1, 0).rows[0]
    rows = _new_rows(fitted, asked.label_columns, asked.size * features)
    limits = np.empty((asked.size, bounds.column.size, LIMITS))
    encode_states(fitted, bounds, lane, scratch, cells, earlier is not None, rows, limits)
    return rows, limits


def _new_scratch(fitted: FeatureMap, label_columns: list[int], signals: int) -> Scratch:
    columns, (rows, units) = fitted.columns, fitted.projection.shape
    numeric = np.where(np.isin(columns, label_columns), -1, columns) if label_columns else columns
    cells, gaps = np.empty(columns.size), np.empty(columns.size, np.bool_)
    inputs = np.empty(rows - 1), np.full(rows - 1, np.nan)
    rest = *inputs, zeros((units,)), np.empty((2, signals, 2))
    return Scratch(np.array(label_columns, np.int64), numeric, cells, gaps, *rest)


def _new_rows(fitted: FeatureMap, label_columns: list[int], rows: int) -> Rows:
    length = fitted.units.stop + len(label_columns) + bool(len(fitted.combinations))
    offsets = even_offsets(rows, length)
    return Rows(offsets, np.empty(rows * length, np.uint32), np.empty(rows * length))
