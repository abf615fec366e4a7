"""Operations on A, in either layout.

No result depends on the layout or on the order of cells in a column: each entry of an output is a
sum in column order, and an absent entry only adds zero.

Adding a dense z(φ − gφ′)ᵀ to the block at every step would be bound by memory. So a few dozen pairs
are *held*, and added as one product. A column that is read meanwhile gets their part added.
Each entry is one chain of multiply-adds in order of time, so when they are added changes no bit.
"""

from typing import Any

import numpy as np

from ilstd_core.kernels.jit import kernel, primitive, subroutine
from ilstd_core.kernels.native import prefetch
from ilstd_core.kernels.products import add_product
from ilstd_core.kernels.state import Array, Matrix, State, Vector
from ilstd_core.kernels.vectors import GOLDEN, add_dense, add_scaled, padded

# Columns of A are skipped in groups of this many, if no held row touches them.
_GROUP = 8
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
    cells, usage, start = matrix.cells, matrix.usage[0], column.start
    old, size = cells[start : start + column.room], _logarithm(room)
    if usage.free[size]:  # A free stretch's first value links to the next of its length.
        column.start = usage.free[size] - 1
        link = cells[column.start]
        usage.free[size], link.value = link.value, 0.0
    else:
        column.start = usage.handed_out
        usage.handed_out += room
    column.room = room
    for at in range(old.size):
        entry = old[at]
        if entry.row:
            cell = _find(cells, column, entry.row - 1)
            cell.row, cell.value = entry.row, entry.value
            entry.row, entry.value = 0, 0.0
    if old.size:
        size, link = _logarithm(old.size), old[0]
        link.value, usage.free[size] = usage.free[size], start + 1


@primitive
def _logarithm(room: int) -> int:
    power = 0
    while room >> power > 1:
        power += 1
    return power


@primitive
def _add_to_column(matrix: Matrix, column: Any, z: Vector, scale: float) -> None:
    for i in range(z.slots.size):
        if 4 * column.count >= 3 * column.room:
            _move(matrix, column, max(2 * column.room, room_for(z.slots.size)))
        cell = _find(matrix.cells, column, z.slots[i])
        is_new = cell.row == 0
        column.count += is_new
        matrix.usage[0].filled += is_new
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
def add_outer(state: State, z: Vector, d: Vector, scale: float) -> None:
    """A += scale · z dᵀ."""
    matrix, usage, seen = state.matrix, state.matrix.usage[0], state.counters[0].seen
    if usage.held and (usage.held == matrix.held.shape[1] or not d.dense):
        flush(matrix, seen)
    if d.dense:
        traces, differences = matrix.held[0, usage.held], matrix.held[1, usage.held]
        for i in range(z.values.size):
            traces[i] = scale * z.values[i]
        for i in range(d.values.size):
            differences[i] = d.values[i]
        usage.held += 1
    elif not matrix.is_dense:
        for j in d.slots:
            column = matrix.columns[j]
            for row in z.slots[:16]:  # Most cells miss the cache; these misses overlap.
                prefetch(matrix.cells, column.start + _home(row, column.room))
        for at in range(d.slots.size):
            _add_to_column(matrix, matrix.columns[d.slots[at]], z, scale * d.values[at])
    elif z.slots.size * _DENSE_TRACE > padded(seen):
        spread = state.scratch.dense
        add_scaled(spread, z, 1.0)
        for at in range(d.slots.size):
            add_dense(matrix.block[d.slots[at]], spread, scale * d.values[at], padded(seen))
        for slot in z.slots:
            spread[slot] = 0.0
    else:
        for at in range(d.slots.size):
            add_scaled(matrix.block[d.slots[at]], z, scale * d.values[at])


@kernel
def flush(matrix: Matrix, seen: int) -> None:
    """Add the held rows to the block. All but the step itself need that before they read A."""
    usage, n, first = matrix.usage[0], padded(seen), 0
    for j in range(0, n + 1 if usage.held else 0, _GROUP):
        if j == n or not _touches(matrix.held[1], usage.held, j):
            _add_held(matrix.block[first:j, :n], matrix, first)
            first = j + _GROUP
    usage.held = 0


@primitive
def _touches(differences: Array, count: int, first: int) -> bool:
    for t in range(count):
        for j in range(_GROUP):
            if differences[t, first + j]:
                return True
    return False


@subroutine
def _add_held(columns: Array, matrix: Matrix, first: int) -> None:
    """Add the held rows' part of A's columns from `first` on, each of which is a row here."""
    count = matrix.usage[0].held
    differences = matrix.held[1, :count, first : first + len(columns)]
    add_product(columns, differences.T, matrix.held[0, :count])


@primitive
def column_of(state: State, j: int) -> Vector:
    """A[:, j], which lasts until the next is asked for."""
    matrix, seen = state.matrix, state.counters[0].seen
    slots, values = state.scratch.column_slots, state.scratch.column
    if not matrix.is_dense:
        return gather_column(matrix, j, seen, slots, values)
    if not matrix.usage[0].held:
        return Vector(slots[:0], matrix.block[j, :seen], True)
    for i in range(padded(seen)):
        values[i] = matrix.block[j, i]
    _add_held(values[None, : padded(seen)], matrix, j)
    return Vector(slots[:0], values[:seen], True)


@primitive
def diagonal(matrix: Matrix, j: int, column: Vector) -> float:
    """A[j, j], given `column_of` j."""
    if column.dense:
        return float(column.values[j])
    return float(_find(matrix.cells, matrix.columns[j], j).value) if column.slots.size else 0.0


@primitive
def gather_column(matrix: Matrix, j: int, seen: int, slots: Array, values: Array) -> Vector:
    """The non-zero entries of A[:, j], in no set order. The arrays need one spare entry."""
    count = np.uint64(0)
    if matrix.is_dense:
        for i in range(seen):
            slots[count], values[count] = i, matrix.block[j, i]
            count += np.uint64(matrix.block[j, i] != 0)
    else:
        column = matrix.columns[j]
        cells = matrix.cells[column.start : column.start + column.room]
        for i in range(cells.size):  # Without a branch: which cells are empty is unpredictable.
            slots[count], values[count] = cells[i].row - 1, cells[i].value
            count += np.uint64(cells[i].value != 0)
    return Vector(slots[: np.int64(count)], values[: np.int64(count)], False)


@kernel
def export_columns(matrix: Matrix, offsets: Array, rows: Array, values: Array) -> None:
    """Write A in compressed sparse column form. `rows` and `values` need one spare entry."""
    seen = offsets.size - 1
    for j in range(seen):
        at = offsets[j]
        offsets[j + 1] = at + gather_column(matrix, j, seen, rows[at:], values[at:]).slots.size


@kernel
def import_columns(matrix: Matrix, offsets: Array, rows: Array, values: Array) -> None:
    """Add compressed sparse columns to an empty A that has room for them."""
    for j in range(offsets.size - 1):
        first, last = offsets[j], offsets[j + 1]
        entries = Vector(rows[first:last], values[first:last], False)
        if matrix.is_dense:
            add_scaled(matrix.block[j], entries, 1.0)
        else:
            _add_to_column(matrix, matrix.columns[j], entries, 1.0)
