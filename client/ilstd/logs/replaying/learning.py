"""The forward pass that predicts each row's value from the rows up to it, and learns the steps."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from ilstd.interface import AddingMixin
from ilstd.logs.replaying.loading import Log
from ilstd.logs.replaying.spool import FORECAST, Chunk, Role, Spool
from ilstd.session import Session
from ilstd_core.data.features import Floats, Offsets
from ilstd_core.data.observations import HISTORY_ROWS, Observations
from ilstd_core.forecasts import Forecast

if TYPE_CHECKING:
    from ilstd.evaluator import Evaluator

# A saved Evaluator may be in mid-episode on its owner's lanes, which count from 0.
_FIRST_LANE = 2**29
# Intervals are solved for again once the rows have grown by a quarter, within these bounds. Shorter
# periods have fresher intervals, and longer ones spread the cost of the solve.
_SHORTEST, _LONGEST = 16, 2**14
# Shorter spans heed an interrupt sooner, and longer ones spread the cost of a call.
_SPAN = 2048
_OF_STEP = "terminated", "truncated", "ratio", "discount"
_OF_ACTIONS = "action", "policy", "next_policy"


class Lesson:
    """Sets each row's forecast, and the `margin` of its interval. With no `level`, only its value.

    A step is learnt once the row that it reaches has come, so no value depends on a later row.
    """

    def __init__(
        self, log: Log, spool: Spool, learner: "Session | Evaluator", level: float | None
    ) -> None:
        self._log, self._spool, self._learner = log, spool, learner
        self._feed: AddingMixin
        settings, schema = learner.settings, learner._current_schema()
        self._names = log.columns.inputs if schema.names or not schema.started else ()
        self._has_history = getattr(settings.encoder, "history", False)
        self._interval_level = level if settings.method.keeps_matrix else None
        self._level = None if settings.actions else level
        # With no step learnt, every value is 0, which says only where the column's zero lies.
        self._naive = bool(log.options.predict and not settings.width and not learner.stats().steps)
        self._waiting: dict[int, bytes] = {}
        self.repeated_steps = self.repeated_rows = 0
        """The steps that an interrupted run had learnt, and the rows up to the last of them."""

    def run(self, stack: ExitStack) -> None:
        """Go through the whole log. A session's writer can be resumed until the stack is closed."""
        spool, learner, start = self._spool, self._learner, 0
        if isinstance(learner, Session):
            learner.info.limits.check("lanes", spool.lanes, "episodes that are open at once")
            digest = hashlib.sha256(repr(self._log.labels).encode())
            for chunk in spool.chunks("Preparing"):
                digest.update(chunk.tobytes())
            name = f"replay-{digest.hexdigest()[:32]}"  # The same for the same transitions.
            self._feed = stack.enter_context(learner.writer(resume=name))
        else:
            self._feed = learner
        while start < spool.rows:
            stop = min(spool.rows, start + min(max(start // 4, _SHORTEST), _LONGEST))
            spans = [(first, min(first + _SPAN, stop)) for first in range(start, stop, _SPAN)]
            for span in spans if self._interval_level else ():
                self._set_margins(*span)
            for span in spans:
                self._learn(*span)
            start = stop

    def _set_margins(self, start: int, stop: int) -> None:
        """Set them from what the learner knows now, before it learns those rows."""
        before = min(start, HISTORY_ROWS) if self._has_history else 0
        rows = self._spool.read(start - before, stop)
        for run in (
            _runs(rows) if self._has_history else [np.flatnonzero(rows["role"] <= Role.REST)]
        ):
            if (asked := run[run >= before]).size:
                estimate = self._learner.estimates(
                    self._states(rows["state"][asked]),
                    self._interval_level or 0,
                    history=self._history(rows["state"][run[run < before]]),
                    policy=rows["policy"][asked] if self._log.columns.actions else None,
                )
                rows["margin"][asked] = np.reshape(estimate.high - estimate.value, (asked.size, -1))
        self._spool.write(rows)

    def _learn(self, start: int, stop: int) -> None:
        rows = self._spool.read(
            start, stop + 1
        )  # The row after them gets the last step's surprise.
        for (call, _), group in groupby(self._jobs(rows[: stop - start]), lambda job: job[0]):
            _, ats, waited = zip(*group, strict=True)
            places = np.array(ats)
            given = np.frombuffer(b"".join(waited), rows.dtype) if waited[0] else rows[places]
            *parts, surprise = call(given)
            for field, part in zip(FORECAST, parts, strict=False):
                rows[field][places] = part
            if call == self._arrive:
                rows["surprise"][places] = surprise
            elif call == self._replay:  # A step's surprise is known at the row that it reaches.
                rows["surprise"][places[~given["last"]] + 1] = surprise[~given["last"]]
            if (repeated := places[np.isnan(parts[0][:, 0])]).size:
                self.repeated_steps += repeated.size
                self.repeated_rows = start + int(repeated[-1]) + 1
            if self._naive:
                unlearnt = places if call == self._ask else places[: call == self._replay]
                rows["value"][unlearnt], self._naive = rows["signal"][unlearnt], call == self._ask
        self._spool.write(rows)
        self._spool.progress("Learning", stop - start, self._spool.rows)

    def _jobs(
        self, rows: Chunk
    ) -> Iterator[tuple[tuple[Callable[[Chunk], Floats], Any], int, bytes]]:
        """The way to get each row's value, its position, and any waiting step that reaches it.

        Consecutive rows with the same way share a call. Of those that steps have waited for, only
        rows of one time do.
        """
        replay, ask, step, rest = (self._replay, 0), (self._ask, 0), Role.STEP, Role.REST
        timed, marks = self._log.options.time, rows[["role", "lane", "waits", "time"]].tolist()
        for at, (role, lane, waits, time) in enumerate(marks):
            if reaching := self._waiting.pop(lane, b""):
                yield (self._arrive, time if timed else at), at, reaching
            if role == step and not waits:
                yield replay, at, b""
            elif role in (step, rest) and not reaching:
                yield ask, at, b""
            if waits:
                self._waiting[lane] = rows[at : at + 1].tobytes()

    def _replay(self, steps: Chunk) -> Floats:
        """Learn steps, and give the forecasts of the rows that they leave."""
        if not self._log.columns.actions:
            return self._send(self._feed.replay, steps)
        # `replay` gives the values of the actions taken, and a row's value is the policy's.
        parts = self._answer(steps)
        return np.where(np.isnan(self._send(self._feed.replay, steps)), np.nan, parts)

    def _arrive(self, steps: Chunk) -> Floats:
        """Learn steps, and give the forecasts of the rows that they reach."""
        return self._send(self._feed.step, steps)

    def _ask(self, rows: Chunk) -> Floats:
        """Forecast rows that no step leaves yet. Only the first can follow a learnt step."""
        parts, place = self._answer(rows), int(rows["place"][0])
        if self._has_history and rows["age"][0]:
            earlier = self._spool.read(max(0, place - HISTORY_ROWS), place + 1)
            own = earlier[earlier["lane"] == rows["lane"][0]]
            if (run := _runs(own)[-1][:-1]).size:
                parts[:, :1] = self._answer(rows[:1], self._history(own["state"][run]))
        return parts

    def _send(self, call: Callable[..., Any], steps: Chunk) -> Floats:
        names = _OF_STEP + _OF_ACTIONS if self._log.columns.actions else _OF_STEP
        now, then = self._states(steps["state"]), self._states(steps["next_state"])
        given = {name: steps[name] for name in names} | {"lane": steps["lane"] + _FIRST_LANE}
        return _parts(call(now, steps["reward"], then, level=self._level, **given), len(steps))

    def _answer(self, rows: Chunk, history: Any = None) -> Floats:
        states = self._states(rows["state"])
        if self._level:
            return _parts(self._learner.forecasts(states, self._level, history), len(rows))
        policy = rows["policy"] if self._log.columns.actions else None
        return _parts(self._learner.values(states, history=history, policy=policy), len(rows))

    def _history(self, cells: Floats) -> Any:
        return self._states(cells) if self._has_history else None

    def _states(self, cells: Floats) -> Any:
        """Rows of the spool's states, with their names and labels."""
        if not self._learner.settings.width:
            clock = cells.shape[1] - 1 if self._log.columns.clock else None
            return Observations.of(cells, self._names, self._log.labels, clock=clock)
        return dict(zip(self._names, cells.T, strict=True)) if self._names else cells


def _runs(rows: Chunk) -> list[Offsets]:
    """The positions of each unbroken run of one lane's states."""
    order = np.flatnonzero(rows["role"] <= Role.REST)
    order = order[np.argsort(rows["lane"][order], kind="stable")]
    lanes, ends = (
        rows["lane"][order],
        (rows["role"] != Role.STEP) | rows["terminated"] | rows["last"],
    )
    return np.split(order, np.flatnonzero((lanes[1:] != lanes[:-1]) | ends[order[:-1]]) + 1)


def _parts(answer: Any, rows: int) -> Floats:
    """Values or a `Forecast`, by the fields of `FORECAST`, row and signal."""
    known = [answer]
    if isinstance(answer, Forecast):
        known = [answer.value, answer.low, answer.high, answer.surprise]
    parts = np.full((len(FORECAST), rows, np.size(known[0]) // rows), np.nan)
    for part, cells in zip(parts, known, strict=False):
        part[:] = np.nan if cells is None else np.reshape(cells, part.shape)
    return parts
