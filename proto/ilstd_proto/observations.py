"""Raw observations, their schema and their encoder, to and from the wire."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ilstd_core.data.observations import MAX_COLUMNS, Label, Observations, check_names, check_width
from ilstd_core.data.schema import Schema
from ilstd_core.data.states import as_observations
from ilstd_core.encoders.auto import Auto
from ilstd_core.encoders.base import Coder
from ilstd_core.errors import InvalidInput
from ilstd_proto.v1 import data_pb2, evaluator_pb2, session_pb2

_NO_INDICES = (
    "has indices, but the session's encoder is Auto, which takes raw observations; "
    "the Python client sends those from release 1.1"
)
# Vectors that are left out cost a message nothing, but are filled with missing cells.
_MAX_CELLS = 2**21


def pack_observations(observations: Observations, into: data_pb2.PackedVectors) -> None:
    """Fill a message with `observations`."""
    compact = observations.compact()
    into.rows, into.values = compact.size, compact.cells.tobytes()
    into.columns.MergeFrom(encode_columns(compact.names, compact.labels, compact.clock))
    if observations.history:
        into.history.SetInParent()
        pack_observations(observations.history, into.history)


def encode_columns(
    names: Sequence[str], labels: Iterable[Label], clock: int | None
) -> data_pb2.Columns:
    """The message that says what the columns of packed observations are."""
    return data_pb2.Columns(names=names, labels=_encode_labels(labels), clock=clock)


def unpack_observations(name: str, message: data_pb2.PackedVectors) -> Observations:
    """The observations in `message`, whose number the caller has limited."""
    if message.indices:
        raise InvalidInput(f"{name} {_NO_INDICES}")
    rows, data, names = message.rows, message.values, tuple(message.columns.names)
    width = len(data) // (8 * rows) if rows else len(names)
    if len(data) != 8 * rows * width or len(names) not in (0, width):
        shape = f"{rows} rows" + (f" of {len(names)} columns" if names else "")
        raise InvalidInput(f"{name}.values has {len(data)} bytes, which do not fill {shape}")
    check_width(name, width or 1)
    check_names(names)
    cells, labels = np.frombuffer(data).reshape(rows, width), _labels(message.columns.labels)
    _check_labels(name, cells, labels)
    history = None
    if message.HasField("history"):
        if message.history.HasField("history"):
            raise InvalidInput(
                "history must be the rows before the observations, with none its own"
            )
        history = unpack_observations("history", message.history)
    clock = message.columns.clock if rows and message.columns.HasField("clock") else None
    if clock is not None and clock >= width:
        raise InvalidInput(f"{name} has {width} columns but the clock in {clock}")
    return Observations.of(cells, names, labels, history, clock)


def plain_observations(name: str, vectors: Sequence[data_pb2.Vector]) -> Observations:
    """The observations of the plain form. An empty vector has every cell missing."""
    rows = [_plain_row(name, at, vector) for at, vector in enumerate(vectors)]
    width = max((len(row) for row in rows if row), default=0)
    if min(width, MAX_COLUMNS) * len(rows) > _MAX_CELLS:
        raise InvalidInput(f"{name} has over {_MAX_CELLS:,} cells: send fewer rows at once")
    found = as_observations(name, rows, Schema(), single=False, strict=False)
    if not any(vector.history for vector in vectors):
        return found
    if len(vectors) > 1 or any(earlier.history for earlier in vectors[0].history):
        raise InvalidInput("history must be one or more rows before a single observation")
    history = plain_observations("history", vectors[0].history)
    return found.with_cells(found.cells, history)


def encode_coder(coder: Coder, *, fitted: bool) -> evaluator_pb2.GetEncoderResponse:
    """The message for a coder's schema and, if `fitted`, its frozen `Auto`."""
    encoder = coder.encoder if fitted else None
    auto = encode_auto(encoder) if isinstance(encoder, Auto) else None
    schema = encode_schema(coder.schema)
    return evaluator_pb2.GetEncoderResponse(schema=schema, auto=auto, predicted=coder.predicted())


