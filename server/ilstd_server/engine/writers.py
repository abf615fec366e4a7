"""Exactly once: which of a writer's requests become journal records. It does no I/O."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ilstd_core.data.schema import Schema
from ilstd_core.errors import Error, InvalidInput, Superseded, WriterLost
from ilstd_core.limits import exceeded
from ilstd_proto.observations import encode_schema
from ilstd_proto.v1.evaluator_pb2 import IngestResponse
from ilstd_server.engine.decoding import Numbered
from ilstd_server.storage.records import LASTING, Kind, Record

Outcome = IngestResponse | Error
Change = tuple[Kind, str, bytes]
"""The kind, writer and payload of a record."""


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
    """The `OpenWriter`, `Batch` or `CloseWriter`."""
    payload: bytes
    arrived: float
    decoded: Numbered | Error | None = None
    rows: int = 0
    needs: Any = None
    """What `Admission` found out ahead, and then the credit that it is admitted on."""
    records: Sequence[Record] = ()


class Writers:
    """The writers' numbers as of the last request admitted, which may not be learnt yet."""

    def __init__(self, limit: int) -> None:
        self.numbers: dict[str, int] = {}
        self.links: dict[str, Link] = {}
        self._limit, self._announced = limit, Schema()

    def recount(self, numbers: dict[str, int]) -> None:
        """Go on from what has been learnt."""
        self.numbers = dict(numbers)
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
        if (last := self.numbers.get(link.writer)) is None:
            raise _forgotten(link.writer)
        if not decoded.sequence:
            raise InvalidInput("batches are numbered from 1")
        if decoded.sequence > last + 1:
            raise WriterLost(f"got batch {decoded.sequence} where {last + 1} was due")
        return decoded if decoded.sequence > last else None

    def admit(self, request: Request, *, new: bool) -> list[Change]:
        """Accept a request that `new_batch` has judged, and list the records that it needs."""
        writer = request.link.writer
        if new:
            self.numbers[writer] = self.numbers.pop(writer) + 1
            return [(Kind.BATCH, writer, request.payload)]
        if request.kind is Kind.OPEN:
            return self._open(request)
        closes = request.kind is Kind.CLOSE and not request.message.keep
        if closes and self.numbers.pop(writer, None) is not None:
            return [(Kind.CLOSE, writer, b"")]
        return []

    def to_evict(self, lanes: int, lanes_of: Callable[[str], int]) -> list[str]:
        """The longest absent writers that hold that many lanes, or none if they have too few."""
        chosen = []
        for writer in self.numbers:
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

    def _open(self, request: Request) -> list[Change]:
        writer, changes = request.link.writer, list[Change]()
        if writer not in self.numbers:
            if request.message.resume:
                raise _forgotten(writer)
            if len(self.numbers) >= self._limit:
                idle = next((each for each in self.numbers if each not in self.links), None)
                if idle is None:
                    raise exceeded(
                        "writers", f"the session has {len(self.numbers):,} connected writers"
                    )
                del self.numbers[idle]
                changes.append((Kind.EVICT, idle, b""))
        if writer not in self.numbers or (request.message.lasting and not request.message.resume):
            self.numbers.setdefault(writer, 0)
            changes.append((Kind.OPEN, writer, LASTING * request.message.lasting))
        if older := self.links.get(writer):
            older.end(Superseded(f"a newer stream of writer {writer} has taken over"))
        self.links[writer] = request.link
        return changes


def _forgotten(writer: str) -> WriterLost:
    return WriterLost(
        f"writer {writer} was closed, or was evicted while away (max-writers, max-lanes)"
    )
