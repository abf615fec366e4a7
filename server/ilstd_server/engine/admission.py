"""Whether a batch fits a session's columns, its limits and the memory budget.

A journalled batch must be learnt, so all that could refuse it is decided here first. That costs far
more than learning a few rows. So a small batch is judged together with the worst that could follow
it, and the session then admits rows on that credit with a few comparisons.
"""

import functools
import math
import random
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ilstd_core.data.batch import COLUMNS, Batch
from ilstd_core.data.features import NO_FLOATS, Rows, even_offsets
from ilstd_core.data.observations import Observations
from ilstd_core.data.schema import Schema
from ilstd_core.errors import LimitExceeded
from ilstd_core.learning import memory_bound
from ilstd_core.learning.learner import Learner
from ilstd_core.learning.memory_bound import Demand
from ilstd_core.limits import MAX_MAGNITUDE, Limits
from ilstd_server.engine.decoding import Numbered
from ilstd_server.engine.memory import Memory

# A loose bound on growth is held against the budget only while it is this small a part of what is
# free, or of the whole. Otherwise the batch is measured, which costs about as much as learning it.
_PART_OF_FREE, _PART_OF_LIMIT = 1 / 4, 1 / 64
# A credit for later rows may take this part of the limit. More would be renewed less often,
# and let fewer sessions use theirs in one tick.
_CREDIT_PART = 1 / 1024
# The rows of a credit, and the entries of all its vectors. Renewing one costs some 50 rows' time.
_FEWEST_ROWS, _MOST_ROWS, _MOST_ENTRIES = 8, 512, 2**14
_ceiling = functools.lru_cache(maxsize=4096)(memory_bound.ceiling)
_JITTER = random.Random()  # So that sessions that began together do not all renew together.


@dataclass(eq=False, slots=True)
class Credit:
    """Room for one batch and for `rows` more rows. It is reserved while it has `users`."""

    demand: Demand
    size: int
    schema: Schema
    """The learner's, once it has taken that batch."""
    rows: float = 0
    entries: float = 0
    """The most that a vector of those rows may have."""
    users: int = 0

    def release(self, memory: Memory) -> None:
        """Reverse `Admission.reserve`, once a batch has been learnt or could not be journalled."""
        self.users -= 1
        if not self.users:
            memory.promise(-self.size)


class Needs(NamedTuple):
    """What a batch asks of a learner: room, and a change from one schema to another."""

    demand: Demand
    before: Schema
    after: Schema


class Admission:
    """A learner as it will be once it has learnt what was admitted. Any other change voids this."""

    def __init__(self, learner: Learner, limits: Limits, memory: Memory) -> None:
        self._learner, self._limits, self._memory = learner, limits, memory
        self._credits = [Credit(Demand(), 0, learner.coder.schema)]  # The last may cover more.
        self._credit_rows = float(_MOST_ROWS)

    def quick(self, numbered: Numbered, writer: str, known_lanes: set[int]) -> Credit | None:
        """A credit for a small batch, if it plainly fits. Its lanes are then added to the known."""
        _, _, frame, first, last = numbered
        credit, whole, rows = self._credits[-1], frame.batch, last - first
        lanes, schema = frame.lanes[first:last] or [0], credit.schema
        if schema.clock is not None or not schema.fits(whole):
            schema = schema.after(numbered.batch)
        same_columns = schema is credit.schema or schema == credit.schema
        if (
            same_columns
            and rows <= credit.rows
            and known_lanes.issuperset(lanes)
            and (credit.entries == math.inf or _longest(numbered) <= credit.entries)
            and (credit.users or self._is_slight(credit.size))
        ):
            credit.rows -= rows
            return credit
        found = self._for_ever(schema, len({*lanes} - known_lanes))
        if not found and same_columns:
            found = self._for_a_while(numbered, writer)
        if (found := found or self.loose(self.examine(numbered, writer))) and rows:
            known_lanes.update(lanes)
        return found

    def examine(self, numbered: Numbered, writer: str) -> Needs:
        """A loose bound for the next batch. Safe in a job, even while another learns."""
        before, batch = self._credits[-1].schema, numbered.batch
        after = before.after(batch)
        if not isinstance(batch.phi, Observations):  # Named features are counted by their places.
            batch = after.aligned(batch)
        return Needs(memory_bound.bound(self._learner, batch, writer), before, after)

    def loose(self, needs: Needs) -> Credit | None:
        """A credit for those needs, if they still hold and plainly fit beside what is reserved."""
        try:
            size = memory_bound.check(
                self._learner, self._with_reserved(needs.demand), self._limits
            )
        except LimitExceeded:
            return None
        fits = needs.before == self._credits[-1].schema and self._is_slight(size)
        return Credit(needs.demand, size, needs.after) if fits else None

    def tight(self, numbered: Numbered, writer: str) -> Credit:
        """A credit from a trial of the batch, in a job and with nothing else admitted."""
        learner, limits, batch = self._learner, self._limits, numbered.batch
        after = self._credits[-1].schema.after(batch)
        budget = self._memory.limit
        demand = memory_bound.measure(learner, after.aligned(batch), writer, limits, budget)
        return Credit(demand, memory_bound.check(learner, demand, limits), after)

    def reserve(self, credit: Credit) -> None:
        """Count a batch as admitted on `credit`."""
        if credit is not self._credits[-1]:
            self._credits = [*(each for each in self._credits if each.users), credit]
        if not credit.users:
            self._memory.promise(credit.size)
        credit.users += 1

    def _with_reserved(self, demand: Demand) -> Demand:
        return functools.reduce(Demand.plus, (c.demand for c in self._credits if c.users), demand)

    def _is_slight(self, size: int) -> bool:
        free, limit = self._memory.free, self._memory.limit
        return not size or size <= _PART_OF_FREE * free or size <= min(free, _PART_OF_LIMIT * limit)

    def _for_ever(self, schema: Schema, new_lanes: int) -> Credit | None:
        """A credit without end, for a session whose settings keep it small whatever it is sent."""
        settings, limits, demand = self._learner.settings, self._limits, Demand(lanes=new_lanes)
        lanes = self._learner.lanes.count + self._with_reserved(demand).lanes
        most = _ceiling(settings, lanes) if settings.width else None
        if (
            most is None
            or most > min(_CREDIT_PART * self._memory.limit, limits.session_memory)
            or lanes > limits.lanes
            or (settings.method.keeps_inverse and settings.weight_count > limits.lstd_features)
            or not self._is_slight(most)
        ):
            return None
        return Credit(demand, most, schema, math.inf, math.inf)

    def _for_a_while(self, numbered: Numbered, writer: str) -> Credit | None:
        """A credit for a batch and for more rows like it, if that takes little memory."""
        batch, settings, schema = numbered.batch, self._learner.settings, self._credits[-1].schema
        entries = _longest(numbered) * (1 if settings.encoder else 2) or 1
        rows = int(min(self._credit_rows, _MOST_ENTRIES / entries) * _JITTER.uniform(0.5, 1))
        self._credit_rows = min(1.25 * self._credit_rows, _MOST_ROWS)
        if not 0 < len(batch) <= rows >= _FEWEST_ROWS:
            return None
        demand = memory_bound.bound(self._learner, _worst(batch, rows, entries), writer)
        if settings.width and not settings.encoder:
            demand = demand._replace(features=min(2 * rows * entries, settings.weight_count))
        credit = self.loose(Needs(demand, schema, schema))
        if not credit or credit.size > _CREDIT_PART * self._memory.limit:
            self._credit_rows /= 4
            return None
        return replace(credit, rows=rows - len(batch), entries=entries)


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
