"""Whether a batch fits a session's columns, its limits and the memory budget.

A journalled batch must be learnt, so all that could refuse it is decided here first. That costs far
more than learning a few rows. So a small batch is judged together with the worst that could follow
it, and the session then admits rows on that credit with a few comparisons.
"""

import contextlib
import functools
import logging
import math
import random
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ilstd_core.data.batch import COLUMNS, Batch
from ilstd_core.data.clock import check_seconds
from ilstd_core.data.features import NO_FLOATS, Rows, even_offsets
from ilstd_core.data.observations import Observations
from ilstd_core.data.schema import Schema
from ilstd_core.errors import InvalidInput, LimitExceeded
from ilstd_core.learning import memory_bound
from ilstd_core.learning.learner import Learner
from ilstd_core.limits import MAX_MAGNITUDE
from ilstd_server.engine.decoding import SMALL_BYTES, Numbered
from ilstd_server.engine.machine import Machine
from ilstd_server.engine.session import Session
from ilstd_server.engine.writers import Request
from ilstd_server.storage.records import Kind, Record

_log = logging.getLogger(__name__)
# A loose bound on growth is held against the budget only while it is this small a part of what is
# free, or of the whole. Otherwise the batch is measured, which costs about as much as learning it.
_PART_OF_FREE, _PART_OF_LIMIT = 1 / 4, 1 / 64
# A credit for later rows may take this part of the limit. More would be renewed less often,
# and let fewer sessions use theirs in one tick.
_CREDIT_PART = 1 / 1024
# The rows of a credit, and the entries of all its vectors. Renewing one costs some 50 rows' time.
_FEWEST_ROWS, _MOST_ROWS, _MOST_ENTRIES = 8, 512, 2**14
_LANE_ZERO = (0,)
_ceiling = functools.lru_cache(maxsize=4096)(memory_bound.ceiling)
_JITTER = random.Random()  # So that sessions that began together do not all renew together.


@dataclass(eq=False, slots=True)
class Credit:
    """Room for one batch and for `rows` more rows. It is reserved while any of them is unlearnt."""

    demand: memory_bound.Demand
    size: int
    schema: Schema
    """The learner's, once it has taken that batch."""
    rows: float = 0
    entries: float = 0
    """The most that a vector of those rows may have."""
    users: int = 0


class Needs(NamedTuple):
    """What a batch asks of a learner: room, and a change from one schema to another."""

    demand: memory_bound.Demand
    before: Schema
    after: Schema


