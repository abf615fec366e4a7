"""A session's ingest: admit, journal, learn, acknowledge.

Requests go through in groups. While one group is learnt, the next is admitted and journalled. The
usual path is plain callbacks, as a task and its awaits would cost more than learning a row does.
"""

import logging
import time
from collections import deque
from dataclasses import dataclass, field

from ilstd_core.errors import Error, WriterLost
from ilstd_core.stats import DISCONTINUITY_WARNING
from ilstd_proto.v1.evaluator_pb2 import IngestResponse
from ilstd_server.engine.admission import Admission
from ilstd_server.engine.machine import Machine
from ilstd_server.engine.scheduler import Job
from ilstd_server.engine.session import Session
from ilstd_server.engine.writers import Needs, Outcome, Request, Stream
from ilstd_server.storage.records import Kind, Record

_log = logging.getLogger(__name__)
# A group is full at this size, or at the rows that the last group would have learnt in this time,
# but never under so many. Larger groups share a commit better, and delay an acknowledgement.
_GROUP_BYTES, _GROUP_SECONDS, _GROUP_ROWS = 2 * 2**20, 0.25, 1024


@dataclass
class _Group:
    requests: list[Request] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    reserved: list[tuple[Needs, int]] = field(default_factory=list)
    size: int = 0
    rows: int = 0
    durable: bool = False
    failure: Error | None = None


