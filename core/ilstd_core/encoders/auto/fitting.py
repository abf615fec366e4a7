"""Fitting a whole feature map to the transitions that were kept."""

import numpy as np

from ilstd_core import blas
from ilstd_core.data.batch import Batch
from ilstd_core.data.returns import look_ahead
from ilstd_core.data.schema import Schema
from ilstd_core.encoders.auto import feature_map, following, rhythms, scaling, training
from ilstd_core.encoders.auto.options import (
    MAX_COMBINATIONS,
    MAX_LINEAR,
    MAX_TRENDED,
    TREND_ROWS,
    Options,
)
from ilstd_core.kernels.bounds import Bounds
from ilstd_core.kernels.encoding import FeatureMap
from ilstd_core.kernels.observing import Scales
from ilstd_core.kernels.state import Array

FIRST_UNITS = 64
"""With fewer transitions the features are linear: units would only fit noise, and cost time."""
# The units read this many of the commonest labels. More find more interactions, and cost time.
_LABEL_INPUTS = 64
# The units are fitted to at most this many signals, for time.
_SIGNALS = 16


def unfitted(auto: Options, schema: Schema) -> FeatureMap:
    """The map before any transition: the first columns, on scales that their first rows set."""
    columns = _but_clock(schema)[:MAX_LINEAR]
    scales = scaling.unfitted(columns.size, *_trends(auto, columns.size))
    return feature_map.linear_map(columns, scales)


@blas.one_thread()
def fit(
    auto: Options, schema: Schema, batch: Batch, gamma: float, *, is_last: bool
) -> tuple[FeatureMap, Bounds]:
    """A map for transitions like `batch`, whose lanes are numbered from 0 and columns are full."""
    cells = np.array(batch.cells)  # By side, row and column, as most arrays here are.
    labels = cells[:, :, schema.labelled]
    labelled = np.array(schema.labelled, int)[(labels >= 0).any(axis=(0, 1))]
    columns = _choose_columns(auto, cells[0], np.setdiff1d(_but_clock(schema), labelled), batch)
    columns = columns[: MAX_LINEAR - 2 * rhythms.MOST_PERIODS * isinstance(schema.clock, int)]
    readings = cells[:, :, columns]
    scales = scaling.fit_ranges(readings[0], *_trends(auto, columns.size))
    z = scaling.standardised(scales, readings)
    scales = scaling.with_relations(scales, *z[:, ~batch.terminated])
    bounds = following.followed(batch, np.where(np.isnan(z), np.nan, readings))
    scaling.follow(scales, z, bounds.column[bounds.column >= 0])
    inputs, rewards = _linear_inputs(columns, scales, bounds, batch)
    returns, left, last = _returns(batch, rewards)

    clock, periods, untested = -1, np.empty(0), np.empty(0)
    if isinstance(schema.clock, int):
        times = cells[:, :, schema.clock]
        horizon = 1 / max(1 - (batch.discounts * ~batch.terminated).mean(), 1 / len(batch))
        found, untested = rhythms.periods(times[0], inputs[0], returns, horizon, is_last=is_last)
        clock, periods = schema.clock, np.append(found, untested)
        inputs = np.dstack([inputs, rhythms.waves(times, periods)])
    fitted = feature_map.linear_map(columns, scales, clock, periods)._replace(
        reward_weights=following.reward_weights(batch, z[1], scales, bounds, gamma),
        drifting=np.setdiff1d(scaling.drifting(z[0]), bounds.column),
    )
    if labelled.size == schema.width > 1:
        fitted = fitted._replace(combinations=np.zeros((MAX_COMBINATIONS, schema.width), np.int16))
    # One column of labels has an indicator for each state, which leaves nothing for units to add.
    linear = inputs.shape[2]
    if not auto.size or len(batch) < FIRST_UNITS or not (linear or labelled.size > 1):
        return fitted, bounds

    counts = np.bincount(labels[0][labels[0] >= 0].astype(np.int64))
    common = np.argsort(-counts, kind="stable")[: min(_LABEL_INPUTS, np.count_nonzero(counts))]
    inputs = np.dstack([inputs, (labels[..., None] == common).any(axis=2)])
    readable = np.ones((inputs.shape[2], auto.size), np.bool_)
    readable[fitted.trends, : auto.size // 2] = False  # These need no history.
    readable[fitted.drifting] = False  # A bend at a level that never returns is of no use.
    readable[linear - 2 * untested.size : linear] = False
    cuts, cut = np.unique(last, return_inverse=True)
    examples = training.Examples(inputs[0], returns, left, inputs[1, cuts], cut)
    projection = training.fit_projection(examples, linear, readable, seed=len(batch))
    return fitted._replace(label_inputs=common, projection=projection), bounds


def _but_clock(schema: Schema) -> Array:
    return np.array([c for c in range(schema.width) if c != schema.clock], np.int64)


def _trends(auto: Options, columns: int) -> tuple[Array, int]:
    return 1 / np.array(TREND_ROWS if auto.history else (), float), min(columns, MAX_TRENDED)


def _linear_inputs(
    columns: Array, scales: Scales, bounds: Bounds, batch: Batch
) -> tuple[Array, Array]:
    """The columns and trends of φ and φ′, and the rewards to learn. It sets the trends' scales."""
    trial = feature_map.copy_of(feature_map.linear_map(columns, scales))
    memory = feature_map.new_memory(trial, int(batch.lanes.max()) + 1, bounds.column.size)
    state = trial, Bounds(*map(np.copy, bounds)), memory
    (encode, *arguments), encoded = feature_map.encoding_call(state, [], batch, batch.lanes)
    encode(*arguments)
    inputs = np.array([side.values.reshape(len(batch), -1)[:, 1:] for side in encoded[:2]])
    trends = inputs[:, :, columns.size :]
    spread = np.sqrt((trends[0] ** 2).mean(axis=0))
    scales.trend_gain.flat[:] = gain = 1 / np.where(spread > 1e-9, spread, 1.0)
    trends *= gain
    return inputs, encoded.rewards


def _returns(batch: Batch, rewards: Array) -> tuple[Array, Array, Array]:
    """Each row's return as far as it is known, the discount of the rest, and its last row."""
    signals = rewards.shape[1]
    chosen = np.unique(np.arange(_SIGNALS) * signals // _SIGNALS)
    discounts = batch.discounts * ~batch.terminated
    returns, left, last = look_ahead(rewards[:, chosen], discounts, batch.flags != 0, batch.lanes)
    level = returns.mean(axis=0) / max(1 - left.mean(), 1 / len(batch))
    return returns - (1 - left[:, None]) * level, left, last  # As if the level were 0.


def _choose_columns(auto: Options, numbers: Array, columns: Array, batch: Batch) -> Array:
    """All the numeric columns or, past a limit, first those most correlated with the returns."""
    if columns.size <= (MAX_TRENDED if auto.history else MAX_LINEAR - 2 * rhythms.MOST_PERIODS):
        return columns
    cells, returns = numbers[:, columns], _returns(batch, batch.rewards)[0]
    z = np.nan_to_num(scaling.standardised(scaling.fit_ranges(cells, np.empty(0), 0), cells))
    targets = returns / np.maximum(np.sqrt((returns**2).mean(axis=0)), 1e-300)
    strength = np.abs(targets.T @ z).max(axis=0)
    return np.asarray(columns[np.argsort(-strength, kind="stable")[:MAX_LINEAR]])
