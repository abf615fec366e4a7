"""Estimates, forecasts and their warnings, to and from the wire."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ilstd_core.estimates import (
    DEFAULT_LEVEL,
    Caveat,
    Estimate,
    Ranged,
    checked_level,
    checked_over,
    in_order,
)
from ilstd_core.forecasts import Forecast
from ilstd_proto.v1 import evaluator_pb2 as pb
from ilstd_proto.v1 import session_pb2

ENDS = ("value", "low", "high")
"""A forecast's fields that have one entry for each state and signal."""
NUMBERS = (*ENDS, "standard_error", "degrees_of_freedom")
"""An estimate's fields that have one entry for each state and signal."""


def level_of(
    request: pb.BatchGetEstimatesRequest | pb.BatchGetForecastsRequest | pb.GetPolicyValueRequest,
) -> float:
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
    about = {name: getattr(estimate, name) for name in ("effective_share", "gamma", "over")}
    return pb.Estimates(**_encode(estimate, NUMBERS, packed=packed), **about)


def decode_estimate(messages: Sequence[pb.Estimates], shape: tuple[int, ...]) -> Estimate:
    """The estimate in the messages for consecutive states, with arrays of this shape."""
    first = messages[0]
    about = {n: getattr(first, n) for n in ("effective_share", "gamma") if first.HasField(n)}
    return Estimate(
        **_decode(messages, NUMBERS, shape), **about, over=checked_over(first.over or None)
    )


def encode_forecast(forecast: Forecast, *, packed: bool) -> pb.Forecasts:
    """The message for a query's forecast, whose numbers are arrays of one shape."""
    return pb.Forecasts(**_encode(forecast, ENDS, packed=packed))


def decode_forecast(messages: Sequence[pb.Forecasts], shape: tuple[int, ...]) -> Forecast:
    """The forecast in the messages for consecutive states, with arrays of this shape."""
    return Forecast(**_decode(messages, ENDS, shape))


def _encode(answer: Ranged, names: Sequence[str], *, packed: bool) -> dict[str, Any]:
    numbers = np.array([np.ravel(getattr(answer, name)) for name in names])
    columns = (
        {"packed": numbers.tobytes()} if packed else dict(zip(names, numbers.tolist(), strict=True))
    )
    return {"level": answer.level, "warnings": encode_warnings(answer.warnings), **columns}


def _decode(
    messages: Sequence[pb.Estimates | pb.Forecasts], names: Sequence[str], shape: tuple[int, ...]
) -> dict[str, Any]:
    parts = [
        np.frombuffer(message.packed).reshape(len(names), -1)
        if message.packed
        else np.array([getattr(message, name) for name in names])
        for message in messages
    ]
    numbers = np.concatenate(parts, axis=1).reshape(len(names), *shape)
    warnings = in_order(decode_warnings(each for message in messages for each in message.warnings))
    return {
        "level": messages[0].level,
        "warnings": warnings,
        **dict(zip(names, numbers, strict=True)),
    }
