"""Feature vectors as users give them, and as the rest of the system holds them."""

import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ilstd_core.data.arrays import if_imported, numeric_array
from ilstd_core.errors import InvalidInput
from ilstd_core.limits import MAX_INDEX, Limits

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.uint32]
Offsets: TypeAlias = NDArray[np.int64]
Features: TypeAlias = Any
"""`sparse(...)`, a SciPy sparse matrix, or a dense array or list. A batch may also be a list of
`sparse(...)` vectors."""

NO_FLOATS: Floats = np.empty(0)
NO_INDICES: Indices = np.empty(0, np.uint32)
_SAMPLE = 2**14  # The cells by which a table's fill is judged.


class Rows(NamedTuple):
    """Vectors in compressed sparse row form. Empty `values` mean that every value is 1."""

    offsets: Offsets
    indices: Indices
    values: Floats

    @property
    def size(self) -> int:
        """How many vectors there are."""
        return len(self.offsets) - 1

    def lengths(self) -> Offsets:
        """How many entries each vector has."""
        return self.offsets[1:] - self.offsets[:-1]

    def part(self, start: int, stop: int) -> "Rows":
        """The vectors from `start` up to `stop`, sharing memory with these."""
        first, last = self.offsets[start], self.offsets[stop]
        offsets = self.offsets[start : stop + 1] - first
        return Rows(offsets, self.indices[first:last], self.values[first:last])

    def blank(self) -> "Rows":
        """As many vectors, all empty."""
        return Rows(even_offsets(self.size, 0), NO_INDICES, NO_FLOATS)

    def even_length(self) -> int | None:
        """How many entries each vector has, if they all have equally many."""
        lengths = self.lengths()
        return int(lengths[0]) if lengths.size and (lengths == lengths[0]).all() else None

    def pick(self, rows: NDArray[Any]) -> "Rows":
        """A copy of the vectors at `rows`."""
        if length := self.even_length():
            indices = self.indices.reshape(-1, length).take(rows, axis=0).ravel()
            values = self.values
            if values.size:
                values = values.reshape(-1, length).take(rows, axis=0).ravel()
            return Rows(even_offsets(rows.size, length), indices, values)
        lengths = self.lengths()[rows]
        offsets = offsets_of(lengths)
        at = np.arange(offsets[-1]) + np.repeat(self.offsets[rows] - offsets[:-1], lengths)
        return Rows(offsets, self.indices[at], self.values[at] if self.values.size else NO_FLOATS)

    def check(self, name: str, width: int, limits: Limits) -> None:
        """Refuse what a kernel must never see. The offsets are taken to be consistent."""
        if self.indices.size > limits.active_features:
            lengths = self.lengths()
            row = int(lengths.argmax())
            limits.check("active_features", int(lengths[row]), f"row {row}: features of {name}")
        if self.indices.size and self.indices.max() >= width:
            at = int(np.argmax(self.indices >= width))
            cause = f"has index {self.indices[at]}, outside 0 to {width - 1}"
            raise InvalidInput(f"row {self._row_of(at)}: {name} {cause}")
        if (at := first_outside(self.values, -limits.magnitude, limits.magnitude)) >= 0:
            cause = magnitude_cause(self.values[at], limits)
            raise InvalidInput(f"row {self._row_of(at)}: {name} at {self.indices[at]} {cause}")

    def _row_of(self, entry: int) -> int:
        return int(np.searchsorted(self.offsets, entry, side="right")) - 1


class Sparse:
    """One immutable sparse vector, from `sparse`.

    It holds bytes and their extremes, not arrays, and has no `__init__` to call, so that an agent's
    loop can make, check and queue it in about a microsecond.
    """

    __slots__ = ("index_bytes", "peak", "size", "top", "value_bytes")
    index_bytes: bytes
    value_bytes: bytes  # Empty if every value is 1.
    size: int
    top: int  # The greatest index, or −1.
    peak: float  # No absolute value is greater.

    @property
    def indices(self) -> Indices:
        """The active features, read-only."""
        return np.frombuffer(self.index_bytes, np.uint32)

    @property
    def values(self) -> Floats:
        """Their values."""
        return np.frombuffer(self.value_bytes) if self.value_bytes else np.ones(self.size)

    def __repr__(self) -> str:
        values = f", {self.values.tolist()}" if self.value_bytes else ""
        return f"sparse({self.indices.tolist()}{values})"


# By length, for the lists that are short enough for this to matter.
_PACKERS = [struct.Struct(f"<{length}I").pack for length in range(513)]


