from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Vector(_message.Message):
    __slots__ = ["indices", "values", "cells", "history", "policy"]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    CELLS_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    indices: _containers.RepeatedScalarFieldContainer[int]
    values: _containers.RepeatedScalarFieldContainer[float]
    cells: _containers.RepeatedCompositeFieldContainer[Cell]
    history: _containers.RepeatedCompositeFieldContainer[Vector]
    policy: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, indices: _Optional[_Iterable[int]] = ..., values: _Optional[_Iterable[float]] = ..., cells: _Optional[_Iterable[_Union[Cell, _Mapping]]] = ..., history: _Optional[_Iterable[_Union[Vector, _Mapping]]] = ..., policy: _Optional[_Iterable[float]] = ...) -> None: ...

class Cell(_message.Message):
    __slots__ = ["name", "number", "label"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    name: str
    number: float
    label: str
    def __init__(self, name: _Optional[str] = ..., number: _Optional[float] = ..., label: _Optional[str] = ...) -> None: ...

class Label(_message.Message):
    __slots__ = ["column", "text"]
    COLUMN_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    column: int
    text: str
    def __init__(self, column: _Optional[int] = ..., text: _Optional[str] = ...) -> None: ...

class Columns(_message.Message):
    __slots__ = ["names", "labels", "clock"]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    CLOCK_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    labels: _containers.RepeatedCompositeFieldContainer[Label]
    clock: int
    def __init__(self, names: _Optional[_Iterable[str]] = ..., labels: _Optional[_Iterable[_Union[Label, _Mapping]]] = ..., clock: _Optional[int] = ...) -> None: ...

class Schema(_message.Message):
    __slots__ = ["width", "names", "labels", "undecided", "started", "clock"]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    UNDECIDED_FIELD_NUMBER: _ClassVar[int]
    STARTED_FIELD_NUMBER: _ClassVar[int]
    CLOCK_FIELD_NUMBER: _ClassVar[int]
    width: int
    names: _containers.RepeatedScalarFieldContainer[str]
    labels: _containers.RepeatedCompositeFieldContainer[Label]
    undecided: _containers.RepeatedScalarFieldContainer[int]
    started: bool
    clock: int
    def __init__(self, width: _Optional[int] = ..., names: _Optional[_Iterable[str]] = ..., labels: _Optional[_Iterable[_Union[Label, _Mapping]]] = ..., undecided: _Optional[_Iterable[int]] = ..., started: bool = ..., clock: _Optional[int] = ...) -> None: ...

class Vectors(_message.Message):
    __slots__ = ["vectors"]
    VECTORS_FIELD_NUMBER: _ClassVar[int]
    vectors: _containers.RepeatedCompositeFieldContainer[Vector]
    def __init__(self, vectors: _Optional[_Iterable[_Union[Vector, _Mapping]]] = ...) -> None: ...

class PackedVectors(_message.Message):
    __slots__ = ["rows", "lengths", "indices", "values", "columns", "history", "policies", "schema_digest"]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    POLICIES_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_DIGEST_FIELD_NUMBER: _ClassVar[int]
    rows: int
    lengths: bytes
    indices: bytes
    values: bytes
    columns: Columns
    history: PackedVectors
    policies: bytes
    schema_digest: int
    def __init__(self, rows: _Optional[int] = ..., lengths: _Optional[bytes] = ..., indices: _Optional[bytes] = ..., values: _Optional[bytes] = ..., columns: _Optional[_Union[Columns, _Mapping]] = ..., history: _Optional[_Union[PackedVectors, _Mapping]] = ..., policies: _Optional[bytes] = ..., schema_digest: _Optional[int] = ...) -> None: ...

class Transition(_message.Message):
    __slots__ = ["phi", "rewards", "next_phi", "terminated", "truncated", "lane", "discount", "ratio", "action", "policy", "next_policy"]
    PHI_FIELD_NUMBER: _ClassVar[int]
    REWARDS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PHI_FIELD_NUMBER: _ClassVar[int]
    TERMINATED_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    LANE_FIELD_NUMBER: _ClassVar[int]
    DISCOUNT_FIELD_NUMBER: _ClassVar[int]
    RATIO_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    NEXT_POLICY_FIELD_NUMBER: _ClassVar[int]
    phi: Vector
    rewards: _containers.RepeatedScalarFieldContainer[float]
    next_phi: Vector
    terminated: bool
    truncated: bool
    lane: int
    discount: float
    ratio: float
    action: _containers.RepeatedScalarFieldContainer[float]
    policy: _containers.RepeatedScalarFieldContainer[float]
    next_policy: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, phi: _Optional[_Union[Vector, _Mapping]] = ..., rewards: _Optional[_Iterable[float]] = ..., next_phi: _Optional[_Union[Vector, _Mapping]] = ..., terminated: bool = ..., truncated: bool = ..., lane: _Optional[int] = ..., discount: _Optional[float] = ..., ratio: _Optional[float] = ..., action: _Optional[_Iterable[float]] = ..., policy: _Optional[_Iterable[float]] = ..., next_policy: _Optional[_Iterable[float]] = ...) -> None: ...

class Transitions(_message.Message):
    __slots__ = ["transitions"]
    TRANSITIONS_FIELD_NUMBER: _ClassVar[int]
    transitions: _containers.RepeatedCompositeFieldContainer[Transition]
    def __init__(self, transitions: _Optional[_Iterable[_Union[Transition, _Mapping]]] = ...) -> None: ...

class PackedTransitions(_message.Message):
    __slots__ = ["phi", "rewards", "next_phi", "flags", "lanes", "discounts", "ratios", "next_rows", "names", "actions", "policies", "next_policies"]
    PHI_FIELD_NUMBER: _ClassVar[int]
    REWARDS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PHI_FIELD_NUMBER: _ClassVar[int]
    FLAGS_FIELD_NUMBER: _ClassVar[int]
    LANES_FIELD_NUMBER: _ClassVar[int]
    DISCOUNTS_FIELD_NUMBER: _ClassVar[int]
    RATIOS_FIELD_NUMBER: _ClassVar[int]
    NEXT_ROWS_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    POLICIES_FIELD_NUMBER: _ClassVar[int]
    NEXT_POLICIES_FIELD_NUMBER: _ClassVar[int]
    phi: PackedVectors
    rewards: bytes
    next_phi: PackedVectors
    flags: bytes
    lanes: bytes
    discounts: bytes
    ratios: bytes
    next_rows: bytes
    names: _containers.RepeatedScalarFieldContainer[str]
    actions: bytes
    policies: bytes
    next_policies: bytes
    def __init__(self, phi: _Optional[_Union[PackedVectors, _Mapping]] = ..., rewards: _Optional[bytes] = ..., next_phi: _Optional[_Union[PackedVectors, _Mapping]] = ..., flags: _Optional[bytes] = ..., lanes: _Optional[bytes] = ..., discounts: _Optional[bytes] = ..., ratios: _Optional[bytes] = ..., next_rows: _Optional[bytes] = ..., names: _Optional[_Iterable[str]] = ..., actions: _Optional[bytes] = ..., policies: _Optional[bytes] = ..., next_policies: _Optional[bytes] = ...) -> None: ...
