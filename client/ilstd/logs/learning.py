"""The forward pass that predicts each row's value from the rows up to it, and learns the steps."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from ilstd.logs.margins import runs, set_margins
from ilstd.logs.spool import Chunk, Role, Spool
from ilstd.logs.target import Learner
from ilstd_core.data.features import Floats
from ilstd_core.data.observations import HISTORY_ROWS

# A saved Evaluator may be in mid-episode on its owner's lanes, which count from 0.
_FIRST_LANE = 2**29
# Intervals are solved for again once the rows have grown by a quarter, within these bounds. Shorter
# periods have fresher intervals, and longer ones spread the cost of the solve.
_SHORTEST, _LONGEST = 16, 2**14
# Shorter spans heed an interrupt sooner, and longer ones spread the cost of a call.
_SPAN = 2048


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
        # With no step learnt, every value is 0, which says only where the column's zero lies.
        self._naive = predicts and not settings.width and not learner.answers.stats().steps
        self.repeated_steps = 0
        """Those that an interrupted run had learnt."""
        self.repeated_rows = 0
        """The rows up to the last of them, whose values come too late to be predictions."""

    def run(self, level: float | None) -> None:
        """Go through the whole log. Without a confidence `level`, it finds no intervals."""
        spool, start = self._spool, 0
        while start < spool.rows:
            stop = min(spool.rows, start + min(max(start // 4, _SHORTEST), _LONGEST))
            if level:
                set_margins(spool, self._learner, start, stop, level)
            for first in range(start, stop, _SPAN):
                self._learn(first, min(first + _SPAN, stop))
            start = stop

    def _learn(self, start: int, stop: int) -> None:
        rows = self._spool.read(start, stop)
        rows["value"] = np.where(rows["role"] == Role.TERMINAL, 0, np.nan)[:, None]
        for (call, _), jobs in groupby(self._jobs(rows), lambda job: job.key):
            self._do(call, list(jobs), rows)
        self._spool.write(start, rows)
        self._spool.progress("Learning", len(rows), self._spool.rows)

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
        if (policy := self._learner.policy(steps)) is None:
            return self._feed(self._learner.feed.replay, steps)
        # `replay` gives the values of the actions taken, and a row's value is the policy's.
        values = self._learner.answers.values(self._learner.states(steps["state"]), policy=policy)
        return np.where(np.isnan(self._feed(self._learner.feed.replay, steps)), np.nan, values)

    def _arrive(self, steps: Chunk) -> Any:
        return self._feed(self._learner.feed.step, steps)

    def _feed(self, call: Callable[..., Any], steps: Chunk) -> Any:
        states, choices = self._learner.states, {}
        if (policy := self._learner.policy(steps)) is not None:
            choices = {
                "action": steps["taken"],
                "policy": policy,
                "next_policy": steps["next_policy"],
            }
        return call(
            states(steps["state"]),
            steps["reward"],
            states(steps["next_state"]),
            terminated=steps["terminates"],
            truncated=steps["truncates"],
            lane=steps["lane"] + _FIRST_LANE,
            ratio=steps["rho"],
            discount=steps["discount"],
            **choices,
        )

    def _ask(self, rows: Chunk) -> Floats:
        """The values of rows that no step leaves yet. Only the first can follow a learnt step."""
        answers, states = self._learner.answers, self._learner.states
        found = answers.values(states(rows["state"]), policy=self._learner.policy(rows))
        values: Floats = np.reshape(found, (len(rows), -1))
        if self._learner.has_history and (earlier := self._history(rows[0])).size:
            values = values.copy()
            first, policy = states(rows["state"][:1]), self._learner.policy(rows[:1])
            values[0] = answers.value(first, history=states(earlier), policy=policy)
        return values

    def _history(self, row: Any) -> Floats:
        """The states of the unbroken run of steps that led to a row."""
        stop = int(row["place"])
        rows = self._spool.read(max(0, stop - HISTORY_ROWS) if row["age"] else stop, stop + 1)
        own = rows[rows["lane"] == row["lane"]]
        states: Floats = own["state"][runs(own)[-1][:-1]]
        return states
