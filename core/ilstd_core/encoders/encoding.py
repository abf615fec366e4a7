"""Applying a session's encoder."""

from dataclasses import replace

import numpy as np

from ilstd_core.batch import Batch
from ilstd_core.encoders.tiles import Tiles
from ilstd_core.features import NO_FLOATS, Rows, even_offsets, offsets_of
from ilstd_core.kernels.arrays import read_only_rows
from ilstd_core.kernels.state import Array
from ilstd_core.kernels.tiling import Grid, tile


class Encoder:
    """Turns checked observations into features. Without tiles, inputs are features already."""

    def __init__(self, tiles: Tiles | None) -> None:
        self._grid = _grid_of(tiles) if tiles else None

    def rows(self, inputs: Rows) -> Rows:
        """The features of queries."""
        return inputs if self._grid is None else _encode(self._grid, inputs)[0]

    def batch(self, inputs: Batch) -> Batch:
        """The same transitions over features."""
        if self._grid is None:
            return inputs
        phi, clipped = _encode(self._grid, inputs.phi)
        next_phi, next_clipped = _encode(self._grid, inputs.next_phi)
        count = np.count_nonzero(clipped | (next_clipped & ~inputs.terminated))
        return replace(inputs, phi=phi, next_phi=next_phi, clipped=int(count))


def _grid_of(tiles: Tiles) -> Grid:
    return Grid(
        low=np.array(tiles.low),
        high=np.array(tiles.high),
        tilings=tiles.tilings,
        bins=tiles.bins,
        starts=offsets_of([len(group) for group in tiles.groups]),
        columns=np.concatenate(tiles.groups),
        hashed_into=tiles.features or 0,
    )


def _encode(grid: Grid, observations: Rows) -> tuple[Rows, Array]:
    shape = observations.size, grid.tilings * (grid.starts.size - 1)
    features, clipped = np.empty(shape, np.uint32), np.zeros(shape[0], np.bool_)
    tile(grid, *read_only_rows(observations), np.empty(grid.low.size), features, clipped)
    return Rows(even_offsets(*shape), features.ravel(), NO_FLOATS), clipped
