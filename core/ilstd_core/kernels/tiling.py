"""Tile coding. Stored weights belong to these tile numbers, so they must never change."""

from typing import NamedTuple

import numpy as np

from ilstd_core.data.batch import TERMINATED
from ilstd_core.data.features import Rows
from ilstd_core.kernels.jit import kernel, primitive
from ilstd_core.kernels.state import Array
from ilstd_core.kernels.vectors import mix


class Grid(NamedTuple):
    """`Tiles`, as arrays."""

    low: Array
    high: Array
    tilings: int
    bins: int
    starts: Array  # Of each group in `columns`, and their end.
    columns: Array
    hashed_into: int  # 0 if every tile has its own feature.


@kernel
def tile(
    grid: Grid, phi: Rows, next_phi: Rows, flags: Array, point: Array, out: Array, clipped: Array
) -> int:
    """Put the features of φ in `out[0]`, and those of φ′ in `out[1]` unless `flags` is empty.

    It marks the rows that were `clipped`, and returns their number. `point` is scratch.
    """
    count = 0
    for t in range(clipped.size):
        clipped[t] = _read_point(grid, phi, t, point)
        _tile_point(grid, point, out[0, t])
        if flags.size:
            clipped[t] |= _read_point(grid, next_phi, t, point) and not flags[t] & TERMINATED
            _tile_point(grid, point, out[1, t])
        count += clipped[t]
    return count


@primitive
def _read_point(grid: Grid, states: Rows, t: int, point: Array) -> bool:
    """Put a state in `point`, in tile widths. Returns whether it was clipped."""
    point[:], clipped = 0.0, False
    for at in range(states.offsets[t], states.offsets[t + 1]):
        point[states.indices[at]] += states.values[at] if states.values.size else 1.0
    for column in range(point.size):
        low, high = grid.low[column], grid.high[column]
        inside = min(max(point[column], low), high)
        clipped |= inside != point[column]
        point[column] = (inside - low) / (high - low) * grid.bins if high > low else 0.0
    return clipped


@primitive
def _tile_point(grid: Grid, point: Array, out: Array) -> None:
    first = 0
    for group in range(grid.starts.size - 1):
        columns = grid.columns[grid.starts[group] : grid.starts[group + 1]]
        for tiling in range(grid.tilings):
            at = group * grid.tilings + tiling
            number, size, word = 0, 1, mix(np.uint64(at + 1))
            for axis in range(columns.size):
                # Shifting the axes by 1, 3, 5, … keeps tilings from lining up on the diagonal.
                shift = (2 * axis + 1) * tiling % grid.tilings / grid.tilings
                cell = int(point[columns[axis]] + shift)
                number, size = number + size * cell, size * (grid.bins + 1)
                if grid.hashed_into:
                    word = mix(word + np.uint64(cell))
            if grid.hashed_into:
                out[at] = word % np.uint64(grid.hashed_into)
            else:
                out[at] = first + number
            first += size
