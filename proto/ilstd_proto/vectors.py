"""Vectors to and from the wire. Decoding checks shapes; `Rows.check` then checks values.

A width of 0 stands for a session that takes raw observations.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ilstd_core.data.actions import Choices
from ilstd_core.data.features import (
    Rows,
    Sparse,
    as_vector,
    even_offsets,
    from_dense,
    offsets_of,
    sparse,
    stack,
)
from ilstd_core.data.observations import Observations
from ilstd_core.errors import InvalidInput
from ilstd_proto.observations import pack_observations, plain_observations, unpack_observations
from ilstd_proto.v1 import data_pb2

_ONLY_AUTO = "which only a session with the encoder Auto takes"


def pack_vectors(rows: Rows, into: data_pb2.PackedVectors) -> None:
    """Fill a message with `rows`."""
    into.rows = rows.size
    if isinstance(rows, Choices):
        into.policies, rows = rows.policy.tobytes(), rows.states
    if isinstance(rows, Observations):
        pack_observations(rows, into)
        return
    into.indices, into.values = rows.indices.tobytes(), rows.values.tobytes()
    if rows.size > 1 and rows.even_length() is None:
        into.lengths = rows.lengths().astype(np.uint32).tobytes()


def unpack_vectors(name: str, message: data_pb2.PackedVectors, width: int) -> Rows:
    """The vectors in `message`, whose number the caller has limited."""
    if not width:
        return unpack_observations(name, message)
    if message.HasField("columns") or message.HasField("history"):
        raise InvalidInput(f"{name} has columns or history, {_ONLY_AUTO}")
    count = message.rows
    indices = column(f"{name}.indices", message.indices, np.uint32)
    lengths = column(f"{name}.lengths", message.lengths, np.uint32, count)
    if message.values and not indices.size:
        dense = column(f"dense {name}.values", message.values, np.float64, count * width)
        if (lengths != width).any():
            raise InvalidInput(f"{name} is dense, so each of its rows must have {width} values")
        return from_dense(dense.reshape(count, width))
    values = column(f"{name}.values", message.values, np.float64, indices.size)
    even = indices.size // count if count else 0
    offsets = offsets_of(lengths) if lengths.size else even_offsets(count, even)
    if offsets[-1] != indices.size:
        raise InvalidInput(f"{name} has {indices.size} indices, which do not fill its {count} rows")
    return Rows(offsets, indices, values)


def column(
    name: str, data: bytes, dtype: type[np.generic], size: int | None = None
) -> NDArray[Any]:
    """A read-only view of `data`, which must be empty or hold `size` entries."""
    entry = np.dtype(dtype).itemsize
    if len(data) % entry or (data and size is not None and len(data) != size * entry):
        wanted = f"a multiple of {entry}" if size is None else size * entry
        raise InvalidInput(f"{name} has {len(data)} bytes, not {wanted}")
    return np.frombuffer(data, dtype)


def plain_vectors(name: str, vectors: Sequence[data_pb2.Vector], width: int) -> Rows:
    """The vectors of the plain form."""
    if not width:
        return plain_observations(name, vectors)
    converted = []
    for row, vector in enumerate(vectors):
        try:
            converted.append(_plain_vector(name, vector, width))
        except InvalidInput as error:
            raise InvalidInput(f"row {row}: {error}") from None
    return stack(converted)


def _plain_vector(name: str, vector: data_pb2.Vector, width: int) -> Sparse:
    if vector.cells or vector.history:
        raise InvalidInput(f"{name} has cells or history, {_ONLY_AUTO}")
    indices, values = list(vector.indices), list(vector.values)
    if values and not indices and len(values) != width:
        raise InvalidInput(f"{name} is dense, so it must have {width} values, not {len(values)}")
    return as_vector(
        name, sparse(indices, values or None) if indices or not values else values, width
    )
