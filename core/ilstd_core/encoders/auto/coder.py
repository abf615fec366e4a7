"""`Auto` at work in one learner."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ilstd_core.data.batch import Batch
from ilstd_core.data.features import Indices, Rows
from ilstd_core.data.observations import MAX_LABELS, Observations
from ilstd_core.encoders.auto import fitting, saving
from ilstd_core.encoders.auto.description import MAX_COMBINATIONS, MAX_LINEAR, Auto
from ilstd_core.encoders.auto.feature_map import FeatureMap
from ilstd_core.encoders.base import Coder, Extent, Layout, Piece
from ilstd_core.kernels.arrays import resized, total_bytes
from ilstd_core.kernels.observing import Memory

# The features are last fitted at this many transitions, or sooner if they would hold this many
# cells. More gives better features, for more memory until then and a longer pause.
_MOST_KEPT, _MOST_KEPT_CELLS = 2**14, 2**21
# A fit is out of date once a column spans this many of the standard deviations that it had then.
_OUTGROWN = 20.0
# The features in a piece, in all. Fewer stay in the cache, and more spread Python's cost.
_PIECE_ENTRIES = 2**16


class AutoCoder(Coder):
    """Turns observations into features, with one `FeatureMap` from each refit to the next."""

    _map: FeatureMap
    _lanes: Memory

    def __init__(self, auto: Auto) -> None:
        super().__init__(auto)
        self._auto = auto
        if auto.fitted:
            self._use(saving.from_bytes(auto.fitted_features, auto, self.schema.width))
        else:
            self._use(fitting.unfitted(auto, self.schema.width))

    @property
    def encoder(self) -> Auto:
        """The encoder as fitted so far, frozen. Before any transition there is nothing to fix."""
        if self._auto.fitted or not self.schema.started:
            return self._auto
        return self._auto.frozen_at(self.schema, saving.to_bytes(self._map))

    @property
    def memory(self) -> int:
        """The bytes of the map and of the lanes' histories."""
        return total_bytes((self._map.scales, self._map.projection, self._lanes))

    @property
    def dense(self) -> int:
        """The constant, the columns and the units."""
        return self._map.dense

    @property
    def last_refit(self) -> int:
        """0 if the encoder is frozen."""
        return 0 if self._auto.fitted else _most_kept(self.schema.width)

    def refitted(self, kept: Batch) -> Self | None:
        """Refit whenever the transitions have grown fourfold, or twofold if the data has moved."""
        scales = self._map.scales
        outgrown = (scales.high - scales.low > _OUTGROWN).any()
        if not (len(kept).bit_length() % 2 or len(kept) == self.last_refit or outgrown):
            return None
        successor = copy.copy(self)
        successor._use(fitting.fit(self._auto, kept, len(kept), self.schema.clock))
        return successor

    def layout(self) -> Layout:
        """Which features are linear, and which need history."""
        return self._map.layout()

    def take(self, batch: Batch) -> Batch:
        """The first batch also tells how many columns there are."""
        started, batch = self.schema.started, super().take(batch)
        if self.schema.started and not started:
            self._use(fitting.unfitted(self._auto, self.schema.width, self.schema.clock))
        return batch

    def features(self, inputs: Rows) -> Rows:
        """The features of a query's observations."""
        assert isinstance(inputs, Observations)
        return self._map.states(self.schema.match(inputs))

    def pieces(self, batch: Batch, lanes: Indices) -> Iterator[Piece]:
        """The batch, a few hundred rows at a time."""
        if (count := int(lanes.max()) + 1) > self._lanes.running.size:
            self._lanes = _with_lanes(self._lanes, count)
        lanes, rows = np.broadcast_to(lanes, len(batch)), 1 + _PIECE_ENTRIES // self._map.dense
        for start in range(0, len(batch), rows):
            part = batch if len(batch) <= rows else batch.part(start, min(start + rows, len(batch)))
            assert isinstance(part.phi, Observations)
            assert isinstance(part.next_phi, Observations)
            phi, next_phi, wild = self._map.transitions(
                part.phi, part.next_phi, self._lanes, lanes[start : start + rows], part.flags != 0
            )
            yield Piece(replace(part, phi=phi, next_phi=next_phi), wild)

    def extent(self, batch: Batch, seen: int) -> Extent:
        """Allows for a refit, and for each of the batch's labels being new."""
        assert isinstance(batch.phi, Observations)
        assert isinstance(batch.next_phi, Observations)
        width, schema = batch.phi.width, self.schema
        dense = self._map.dense
        if not self._auto.fitted:
            dense = 1 + fitting.unfitted(self._auto, width).linear + self._auto.size
        labelled = len({*schema.label_columns, *batch.phi.label_columns}) + len(schema.categories)
        indicators = min(len(schema.labels) + 2 * len(batch) * labelled, MAX_LABELS)
        if labelled >= width > 1:
            indicators += min(len(self._map.combinations) + 2 * len(batch), MAX_COMBINATIONS)
        longest, unseen = dense + labelled + 1, max(dense + indicators - seen, 0)
        projection = 8 * self._auto.size * min(width, MAX_LINEAR) if dense > seen else 0
        return Extent(
            longest, longest * len(batch), longest * len(batch), unseen, projection, dense
        )

    def frozen(self) -> Self:
        """A coder for queries, which later batches leave as it is."""
        frozen = copy.copy(self)
        frozen._use(self._map.copy(adapts=False))
        return frozen

    def keep_lanes(self, kept: NDArray[np.bool_]) -> None:
        """Forget the other lanes' histories."""
        self._lanes = Memory(*(part[kept] for part in _with_lanes(self._lanes, kept.size)))

    def capture(self) -> dict[str, Any]:
        """The map, unless the settings have it, and the lanes' histories."""
        fitted = {} if self._auto.fitted else saving.to_arrays(self._map)
        return fitted | {"running": self._lanes.running.copy(), "history": self._lanes.rows.copy()}

    def restore(self, state: Mapping[str, Any], lanes: int) -> None:
        """Reverse `capture`."""
        if not self._auto.fitted:
            self._use(saving.from_arrays(state, self._auto, self.schema.width, adapts=True))
        self._lanes = saving.memory_from(state["running"], state["history"], self._map, lanes)

    def _use(self, fitted: FeatureMap) -> None:
        self._map, self._lanes = fitted, fitted.new_memory(0)


def _most_kept(width: int) -> int:
    return min(_MOST_KEPT, 1 << (_MOST_KEPT_CELLS // max(width, 1)).bit_length() - 1)


def _with_lanes(memory: Memory, count: int) -> Memory:
    return Memory(*(resized(part, count, *part.shape[1:]) for part in memory))
