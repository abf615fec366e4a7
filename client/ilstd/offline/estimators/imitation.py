"""A network that has learnt what the acting policy does, and what it earns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ilstd.offline.coding import Singles, centre_and_scale
from ilstd.offline.estimators.network import Neighbours, Network
from ilstd.offline.sample import Sample, Whole
from ilstd_core.data.features import Floats

_UNITS, _STEPS = 96, 1500
# Features are the principal components of the network's units. Those with under this share of the
# mean variance are left small, so that the ridge holds them back.
_FLOOR, _MOST_FEATURES, _ROWS_FOR_AXES = 1e-3, 192, 8192


class Imitation:
    """It stands in for the acting policy in back-tests, and its units are LSTDQ's features."""

    def __init__(self, sample: Sample, random: np.random.Generator) -> None:
        self._discrete = isinstance(sample.space, int)
        self._scales, inputs = sample.action_scales, sample.inputs[sample.now]
        signals = np.column_stack([sample.returns, sample.rewards])
        centre, scale = centre_and_scale(signals)
        actions = sample.action_inputs(sample.actions)
        targets = np.hstack([actions, (signals - centre) / scale], dtype=np.float32)

        def slope(outputs: Singles, rows: Whole) -> Singles:
            if self._discrete:
                outputs[:, :-2] = softmax(outputs[:, :-2])
            return (outputs - targets[rows]).clip(-3, 3)

        self._network = Network(random, inputs.shape[1], _UNITS, targets.shape[1])
        self._network.fit(inputs, slope, np.ones(len(inputs)), _STEPS)
        units = self._units(inputs[:: 1 + len(inputs) // _ROWS_FOR_AXES])
        self._centre = units.mean(axis=0)
        variances, axes = np.linalg.eigh(np.cov(units.T, ddof=0))
        axes /= np.sqrt(np.abs(variances) + _FLOOR * variances.mean() + 1e-12)
        self._axes = axes[:, ::-1][:, :_MOST_FEATURES].astype(np.float32)

    def __call__(self, inputs: Singles) -> Floats:
        """The probability of each discrete action, or the mean continuous one."""
        outputs = self._network(inputs)[:, :-2].astype(np.float64)
        return softmax(outputs) if self._discrete else self._scales[0] + self._scales[1] * outputs

    def features(self, inputs: Singles) -> Singles:
        """A 1, then uncorrelated features of the state, the smoothest first."""
        features = (self._units(inputs) - self._centre) @ self._axes
        return np.hstack([np.ones((len(inputs), 1), np.float32), features])

    def _units(self, inputs: Singles) -> Singles:
        return np.hstack([inputs, self._network.hidden(inputs)])


class Scatter:
    """How the continuous actions of nearby logged states departed from the imitation's."""

    def __init__(self, sample: Sample, imitation: Imitation, random: np.random.Generator) -> None:
        inputs, self._imitation = sample.inputs[sample.now], imitation
        self._residuals = sample.actions - imitation(inputs)
        self._range = sample.actions.min(axis=0), sample.actions.max(axis=0)
        self._neighbours = Neighbours(inputs, random)

    def __call__(self, inputs: Singles, random: np.random.Generator) -> Floats:
        """A draw of the acting policy's action."""
        nearby = self._neighbours.of(inputs, random)
        chosen = nearby[np.arange(len(nearby)), random.integers(0, nearby.shape[1], len(nearby))]
        return np.asarray((self._imitation(inputs) + self._residuals[chosen]).clip(*self._range))


def softmax(scores: NDArray[Any]) -> NDArray[Any]:
    """Rows of probabilities in proportion to exp(scores)."""
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))
