"""The encoder of a session whose inputs are features already."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ilstd_core.data.batch import Batch
from ilstd_core.data.features import Indices, Rows
from ilstd_core.encoders.base import Coder, Encoder, Extent, Piece


@dataclass(frozen=True)
class Plain(Encoder):
    """Takes each input as the feature vector itself. It is what `features=n` means."""

    features: int

    @property
    def size(self) -> int:
        """How many features there are."""
        return self.features

    @property
    def width(self) -> int:
        """How many columns an input has."""
        return self.features

    def start(self) -> Coder:
        """A coder that changes nothing."""
        return _Identity(self)


class _Identity(Coder):
    def features(self, inputs: Rows) -> Rows:
        return inputs

    def as_call(self, inputs: Rows, clipped: Any) -> tuple[tuple[Any, ...], Rows]:
        return (), inputs

    def pieces(self, batch: Batch, lanes: Indices) -> Iterator[Piece]:
        yield Piece(batch)

    def extent(self, batch: Batch, seen: int) -> Extent:
        longest = int(batch.phi.lengths().max(initial=0))
        return Extent(longest, batch.phi.indices.size, batch.next_phi.indices.size, None)

    def preview(self, batch: Batch) -> Batch:
        return batch
