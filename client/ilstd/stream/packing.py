"""A few single rows as a message, without the NumPy calls that would cost ten times as much."""

import functools
import struct
from typing import Any

from ilstd.single_rows import FIELDS
from ilstd_core.data.batch import TERMINATED, TRUNCATED, Prediction
from ilstd_core.data.schema import Schema
from ilstd_core.settings import Settings
from ilstd_proto.observations import encode_columns
from ilstd_proto.v1 import data_pb2, evaluator_pb2

# With more rows, or more labels than are worth repeating in each message, a batch does better.
FEW_ROWS, _FEW_LABELS = 32, 32
_ONE = struct.pack("<d", 1.0)


def encode_rows(
    fields: list[Any], settings: Settings, sequence: int, prediction: Prediction
) -> bytes | None:
    """What `encode_batch` would make of these rows, or None to leave them to it."""
    columns = [fields[at::FIELDS] for at in range(FIELDS - 1)]
    now, now_more, then, then_more, terminated, truncated, rewards, lanes, discounts, ratios = (
        columns
    )
    rows, request = len(now), evaluator_pb2.IngestRequest()
    batch = request.batch
    batch.sequence, packed = sequence, batch.packed
    if prediction:
        batch.prediction = int(prediction)  # type: ignore[assignment]
    if settings.width:
        _pack_vectors(now, now_more, packed.phi)
        _pack_vectors(then, then_more, packed.next_phi)
    elif len((schema := now_more[0]).labels) <= _FEW_LABELS and now_more[-1] is schema:
        _pack_cells(now, schema, packed.phi)
        _pack_cells(then, schema, packed.next_phi)
    else:
        return None
    if settings.signals > 1:
        rewards = [number for reward in rewards for number in reward]
    packed.rewards = struct.pack(f"<{len(rewards)}d", *rewards)
    if any(terminated) or any(truncated):
        pairs = zip(terminated, truncated, strict=True)
        packed.flags = bytes([TERMINATED * bool(a) + TRUNCATED * bool(b) for a, b in pairs])
    if any(lanes):
        packed.lanes = struct.pack(f"<{rows}I", *lanes)
    if discounts.count(None) < rows:
        given = [settings.gamma if each is None else each for each in discounts]
        packed.discounts = struct.pack(f"<{rows}d", *given)
    if ratios.count(1) < rows:
        packed.ratios = struct.pack(f"<{rows}d", *ratios)
    return request.SerializeToString()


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


def _pack_cells(cells: list[bytes], schema: Schema, into: data_pb2.PackedVectors) -> None:
    into.rows, into.values = len(cells), b"".join(cells)
    into.columns.MergeFromString(_columns(schema))


@functools.lru_cache(maxsize=1024)
def _columns(schema: Schema) -> bytes:
    clock = schema.clock if isinstance(schema.clock, int) else None
    return encode_columns(schema.names, schema.labels, clock).SerializeToString()
