"""Allocating the arrays that kernels work on."""

import ctypes
import functools
import logging
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from ilstd_core.data.features import Rows
from ilstd_core.kernels.records import Array, Spec, parts_of, specs_of
from ilstd_core.kernels.state import Vectors

Tree = TypeVar("Tree", bound=tuple[Any, ...])
"""A named tuple whose arrays each have a `Spec`."""

_log = logging.getLogger(__name__)
_CACHE_LINE = 64


def zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
    """A zeroed array that starts on a cache line, so that no vector load straddles two."""
    raw = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(raw.data))  # Quicker than `raw.ctypes`.
    return np.ndarray(shape, dtype, raw, -address % _CACHE_LINE)


def resized(array: Array, *shape: int) -> Array:
    """A copy of `array`, cut or padded with zeros to `shape`."""
    result = zeros(shape, array.dtype)
    shared = tuple(slice(min(old, new)) for old, new in zip(array.shape, shape, strict=True))
    result[shared] = array[shared]
    return result


def lengthened(array: Array, length: int) -> Array:
    """`array`, which is no longer to be used, with zeros added to make `length` rows.

    The result keeps spare room behind it, so that adding rows one at a time is cheap.
    """
    whole = array.base
    if not (type(whole) is _Spare and len(whole) >= length and whole.used == len(array)):
        whole = _Spare((length + length // 4, *array.shape[1:]), array.dtype)
        whole.view(np.uint8).fill(0)
        whole[: len(array)] = array
    whole.used = length
    return np.ndarray((length, *array.shape[1:]), array.dtype, whole)


class _Spare(np.ndarray[Any, Any]):
    used: int


def allocate(kind: type[Tree], sizes: Mapping[str, int]) -> Tree:
    """A named tuple of zeros. An axis that `sizes` leaves out has the length 0."""
    parts: Any = {
        name: zeros(p.shape(sizes), p.dtype) if isinstance(p, Spec) else allocate(p, sizes)
        for name, p in parts_of(kind).items()
    }
    return kind(**parts)


def resize(tree: Tree, sizes: Mapping[str, int]) -> Tree:
    """`tree`, which is no longer to be changed, with these lengths for the axes that they name."""

    def change(array: Array, spec: Spec) -> Array:
        if (shape := spec.shape(sizes, array.shape)) == array.shape:
            return array
        adds_lanes = (
            spec.axes[0] == "lanes" and shape > array.shape and shape[1:] == array.shape[1:]
        )
        return lengthened(array, shape[0]) if adds_lanes else resized(array, *shape)

    return _changed(tree, set(sizes), change)


def only_lanes(tree: Tree, kept: Array) -> Tree:
    """`tree` with the lanes that are `kept`, in order."""
    return _changed(tree, {"lanes"}, lambda array, _: array[: kept.size][kept])


def _changed(tree: Tree, axes: set[str], change: Callable[[Array, Spec], Array]) -> Tree:
    """Change each array that has one of the `axes`. A tuple in which none differs stays itself."""
    changes, kind = {}, cast(Any, type(tree))
    for name, part in parts_of(kind).items():
        old = new = getattr(tree, name)
        if not isinstance(part, Spec):
            new = _changed(old, axes, change)
        elif not axes.isdisjoint(part.axes):
            new = change(old, part)
        if new is not old:
            changes[name] = new
    return cast(Tree, kind._replace(tree, **changes)) if changes else tree


@functools.lru_cache(1024)
def bytes_at(kind: type, **sizes: int) -> int:
    """The bytes that `allocate` takes."""
    return sum(math.prod(s.shape(sizes)) * s.dtype.itemsize for s in specs_of(kind).values())


def read_only(array: Array) -> Array:
    """A read-only view. numba would compile a kernel again for each mix of writable inputs."""
    if not array.flags.writeable:
        return array
    view = array.view()
    view.flags.writeable = False
    return view


def read_only_rows(rows: Rows) -> Rows:
    """`read_only` for each array of `rows`."""
    return Rows(read_only(rows.offsets), read_only(rows.indices), read_only(rows.values))


def vectors_of(rows: Rows) -> Vectors:
    """Rows as kernels take them."""
    return Vectors(*map(np.ascontiguousarray, rows))


def total_bytes(tree: Any) -> int:
    """The bytes of all the arrays in nested tuples."""
    if isinstance(tree, tuple):
        return sum(map(total_bytes, tree))
    return tree.nbytes if isinstance(tree, np.ndarray) else 0


def checked_copy(
    name: str,
    stored: Array,
    shape: tuple[int | None, ...],
    low: float,
    high: float,
    dtype: DTypeLike = np.float64,
    *,
    exact: bool = False,
) -> Array:
    """A copy of a stored array. Raises ValueError unless it has this type and shape.

    None in `shape` stands for any length. For the rest, see `in_range`.
    """
    lengths = zip(shape, stored.shape, strict=False)
    shaped = stored.ndim == len(shape) and all(wanted in (None, got) for wanted, got in lengths)
    if not (stored.dtype == dtype and shaped):
        raise ValueError(f"the type or shape of {name} cannot be right")
    return resized(in_range(name, stored, low, high, exact=exact), *stored.shape)


def in_range(name: str, stored: Array, low: float, high: float, *, exact: bool = False) -> Array:
    """A stored array with every entry from `low` to `high`. Use the result, not `stored`.

    A float that is outside, or NaN, is taken for a statistic gone wrong, which must not cost a
    session what it has learnt. It starts again from the allowed value that is nearest to 0.
    A whole number, or an array that must be `exact`, raises ValueError instead.
    """
    if not stored.size or low <= stored.min() <= stored.max() <= high:
        return stored
    if exact or stored.dtype.kind != "f":
        raise ValueError(f"{name} cannot be right")
    _log.warning("the statistic %s is out of range, and starts again when it is loaded", name)
    return np.where((stored >= low) & (stored <= high), stored, min(max(0.0, low), high))
