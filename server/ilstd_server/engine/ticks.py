"""Requests, from their arrival to their answers.

A tick takes all that wait: it checks them, admits them, journals them with one sync, and learns
them. It runs on the event loop, in slices between which queries are answered. What arrives
meanwhile waits for the next one, so ticks grow with the load and their fixed cost is spread
further. Whatever is not brief runs as a job, and parks its own session alone.
"""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from ilstd_core.errors import Error, InvalidInput, Unavailable
from ilstd_core.stats import DISCONTINUITY_WARNING
from ilstd_server.engine.admission import Admission, Credit
from ilstd_server.engine.decoding import Decoder, Numbered, decode_together
from ilstd_server.engine.machine import Attempt, finish
from ilstd_server.engine.published import Published
from ilstd_server.engine.session import Session
from ilstd_server.engine.writers import Link, Outcome, Request, as_refusal
from ilstd_server.storage.journal import Journal
from ilstd_server.storage.records import Kind

_log = logging.getLogger(__name__)
# A query waits for a slice or two of this many seconds. Shorter ones send more acknowledgements.
_SLICE_SECONDS = 0.005
# gRPC needs about this many turns of the event loop to take a call and answer it.
_TURNS_OF_A_QUERY = 6
# After a tick the answers go out, and requests gather for this many seconds for each session in it
# beyond a few. Longer would spread a tick's fixed cost further, and add to the lag.
_PAUSE_PER_SESSION, _FEW_SESSIONS, _LONGEST_PAUSE = 0.0005, 4, 0.005
# Requests that are decoded together, which takes about one slice.
_DECODED_AT_ONCE = 512
# A larger message gains nothing from company, and decoding it would hold up the event loop. The
# plain form is decoded row by row in Python, so less of it does.
_SMALL_BYTES, _SMALL_PLAIN_BYTES = 2**14, 2048
# A queued message is held as it arrived and as arrays, in which φ′ is written out in full.
_MEMORY_PER_BYTE, _MEMORY_PER_MESSAGE = 3, 1024
# Past this part of the memory limit, a session that has input queued is sent no large message.
_INPUT_PART = 1 / 2
# A session admits the rows that it would learn in this time, but never under so many. More would
# share commits better, and keep a checkpoint or a stop waiting for longer.
_AHEAD_SECONDS, _AHEAD_ROWS = 0.5, 1024
# A job answers its requests in parts of this size, so that a bulk stream's window is refilled.
_PART_BYTES = 2**19
# With up to this many rows to learn, a session does so on the event loop. More would spare it more
# hand-overs to a thread, and hold up queries for longer.
_BRIEF_ROWS = 128


class Ticks:
    """Owned by the event loop. It does nothing while nobody has requests."""

    def __init__(self, journal: Journal) -> None:
        self.undecoded: list[tuple[Request, Decoder]] = []
        self.admitted: list[tuple[Inbox, Request]] = []
        """What the next tick is to decode, and to journal. Whoever adds to these must `call`."""
        self._called: dict[Inbox, None] = {}
        self._running: asyncio.Task[None] | None = None
        self._journal, self._slice_ends = journal, 0.0

    def call(self, inbox: "Inbox") -> None:
        """Give a session a turn in the next tick."""
        self._called[inbox] = None
        self._running = self._running or asyncio.create_task(self._run())

    async def _run(self) -> None:
        try:
            while self._called:
                await self._tick()
        finally:
            self._running = None

    async def _tick(self) -> None:
        called, undecoded, self._called, self.undecoded = self._called, self.undecoded, {}, []
        self._slice_ends, failure = time.monotonic() + _SLICE_SECONDS, None
        starts = range(0, len(undecoded), _DECODED_AT_ONCE)
        await self._each(starts, lambda at: _decode(undecoded[at : at + _DECODED_AT_ONCE]))
        await self._each(called, Inbox.admit)
        admitted, self.admitted = self.admitted, []
        try:
            if records := [record for _, request in admitted for record in request.records]:
                await self._journal.commit(records)
        except Error as error:
            failure = error.with_traceback(None)
        self._slice_ends = time.monotonic() + _SLICE_SECONDS
        await self._each(admitted, lambda pair: pair[0].journalled(pair[1], failure))
        await asyncio.sleep(min((len(called) - _FEW_SESSIONS) * _PAUSE_PER_SESSION, _LONGEST_PAUSE))

    async def _each(self, items: Iterable[Any], work: Callable[[Any], None]) -> None:
        for item in items:
            if time.monotonic() > self._slice_ends:
                for _ in range(_TURNS_OF_A_QUERY):
                    await asyncio.sleep(0)
                self._slice_ends = time.monotonic() + _SLICE_SECONDS
            try:
                work(item)
            except Exception:  # A fault of the server's own must not strand the rest of the tick.
                _log.exception("a session's turn in a tick failed")


