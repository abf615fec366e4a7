"""A network that has learnt what the acting policy does, and what it earns."""

import numpy as np
from scipy.special import softmax

from ilstd.offline.coding import Scaler, Singles
from ilstd.offline.estimators.network import Network
from ilstd.offline.sample import Sample, Whole, in_chunks
from ilstd_core.data.features import Floats

_UNITS, _STEPS = 96, 1500
# Features are the principal components of the network's units. Those with under this share of the
# mean variance are left small, so that the ridge holds them back.
_FLOOR, _MOST_FEATURES, _ROWS_FOR_AXES = 1e-3, 192, 8192


class Imitation:
    """It stands in for the acting policy in back-tests, and its units are LSTDQ's features."""

    def __init__(self, sample: Sample, random: np.random.Generator) -> None:
        self._coding, self._scaler = sample.coding, sample.action_scaler
        self._discrete, inputs = isinstance(sample.space, int), self._coding.inputs(sample.states)
        signals = np.column_stack([sample.returns, sample.rewards])
        targets = np.hstack([sample.action_inputs(sample.actions), Scaler(signals)(signals)])

        def slope(outputs: Singles, rows: Whole) -> Singles:
            if self._discrete:
                outputs[:, :-2] = softmax(outputs[:, :-2], axis=1)
            return (outputs - targets[rows]).clip(-3, 3)

        self._network = Network(random, inputs.shape[1], _UNITS, targets.shape[1])
        self._network.fit_to_noisy(inputs, slope, np.ones(len(inputs)), _STEPS, slice(None))
        units = self._units(inputs[:: 1 + len(inputs) // _ROWS_FOR_AXES])
        self._centre = units.mean(axis=0)
        variances, axes = np.linalg.eigh(np.cov(units.T, ddof=0))
        axes /= np.sqrt(np.abs(variances) + _FLOOR * variances.mean() + 1e-12)
        self._axes = axes[:, ::-1][:, :_MOST_FEATURES].astype(np.float32)

    def __call__(self, cells: Floats) -> Floats:
        """The probability of each discrete action, or the mean continuous one."""
        outputs = self._network(self._coding.inputs(cells))[:, :-2].astype(np.float64)
        return softmax(outputs, axis=1) if self._discrete else self._scaler.restored(outputs)

    def features(self, cells: Floats) -> Singles:
        """A 1, then uncorrelated features of the state, the smoothest first."""
        features = (self._units(self._coding.inputs(cells)) - self._centre) @ self._axes
        return np.hstack([np.ones((len(cells), 1), np.float32), features])

    def scores(self, weights: Floats, cells: Floats) -> Floats:
        """The products of `weights` with as many of the first features."""
        used = slice(len(weights))
        return in_chunks(lambda rows: self.features(cells[rows])[:, used] @ weights, len(cells))

    def _units(self, inputs: Singles) -> Singles:
        return np.hstack([inputs, self._network.hidden(inputs)])
