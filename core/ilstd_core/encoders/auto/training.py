"""Choosing the non-linear features from the returns of the transitions that were kept.

Units are drawn at random, a few times over, each time reading more of the inputs that the last
fit was sensitive to. That follows "Mechanism for feature learning in neural networks and
backpropagation-free machine learning models" (Radhakrishnan et al., 2024). Gradient descent then
moves them, for as long as that helps on transitions that are held out.

Only the projection is kept, so single precision will do. The weights that answer queries come from
iLSTD. `kernels.encoding` has the equations.
"""

from typing import NamedTuple

import numpy as np

from ilstd_core.encoders.adam import Adam
from ilstd_core.kernels.state import Array
from ilstd_core.pausing import pause

# Each of these three buys accuracy with the time that a fit takes.
_DRAWS, _SAMPLE, _EPOCHS = 2, 2048, 4
# A unit reads this many inputs, or all of them for 0. Few suit sums of simple effects.
_FAN_INS = (1, 2, 3, 4, 0)
# The size of a unit's projection lies between these. Small ones generalise, large ones resolve.
_SMOOTHEST, _SHARPEST = 0.4, 2.5
# The share of relevance that is spread evenly, so that an input that was missed can be found.
_EXPLORATION = 0.15
# The ridge of the trial fits, per row and in all. It is weaker on the linear terms.
_RIDGE_PER_ROW, _RIDGE, _LINEAR_RIDGE = 0.01, 30.0, 0.1
# Adam's batch, and its rates for the projection and the output weights.
_BATCH, _RATE, _OUTPUT_RATE = 128, 0.06, 1e-3
_CHECKS = 8


class Examples(NamedTuple):
    """States, and their returns as far as those are known."""

    inputs: Array
    returns: Array
    """One column per signal, with the rewards shifted so that the mean value is about 0."""
    left: Array
    """The discount of the value that stands in for the rest of each return."""
    cut_inputs: Array
    """The states at which returns are cut."""
    cut: Array
    """Each example's row of `cut_inputs`."""


class _States(NamedTuple):
    """Inputs as the linear terms and the units read them, one state per column."""

    terms: Array
    squashed: Array

    @classmethod
    def of(cls, inputs: Array, linear: int) -> "_States":
        x, ones = inputs.astype(np.float32), np.ones((len(inputs), 1), np.float32)
        squashed = np.hstack([x / np.sqrt(np.sqrt(1 + x * x / 4)), ones])
        return cls(np.hstack([ones, x[:, :linear]]).T, squashed.T)

    def pick(self, rows: Array) -> "_States":
        return _States(self.terms[:, rows], self.squashed[:, rows])


def fit_projection(examples: Examples, linear: int, readable: Array, seed: int) -> Array:
    """A projection, by input and unit. `readable` says which inputs each unit may read."""
    random, states = np.random.default_rng(seed), _States.of(examples.inputs, linear)
    relevance, rows = np.ones(len(readable)), _evenly(np.arange(len(examples.inputs)), _SAMPLE)
    sample, cuts = states.pick(rows), _States.of(examples.cut_inputs, linear)
    returns = examples.returns / np.maximum(np.abs(examples.returns).max(axis=0), 1e-300)
    targets = returns
    for _ in range(_DRAWS):
        projection = _draw(random, states, readable * relevance[:, None])
        features, slopes = _apply(projection, sample)
        weights = _regress(features, linear, targets[rows])
        relevance = _relevance(projection, slopes, weights / _spread(targets), linear)
        rest = _apply(projection, cuts)[0].T @ weights
        targets = returns + examples.left[:, None] * rest[examples.cut]
    projection = _draw(random, states, readable * relevance[:, None])
    rates = np.vstack([readable * np.sqrt(relevance / relevance.max())[:, None], readable.any(0)])
    targets = ((targets - targets.mean(axis=0)) / _spread(targets)).astype(np.float32)
    found = _descend(random, projection, _RATE * rates.T, states, targets)
    return np.ascontiguousarray(found.T, np.float64)


