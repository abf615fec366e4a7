"""What a batch's column is. Its conversion, its checks and its default follow from that."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ilstd_core.data.actions import Actions, not_taken, policy_width
from ilstd_core.data.arrays import per_row
from ilstd_core.data.features import first_outside, magnitude_cause, whole_numbers
from ilstd_core.errors import InvalidInput
from ilstd_core.limits import Limits


class RowSettings(Protocol):
    """Those of a session's `Settings` that say what a row holds."""

    @property
    def width(self) -> int: ...  # noqa: D102
    @property
    def gamma(self) -> float: ...  # noqa: D102
    @property
    def signals(self) -> int: ...  # noqa: D102
    @property
    def actions(self) -> Actions: ...  # noqa: D102


@dataclass(frozen=True)
class Column:
    """One number per transition, or several. A column with no entries stands for its default."""

    keyword: str
    """The argument of `add` that fills it."""
    dtype: type[np.generic] = np.float64
    low: float | None = None
    """The least value. None stands for minus the limit on magnitude."""
    high: float | None = None
    """The greatest value. None stands for the limit on magnitude."""
    default: Callable[[RowSettings], float] | None = None
    """What a row that leaves it out means. None if every row must have it."""
    width: Callable[[RowSettings], int] | None = None
    """How many numbers a row has, which makes the column 2-D. 0 if the session takes none."""

    def shape(self, rows: int, settings: RowSettings) -> tuple[int, ...]:
        """The shape of this column in a batch of `rows`, unless it is left empty."""
        return (rows,) if self.width is None else (rows, self.width(settings))

    def left_out(self, rows: int, settings: RowSettings) -> NDArray[Any]:
        """The column of a batch that does not give it."""
        if self.default is not None:
            return np.empty(0, self.dtype)
        if all(shape := self.shape(rows, settings)):
            raise InvalidInput(f"row 0: {self.keyword} is missing, and this session needs it")
        return np.empty(shape, self.dtype)

    def filled(self, values: NDArray[Any], rows: int, settings: RowSettings) -> NDArray[Any]:
        """`values`, or the default in each of `rows` if they are empty."""
        if values.size or self.default is None:
            return values
        return np.full(self.shape(rows, settings), self.default(settings), self.dtype)

    def convert(self, given: object, rows: int, settings: RowSettings) -> NDArray[Any]:
        """A copy of what a user gave for `rows` transitions, in this column's type and shape."""
        if given is None or (
            self.default and type(given) in (int, float) and given == self.default(settings)
        ):
            return self.left_out(rows, settings)
        if 0 in (shape := self.shape(rows, settings))[1:]:
            raise not_taken(self.keyword)
        values = per_row(self.keyword, given, *shape)
        if self.dtype is np.uint32:
            return whole_numbers(self.keyword, values).reshape(shape)
        return values.astype(self.dtype, order="C").reshape(shape)

    def check(self, values: NDArray[Any], limits: Limits) -> None:
        """Refuse values that are out of range, naming the first such row."""
        low = -limits.magnitude if self.low is None else self.low
        high = limits.magnitude if self.high is None else self.high
        if (at := first_outside(values.ravel(), low, high)) >= 0:
            value, cause = values.flat[at], f"outside [{low:g}, {high:g}]"
            passed = self.high if value > high else self.low
            cause = magnitude_cause(value, limits) if passed is None else f"is {value}, {cause}"
            raise InvalidInput(f"row {at * len(values) // values.size}: {self.keyword} {cause}")


POLICY = Column("policy", width=lambda settings: policy_width(settings.actions))
NEXT_POLICY = replace(POLICY, keyword="next_policy")
