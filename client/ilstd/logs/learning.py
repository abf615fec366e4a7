"""The forward pass that predicts each row's value from the rows up to it, and learns the steps."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from ilstd.logs.margins import runs, set_margins
from ilstd.logs.spool import FORECAST, Chunk, Role, Spool
from ilstd.logs.target import Learner
from ilstd_core.data.features import Floats
from ilstd_core.data.observations import HISTORY_ROWS
from ilstd_core.forecasts import Forecast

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
    """Sets each row's forecast, and the `margin` of its interval.

    A step is learnt once the row that it reaches has come, so no value depends on a later row.
    With `timed`, rows of one time come together. Without a `level`, it finds only values.
    """

    def __init__(
        self, spool: Spool, learner: Learner, level: float | None, *, timed: bool, predicts: bool
    ) -> None:
        self._spool, self._learner, self._timed = spool, learner, timed
        self._waiting: dict[int, Any] = {}
        self._surprise: Any = np.nan  # Of the step into the next span's first row.
        settings = learner.answers.settings
        self._interval_level = level if settings.method.keeps_matrix else None
        self._level = None if settings.actions else level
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
            stop = min(spool.rows, start + min(max(start // 4, _SHORTEST), _LONGEST))
            if self._interval_level:
                set_margins(spool, self._learner, start, stop, self._interval_level)
            for first in range(start, stop, _SPAN):
                self._learn(first, min(first + _SPAN, stop))
            start = stop

    def _learn(self, start: int, stop: int) -> None:
        rows = self._spool.read(start, stop)
        for field in FORECAST[:3]:
            rows[field] = np.where(rows["role"] == Role.TERMINAL, 0, np.nan)[:, None]
        surprises = np.full((len(rows) + 1, rows["value"].shape[1]), np.nan)
        surprises[0] = self._surprise
        for (call, _), jobs in groupby(self._jobs(rows), lambda job: job.key):
            self._do(call, list(jobs), rows, surprises)
        rows["surprise"], self._surprise = surprises[:-1], surprises[-1]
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

    def _do(
        self, call: Callable[[Chunk], Floats], jobs: list[_Job], rows: Chunk, surprises: Floats
    ) -> None:
        places = np.array([job.at for job in jobs])
        if jobs[0].step is None:
            values, low, high, surprise = call(rows[places])
        else:
            steps = np.frombuffer(b"".join(job.step for job in jobs), rows.dtype)
            values, low, high, surprise = call(steps)
        for field, part in zip(FORECAST, (values, low, high), strict=False):
            rows[field][places] = part
        if call == self._arrive:
            surprises[places] = surprise
        elif call == self._replay:  # A step's surprise is known at the row that it reaches.
            goes_on = ~rows["last"][places]
            surprises[places[goes_on] + 1] = surprise[goes_on]
        if (repeated := np.flatnonzero(np.isnan(values[:, 0]))).size:
            self.repeated_steps += repeated.size
            self.repeated_rows = int(rows["place"][places[repeated[-1]]]) + 1
        if self._naive:
            unlearnt = places if call == self._ask else places[: call == self._replay]
            rows["value"][unlearnt] = rows["signal"][unlearnt]
            self._naive = call == self._ask

    def _replay(self, steps: Chunk) -> Floats:
        if self._learner.policy(steps) is None:
            return self._feed(self._learner.feed.replay, steps)
        # `replay` gives the values of the actions taken, and a row's value is the policy's.
        parts = self._answer(steps)
        return np.where(np.isnan(self._feed(self._learner.feed.replay, steps)), np.nan, parts)

    def _arrive(self, steps: Chunk) -> Floats:
        return self._feed(self._learner.feed.step, steps)

    def _feed(self, call: Callable[..., Any], steps: Chunk) -> Floats:
        states, choices = self._learner.states, {}
        if (policy := self._learner.policy(steps)) is not None:
            choices = {
                "action": steps["taken"],
                "policy": policy,
                "next_policy": steps["next_policy"],
            }
        answer = call(
            states(steps["state"]),
            steps["reward"],
            states(steps["next_state"]),
            terminated=steps["terminates"],
            truncated=steps["truncates"],
            lane=steps["lane"] + _FIRST_LANE,
            ratio=steps["rho"],
            discount=steps["discount"],
            level=self._level,
            **choices,
        )
        return _parts(answer, len(steps))

    def _ask(self, rows: Chunk) -> Floats:
        """For rows that no step leaves yet. Only the first can follow a learnt step."""
        parts = self._answer(rows)
        if self._learner.has_history and (earlier := self._history(rows[0])).size:
            parts[:, :1] = self._answer(rows[:1], self._learner.states(earlier))
        return parts

    def _answer(self, rows: Chunk, history: Any = None) -> Floats:
        answers, states = self._learner.answers, self._learner.states(rows["state"])
        if self._level:
            return _parts(answers.forecasts(states, self._level, history), len(rows))
        values = answers.values(states, history=history, policy=self._learner.policy(rows))
        return _parts(values, len(rows))

    def _history(self, row: Any) -> Floats:
        """The states of the unbroken run of steps that led to a row."""
        stop = int(row["place"])
        rows = self._spool.read(max(0, stop - HISTORY_ROWS) if row["age"] else stop, stop + 1)
        own = rows[rows["lane"] == row["lane"]]
        states: Floats = own["state"][runs(own)[-1][:-1]]
        return states


def _parts(answer: Any, rows: int) -> Floats:
    """Values or a `Forecast`, by the fields of `FORECAST`, row and signal."""
    known = [answer]
    if isinstance(answer, Forecast):
        known = [answer.value, answer.low, answer.high, answer.surprise]
    parts = np.full((len(FORECAST), rows, np.size(known[0]) // rows), np.nan)
    for part, cells in zip(parts, known, strict=False):
        part[:] = np.nan if cells is None else np.reshape(cells, part.shape)
    return parts