def _held_out(rows: int) -> Array:
    """A quarter of the rows, in whole stretches, as neighbours share most of their returns."""
    return np.asarray(np.arange(rows) * 8 // rows % 4 == 3)


def _evenly(rows: Array, most: int) -> Array:
    return rows if rows.size <= most else rows[np.arange(most) * rows.size // most]


def _spread(targets: Array) -> Array:
    spread = targets.std(axis=0)
    return np.where(spread > 0, spread, np.inf)


def _apply(projection: Array, states: _States) -> tuple[Array, Array]:
    """The features and the slopes of the units, one state per column. `projection` is by unit."""
    p, linear = projection @ states.squashed, len(states.terms)
    features = np.empty((linear + len(p), p.shape[1]), np.float32)
    features[:linear], units = states.terms, features[linear:]
    np.abs(p[::2], out=units[::2])
    np.sign(p[::2], out=p[::2])
    inverse = 1 / np.sqrt(1 + p[1::2] * p[1::2])
    np.multiply(p[1::2], inverse, out=units[1::2])
    np.multiply(inverse * inverse, inverse, out=p[1::2])
    return features, p


def _draw(random: np.random.Generator, states: _States, odds: Array) -> Array:
    """Random units, each bending at one of the states. `odds` is by input and unit."""
    width, size = odds.shape
    chances, fan_in = odds / np.maximum(odds.sum(axis=0), 1e-300), random.choice(_FAN_INS, size)
    order = np.argsort(-chances / random.exponential(size=odds.shape), axis=0, kind="stable")
    chosen = (np.argsort(order, axis=0) < fan_in) & (chances > 0)
    shares = np.where(fan_in > 0, chosen / np.maximum(chosen.sum(axis=0), 1), chances)
    sharpness = _SMOOTHEST * (_SHARPEST / _SMOOTHEST) ** random.random(size)
    weights = random.normal(size=odds.shape) * np.sqrt(shares) * sharpness
    anchors = states.squashed[:width, random.integers(0, states.squashed.shape[1], size)]
    return np.ascontiguousarray(np.vstack([weights, -(anchors * weights).sum(0)]).T, np.float32)


def _regress(features: Array, linear: int, targets: Array) -> Array:
    """Ridge regression with a free first weight."""
    n, rows = features.shape
    ridge = np.full(n, _RIDGE_PER_ROW * rows + _RIDGE)
    ridge[0] = 0.0
    ridge[1 : 1 + linear] *= _LINEAR_RIDGE
    products = features @ features.T + np.diag(ridge)
    return np.linalg.solve(products, features @ targets.astype(np.float32)).astype(np.float32)


def _relevance(projection: Array, slopes: Array, weights: Array, linear: int) -> Array:
    """Each input's share of the fit's mean squared gradient."""
    energy = np.zeros(projection.shape[1] - 1)
    for signal in weights.T.astype(np.float32):
        gradients = (projection[:, :-1].T * signal[1 + linear :]) @ slopes
        gradients[:linear] += signal[1 : 1 + linear, None] / 2  # Half: linear terms need no units.
        energy += (gradients**2).mean(axis=1)
    return (1 - _EXPLORATION) * energy / max(energy.sum(), 1e-300) + _EXPLORATION / energy.size


def _descend(
    random: np.random.Generator, projection: Array, rates: Array, states: _States, targets: Array
) -> Array:
    """Train by Adam, and return the projection that did best on the held-out examples."""
    linear, is_tested = len(states.terms) - 1, _held_out(len(targets))
    taught, tested = np.flatnonzero(~is_tested), _evenly(np.flatnonzero(is_tested), _SAMPLE // 2)
    sample, test = _evenly(taught, _SAMPLE), states.pick(tested)
    weights = _regress(_apply(projection, states.pick(sample))[0], linear, targets[sample])

    def error() -> float:
        return float(((_apply(projection, test)[0].T @ weights - targets[tested]) ** 2).sum())

    best, least = projection.copy(), error()
    inner, outer = Adam(projection, np.ascontiguousarray(rates)), Adam(weights, _OUTPUT_RATE)
    per_check = _EPOCHS * len(targets) // (_BATCH * _CHECKS)
    for step in range(1, per_check * _CHECKS + 1):
        rows = taught[random.integers(0, taught.size, _BATCH)]
        batch, share = states.pick(rows), min(1.0, 2.02 - 2 * step / (per_check * _CHECKS))
        features, slopes = _apply(projection, batch)
        misses = features.T @ weights - targets[rows]
        slopes *= np.dot(weights[1 + linear :], misses.T)
        inner.step(slopes @ batch.squashed.T, share)
        outer.step(features @ misses, share)
        if step % per_check == 0 and (now := error()) < least:
            best, least = projection.copy(), now
        pause()
    return best
