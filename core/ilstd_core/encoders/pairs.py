"""The features of Q(s, a), on top of any encoder's features of s.

The state's features come first, and all actions share them. Copies of them follow: one times the
probability of each discrete action, or one times each dimension of a continuous action and one
times each dimension's square. Last come the products of different dimensions.

On raw observations, each refit also gives indicators to whole numbers that may be labels, and lets
Q bend in a continuous action: see `pair_terms`.
"""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ilstd_core.data.actions import KNOTS, Choices, Continuous, certain, feature_count, states_of
from ilstd_core.data.batch import Batch
from ilstd_core.data.features import Floats, Indices, Rows
from ilstd_core.data.observations import MAX_LABELS, Observations
from ilstd_core.data.schema import Schema
from ilstd_core.encoders import pair_terms
from ilstd_core.encoders.auto.options import MAX_COMBINATIONS
from ilstd_core.encoders.base import Coder, Encoder, Extent, Layout, Piece
from ilstd_core.kernels.arrays import checked_copy, read_only_rows
from ilstd_core.kernels.pairing import pair
from ilstd_core.limits import MAX_MAGNITUDE

# Of an encoder's dense features, each copy has the first so many: about this many in all copies,
# within these bounds. An action's effect is smoother than the value, and A grows as the square.
_COPIED_IN_ALL, _LEAST_COPIED, _MOST_COPIED = 384, 8, 72
# With many actions, a copy reaches that least size only once it has this many rows for each of its
# features. Fewer would pay for solves that the rows cannot inform.
_ROWS_PER_COPIED = 8
# Beside dense features, the indicators of whole numbers have at most this many copies in all.
_MOST_INDICATORS = 768
# The evaluated policy is fitted to about this many rows. More take memory.
_ROWS_FOR_AIM = 2048
# A piece has about this many entries at most: memory against Python's cost.
_PIECE_ENTRIES = 2**18


