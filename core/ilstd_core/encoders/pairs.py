"""The features of Q(s, a), on top of any encoder's features of s.

The state's features come first, and all actions share them. Copies of them follow: one times the
probability of each discrete action, or one times each dimension of a continuous action and one
times each dimension's square. Last come the products of different dimensions.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ilstd_core.data.actions import Choices, Continuous, certain, feature_count, states_of
from ilstd_core.data.batch import Batch
from ilstd_core.data.features import Floats, Indices, Rows
from ilstd_core.data.schema import Schema
from ilstd_core.encoders.base import Coder, Encoder, Extent, Layout, Piece
from ilstd_core.kernels.arrays import checked_copy, read_only_rows
from ilstd_core.kernels.pairing import pair
from ilstd_core.limits import MAX_MAGNITUDE

# Of an encoder's dense features, each copy has the first so many: about this many in all copies,
# within these bounds. An action's effect is smoother than the value, and A grows as the square.
_COPIED_IN_ALL, _LEAST_COPIED, _MOST_COPIED = 384, 8, 72
# A piece has about this many entries at most: memory against Python's cost.
_PIECE_ENTRIES = 2**18


class PairCoder(Coder):
    """Wraps the coder of the states. Its pieces keep the states' own features beside the pairs'."""

    def __init__(self, encoder: Encoder, actions: int | Continuous) -> None:
        self._inner, self._actions, self._stride = encoder.start(), actions, encoder.feature_count
        dimensions = actions.dimensions if isinstance(actions, Continuous) else 0
        self._copies = actions if isinstance(actions, int) else 2 * dimensions
        self._products = np.triu_indices(dimensions, 1)
        self._centre = np.zeros(dimensions)
        self._tabular = _is_tabular(encoder.schema)
        self._copied = min(max(_COPIED_IN_ALL // self._copies, _LEAST_COPIED), _MOST_COPIED)

    @property
    def schema(self) -> Schema:
        """That of the states."""
        return self._inner.schema

    @schema.setter
    def schema(self, schema: Schema) -> None:
        self._inner.schema = schema

    @property
    def missing(self) -> int:
        """That of the states."""
        return self._inner.missing

    @missing.setter
    def missing(self, count: int) -> None:
        self._inner.missing = count

    @property
    def encoder(self) -> Encoder:
        """The encoder of the states, as fitted so far."""
        return self._inner.encoder

    @property
    def feature_count(self) -> int:
        """How many features a pair may have."""
        return feature_count(self._actions, self._stride)

    @property
    def memory(self) -> int:
        """The bytes of state."""
        return self._inner.memory

    @property
    def last_refit(self) -> int:
        """That of the states."""
        return self._inner.last_refit

    def prepare(self, gamma: float, signals: int, *, bounded: bool) -> None:
        """The rewards are not those of the evaluated policy, so they bound nothing."""
        self._inner.prepare(gamma, signals, bounded=False)

    def refitted(self, kept: Batch) -> Self | None:
        """Continuous actions are centred too, or an offset would hide their effect."""
        if (inner := self._inner.refitted(kept)) is None:
            return None
        successor = self._around(inner)
        if self._centre.size:
            successor._centre = np.median(kept.actions, axis=0)
        return successor

    def layout(self) -> Layout | None:
        """Each copy is laid out as the states' features are. One column of labels is sparse."""
        if self._tabular or (layout := self._inner.layout()) is None:
            return None

        def repeated(flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
            whole = np.zeros(self.feature_count, np.bool_)
            copies = whole[: (1 + self._copies) * self._stride].reshape(-1, self._stride)
            copies[:, : flags.size] = flags
            return whole

        return layout._replace(
            nonlinear=repeated(layout.nonlinear), historical=repeated(layout.historical)
        )

    def take(self, batch: Batch) -> Batch:
        """See `Coder`."""
        started, batch = self.schema.started, self._inner.take(batch)
        if not started:
            self._tabular = _is_tabular(self.schema)
        return batch

    def features(self, inputs: Rows) -> Rows:
        """The features of a query. Those of bare states are the ones that all actions share."""
        if isinstance(inputs, Choices):
            return self.paired(self._inner.features(inputs.states), inputs.policy)
        return self._inner.features(inputs)

    def paired(self, states: Rows, policy: Floats) -> Rows:
        """The mean features of encoded states under a policy."""
        if self._centre.size:
            offsets = policy - self._centre
            factors = np.hstack([offsets, offsets * offsets])
            products = offsets[:, self._products[0]] * offsets[:, self._products[1]]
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
        for piece in self._inner.pieces(batch, lanes):
            states, clipped = piece.batch, piece.clipped
            longest = max(int(side.lengths().max()) for side in (states.phi, states.next_phi))
            rows = 1 + _PIECE_ENTRIES // (1 + longest * (1 + self._copies))
            for start in range(0, len(states), rows):
                part = states.part(start, min(start + rows, len(states)))
                yield Piece(self._of_pairs(part), 0 if start else clipped, part)

    def extent(self, batch: Batch, seen: int) -> Extent:
        """Allows for every copy being active."""
        inner = self._inner.extent(batch, 0)
        unseen = inner.phi + inner.next_phi if inner.unseen is None else inner.unseen
        skipped = max(inner.dense - self._copied, 0)

        def grown(size: int, rows: int) -> int:
            return size + self._copies * (size - rows * skipped) + rows * self._products[0].size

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

    def outside(self, inputs: Rows) -> NDArray[np.bool_] | None:
        """See `Coder`."""
        return self._inner.outside(states_of(inputs))

    def frozen(self) -> Self:
        """See `Coder`."""
        inner = self._inner.frozen()
        return self if inner is self._inner else self._around(inner)

    def merge(self, sources: Sequence[Coder]) -> None:
        """See `Coder`."""
        self._inner.merge(sources)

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
            "tabular": self._tabular,
        }

    def restore(self, state: Mapping[str, Any], lanes: int) -> None:
        """See `Coder`."""
        self._inner.restore(state, lanes)
        bounds = self._centre.shape, -MAX_MAGNITUDE, MAX_MAGNITUDE
        self._centre = checked_copy("action_centre", state["action_centre"], *bounds)
        self._tabular = bool(state["tabular"])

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
