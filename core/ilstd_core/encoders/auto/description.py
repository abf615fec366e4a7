"""`Auto` as users make it, with the checks of its arguments. `coder` applies it."""

import reprlib
import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ilstd_core import checks
from ilstd_core.checks import settle
from ilstd_core.data.observations import MAX_COLUMNS, check_names, check_width
from ilstd_core.encoders.auto.options import Options
from ilstd_core.encoders.base import Coder
from ilstd_core.errors import InvalidInput

# A is dense, so memory and the time of a step grow as the square of this.
MAX_SIZE = 4096


@dataclass(frozen=True, init=False, repr=False)
class Auto(Options):
    """Make features from raw observations, with no ranges or scales to give.

    It is the encoder when neither `features` nor `encoder` is given. An observation is a number,
    an array, a tuple, a mapping or a row of a DataFrame. A cell that is NaN, None or masked is
    missing, which costs no transition.

    Args:
        columns: How many columns there are, or their names. By default they are taken from the
            first transition. Once there are names, mappings and DataFrames are matched by name.
        categories: The names or positions of the columns that hold labels, which are text or whole
            numbers. Text columns are taken as such unasked. A session takes 1,024 labels in all.
        history: Add each column's recent trend, for sensors that do not show the whole state.
        clock: The name or position of the column that holds the time, as datetimes or seconds
            since 1970. It gives the time of day and of the week, on the local clock if it has a
            zone. A column of datetimes is the clock unasked.
        size: How many non-linear features there are.
        fitted: The state of a frozen encoder. Take one from `.encoder` rather than giving this.
    """

    def __init__(
        self,
        columns: int | Iterable[str] | None = None,
        *,
        categories: Iterable[int | str] = (),
        history: bool = False,
        clock: int | str | None = None,
        size: int = 256,
        fitted: bytes = b"",
    ) -> None:
        if not isinstance(history, bool | np.bool_):
            raise InvalidInput(f"history must be True or False, not {reprlib.repr(history)}")
        settle(
            self,
            columns=_columns(columns),
            categories=_categories(categories),
            history=bool(history),
            size=checks.whole("size", size, 0, MAX_SIZE),
            fitted=fitted,
            clock=None if clock is None else _column("clock", clock),
        )
        schema = self.schema
        by_name = any(isinstance(each, str) for each in (*self.categories, self.clock))
        if schema.names or (schema.width and not by_name):
            schema.declared(schema.names, schema.width)
            schema.clock_among(schema.names, schema.width)

    def __repr__(self) -> str:
        frozen = f", fitted=<{zlib.crc32(self.fitted):08x}>" if self.fitted else ""
        options = f"categories={self.categories}, history={self.history}, size={self.size}"
        clock = "" if self.clock is None else f", clock={self.clock!r}"
        return f"Auto({self.columns}, {options}{clock}{frozen})"

    def start(self) -> Coder:
        """A coder that has seen no transitions."""
        from ilstd_core.encoders.auto.coder import AutoCoder  # noqa: PLC0415 - it may load numba.

        return AutoCoder(self)


def _columns(given: int | Iterable[str] | None) -> int | tuple[str, ...] | None:
    if given is None:
        return None
    if not isinstance(given, Iterable):
        count = checks.whole("columns", given, 1, 2**63)
        check_width("an observation", count)
        return count
    names = () if isinstance(given, str) else tuple(given)
    if not names or not all(isinstance(name, str) for name in names):
        raise InvalidInput(f"columns must be a count or a list of names, not {reprlib.repr(given)}")
    check_width("an observation", len(names))
    check_names(names)
    return tuple(map(str, names))


def _column(setting: str, given: int | str) -> int | str:
    if not isinstance(given, str):
        return checks.whole(setting, given, 0, MAX_COLUMNS - 1)
    check_names([given])
    return str(given)


def _categories(given: Iterable[int | str]) -> tuple[int | str, ...]:
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    columns = {_column("a position in categories", each) for each in listed}
    check_width("categories", len(columns) or 1)
    return tuple(sorted(columns, key=lambda each: (isinstance(each, str), each)))