class Admission:
    """Owned by the event loop, except for `examine_ahead`."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._limits, self._memory = session.shared.config.limits, session.shared.memory
        self._reserved: list[Credit] = []
        self._credit: Credit | None = None
        self._epoch, self._credit_rows = session.epoch, float(_MOST_ROWS)

    def examine_ahead(self, request: Request, numbered: Numbered) -> None:
        """Find a large batch's needs in the job that decodes it, if the session is loaded."""
        if machine := self._session.machine:
            with contextlib.suppress(InvalidInput):  # It may yet fit when its turn comes.
                self._examine(machine.learner, request, numbered.batch)

    def quick(self, learner: Learner, request: Request, numbered: Numbered) -> Credit | None:
        """A credit that covers a batch, or None if only `thorough` can admit it."""
        if len(request.payload) > SMALL_BYTES:
            return self._bounded(learner, request) if self._is_examined(learner, request) else None
        credit, whole, link = self._credit, numbered.frame.batch, request.link
        lanes = whole.lanes[numbered.first : numbered.last].tolist() if whole.lanes.size else None
        if (
            credit
            and request.rows <= credit.rows
            and self._epoch == self._session.epoch
            and link.lanes.issuperset(lanes or _LANE_ZERO)
            and _adds_no_columns(whole, credit.schema)
            and (credit.entries == math.inf or _longest(numbered) <= credit.entries)
            and (credit.users or not credit.size or self._is_slight(credit.size))
        ):
            credit.rows -= request.rows
            return credit
        credit = self._for_ever(learner, request, whole, {*(lanes or _LANE_ZERO)})
        if not (credit := credit or self._for_a_while(learner, request, numbered)):
            self._examine(learner, request, numbered.batch)
            credit = self._bounded(learner, request)
        if credit and request.rows:
            link.lanes.update(lanes or _LANE_ZERO)
        return credit

    async def thorough(self, machine: Machine, request: Request, numbered: Numbered) -> Credit:
        """A credit for one batch, bounded as tightly as need be. Hold `exclusive`."""
        session, learner, batch = self._session, machine.learner, numbered.batch
        if len(request.payload) > SMALL_BYTES and not self._is_examined(learner, request):
            await session.work(self._examine, learner, request, batch)
        if credit := self.quick(learner, request, numbered):
            return credit
        await self._evict_for_lanes(machine, request.link.writer, batch)
        after, given = request.needs.after, (request.link.writer, self._limits, self._memory.limit)
        demand = await session.work(
            lambda: memory_bound.measure(learner, after.aligned(batch), *given)
        )
        session.check()
        assert session.published
        if size := memory_bound.check(learner, demand, self._limits):
            self._memory.check_possible(session.published.memory + size, "the session could take")
        return Credit(demand, size, after)

    def reserve(self, credit: Credit) -> None:
        """Count a batch as admitted on `credit`."""
        self._credit, self._epoch = credit, self._session.epoch
        if not credit.users:
            self._reserved.append(credit)
            self._memory.promise(credit.size)
        credit.users += 1

    def release(self, credit: Credit) -> None:
        """Reverse `reserve`, once the batch has been learnt or could not be journalled."""
        credit.users -= 1
        if not credit.users:
            self._reserved.remove(credit)
            self._memory.promise(-credit.size)

    def _schema(self, learner: Learner) -> Schema:
        """The schema that the next batch will meet."""
        return self._credit.schema if self._credit and self._reserved else learner.coder.schema

    def _is_slight(self, size: int) -> bool:
        free = self._memory.free
        return size <= _PART_OF_FREE * free or size <= min(
            free, _PART_OF_LIMIT * self._memory.limit
        )

    def _is_examined(self, learner: Learner, request: Request) -> bool:
        """Whether its needs are known, and were found with the schema that it will meet."""
        needs = request.needs
        return bool(needs and self._schema(learner) in (needs.before, needs.after))

    def _examine(self, learner: Learner, request: Request, batch: Batch) -> None:
        before = self._schema(learner)
        after = before.after(batch)
        if not isinstance(batch.phi, Observations):  # Named features are counted by their places.
            batch = after.aligned(batch)
        request.needs = Needs(
            memory_bound.bound(learner, batch, request.link.writer), before, after
        )

    def _growth(self, learner: Learner, demand: memory_bound.Demand) -> int | None:
        """The bytes that `demand` adds after what is reserved, or None unless that plainly fits."""
        for credit in self._reserved:
            demand = demand.plus(credit.demand)
        try:
            size = memory_bound.check(learner, demand, self._limits)
        except LimitExceeded:
            return None
        return size if not size or self._is_slight(size) else None

    def _bounded(self, learner: Learner, request: Request) -> Credit | None:
        size = self._growth(learner, request.needs.demand)
        return None if size is None else Credit(request.needs.demand, size, request.needs.after)

    def _for_ever(
        self, learner: Learner, request: Request, whole: Batch, lanes: set[int]
    ) -> Credit | None:
        """A credit without end, for a session whose settings keep it small whatever it is sent."""
        settings, limits, new = learner.settings, self._limits, len(lanes - request.link.lanes)
        total = learner.lanes.count + new + sum(each.demand.lanes for each in self._reserved)
        most = _ceiling(settings, total) if settings.width else None
        if (
            most is None
            or most > min(_CREDIT_PART * self._memory.limit, limits.session_memory)
            or total > limits.lanes
            or (settings.method.keeps_inverse and settings.weight_count > limits.lstd_features)
            or not self._is_slight(most)
        ):
            return None
        schema = self._schema(learner).after(whole)
        return Credit(memory_bound.Demand(lanes=new), most, schema, math.inf, math.inf)

    def _for_a_while(self, learner: Learner, request: Request, numbered: Numbered) -> Credit | None:
        """A credit for a batch and for more rows like it, if that takes little memory."""
        batch, settings, schema = numbered.batch, learner.settings, self._schema(learner)
        entries = _longest(numbered) * (1 if settings.encoder else 2) or 1
        rows = int(min(self._credit_rows, _MOST_ENTRIES / entries) * _JITTER.uniform(0.5, 1))
        self._credit_rows = min(1.25 * self._credit_rows, _MOST_ROWS)
        if not (0 < len(batch) <= rows >= _FEWEST_ROWS and _adds_no_columns(batch, schema)):
            return None
        demand = memory_bound.bound(learner, _worst(batch, rows, entries), request.link.writer)
        if settings.width and not settings.encoder:
            demand = demand._replace(features=min(2 * rows * entries, settings.weight_count))
        size = self._growth(learner, demand)
        if size is None or size > _CREDIT_PART * self._memory.limit:
            self._credit_rows /= 4
            return None
        return Credit(demand, size, schema, rows - len(batch), entries)

    async def _evict_for_lanes(self, machine: Machine, writer: str, batch: Batch) -> None:
        """Evict absent writers, if that lets a batch have its lanes."""
        session, held = self._session, machine.learner.lanes
        lacking = held.count + held.unknown(writer, batch.lanes).size - self._limits.lanes
        if evicted := session.writers.to_evict(lacking, held.count_of):
            records = [
                Record(session.uid, session.journalled + offset, Kind.EVICT, each)
                for offset, each in enumerate(evicted, 1)
            ]
            await session.commit(machine, records)
            _log.info("session %s: %d absent writers evicted for lanes", session.name, len(evicted))


