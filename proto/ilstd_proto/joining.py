"""Small batches of one shape, joined into one so that they are decoded and checked as one array."""

import functools
from collections.abc import Hashable, Sequence
from operator import attrgetter
from typing import Any

from ilstd_core.data.batch import COLUMNS
from ilstd_proto.v1 import evaluator_pb2

Parts = tuple[Any, ...]
"""The number of rows, the `_OF_VECTORS` of φ and of φ′, and then each of `_NAMES`."""

_MOST_ROWS = 256  # A longer batch gains little from company.
_OF_VECTORS = "lengths", "indices", "values"
_NAMES = tuple(dict.fromkeys(["flags", "rewards", *COLUMNS]))
_VECTORS, _COLUMNS = attrgetter(*_OF_VECTORS), attrgetter(*_NAMES)


def take_apart(message: evaluator_pb2.Batch) -> tuple[Hashable, Parts]:
    """What each of a batch's rows is like, and its parts. No shape means that it goes alone."""
    packed = message.packed
    phi, next_phi = packed.phi, packed.next_phi
    rows, parts = phi.rows, [*_VECTORS(phi), *_VECTORS(next_phi), *_COLUMNS(packed)]
    has_history = phi.HasField("history") or next_phi.HasField("history")
    if has_history or packed.next_rows or not rows == next_phi.rows <= _MOST_ROWS:
        return None, ()
    sizes, parts[0], parts[3], flags = _per_row(rows, parts[0], parts[3], *map(len, parts))
    parts[6] = parts[6] or flags
    return sizes and (
        sizes,
        message.prediction,
        message.level if message.HasField("level") else None,
        phi.HasField("columns") and phi.columns.SerializeToString(),
        next_phi.HasField("columns") and next_phi.columns.SerializeToString(),
        tuple(packed.names) if packed.names else (),
    ), (rows, *parts)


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


@functools.lru_cache(maxsize=256)
def _per_row(
    rows: int, lengths: bytes, next_lengths: bytes, *sizes: int
) -> tuple[str, bytes, bytes, bytes]:
    """The shape that parts of these `sizes` have, the lengths of φ and φ′, and flags of 0."""
    if not 0 < rows <= sizes[7]:  # The rewards show that there are not too many.
        return "", b"", b"", b""
    now, lengths = _vectors(rows, lengths, *sizes[1:3])
    then, next_lengths = _vectors(rows, next_lengths, *sizes[4:6])
    columns = [size / rows for size in (sizes[6] or rows, *sizes[7:])]
    return now and then and f"{now} {then} {columns}", lengths, next_lengths, bytes(rows)


def _vectors(rows: int, lengths: bytes, indices: int, values: int) -> tuple[str, bytes]:
    """Their shape, unless entries could pass to another batch's rows, and their lengths."""
    if values and not indices:  # Dense vectors may not differ in size, as sparse ones may.
        return f"dense {len(lengths) / rows} {values / rows}", lengths
    lengths = lengths or (indices // (4 * rows)).to_bytes(4, "little") * rows
    fits = len(lengths) == 4 * rows and values in (0, 2 * indices)
    fits = fits and 4 * sum(memoryview(lengths).cast("I")) == indices
    return ("sparse" if values else "binary") * fits, lengths
