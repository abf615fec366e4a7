from ilstd_proto.v1 import data_pb2 as _data_pb2
from ilstd_proto.v1 import session_pb2 as _session_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Prediction(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
    PREDICTION_UNSPECIFIED: _ClassVar[Prediction]
    PREDICTION_NEXT: _ClassVar[Prediction]
    PREDICTION_BEFORE_EACH: _ClassVar[Prediction]
PREDICTION_UNSPECIFIED: Prediction
PREDICTION_NEXT: Prediction
PREDICTION_BEFORE_EACH: Prediction

class GetServerRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class Server(_message.Message):
    __slots__ = ["version", "settings", "protocol", "shard"]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    version: str
    settings: _containers.RepeatedScalarFieldContainer[str]
    protocol: int
    shard: Shard
    def __init__(self, version: _Optional[str] = ..., settings: _Optional[_Iterable[str]] = ..., protocol: _Optional[int] = ..., shard: _Optional[_Union[Shard, _Mapping]] = ...) -> None: ...

class CreateSessionRequest(_message.Message):
    __slots__ = ["name", "settings", "exist_ok", "request_id"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    EXIST_OK_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    settings: _session_pb2.Settings
    exist_ok: bool
    request_id: str
    def __init__(self, name: _Optional[str] = ..., settings: _Optional[_Union[_session_pb2.Settings, _Mapping]] = ..., exist_ok: bool = ..., request_id: _Optional[str] = ...) -> None: ...

class GetSessionRequest(_message.Message):
    __slots__ = ["name", "uid"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    name: str
    uid: str
    def __init__(self, name: _Optional[str] = ..., uid: _Optional[str] = ...) -> None: ...

class ListSessionsRequest(_message.Message):
    __slots__ = ["page_size", "page_token"]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListSessionsResponse(_message.Message):
    __slots__ = ["sessions", "next_page_token", "shard"]
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    sessions: _containers.RepeatedCompositeFieldContainer[_session_pb2.Session]
    next_page_token: str
    shard: Shard
    def __init__(self, sessions: _Optional[_Iterable[_Union[_session_pb2.Session, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., shard: _Optional[_Union[Shard, _Mapping]] = ...) -> None: ...

class Shard(_message.Message):
    __slots__ = ["index", "count", "moving_from"]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    MOVING_FROM_FIELD_NUMBER: _ClassVar[int]
    index: int
    count: int
    moving_from: int
    def __init__(self, index: _Optional[int] = ..., count: _Optional[int] = ..., moving_from: _Optional[int] = ...) -> None: ...

class DeleteSessionRequest(_message.Message):
    __slots__ = ["name", "uid", "request_id", "moving"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    MOVING_FIELD_NUMBER: _ClassVar[int]
    name: str
    uid: str
    request_id: str
    moving: bool
    def __init__(self, name: _Optional[str] = ..., uid: _Optional[str] = ..., request_id: _Optional[str] = ..., moving: bool = ...) -> None: ...

class DeleteSessionResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ResetSessionRequest(_message.Message):
    __slots__ = ["name", "uid", "request_id"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    uid: str
    request_id: str
    def __init__(self, name: _Optional[str] = ..., uid: _Optional[str] = ..., request_id: _Optional[str] = ...) -> None: ...

class SolveSessionRequest(_message.Message):
    __slots__ = ["name", "uid", "request_id", "ridge"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    RIDGE_FIELD_NUMBER: _ClassVar[int]
    name: str
    uid: str
    request_id: str
    ridge: float
    def __init__(self, name: _Optional[str] = ..., uid: _Optional[str] = ..., request_id: _Optional[str] = ..., ridge: _Optional[float] = ...) -> None: ...

class CheckpointSessionRequest(_message.Message):
    __slots__ = ["name", "uid"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    name: str
    uid: str
    def __init__(self, name: _Optional[str] = ..., uid: _Optional[str] = ...) -> None: ...

class IngestRequest(_message.Message):
    __slots__ = ["open", "batch", "close"]
    OPEN_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    CLOSE_FIELD_NUMBER: _ClassVar[int]
    open: OpenWriter
    batch: Batch
    close: CloseWriter
    def __init__(self, open: _Optional[_Union[OpenWriter, _Mapping]] = ..., batch: _Optional[_Union[Batch, _Mapping]] = ..., close: _Optional[_Union[CloseWriter, _Mapping]] = ...) -> None: ...

class OpenWriter(_message.Message):
    __slots__ = ["name", "uid", "writer_id", "resume", "ticket", "lasting"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    WRITER_ID_FIELD_NUMBER: _ClassVar[int]
    RESUME_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    LASTING_FIELD_NUMBER: _ClassVar[int]
    name: str
    uid: str
    writer_id: str
    resume: bool
    ticket: str
    lasting: bool
    def __init__(self, name: _Optional[str] = ..., uid: _Optional[str] = ..., writer_id: _Optional[str] = ..., resume: bool = ..., ticket: _Optional[str] = ..., lasting: bool = ...) -> None: ...

class Batch(_message.Message):
    __slots__ = ["sequence", "plain", "packed", "prediction", "level"]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    PLAIN_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    PREDICTION_FIELD_NUMBER: _ClassVar[int]
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    plain: _data_pb2.Transitions
    packed: _data_pb2.PackedTransitions
    prediction: Prediction
    level: float
    def __init__(self, sequence: _Optional[int] = ..., plain: _Optional[_Union[_data_pb2.Transitions, _Mapping]] = ..., packed: _Optional[_Union[_data_pb2.PackedTransitions, _Mapping]] = ..., prediction: _Optional[_Union[Prediction, str]] = ..., level: _Optional[float] = ...) -> None: ...

class CloseWriter(_message.Message):
    __slots__ = ["keep"]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    keep: bool
    def __init__(self, keep: bool = ...) -> None: ...

class IngestResponse(_message.Message):
    __slots__ = ["sequence", "values", "warnings", "divergence", "discontinuities", "ticket", "rows", "rewards_digest", "schema", "refusal"]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    DIVERGENCE_FIELD_NUMBER: _ClassVar[int]
    DISCONTINUITIES_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    REWARDS_DIGEST_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    values: _containers.RepeatedScalarFieldContainer[float]
    warnings: _containers.RepeatedCompositeFieldContainer[_session_pb2.Caveat]
    divergence: str
    discontinuities: int
    ticket: str
    rows: int
    rewards_digest: int
    schema: _data_pb2.Schema
    refusal: Refusal
    def __init__(self, sequence: _Optional[int] = ..., values: _Optional[_Iterable[float]] = ..., warnings: _Optional[_Iterable[_Union[_session_pb2.Caveat, _Mapping]]] = ..., divergence: _Optional[str] = ..., discontinuities: _Optional[int] = ..., ticket: _Optional[str] = ..., rows: _Optional[int] = ..., rewards_digest: _Optional[int] = ..., schema: _Optional[_Union[_data_pb2.Schema, _Mapping]] = ..., refusal: _Optional[_Union[Refusal, _Mapping]] = ...) -> None: ...

class Refusal(_message.Message):
    __slots__ = ["reason", "message"]
    REASON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    reason: str
    message: str
    def __init__(self, reason: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class IngestFramesRequest(_message.Message):
    __slots__ = ["handles", "requests"]
    HANDLES_FIELD_NUMBER: _ClassVar[int]
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    handles: _containers.RepeatedScalarFieldContainer[int]
    requests: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, handles: _Optional[_Iterable[int]] = ..., requests: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Acknowledgement(_message.Message):
    __slots__ = ["handles", "responses", "window", "shard"]
    HANDLES_FIELD_NUMBER: _ClassVar[int]
    RESPONSES_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    handles: _containers.RepeatedScalarFieldContainer[int]
    responses: _containers.RepeatedCompositeFieldContainer[IngestResponse]
    window: int
    shard: Shard
    def __init__(self, handles: _Optional[_Iterable[int]] = ..., responses: _Optional[_Iterable[_Union[IngestResponse, _Mapping]]] = ..., window: _Optional[int] = ..., shard: _Optional[_Union[Shard, _Mapping]] = ...) -> None: ...

class GetValueRequest(_message.Message):
    __slots__ = ["name", "uid", "phi"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    PHI_FIELD_NUMBER: _ClassVar[int]
    name: str
    uid: str
    phi: _data_pb2.Vector
    def __init__(self, name: _Optional[str] = ..., uid: _Optional[str] = ..., phi: _Optional[_Union[_data_pb2.Vector, _Mapping]] = ...) -> None: ...

class GetValueResponse(_message.Message):
    __slots__ = ["values"]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, values: _Optional[_Iterable[float]] = ...) -> None: ...

class BatchGetValuesRequest(_message.Message):
    __slots__ = ["name", "uid", "plain", "packed"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    PLAIN_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    name: str
    uid: str
    plain: _data_pb2.Vectors
    packed: _data_pb2.PackedVectors
    def __init__(self, name: _Optional[str] = ..., uid: _Optional[str] = ..., plain: _Optional[_Union[_data_pb2.Vectors, _Mapping]] = ..., packed: _Optional[_Union[_data_pb2.PackedVectors, _Mapping]] = ...) -> None: ...

class BatchGetValuesResponse(_message.Message):
    __slots__ = ["values", "packed_values"]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    PACKED_VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[float]
    packed_values: bytes
    def __init__(self, values: _Optional[_Iterable[float]] = ..., packed_values: _Optional[bytes] = ...) -> None: ...

class BatchGetCoverageRequest(_message.Message):
    __slots__ = ["name", "uid", "plain", "packed"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    PLAIN_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    name: str
    uid: str
    plain: _data_pb2.Vectors
    packed: _data_pb2.PackedVectors
    def __init__(self, name: _Optional[str] = ..., uid: _Optional[str] = ..., plain: _Optional[_Union[_data_pb2.Vectors, _Mapping]] = ..., packed: _Optional[_Union[_data_pb2.PackedVectors, _Mapping]] = ...) -> None: ...

class BatchGetCoverageResponse(_message.Message):
    __slots__ = ["counts"]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    counts: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, counts: _Optional[_Iterable[int]] = ...) -> None: ...

class BatchGetEstimatesRequest(_message.Message):
    __slots__ = ["name", "uid", "plain", "packed", "level"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    PLAIN_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    name: str
    uid: str
    plain: _data_pb2.Vectors
    packed: _data_pb2.PackedVectors
    level: float
    def __init__(self, name: _Optional[str] = ..., uid: _Optional[str] = ..., plain: _Optional[_Union[_data_pb2.Vectors, _Mapping]] = ..., packed: _Optional[_Union[_data_pb2.PackedVectors, _Mapping]] = ..., level: _Optional[float] = ...) -> None: ...

class BatchGetForecastsRequest(_message.Message):
    __slots__ = ["name", "uid", "plain", "packed", "level"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    PLAIN_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    name: str
    uid: str
    plain: _data_pb2.Vectors
    packed: _data_pb2.PackedVectors
    level: float
    def __init__(self, name: _Optional[str] = ..., uid: _Optional[str] = ..., plain: _Optional[_Union[_data_pb2.Vectors, _Mapping]] = ..., packed: _Optional[_Union[_data_pb2.PackedVectors, _Mapping]] = ..., level: _Optional[float] = ...) -> None: ...

class Forecasts(_message.Message):
    __slots__ = ["value", "low", "high", "packed", "level", "warnings"]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    value: _containers.RepeatedScalarFieldContainer[float]
    low: _containers.RepeatedScalarFieldContainer[float]
    high: _containers.RepeatedScalarFieldContainer[float]
    packed: bytes
    level: float
    warnings: _containers.RepeatedCompositeFieldContainer[_session_pb2.Caveat]
    def __init__(self, value: _Optional[_Iterable[float]] = ..., low: _Optional[_Iterable[float]] = ..., high: _Optional[_Iterable[float]] = ..., packed: _Optional[bytes] = ..., level: _Optional[float] = ..., warnings: _Optional[_Iterable[_Union[_session_pb2.Caveat, _Mapping]]] = ...) -> None: ...

class GetPolicyValueRequest(_message.Message):
    __slots__ = ["name", "uid", "level", "over"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    OVER_FIELD_NUMBER: _ClassVar[int]
    name: str
    uid: str
    level: float
    over: str
    def __init__(self, name: _Optional[str] = ..., uid: _Optional[str] = ..., level: _Optional[float] = ..., over: _Optional[str] = ...) -> None: ...

class Estimates(_message.Message):
    __slots__ = ["value", "low", "high", "standard_error", "degrees_of_freedom", "packed", "level", "warnings", "effective_share", "gamma", "over"]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    STANDARD_ERROR_FIELD_NUMBER: _ClassVar[int]
    DEGREES_OF_FREEDOM_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    EFFECTIVE_SHARE_FIELD_NUMBER: _ClassVar[int]
    GAMMA_FIELD_NUMBER: _ClassVar[int]
    OVER_FIELD_NUMBER: _ClassVar[int]
    value: _containers.RepeatedScalarFieldContainer[float]
    low: _containers.RepeatedScalarFieldContainer[float]
    high: _containers.RepeatedScalarFieldContainer[float]
    standard_error: _containers.RepeatedScalarFieldContainer[float]
    degrees_of_freedom: _containers.RepeatedScalarFieldContainer[float]
    packed: bytes
    level: float
    warnings: _containers.RepeatedCompositeFieldContainer[_session_pb2.Caveat]
    effective_share: float
    gamma: float
    over: str
    def __init__(self, value: _Optional[_Iterable[float]] = ..., low: _Optional[_Iterable[float]] = ..., high: _Optional[_Iterable[float]] = ..., standard_error: _Optional[_Iterable[float]] = ..., degrees_of_freedom: _Optional[_Iterable[float]] = ..., packed: _Optional[bytes] = ..., level: _Optional[float] = ..., warnings: _Optional[_Iterable[_Union[_session_pb2.Caveat, _Mapping]]] = ..., effective_share: _Optional[float] = ..., gamma: _Optional[float] = ..., over: _Optional[str] = ...) -> None: ...

class GetWeightsRequest(_message.Message):
    __slots__ = ["name", "uid"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    name: str
    uid: str
    def __init__(self, name: _Optional[str] = ..., uid: _Optional[str] = ...) -> None: ...

class GetWeightsResponse(_message.Message):
    __slots__ = ["features", "weights"]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    features: _containers.RepeatedScalarFieldContainer[int]
    weights: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, features: _Optional[_Iterable[int]] = ..., weights: _Optional[_Iterable[float]] = ...) -> None: ...

class GetEncoderRequest(_message.Message):
    __slots__ = ["name", "uid", "fitted"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    FITTED_FIELD_NUMBER: _ClassVar[int]
    name: str
    uid: str
    fitted: bool
    def __init__(self, name: _Optional[str] = ..., uid: _Optional[str] = ..., fitted: bool = ...) -> None: ...

class GetEncoderResponse(_message.Message):
    __slots__ = ["schema", "auto", "predicted"]
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    AUTO_FIELD_NUMBER: _ClassVar[int]
    PREDICTED_FIELD_NUMBER: _ClassVar[int]
    schema: _data_pb2.Schema
    auto: _session_pb2.Auto
    predicted: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, schema: _Optional[_Union[_data_pb2.Schema, _Mapping]] = ..., auto: _Optional[_Union[_session_pb2.Auto, _Mapping]] = ..., predicted: _Optional[_Iterable[str]] = ...) -> None: ...

class ExportSessionRequest(_message.Message):
    __slots__ = ["name", "uid", "moving"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    MOVING_FIELD_NUMBER: _ClassVar[int]
    name: str
    uid: str
    moving: bool
    def __init__(self, name: _Optional[str] = ..., uid: _Optional[str] = ..., moving: bool = ...) -> None: ...

class ExportSessionResponse(_message.Message):
    __slots__ = ["chunk"]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    def __init__(self, chunk: _Optional[bytes] = ...) -> None: ...

class ImportSessionRequest(_message.Message):
    __slots__ = ["name", "request_id", "mode", "chunk", "end_of_file", "finish"]
    class Mode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
        MODE_UNSPECIFIED: _ClassVar[ImportSessionRequest.Mode]
        MODE_MERGE: _ClassVar[ImportSessionRequest.Mode]
        MODE_MOVE: _ClassVar[ImportSessionRequest.Mode]
    MODE_UNSPECIFIED: ImportSessionRequest.Mode
    MODE_MERGE: ImportSessionRequest.Mode
    MODE_MOVE: ImportSessionRequest.Mode
    NAME_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    END_OF_FILE_FIELD_NUMBER: _ClassVar[int]
    FINISH_FIELD_NUMBER: _ClassVar[int]
    name: str
    request_id: str
    mode: ImportSessionRequest.Mode
    chunk: bytes
    end_of_file: bool
    finish: bool
    def __init__(self, name: _Optional[str] = ..., request_id: _Optional[str] = ..., mode: _Optional[_Union[ImportSessionRequest.Mode, str]] = ..., chunk: _Optional[bytes] = ..., end_of_file: bool = ..., finish: bool = ...) -> None: ...

class FinishMoveRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...
