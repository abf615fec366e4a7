"""Which rhythms of the day and of the week a session's returns have.

A clock that explains nothing gives no feature, so it leaves the session just as it was without.
"""

import numpy as np

from ilstd_core.kernels.state import Array

_DAY = 86_400.0
# Each rhythm's period and its harmonics. More follow sharper peaks, and take longer to learn.
_RHYTHMS = (_DAY / np.arange(1, 5), 7 * _DAY / np.arange(1, 3))
MOST_PERIODS = sum(map(len, _RHYTHMS))
# A rhythm is tested once the rows span this many of its periods, on so many stretches of them.
_CYCLES, _STRETCHES = 2, 16
# Its mean gain must be this many standard errors. Less takes up accidents, and more is slow to see.
_SIGNIFICANT = 1.5
# One that can never be tested is taken on trust if the horizon is over this share of its period.
_LEAST_HORIZON = 0.005
# Rows count for less past this many times the median residual, which is found in so many rounds.
# More lets a jump hide a rhythm, and less overlooks one of brief peaks.
_OUTLYING, _ROUNDS = 6.0, 4
_RIDGE = 1e-7


def periods(
    times: Array, inputs: Array, returns: Array, horizon: float, *, is_last: bool
) -> tuple[Array, Array]:
    """The periods whose waves predict the `returns` better than the `inputs` alone do.

    If this fit `is_last`, the second result has those that its rows are too brief to test, but
    that may matter over a `horizon` of so many rows.
    """
    known = times[~np.isnan(times)]
    span = np.ptp(known) if known.size >= 2 * _STRETCHES else 0.0
    terms, found, untested = np.hstack([np.ones((len(times), 1)), inputs]), np.empty(0), np.empty(0)
    weights = _robust_weights(terms, returns) if span >= _CYCLES * _DAY else np.ones(1)
    for rhythm in _RHYTHMS:
        if span >= _CYCLES * rhythm[0]:
            more = np.hstack([terms, waves(times, rhythm)])
            before, after = (_errors(weights * x, weights * returns) for x in (terms, more))
            gains = (before - after) / (before + after + 1e-300)  # Lest one stretch outweigh all.
            if (gains.mean(axis=0) * np.sqrt(_STRETCHES) > _SIGNIFICANT * gains.std(axis=0)).any():
                terms, found = more, np.append(found, rhythm)
        elif is_last and span * horizon > _LEAST_HORIZON * rhythm[0] * len(times):
            untested = np.append(untested, rhythm)
    return found, untested


def waves(times: Array, periods: Array) -> Array:
    """As `kernels.encoding` makes them, on a new last axis."""
    angles = 2 * np.pi * (times[..., None] % periods) / periods
    both = np.nan_to_num(np.stack([np.sin(angles), np.cos(angles)], axis=-1))
    return np.asarray(np.sqrt(2) * both.reshape(*times.shape, 2 * periods.size))


def _robust_weights(terms: Array, returns: Array) -> Array:
    """A column of factors for the rows, by iteratively reweighted least squares (Cauchy's loss)."""
    weights, ridge = np.ones((len(terms), 1)), _RIDGE * len(terms) * np.eye(terms.shape[1])
    for _ in range(_ROUNDS):
        x = weights * terms
        fit = np.linalg.solve(x.T @ x + ridge, x.T @ (weights * returns))
        misses = np.abs(terms @ fit - returns)
        usual = _OUTLYING * np.median(misses, axis=0) + 1e-100
        weights = 1 / np.hypot(1, (misses / usual).max(axis=1, keepdims=True))
    return weights


def _errors(terms: Array, returns: Array) -> Array:
    """By stretch and signal, the squared error of a regression on all the other stretches."""
    parts = [np.array_split(each, _STRETCHES) for each in (terms, returns)]
    ridge = _RIDGE * len(terms) * np.eye(terms.shape[1])
    products, moments = terms.T @ terms + ridge, terms.T @ returns
    errors = []
    for x, y in zip(*parts, strict=True):
        weights = np.linalg.solve(products - x.T @ x, moments - x.T @ y)
        errors.append(((x @ weights - y) ** 2).sum(axis=0))
    return np.array(errors)
