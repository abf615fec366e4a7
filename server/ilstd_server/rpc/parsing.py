"""Requests reach the handlers as bytes, for gRPC would report a malformed one as our own fault."""

from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from ilstd_core.errors import InvalidInput

Parsed = TypeVar("Parsed", bound=Message)


def parse(kind: type[Parsed], data: bytes) -> Parsed:
    """The message of that kind in `data`."""
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidInput(f"the request is not a valid {kind.__name__}") from None
