"""`Tiles` at work. Importing this loads the compiled code."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ilstd_core.data.batch import Batch
from ilstd_core.data.features import NO_FLOATS, Indices, Rows, even_offsets
from ilstd_core.encoders.base import Coder, Encoder, Extent, Piece
from ilstd_core.kernels.arrays import read_only_rows
from ilstd_core.kernels.state import Array
from ilstd_core.kernels.tiling import Grid, tile


class TileCoder(Coder):
    """Turns observations into tile numbers. It has no state."""

    def __init__(self, tiles: Encoder, grid: Grid) -> None:
        super().__init__(tiles)
        self._grid, self._size = grid, tiles.size
        self._active = grid.tilings * (grid.starts.size - 1)

    def features(self, inputs: Rows) -> Rows:
        """The tiles of each observation."""
        return self._tiled(inputs)[0]

    def as_call(self, inputs: Rows, clipped: Array) -> tuple[tuple[Any, ...], Rows]:
        """A call of `tile`."""
        shape, grid = (inputs.size, self._active), self._grid
        features = np.empty(shape, np.uint32)
        call = tile, grid, *inputs, np.empty(grid.low.size), features, clipped
        return call, Rows(even_offsets(*shape), features.ravel(), NO_FLOATS)

    def outside(self, inputs: Rows) -> Array:
        """Which observations are clipped."""
        return self._tiled(inputs)[1]

    def pieces(self, batch: Batch, lanes: Indices) -> Iterator[Piece]:
        """The whole batch as one piece."""
        yield self._piece(batch)

    def extent(self, batch: Batch, seen: int) -> Extent:
        """Every tile that the batch turns on might be new."""
        entries = len(batch) * self._active
        return Extent(self._active, entries, entries, min(2 * entries, self._size - seen))

    def preview(self, batch: Batch) -> Batch:
        """The batch over tiles."""
        return self._piece(batch).batch

    def _piece(self, batch: Batch) -> Piece:
        phi, clipped = self._tiled(batch.phi)
        next_phi, next_clipped = self._tiled(batch.next_phi)
        count = np.count_nonzero(clipped | (next_clipped & ~batch.terminated))
        return Piece(replace(batch, phi=phi, next_phi=next_phi), int(count))

    def _tiled(self, observations: Rows) -> tuple[Rows, Array]:
        clipped = np.zeros(observations.size, np.bool_)
        (kernel, *arguments), features = self.as_call(read_only_rows(observations), clipped)
        kernel(*arguments)
        return features, clipped
