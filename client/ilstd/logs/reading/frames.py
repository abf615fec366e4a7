"""Tables whose columns have types: Parquet files and DataFrames."""

import reprlib
from collections.abc import Iterator, Mapping
from typing import IO, Any

import numpy as np

from ilstd.extras import require
from ilstd.logs.reading.blocks import Block, Cells, block_rows, header_keys
from ilstd.logs.reading.nesting import unpack
from ilstd_core.errors import InvalidInput


class Frame:
    """A pandas DataFrame, a mapping of columns, or a table that Arrow takes, such as Polars'."""

    name, advice, has_header = "the table", "", True

    def __init__(self, data: Any) -> None:
        self.notes: list[str] = []
        if hasattr(data, "iloc"):
            if any(data.index.names) or data.index.dtype.kind in "mM":
                data = data.reset_index(allow_duplicates=True)
            self._names, self._columns = list(data.columns), [each for _, each in data.items()]
        elif isinstance(data, Mapping):
            self._names, self._columns = list(data), list(data.values())
        elif hasattr(data, "__arrow_c_stream__"):
            table = require("pyarrow").table(data)
            self._names, self._columns = table.column_names, table.columns
        else:
            raise InvalidInput(
                "a log must be a path, a list of paths, a DataFrame or a mapping of columns, not "
                f"{reprlib.repr(data)}"
            )
        if len({len(column) for column in self._columns}) > 1:
            raise InvalidInput("the table's columns differ in length")

    def blocks(self) -> Iterator[Block]:
        """All the rows, with lists and objects unpacked."""
        keys, size = header_keys(self._names), block_rows(len(self._names))
        rows = range(1, max(map(len, self._columns), default=0) + 1)
        for start in range(0, len(rows), size):
            part = slice(start, start + size)
            cells = (_cells(getattr(each, "iloc", each)[part]) for each in self._columns)
            yield unpack(Block(dict(zip(keys, cells, strict=True)), "row", rows[part]))


def read_parquet(file: IO[bytes], name: str) -> Iterator[Block]:
    """The blocks of a Parquet file, whose pages are read one at a time and verified."""
    arrow, done = require("pyarrow"), 0
    try:
        parquet = require("pyarrow.parquet").ParquetFile(
            file, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True
        )
        keys, layout = header_keys(parquet.schema_arrow.names), parquet.metadata
        for number in range(layout.num_row_groups):
            group = layout.row_group(number)
            values = sum(group.column(at).num_values for at in range(group.num_columns))
            # An image or a long list weighs as much as many cells.
            weight = max(values, group.total_byte_size // 64) // max(group.num_rows, 1)
            for batch in parquet.iter_batches(block_rows(weight), [number], use_threads=False):
                columns = dict(zip(keys, map(_cells, batch.columns), strict=True))
                yield Block(columns, f"{name}, row", range(done + 1, done + len(batch) + 1))
                done += len(batch)
    except (arrow.ArrowException, OSError, UnicodeError) as error:
        raise InvalidInput(f"{name}: not valid Parquet, or damaged or cut short: {error}") from None
    if done != layout.num_rows:
        raise InvalidInput(f"{name} is damaged: it has {done:,} of its {layout.num_rows:,} rows")


def _cells(column: Any) -> Cells:
    if hasattr(column, "to_pylist"):
        return _arrow_cells(column)
    if hasattr(column, "iloc"):
        if column.dtype.kind == "M":
            return np.asarray(column.to_numpy("datetime64[ns]"))
        plain = isinstance(column.dtype, np.dtype) and column.dtype.kind != "O"
        column = column.to_numpy() if plain else column.astype(object).where(column.notna(), None)
    if isinstance(column, np.ma.MaskedArray):
        column = column.tolist()
    if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "biufmM":
        return column
    return list(column)


def _arrow_cells(column: Any) -> Cells:
    types, kind = require("pyarrow").types, column.type
    if types.is_time(kind) or types.is_decimal(kind):
        column = column.cast("string")
    # Whole numbers with nulls would become floats, which cannot tell long ids apart.
    whole = (types.is_integer(kind) or types.is_boolean(kind)) and not column.null_count
    moments = types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind)
    if whole or moments or types.is_floating(kind):
        return np.asarray(column)
    return list(column.to_pylist())
