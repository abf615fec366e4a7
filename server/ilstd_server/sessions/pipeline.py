"""A session's ingest: admit, journal, learn, acknowledge.

Requests go through in groups. While one group is learnt, the next is admitted and journalled.
"""

import logging
from collections import deque
from typing import NamedTuple

from ilstd_core.errors import Error, LimitExceeded, WriterLost
from ilstd_core.learning import room
from ilstd_proto.v1.evaluator_pb2 import IngestResponse
from ilstd_server.sessions.session import Session
from ilstd_server.sessions.writers import Outcome, Request, Stream
from ilstd_server.storage.journal import Record

_log = logging.getLogger(__name__)
_GROUP_BYTES = 2 * 2**20
# A loose bound is held against the server's memory only while it is this small a part of the rest.
_LOOSE_MARGIN = 4


class _Admitted(NamedTuple):
    request: Request
    records: list[Record]
    demand: room.Demand
    reserved: int


class Pipeline:
    """Runs only while it has requests."""

    def __init__(self, session: Session) -> None:
        self.session, self._shared = session, session.shared
        self._waiting: deque[Request] = deque()
        self._running = False
        self._promised = room.Demand()  # To the batches that are admitted but not yet learnt.

    def submit(self, request: Request) -> None:
        """Queue a request. Its outcome is always set in the end."""
        self._waiting.append(request)
        self._shared.instruments.queued += 1
        if not self._running:
            self._running = True
            self._shared.start(self._run())

    def withdraw(self, stream: Stream) -> None:
        """Drop what an ended stream left waiting, or a client could pile it up by reconnecting."""
        # The first may be in the middle of its admission.
        for at, request in reversed(list(enumerate(self._waiting))[1:]):
            if request.stream is stream:
                del self._waiting[at]
                self._answer(request, WriterLost("the stream has ended"))

    async def _run(self) -> None:
        session = self.session
        while self._waiting:
            async with session.gate:
                group = await self._admit_group()
                try:
                    if records := [record for each in group for record in each.records]:
                        await session.journal(records)
                except Error as error:
                    await session.settled()
                    session.writers.numbers = dict(session.machine.writers)
                    self._conclude(group, [error] * len(group))
                    continue
                await session.settled()
                session.learning = self._shared.start(self._learn(group))
        self._running = False

    async def _admit_group(self) -> list[_Admitted]:
        session, count, size = self.session, 0, 0
        group: list[_Admitted] = []
        while self._waiting and size < _GROUP_BYTES:
            request, demand, reserved = self._waiting[0], room.Demand(), 0
            try:
                session.check()
                if session.writers.is_new(request):
                    if (found := self._loose_room(request)) is None and group:
                        break
                    demand, reserved = found or await self._tight_room(request)
                changes = session.writers.admit(request)
            except Exception as error:
                self._answer(self._waiting.popleft(), _refusal(error))
                continue
            records = [
                Record(session.uid, session.journalled + offset, kind, writer, request.payload)
                for offset, (kind, writer) in enumerate(changes, count + 1)
            ]
            count, size = count + len(records), size + len(request.payload)
            self._promised = self._promised.plus(demand)
            self._shared.memory += reserved
            group.append(_Admitted(self._waiting.popleft(), records, demand, reserved))
        return group

    def _loose_room(self, request: Request) -> tuple[room.Demand, int] | None:
        learner, limits = self.session.machine.learner, self._shared.config.limits
        try:
            size = room.check(learner, self._promised.plus(request.demand), limits)
            self._shared.check_memory(_LOOSE_MARGIN * size)
        except LimitExceeded:
            return None
        return request.demand, size

    async def _tight_room(self, request: Request) -> tuple[room.Demand, int]:
        assert request.numbered
        session, shared, limits = self.session, self._shared, self._shared.config.limits
        learner, batch = session.machine.learner, request.numbered.batch
        await session.settled()
        await session.make_way(request.stream.writer, batch.lanes)
        async with shared.trials:
            budget = shared.config.max_memory - shared.memory + learner.memory
            given = learner, batch, request.stream.writer, limits, budget
            demand = await shared.work(room.measure, *given)
        size = room.check(learner, demand, limits)
        shared.check_memory(size)
        return demand, size

    async def _learn(self, group: list[_Admitted]) -> None:
        try:
            outcomes = (
                await self.session.apply(lambda: list(map(self._apply, group))) if group else []
            )
        except Error as error:
            outcomes = [error] * len(group)
        else:
            learnt = (each.request.numbered for each in group if each.records)
            self._shared.instruments.transitions += sum(len(n.batch) for n in learnt if n)
        self._conclude(group, outcomes)

    def _apply(self, admitted: _Admitted) -> Outcome:
        """On a worker thread."""
        machine, request = self.session.machine, admitted.request
        last = machine.writers.get(request.stream.writer, 0)
        before = machine.learner.discontinuities
        for record in admitted.records:
            machine.apply(record, request.numbered)
        if not request.numbered:
            return IngestResponse(sequence=last)
        try:
            response = machine.acknowledge(request.stream.writer, request.numbered)
        except Error as error:
            return error
        response.discontinuities = machine.learner.discontinuities - before
        return response

    def _conclude(self, group: list[_Admitted], outcomes: list[Outcome]) -> None:
        for admitted, outcome in zip(group, outcomes, strict=True):
            self._promised = self._promised.plus(admitted.demand, -1)
            self._shared.memory -= admitted.reserved
            self._answer(admitted.request, outcome)

    def _answer(self, request: Request, outcome: Outcome) -> None:
        self._shared.instruments.queued -= 1
        if isinstance(outcome, Error):
            request.stream.refusal = request.stream.refusal or outcome
        if not request.outcome.done():
            request.outcome.set_result(outcome)


def _refusal(error: Exception) -> Error:
    if isinstance(error, Error):
        return error.with_traceback(None)
    _log.error("a batch could not be admitted", exc_info=error)
    return Error(f"the server could not admit the batch: {error!r}")
