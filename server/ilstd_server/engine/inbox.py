"""One session's requests, from their arrival to their answers.

A request waits, is admitted, is journalled by a tick, and is then learnt at once if that is brief.
Whatever takes longer runs as a job, and parks this session alone.
"""

import logging
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from ilstd_core.errors import Error, Unavailable
from ilstd_core.settings import Settings
from ilstd_core.stats import DISCONTINUITY_WARNING
from ilstd_server.engine.admission import Admission, Credit
from ilstd_server.engine.decoding import SMALL_BYTES, Decoder, Numbered, as_refusal
from ilstd_server.engine.machine import Machine
from ilstd_server.engine.scheduler import Job
from ilstd_server.engine.session import Session
from ilstd_server.engine.writers import Link, Outcome, Request
from ilstd_server.storage.records import Kind, Record

_log = logging.getLogger(__name__)
# A queued message is held as it arrived and as arrays, in which φ′ is written out in full.
_MEMORY_PER_BYTE, _MEMORY_PER_MESSAGE = 3, 1024
# Past this part of the memory limit, a session that has input queued is sent no large message.
_INPUT_PART = 1 / 2
# The plain form is decoded row by row in Python, so less of it suits the event loop.
_SMALL_PLAIN_BYTES = 2048
# A session admits the rows that it would learn in this time, but never under so many. More would
# share commits better, and keep a checkpoint or a stop waiting for longer.
_AHEAD_SECONDS, _AHEAD_ROWS = 0.5, 1024
# One job learns requests up to this size, so that a bulk stream's window is refilled meanwhile.
_JOB_BYTES = 2**19
# With up to this many rows to learn, a session does so on the event loop. More would spare it more
# hand-overs to a thread, and hold up queries for longer.
_BRIEF_ROWS = 128


