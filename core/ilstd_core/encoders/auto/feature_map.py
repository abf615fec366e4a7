"""From cells to features, as fitted at one moment.

The features are a constant, the standardised columns and their trends, the non-linear units, one
indicator per label and, if every column holds labels, one indicator per combination of them.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ilstd_core.data.features import Rows, even_offsets
from ilstd_core.data.observations import MAX_LABELS, Observations
from ilstd_core.encoders.auto import training
from ilstd_core.encoders.auto.description import MAX_COMBINATIONS
from ilstd_core.encoders.base import Layout
from ilstd_core.kernels.observing import AVERAGES, Memory, Scales, inspect, observe
from ilstd_core.kernels.state import Array


@dataclass(frozen=True)
class FeatureMap:
    """Only `transitions` changes it, in its scales and combinations, and only if it adapts."""

    columns: Array
    """The numeric columns that are read."""
    scales: Scales
    projection: Array
    """See `kernels.units`."""
    label_inputs: Array
    """The labels that the units read, after the columns and their trends."""
    reward_weights: Array
    """By signal: the reward on arriving in a state, from the constant and the columns."""
    combines: bool = False
    combinations: dict[tuple[int, ...], int] = field(default_factory=dict)

    @property
    def linear(self) -> int:
        """How many columns and trends there are."""
        return int(self.columns.size + self.scales.trend_gain.size)

    @property
    def dense(self) -> int:
        """How many features there are before the indicators."""
        return 1 + self.linear + int(self.projection.shape[1])

    def layout(self) -> Layout:
        """What the learner may use of how the features are made."""
        nonlinear, historical = np.zeros((2, self.dense + MAX_LABELS + MAX_COMBINATIONS), np.bool_)
        units, trends = slice(1 + self.linear, self.dense), slice(self.columns.size, self.linear)
        nonlinear[units] = nonlinear[self.dense + MAX_LABELS :] = True
        historical[1:][trends], historical[units] = True, self.projection[trends].any(axis=0)
        return Layout(self.scales.rates.size > 0, nonlinear, historical, self.reward_weights)

    def copy(self, *, adapts: bool) -> Self:
        """A map that shares nothing that changes."""
        own = {
            name: getattr(self.scales, name).copy() for name in ("centre", "gain", "low", "high")
        }
        scales = self.scales._replace(adapts=adapts, **own)
        return replace(self, scales=scales, combinations=dict(self.combinations))

    def new_memory(self, lanes: int) -> Memory:
        """Lanes that remember nothing."""
        rows = np.zeros((lanes, AVERAGES + self.scales.rates.size, self.columns.size))
        return Memory(np.zeros(lanes, np.bool_), rows)

    def states(self, asked: Observations) -> Rows:
        """The features of states, each at the start of an episode unless it brings its history."""
        numbers, labels = split(asked)
        earlier = asked.history if self.scales.rates.size else None
        if earlier and earlier.size:
            numbers = np.vstack([split(earlier)[0], numbers])
        cells = numbers.take(self.columns, axis=1)
        inputs = np.zeros((len(cells), len(self.projection) - 1))
        lane, gaps = self.new_memory(1).rows[0], np.empty(self.columns.size, np.bool_)
        is_episode = len(cells) > asked.size
        inspect(self.scales, lane, is_episode, cells, inputs, gaps)
        inputs = self._with_labels(inputs[len(cells) - asked.size :], labels)
        return self._features(inputs, labels, self._combinations(labels, adds=False))

    def transitions(
        self, phi: Observations, next_phi: Observations, memory: Memory, lanes: Array, ends: Array
    ) -> tuple[Rows, Rows, int]:
        """The features of φ and of φ′, and how many of the rows had a wild cell."""
        inputs, labels, wild = self.inputs(phi, next_phi, memory, lanes, ends)
        in_order = labels.swapaxes(0, 1).reshape(2 * phi.size, labels.shape[2])
        joint = self._combinations(in_order, adds=self.scales.adapts)
        states, following = (self._features(inputs[k], labels[k], joint[k::2]) for k in (0, 1))
        return states, following, wild

    def inputs(
        self, phi: Observations, next_phi: Observations, memory: Memory, lanes: Array, ends: Array
    ) -> tuple[Array, Array, int]:
        """What the units read, and the labels, for φ then φ′; and the count of wild rows."""
        numbers, labels = (np.array(part) for part in zip(split(phi), split(next_phi), strict=True))
        inputs = np.zeros((2, phi.size, len(self.projection) - 1))
        cells, gaps = numbers.take(self.columns, axis=2), np.empty(self.columns.size, np.bool_)
        wild = observe(self.scales, memory, lanes.astype(np.int64), ends, cells, inputs, gaps)
        for side in (0, 1):
            self._with_labels(inputs[side], labels[side])
        return inputs, labels, wild

    def _with_labels(self, inputs: Array, labels: Array) -> Array:
        if self.label_inputs.size:
            inputs[:, self.linear :] = (labels[:, :, None] == self.label_inputs).any(axis=1)
        return inputs

    def _combinations(self, labels: Array, *, adds: bool) -> Array:
        """A column of each row's number among the combinations, or −1. Empty if there are none."""
        if not self.combines:
            return np.empty((len(labels), 0), np.int64)
        known, numbers = self.combinations, []
        for row in map(tuple, labels.tolist()):
            if adds and row not in known and len(known) < MAX_COMBINATIONS and min(row) >= 0:
                known[row] = len(known)
            numbers.append(known.get(row, -1))
        return np.array(numbers, np.int64).reshape(-1, 1)

    def _features(self, inputs: Array, labels: Array, joint: Array) -> Rows:
        dense, spare = self.dense, labels.shape[1] + joint.shape[1]
        values = training.apply(self.projection, self.linear, inputs, spare).features
        indices = np.empty(values.shape, np.uint32)
        indices[:, :dense] = np.arange(dense, dtype=np.uint32)
        if spare:
            numbers = np.hstack([labels, np.where(joint < 0, -1, MAX_LABELS + joint)])
            indices[:, dense:], values[:, dense:] = dense + np.maximum(numbers, 0), numbers >= 0
        return Rows(even_offsets(*values.shape), indices.ravel(), values.ravel())


def split(observations: Observations) -> tuple[Array, Array]:
    """The cells with NaN in place of labels, and the label columns with −1 for none."""
    cells, columns = observations.cells, observations.label_columns
    if not columns:
        return cells, np.empty((len(cells), 0), np.int64)
    numbers = cells.copy()
    numbers[:, columns] = np.nan
    return numbers, np.nan_to_num(cells[:, columns], nan=-1).astype(np.int64)
