"""How A is stored: as one dense block while that is small or well filled, else as hashed columns.

Both layouts give the same bits, so the choice is free to depend on history.
"""

from typing import Annotated, NamedTuple

import numpy as np

from ilstd_core.kernels.arrays import allocate, read_only, resize, zeros
from ilstd_core.kernels.matrix import export_columns, flush, import_columns
from ilstd_core.kernels.ranking import refresh_bounds
from ilstd_core.kernels.records import Spec
from ilstd_core.kernels.state import CELL, Array, Matrix, State

# Up to this many slots the block takes 8 MiB at most, and beats hashing however empty it is.
ALWAYS_DENSE = 1024
# A larger A turns dense at one entry in this many cells, and back at half that fill. Sooner
# makes steps quicker and takes more memory.
DENSE_FILL = 6
# Cells are reserved at this many times those in use. More copies them less often, and
# spends only address space.
_RESERVE = 3
# Rows held, for a small A and a large one. More pass over A less often, and slow coordinate steps.
_FEW_HELD, _MANY_HELD, _LARGE = 32, 64, 512
EXPORTED_BYTES = 12
"""Of each entry of `CompressedColumns`."""


class CompressedColumns(NamedTuple):
    """A square matrix in compressed sparse column form, with rows in any order."""

    offsets: Annotated[Array, Spec("slots+1", "i8", "a_offsets")]
    rows: Annotated[Array, Spec("entries", "u4", "a_rows")]
    values: Annotated[Array, Spec("entries", "f8", "a_values", exact=True)]

    def column_numbers(self) -> Array:
        """The column of each entry."""
        return np.repeat(np.arange(self.offsets.size - 1, dtype=np.uint32), np.diff(self.offsets))


def settle(matrix: Matrix, seen: int) -> None:
    """Add any held rows to A, which changes no result."""
    if matrix.held.size:
        flush(matrix, seen)


def stored_entries(matrix: Matrix, seen: int) -> int:
    """How many cells of A are held."""
    return min(seen, len(matrix.block)) ** 2 if matrix.is_dense else int(matrix.usage["filled"][0])


def filled_entries(matrix: Matrix, seen: int) -> int:
    """How many cells of A would be held if it were hashed."""
    settle(matrix, seen)
    return int(np.count_nonzero(matrix.block) + matrix.usage["filled"][0])


def suits_dense(capacity: int, entries: float) -> bool:
    """Whether A should be a dense block."""
    return capacity <= ALWAYS_DENSE or entries * DENSE_FILL >= capacity**2


def to_columns(matrix: Matrix, seen: int) -> CompressedColumns:
    """A's non-zero entries, copied."""
    settle(matrix, seen)
    offsets = np.zeros(seen + 1, np.int64)
    most = stored_entries(matrix, seen)  # Pages that stay unwritten cost nothing.
    rows, values = np.empty(most + 1, np.uint32), np.empty(most + 1)
    if most:
        export_columns(matrix, offsets, rows, values)
    return CompressedColumns(offsets, rows[: offsets[-1]], values[: offsets[-1]])


def with_columns(state: State, columns: CompressedColumns) -> State:
    """`state` with these columns as its A, in whichever layout suits them."""
    capacity = state.seen.features.size
    store = _block if suits_dense(capacity, columns.rows.size) else _hashed
    refresh_bounds(state := state._replace(matrix=store(columns, capacity)))
    return state


def with_room(matrix: Matrix, seen: int, capacity: int, cells: int = 0, coming: int = 0) -> Matrix:
    """A with room for `capacity` slots and, if hashed, for `cells` more cells.

    `coming` is the number of entries that the next step touches.
    """
    if suits_dense(capacity, max(filled_entries(matrix, seen), coming) * (1 + matrix.is_dense)):
        return as_block(matrix, seen, capacity)
    if matrix.is_dense:
        return _hashed(to_columns(matrix, seen), capacity, cells)
    used = int(matrix.usage["handed_out"][0])
    if used + cells > matrix.cells.size:
        larger = zeros((_RESERVE * used + cells,), CELL)
        larger.view(np.uint8)[: used * CELL.itemsize] = matrix.cells[:used].view(np.uint8)
        matrix = matrix._replace(cells=larger)
    return resize(matrix, {"columns": capacity})


def as_block(matrix: Matrix, seen: int, capacity: int) -> Matrix:
    """A as a dense block of `capacity` slots."""
    settle(matrix, seen)
    if matrix.is_dense:
        return resize(matrix, {"width": capacity})
    return _block(to_columns(matrix, seen), capacity)


def held_sizes(capacity: int) -> dict[str, int]:
    """Those of `Matrix.held`. Rows a power of two apart would compete for the same cache sets."""
    return {"held": _FEW_HELD if capacity <= _LARGE else _MANY_HELD, "pitch": capacity + 8}


def holding(matrix: Matrix, seen: int, capacity: int) -> Matrix:
    """A as a block of `capacity` slots that can hold dense rows."""
    return resize(as_block(matrix, seen, capacity), held_sizes(capacity))


def _block(columns: CompressedColumns, capacity: int) -> Matrix:
    import_columns(matrix := allocate(Matrix, {"width": capacity}), *map(read_only, columns))
    return matrix


def _hashed(columns: CompressedColumns, capacity: int, spare_cells: int = 0) -> Matrix:
    counts = np.diff(columns.offsets)  # Their room, as in `kernels.matrix.room_for`:
    used = int((2 ** np.ceil(np.log2(np.maximum(counts[counts > 0], 3) / 0.75))).sum())
    sizes = {"columns": capacity, "cells": _RESERVE * used + spare_cells}
    matrix = allocate(Matrix, sizes)._replace(is_dense=False)
    import_columns(matrix, *map(read_only, columns))
    return matrix
