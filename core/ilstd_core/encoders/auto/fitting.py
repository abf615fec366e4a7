"""Fitting a whole feature map to the transitions so far."""

from dataclasses import replace

import numpy as np

from ilstd_core.data.batch import Batch
from ilstd_core.data.observations import Observations
from ilstd_core.encoders.auto import scaling, training
from ilstd_core.encoders.auto.description import MAX_LINEAR, MAX_TRENDED, TREND_ROWS, Auto
from ilstd_core.encoders.auto.feature_map import FeatureMap, split
from ilstd_core.kernels.algebra import matmul, solve
from ilstd_core.kernels.observing import Scales
from ilstd_core.kernels.state import Array
from ilstd_core.kernels.units import look_ahead

FIRST_UNITS = 64
"""With fewer transitions the features are linear: units would only fit noise, and cost time."""
# The units read this many of the commonest labels. More find more interactions, and cost time.
_LABEL_INPUTS = 64
# The units are fitted to at most this many signals, for time.
_SIGNALS = 16


def unfitted(auto: Auto, width: int, clock: object = None) -> FeatureMap:
    """The map before any transition: the first columns, on scales that their first rows set."""
    columns = np.array([c for c in range(width) if c != clock][:MAX_LINEAR], np.int64)
    return _linear_map(columns, scaling.unfitted(columns.size, *_trends(auto, columns.size)))


def fit(auto: Auto, batch: Batch, seed: int, clock: object) -> FeatureMap:
    """A map for transitions like `batch`, whose lanes are numbered from 0 and columns are full."""
    phi, next_phi, ends = batch.phi, batch.next_phi, batch.flags != 0
    assert isinstance(phi, Observations)
    assert isinstance(next_phi, Observations)
    (numbers, labels), (next_numbers, next_labels) = split(phi), split(next_phi)
    labelled = np.array(phi.label_columns, int)[(np.maximum(labels, next_labels) >= 0).any(axis=0)]
    returns, left, last = _returns(batch)
    numeric = np.setdiff1d([c for c in range(phi.width) if c != clock], labelled).astype(np.int64)
    columns = _choose_columns(auto, numbers, numeric, returns)
    scales = scaling.fit_ranges(numbers[:, columns], *_trends(auto, columns.size))
    z, next_z = (scaling.standardised(scales, side[:, columns]) for side in (numbers, next_numbers))
    goes_on = ~batch.terminated
    fitted = replace(
        _linear_map(columns, scaling.with_relations(scales, z[goes_on], next_z[goes_on])),
        reward_weights=_reward_weights(next_z[goes_on], batch.rewards[goes_on]),
        combines=labelled.size == phi.width > 1,
    )
    # One column of labels has an indicator for each state, which leaves nothing for units to add.
    size = auto.size if len(batch) >= FIRST_UNITS and (columns.size or labelled.size > 1) else 0
    counts = np.bincount(labels[labels >= 0])
    common = np.argsort(-counts, kind="stable")[: min(_LABEL_INPUTS, np.count_nonzero(counts))]
    common = common[: common.size if size else 0]
    width = fitted.linear + common.size
    fitted = replace(fitted, label_inputs=common, projection=np.zeros((width + 1, 0)))

    memory = fitted.new_memory(int(batch.lanes.max()) + 1)
    inputs = fitted.copy(adapts=True).inputs(phi, next_phi, memory, batch.lanes, ends)[0]
    trends = inputs[:, :, columns.size : fitted.linear]
    spread = np.sqrt((trends[0] ** 2).mean(axis=0))
    gain = 1 / np.where(spread > 1e-9, spread, 1.0)
    trends *= gain
    fitted.scales.trend_gain.flat[:] = gain
    if not size:
        return fitted
    readable = np.ones((width, size), np.bool_)
    readable[columns.size : fitted.linear, : size // 2] = False  # These answer with no history.
    cuts, cut = np.unique(last, return_inverse=True)
    examples = training.Examples(inputs[0], returns, left, inputs[1, cuts], cut)
    projection = training.fit_projection(examples, fitted.linear, readable, seed)
    return replace(fitted, projection=projection)


def _trends(auto: Auto, columns: int) -> tuple[Array, int]:
    return 1 / np.array(TREND_ROWS if auto.history else (), float), min(columns, MAX_TRENDED)


def _linear_map(columns: Array, scales: Scales) -> FeatureMap:
    projection = np.zeros((columns.size + scales.trend_gain.size + 1, 0))
    return FeatureMap(columns, scales, projection, np.empty(0, np.int64), np.zeros((0, 0)))


def _returns(batch: Batch) -> tuple[Array, Array, Array]:
    """Each row's return as far as it is known, the discount of the rest, and its last row."""
    signals = batch.rewards.shape[1]
    chosen = np.unique(np.arange(_SIGNALS) * signals // _SIGNALS)
    returns, left = batch.rewards.take(chosen, axis=1), batch.discounts * ~batch.terminated
    lanes, last = batch.lanes.astype(np.int64), np.empty(len(batch), np.int64)
    look_ahead(lanes, batch.flags != 0, left, returns, last, np.full(lanes.max() + 1, -1))
    level = returns.mean(axis=0) / max(1 - left.mean(), 1 / len(batch))
    return returns - (1 - left[:, None]) * level, left, last  # As if the level were 0.


def _choose_columns(auto: Auto, numbers: Array, columns: Array, returns: Array) -> Array:
    """All the numeric columns or, past a limit, first those most correlated with the returns."""
    if columns.size <= (MAX_TRENDED if auto.history else MAX_LINEAR):
        return columns
    cells = numbers[:, columns]
    z = np.nan_to_num(scaling.standardised(scaling.fit_ranges(cells, np.empty(0), 0), cells))
    targets = returns / np.maximum(np.sqrt((returns**2).mean(axis=0)), 1e-300)
    strength = np.abs(matmul(targets.T, z)).max(axis=0)
    return np.asarray(columns[np.argsort(-strength, kind="stable")[:MAX_LINEAR]])


def _reward_weights(next_z: Array, rewards: Array) -> Array:
    """The regression of each reward on the state that it came with."""
    if not len(rewards):
        return np.zeros((0, 0))
    rows = scaling.complete_rows(next_z)
    terms = np.nan_to_num(np.hstack([np.ones((len(rewards), 1)), next_z])[rows])
    ridge = np.append(0.0, np.full(next_z.shape[1], 1e-9))
    products = matmul(terms.T, terms) / len(terms), matmul(terms.T, rewards[rows]) / len(terms)
    return np.ascontiguousarray(solve(products[0], ridge, products[1]).T)
