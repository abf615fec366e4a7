"""A few single rows as a message, without the NumPy calls that would cost ten times as much."""

import functools
import struct
from typing import Any

from ilstd.interface.single_rows import FIELDS
from ilstd_core.data.batch import TERMINATED, TRUNCATED
from ilstd_core.data.schema import Schema
from ilstd_core.settings import Settings
from ilstd_proto.observations import encode_columns
from ilstd_proto.v1 import data_pb2

# With more rows, or more labels than are worth repeating in each message, a batch does better.
FEW_ROWS, _FEW_LABELS = 32, 32
_ONE = struct.pack("<d", 1.0)


def pack_rows(fields: list[Any], settings: Settings, into: data_pb2.PackedTransitions) -> bool:
    """Fill a message as `encode_batch` would, or return False to leave the rows to that."""
    now, now_more, then, then_more, terminated, truncated, rewards, lanes, discounts, ratios = [
        fields[at::FIELDS] for at in range(FIELDS - 1)
    ]
    rows = len(now)
    if settings.width:
        _pack_vectors(now, now_more, into.phi)
        _pack_vectors(then, then_more, into.next_phi)
    elif len((schema := now_more[0]).labels) <= _FEW_LABELS and now_more.count(schema) == rows:
        for cells, side in ((now, into.phi), (then, into.next_phi)):
            side.rows, side.values = rows, b"".join(cells)
            side.columns.MergeFromString(_columns(schema))
    else:
        return False
    if settings.signals > 1:
        rewards = [number for reward in rewards for number in reward]
    into.rewards = struct.pack(f"<{len(rewards)}d", *rewards)
    if any(terminated) or any(truncated):
        pairs = zip(terminated, truncated, strict=True)
        into.flags = bytes([TERMINATED * bool(a) + TRUNCATED * bool(b) for a, b in pairs])
    if any(lanes):
        into.lanes = struct.pack(f"<{rows}I", *lanes)
    if discounts.count(None) < rows:
        given = [settings.gamma if each is None else each for each in discounts]
        into.discounts = struct.pack(f"<{rows}d", *given)
    if ratios.count(1) < rows:
        into.ratios = struct.pack(f"<{rows}d", *ratios)
    return True


def _pack_vectors(indices: list[bytes], values: list[bytes], into: data_pb2.PackedVectors) -> None:
    into.rows = rows = len(indices)
    if rows == 1:
        into.indices, into.values = indices[0], values[0]
        return
    into.indices, lengths = b"".join(indices), [len(each) // 4 for each in indices]
    if any(values):
        into.values = b"".join([v or _ONE * n for v, n in zip(values, lengths, strict=True)])
    if lengths.count(lengths[0]) < rows:
        into.lengths = struct.pack(f"<{rows}I", *lengths)


@functools.lru_cache(maxsize=1024)
def _columns(schema: Schema) -> bytes:
    clock = schema.clock if isinstance(schema.clock, int) else None
    return encode_columns(schema.names, schema.labels, clock).SerializeToString()