def sparse(indices: ArrayLike, values: ArrayLike | None = None) -> Sparse | Rows:
    """Name a vector's active features, and their values if those are not all 1.

    2-D arrays give a batch, one row per vector. An index that appears twice in a row adds up.
    """
    if values is None:
        listed: Any = indices
        if type(listed) is not list and type(listed) is np.ndarray and listed.ndim == 1:
            listed = listed.tolist()
        if type(listed) is list:
            try:
                vector = Sparse()
                vector.size = size = len(listed)
                vector.index_bytes = _PACKERS[size](*listed)
                vector.top = top = max(listed)
                vector.value_bytes = b""
                vector.peak = 1.0
                if type(top) is int:
                    return vector
            except (struct.error, IndexError, TypeError, ValueError):
                pass  # The general path below takes it, or names the cause.
    given = numeric_array("indices", indices)
    if given.ndim not in (1, 2):
        raise InvalidInput(f"indices must be a list or a 2-D array, not of shape {given.shape}")
    flat, weights = whole_numbers("index", given), NO_FLOATS
    if values is not None:
        shaped = numeric_array("values", values)
        if shaped.shape != given.shape:
            raise InvalidInput(f"values has shape {shaped.shape} but indices has {given.shape}")
        weights = shaped.astype(np.float64, order="C").ravel()
    if given.ndim == 1:
        return _vector(flat, weights)
    return Rows(even_offsets(*given.shape), flat, weights)


def even_offsets(rows: int, length: int) -> Offsets:
    """The offsets of `rows` vectors that each have `length` entries."""
    if not length:
        return np.zeros(rows + 1, np.int64)
    return np.arange(0, rows * length + 1, length, dtype=np.int64)


def offsets_of(lengths: ArrayLike) -> Offsets:
    """The offsets of vectors with these numbers of entries."""
    return np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))


def whole_numbers(name: str, given: NDArray[Any]) -> Indices:
    """A flat copy of indices or lanes, refusing any that a cast would change."""
    flat = given.ravel()
    if given.dtype.kind == "b" and flat.size:
        raise InvalidInput(f"{name} must be a whole number, not a boolean")
    at = first_outside(flat, 0, MAX_INDEX)
    if at < 0 and given.dtype.kind == "f" and (broken := np.flatnonzero(flat % 1)).size:
        at = int(broken[0])
    if at >= 0:
        row = f"row {at // given.shape[1]}: " if given.ndim == 2 else ""
        raise InvalidInput(f"{row}{name} {flat[at]} is not a whole number from 0 to {MAX_INDEX:,}")
    return flat.astype(np.uint32)


def first_outside(values: NDArray[Any], low: float, high: float) -> int:
    """Where the first value that is NaN or outside [low, high] is, or −1."""
    if not values.size or (low <= float(values.min()) and float(values.max()) <= high):
        return -1
    exact = values.astype(np.float64)
    return int(np.argmin((low <= exact) & (exact <= high)))


def magnitude_cause(value: float, limits: Limits) -> str:
    """Say what is wrong with a value that is too large or not finite."""
    if np.isfinite(value):
        return f"is {value:g}, over the limit of ±{limits.magnitude:g} (max-magnitude)"
    return "is nan (missing or masked)" if np.isnan(value) else f"is {value}, not a finite number"


def as_vector(name: str, given: Features, width: int) -> Sparse:
    """Convert one vector in any accepted form."""
    if isinstance(given, Sparse):
        return given
    if type(given) is np.ndarray and given.ndim > 1 and given.size == width:
        given = given.ravel()  # A small grid, as some environments give.
    rows = as_rows(name, given, width, single=True)
    if rows.size != 1:
        raise InvalidInput(f"{name} must be one vector, not a batch of {rows.size}")
    return _vector(rows.indices, rows.values)


def as_rows(name: str, given: Features, width: int, *, single: bool = False) -> Rows:
    """Convert a batch of vectors in any accepted form, or one vector if `single`."""
    if isinstance(given, Rows):
        return given
    if isinstance(given, Sparse):
        if not single:
            raise InvalidInput(f"{name} must be a batch: give sparse() 2-D arrays, or a list")
        return stack([given])
    if (is_sparse := if_imported("scipy.sparse", "issparse")) and is_sparse(given):
        matrix = (given.reshape(1, -1) if single and given.ndim == 1 else given).tocsr()
        _check_shape(name, matrix.shape, width)
        values = numeric_array(name, matrix.data).astype(np.float64)
        rows = Rows(matrix.indptr.astype(np.int64), whole_numbers("index", matrix.indices), values)
        ends = rows.offsets[-1], rows.indices.size
        if rows.offsets[0] or (rows.lengths() < 0).any() or set(ends) != {values.size}:
            raise InvalidInput(f"{name} is a malformed sparse matrix")
        return rows
    listed = isinstance(given, list | tuple) and not single
    if listed and (not given or any(row is None or isinstance(row, Sparse) for row in given)):
        return stack([EMPTY if row is None else as_vector(name, row, width) for row in given])
    dense = numeric_array(name, given)
    if single and dense.ndim < 2:
        dense = dense.reshape(1, -1)
    _check_shape(name, dense.shape, width)
    return from_dense(dense)


