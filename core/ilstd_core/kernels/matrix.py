"""Operations on A, in either layout.

No result depends on the layout or on the order of cells in a column: each entry of an output is a
sum in column order, and an absent entry only adds zero.
"""

from typing import Any

import numpy as np

from ilstd_core.kernels.jit import kernel, prefetch, primitive
from ilstd_core.kernels.state import Array, Matrix, Vector
from ilstd_core.kernels.vectors import GOLDEN, add_dense, add_scaled, clear, head, padded

HANDED_OUT = 0
FILLED = 1
USAGE_LENGTH = 34
# A trace over more than one in this many seen features is quicker to add as a dense vector, which
# vectorises, than entry by entry.
_DENSE_TRACE = 6


@primitive
def room_for(count: int) -> int:
    """The cells that a column of `count` entries takes: a power of two, at most ¾ full."""
    room = 4 if count else 0
    while 4 * count > 3 * room:
        room *= 2
    return room


@primitive
def _home(row: Any, room: int) -> int:
    return int(np.int64(np.uint64(row) * GOLDEN >> np.uint64(33))) & (room - 1)


@primitive
def _find(cells: Array, column: Any, row: Any) -> Any:
    """The cell of `row`, or the empty one where it would go. Cells hold row + 1, so 0 is empty."""
    at = _home(row, column.room)
    cell = cells[np.uint64(column.start + at)]
    while cell.row != row + 1 and cell.row:
        at = (at + 1) & (column.room - 1)
        cell = cells[np.uint64(column.start + at)]
    return cell


@primitive
def _move(matrix: Matrix, column: Any, room: int) -> None:
    """Give a column `room` empty cells, move its entries there, and free its old ones."""
    cells, usage, start = matrix.cells, matrix.usage, column.start
    old = cells[start : start + column.room]
    free = _free_list(room)
    if usage[free]:  # One past a free stretch's start. Its first value links to the next likewise.
        column.start = usage[free] - 1
        link = cells[column.start]
        usage[free] = link.value
        link.value = 0.0
    else:
        column.start = usage[HANDED_OUT]
        usage[HANDED_OUT] += room
    column.room = room
    for at in range(old.size):
        entry = old[at]
        if entry.row:
            cell = _find(cells, column, entry.row - 1)
            cell.row, cell.value = entry.row, entry.value
            entry.row, entry.value = 0, 0.0
    if old.size:
        free, link = _free_list(old.size), old[0]
        link.value = usage[free]
        usage[free] = start + 1


@primitive
def _free_list(room: int) -> int:
    at = FILLED
    while room:
        at, room = at + 1, room >> 1
    return at


@primitive
def _add_to_column(matrix: Matrix, column: Any, z: Vector, scale: float) -> None:
    for i in range(z.slots.size):
        if 4 * column.count >= 3 * column.room:
            _move(matrix, column, max(2 * column.room, room_for(z.slots.size)))
        cell = _find(matrix.cells, column, z.slots[i])
        is_new = cell.row == 0
        column.count += is_new
        matrix.usage[FILLED] += is_new
        cell.row = z.slots[i] + 1
        cell.value += z.values[i] * scale


@primitive
def cells_needed(matrix: Matrix, columns: Array, length: int) -> int:
    """The most cells that adding `length` entries to each of `columns` can take."""
    needed = 0
    for j in columns:
        column = matrix.columns[j]
        if 4 * (column.count + length) >= 3 * column.room:
            needed += 2 * room_for(column.count + length + 1)
    return needed


@primitive
def add_outer(matrix: Matrix, z: Vector, d: Vector, scale: float, seen: int, spread: Array) -> None:
    """A += scale · z dᵀ. `spread` is zeroed scratch."""
    if not matrix.is_dense:
        for j in d.slots:
            column = matrix.columns[j]
            for row in z.slots[:16]:  # Most cells miss the cache; these misses overlap.
                prefetch(matrix.cells, column.start + _home(row, column.room))
        for at in range(d.slots.size):
            _add_to_column(matrix, matrix.columns[d.slots[at]], z, scale * d.values[at])
    elif z.slots.size * _DENSE_TRACE > padded(seen):
        add_scaled(spread, z, 1.0)
        for at in range(d.slots.size):
            add_dense(matrix.block[d.slots[at]], spread, scale * d.values[at], padded(seen))
        clear(spread, z)
    else:
        for at in range(d.slots.size):
            add_scaled(matrix.block[d.slots[at]], z, scale * d.values[at])


@primitive
def diagonal(matrix: Matrix, j: int) -> float:
    """A[j, j]."""
    if matrix.is_dense:
        return float(matrix.block[j, j])
    column = matrix.columns[j]
    return float(_find(matrix.cells, column, j).value) if column.room else 0.0


@primitive
def gather_column(matrix: Matrix, j: int, seen: int, into: Vector) -> Vector:
    """The non-zero entries of A[:, j], in no set order. `into` needs one spare entry."""
    count = np.uint64(0)
    if matrix.is_dense:
        for i in range(seen):
            into.slots[count], into.values[count] = i, matrix.block[j, i]
            count += np.uint64(matrix.block[j, i] != 0)
    else:
        column = matrix.columns[j]
        cells = matrix.cells[column.start : column.start + column.room]
        for i in range(cells.size):  # Without a branch: which cells are empty is unpredictable.
            into.slots[count], into.values[count] = cells[i].row - 1, cells[i].value
            count += np.uint64(cells[i].value != 0)
    return head(into, np.int64(count))


@kernel
def export_columns(matrix: Matrix, offsets: Array, rows: Array, values: Array) -> None:
    """Write A in compressed sparse column form. `rows` and `values` need one spare entry."""
    seen = offsets.size - 1
    for j in range(seen):
        into = Vector(rows[offsets[j] :], values[offsets[j] :])
        offsets[j + 1] = offsets[j] + gather_column(matrix, j, seen, into).slots.size


@kernel
def import_columns(matrix: Matrix, offsets: Array, rows: Array, values: Array) -> None:
    """Add compressed sparse columns to an empty A that has room for them."""
    for j in range(offsets.size - 1):
        entries = Vector(rows[offsets[j] : offsets[j + 1]], values[offsets[j] : offsets[j + 1]])
        if matrix.is_dense:
            add_scaled(matrix.block[j], entries, 1.0)
        else:
            _add_to_column(matrix, matrix.columns[j], entries, 1.0)
