"""Small batches of one shape, joined into one so that they are decoded and checked as one array."""

from collections.abc import Hashable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from ilstd_core.data.batch import COLUMNS
from ilstd_core.errors import InvalidInput
from ilstd_proto.v1 import data_pb2, evaluator_pb2

Parts = tuple[Any, ...]
"""The rows, lengths, indices and values of φ, the same of φ′, and then each of `_NAMES`."""

_NAMES = tuple(dict.fromkeys(["flags", "rewards", *COLUMNS]))
_VECTORS, _COLUMNS = attrgetter("rows", "lengths", "indices", "values"), attrgetter(*_NAMES)


def take_apart(message: evaluator_pb2.Batch) -> tuple[Hashable, Parts]:
    """What each of a batch's rows is like, and its parts. No shape means that it goes alone."""
    packed = message.packed
    phi, next_phi = packed.phi, packed.next_phi
    now, then, (flags, *columns) = _VECTORS(phi), _VECTORS(next_phi), _COLUMNS(packed)
    rows, has_history = now[0], phi.HasField("history") or next_phi.HasField("history")
    if not 0 < rows == then[0] <= len(columns[0]) or packed.next_rows or has_history:
        return None, ()
    flags = flags or bytes(rows)  # The rewards have shown that there are not too many.
    shape = (
        message.prediction,
        message.level if message.HasField("level") else None,
        # Sparse vectors may differ in size. Dense ones, which have no indices, may not.
        bool(now[3]) if now[2] or not now[3] else (len(now[1]) / rows, len(now[3]) / rows),
        bool(then[3]) if then[2] or not then[3] else (len(then[1]) / rows, len(then[3]) / rows),
        phi.HasField("columns") and phi.columns.SerializeToString(),
        next_phi.HasField("columns") and next_phi.columns.SerializeToString(),
        *[len(column) / rows for column in (flags, *columns)],
        *packed.names,
    )
    return shape, (*now, *then, flags, *columns)


def joined(first: evaluator_pb2.Batch, parts: Sequence[Parts]) -> evaluator_pb2.Batch:
    """One batch for the `parts` of several with the shape of `first`.

    It is sound only if each of them is. Raises `InvalidInput` if rows would pass between them.
    """
    message, fields = evaluator_pb2.Batch(), list(zip(*parts, strict=True))
    message.CopyFrom(first)
    packed = message.packed
    _join_vectors(packed.phi, *fields[:4])
    _join_vectors(packed.next_phi, *fields[4:8])
    for name, column in zip(_NAMES, fields[8:], strict=True):
        setattr(packed, name, b"".join(column))
    return message


def _join_vectors(
    into: data_pb2.PackedVectors,
    rows: Sequence[int],
    lengths: Sequence[bytes],
    indices: Sequence[bytes],
    values: Sequence[bytes],
) -> None:
    into.rows, into.indices, into.values = sum(rows), b"".join(indices), b"".join(values)
    if values[0] and not indices[0]:
        into.lengths = b"".join(lengths)
        return
    entries = list(zip(rows, lengths, map(len, indices), map(len, values), strict=True))
    into.lengths = b"".join(
        [own or (size // (4 * n)).to_bytes(4, "little") * n for n, own, size, _ in entries]
    )
    if any(len(own) not in (0, 4 * n) or v not in (0, 2 * size) for n, own, size, v in entries):
        raise InvalidInput("a batch's entries do not fill its rows")
    totals = np.frombuffer(into.lengths, np.uint32).cumsum(dtype=np.int64)[np.cumsum(rows) - 1]
    if (4 * totals != np.cumsum([*map(len, indices)])).any():
        raise InvalidInput("a batch's entries do not fill its rows")
