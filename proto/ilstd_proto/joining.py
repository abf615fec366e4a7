"""Small batches of one shape, joined into one so that they are decoded and checked as one array."""

from collections.abc import Hashable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from ilstd_core.data.batch import COLUMNS
from ilstd_core.errors import InvalidInput
from ilstd_proto.v1 import data_pb2, evaluator_pb2

Parts = tuple[Any, ...]
"""The lengths, indices and values of φ, the same of φ′, and then each declared column."""

_VECTORS = attrgetter("lengths", "indices", "values")
_COLUMNS = attrgetter(*COLUMNS)


def take_apart(message: evaluator_pb2.Batch) -> tuple[Hashable, int, Parts]:
    """A batch's shape, rows and parts. The shape is None if it must be decoded alone."""
    packed = message.packed
    phi, next_phi = packed.phi, packed.next_phi
    rows = phi.rows
    if (
        not rows
        or rows != next_phi.rows
        or packed.next_rows
        or phi.HasField("history")
        or next_phi.HasField("history")
    ):
        return None, rows, ()
    now, then, columns = _VECTORS(phi), _VECTORS(next_phi), _COLUMNS(packed)
    shape = (
        rows,
        message.prediction,
        message.level if message.HasField("level") else None,
        len(now[0]),
        len(then[0]),
        # Sparse vectors may differ in size. Dense ones, which have no indices, may not.
        -bool(now[2]) if now[1] else len(now[2]),
        -bool(then[2]) if then[1] else len(then[2]),
        phi.HasField("columns") and phi.columns.SerializeToString(),
        next_phi.HasField("columns") and next_phi.columns.SerializeToString(),
        *map(len, columns),
        *packed.names,
    )
    return shape, rows, now + then + columns


def joined(first: evaluator_pb2.Batch, parts: Sequence[Parts]) -> evaluator_pb2.Batch:
    """One batch for the `parts` of several with the shape of `first`.

    It is sound only if each of them is. Raises `InvalidInput` if rows would pass between them.
    """
    message, fields = evaluator_pb2.Batch(), list(zip(*parts, strict=True))
    message.CopyFrom(first)
    packed = message.packed
    _join_vectors(packed.phi, *fields[:3])
    _join_vectors(packed.next_phi, *fields[3:6])
    for name, column in zip(COLUMNS, fields[6:], strict=True):
        setattr(packed, name, b"".join(column))
    return message


def _join_vectors(
    into: data_pb2.PackedVectors,
    lengths: Sequence[bytes],
    indices: Sequence[bytes],
    values: Sequence[bytes],
) -> None:
    rows, count = into.rows, len(indices)
    into.rows = rows * count
    into.lengths, into.indices, into.values = map(b"".join, (lengths, indices, values))
    if not any(indices):
        return
    sizes = np.array(list(map(len, indices)))
    if not lengths[0]:
        into.lengths = (sizes // (4 * rows)).astype(np.uint32).repeat(rows).tobytes()
    if (
        len(lengths[0]) not in (0, 4 * rows)
        or (4 * np.frombuffer(into.lengths, np.uint32).reshape(count, rows).sum(1) != sizes).any()
        or (values[0] and list(map(len, values)) != (2 * sizes).tolist())
    ):
        raise InvalidInput("a batch's entries do not fill its rows")
