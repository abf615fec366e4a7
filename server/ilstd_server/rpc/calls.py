"""What the handlers of all calls share. Each serves the call of its name in evaluator.proto."""

from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message

from ilstd_core.errors import InvalidInput
from ilstd_proto.sessions import encode_session
from ilstd_proto.v1 import session_pb2
from ilstd_server.engine.session import Session

Parsed = TypeVar("Parsed", bound=Message)
# The rest of a call's time is left for the explanation to reach the client.
_PART_OF_DEADLINE = 0.8
_MAX_REQUEST_ID = 128


def parse(kind: type[Parsed], data: bytes) -> Parsed:
    """Requests arrive as bytes, for gRPC would report a malformed one as our own fault."""
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidInput(f"the request is not a valid {kind.__name__}") from None


def patience(context: Any) -> float | None:
    """How long a call may wait for a session and still be told why, if it has a deadline."""
    left = context.time_remaining()
    return None if left is None else _PART_OF_DEADLINE * float(left)


def request_id(request: Any) -> str:
    """A request's checked id."""
    if len(request.request_id.encode()) > _MAX_REQUEST_ID:
        raise InvalidInput(f"request_id is longer than {_MAX_REQUEST_ID} bytes")
    return str(request.request_id)


async def described(session: Session) -> session_pb2.Session:
    """The answer of most calls."""
    return encode_session(await session.describe())
