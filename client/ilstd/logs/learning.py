"""The forward pass that predicts each row's value from the rows up to it, and learns the steps."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from ilstd.logs.spool import Chunk, Role, Spool
from ilstd.logs.target import Learner
from ilstd_core.features import Floats

# A saved Evaluator may be in mid-episode on its owner's lanes, which count from 0.
_FIRST_LANE = 2**29
# Rows are learnt in spans of a quarter of those before them, within these bounds. Shorter spans
# have fresher intervals and heed an interrupt sooner, and longer ones spread the cost of a call.
_SHORTEST, _LONGEST = 16, 2048
# The earlier rows that a query brings. More would no longer move a trend.
_HISTORY_ROWS = 1024


class _Job(NamedTuple):
    """A way to get the value of a row. Consecutive jobs with one key share a call."""

    key: tuple[Callable[[Chunk], Any], float]
    at: int
    step: Any = None
    """The waiting step that reaches the row."""


class Lesson:
    """Sets each row's `value`, and the `margin` of its interval.

    A step is learnt once the row that it reaches has come, so no value depends on a later row.
    With `timed`, rows of one time come together.
    """

    def __init__(self, spool: Spool, learner: Learner, *, timed: bool, predicts: bool) -> None:
        self._spool, self._learner, self._timed = spool, learner, timed
        self._waiting: dict[int, Any] = {}
        settings = learner.answers.settings
        self._has_history = getattr(settings.encoder, "history", False)
        # With no step learnt, every value is 0, which says only where the column's zero lies.
        self._naive = predicts and not settings.width and not learner.answers.stats().steps
        self.repeated_steps = 0
        """Those that an interrupted run had learnt."""
        self.repeated_rows = 0
        """The rows up to the last of them, whose values come too late to be predictions."""

    def run(self) -> None:
        """Go through the whole log."""
        spool, start = self._spool, 0
        while start < spool.rows:
            rows = spool.read(start, start + min(max(start // 4, _SHORTEST), _LONGEST))
            rows["value"] = np.where(rows["role"] == Role.TERMINAL, 0, np.nan)[:, None]
            rows["margin"] = np.nan
            for (call, _), jobs in groupby(self._jobs(rows), lambda job: job.key):
                self._do(call, list(jobs), rows)
            spool.write(start, rows)
            spool.progress("Learning", len(rows), spool.rows)
            start += len(rows)

    def _jobs(self, rows: Chunk) -> Iterator[_Job]:
        replay, ask, step, rest = (self._replay, 0), (self._ask, 0), Role.STEP, Role.REST
        for at, (role, lane, waits, time) in enumerate(
            rows[["role", "lane", "waits", "time"]].tolist()
        ):
            if (reaching := self._waiting.pop(lane, None)) is not None:
                yield _Job((self._arrive, time if self._timed else at), at, reaching)
            if role == step and not waits:
                yield _Job(replay, at)
            elif role in (step, rest) and reaching is None:
                yield _Job(ask, at)
            if waits:
                self._waiting[lane] = rows[at : at + 1].tobytes()

    def _do(self, call: Callable[[Chunk], Any], jobs: list[_Job], rows: Chunk) -> None:
        places = [job.at for job in jobs]
        if jobs[0].step is None:
            values = call(rows[places])
        else:
            values = call(np.frombuffer(b"".join(job.step for job in jobs), rows.dtype))
        rows["value"][places] = values = np.reshape(values, (len(jobs), -1))
        if (repeated := np.flatnonzero(np.isnan(values[:, 0]))).size:
            self.repeated_steps += repeated.size
            self.repeated_rows = int(rows["place"][places[repeated[-1]]]) + 1
        if self._naive:
            unlearnt = places if call == self._ask else places[: call == self._replay]
            rows["value"][unlearnt] = rows["signal"][unlearnt]
            self._naive = call == self._ask

    def _replay(self, steps: Chunk) -> Any:
        return self._feed(self._learner.feed.replay, steps)

    def _arrive(self, steps: Chunk) -> Any:
        return self._feed(self._learner.feed.step, steps)

    def _feed(self, call: Callable[..., Any], steps: Chunk) -> Any:
        states = self._learner.states
        return call(
            states(steps["state"]),
            steps["reward"],
            states(steps["next_state"]),
            terminated=steps["terminates"],
            truncated=steps["truncates"],
            lane=steps["lane"] + _FIRST_LANE,
            ratio=steps["rho"],
        )

    def _ask(self, rows: Chunk) -> Floats:
        """The values of rows that no step leaves yet. Only the first can follow a learnt step."""
        answers, states = self._learner.answers, self._learner.states
        values: Floats = np.reshape(answers.values(states(rows["state"])), (len(rows), -1))
        if self._has_history and (earlier := self._history(rows[0])).size:
            values = values.copy()
            values[0] = answers.value(states(rows["state"][:1]), history=states(earlier))
        return values

    def _history(self, row: Any) -> Floats:
        """The states of the unbroken run of steps that led to a row."""
        stop = int(row["place"])
        earlier = self._spool.read(max(0, stop - _HISTORY_ROWS) if row["age"] else stop, stop)
        own = np.flatnonzero(earlier["lane"] == row["lane"])
        breaks = np.flatnonzero((earlier["role"][own] != Role.STEP) | earlier["terminates"][own])
        states: Floats = earlier["state"][own[breaks[-1] + 1 :] if breaks.size else own]
        return states
