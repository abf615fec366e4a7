"""Tables whose columns have types: DataFrames, mappings, and Parquet, HDF5 and .npz files."""

import json
import math
import reprlib
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from functools import reduce
from itertools import chain
from pathlib import Path
from statistics import mode
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ilstd.extras import require
from ilstd.logs.reading.database import block_rows
from ilstd.logs.reading.table import MAX_PARTS, OPAQUE, Key, Table, check_width, header_keys
from ilstd.logs.wording import excerpt, listing
from ilstd_core.data.arrays import as_number
from ilstd_core.errors import InvalidInput

_FLAGS = "terminals", "timeouts", "dones", "episode_starts"


def read_frame(table: Table, data: Any) -> None:
    """Add a pandas DataFrame, a mapping of columns, or a table that Arrow takes, as Polars' are."""
    table.begin("row")
    if hasattr(data, "iloc"):
        if any(data.index.names) or data.index.dtype.kind in "mM":
            data = data.reset_index(allow_duplicates=True)
        add_columns(table, header_keys(data.columns), [each for _, each in data.items()])
    elif isinstance(data, Mapping):
        columns = dict(chain(*map(_leaves, header_keys(data), data.values())))
        if len({len(column) for column in columns.values()}) > 1:
            raise InvalidInput("the table's columns differ in length")
        add_columns(table, list(columns), list(columns.values()))
    elif hasattr(data, "__arrow_c_stream__"):
        arrow = require("pyarrow").table(data)
        _add_batches(table, arrow.column_names, arrow.to_batches(block_rows(arrow.num_columns)))
    else:
        raise InvalidInput(
            "a log must be a path, a list of paths, a DataFrame or a mapping of columns, not "
            f"{reprlib.repr(data)}"
        )


@contextmanager
def opened(path: Path) -> Iterator[Mapping[str, Any]]:
    """The arrays of an .npz or HDF5 file."""
    zipped = zipfile.is_zipfile(path) or path.suffix.lower() == ".npz"
    try:
        file = np.load(path) if zipped else require("h5py").File(path, "r")
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InvalidInput(
            f"{path}: not valid HDF5 or .npz, or damaged or cut short: {error}"
        ) from None
    with file:
        yield file


def read_arrays(table: Table, path: Path) -> list[Key]:
    """Add the arrays that are as long as `rewards`, or else have the most common length."""
    with opened(path) as file:
        found: dict[Key, Any] = {}
        for key, name in zip(header_keys(file), file, strict=True):
            try:
                found |= _leaves(key, file[name])
            except ValueError as error:  # It was pickled, and to unpickle it could run any code.
                table.notes.append(f"did not read {excerpt(name)}: {error}.")
        lengths = {key: each.shape[:1] for key, each in found.items()}
        rows = lengths.get(Key("rewards")) or mode(lengths.values() or [()])
        keys = [key for key in found if lengths[key] == rows != ()]
        if others := [key.name for key in found if key not in keys]:
            table.notes.append(f"did not read {listing(others)}, which have another length.")
        add_columns(table, keys, [found[key] for key in keys])
    return keys


