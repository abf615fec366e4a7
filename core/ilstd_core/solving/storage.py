"""How A is stored: as one dense block while that is small or well filled, else as hashed columns.

Both layouts give the same bits, so the choice is free to depend on history.
"""

from typing import NamedTuple

import numpy as np

from ilstd_core.kernels.arrays import read_only, resized, zeros
from ilstd_core.kernels.matrix import (
    FILLED,
    HANDED_OUT,
    HELD,
    USAGE_LENGTH,
    export_columns,
    flush,
    import_columns,
)
from ilstd_core.kernels.ranking import MAX_SCAN
from ilstd_core.kernels.state import CELL, COLUMN, Array, Matrix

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

    offsets: Array
    rows: Array
    values: Array

    def column_numbers(self) -> Array:
        """The column of each entry."""
        return np.repeat(np.arange(self.offsets.size - 1, dtype=np.uint32), np.diff(self.offsets))


def no_matrix() -> Matrix:
    """The matrix of a learner that has seen nothing, or keeps no A."""
    return _dense(zeros((0, 0)))


def settle(matrix: Matrix, seen: int) -> None:
    """Add any held rows to A, which changes no result."""
    if matrix.usage[HELD]:
        flush(matrix, seen)


def held_shape(capacity: int) -> tuple[int, int, int]:
    """That of `Matrix.held`. Rows a power of two apart would compete for the same cache sets."""
    return 2, _FEW_HELD if capacity <= _LARGE else _MANY_HELD, capacity + 8


def holding(matrix: Matrix, seen: int, capacity: int) -> Matrix:
    """A as a block of `capacity` slots that can hold dense rows. Held rows must be settled."""
    matrix, shape = as_block(matrix, seen, capacity), held_shape(capacity)
    return matrix if matrix.held.shape == shape else matrix._replace(held=zeros(shape))


def stored_entries(matrix: Matrix, seen: int) -> int:
    """How many cells of A are held."""
    return min(seen, len(matrix.block)) ** 2 if matrix.is_dense else int(matrix.usage[FILLED])


def to_columns(matrix: Matrix, seen: int) -> CompressedColumns:
    """A's non-zero entries, copied."""
    settle(matrix, seen)
    offsets = np.zeros(seen + 1, np.int64)
    most = stored_entries(matrix, seen)  # Pages that stay unwritten cost nothing.
    rows, values = np.empty(most + 1, np.uint32), np.empty(most + 1)
    if most:
        export_columns(matrix, offsets, rows, values)
    return CompressedColumns(offsets, rows[: offsets[-1]], values[: offsets[-1]])


def from_columns(columns: CompressedColumns, capacity: int, spare_cells: int = 0) -> Matrix:
    """Store `columns` in whichever layout suits them, with room for `capacity` slots."""
    if suits_dense(capacity, columns.rows.size):
        matrix = _dense(zeros((capacity, capacity)))
    else:
        counts = np.diff(columns.offsets)  # Their room, as in `room_for`:
        used = int((2 ** np.ceil(np.log2(np.maximum(counts[counts > 0], 3) / 0.75))).sum())
        cells = _cells(used, spare_cells)
        matrix = no_matrix()._replace(
            is_dense=False, columns=zeros((capacity,), COLUMN), cells=cells
        )
    import_columns(matrix, *map(read_only, columns))
    return matrix


def suits_dense(capacity: int, entries: float) -> bool:
    """Whether A should be a dense block."""
    return capacity <= ALWAYS_DENSE or (
        capacity <= MAX_SCAN and entries * DENSE_FILL >= capacity**2
    )


def with_room(matrix: Matrix, seen: int, capacity: int, cells: int, coming: int) -> Matrix:
    """A with room for `capacity` slots and, if hashed, for `cells` more cells.

    `coming` is the number of entries that the next step touches.
    """
    if matrix.is_dense:
        if capacity == len(matrix.block):
            return matrix
        small = capacity <= ALWAYS_DENSE
        if small or suits_dense(capacity, 2 * max(int(np.count_nonzero(matrix.block)), coming)):
            return as_block(matrix, seen, capacity)
        return from_columns(to_columns(matrix, min(seen, len(matrix.block))), capacity, cells)
    filled = int(matrix.usage[FILLED])
    if suits_dense(capacity, max(filled, coming)):
        return as_block(matrix, seen, capacity)
    used = int(matrix.usage[HANDED_OUT])
    if used + cells > matrix.cells.size:
        larger = _cells(used, cells)
        larger.view(np.uint8)[: used * CELL.itemsize] = matrix.cells[:used].view(np.uint8)
        matrix = matrix._replace(cells=larger)
    return matrix._replace(columns=resized(matrix.columns, capacity))


def as_block(matrix: Matrix, seen: int, capacity: int) -> Matrix:
    """A as a dense block of `capacity` slots."""
    if matrix.is_dense:
        fits = len(matrix.block) == capacity
        return matrix if fits else _dense(resized(matrix.block, capacity, capacity))
    block = _dense(zeros((capacity, capacity)))
    import_columns(block, *map(read_only, to_columns(matrix, min(seen, matrix.columns.size))))
    return block


def unused_bytes(matrix: Matrix) -> int:
    """The bytes of cells that are reserved but untouched, and so take no memory yet."""
    return int(matrix.cells.size - matrix.usage[HANDED_OUT]) * CELL.itemsize


def _dense(block: Array) -> Matrix:
    unused = np.zeros(0, COLUMN), np.zeros(0, CELL), np.zeros((2, 0, 0))
    return Matrix(True, block, *unused, np.zeros(USAGE_LENGTH, np.int64))


def _cells(used: int, spare: int) -> Array:
    return zeros((_RESERVE * used + spare,), CELL)
