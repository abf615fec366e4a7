"""Small batches of one shape, joined into one so that they are decoded and checked as one array."""

from collections.abc import Hashable, Sequence
from operator import attrgetter
from typing import Any

from ilstd_core.data.batch import COLUMNS
from ilstd_proto.v1 import data_pb2, evaluator_pb2

Parts = tuple[Any, ...]
"""The number of rows, the `_OF_VECTORS` of φ and of φ′, and then each of `_NAMES`."""

_OF_VECTORS = "lengths", "indices", "values"
_NAMES = tuple(dict.fromkeys(["flags", "rewards", *COLUMNS]))
_COLUMNS = attrgetter(*_NAMES)


def take_apart(message: evaluator_pb2.Batch) -> tuple[Hashable, Parts]:
    """What each of a batch's rows is like, and its parts. No shape means that it goes alone."""
    packed = message.packed
    phi, (flags, *columns) = packed.phi, _COLUMNS(packed)
    if not 0 < (rows := phi.rows) <= len(columns[0]) or packed.next_rows:
        return None, ()
    flags = flags or bytes(rows)  # The rewards have shown that there are not too many.
    (now, *first), (then, *second) = _vectors(phi, rows), _vectors(packed.next_phi, rows)
    level = message.level if message.HasField("level") else None
    sizes = [len(column) / rows for column in (flags, *columns)]
    shape = now and then and (now, then, message.prediction, level, *sizes, *packed.names)
    return shape, (rows, *first, *second, flags, *columns)


def joined(first: evaluator_pb2.Batch, parts: Sequence[Parts]) -> evaluator_pb2.Batch:
    """One batch for the `parts` of several with the shape of `first`. It is sound if each is."""
    message, (rows, *fields) = evaluator_pb2.Batch(), zip(*parts, strict=True)
    message.CopyFrom(first)
    packed = message.packed
    packed.phi.rows = packed.next_phi.rows = sum(rows)
    places = [(side, name) for side in (packed.phi, packed.next_phi) for name in _OF_VECTORS]
    for place, field in zip([*places, *((packed, n) for n in _NAMES)], fields, strict=True):
        setattr(*place, b"".join(field))
    return message


def _vectors(given: data_pb2.PackedVectors, rows: int) -> tuple[Hashable, bytes, bytes, bytes]:
    """Their shape, unless entries could pass to another batch's rows, and their `_OF_VECTORS`."""
    lengths, indices, values = given.lengths, given.indices, given.values
    fits = given.rows == rows and not given.HasField("history")
    columns = given.HasField("columns") and given.columns.SerializeToString()
    if values and not indices:  # Dense vectors may not differ in size, as sparse ones may.
        return fits and (columns, len(lengths) / rows, len(values) / rows), lengths, indices, values
    lengths = lengths or (len(indices) // (4 * rows)).to_bytes(4, "little") * rows
    fits = fits and len(lengths) == 4 * rows and len(values) in (0, 2 * len(indices))
    fits = fits and 4 * sum(memoryview(lengths).cast("I")) == len(indices)
    return fits and (columns, bool(values)), lengths, indices, values
