"""The column that tells the time. Its cells are held as seconds since 1970 on the local clock."""

import datetime
import reprlib
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ilstd_core.data.arrays import as_number
from ilstd_core.data.features import Floats
from ilstd_core.errors import InvalidInput

# This is past the year 5000, so a larger number counts something shorter than seconds.
LATEST = 1e11
_EPOCH = datetime.datetime(1970, 1, 1)


def without_zone(column: Any) -> Any:
    """A column of pandas, Polars or Arrow with its times as a clock in their zone shows them."""
    kind = getattr(column, "dtype", None)
    if getattr(kind, "tz", None) and hasattr(column, "dt"):
        return column.dt.tz_localize(None)
    if getattr(kind, "time_zone", None):
        return column.dt.replace_time_zone(None)
    if kind is None and getattr(getattr(column, "type", None), "tz", None):
        return np.array(column.to_pylist(), object)
    return column


def holds_times(column: NDArray[Any]) -> bool:
    """Whether a column has datetimes."""
    kinds = set(map(type, column)) if column.dtype == object else {column.dtype.type}
    return any(issubclass(kind, datetime.date | np.datetime64) for kind in kinds)


def as_seconds(title: str, column: NDArray[Any]) -> Floats:
    """The cells of a clock, with NaN for those that are missing."""
    if column.dtype.kind == "M":
        column = (column - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    elif column.dtype.kind not in "iuf":
        column = np.array([_seconds(*each, title) for each in enumerate(column.tolist())])
    check_seconds(title, column := column.astype(np.float64))
    return column


def _seconds(row: int, cell: Any, title: str) -> float:
    """One cell of a clock, which may be ISO 8601 text."""
    if isinstance(cell, str) and "-" in cell:
        with suppress(ValueError):
            cell = datetime.datetime.fromisoformat(cell)
    if not isinstance(cell, bool | np.bool_) and (number := as_number(cell)) is not None:
        return number
    if not isinstance(cell, datetime.date):
        raise not_a_time(row, title, cell)
    time = cell.time() if isinstance(cell, datetime.datetime) else datetime.time()
    return (datetime.datetime.combine(cell, time) - _EPOCH).total_seconds()


def check_seconds(title: str, seconds: Floats) -> None:
    """Refuse numbers that cannot be seconds since 1970."""
    for row in np.flatnonzero(np.abs(seconds) > LATEST):
        raise not_a_time(int(row), title, seconds[row].item())


def not_a_time(row: int, title: str, cell: object) -> InvalidInput:
    """The refusal of a cell of the clock."""
    return InvalidInput(
        f"row {row}: {title} is the clock, so it takes datetimes or seconds since 1970, not "
        f"{reprlib.repr(cell)}"
    )


def not_the_clock(title: str) -> InvalidInput:
    """The refusal of datetimes in another column."""
    return InvalidInput(
        f"{title} holds datetimes, which only the clock may: name one column in Auto(clock=...), "
        "and leave out the other times or turn them into numbers"
    )