class Inbox:
    """Owned by the event loop."""

    def __init__(self, session: Session) -> None:
        self.session, self._shared, self._memory = session, session.shared, session.shared.memory
        self._admission, self._instruments = Admission(session), session.shared.instruments
        self._decoder: Decoder | None = None
        self._waiting: deque[Request] = deque()
        self._admitted: list[Request] = []  # For the next tick to journal.
        self._journalling: list[Request] = []
        self._durable: deque[Request] = deque()
        self._learning: list[Request] = []
        self._rows_ahead, self._most_ahead = 0, float(_AHEAD_ROWS)
        self._preparing = self._warned = False

    def backlog(self) -> tuple[int, float]:
        """The transitions not yet learnt, and how long the oldest has waited. For any thread."""
        stages = self._learning, self._durable, self._journalling, self._admitted, self._waiting
        batches = {request for stage in stages for request in list(stage) if request.rows}
        now = time.monotonic()
        return sum(r.rows for r in batches), max((now - r.arrived for r in batches), default=0.0)

    def submit(self, request: Request) -> None:
        """Queue a request. Its link is always told something in the end."""
        size, memory = len(request.payload), self._memory
        crowded = size > SMALL_BYTES and memory.buffered + size > _INPUT_PART * memory.limit
        if crowded and (self._waiting or self.session.in_flight):
            request.decoded = Unavailable("the server holds all the input it may (max-memory)")
            request.payload, request.message = b"", None
        request.link.unanswered += 1
        self._waiting.append(request)
        self._instruments.queued += 1
        memory.buffer(_MEMORY_PER_BYTE * len(request.payload) + _MEMORY_PER_MESSAGE)
        if request.kind is Kind.BATCH and not request.decoded:
            small = size <= _SMALL_PLAIN_BYTES or (
                size <= SMALL_BYTES and request.message.HasField("packed")
            )
            if small and self._decoder:
                self._shared.ticks.decode(self._decoder, request)
            else:
                self._shared.start(self._decode_aside(request))
        self._shared.ticks.call(self)

    def withdraw(self, link: Link) -> None:
        """Drop what an ended link left waiting, or a client could pile it up by reconnecting."""
        self.session.writers.detach(link)
        if link.unanswered:
            for request in [request for request in self._waiting if request.link is link]:
                self._waiting.remove(request)
                self._forget(request)
            self._shared.ticks.call(self)

    def admit(self) -> list[Record]:
        """See `ticks.Member`."""
        session = self.session
        if self._waiting and not self._preparing:
            machine = None if session.contenders or session.unsure else session.machine
            if not (machine and self._admit_quickly(machine)):
                self._preparing = True
                self._shared.start(self._prepare())
        self._journalling, self._admitted = self._admitted, []
        return [record for request in self._journalling for record in request.records]

    def journalled(self, failure: Error | None) -> None:
        """See `ticks.Member`."""
        for request in self._journalling:
            if failure and request.records:  # The numbers and revisions had counted on it.
                self.session.unsure = True
            elif request.records:
                self.session.note_journalled(request.records)
            if failure and self.session.unsure:
                request.decoded, request.records = failure, ()
        self._durable += self._journalling
        self._journalling = []
        self._learn()

    async def _decode_aside(self, request: Request) -> None:
        """Decode a batch in a job, which also finds its needs if the session is loaded."""

        def decode(decoder: Decoder) -> None:
            if (message := request.message) is not None:  # Else it has been withdrawn.
                numbered = Numbered.of(message, decoder.settings, decoder.limits)
                self._admission.examine_ahead(request, numbered)
                request.rows, request.message, request.decoded = numbered.last, None, numbered

        try:
            await self.session.work(decode, self._decoder_for(await self.session.recovered()))
        except Exception as error:
            request.decoded = as_refusal(error)
        self._shared.ticks.call(self)

    def _decoder_for(self, settings: Settings) -> Decoder:
        self._decoder = self._decoder or Decoder(settings, self._shared.config.limits)
        return self._decoder

    def _admit_quickly(self, machine: Machine) -> bool:
        """Admit requests in order. False if the next one needs preparing."""
        waiting, session = self._waiting, self.session
        while waiting and (self._rows_ahead < self._most_ahead or session.in_flight < 2):
            request = waiting[0]
            if request.kind is Kind.BATCH and not request.decoded:
                break
            try:
                numbered = session.writers.new_batch(request)
                credit = numbered and self._admission.quick(machine.learner, request, numbered)
                if numbered and not credit:
                    return False
                self._accept(machine, request, credit)
            except Exception as error:
                self._refuse(request, error)
        return True

    async def _prepare(self) -> None:
        """Admit the slow way: wait for the session, load it, and make room for a batch."""
        session, needed = self.session, 0
        while self._waiting:
            first = self._waiting[0]
            try:
                async with session.exclusive(needed) as machine:
                    set_aside, needed = needed, 0
                    if numbered := session.writers.new_batch(first):
                        credit = await self._admission.thorough(machine, first, numbered)
                        session.check()
                        if credit.size > set_aside + max(self._memory.free, 0):
                            needed = credit.size
                            continue
                        session.writers.new_batch(first)  # Its link may have ended meanwhile.
                        self._accept(machine, first, credit)
                    self._admit_quickly(machine)
                    break
            except Exception as error:
                needed = 0
                if first in self._waiting:
                    self._refuse(first, error)
        self._preparing = False
        self._shared.ticks.call(self)

    def _accept(self, machine: Machine, request: Request, credit: Credit | None) -> None:
        session = self.session
        if request.kind is Kind.OPEN:
            self._decoder_for(machine.learner.settings)
            machine.check_room_for(request.message)
        request.records = records = []
        for change in session.writers.admit(request, new=bool(credit)):
            session.admitted += 1
            records.append(Record(session.uid, session.admitted, *change))
        request.needs = credit
        if credit:
            self._admission.reserve(credit)
        self._rows_ahead += request.rows
        self._admitted.append(self._waiting.popleft())
        session.count_in_flight(1)

    def _refuse(self, request: Request, error: Exception) -> None:
        self._waiting.remove(request)
        self._forget(request)
        request.link.end(as_refusal(error))

    def _learn(self) -> None:
        """Learn what is durable: here and now while that is brief, and then in a job."""
        session, durable = self.session, self._durable
        while durable and not self._learning:
            brief = self._rows_ahead <= _BRIEF_ROWS and len(durable[0].payload) <= SMALL_BYTES
            done = session.fault or (session.attempt(durable[0]) if brief else None)
            if done is None or callable(done):
                self._learn_aside(done)
            else:
                self._conclude(durable.popleft(), done)

    def _learn_aside(self, rest: Callable[[], Outcome] | None) -> None:
        """Start a job on the next requests. `rest` finishes the first, if that has been begun."""
        machine, requests, size = self.session.machine, self._learning, 0
        assert machine
        while self._durable and size < _JOB_BYTES:
            requests.append(self._durable.popleft())
            size += len(requests[-1].payload)

        def work() -> list[Outcome]:
            first = [rest()] if rest else []
            return first + [machine.serve(request) for request in requests[len(first) :]]

        self.session.change(work, sum(request.rows for request in requests), self._learnt)

    def _learnt(self, job: Job) -> None:
        requests, self._learning = self._learning, []
        rate = sum(request.rows for request in requests) / max(job.cpu_seconds, 1e-6)
        self._most_ahead = max(_AHEAD_ROWS, rate * _AHEAD_SECONDS)
        for at, request in enumerate(requests):
            self._conclude(request, self.session.fault if job.error else job.result[at])
        self._learn()

    def _conclude(self, request: Request, outcome: Any) -> None:
        session, link = self.session, request.link
        self._forget(request)
        self._rows_ahead -= request.rows
        if request.needs:
            self._admission.release(request.needs)
        if not isinstance(outcome, Error) and request.kind is Kind.BATCH:
            self._instruments.acknowledgement.observe(time.monotonic() - request.arrived)
            if request.records and session.machine:
                self._instruments.transitions += request.rows
                session.writers.announce(session.machine.learner.coder.schema)
            if not self._warned and outcome.discontinuities:
                self._warned = True
                _log.warning("session %s: %s", session.name, DISCONTINUITY_WARNING)
        if not link.ended:
            link.tell(link, outcome)
        if link.refusal:
            link.end(link.refusal)
        session.count_in_flight(-1)
        if self._waiting:
            self._shared.ticks.call(self)

    def _forget(self, request: Request) -> None:
        request.link.unanswered -= 1
        self._instruments.queued -= 1
        self._memory.buffer(-_MEMORY_PER_BYTE * len(request.payload) - _MEMORY_PER_MESSAGE)
        request.payload, request.message = b"", None