def from_dense(dense: NDArray[Any]) -> Rows:
    """Keep the non-zero entries of a 2-D array."""
    active = dense != 0
    columns = np.broadcast_to(np.arange(dense.shape[1], dtype=np.uint32), dense.shape)
    if active.all():  # Plain copies are several times quicker than masks.
        values = dense.astype(np.float64, order="C").ravel()
        return Rows(even_offsets(*dense.shape), columns.flatten(), values)
    values = dense[active].astype(np.float64, copy=False)
    return Rows(offsets_of(active.sum(axis=1)), columns[active], values)


def views(phi: Features, next_phi: Features, width: int) -> tuple[Features, Features]:
    """Two large, well-filled tables as `Rows` that share their memory. Others stay as they are."""
    for table in (phi, next_phi):
        plain = type(table) is np.ndarray and table.dtype == float and table.flags.c_contiguous
        if not (plain and table.shape[1:] == (width,) and table.size > _SAMPLE):
            return phi, next_phi
    if phi.shape != next_phi.shape or 4 * np.count_nonzero(phi.ravel()[-_SAMPLE:]) < _SAMPLE:
        return phi, next_phi
    places = even_offsets(*phi.shape), np.tile(np.arange(width, dtype=np.uint32), len(phi))
    return Rows(*places, phi.ravel()), Rows(*places, next_phi.ravel())


def stack(vectors: Sequence[Sparse]) -> Rows:
    """Join single vectors into a batch."""
    return from_bytes([v.index_bytes for v in vectors], [v.value_bytes for v in vectors])


def from_bytes(indices: Sequence[bytes], values: Sequence[bytes]) -> Rows:
    """Join the `index_bytes` and `value_bytes` of single vectors into a batch."""
    weights, sizes = NO_FLOATS, set(map(len, indices))
    if any(values):
        pairs = zip(indices, values, strict=True)
        weights = np.frombuffer(b"".join([given or _ONE * (len(row) // 4) for row, given in pairs]))
    if len(sizes) == 1:
        offsets = even_offsets(len(indices), sizes.pop() // 4)
    else:
        offsets = offsets_of(list(map(len, indices))) // 4
    return Rows(offsets, np.frombuffer(b"".join(indices), np.uint32), weights)


def join(parts: Sequence[Rows]) -> Rows:
    """A copy of the batches of vectors, end to end."""
    values = NO_FLOATS
    if any(part.values.size for part in parts):
        values = np.concatenate(
            [p.values if p.values.size else np.ones(p.indices.size) for p in parts]
        )
    offsets = offsets_of(np.concatenate([part.lengths() for part in parts]))
    return Rows(offsets, np.concatenate([part.indices for part in parts]), values)


_ONE = np.ones(1).tobytes()


def _vector(indices: Indices, values: Floats) -> Sparse:
    vector = Sparse()
    vector.index_bytes, vector.value_bytes = indices.tobytes(), values.tobytes()
    vector.size, vector.top = indices.size, int(indices.max()) if indices.size else -1
    vector.peak = float(np.abs(values).max()) if values.size else 1.0
    return vector


def dense_vector(dense: NDArray[Any]) -> Sparse:
    """Keep the non-zero entries of a 1-D array of numbers."""
    if (size := len(dense)) >= len(_DENSE) or not all(cells := dense.tolist()):
        active = dense.nonzero()[0]
        return _vector(active.astype(np.uint32), dense[active].astype(np.float64, copy=False))
    vector = Sparse()
    vector.index_bytes, pack = _DENSE[size]
    vector.value_bytes, vector.peak = pack(*cells), math.hypot(*cells)
    vector.size, vector.top = size, size - 1
    return vector


# By length: the index bytes of a vector with no zeros, and how to pack its values. For longer
# vectors NumPy is quicker than a list.
_DENSE = [(_PACKERS[n](*range(n)), struct.Struct(f"<{n}d").pack) for n in range(65)]
EMPTY = _vector(NO_INDICES, NO_FLOATS)


def _check_shape(name: str, shape: tuple[int, ...], width: int) -> None:
    if len(shape) != 2:
        raise InvalidInput(f"{name} must have shape (rows, {width}), not {shape}")
    if shape[1] != width:
        raise InvalidInput(
            f"{name} has {shape[1]} columns but the session takes {width}; a plain array is "
            "dense, so wrap a list of indices in ilstd.sparse(...)"
        )