def read_parquet(table: Table, file: IO[bytes], name: str) -> list[Key]:
    """Add a Parquet file. PyArrow reads its pages, since DuckDB would not verify them."""
    arrow = require("pyarrow")
    try:
        parquet = require("pyarrow.parquet").ParquetFile(
            file, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True
        )
        layout, names = parquet.metadata, parquet.schema_arrow.names
        groups = [layout.row_group(at) for at in range(layout.num_row_groups)]
        weight = sum(group.total_byte_size for group in groups) // max(layout.num_rows, 1)
        size = min(block_rows(len(names)), 2**24 // (weight + 1) + 1)
        parts = (parquet.iter_batches(size, [at], use_threads=False) for at in range(len(groups)))
        done = _add_batches(table, names, chain.from_iterable(parts))
    except (arrow.ArrowException, OSError, UnicodeError) as error:
        raise InvalidInput(f"{name}: not valid Parquet, or damaged or cut short: {error}") from None
    if done != layout.num_rows:
        raise InvalidInput(f"{name} is damaged: it has {done:,} of its {layout.num_rows:,} rows")
    return header_keys(names)


def add_columns(table: Table, keys: list[Key], columns: list[Any]) -> None:
    """Add rows. A column of several dimensions has parts."""
    refuse_side_by_side({key.name: column for key, column in zip(keys, columns, strict=True)})
    shapes = [getattr(column, "shape", (0,))[1:] for column in columns]
    size = block_rows(sum(min(math.prod(shape), MAX_PARTS) for shape in shapes))
    for start in range(0, rows := max(map(len, columns), default=0), size):
        stop, parts = min(start + size, rows), dict[Key, Any]()
        for key, column, shape in zip(keys, columns, shapes, strict=True):
            if math.prod(shape) > MAX_PARTS:
                parts[key] = np.full(stop - start, OPAQUE, object)
                continue
            cells = getattr(column, "iloc", column)[start:stop]
            for index in np.ndindex(shape):
                part = _cells(cells[:, *index] if index else cells)
                parts[reduce(Key.part, index, key)] = np.ascontiguousarray(part)
        _add_block(table, parts, stop - start, dict)


def refuse_side_by_side(columns: Mapping[str, Any]) -> None:
    """Refuse arrays with an axis of environments, which would pass for parts of one state."""
    for name in (name for name in _FLAGS if name in columns):
        shape: tuple[int, ...] = getattr(columns[name], "shape", ())
        if math.prod(shape[1:]) > 1:
            raise InvalidInput(
                f"{name} must have one number per row, but has the shape {shape}, as if it held "
                "environments side by side, like a buffer of Stable-Baselines3: stack each array "
                "with np.concatenate(x.swapaxes(0, 1)), and add the array episodes = "
                f"np.repeat(range({shape[1]}), {shape[0]})"
            )


def _add_block(table: Table, parts: dict[Key, Any], rows: int, form: Callable[..., Any]) -> None:
    block = {"place": table.place + 1 + np.arange(rows)}
    block |= {f"c{at}": column for at, column in enumerate(parts.values())}
    table.database.connection.register("block", form(block))
    table.add(list(parts), "FROM block")
    table.place += rows


def _leaves(key: Key, column: Any) -> Iterator[tuple[Key, Any]]:
    if isinstance(column, Mapping):
        for name, part in column.items():
            yield from _leaves(key.part(str(name)), part)
    else:
        is_hdf5_text = hasattr(column, "asstr") and require("h5py").check_string_dtype(column.dtype)
        yield key, column.asstr(errors="replace") if is_hdf5_text else column


def _cells(column: Any) -> NDArray[Any]:
    """Numbers, times or else text."""
    kind = getattr(column, "dtype", None)
    if isinstance(column, list) and {*map(type, column)} in ({float}, {float, int}):
        return np.array(column, np.float64)
    if isinstance(kind, np.dtype) and not np.ma.is_masked(column):
        array: NDArray[Any] = np.asarray(column)
        if kind.kind == "m":
            return np.asarray(array / np.timedelta64(1, "s"))
        if kind.kind in "biuf":
            return array.astype(np.float32 if kind == np.float16 else kind.newbyteorder("="))
        if kind.kind == "M":
            return array if kind == "M8[ns]" else array.astype("M8[us]")
    cells = column.tolist() if hasattr(column, "tolist") else column
    return np.array([it if type(it) is str and it.isascii() else _text(it) for it in cells], object)


def _text(cell: Any) -> str:
    if isinstance(cell, dict | list | tuple | np.ndarray):
        return json.dumps(cell, default=lambda x: x.tolist() if hasattr(x, "tolist") else _text(x))
    if isinstance(cell, bytes):
        return OPAQUE
    if isinstance(cell, timedelta):
        return str(cell.total_seconds())
    if isinstance(cell, str | int | np.integer) or (number := as_number(cell)) is None:
        return str(cell).encode(errors="backslashreplace").decode()
    return "" if math.isnan(number) else str(number).removesuffix(".0")


def _add_batches(table: Table, names: list[str], batches: Any) -> int:
    """Add Arrow's batches, and say how many rows they had."""
    keys, start = header_keys(names), table.place
    for batch in batches:
        parts = dict(chain(*map(_arrow_parts, keys, batch.columns)))
        _add_block(table, parts, len(batch), require("pyarrow").table)
    return table.place - start


def _arrow_parts(key: Key, column: Any) -> Iterator[tuple[Key, Any]]:
    """Unpack lists and structs here, since by way of JSON that takes ten times as long."""
    arrow, compute, innermost = require("pyarrow"), require("pyarrow.compute"), column
    lists = arrow.ListType, arrow.LargeListType, arrow.FixedSizeListType
    while type(innermost.type) in lists:
        innermost = innermost.flatten()
    if arrow.types.is_struct(column.type):
        for field, part in zip(column.type, column.flatten(), strict=True):
            yield from _arrow_parts(key.part(field.name), part)
    elif "binary" in str(innermost.type) or len(innermost) > MAX_PARTS * len(column):
        yield key, arrow.array([OPAQUE] * len(column), arrow.string())
    elif innermost is not column:
        sizes, items = compute.list_value_length(column).fill_null(0).to_numpy(), column.flatten()
        check_width(longest := sizes.max(initial=0))
        for at in range(longest):
            places = arrow.array(sizes.cumsum() - sizes + at, mask=sizes <= at)
            yield from _arrow_parts(key.part(at), items.take(places))
    elif getattr(column.type, "tz", None):  # DuckDB would forget the local clock.
        yield key, compute.strftime(column, "%Y-%m-%d %H:%M:%S%z")
    else:
        yield key, column.cast("float32") if column.type == "halffloat" else column
