"""Calls to a session that is not in memory wait for it, and say so before their deadline."""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar

from ilstd_core.errors import Unavailable
from ilstd_server.engine.reporting import recovering
from ilstd_server.engine.session import Session

Result = TypeVar("Result")
# The rest of a call's time is left for the explanation to reach the client.
_PART_OF_DEADLINE = 0.8


async def in_time(session: Session, loading: Awaitable[Result], context: Any) -> Result:
    """Await one of the session's `readable` and `recovered`, for as long as the call allows."""
    if session.published:
        return await loading
    try:
        async with asyncio.timeout(patience(context)):
            return await loading
    except TimeoutError:
        raise Unavailable(recovering(session)) from None


def patience(context: Any) -> float | None:
    """How long a call may wait and still be answered, or None if it has no deadline."""
    left = context.time_remaining()
    return None if left is None else _PART_OF_DEADLINE * float(left)
