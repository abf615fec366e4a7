"""A small neural network in NumPy, and the logged steps nearest to a point."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.spatial import KDTree

from ilstd.offline.coding import Singles
from ilstd.offline.sample import Whole, in_chunks
from ilstd_core.data.features import Floats
from ilstd_core.encoders.adam import Adam

Slope = Callable[[Singles, Whole], Singles]
"""A loss's gradient, given the outputs and their rows."""

_BATCH, _RATE = 128, 6e-3
# A small log is passed over at most this often, or the network would learn its noise; but any
# fit takes this many steps.
_EPOCHS, _LEAST_STEPS = 24, 300
# So many rows are held out at most, and judged from this step on. A fit has learnt noise if their
# error ends this many times its least. A lower factor would cut sound fits short by chance.
_MOST_HELD, _FIRST_LOOK, _OVERFIT = 512, 8, 1.1
# Neighbours are sought along this many principal axes, and may be this much further than the
# nearest. A k-d tree is slow with more axes or less slack.
_AXES, _SLACK = 12, 5.0
# More neighbours show more of the noise, and fewer show it more locally.
_NEIGHBOURS = 8


class Network:
    """Two hidden layers of the units x(1 + tanh x), beside a linear path."""

    def __init__(self, random: np.random.Generator, inputs: int, units: int, outputs: int) -> None:
        self._random = random
        self._shapes = [(inputs, units), (units, units), (units, outputs), (inputs, outputs)]
        self._shapes += [(1, units), (1, units), (1, outputs)]
        spreads = 0.7 / inputs**0.5, 0.6 / units**0.5, 0.02 / units**0.5, 0, 0.5, 0.2, 0
        parts = [
            random.normal(0, s, a * b) for s, (a, b) in zip(spreads, self._shapes, strict=True)
        ]
        self._flat = np.concatenate(parts, dtype=np.float32)
        self._weights = self._views(self._flat)

    def __call__(self, inputs: Singles) -> Singles:
        """The outputs."""
        return in_chunks(lambda rows: self._forward(inputs[rows])[-1], len(inputs))

    def hidden(self, inputs: Singles) -> Singles:
        """The units of both layers."""
        return np.hstack(self._forward(inputs)[:2])

    def fit(self, inputs: Singles, slope: Slope, odds: Floats, steps: int) -> None:
        """Descend a loss, on rows that are drawn in proportion to `odds`."""
        for _ in self._descent(inputs, slope, odds, steps):
            pass

    def fit_to_noisy(
        self, inputs: Singles, slope: Slope, odds: Floats, steps: int, judged: slice
    ) -> None:
        """The same, and again with fewer steps if the `judged` outputs have learnt noise."""
        held = self._random.permutation(len(inputs))[: min(len(inputs) // 10, _MOST_HELD)]
        start, others, errors = self._flat.copy(), odds.copy(), {}
        others[held] = 0
        for step in self._descent(inputs, slope, others, steps):
            if held.size:
                errors[step] = float(np.mean(slope(self(inputs[held]), held)[:, judged] ** 2))
        if errors and errors[step] > _OVERFIT * min(errors.values()):
            self._flat[:] = start
            self.fit(inputs, slope, odds, min(errors, key=errors.__getitem__))

    def _descent(self, inputs: Singles, slope: Slope, odds: Floats, steps: int) -> Iterator[int]:
        """Yields the count of steps whenever that has doubled, and at the end."""
        steps = min(steps, max(_EPOCHS * len(inputs) // _BATCH, _LEAST_STEPS))
        gradient, adam = np.empty_like(self._flat), Adam(self._flat, _RATE)
        parts, (_, middle, last, *_) = self._views(gradient), self._weights
        ones = np.ones((1, _BATCH), np.float32)
        drawn = self._random.choice(len(inputs), (steps, _BATCH), p=odds / odds.sum())
        for step, rows in enumerate(drawn):
            first, second, gate_1, gate_2, outputs = self._forward(x := inputs[rows])
            at_outputs = slope(outputs, rows)
            at_second = (at_outputs @ last.T) * (gate_2 + second * (2 - gate_2))
            at_first = (at_second @ middle.T) * (gate_1 + first * (2 - gate_1))
            sources = x.T, first.T, second.T, x.T, ones, ones, ones
            slopes = at_first, at_second, at_outputs, at_outputs, at_first, at_second, at_outputs
            for part, source, each in zip(parts, sources, slopes, strict=True):
                np.matmul(source, each, out=part)
            adam.step(gradient, min(1.0, 1.5 * (1 - step / steps)))
            if step + 1 == steps or (step >= _FIRST_LOOK and step.bit_count() == 1):
                yield step + 1

    def _forward(self, inputs: Singles) -> tuple[Singles, ...]:
        entry, middle, last, linear, *biases = self._weights
        first = inputs @ entry + biases[0]
        first *= (gate_1 := 1 + np.tanh(first))
        second = first @ middle + biases[1]
        second *= (gate_2 := 1 + np.tanh(second))
        return first, second, gate_1, gate_2, second @ last + inputs @ linear + biases[2]

    def _views(self, flat: Singles) -> list[Singles]:
        parts = np.split(flat, np.cumsum([a * b for a, b in self._shapes])[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self._shapes, strict=True)]


class Neighbours:
    """Finds points that lie near others."""

    def __init__(self, points: Singles, random: np.random.Generator) -> None:
        centred = points - points.mean(axis=0)
        self._axes = np.linalg.eigh(centred.T @ centred)[1][:, -_AXES:]
        self._tree = KDTree(self._placed(points, random), balanced_tree=False)

    def of(self, points: Singles, random: np.random.Generator) -> Whole:
        """A row of neighbours for each point."""
        ranks = np.arange(min(_NEIGHBOURS, self._tree.n)) + 1
        return np.asarray(self._tree.query(self._placed(points, random), ranks, eps=_SLACK)[1])

    def _placed(self, points: Singles, random: np.random.Generator) -> Floats:
        placed = points @ self._axes
        return np.asarray(placed + 1e-3 * random.standard_normal(placed.shape))  # It breaks ties.


def drawn(odds: Floats | Singles, random: np.random.Generator) -> Whole:
    """One column for each row, in proportion to its `odds`."""
    sums = odds.cumsum(axis=1)
    return np.asarray((sums[:, :-1] <= random.random((len(sums), 1)) * sums[:, -1:]).sum(axis=1))
