"""Estimates and their warnings, to and from the wire."""

from collections.abc import Iterable, Sequence

import numpy as np

from ilstd_core.estimates import (
    DEFAULT_LEVEL,
    Caveat,
    Estimate,
    checked_level,
    checked_over,
    in_order,
)
from ilstd_proto.v1 import evaluator_pb2 as pb
from ilstd_proto.v1 import session_pb2

NUMBERS = ("value", "low", "high", "standard_error", "degrees_of_freedom")
"""The fields that have one entry for each state and signal."""


def level_of(request: pb.BatchGetEstimatesRequest | pb.GetPolicyValueRequest) -> float:
    """The checked confidence level that a request asks for."""
    return checked_level(request.level) if request.HasField("level") else DEFAULT_LEVEL


def encode_warnings(warnings: Iterable[Caveat]) -> list[session_pb2.Caveat]:
    """The messages for `warnings`."""
    return [session_pb2.Caveat(code=each.code, message=each.message) for each in warnings]


def decode_warnings(messages: Iterable[session_pb2.Caveat]) -> tuple[Caveat, ...]:
    """The warnings in `messages`."""
    return tuple(Caveat(each.code, each.message) for each in messages)


def encode_estimate(estimate: Estimate, *, packed: bool) -> pb.Estimates:
    """The message for an estimate whose numbers are arrays of one shape."""
    numbers = np.array([getattr(estimate, name) for name in NUMBERS])
    message = pb.Estimates(
        level=estimate.level,
        warnings=encode_warnings(estimate.warnings),
        effective_share=estimate.effective_share,
        gamma=estimate.gamma,
        over=estimate.over,
    )
    if packed:
        message.packed = numbers.tobytes()
    else:
        for name, column in zip(NUMBERS, numbers, strict=True):
            getattr(message, name).extend(column.ravel().tolist())
    return message


def decode_estimate(messages: Sequence[pb.Estimates], shape: tuple[int, ...]) -> Estimate:
    """The estimate in the messages for consecutive states, with arrays of this shape."""
    parts = [
        np.frombuffer(message.packed).reshape(len(NUMBERS), -1)
        if message.packed
        else np.array([getattr(message, name) for name in NUMBERS])
        for message in messages
    ]
    value, low, high, error, freedom = np.concatenate(parts, axis=1).reshape(len(NUMBERS), *shape)
    warnings = decode_warnings(each for message in messages for each in message.warnings)
    first = messages[0]
    share = first.effective_share if first.HasField("effective_share") else None
    about = (
        share,
        first.gamma if first.HasField("gamma") else None,
        checked_over(first.over or None),
    )
    return Estimate(value, low, high, error, first.level, in_order(warnings), freedom, *about)