def encode_schema(schema: Schema) -> data_pb2.Schema:
    """The message for `schema`."""
    return data_pb2.Schema(
        width=schema.width,
        names=schema.names,
        labels=_encode_labels(schema.labels),
        undecided=schema.undecided,
        started=schema.started,
        clock=schema.clock if isinstance(schema.clock, int) else None,
    )


def schema_digest(schema: Schema) -> int:
    """What tells a schema from one with other columns."""
    return zlib.crc32("\n".join([str(schema.width), *schema.names]).encode())


def decode_schema(message: data_pb2.Schema, first: Schema) -> Schema:
    """What the `first` schema of a session's encoder has become."""
    return replace(
        first,
        width=message.width,
        names=tuple(message.names),
        labels=_labels(message.labels),
        undecided=tuple(message.undecided),
        started=message.started,
        clock=message.clock if message.HasField("clock") else first.clock,
    )


def encode_auto(auto: Auto) -> session_pb2.Auto:
    """The message for `auto`."""
    return session_pb2.Auto(
        width=auto.columns if isinstance(auto.columns, int) else 0,
        names=auto.columns if isinstance(auto.columns, tuple) else (),
        category_positions=[each for each in auto.categories if isinstance(each, int)],
        category_names=[each for each in auto.categories if isinstance(each, str)],
        history=auto.history,
        size=auto.size,
        fitted=auto.fitted,
        clock_position=auto.clock if isinstance(auto.clock, int) else None,
        clock_name=auto.clock if isinstance(auto.clock, str) else None,
    )


def decode_auto(message: session_pb2.Auto) -> Auto:
    """The checked encoder in `message`."""
    if message.names and message.width not in (0, len(message.names)):
        raise InvalidInput(f"auto has a width of {message.width} but {len(message.names)} names")
    clock = message.WhichOneof("clock")
    return Auto(
        tuple(message.names) or message.width or None,
        categories=[*message.category_positions, *message.category_names],
        history=message.history,
        clock=getattr(message, clock) if clock else None,
        size=message.size if message.HasField("size") else Auto.size,
        fitted=message.fitted,
    )


def _encode_labels(labels: Iterable[Label]) -> list[data_pb2.Label]:
    return [data_pb2.Label(column=column, text=text) for column, text in labels]


def _labels(messages: Iterable[data_pb2.Label]) -> tuple[Label, ...]:
    return tuple((label.column, label.text) for label in messages)


def _check_labels(name: str, cells: Any, labels: tuple[Label, ...]) -> None:
    """Each cell of a label column must be NaN, or the index of one of that column's labels."""
    if not labels:
        return
    owners = np.array([column for column, _ in labels])
    if owners.max() >= cells.shape[1]:
        raise InvalidInput(f"{name} has {cells.shape[1]} columns but a label in {owners.max()}")
    columns = np.unique(owners)
    given = cells[:, columns]
    nearest = np.nan_to_num(given).clip(0, len(labels) - 1).astype(np.intp)
    for row, at in np.argwhere(
        ~np.isnan(given) & ((nearest != given) | (owners[nearest] != columns))
    ):
        cause = f"is {given[row, at]:g}, not the index of one of its labels"
        raise InvalidInput(f"row {row}: column {columns[at]} of {name} {cause}")


def _plain_row(name: str, row: int, vector: data_pb2.Vector) -> list[Any] | dict[str, Any] | None:
    if vector.indices:
        raise InvalidInput(f"row {row}: {name} {_NO_INDICES}")
    if not vector.cells:
        return list(vector.values) or None
    if vector.values:
        raise InvalidInput(f"row {row}: {name} has both cells and values")
    kinds = [cell.WhichOneof("value") for cell in vector.cells]
    cells = [kind and getattr(cell, kind) for cell, kind in zip(vector.cells, kinds, strict=True)]
    names = [cell.name for cell in vector.cells]
    if not any(names):
        return cells
    if not all(names) or len(set(names)) < len(names):
        raise InvalidInput(f"row {row}: the cells of {name} must each have a name of their own")
    return dict(zip(names, cells, strict=True))
