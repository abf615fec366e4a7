"""Arrays as users have them, turned into NumPy's without importing the libraries that made them."""

import decimal
import math
import numbers
import reprlib
import sys
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ilstd_core.errors import InvalidInput

SCALARS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})
_NUMBERS = (numbers.Real, np.bool_, decimal.Decimal)


def if_imported(module: str, name: str) -> Any:
    """A name from a library, or None: whoever has that library's objects has imported it.

    The name is also missing while another thread is part of the way through the import.
    """
    return getattr(sys.modules.get(module), name, None)


def numeric_array(name: str, given: object) -> NDArray[Any]:
    """`given` as booleans, integers or floats, with NaN where a cell is missing or masked.

    The result may share memory with `given`.
    """
    array = any_array(name, given)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind != "O" or given is None:
        raise InvalidInput(f"{name} must be real numbers, not {reprlib.repr(given)}")
    converted = np.empty(array.size)
    for at, cell in enumerate(array.flat):
        if (number := as_number(cell)) is None:
            row = f"row {at * len(array) // array.size}: " if array.ndim else ""
            raise InvalidInput(f"{row}{name} must be real numbers, not {reprlib.repr(cell)}")
        converted[at] = number
    return converted.reshape(array.shape)


def per_row(name: str, given: object, rows: int, width: int = 1) -> NDArray[Any]:
    """`given` in the shape (rows, width). With a width of 1, one value stands for every row."""
    values = numeric_array(name, given)
    if values.shape == (rows, width) or (values.shape == (rows * width,) and 1 in (rows, width)):
        return values.reshape(rows, width)
    if width == 1 and not values.ndim:
        return np.full((rows, 1), values)
    wanted = "be one value" if rows == 1 else f"have shape ({rows},) or be one value"
    wanted = wanted if width == 1 else f"have shape ({rows}, {width})"
    raise InvalidInput(f"{name} must {wanted}, but has shape {values.shape}")


def any_array(name: str, given: Any) -> NDArray[Any]:
    """`given` as an array of numbers if it plainly is one, else of objects or of its own type."""
    if isinstance(given, list | tuple):
        return _from_sequence(name, given)
    if isinstance(given, np.ma.MaskedArray):
        data = given.data.astype(np.float64 if given.dtype.kind in "biuf" else object)
        return np.where(given.mask, math.nan, data) if given.mask.any() else given.data
    try:
        if hasattr(given, "detach"):  # A PyTorch tensor, which may need gradients or be on a GPU.
            given = given.detach().cpu().to_dense()
            given = given.double() if given.is_floating_point() else given
        array = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidInput(f"{name} cannot be read as an array: {error}") from None
    if array.dtype.kind == "V" and np.can_cast(array.dtype, np.float64):  # Such as JAX's bfloat16.
        return array.astype(np.float64)
    if array.dtype.kind in "Mm":  # As Python objects, nanoseconds would be bare integers.
        return array.astype(f"{array.dtype.kind}8[us]")
    return array.astype(object) if array.dtype.kind in "UT" else array


def as_number(cell: Any) -> float | None:
    """One cell as a float, which is NaN if the cell is missing. None if it is no real number."""
    if isinstance(cell, _NUMBERS):
        try:
            return float(cell)
        except OverflowError:
            return math.inf
    missing = (None, np.ma.masked, if_imported("pandas", "NA"), if_imported("pandas", "NaT"))
    return math.nan if any(cell is marker for marker in missing) else None


def _from_sequence(name: str, given: list[Any] | tuple[Any, ...]) -> NDArray[Any]:
    """NumPy alone would drop the masks of the items, and turn numbers beside text into text."""
    kinds = set(map(type, given))
    if kinds <= {list, tuple}:
        plain = SCALARS.issuperset(map(type, chain.from_iterable(given)))
    else:
        plain = kinds <= SCALARS or kinds == {np.ndarray}
    items = given if plain else [any_array(name, item) for item in given]
    try:
        array = np.array(items)
    except (TypeError, ValueError):
        shapes = [np.shape(item) for item in items]
        row = next((at for at, shape in enumerate(shapes) if shape != shapes[0]), 0)
        raise InvalidInput(
            f"{name} must be in rows of equal length, but row {row} has shape {shapes[row]} and "
            f"row 0 has {shapes[0]}"
        ) from None
    if array.dtype.kind in "biuf":
        return array
    cells = [any_array(name, item).astype(object).ravel() for item in items]
    return np.concatenate(cells).reshape(array.shape)
