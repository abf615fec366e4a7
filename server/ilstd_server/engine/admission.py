"""Whether a batch fits a session's columns, its limits and the memory budget.

A journalled batch must be learnt, so all that could refuse it is decided here first. It is judged
against the learner together with the batches that are admitted but not yet learnt.
"""

import contextlib
import logging

from ilstd_core.data.observations import Observations
from ilstd_core.data.schema import Schema
from ilstd_core.errors import InvalidInput, LimitExceeded
from ilstd_core.learning import room
from ilstd_core.learning.learner import Learner
from ilstd_server.engine.machine import Machine
from ilstd_server.engine.session import Session
from ilstd_server.engine.writers import Needs, Request
from ilstd_server.storage.records import Kind, Record

_log = logging.getLogger(__name__)
# A loose bound on growth is held against the budget only while it is this small a part of what is
# free, or of the whole. Otherwise the batch is measured, which costs about as much as learning it.
_PART_OF_FREE, _PART_OF_LIMIT = 1 / 4, 1 / 64
# A larger batch is examined in a job, as that would hold up the event loop.
INLINE_BYTES = 2**14


class Admission:
    """Owned by the event loop, except for `examine_ahead`."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._limits, self._memory = session.shared.config.limits, session.shared.memory
        # Of the batches that are admitted but not yet learnt: how many there are, what they can add
        # to the learner, and its schema once it has taken them.
        self._count, self._demand = 0, room.Demand()
        self._schema: Schema | None = None

    def examine_ahead(self, request: Request) -> None:
        """Find a large batch's needs in the job that decodes it, if the session is loaded."""
        if machine := self._session.machine:
            with contextlib.suppress(InvalidInput):  # It may yet fit when its turn comes.
                self._examine(machine.learner, request)

    def quick(self, machine: Machine, request: Request) -> int | None:
        """A bound on the bytes that a batch adds, or None if only `thorough` can admit it."""
        learner, memory = machine.learner, self._memory
        if not self._is_examined(learner, request):
            if len(request.payload) > INLINE_BYTES:
                return None
            self._examine(learner, request)
        assert request.needs
        try:
            size = room.check(learner, self._demand.plus(request.needs.demand), self._limits)
        except LimitExceeded:
            return None
        if size:
            slight = min(memory.free, _PART_OF_LIMIT * memory.limit)
            if size > max(slight, _PART_OF_FREE * memory.free):
                return None
        return size

    async def thorough(self, machine: Machine, request: Request) -> int:
        """The bytes that a batch adds, bounded as tightly as need be. Hold `exclusive`."""
        session, learner, writer = self._session, machine.learner, request.stream.writer
        if len(request.payload) > INLINE_BYTES and not self._is_examined(learner, request):
            await session.work(self._examine, learner, request)
        if (size := self.quick(machine, request)) is not None:
            return size
        assert request.numbered
        assert request.needs
        await self._evict_for_lanes(machine, request)
        batch, needs = request.numbered.batch, request.needs
        demand = await session.work(
            lambda: room.measure(
                learner, needs.after.aligned(batch), writer, self._limits, self._memory.limit
            )
        )
        session.check()
        assert session.published
        request.needs = needs._replace(demand=demand)
        size = room.check(learner, demand, self._limits)
        if size:
            self._memory.check_possible(session.published.memory + size, "the session could take")
        return size

    def reserve(self, needs: Needs, size: int) -> None:
        """Count a batch as admitted, with the `size` that `quick` or `thorough` gave."""
        self._count += 1
        self._demand, self._schema = self._demand.plus(needs.demand), needs.after
        self._memory.promise(size)

    def release(self, needs: Needs, size: int) -> None:
        """Reverse `reserve`, once the batch has been learnt or could not be journalled."""
        self._count -= 1
        if self._count:
            self._demand = self._demand.plus(needs.demand, -1)
        else:
            self._demand, self._schema = room.Demand(), None
        self._memory.promise(-size)

    def _is_examined(self, learner: Learner, request: Request) -> bool:
        """Whether its needs are known, and were found with the schema that it will meet."""
        needs = request.needs
        return bool(needs and (self._schema or learner.coder.schema) in (needs.before, needs.after))

    def _examine(self, learner: Learner, request: Request) -> None:
        assert request.numbered
        batch, before = request.numbered.batch, self._schema or learner.coder.schema
        after = before.after(batch)
        if not isinstance(batch.phi, Observations):  # Named features are counted by their places.
            batch = after.aligned(batch)
        request.needs = Needs(room.bound(learner, batch, request.stream.writer), before, after)

    async def _evict_for_lanes(self, machine: Machine, request: Request) -> None:
        """Evict absent writers, if that lets a batch have its lanes."""
        assert request.numbered
        session, held = self._session, machine.learner.lanes
        new = held.unknown(request.stream.writer, request.numbered.batch.lanes).size
        if evicted := session.writers.to_evict(
            held.count + new - self._limits.lanes, held.count_of
        ):
            records = [
                Record(session.uid, session.journalled + offset, Kind.CLOSE, each)
                for offset, each in enumerate(evicted, 1)
            ]
            await session.commit(machine, records)
            _log.info("session %s: %d absent writers evicted for lanes", session.name, len(evicted))
