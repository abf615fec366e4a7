"""Choosing the non-linear features from the returns of the transitions kept so far.

Units are drawn at random, a few times over, each time reading more of the inputs that the last
fit was sensitive to. That follows "Mechanism for feature learning in neural networks and
backpropagation-free machine learning models" (Radhakrishnan et al., 2024). Gradient descent then
moves them, for as long as that helps on transitions that are held out.

Only the projection is kept. The weights that answer queries come from iLSTD.
"""

from typing import NamedTuple

import numpy as np

from ilstd_core.kernels.algebra import matmul, solve
from ilstd_core.kernels.arrays import zeros
from ilstd_core.kernels.state import Array
from ilstd_core.kernels.units import expand, scale_by_slopes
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
_BATCH, _RATE, _OUTPUT_RATE = 128, 0.04, 1e-3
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


class Layer(NamedTuple):
    """Features of some inputs, and what they were made from."""

    features: Array
    squashed: Array
    sums: Array


def apply(projection: Array, linear: int, inputs: Array, spare: int = 0) -> Layer:
    """A 1, the first `linear` inputs, the units, and then `spare` zeros."""
    rows, size = len(inputs), projection.shape[1]
    features = np.zeros((rows, 1 + linear + size + spare))
    layer = Layer(features, np.empty((rows, len(projection))), zeros((rows, size)))
    expand(projection, linear, inputs, layer.squashed, layer.sums, features)
    return layer


def fit_projection(examples: Examples, linear: int, readable: Array, seed: int) -> Array:
    """A projection for `apply`. `readable` says which inputs, by row, each unit may read."""
    random, inputs = np.random.default_rng(seed), examples.inputs
    relevance, sample = np.ones(len(readable)), _evenly(np.arange(len(inputs)), _SAMPLE)
    targets = examples.returns
    for _ in range(_DRAWS):
        projection = _draw(random, inputs, readable * relevance[:, None])
        layer = apply(projection, linear, inputs[sample])
        weights = _regress(layer.features, linear, targets[sample])
        relevance = _relevance(projection, layer, weights / _spread(targets), linear)
        rest = matmul(apply(projection, linear, examples.cut_inputs).features, weights)
        targets = examples.returns + examples.left[:, None] * rest[examples.cut]
    projection = _draw(random, inputs, readable * relevance[:, None])
    rates = np.vstack([readable * np.sqrt(relevance / relevance.max())[:, None], readable.any(0)])
    targets = (targets - targets.mean(axis=0)) / _spread(targets)
    return _descend(random, projection, _RATE * rates, linear, inputs, targets)


def _evenly(rows: Array, most: int) -> Array:
    return rows if rows.size <= most else rows[np.arange(most) * rows.size // most]


def _spread(targets: Array) -> Array:
    spread = targets.std(axis=0)
    return np.where(spread > 0, spread, np.inf)


def _draw(random: np.random.Generator, inputs: Array, odds: Array) -> Array:
    """Random units, each bending at one of the states. `odds` is by input and unit."""
    width, size = odds.shape
    chances, fan_in = odds / np.maximum(odds.sum(axis=0), 1e-300), random.choice(_FAN_INS, size)
    order = np.argsort(-chances / random.exponential(size=odds.shape), axis=0, kind="stable")
    chosen = (np.argsort(order, axis=0) < fan_in) & (chances > 0)
    shares = np.where(fan_in > 0, chosen / np.maximum(chosen.sum(axis=0), 1), chances)
    sharpness = _SMOOTHEST * (_SHARPEST / _SMOOTHEST) ** random.random(size)
    projection = np.zeros((width + 1, size))
    projection[:width] = random.normal(size=odds.shape) * np.sqrt(shares) * sharpness
    anchors = inputs[random.integers(0, len(inputs), size)]
    projection[width] = -(apply(projection[:, :0].copy(), 0, anchors).squashed.T * projection).sum(
        0
    )
    return projection


def _regress(features: Array, linear: int, targets: Array) -> Array:
    """Ridge regression with a free first weight."""
    rows, n = features.shape
    ridge = np.full(n, _RIDGE_PER_ROW + _RIDGE / rows)
    ridge[0] = 0.0
    ridge[1 : 1 + linear] *= _LINEAR_RIDGE
    return solve(matmul(features.T, features) / rows, ridge, matmul(features.T, targets) / rows)


def _relevance(projection: Array, layer: Layer, weights: Array, linear: int) -> Array:
    """Each input's share of the fit's mean squared gradient."""
    slopes, units = np.ones(layer.sums.shape), np.array(layer.features[:, 1 + linear :])
    scale_by_slopes(layer.sums, units, slopes)
    energy = np.zeros(len(projection) - 1)
    for signal in weights.T:
        gradients = matmul(slopes, (projection[:-1] * signal[1 + linear :]).T)
        gradients[:, :linear] += signal[1 : 1 + linear] / 2  # Half: linear terms need no units.
        energy += (gradients**2).mean(axis=0)
    return (1 - _EXPLORATION) * energy / max(energy.sum(), 1e-300) + _EXPLORATION / energy.size


def _descend(
    random: np.random.Generator,
    projection: Array,
    rates: Array,
    linear: int,
    inputs: Array,
    targets: Array,
) -> Array:
    """Train by Adam, and return the projection that did best on the held-out examples."""
    # Whole stretches are held out, since neighbouring examples share most of their returns.
    held_out = np.arange(len(inputs)) * 8 // len(inputs) % 4 == 3
    taught, tested = np.flatnonzero(~held_out), _evenly(np.flatnonzero(held_out), _SAMPLE // 2)
    sample = _evenly(taught, _SAMPLE)
    weights = _regress(apply(projection, linear, inputs[sample]).features, linear, targets[sample])

    def error() -> float:
        values = matmul(apply(projection, linear, inputs[tested]).features, weights)
        return float(((values - targets[tested]) ** 2).sum())

    best, least = projection.copy(), error()
    optimisers = _Adam(projection, rates), _Adam(weights, _OUTPUT_RATE)
    per_check = _EPOCHS * len(inputs) // (_BATCH * _CHECKS)
    for step in range(1, per_check * _CHECKS + 1):
        rows = taught[random.integers(0, taught.size, _BATCH)]
        layer = apply(projection, linear, inputs[rows])
        misses = matmul(layer.features, weights) - targets[rows]
        back = np.ascontiguousarray(matmul(misses, weights[1 + linear :].T))
        scale_by_slopes(layer.sums, np.array(layer.features[:, 1 + linear :]), back)
        gradients = matmul(layer.squashed.T, back), matmul(misses.T, layer.features).T
        for optimiser, gradient in zip(optimisers, gradients, strict=True):
            optimiser.step(gradient, step, min(1.0, 2.02 - 2 * step / (per_check * _CHECKS)))
        if step % per_check == 0 and (now := error()) < least:
            best, least = projection.copy(), now
        pause()
    return best


class _Adam:
    """Changes `values` in place ("Adam: A Method for Stochastic Optimization", 2015)."""

    def __init__(self, values: Array, rates: Array | float) -> None:
        self._values, self._rates = values, rates
        self._mean, self._square = np.zeros((2, *values.shape))

    def step(self, gradient: Array, number: int, share: float) -> None:
        self._mean += 0.1 * (gradient - self._mean)
        self._square += max(0.01, 1 / number) * (gradient * gradient - self._square)
        self._values -= share * self._rates * self._mean / (np.sqrt(self._square) + 1e-7)
