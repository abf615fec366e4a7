"""Errors to and from gRPC statuses."""

from typing import Any

import grpc
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from ilstd_core import errors
from ilstd_proto.v1.evaluator_pb2 import Refusal

DOMAIN = "ilstd"
_Code = grpc.StatusCode
REASONS: dict[type[errors.Error], tuple[str, grpc.StatusCode]] = {
    errors.InvalidInput: ("INVALID_INPUT", _Code.INVALID_ARGUMENT),
    errors.LimitExceeded: ("LIMIT_EXCEEDED", _Code.RESOURCE_EXHAUSTED),
    errors.NotFound: ("NOT_FOUND", _Code.NOT_FOUND),
    errors.AlreadyExists: ("ALREADY_EXISTS", _Code.ALREADY_EXISTS),
    errors.Diverged: ("DIVERGED", _Code.FAILED_PRECONDITION),
    errors.Damaged: ("DAMAGED", _Code.DATA_LOSS),
    errors.NewerFormat: ("NEWER_FORMAT", _Code.FAILED_PRECONDITION),
    errors.StorageFailed: ("STORAGE_FAILED", _Code.RESOURCE_EXHAUSTED),
    errors.Unavailable: ("UNAVAILABLE", _Code.UNAVAILABLE),
    errors.Unauthenticated: ("UNAUTHENTICATED", _Code.UNAUTHENTICATED),
    errors.AccessDenied: ("ACCESS_DENIED", _Code.PERMISSION_DENIED),
    errors.WrongShard: ("WRONG_SHARD", _Code.FAILED_PRECONDITION),
    errors.WriterLost: ("WRITER_LOST", _Code.ABORTED),
    errors.Superseded: ("SUPERSEDED", _Code.ABORTED),
    errors.Error: ("INTERNAL", _Code.INTERNAL),
}
_KINDS = {reason: kind for kind, (reason, _) in REASONS.items()}
# What a broken connection looks like, directly or through a proxy.
_TRANSIENT = (
    _Code.UNAVAILABLE,
    _Code.DEADLINE_EXCEEDED,
    _Code.CANCELLED,
    _Code.INTERNAL,
    _Code.UNKNOWN,
)
# A status travels in headers, twice and escaped, and clients refuse more than 8 KiB of those.
_MAX_MESSAGE_BYTES = 1200


def encode_refusal(error: errors.Error) -> Refusal:
    """The message that carries `error` to one writer of a stream."""
    text = str(error).encode(errors="replace")[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
    return Refusal(reason=REASONS[type(error)][0], message=text)


def decode_refusal(refusal: Refusal) -> errors.Error:
    """Reverse `encode_refusal`."""
    return _KINDS.get(refusal.reason, errors.Error)(refusal.message)


def encode_error(error: errors.Error) -> Any:
    """The `grpc.Status` that carries `error`."""
    reason, code = REASONS[type(error)]
    status = status_pb2.Status(code=code.value[0], message=encode_refusal(error).message)
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason=reason, domain=DOMAIN))
    return rpc_status.to_status(status)


def decode_error(failure: Any, address: str) -> errors.Error:
    """The error that a failed call stands for."""
    # Not `rpc_status.from_call`, which insists on the call's own code. That is CANCELLED if a proxy
    # resets the stream straight after the status, as HAProxy does if the client is still sending.
    trailers = dict(failure.trailing_metadata() or ())
    status = status_pb2.Status.FromString(trailers.get("grpc-status-details-bin", b""))
    info = error_details_pb2.ErrorInfo()
    if any(detail.Unpack(info) for detail in status.details) and info.domain == DOMAIN:
        return _KINDS.get(info.reason, errors.Error)(status.message)
    if failure.code() in _TRANSIENT:
        return errors.Unavailable(f"no answer from {address}: {failure.details()}")
    if failure.code() == _Code.UNIMPLEMENTED:
        return errors.ServerTooOld(
            f"the server at {address} is too old to have this call, unless it is not ilstd at all: "
            "upgrade the server"
        )
    kind = errors.LimitExceeded if failure.code() == _Code.RESOURCE_EXHAUSTED else errors.Error
    return kind(f"{address} answered {failure.code().name}: {failure.details()}")
