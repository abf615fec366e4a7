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
_LATEST = 1e11
_EPOCH = datetime.date(1970, 1, 1).toordinal()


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
    if column.dtype != object:
        return column.dtype.kind == "M"
    return any(issubclass(kind, datetime.date) for kind in set(map(type, column)))


def as_seconds(title: str, column: NDArray[Any]) -> Floats:
    """The cells of a clock, with NaN for those that are missing."""
    if column.dtype.kind == "M":
        seconds: Floats = (column - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    elif column.dtype.kind in "iuf":
        seconds = column.astype(np.float64)
    else:
        found = [seconds_of(cell) for cell in column]
        if None in found:
            raise not_a_time(found.index(None), title, column.tolist()[found.index(None)])
        seconds = np.array(found, np.float64)
    check_seconds(title, seconds)
    return seconds


def seconds_of(cell: Any) -> float | None:
    """One cell of a clock, which may be ISO 8601 text. None if it is no time."""
    if isinstance(cell, str) and "-" in cell:
        with suppress(ValueError):
            cell = datetime.datetime.fromisoformat(cell)
    number = None if isinstance(cell, bool | np.bool_) else as_number(cell)
    if number is not None or not isinstance(cell, datetime.date):
        return number
    seconds = 86_400 * (cell.toordinal() - _EPOCH)
    if not isinstance(cell, datetime.datetime):
        return float(seconds)
    seconds += 3600 * cell.hour + 60 * cell.minute + cell.second
    return (seconds * 10**6 + cell.microsecond) / 1e6


def check_seconds(title: str, seconds: Floats) -> None:
    """Refuse numbers that cannot be seconds since 1970."""
    for row in np.flatnonzero(np.abs(seconds) > _LATEST):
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
