"""`Tiles` at work. Importing this loads the compiled code."""

from dataclasses import replace
from typing import Any

import numpy as np

from ilstd_core.data.batch import Batch
from ilstd_core.data.features import NO_FLOATS, Rows, even_offsets
from ilstd_core.encoders.base import Coder, Encoder, Extent, Piece
from ilstd_core.kernels.arrays import read_only, read_only_rows
from ilstd_core.kernels.state import Array
from ilstd_core.kernels.tiling import Grid, tile

_NO_FLAGS = np.empty(0, np.uint8)


class TileCoder(Coder):
    """Turns observations into tile numbers. It has no state."""

    def __init__(self, tiles: Encoder, grid: Grid) -> None:
        super().__init__(tiles)
        self._grid, self._size = grid, tiles.size
        self._active = grid.tilings * (grid.starts.size - 1)

    def features(self, inputs: Rows) -> Rows:
        """The tiles of each observation."""
        arguments, sides = self._arguments(inputs, inputs, _NO_FLAGS)
        tile(*arguments)
        return sides[0]

    def outside(self, inputs: Rows, steps: int) -> Array:
        """Which observations are clipped."""
        tile(*(arguments := self._arguments(inputs, inputs, _NO_FLAGS)[0]))
        return np.asarray(arguments[-1])

    def encoding_call(self, batch: Batch, lanes: Array) -> tuple[tuple[Any, ...], Piece]:
        """A call of `tile`."""
        arguments, sides = self._arguments(batch.phi, batch.next_phi, batch.flags)
        return (tile, *arguments), Piece(replace(batch, phi=sides[0], next_phi=sides[-1]))

    def extent(self, batch: Batch, seen: int) -> Extent:
        """Every tile that the batch turns on might be new."""
        entries = len(batch) * self._active
        return Extent(self._active, entries, entries, min(2 * entries, self._size - seen))

    def _arguments(self, phi: Rows, next_phi: Rows, flags: Array) -> tuple[list[Any], list[Rows]]:
        """Those of `tile`, and where it leaves the features of each side."""
        out = np.empty((2 if flags.size else 1, phi.size, self._active), np.uint32)
        given = read_only_rows(phi), read_only_rows(next_phi), read_only(flags)
        scratch, clipped = np.empty(self._grid.low.size), np.empty(phi.size, np.bool_)
        sides = [Rows(even_offsets(*side.shape), side.ravel(), NO_FLOATS) for side in out]
        return [self._grid, *given, scratch, out, clipped], sides
