"""Transitions that `add` took one at a time, as a flat list of fields until they become a batch.

The list is flat because one object per row doubles the time of `add` in garbage collection.
"""

import math
import struct
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np

from ilstd_core.data.arrays import SCALARS, as_number
from ilstd_core.data.batch import COLUMNS, Batch, flags_of
from ilstd_core.data.clock import LATEST
from ilstd_core.data.features import Rows, Sparse, from_bytes
from ilstd_core.data.observations import Observations, join_states
from ilstd_core.data.schema import Cells, Schema
from ilstd_core.data.tables import flatten, paths_to
from ilstd_core.errors import InvalidInput
from ilstd_core.settings import Settings

# A row is two fields for φ and two for φ′, then these arguments, then roughly how many numbers it
# holds. The two are the index and value bytes of a vector, or the bytes of an observation's cells
# and the schema that they follow.
_KEYWORDS = ("terminated", "truncated", "reward", "lane", "discount", "ratio")
FIELDS = 4 + len(_KEYWORDS) + 1
Row: TypeAlias = tuple[Any, ...]
# What a row counts for beside its vectors, where waiting transitions are measured in numbers.
ROW_SIZE = 8
_LABELS = SCALARS | {str, np.str_}


class CellPacker:
    """Makes `Cells` in about a microsecond, of an observation that adds nothing to the schema."""

    def __init__(self, schema: Schema, peak: float) -> None:
        self.schema, self._peak, self._width = schema, peak, schema.width
        self._pack = struct.Struct(f"<{schema.width}d").pack
        self._names, self._paths = list(schema.names), paths_to(schema.names)
        self._labels: dict[int, dict[Any, int]] = {column: {} for column in schema.label_columns}
        for number, (column, text) in enumerate(schema.labels):
            self._labels[column][text] = number
        self._label_columns = list(self._labels.items())

    def pack(self, given: Any) -> Cells | None:
        """None leaves `given` for the general conversion to take, or to refuse."""
        if type(given) is np.ndarray and given.ndim == 1 and given.dtype.kind in "fiub":
            cells = given.tolist()
        elif (cells := self._cells(given)) is None:
            return None
        if len(cells) != self._width or not self.schema.started:
            return None
        try:
            for column, numbers in self._label_columns:
                cell = cells[column]
                cells[column] = numbers[cell] if cell in numbers else self._number(column, cell)
            if not math.hypot(*cells) <= self._peak and any(abs(x) > self._peak for x in cells):
                return None
            time = cells[clock] if isinstance(clock := self.schema.clock, int) else 0.0
            if abs(time) > LATEST or type(time) in (bool, np.bool_):
                return None
            if self.schema.undecided and not all(
                math.isnan(cells[column]) for column in self.schema.undecided
            ):
                return None
        except (KeyError, TypeError, OverflowError):
            return None
        packed = Cells()
        packed.data, packed.schema = self._pack(*cells), self.schema
        return packed

    def _cells(self, given: Any) -> list[Any] | None:
        if type(given) in _LABELS:
            return [given]
        if type(given) in (list, tuple) and _LABELS.issuperset(map(type, given)):
            return list(given)
        if type(given) is dict and self._names:
            cells = [given.get(name, ...) for name in self._names]
            if _LABELS.issuperset(map(type, cells)):
                return cells
        if given is None or isinstance(given, Rows | Sparse) or hasattr(given, "columns"):
            return None
        try:
            names, cells = flatten("phi", given, self._paths or None)
            if names and names != self._names:
                cells = [cells[at] for at in self.schema.order("phi", names)]
        except InvalidInput:
            return None
        return [cell if type(cell) in _LABELS else as_number(cell) for cell in cells]

    def _number(self, column: int, cell: Any) -> float:
        """The number of a label that is given as a whole number. KeyError if it is new."""
        if isinstance(cell, str) or (cell % 1 and not math.isnan(cell)):
            raise KeyError(cell)
        if math.isnan(cell):
            return math.nan
        numbers = self._labels[column]
        numbers[cell] = numbers[str(int(cell))]
        return numbers[cell]


def plain_rewards(given: Any, signals: int, peak: float) -> list[float] | None:
    """A copy of one reward for each of several signals, or None unless they are plainly good."""
    listed = given.tolist() if type(given) is np.ndarray and given.ndim == 1 else given
    if type(listed) not in (list, tuple) or len(listed) != signals:
        return None
    good = {float, int, np.float64}.issuperset(map(type, listed))
    return list(listed) if good and all(-peak <= each <= peak for each in listed) else None


def gather(fields: list[Any], settings: Settings) -> Batch:
    """The batch of one or more rows, which `AddingMixin.add` has checked."""
    lists, rows = [fields[at::FIELDS] for at in range(FIELDS - 1)], len(fields) // FIELDS
    given = dict(zip(_KEYWORDS, lists[4:], strict=True))
    columns: dict[str, Any] = {"flags": flags_of(given["terminated"], given["truncated"])}
    for name in COLUMNS.keys() - columns:
        column = COLUMNS[name]
        values = given.get(column.keyword)
        default = column.default(settings) if column.default else None
        if values is None or (
            column.default and values[0] in (None, default) and values.count(values[0]) == rows
        ):
            columns[name] = column.left_out(rows, settings)
        else:
            if column.default:
                values = [default if value is None else value for value in values]
            columns[name] = np.array(values, column.dtype).reshape(column.shape(rows, settings))
    states = from_bytes if settings.width else _observations
    return Batch(states(*lists[:2]), states(*lists[2:4]), **columns)


def _observations(cells: list[bytes], schemas: list[Schema]) -> Rows:
    table = np.frombuffer(b"".join(cells)).reshape(len(cells), -1)
    parts, start = [], 0
    for _, run in groupby(map(id, schemas)):
        schema, rows = schemas[start], slice(start, start := start + len(list(run)))
        parts.append(Observations.of(table[rows], schema.names, schema.labels))
    return parts[0] if len(parts) == 1 else join_states(parts)
