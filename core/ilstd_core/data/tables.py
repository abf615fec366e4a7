"""The columns of whatever users call an observation: arrays, tuples, mappings and DataFrames.

A column inside a mapping is named by its path, such as `arm.angle` or `position[2]`.
"""

import functools
import math
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ilstd_core.data.arrays import any_array
from ilstd_core.data.clock import without_zone
from ilstd_core.data.features import Rows, Sparse
from ilstd_core.errors import InvalidInput, LimitExceeded

# A grid passes for an image from this side and this many cells. Lower would refuse board games and
# stacked frames; higher would let 28×28 digits through, on which random features do poorly.
_IMAGE_SIDE, _IMAGE_CELLS = 16, 512
_CELLS = frozenset({float, int, bool, str, type(None), np.float64, np.float32, np.int64, np.bool_})
_Parts: TypeAlias = Iterable[tuple[Any, Any]]


class Table(NamedTuple):
    """Columns as they were given. Their cells have not been checked."""

    names: tuple[str, ...]
    """Empty if they go by position."""
    columns: "list[NDArray[Any]] | NDArray[Any]"
    """One array per column, or a 2-D array with one row per column."""
    categorical: frozenset[str] = frozenset()
    """The columns whose type says that they hold labels."""


def is_named(given: Any, *, single: bool) -> bool:
    """Whether an observation, or a batch of them, names its columns."""
    if type(given) in (list, tuple) and not single:
        return bool(given) and is_named(given[0], single=True)
    return _parts(given, single=single) is not None


def read_table(name: str, given: Any, *, single: bool, wanted: Container[str] = ()) -> Table:
    """One observation or a batch. If any paths are `wanted`, other named parts are not read."""
    if single and not hasattr(given, "columns"):
        return _from_rows(name, [given], wanted)
    if _parts(given, single=False) is not None:
        return _from_columns(name, given, wanted)
    if not isinstance(given, list | tuple):
        given = _array(name, given, batch=True)
        if not given.ndim:
            raise InvalidInput(f"{name} must be a batch of observations, not one value")
        if given.dtype != object or given.ndim > 1:
            return Table((), given.reshape(len(given), math.prod(given.shape[1:])).T)
    return _from_rows(name, given, wanted)


def flatten(
    name: str, given: Any, wanted: Container[str] | None = None
) -> tuple[list[str], list[Any]]:
    """The names, if it has any, and the cells of one observation."""
    if (parts := _parts(given, single=True)) is None:
        return [], _cells(name, given)
    names, cells = [], []
    for path, leaf in _leaves(parts, wanted, single=True):
        own = [leaf] if type(leaf) in _CELLS else _cells(f"{name}[{path!r}]", leaf)
        names += _numbered(path, len(own))
        cells += own
    return names, cells


@functools.lru_cache(maxsize=64)
def paths_to(names: tuple[str, ...]) -> frozenset[str]:
    """The names, and the path of every part that holds one of them."""
    holders = (name[:at] for name in names for at, sign in enumerate(name) if sign in ".[")
    return frozenset((*names, *holders))


def check_not_image(name: str, shape: tuple[int, ...]) -> None:
    """Refuse an observation of this shape if it looks like an image."""
    if len(shape) > 1 and sorted(shape)[-2] >= _IMAGE_SIDE and math.prod(shape) > _IMAGE_CELLS:
        raise LimitExceeded(
            f"{name} has shape {shape}, which looks like an image: pass a network's features, "
            "such as its last layer; if it is no image, flatten it"
        )


def _parts(given: Any, *, single: bool) -> _Parts | None:
    """The keys and values of something that names its parts, or lists some that do."""
    if isinstance(given, np.ndarray | np.void):
        return ((key, given[key]) for key in given.dtype.names) if given.dtype.names else None
    if type(given) in (list, tuple):
        inner = (item for item in given if type(item) not in _CELLS) if single else ()
        return enumerate(given) if any(is_named(item, single=True) for item in inner) else None
    if isinstance(given, Rows | Sparse) or hasattr(type(given), "toarray"):
        return None  # Some sparse forms are named tuples or mappings inside.
    if isinstance(given, Mapping) or hasattr(type(given), "_asdict"):
        return (given if isinstance(given, Mapping) else given._asdict()).items()
    if hasattr(given, "columns"):  # A table of pandas, Polars or Arrow.
        keys = list(given.column_names if hasattr(type(given), "column_names") else given.columns)
        if keys == list(range(len(keys))):
            return None  # These are pandas' stand-ins for names.
        return given.items() if hasattr(type(given), "items") else ((k, given[k]) for k in keys)
    if hasattr(given, "iloc"):  # A pandas Series, which is a row or a column.
        if single and len(given) and all(isinstance(key, str) for key in given.index):
            return given.items()  # type: ignore[no-any-return]
        return [(given.name, given)] if isinstance(given.name, str) and not single else None
    return None


