"""Finding how rewards come of the readings, which gives "same as now". See `kernels.bounds`."""

import numpy as np

from ilstd_core.data.batch import Batch
from ilstd_core.encoders.auto import scaling
from ilstd_core.kernels.bounds import MISFIT, PRECISION, Bounds
from ilstd_core.kernels.observing import Scales
from ilstd_core.kernels.state import Array

# A column is looked for on at most so many rows, for time. `kernels.bounds` checks every row.
_ROWS = 256
# The rewards of steps that differ from the usual one by more than this share may mix two readings.
_SAME_STEP = 0.1


def new_bounds(signals: int) -> Bounds:
    """Bounds of signals that have had no reward, and follow no column."""
    extremes, lagging = np.full((signals, 2), -np.inf), np.zeros((signals, 2))
    return Bounds._make((np.full(signals, -1), *np.zeros((6, signals)), extremes, lagging))


def followed(batch: Batch, readings: Array) -> Bounds:
    """New bounds, with the column that each signal follows. `readings` are of φ and of φ′."""
    bounds, shares = new_bounds(batch.rewards.shape[1]), 1 - batch.discounts
    usual = np.sort(shares)[len(batch) // 2]
    rows = np.flatnonzero(~batch.terminated & (np.abs(shares - usual) < _SAME_STEP * usual))
    if not (rows.size and readings.size) or (batch.ratios != 1).any():
        return bounds
    spaced = np.arange(0, rows.size, -(-rows.size // _ROWS))
    for k, level in enumerate(batch.rewards[rows].T / shares[rows]):
        # The extremes tell columns apart that are equal nearly all the time.
        chosen = np.union1d(spaced, [level.argmin(), level.argmax()])
        bounds.slope[k] = rows.size > 1 and np.ptp(level) <= PRECISION * abs(level[0])
        for side in readings[:, rows[chosen]]:
            if line := _exact_line(side, level[chosen]):
                bounds.column[k], bounds.slope[k], bounds.offset[k] = line
    return bounds


def reward_weights(
    batch: Batch, next_z: Array, scales: Scales, bounds: Bounds, gamma: float
) -> Array:
    """By signal, the reward at `gamma` on arriving in a state, from a 1 and its columns."""
    rows = np.flatnonzero(~batch.terminated & (batch.discounts < 1))
    if not rows.size:
        return np.zeros((0, 0))
    rows = rows[scaling.complete_rows(next_z[rows])]
    terms = np.nan_to_num(np.hstack([np.ones((rows.size, 1)), next_z[rows]]))
    terms *= (1 - batch.discounts[rows, None]) / (1 - batch.discounts[rows]).mean()
    rewards = batch.rewards[rows] / (1 - batch.discounts[rows]).mean()
    products = terms.T @ terms + 1e-9 * rows.size * np.diag(np.arange(terms.shape[1]) > 0)
    weights = np.ascontiguousarray(np.linalg.solve(products, terms.T @ rewards).T)
    for k in np.flatnonzero(bounds.column >= 0):
        c, slope = bounds.column[k], bounds.slope[k]
        weights[k], weights[k, 0] = 0.0, bounds.offset[k] + slope * scales.centre[c]
        weights[k, 1 + c] = slope / scales.gain[c] if scales.gain[c] else 0.0
    return np.asarray((1 - gamma) * weights)


def _exact_line(readings: Array, level: Array) -> tuple[int, float, float] | None:
    """The column, slope and offset that give the level wherever there is a reading."""
    levels = np.where(np.isnan(readings), np.nan, level[:, None])
    counts = (~np.isnan(readings)).sum(axis=0)
    slopes, offsets, spread = np.ones(counts.size), np.zeros(counts.size), np.zeros(counts.size)
    for fitted in (False, True):  # The reading itself needs no spread to be told.
        misses = np.abs(levels - offsets - slopes * readings) - PRECISION * np.abs(levels)
        fits = ~(misses > MISFIT * spread).any(axis=0) & (counts > 2 * fitted) & (slopes != 0)
        for c in np.flatnonzero(fits):
            return int(c), slopes[c], offsets[c]
        means = np.nansum([readings, levels], axis=1) / np.maximum(counts, 1)
        x, y = np.nan_to_num([readings, levels] - means[:, None])
        spread = np.sqrt((y * y).sum(axis=0) / np.maximum(counts, 1))
        moves = (spread > PRECISION * np.abs(means[1])) & ((x * x).sum(axis=0) > 0)
        slopes = (x * y).sum(axis=0) / np.where(moves, (x * x).sum(axis=0), np.inf)
        offsets = means[1] - slopes * means[0]
    return None
