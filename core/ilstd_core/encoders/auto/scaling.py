"""Fitting how numeric columns are standardised, and how their missing cells are filled in."""

import numpy as np

from ilstd_core.kernels.algebra import matmul, solve
from ilstd_core.kernels.observing import ROUNDING, Scales
from ilstd_core.kernels.state import Array

# The range of a column grows outwards from these quantiles. A larger share leaves out more wild
# values, and takes more rounds to cover a heavy tail.
_TAIL, _ROUNDS = 0.01, 16
# Filling cells in from their row takes the square of the columns. Wider rows carry values over.
_MOST_RELATED = 64
# Of the regressions that fill cells in, as a share of each column's variance. Less follows exact
# relations more closely, and more keeps a guess near the last value.
_RIDGE = 1e-3
# A column that moves less, in standard units, explains nothing: its coefficients would be vast.
_STILL = 1e-6
_NONE = np.zeros((0, 0))


def unfitted(columns: int, rates: Array, trended: int) -> Scales:
    """Scales that the first rows set as they come."""
    centre, gain, low, high = np.zeros((4, columns))
    trend_gain = np.ones((rates.size, trended))
    return Scales(True, centre, gain, low, high - 1, _NONE, _NONE, rates, trend_gain)


def fit_ranges(cells: Array, rates: Array, trended: int) -> Scales:
    """Each column's mean, spread and range, leaving out values that lie far from all the others."""
    scales = unfitted(cells.shape[1], rates, trended)
    ordered, counts = np.sort(cells, axis=0), (~np.isnan(cells)).sum(axis=0)
    each, tail = np.arange(counts.size), np.ceil(_TAIL * counts).astype(int) * (counts > 4)
    low, high = ordered[tail, each], ordered[counts - 1 - tail, each]
    rare = high - low <= ROUNDING * np.abs(high)  # Such a column's few other values are its signal.
    low, high = np.where(rare, ordered[0], low), np.where(rare, ordered[counts - 1, each], high)
    for _ in range(_ROUNDS):
        usual = np.where((cells >= 2 * low - high) & (cells <= 2 * high - low), cells, np.nan)
        before, low, high = high - low, np.fmin.reduce(usual), np.fmax.reduce(usual)
        if not (high - low > before).any():
            break
    known = counts > 0
    centre = low[known] + np.nanmean((usual - low)[:, known], axis=0)
    spread = np.nanstd(usual[:, known] - centre, axis=0)
    gain = 1 / np.where(spread > np.maximum(ROUNDING * np.abs(centre), 1e-300), spread, np.inf)
    scales.centre[known], scales.gain[known] = centre, gain
    scales.low[known], scales.high[known] = ((edge[known] - centre) * gain for edge in (low, high))
    return scales


def standardised(scales: Scales, cells: Array) -> Array:
    """Cells in standard units, with NaN for those that are missing or far outside their range."""
    z, span = (cells - scales.centre) * scales.gain, scales.high - scales.low
    return np.where((z >= scales.low - span) & (z <= scales.high + span), z, np.nan)


def with_relations(scales: Scales, z: Array, next_z: Array) -> Scales:
    """`scales` with the regressions that fill cells in, from pairs of standardised rows."""
    columns = z.shape[1]
    if not 0 < columns <= _MOST_RELATED or len(z) <= 2 * columns:
        return scales
    return scales._replace(
        from_row=_regressions(z), from_change=_regressions(np.hstack([next_z - z, z]))[:columns]
    )


def complete_rows(z: Array) -> Array:
    """Which rows to regress on: those with no NaN or, if they are too few, all."""
    complete = ~np.isnan(z[:, ~np.isnan(z).all(axis=0)]).any(axis=1)
    enough = complete.sum() >= min(len(z) / 2, 10 * z.shape[1])
    return np.asarray(complete | (not enough))


def _regressions(z: Array) -> Array:
    """Each column's coefficients on the others, from the inverse of their correlations."""
    z = np.nan_to_num(z[complete_rows(z)])
    size = np.sqrt((z * z).mean(axis=0))
    size[size < _STILL] = 0.0
    unit = z / np.where(size > 0, size, 1.0)
    ridge = np.full(size.size, _RIDGE + size.size / len(z) ** 1.5)
    precision = solve(matmul(unit.T, unit) / len(z), ridge, np.eye(size.size))
    coefficients = np.eye(size.size) - precision / precision.diagonal()[:, None]
    return np.ascontiguousarray(coefficients * size[:, None] / np.where(size > 0, size, np.inf))