class Pipeline:
    """Owned by the event loop. It does nothing while it has no requests."""

    def __init__(self, session: Session) -> None:
        self.session, self._shared = session, session.shared
        self.admission, self._memory = Admission(session), session.shared.memory
        self._unanswered: dict[Request, None] = {}  # In order of arrival.
        self._waiting: deque[Request] = deque()
        self._next: _Group | None = None  # Being journalled, or waiting for `_learning`.
        self._learning: _Group | None = None
        self._preparing = self._warned = False
        self._group_rows = float(_GROUP_ROWS)

    @property
    def has_input(self) -> bool:
        """Whether any request is unanswered."""
        return bool(self._unanswered)

    def backlog(self) -> tuple[int, float]:
        """The transitions not yet learnt, and how long the oldest has waited. For any thread."""
        batches = [request for request in list(self._unanswered) if request.rows]
        lag = time.monotonic() - batches[0].arrived if batches else 0.0
        return sum(request.rows for request in batches), lag

    def submit(self, request: Request) -> None:
        """Queue a request. Its outcome is always set in the end."""
        self._unanswered[request] = None
        self._waiting.append(request)
        self._shared.instruments.queued += 1
        self._memory.buffer(request.memory)
        self._advance()

    def withdraw(self, stream: Stream) -> None:
        """Drop what an ended stream left waiting, or a client could pile it up by reconnecting."""
        for request in [request for request in self._waiting if request.stream is stream]:
            self._waiting.remove(request)
            self._answer(request, WriterLost("the stream has ended"))

    def _advance(self) -> None:
        """Make every move that is possible now."""
        session = self.session
        if self._next and self._next.durable and not self._learning:
            self._learn()
        if self._waiting and not (self._next or self._preparing):
            if session.machine and not session.contenders:
                self._admit_group(session.machine)
            if self._waiting and not self._next:
                self._preparing = True
                self._shared.start(self._prepare())

    def _admit_group(self, machine: Machine, measured: tuple[Request, int] | None = None) -> None:
        """Admit requests until one needs preparing, and send them to the journal."""
        group = _Group()
        while self._waiting and group.size < _GROUP_BYTES and group.rows < self._group_rows:
            request, growth = self._waiting[0], None
            try:
                if self.session.writers.is_new(request):
                    if measured and measured[0] is request:
                        growth = measured[1]
                    else:
                        growth = self.admission.quick(machine, request)
                    if growth is None:
                        break
                changes = self.session.writers.admit(request)
            except Exception as error:
                self._answer(self._waiting.popleft(), _refusal(error))
            else:
                self._join(group, self._waiting.popleft(), changes, growth)
        if group.requests:
            self._next = group
            self.session.count_in_flight(1)
            if group.records:
                self._shared.journal.submit(group.records, self._journalled)
            else:
                self._journalled(None)

    def _join(
        self, group: _Group, request: Request, changes: list[tuple[Kind, str]], growth: int | None
    ) -> None:
        revision = self.session.journalled + len(group.records)
        for offset, (kind, writer) in enumerate(changes, 1):
            record = Record(self.session.uid, revision + offset, kind, writer, request.payload)
            request.records.append(record)
        group.requests.append(request)
        group.records += request.records
        group.size += len(request.payload)
        if growth is not None:
            assert request.needs
            group.reserved.append((request.needs, growth))
            group.rows += request.rows
            self.admission.reserve(request.needs, growth)

    async def _prepare(self) -> None:
        """Admit a group the slow way: wait for the session, load it, and make room for a batch."""
        session, needed = self.session, 0
        while self._waiting:
            first = self._waiting[0]
            try:
                async with session.exclusive(needed) as machine:
                    set_aside, needed = needed, 0
                    if session.writers.is_new(first):
                        needed = await self.admission.thorough(machine, first)
                    session.check()
                    if needed > set_aside and needed > set_aside + self._memory.free:
                        continue
                    self._admit_group(machine, (first, needed))
                    break
            except Exception as error:
                needed = 0
                if first in self._waiting:
                    self._waiting.remove(first)
                    self._answer(first, _refusal(error))
        self._preparing = False
        self._advance()

    def _journalled(self, failure: Error | None) -> None:
        group = self._next
        assert group
        group.durable, group.failure = True, failure
        if group.records and not failure:
            self.session.note_journalled(group.records)
        self._advance()

    def _learn(self) -> None:
        session, machine, group, self._next = self.session, self.session.machine, self._next, None
        assert group
        if machine and not group.failure:
            self._learning = group
            requests = group.requests
            session.change(
                lambda: [_apply(machine, request) for request in requests], group.rows, self._learnt
            )
            return
        if machine:  # The writers' numbers had counted on this group.
            session.writers.numbers = dict(machine.writers)
        failure = group.failure or session.fault
        assert failure
        self._conclude(group, [failure] * len(group.requests))

    def _learnt(self, job: Job) -> None:
        group, self._learning, fault = self._learning, None, self.session.fault
        assert group
        if job.error:
            assert fault
            self._conclude(group, [fault] * len(group.requests))
        else:
            self._shared.instruments.transitions += group.rows
            rate = group.rows / max(job.cpu_seconds, 1e-6)
            self._group_rows = max(_GROUP_ROWS, rate * _GROUP_SECONDS)
            self._conclude(group, job.result)
        self._advance()

    def _conclude(self, group: _Group, outcomes: list[Outcome]) -> None:
        for needs, size in group.reserved:
            self.admission.release(needs, size)
        for request, outcome in zip(group.requests, outcomes, strict=True):
            self._answer(request, outcome)
        self.session.count_in_flight(-1)

    def _answer(self, request: Request, outcome: Outcome) -> None:
        instruments = self._shared.instruments
        del self._unanswered[request]
        instruments.queued -= 1
        self._memory.buffer(-request.memory)
        if request.numbered and not isinstance(outcome, Error):
            instruments.acknowledgement.observe(time.monotonic() - request.arrived)
            if outcome.discontinuities and not self._warned:
                self._warned = True
                _log.warning("session %s: %s", self.session.name, DISCONTINUITY_WARNING)
        request.answer(outcome)


def _apply(machine: Machine, request: Request) -> Outcome:
    """On a worker thread."""
    last = machine.writers.get(request.stream.writer, 0)
    before = machine.learner.discontinuities
    for record in request.records:
        machine.apply(record, request.numbered)
    if not request.numbered:
        return IngestResponse(sequence=last)
    try:
        response = machine.acknowledge(request.stream.writer, request.numbered)
    except Error as error:
        return error.with_traceback(None)
    response.discontinuities = machine.learner.discontinuities - before
    return response


def _refusal(error: Exception) -> Error:
    if isinstance(error, Error):
        return error.with_traceback(None)
    _log.error("a batch could not be admitted", exc_info=error)
    return Error(f"the server could not admit the batch: {error!r}")
