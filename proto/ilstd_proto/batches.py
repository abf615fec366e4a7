"""Batches to and from the wire, and how large a message may be."""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ilstd_core.data.batch import COLUMNS, Batch, Prediction, flags_of
from ilstd_core.data.columns import NEXT_POLICY, POLICY, Column
from ilstd_core.data.features import NO_INDICES, Floats, Indices, Offsets, Rows
from ilstd_core.data.observations import Observations, join_states
from ilstd_core.encoders.tiles import Tiles
from ilstd_core.errors import InvalidInput
from ilstd_core.forecasts import PARTS, checked_forecast_level
from ilstd_core.limits import Limits, exceeded
from ilstd_core.settings import Settings
from ilstd_proto.queries import plain_policies
from ilstd_proto.v1 import data_pb2, evaluator_pb2
from ilstd_proto.vectors import column, pack_vectors, plain_vectors, unpack_vectors

MAX_MESSAGE_BYTES = 4 * 2**20
# The client aims well under the cap: smaller messages overlap better with learning.
TARGET_MESSAGE_BYTES = 2**20
# A small message must not swell without bound once it is tiled, or answered for every signal.
_MAX_ENCODED_FEATURES = 2**22
_MAX_VALUES = 2**18
_WORTH_CHAINING = 32


def max_rows(settings: Settings, limits: Limits, answers: int = 1) -> int:
    """The most rows that one message may have, if it gets `answers` numbers per row and signal."""
    active = settings.encoder.active if isinstance(settings.encoder, Tiles) else 1
    answered = _MAX_VALUES // (settings.signals * answers)
    return max(1, min(limits.batch_rows, _MAX_ENCODED_FEATURES // active, answered))


def check_rows(count: int, settings: Settings, limits: Limits, answers: int = 1) -> None:
    """Refuse a message of too many rows."""
    if count > (most := max_rows(settings, limits, answers)):
        raise exceeded("batch_rows", f"{count:,} rows in a message; this session takes {most:,}")


def row_bytes(settings: Settings) -> int:
    """The most bytes that a packed transition takes, beside the entries of its vectors."""
    sizes = (math.prod(c.shape(1, settings)) * c.dtype().itemsize for c in COLUMNS.values())
    return 12 + sum(sizes)  # Two lengths, and an entry of next_rows.


def spans(most_rows: int, row_bytes: int, *columns: Rows) -> Iterator[tuple[int, int]]:
    """Cut rows into (start, stop) ranges that each make a message of a good size."""
    count, start = columns[0].size, 0

    def sizes(first: int, last: int) -> Offsets:
        total = np.arange(last - first + 1) * row_bytes
        for rows in columns:
            entries = rows.offsets[first : last + 1] - rows.offsets[first]
            total += entries * (12 if rows.values.size else 4)
        return total

    small = (
        count * row_bytes + 12 * sum(rows.indices.size for rows in columns) < TARGET_MESSAGE_BYTES
    )
    while start < count:
        stop = min(count, start + most_rows)
        if not small:
            stop = start + max(1, int(sizes(start, stop).searchsorted(TARGET_MESSAGE_BYTES)) - 1)
        yield start, stop
        start = stop


def encode_batch(batch: Batch, sequence: int, prediction: Prediction) -> bytes:
    """The serialised `IngestRequest` for a batch, in the packed form."""
    request = evaluator_pb2.IngestRequest()
    request.batch.sequence = sequence
    request.batch.prediction = int(prediction)  # type: ignore[assignment]
    if batch.level:
        request.batch.level = batch.level
    packed = request.batch.packed
    pack_vectors(batch.phi, packed.phi)
    breaks = _breaks(batch.phi, batch.next_phi)
    pack_vectors(batch.next_phi.pick(breaks) if breaks.size else batch.next_phi, packed.next_phi)
    packed.next_rows = breaks.tobytes()
    packed.names.extend(batch.names)
    for name in COLUMNS:
        setattr(packed, name, getattr(batch, name).tobytes())
    return request.SerializeToString()


def decode_batch(message: evaluator_pb2.Batch, settings: Settings, limits: Limits) -> Batch:
    """The checked transitions of `message`, in either form."""
    if message.prediction not in evaluator_pb2.Prediction.values():
        raise InvalidInput(f"prediction {message.prediction} is unknown")
    level = checked_forecast_level(settings, message.level) if message.HasField("level") else 0.0
    rows = message.packed.phi.rows + len(message.plain.transitions)
    check_rows(rows, settings, limits, PARTS if level else 1)
    if message.HasField("packed"):
        batch = _unpack(message.packed, settings)
    else:
        batch = _plain(message.plain.transitions, settings)
    if any(isinstance(side, Observations) and side.history for side in (batch.phi, batch.next_phi)):
        raise InvalidInput("history is for queries: a session keeps that of its transitions")
    batch.check(settings, limits)
    return replace(batch, level=level) if level and message.prediction else batch


def rewards_digest(rewards: Floats, earlier: int) -> int:
    """The `rewards_digest` after some more rows. Float32 forgives rounding, and −0 is 0."""
    return zlib.crc32((rewards + 0.0).astype("<f4").tobytes(), earlier)


def _breaks(phi: Rows, next_phi: Rows) -> Indices:
    """The rows whose φ′ is not the next row's φ, or none if that is not worth saying."""
    length = phi.even_length() if phi.size >= _WORTH_CHAINING else None
    if not length or next_phi.even_length() != length or phi.values.size != next_phi.values.size:
        return NO_INDICES
    if getattr(phi, "labels", ()) != getattr(next_phi, "labels", ()):
        return NO_INDICES
    differs = phi.indices[length:] != next_phi.indices[:-length]
    if phi.values.size:
        differs |= phi.values[length:] != next_phi.values[:-length]
    if np.count_nonzero(differs) > differs.size // 4:
        return NO_INDICES
    return np.append(np.unique(np.flatnonzero(differs) // length), phi.size - 1).astype(np.uint32)


def _next_vectors(message: data_pb2.PackedTransitions, phi: Rows, width: int) -> Rows:
    breaks = column("next_rows", message.next_rows, np.uint32)
    if breaks.size and (breaks[-1] != phi.size - 1 or (breaks[1:] <= breaks[:-1]).any()):
        raise InvalidInput("next_rows must rise, and end with the last row")
    if message.next_phi.rows != (breaks.size or phi.size):
        listed = f"next_rows lists {breaks.size}" if breaks.size else f"phi has {phi.size}"
        raise InvalidInput(f"{listed} rows but next_phi has {message.next_phi.rows}")
    given = unpack_vectors("next_phi", message.next_phi, width)
    if not breaks.size:
        return given
    sources = np.arange(1, phi.size + 1)
    sources[breaks] = phi.size + np.arange(breaks.size)
    return join_states([phi, given]).pick(sources)


def _unpack(message: data_pb2.PackedTransitions, settings: Settings) -> Batch:
    rows = message.phi.rows
    phi = unpack_vectors("phi", message.phi, settings.width)
    next_phi = _next_vectors(message, phi, settings.width)
    columns: dict[str, Any] = {}
    for name, declared in COLUMNS.items():
        shape, data = declared.shape(rows, settings), getattr(message, name)
        if data or name == "flags":
            values = column(name, data or bytes(rows), declared.dtype, math.prod(shape))
            columns[name] = values.reshape(shape)
        elif declared.default is None and all(shape):
            raise InvalidInput(f"{name} are missing")
        else:
            columns[name] = declared.left_out(rows, settings)
    return Batch(phi, next_phi, **columns, names=tuple(message.names))


def _plain(rows: Sequence[data_pb2.Transition], settings: Settings) -> Batch:
    for at, row in enumerate(rows):
        if not row.HasField("phi"):
            raise InvalidInput(f"row {at}: phi is missing")
        if not (settings.width or row.phi.ListFields()):
            raise InvalidInput(f"row {at}: phi has no cells")
        given = row.HasField("next_phi") and (settings.width or row.next_phi.ListFields())
        if not (row.terminated or given):
            raise InvalidInput(f"row {at}: next_phi may be left out only when terminated")
    columns: dict[str, Any] = {
        name: _plain_column(rows, name, declared, settings) for name, declared in COLUMNS.items()
    }
    return Batch(
        plain_vectors("phi", [row.phi for row in rows], settings.width),
        plain_vectors("next_phi", [row.next_phi for row in rows], settings.width),
        **columns,
    )


def _plain_column(
    rows: Sequence[data_pb2.Transition], name: str, declared: Column, settings: Settings
) -> NDArray[Any]:
    """A column's field is named as its keyword or as the column, and repeated if it has a width."""
    if name == "flags":
        return flags_of([row.terminated for row in rows], [row.truncated for row in rows])
    fields = data_pb2.Transition.DESCRIPTOR.fields_by_name
    field = fields[declared.keyword if declared.keyword in fields else name]
    values = [getattr(row, field.name) for row in rows]
    if declared in (POLICY, NEXT_POLICY):
        unused = [0.0] * POLICY.shape(1, settings)[1] * (declared is NEXT_POLICY)
        pairs = zip(rows, values, strict=True)
        given = [each or (unused if row.terminated else each) for row, each in pairs]
        return plain_policies(field.name, given, settings.actions)
    if declared.width:
        width = declared.width(settings)
        default = [declared.default(settings)] * width if declared.default else []
        values = [list(numbers) or default for numbers in values]
        for at, numbers in enumerate(values):
            if len(numbers) != width:
                raise InvalidInput(f"row {at}: {len(numbers)} {field.name}, not {width}")
    elif field.has_presence and declared.default:
        pairs, unset = zip(rows, values, strict=True), declared.default(settings)
        values = [value if row.HasField(field.name) else unset for row, value in pairs]
    return np.array(values, declared.dtype).reshape(declared.shape(len(rows), settings))