def _leaves(
    parts: _Parts, wanted: Container[str] | None, *, single: bool, prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """The innermost of nested `parts`, each with its path."""
    for key, part in parts:
        path = f"{prefix}{key}"
        if wanted and path not in wanted:
            continue
        is_leaf = type(part) in _CELLS or (not single and _is_series(part))
        if is_leaf or (inner := _parts(part, single=single)) is None:
            yield path, part
        else:
            yield from _leaves(inner, wanted, single=single, prefix=f"{path}.")


def _is_series(part: Any) -> bool:
    return hasattr(part, "iloc") and part.ndim == 1


def _numbered(path: str, count: int) -> list[str]:
    return [path] if count == 1 else [f"{path}[{at}]" for at in range(count)]


def _array(name: str, given: Any, *, batch: bool = False) -> NDArray[Any]:
    if hasattr(type(given), "toarray"):
        given = given.toarray()
    array = any_array(name, given)
    if array.dtype.kind not in "biufOM":
        raise InvalidInput(f"{name} must hold real numbers or text, not {array.dtype}")
    check_not_image(f"an observation of {name}" if batch else name, array.shape[batch:])
    return array


def _cells(name: str, given: Any) -> list[Any]:
    if type(given) in _CELLS:
        return [given]
    if not isinstance(given, list | tuple):
        return list(_array(name, given).ravel().tolist())
    if _CELLS.issuperset(map(type, given)):
        return list(given)
    return [cell for item in given for cell in _cells(name, item)]


def _from_rows(name: str, rows: Any, wanted: Container[str]) -> Table:
    """A row that is None has every cell missing."""
    flat = {at: flatten(name, row, wanted) for at, row in enumerate(rows) if row is not None}
    names, first = next(iter(flat.values()), ([], []))
    cells = np.full((len(rows), len(first)), math.nan, object)
    for at, (row_names, row) in flat.items():
        if names and row_names and row_names != names:
            by_name = dict(zip(row_names, row, strict=True))
            for odd in sorted(by_name.keys() ^ set(names)):
                has = "a column that earlier rows lack," if odd in by_name else "no column named"
                raise InvalidInput(f"row {at}: {name} has {has} {odd!r}")
            row = [by_name[each] for each in names]
        if len(row) != len(first) or bool(row_names) != bool(names):
            kind = "named" if row_names else "unnamed"
            cause = f"has {len(row)} {kind} columns, unlike the {len(first)} of earlier rows"
            raise InvalidInput(f"row {at}: {name} {cause}")
        cells[at] = np.fromiter(row, object, len(row))
    return Table(tuple(names), cells.T)


def _from_columns(name: str, given: Any, wanted: Container[str]) -> Table:
    names, columns, categorical = list[str](), list[NDArray[Any]](), set[str]()
    for path, leaf in _leaves(_parts(given, single=False) or (), wanted, single=False):
        if str(getattr(leaf, "dtype", "")) == "category":
            categorical.add(path)
        if _is_series(part := without_zone(leaf)):  # A nullable integer would lose its digits.
            part = np.asarray(part if isinstance(part.dtype, np.dtype) else part.astype(object))
        table = read_table(f"{name}[{path!r}]", part, single=False)
        own = list(table.columns) or [np.full(len(part), math.nan)]
        names += [f"{path}.{each}" for each in table.names] or _numbered(path, len(own))
        columns += own
        if len(own[0]) != len(columns[0]):
            cause = f"has {len(own[0])} rows but {names[0]!r} has {len(columns[0])}"
            raise InvalidInput(f"column {path!r} of {name} {cause}")
    return Table(tuple(names), columns, frozenset(categorical))