def _decode(given: list[tuple[Request, Decoder]]) -> None:
    messages = [
        (each, decoder, each.message) for each, decoder in given if each.message is not None
    ]
    together = decode_together(messages)
    for request, decoder, message in messages:
        try:
            request.decoded = together.get(request) or decoder.decode(message)
        except Exception as error:
            request.decoded = as_refusal(error)
        request.message = None


class Inbox:
    """One session's part in ticks. Its requests are admitted, learnt and answered in order."""

    def __init__(self, session: Session, ticks: Ticks) -> None:
        self.session, self._ticks, self._memory = session, ticks, session.shared.memory
        self._unlearnt = deque[Request]()  # Those in flight whose commit is over.
        self._rows_ahead, self._most_ahead = 0, float(_AHEAD_ROWS)
        self._preparing = self._learning = self._warned = False

    def submit(self, request: Request) -> None:
        """Queue a request. Its link is always told something in the end."""
        session, memory, size = self.session, self._memory, len(request.payload)
        crowded = size > _SMALL_BYTES and memory.buffered + size > _INPUT_PART * memory.limit
        if crowded and (session.waiting or session.in_flight):
            request.decoded = Unavailable("the server holds all the input it may (max-memory)")
            request.payload, request.message = b"", None
        elif size:  # Only a batch has a payload.
            packed_rows = request.message.packed.phi.rows
            request.rows = packed_rows or len(request.message.plain.transitions)
            if session.decoder and size <= (_SMALL_BYTES if packed_rows else _SMALL_PLAIN_BYTES):
                request.small = True
                self._ticks.undecoded.append((request, session.decoder))
        request.link.unanswered += 1
        session.waiting.append(request)
        memory.buffer(_MEMORY_PER_BYTE * len(request.payload) + _MEMORY_PER_MESSAGE)
        self._ticks.call(self)

    def withdraw(self, link: Link) -> None:
        """Drop what an ended link left waiting, or a client could pile it up by reconnecting."""
        self.session.writers.detach(link)
        if link.unanswered:
            for request in [each for each in self.session.waiting if each.link is link]:
                self.session.waiting.remove(request)
                self._forget(request)
            self._ticks.call(self)

    def admit(self) -> None:
        """Admit what waits as far as that is quick, and set about preparing the next request."""
        session = self.session
        if session.waiting and not self._preparing:
            admission = None if session.gate.locked() else session.admission
            if not (admission and self._admit_quickly(admission)):
                self._preparing = True
                session.shared.start(self._prepare())

    def journalled(self, request: Request, failure: Error | None) -> None:
        """Go on with an admitted request, once its tick's commit is over."""
        session = self.session
        if not failure:
            session.note_journalled(request.records)
        elif request.records or not session.admission:  # Those after it had counted on it.
            session.admission, request.decoded, request.records = None, failure, ()
        self._unlearnt.append(request)
        self._learn()

    def _admit_quickly(self, admission: Admission) -> bool:
        """Admit requests in order. False if the next one needs preparing."""
        session, waiting = self.session, self.session.waiting
        while waiting and (self._rows_ahead < self._most_ahead or len(session.in_flight) < 2):
            request = waiting[0]
            if request.payload and not request.decoded:
                return request.small  # The next tick decodes that.
            try:
                if numbered := session.writers.new_batch(request):
                    request.credit = _quick_credit(admission, request, numbered)
                    if not request.credit:
                        return False
                self._accept(admission, request)
            except Exception as error:
                self._refuse(request, error)
        return True

    async def _prepare(self) -> None:
        """Do for the first request what takes a job, or needs the session to itself."""
        while waiting := self.session.waiting:
            first = waiting[0]
            try:
                undecoded = first.payload and not first.decoded
                await (self._decode_aside(first) if undecoded else self._admit_alone(first))
                break
            except Exception as error:
                if first in waiting:
                    self._refuse(first, error)
        self._preparing = False
        self._ticks.call(self)

    async def _decode_aside(self, request: Request) -> None:
        """Decode a batch in a job, which also finds its needs if the session is loaded."""
        session, message = self.session, request.message

        def decode() -> None:
            assert session.decoder
            request.decoded = numbered = session.decoder.decode(message)
            if admission := session.admission:
                with contextlib.suppress(InvalidInput):  # It may be a repeat, or follow a reset.
                    request.needs = admission.examine(numbered, request.link.writer)

        await session.recovered()
        await session.work(decode)
        request.message = None

    async def _admit_alone(self, request: Request) -> None:
        """Admit the slow way: wait for the session, load it, and make room for a batch."""
        session, room = self.session, 0
        while True:
            async with session.exclusive(room):
                if numbered := session.writers.new_batch(request):
                    request.credit = credit = await self._any_credit(request, numbered)
                    if credit.size > room + max(self._memory.free, 0):
                        room = credit.size
                        continue
                    session.writers.new_batch(request)  # Its link may have ended meanwhile.
                    self._accept(self._admission(), request)
                self._admit_quickly(self._admission())
                return

    async def _any_credit(self, request: Request, numbered: Numbered) -> Credit:
        """A credit for one batch, bounded as tightly as need be."""
        session, writer = self.session, request.link.writer
        if not (request.small or request.needs):
            request.needs = await session.work(self._admission().examine, numbered, writer)
        if credit := _quick_credit(self._admission(), request, numbered):
            return credit
        lanes, most = session.loaded().machine.learner.lanes, session.shared.config.limits.lanes
        lacking = lanes.count + lanes.unknown(writer, numbered.batch.lanes).size - most
        if evicted := session.writers.to_evict(lacking, lanes.count_of):
            await session.commit(Kind.EVICT, evicted)
        credit = await session.work(self._admission().tight, numbered, writer)
        if credit.size:
            total = session.loaded().memory + credit.size
            self._memory.check_possible(total, "the session could take")
        return credit

    def _admission(self) -> Admission:
        """The session's, while `exclusive` is held."""
        self.session.check()
        assert self.session.admission
        return self.session.admission

    def _accept(self, admission: Admission, request: Request) -> None:
        session = self.session
        if request.kind is Kind.OPEN:
            session.loaded().machine.check_room_for(request.message)
        request.records = session.writers.admit(request)
        if request.credit:
            admission.reserve(request.credit)
        self._rows_ahead += request.rows
        session.in_flight.append(session.waiting.popleft())
        self._ticks.admitted.append((self, request))

    def _refuse(self, request: Request, error: Exception) -> None:
        self.session.waiting.remove(request)
        self._forget(request)
        request.link.end(as_refusal(error))

    def _learn(self) -> None:
        """Learn what is journalled: here and now while that is brief, and then in a job."""
        session = self.session
        while self._unlearnt and not self._learning:
            request = self._unlearnt[0]
            brief = self._rows_ahead <= _BRIEF_ROWS and (request.small or not request.rows)
            done = session.fault or (session.attempt(request) if brief else None)
            if done is None or callable(done):
                self._learning = True
                session.shared.start(self._learn_aside(done))
            else:
                self._unlearnt.popleft()
                self._conclude(done)

    async def _learn_aside(self, begun: Attempt | None) -> None:
        """Run a job for as long as it finds requests to learn. The first may have been `begun`."""
        done, unlearnt = [begun] if begun else [], self._unlearnt

        def learn(published: Published, part: list[Request]) -> list[Outcome]:
            return [finish(done.pop() if done else published.machine.attempt(r)) for r in part]

        def work(published: Published) -> None:
            goes_on = True
            while goes_on:
                part, began = _first_part(unlearnt.copy()), time.thread_time()
                rows = sum(request.rows for request in part)
                outcomes = published.change(partial(learn, published, part), rows)
                rate = rows / max(time.thread_time() - began, 1e-6)
                self._most_ahead = max(_AHEAD_ROWS, rate * _AHEAD_SECONDS)
                for _ in part:
                    unlearnt.popleft()
                goes_on = bool(unlearnt)  # Once all are answered, the session may be unloaded.
                self.session.shared.scheduler.tell_loop(self._conclude_each, outcomes)

        await self.session.change(work)
        self._learning = False
        self._learn()

    def _conclude_each(self, outcomes: list[Outcome]) -> None:
        self.session.account()
        for outcome in outcomes:
            self._conclude(outcome)

    def _conclude(self, outcome: Outcome) -> None:
        """Answer the oldest request in flight."""
        session, instruments = self.session, self.session.shared.instruments
        request = session.in_flight.popleft()
        self._forget(request)
        self._rows_ahead -= request.rows
        if request.credit:
            request.credit.release(self._memory)
        if request.decoded and not isinstance(outcome, Error):
            instruments.acknowledgement.observe(time.monotonic() - request.arrived)
            if request.credit:
                instruments.transitions += request.rows
                session.writers.announce(request.credit.schema)
            if not self._warned and outcome.discontinuities:
                self._warned = True
                _log.warning("session %s: %s", session.name, DISCONTINUITY_WARNING)
        if not (link := request.link).ended:
            link.tell(link, outcome)
        if link.refusal:
            link.end(link.refusal)
        session.learnt.set()
        if session.waiting:
            self._ticks.call(self)

    def _forget(self, request: Request) -> None:
        request.link.unanswered -= 1
        self._memory.buffer(-_MEMORY_PER_BYTE * len(request.payload) - _MEMORY_PER_MESSAGE)
        request.payload, request.message = b"", None


def _first_part(requests: Iterable[Request]) -> list[Request]:
    part, size = [], 0
    for request in requests:
        part.append(request)
        if (size := size + len(request.payload)) >= _PART_BYTES:
            break
    return part


def _quick_credit(admission: Admission, request: Request, numbered: Numbered) -> Credit | None:
    if request.small:
        return admission.quick(numbered, request.link.writer, request.link.lanes)
    return admission.loose(request.needs) if request.needs else None