class PairCoder(Coder):
    """Wraps the coder of the states. Its pieces keep the states' own features beside the pairs'."""

    def __init__(self, encoder: Encoder, actions: int | Continuous) -> None:
        super().__init__(encoder)
        self._inner, self._actions, self._stride = encoder.start(), actions, encoder.feature_count
        dimensions = actions.dimensions if isinstance(actions, Continuous) else 0
        self._copies = actions if isinstance(actions, int) else 2 * dimensions
        self._products = np.triu_indices(dimensions, 1)
        self._centre = np.zeros(dimensions)
        self.is_tabular = _is_tabular(encoder.schema)
        self._labels, self._aim = np.empty((0, 2)), np.empty((0, dimensions))
        self.last_refit = self._inner.last_refit
        self._fitted_rows = 0 if self.last_refit else _ROWS_PER_COPIED * 2**20

    @property
    def encoder(self) -> Encoder:
        """The encoder of the states, as fitted so far."""
        return self._inner.encoder

    @property
    def feature_count(self) -> int:
        """How many features a pair may have."""
        return feature_count(self._actions, self._stride, raw=not self._encoder.width)

    @property
    def memory(self) -> int:
        """The bytes of state."""
        return self._inner.memory + self._labels.nbytes + self._aim.nbytes

    def prepare(self, gamma: float, signals: int, *, bounded: bool) -> None:
        """The rewards are not those of the evaluated policy, so they bound nothing."""
        self._inner.prepare(gamma, signals, bounded=False)

    def refitted(self, kept: Batch) -> Self | None:
        """Continuous actions are centred too, or an offset would hide their effect."""
        if (inner := self._inner.refitted(kept)) is None:
            return None
        assert isinstance(kept.phi, Observations)
        successor, room = self._around(inner), _MOST_INDICATORS // self._copies
        most = MAX_COMBINATIONS if self.schema.width == 1 else room
        labels = pair_terms.whole_labels(kept.phi, most)
        successor._labels, successor._fitted_rows = labels, len(kept)
        successor.is_tabular = _is_tabular(self.schema) or len(labels) > room
        if self._centre.size:
            successor._centre = np.median(kept.actions, axis=0)
            rows = np.arange(0, len(kept), 1 + len(kept) // _ROWS_FOR_AIM)
            states, count = inner.features(kept.phi.pick(rows)), min(successor._copied, inner.dense)
            count = 1 if successor.is_tabular else min(count, 1 + len(kept) // _ROWS_PER_COPIED)
            successor._aim = pair_terms.fit_aim(
                states, kept.actions[rows], kept.policies[rows], count
            )
        return successor

    def layout(self) -> Layout | None:
        """Each copy is laid out as the states' features are. One column of labels is sparse."""
        if self.is_tabular or (layout := self._inner.layout()) is None:
            return None

        def repeated(flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
            whole = np.zeros(self.feature_count, np.bool_)
            copies = whole[: (1 + self._copies) * self._stride].reshape(-1, self._stride)
            copies[:, : flags.size] = flags
            copies[:, self._first_label :][:, : len(self._labels)] = False
            return whole

        nonlinear = repeated(layout.nonlinear)
        nonlinear[nonlinear.size - self._centre.size * len(KNOTS) :] = True
        return layout._replace(nonlinear=nonlinear, historical=repeated(layout.historical))

    def adopt(self, schema: Schema) -> None:
        """The first batch tells whether the states are one column of labels."""
        if not self.schema.started:
            self.is_tabular = _is_tabular(schema)
        self._inner.adopt(schema)
        self.schema, self.last_refit = schema, self._inner.last_refit

    def features(self, inputs: Rows) -> Rows:
        """The features of a query. Those of bare states are the ones that all actions share."""
        asked = states_of(inputs)
        states = self._inner.features(asked)
        if self._labels.size and isinstance(asked, Observations):
            states = self._labelled(states, self.schema.match(asked))
        return self.paired(states, inputs.policy) if isinstance(inputs, Choices) else states

    def paired(self, states: Rows, policy: Floats) -> Rows:
        """The mean features of encoded states under a policy."""
        if self._centre.size:
            offsets = policy - self._centre
            factors = np.hstack([offsets, offsets * offsets])
            products = offsets[:, self._products[0]] * offsets[:, self._products[1]]
            if self._aim.size:
                products = np.hstack([products, pair_terms.hinges(states, policy, self._aim)])
        else:
            total = np.maximum(policy.cumsum(axis=1)[:, -1:], 0.5)  # 0 in a terminal state.
            factors, products = policy / total, policy[:, :0]
        size = products.size + int(states.lengths() @ (1 + np.count_nonzero(factors, axis=1)))
        rows = Rows(np.zeros(states.size + 1, np.int64), np.empty(size, np.uint32), np.empty(size))
        shared = self._copied, self._inner.dense
        factors, products = (np.array(each, order="C") for each in (factors, products))
        pair(read_only_rows(states), factors, products, self._stride, shared, rows)
        return Rows(rows.offsets, rows.indices[: rows.offsets[-1]], rows.values[: rows.offsets[-1]])

    def pieces(self, batch: Batch, lanes: Indices) -> Iterator[Piece]:
        """φ is of the action taken, and φ′ the mean under the evaluated policy."""
        done = 0
        for piece in self._inner.pieces(batch, lanes):
            states, clipped = piece.batch, piece.clipped
            if self._labels.size:
                raw = batch.part(done, done := done + len(states))
                sides = map(self._labelled, (states.phi, states.next_phi), (raw.phi, raw.next_phi))
                states = replace(states, phi=next(sides), next_phi=next(sides))
            longest = max(int(side.lengths().max()) for side in (states.phi, states.next_phi))
            rows = 1 + _PIECE_ENTRIES // (1 + longest * (1 + self._copies))
            for start in range(0, len(states), rows):
                part = states.part(start, min(start + rows, len(states)))
                yield Piece(self._of_pairs(part), 0 if start else clipped, part)

    def extent(self, batch: Batch, seen: int) -> Extent:
        """Allows for every copy being active."""
        inner = self._inner.extent(batch, 0)
        unseen = inner.phi + inner.next_phi if inner.unseen is None else inner.unseen
        skipped = max(inner.dense - max(self._copied, _LEAST_COPIED), 0)
        own, labels = self._products[0].size + self._centre.size * len(KNOTS), len(self._labels)
        if self._fitted_rows < self.last_refit:
            labels = max(labels, _MOST_INDICATORS // self._copies)

        def grown(size: int, rows: int) -> int:
            size += rows * labels
            return size + self._copies * (size - rows * skipped) + rows * own

        return Extent(
            grown(inner.longest, 1),
            grown(inner.phi, len(batch)),
            grown(inner.next_phi, len(batch)),
            min(grown(unseen, 1), self.feature_count - seen),
            inner.state_bytes * (not seen),
        )

    def preview(self, batch: Batch) -> Batch | None:
        """The batch over pairs, if the states can be encoded ahead."""
        states = self._inner.preview(batch)
        return None if states is None else self._of_pairs(states)

    def outside(self, inputs: Rows, steps: int) -> NDArray[np.bool_] | None:
        """See `Coder`."""
        return self._inner.outside(states_of(inputs), steps)

    def frozen(self) -> Self:
        """See `Coder`."""
        inner = self._inner.frozen()
        return self if inner is self._inner else self._around(inner)

    def add_lanes(self, total: int) -> None:
        """See `Coder`."""
        self._inner.add_lanes(total)

    def keep_lanes(self, kept: NDArray[np.bool_]) -> None:
        """See `Coder`."""
        self._inner.keep_lanes(kept)

    def capture(self) -> dict[str, Any]:
        """See `Coder`."""
        return self._inner.capture() | {
            "action_centre": self._centre.copy(),
            "tabular": self.is_tabular,
            "whole_labels": self._labels.copy(),
            "aim": self._aim.copy(),
            "fitted_rows": np.array([self._fitted_rows]),
        }

    def restore(self, state: Mapping[str, Any], lanes: int) -> None:
        """See `Coder`."""
        self._inner.schema = self.schema
        self._inner.restore(state, lanes)
        self.last_refit = self._inner.last_refit
        bounds = self._centre.shape, -MAX_MAGNITUDE, MAX_MAGNITUDE
        self._centre = checked_copy("action_centre", state["action_centre"], *bounds)
        self.is_tabular = bool(state["tabular"])
        self._labels = checked_copy("labels", state["whole_labels"], (None, 2), *bounds[1:])
        self._aim = checked_copy("aim", state["aim"], (None, self._centre.size), -1e100, 1e100)
        rows = checked_copy("fitted_rows", state["fitted_rows"], (1,), 0, 2**62, np.int64)
        self._fitted_rows, columns = int(rows[0]), self._labels[:, 0]
        fits = len(columns) <= MAX_COMBINATIONS and len(self._aim) <= 1 + self._inner.dense
        if not (fits and np.isin(columns, np.arange(self.schema.width)).all()):
            raise ValueError("the labels or the aim cannot be right")

    @property
    def _copied(self) -> int:
        least = min(self._fitted_rows // (_ROWS_PER_COPIED * self._copies), _LEAST_COPIED)
        return min(max(_COPIED_IN_ALL // self._copies, least), _MOST_COPIED)

    @property
    def _first_label(self) -> int:
        """`Auto` keeps these numbers for combinations of labels, which it makes only of labels."""
        return self._inner.dense + MAX_LABELS

    def _labelled(self, states: Rows, raw: Rows) -> Rows:
        """With too many indicators to go beside the other features, only the constant stays."""
        assert isinstance(raw, Observations)
        kept = 1 if self.is_tabular else self._stride
        return pair_terms.with_indicators(states, raw.cells, self._labels, self._first_label, kept)

    def _around(self, inner: Coder) -> Self:
        other = copy.copy(self)
        other._inner = inner
        return other

    def _of_pairs(self, states: Batch) -> Batch:
        return replace(
            states,
            phi=self.paired(states.phi, certain("action", states.actions, self._actions)),
            next_phi=self.paired(states.next_phi, states.next_policies),
        )


def _is_tabular(schema: Schema) -> bool:
    return schema.width == 1 and bool(schema.label_columns)
