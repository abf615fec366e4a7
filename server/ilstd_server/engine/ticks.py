"""The engine's beat: all waiting requests are checked, journalled with one sync, and learnt.

A tick runs on the event loop, in slices between which queries are answered. What arrives meanwhile
waits for the next one, so ticks grow with the load and their fixed cost is spread further.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

from ilstd_core.errors import Error
from ilstd_server.engine.decoding import Decoder, Numbered, decode_all
from ilstd_server.engine.writers import Request
from ilstd_server.storage.journal import Journal
from ilstd_server.storage.records import Record

_log = logging.getLogger(__name__)
Item = TypeVar("Item")
# A query waits for a slice or two of this many seconds. Shorter ones send more acknowledgements.
_SLICE_SECONDS = 0.005
# gRPC needs about this many turns of the event loop to take a call and answer it.
_TURNS_OF_A_QUERY = 6
# After a tick the answers go out, and requests gather for this many seconds for each session in it
# beyond a few. Longer would spread a tick's fixed cost further, and add to the lag.
_PAUSE_PER_SESSION, _FEW_SESSIONS, _LONGEST_PAUSE = 0.0005, 4, 0.005
# Requests that are decoded together, which takes about one slice.
_DECODED_AT_ONCE = 512


class Member(Protocol):
    """A session's part in ticks."""

    def admit(self) -> list[Record]:
        """Admit what waits, as far as that is quick, and list the records for it."""

    def journalled(self, failure: Error | None) -> None:
        """Go on with what the last `admit` took."""


class Ticks:
    """Owned by the event loop. It does nothing while nobody has requests."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._undecoded: list[tuple[Decoder, Request]] = []
        self._called: dict[Member, None] = {}
        self._running: asyncio.Task[None] | None = None
        self._slice_ends = 0.0

    def call(self, member: Member) -> None:
        """Give a session a turn in the next tick."""
        self._called[member] = None
        if not self._running:
            self._running = asyncio.create_task(self._run())

    def decode(self, decoder: Decoder, request: Request) -> None:
        """Have a small batch decoded by the next tick, which its session must `call` for."""
        self._undecoded.append((decoder, request))

    async def _run(self) -> None:
        try:
            while self._called:
                await self._tick()
        finally:
            self._running = None

    async def _tick(self) -> None:
        members, undecoded, self._called, self._undecoded = self._called, self._undecoded, {}, []
        records, self._slice_ends = list[Record](), time.monotonic() + _SLICE_SECONDS
        starts = range(0, len(undecoded), _DECODED_AT_ONCE)
        await self._each(starts, lambda at: _decode(undecoded[at : at + _DECODED_AT_ONCE]))
        await self._each(members, lambda member: records.extend(member.admit()))
        failure = await self._journal.commit(records) if records else None
        self._slice_ends = time.monotonic() + _SLICE_SECONDS
        await self._each(members, lambda member: member.journalled(failure))
        pause = (len(members) - _FEW_SESSIONS) * _PAUSE_PER_SESSION
        await asyncio.sleep(min(pause, _LONGEST_PAUSE))

    async def _each(self, items: Iterable[Item], work: Callable[[Item], None]) -> None:
        for item in items:
            if time.monotonic() > self._slice_ends:
                for _ in range(_TURNS_OF_A_QUERY):
                    await asyncio.sleep(0)
                self._slice_ends = time.monotonic() + _SLICE_SECONDS
            try:
                work(item)
            except Exception:  # A fault of the server's own must not strand the rest of the tick.
                _log.exception("a session's turn in a tick failed")


def _decode(given: list[tuple[Decoder, Request]]) -> None:
    given = [pair for pair in given if pair[1].message is not None]  # Not those withdrawn.
    found = decode_all([(decoder, request.message) for decoder, request in given])
    for (_, request), decoded in zip(given, found, strict=True):
        request.decoded, request.message = decoded, None
        if isinstance(decoded, Numbered):
            request.rows = decoded.last - decoded.first
