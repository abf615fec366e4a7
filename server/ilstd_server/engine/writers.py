"""Exactly once: which of a writer's requests become journal records. It does no I/O."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ilstd_core.data.schema import Schema
from ilstd_core.errors import Error, InvalidInput, StorageFailed, Superseded, WriterLost
from ilstd_core.limits import exceeded
from ilstd_proto.observations import encode_schema
from ilstd_proto.v1.evaluator_pb2 import IngestResponse
from ilstd_server.engine.admission import Credit, Needs
from ilstd_server.engine.decoding import Numbered
from ilstd_server.storage.records import LASTING, Kind, Record

_log = logging.getLogger(__name__)
Outcome = IngestResponse | Error


def as_refusal(error: Exception) -> Error:
    """What to tell a client. A fault of the server's own is logged, and harms no other client."""
    if isinstance(error, Error):
        return error.with_traceback(None)
    if isinstance(error, OSError):
        return StorageFailed(f"the server cannot use its disk: {error.strerror}")
    _log.error("a request failed", exc_info=error)
    return Error(f"the server failed: {error!r}")


@dataclass(eq=False, slots=True)
class Link:
    """One connection of one writer."""

    writer: str
    handle: int
    tell: Callable[["Link", Outcome], None]
    """Gets the response to each request in order, a new schema, and at most one error."""
    unanswered: int = 0
    refusal: Error | None = None
    """Once set, nothing more is admitted, and it is told after the answers that are owed."""
    opened: bool = False
    closing: bool = False
    ended: bool = False
    lanes: set[int] = field(default_factory=set)
    """Some of the lanes that the learner is known to have room for."""

    def end(self, error: Error) -> None:
        """Fail the link, after the answers that it is owed already."""
        self.refusal = self.refusal or error
        if not (self.unanswered or self.ended):
            self.tell(self, self.refusal)


@dataclass(eq=False, slots=True)
class Request:
    """An open, a batch or a close, on its way through a session."""

    link: Link
    kind: Kind
    message: Any
    """The `OpenWriter`, the `CloseWriter`, or the `Batch` until it is decoded."""
    payload: bytes
    arrived: float
    decoded: Numbered | Error | None = None
    rows: int = 0
    small: bool = False
    """Whether it suits the event loop."""
    needs: Needs | None = None
    credit: Credit | None = None
    records: Sequence[Record] = ()


class Writers:
    """A session's writers as of the last request admitted, which may not be learnt yet."""

    def __init__(self, uid: str, limit: int) -> None:
        self.links: dict[str, Link] = {}
        self._numbers: dict[str, int] = {}
        self._uid, self._limit, self._revision, self._announced = uid, limit, 0, Schema()

    def recount(self, numbers: dict[str, int], revision: int) -> None:
        """Go on from what has been learnt."""
        self._numbers, self._revision = dict(numbers), revision
        for link in self.links.values():
            link.lanes.clear()

    def announce(self, schema: Schema, *, always: bool = False) -> None:
        """Tell the connected writers the session's columns, if those are news."""
        old, self._announced = self._announced, schema
        if always or (schema is not old and (schema.width, schema.names) != (old.width, old.names)):
            news = IngestResponse(schema=encode_schema(schema))
            for link in self.links.values():
                if link.opened and not link.closing:
                    link.tell(link, news)

    def new_batch(self, request: Request) -> Numbered | None:
        """The batch that a request brings, unless it is a repeat. Raises if it is to be refused."""
        link, decoded = request.link, request.decoded
        if link.refusal:
            raise link.refusal
        if not isinstance(decoded, Numbered):
            if decoded:
                raise decoded
            return None
        if (last := self._numbers.get(link.writer)) is None:
            raise _forgotten(link.writer)
        if not decoded.sequence:
            raise InvalidInput("batches are numbered from 1")
        if decoded.sequence > last + 1:
            raise WriterLost(f"got batch {decoded.sequence} where {last + 1} was due")
        return decoded if decoded.sequence > last else None

    def admit(self, request: Request) -> list[Record]:
        """The records for a request that `new_batch` has judged. A new batch has a credit."""
        writer = request.link.writer
        if request.credit:
            self._numbers[writer] = self._numbers.pop(writer) + 1
            return [self._record(Kind.BATCH, writer, request.payload)]
        if request.kind is Kind.OPEN:
            return self._open(request.link, request.message)
        closes = request.kind is Kind.CLOSE and not request.message.keep
        if closes and self._numbers.pop(writer, None) is not None:
            return [self._record(Kind.CLOSE, writer)]
        return []

    def to_evict(self, lanes: int, lanes_of: Callable[[str], int]) -> list[str]:
        """The longest absent writers that hold that many lanes, or none if they have too few."""
        chosen = []
        for writer in self._numbers:
            if lanes > 0 and writer not in self.links and (held := lanes_of(writer)):
                chosen.append(writer)
                lanes -= held
        return chosen if lanes <= 0 else []

    def detach(self, link: Link) -> None:
        """Note that a connection is gone. Its writer may come back, or be evicted."""
        if self.links.get(link.writer) is link:
            del self.links[link.writer]
        # What it left waiting must not slip in behind a new link's open.
        link.ended, link.refusal = True, link.refusal or WriterLost("the stream has ended")

    def _open(self, link: Link, opening: Any) -> list[Record]:
        writer, numbers, records = link.writer, self._numbers, []
        if writer not in numbers and opening.resume:
            raise _forgotten(writer)
        if writer not in numbers and len(numbers) >= self._limit:
            if not (idle := next((each for each in numbers if each not in self.links), None)):
                raise exceeded("writers", f"the session has {len(numbers):,} connected writers")
            del numbers[idle]
            records.append(self._record(Kind.EVICT, idle))
        if writer not in numbers or (opening.lasting and not opening.resume):
            numbers.setdefault(writer, 0)
            records.append(self._record(Kind.OPEN, writer, LASTING * opening.lasting))
        if older := self.links.get(writer):
            older.end(Superseded(f"a newer stream of writer {writer} has taken over"))
        self.links[writer] = link
        return records

    def _record(self, kind: Kind, writer: str, payload: bytes = b"") -> Record:
        self._revision += 1
        return Record(self._uid, self._revision, kind, writer, payload)


def _forgotten(writer: str) -> WriterLost:
    cause = "was closed, or was evicted while away (max-writers, max-lanes)"
    return WriterLost(f"writer {writer} {cause}")