def _adds_no_columns(batch: Batch, schema: Schema) -> bool:
    """Whether `schema` takes any rows with these columns and labels, and stays as it is."""
    if not isinstance(batch.phi, Observations):
        return schema.started and batch.names in ((), schema.names)
    for side in (batch.phi, batch.next_phi):
        if not (
            isinstance(side, Observations)
            and (side.width, side.names or schema.names) == (schema.width, schema.names)
            and side.clock in (None, schema.clock)
            and {column for column, _ in side.labels} == schema.label_columns
            and all(map(schema.numbers.__contains__, side.labels))
        ):
            return False
        if isinstance(schema.clock, int):
            try:
                check_seconds("the clock", side.cells[:, schema.clock])
            except InvalidInput:  # It may be another session's row.
                return False
    return not schema.undecided


def _longest(numbered: Numbered) -> int:
    """The most entries that a vector of the batch has."""
    whole, first, last = numbered.frame.batch, numbered.first, numbered.last
    now, then = whole.phi.offsets, whole.next_phi.offsets
    lengths = (max(now[t + 1] - now[t], then[t + 1] - then[t]) for t in range(first, last))
    return int(max(lengths, default=0))


def _worst(like: Batch, rows: int, entries: int) -> Batch:
    """Rows that ask all the room that any can, but for new features: long, with endless traces."""
    cycled = np.arange(rows) % len(like)
    states = Rows(even_offsets(rows, entries), np.zeros(rows * entries, np.uint32), NO_FLOATS)
    if isinstance(like.phi, Observations):
        states = like.phi.pick(cycled)
    columns = {name: c[cycled] if len(c := getattr(like, name)) else c for name in COLUMNS}
    columns |= {"discounts": np.ones(rows), "ratios": np.full(rows, MAX_MAGNITUDE)}
    return replace(like, phi=states, next_phi=states, **columns)
