"""Fitting how numeric columns are standardised, and how their missing cells are filled in."""

import numpy as np

from ilstd_core.kernels.observing import FOLLOWED, JUMP, NEVER, ROUNDING, Scales
from ilstd_core.kernels.state import Array

# The range of a column grows outwards from these quantiles. A larger share leaves out more
# outliers, and takes more rounds to cover a heavy tail.
_TAIL, _ROUNDS = 0.01, 16
# Filling cells in from their row takes the square of the columns. Wider rows carry values over.
_MOST_RELATED = 64
# Of the regressions that fill cells in, as a share of each column's variance. Less follows exact
# relations more closely, and more keeps a guess near the last value.
_RIDGE = 1e-3
# A column that moves less, in standard units, explains nothing: its coefficients would be vast.
_STILL = 1e-6
# A ramp's squared steps add up to 12/rows, and a random walk's to about 6. Under this a column is
# drifting. More guards against spurious regressions, and leaves out slow causes.
_LEAST_MOVEMENT = 0.1


def unfitted(columns: int, rates: Array, trended: int) -> Scales:
    """Scales that the first rows set as they come."""
    centre, gain, low, outliers, spikes = np.zeros((5, columns))
    patience, largest_step = np.full((2, columns), NEVER)
    rest = patience, np.zeros((0, 0)), np.zeros((0, 0)), rates, np.ones((rates.size, trended))
    return Scales(True, centre, gain, low, low - 1, largest_step, outliers, spikes, *rest)


def fit_ranges(cells: Array, rates: Array, trended: int) -> Scales:
    """Each column's mean, spread and range, without its outliers."""
    scales, (low, high) = unfitted(cells.shape[1], rates, trended), _usual_range(cells)
    known = ~np.isnan(low)
    usual = np.where((cells >= low) & (cells <= high), cells - low, np.nan)[:, known]
    centre, spread = low[known] + np.nanmean(usual, axis=0), np.nanstd(usual, axis=0)
    gain = 1 / np.where(spread > np.maximum(ROUNDING * np.abs(centre), 1e-300), spread, np.inf)
    scales.centre[known], scales.gain[known] = centre, gain
    scales.low[known], scales.high[known] = ((edge[known] - centre) * gain for edge in (low, high))
    return scales


def standardised(scales: Scales, cells: Array) -> Array:
    """Cells in standard units, with NaN for those that are missing or outliers."""
    z, span = (cells - scales.centre) * scales.gain, scales.high - scales.low
    return np.where((z >= scales.low - span) & (z <= scales.high + span), z, np.nan)


def with_relations(scales: Scales, z: Array, next_z: Array) -> Scales:
    """`scales` with what pairs of standardised rows tell: the jumps, and how to fill cells in."""
    columns, steps = z.shape[1], next_z - z
    if len(z) <= 2 * columns or not columns:
        return scales
    high = _usual_range(np.vstack([steps, -steps]))[1]
    scales = scales._replace(largest_step=np.where(high > 0, JUMP * high, NEVER))
    if columns > _MOST_RELATED:
        return scales
    steps[np.abs(steps) > scales.largest_step] = np.nan  # One jump would outweigh all other steps.
    from_change = _regressions(np.hstack([steps, z]))[:columns]
    return scales._replace(from_row=_regressions(z), from_change=from_change)


def follow(scales: Scales, z: Array, columns: Array) -> None:
    """Mark the columns that signals follow, and whether most of their jumps came straight back."""
    (now, after), largest = z[:, :, columns], scales.largest_step[columns]
    jumps = np.abs(after - now) > largest
    spikes = jumps[:-1] & (after[:-1] == now[1:]) & (np.abs(after[1:] - now[:-1]) <= largest)
    scales.patience[columns] = FOLLOWED
    scales.spikes[columns] = 3 * spikes.sum(axis=0) > jumps.sum(axis=0)  # A spike is two jumps.


def drifting(z: Array) -> Array:
    """The columns that have crossed their range in many small steps, and hardly turned back."""
    movement = np.nansum(np.diff(z, axis=0) ** 2, axis=0)
    return np.flatnonzero((movement > 0) & (movement < _LEAST_MOVEMENT))


def complete_rows(z: Array) -> Array:
    """Which rows to regress on: those with no NaN or, if they are too few, all."""
    complete = ~np.isnan(z[:, ~np.isnan(z).all(axis=0)]).any(axis=1)
    enough = complete.sum() >= min(len(z) / 2, 10 * z.shape[1])
    return np.asarray(complete | (not enough))


def _usual_range(cells: Array) -> tuple[Array, Array]:
    """Each column's least and greatest value, but for those that lie far from all the others."""
    ordered, counts = np.sort(np.ascontiguousarray(cells.T)), (~np.isnan(cells)).sum(axis=0)
    each, tail = np.arange(counts.size), np.ceil(_TAIL * counts).astype(int) * (counts > 3)
    low, high = ordered[each, tail], ordered[each, counts - 1 - tail]
    rare = high - low <= ROUNDING * np.abs(high)  # Such a column's few other values are its signal.
    low, high = np.where(rare, ordered[:, 0], low), np.where(rare, ordered[each, counts - 1], high)
    for _ in range(_ROUNDS):
        near = (ordered >= (2 * low - high)[:, None]) & (ordered <= (2 * high - low)[:, None])
        first, before = near.argmax(axis=1), high - low
        low, high = ordered[each, first], ordered[each, first + near.sum(axis=1) - 1]
        if not (high - low > before).any():
            break
    return low, high


def _regressions(z: Array) -> Array:
    """Each column's coefficients on the others, from the inverse of their correlations."""
    z = np.nan_to_num(z[complete_rows(z)])
    size = np.sqrt((z * z).mean(axis=0))
    size[size < _STILL] = 0.0
    unit = z / np.where(size > 0, size, np.inf)
    ridge = (_RIDGE + size.size / len(z) ** 1.5) * np.eye(size.size)
    precision = np.linalg.inv(unit.T @ unit / len(z) + ridge)
    coefficients = np.eye(size.size) - precision / precision.diagonal()[:, None]
    return np.ascontiguousarray(coefficients * size[:, None] / np.where(size > 0, size, np.inf))
