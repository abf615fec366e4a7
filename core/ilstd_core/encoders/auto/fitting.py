"""Fitting a whole feature map to the transitions that were kept."""

import numpy as np

from ilstd_core import blas
from ilstd_core.data.batch import Batch
from ilstd_core.data.observations import Observations
from ilstd_core.data.returns import look_ahead
from ilstd_core.data.schema import Schema
from ilstd_core.encoders.auto import feature_map, following, rhythms, scaling, training
from ilstd_core.encoders.auto.options import MAX_LINEAR, MAX_TRENDED, TREND_ROWS, Options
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
    return feature_map.linear_map(columns, scales, -1, np.empty(0))


@blas.one_thread()
def fit(
    auto: Options, schema: Schema, batch: Batch, gamma: float, *, is_last: bool
) -> tuple[FeatureMap, Bounds]:
    """A map for transitions like `batch`, whose lanes are numbered from 0 and columns are full."""
    phi, next_phi = batch.phi, batch.next_phi
    assert isinstance(phi, Observations)
    assert isinstance(next_phi, Observations)
    labels = np.array([side.cells[:, phi.label_columns] for side in (phi, next_phi)])
    labelled = np.array(phi.label_columns, int)[(labels >= 0).any(axis=(0, 1))]
    columns = _choose_columns(auto, phi.cells, np.setdiff1d(_but_clock(schema), labelled), batch)
    columns = columns[: MAX_LINEAR - 2 * rhythms.MOST_PERIODS * isinstance(schema.clock, int)]
    cells, next_cells = phi.cells[:, columns], next_phi.cells[:, columns]
    scales = scaling.fit_ranges(cells, *_trends(auto, columns.size))
    z, next_z = scaling.standardised(scales, cells), scaling.standardised(scales, next_cells)
    scales = scaling.with_relations(scales, z[~batch.terminated], next_z[~batch.terminated])
    bounds = following.followed(batch, scales, cells, next_cells)
    inputs, rewards = _linear_inputs(columns, scales, bounds, batch)
    returns, left, last = _returns(batch, rewards)

    clock, periods, untested = -1, np.empty(0), np.empty(0)
    if isinstance(schema.clock, int):
        times = np.array([side.cells[:, schema.clock] for side in (phi, next_phi)])
        horizon = 1 / max(1 - (batch.discounts * ~batch.terminated).mean(), 1 / len(batch))
        found, untested = rhythms.periods(times[0], inputs[0], returns, horizon, is_last=is_last)
        clock, periods = schema.clock, np.append(found, untested)
        inputs = np.dstack([inputs, rhythms.waves(times, periods)])
    fitted = feature_map.linear_map(columns, scales, clock, periods)._replace(
        reward_weights=following.reward_weights(batch, next_z, scales, bounds, gamma),
        drifting=np.setdiff1d(scaling.drifting(z), bounds.column),
        combinations=feature_map.room_for_combinations(
            phi.width if labelled.size == phi.width > 1 else 0
        ),
    )
    # One column of labels has an indicator for each state, which leaves nothing for units to add.
    linear = inputs.shape[2]
    if not auto.size or len(batch) < FIRST_UNITS or not (linear or labelled.size > 1):
        return fitted, bounds

    counts = np.bincount(labels[0][labels[0] >= 0].astype(np.int64))
    common = np.argsort(-counts, kind="stable")[: min(_LABEL_INPUTS, np.count_nonzero(counts))]
    inputs = np.dstack([inputs, (labels[..., None] == common).any(axis=2)])
    readable = np.ones((inputs.shape[2], auto.size), np.bool_)
    readable[feature_map.trend_inputs(fitted), : auto.size // 2] = False  # These need no history.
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
    trial = feature_map.copy_of(feature_map.linear_map(columns, scales, -1, np.empty(0)))
    memory = feature_map.new_memory(trial, int(batch.lanes.max()) + 1, bounds.column.size)
    scratch = feature_map.new_scratch(trial, [], bounds.column.size)
    state = trial, Bounds(*map(np.copy, bounds)), memory, scratch
    encoded = feature_map.encoded(*state, batch, batch.lanes, 0.0)[0]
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
