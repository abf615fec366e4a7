"""`Auto` at work in one learner."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from ilstd_core.encoders.auto import feature_map
from ilstd_core.encoders.auto.description import Auto
from ilstd_core.encoders.base import Coder, Extent, Piece
from ilstd_core.features import Indices, Rows
from ilstd_core.observations import MAX_LABELS, Observations

if TYPE_CHECKING:
    from ilstd_core.batch import Batch


class AutoCoder(Coder):
    """Turns observations into features."""

    def __init__(self, auto: Auto) -> None:
        super().__init__(auto)
        self._auto = auto

    @property
    def encoder(self) -> Auto:
        """The encoder as fitted so far, frozen. Before any transition there is nothing to fix."""
        return self._auto.frozen_at(self.schema, b"") if self.schema.started else self._auto

    def features(self, inputs: Rows) -> Rows:
        """The features of a query's observations."""
        assert isinstance(inputs, Observations)
        return self._features(self.schema.match(inputs))

    def pieces(self, batch: "Batch", lanes: Indices) -> Iterator[Piece]:
        """The whole batch as one piece."""
        yield Piece(
            replace(batch, phi=self._features(batch.phi), next_phi=self._features(batch.next_phi))
        )

    def extent(self, batch: "Batch", seen: int) -> Extent:
        """Every column, and every label that there may be, might be new."""
        assert isinstance(batch.phi, Observations)
        longest = 1 + batch.phi.width
        unseen = min(longest + MAX_LABELS, self._auto.feature_count - seen)
        return Extent(longest, longest * len(batch), longest * len(batch), unseen)

    def frozen(self) -> Self:
        """A coder for queries, which later batches leave as it is."""
        return copy.copy(self)

    def _features(self, observations: Rows) -> Rows:
        assert isinstance(observations, Observations)
        labelled: NDArray[np.bool_] = np.zeros(observations.width, np.bool_)
        labelled[observations.label_columns] = True
        return feature_map.features(observations.cells, labelled)
