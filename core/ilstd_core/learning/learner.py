"""One session's learner. It does no I/O and takes no locks: its owner calls it from one thread."""

import weakref
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ilstd_core import stats
from ilstd_core.data.batch import Batch, Prediction
from ilstd_core.data.features import NO_FLOATS, Floats, Indices
from ilstd_core.encoders.base import Piece
from ilstd_core.encoders.pairs import PairCoder
from ilstd_core.errors import InvalidInput
from ilstd_core.estimates import MESSAGES, NO_EPISODE_ENDED, Caveat, Estimate, Over
from ilstd_core.forecasts import PARTS
from ilstd_core.inference import diagnosis
from ilstd_core.inference.forecaster import Forecaster
from ilstd_core.inference.intervals import Intervals, intervals_of
from ilstd_core.inference.value_function import ValueFunction
from ilstd_core.inference.visits import Visits
from ilstd_core.kernels.forecasting import fill_reaches
from ilstd_core.kernels.state import Array
from ilstd_core.learning import allocation, lanes, reporting, solutions
from ilstd_core.learning.model import Model, of_rows
from ilstd_core.learning.refitting import Refitter
from ilstd_core.learning.row_buffer import RowBuffer
from ilstd_core.pausing import pause
from ilstd_core.settings import Settings
from ilstd_core.solving.stacking import Stack

# A step's warnings are this old at most. Finding them afresh costs as much as thirty steps.
_STALE_STEPS = 64


class Learner(Model):
    """Learns checked batches from several writers, and answers queries."""

    def __init__(self, settings: Settings) -> None:
        encoder, actions = settings.encoding, settings.actions
        super().__init__(settings, PairCoder(encoder, actions) if actions else encoder.start())
        self.coder.prepare(settings.gamma, settings.signals, bounded=settings.method.stacks)
        self.refitter = Refitter(self) if self.coder.last_refit else None
        self.lanes = lanes.Lanes()
        self._intervals: tuple[int, Intervals] | None = None
        self._warned: tuple[int, tuple[Caveat, ...]] = -1, ()
        self._buffer: RowBuffer | None = None
        self.is_plain = not (settings.encoder or actions)
        self.is_small = allocation.is_small(settings)

    def reset(self) -> None:
        """Forget everything but the settings."""
        vars(self).update(vars(Learner(self.settings)))

    @property
    def discontinuities(self) -> int:
        """How often a trace was cut, as a φ was not its lane's previous φ′."""
        return int(self.state.counters["discontinuities"][0]) if self.settings.lam else 0

    @property
    def has_diverged(self) -> bool:
        """Whether θ means nothing."""
        return not self.params.guarded and bool(self.state.counters["diverged"][0])

    @property
    def memory(self) -> int:
        """The bytes of state."""
        parts = (self.coder, self.refitter, self.stack, self.off_policy)
        return allocation.held_bytes(self.state) + sum(part.memory for part in parts if part)

    def likely_mistake(self) -> str:
        """What to warn the caller of, if the transitions so far look wrongly marked."""
        if self.discontinuities:
            return stats.DISCONTINUITY_WARNING
        only_cut = self.settings.gamma == 1 and diagnosis.has_only_time_limits(self.state)
        return MESSAGES[NO_EPISODE_ENDED] if only_cut else ""

    def learn(self, batch: Batch, writer: str, prediction: Prediction = Prediction.NONE) -> Floats:
        """Encode and learn each row in turn, and return the values that `prediction` asks for.

        If the batch has a level, they are the rows of `ilstd_core.forecasts`. Raises `Diverged`,
        once the batch is learnt, if values are asked for and mean nothing.
        """
        level, batch = batch.level, self.coder.take(batch)
        self._intervals, self._buffer = None, self._buffer if self.settings.width else None
        values = self.blank_values(len(batch), prediction, level) if prediction else NO_FLOATS
        if len(batch):
            numbers = self.lanes.numbers(writer, batch.lanes)
            self.fit_lanes()
            self._learn_batch(batch, numbers, prediction, values)
        if prediction:
            self.check()
        if prediction is Prediction.NEXT:
            self.complete_next(values, level, np.flatnonzero(batch.terminated))
        return values

    def row_buffer(self, *, brief: bool = False) -> RowBuffer | None:
        """The way to learn one row at a time, if there is one. See `kernels.run` for `brief`."""
        if self._buffer is None and self.steps and not self.settings.actions:
            # With no cycle, a learner's memory is freed as soon as it is let go.
            self._buffer = RowBuffer(weakref.proxy(self), self.refitter, brief=brief)
        return self._buffer

    def forecast_row(self, buffer: RowBuffer, level: float, *, terminated: bool) -> Floats:
        """What `learn` would give for NEXT at this level, of the row that `buffer` has learnt."""
        row = buffer.forecast()
        self.complete_next(row, level, [0] * terminated)
        return row

    def finish_row(self) -> None:
        """Do what the `row_buffer` has left undone, if anything."""
        if self._buffer:
            self._buffer.finish()

    def drop_writer(self, writer: str) -> None:
        """Free a writer's traces."""
        if writer in self.lanes.writers:
            self.lanes, kept = self.lanes.without(writer)
            self.keep_lanes(kept)

    def add_lanes(self, total: int) -> None:
        """See `Model`."""
        super().add_lanes(total)
        if self.refitter and self.refitter.kept:
            self.refitter.kept.add_lanes(total)
        self._buffer = self._buffer if self.settings.width else None

    def keep_lanes(self, kept: NDArray[np.bool_]) -> None:
        """See `Model`."""
        super().keep_lanes(kept)
        self._buffer = None
        if self.refitter and self.refitter.kept:
            self.refitter.kept.keep_lanes(kept)

    def check(self) -> None:
        """Raise `Diverged` if θ means nothing."""
        if self.has_diverged:
            self.value_function().check()

    def solution(self, ridge: float | None) -> Array:
        """The θ, by signal and slot, with (A + ridge·I)θ = b. Nothing changes until `adopt`."""
        if not self.settings.method.keeps_matrix:
            raise InvalidInput("TD keeps no A and b to solve; use the method ILSTD or LSTD")
        if ridge is None and self.stack and self.stack.layout:
            return self.stack.solution(self.state).theta
        return solutions.exact(self.state, self.settings, ridge)

    def adopt(self, theta: Array) -> None:
        """Go on from a `solution`, which also ends a divergence."""
        self._intervals = None
        solutions.adopt(self.state, self.settings, theta)

    def drain_timings(self) -> tuple[Array, list[float]]:
        """The histogram of `kernels.stepping`, and the refinements' seconds, since last asked."""
        steps, refinements = self.state.timings.copy(), list(self.maintenance_seconds)
        self.state.timings[:] = 0
        self.maintenance_seconds.clear()
        return steps, refinements

    def value_function(self, *, lasting: bool = False) -> ValueFunction:
        """The value function. Unless `lasting`, it is good only until the learner next changes."""
        coder, index, theta = self.coder, self.state.seen, self.state.weights.theta
        counts = index.moments["count"]
        if lasting:
            coder, theta, counts = coder.frozen(), theta.copy(), counts.copy()
        advice = self.settings.method.divergence_advice() if self.has_diverged else ""
        memoryless = self.stack.memoryless() if self.stack else None
        signals = self.state.signals.copy() if lasting else self.state.signals
        return ValueFunction(coder, index, theta, counts, self.seen, advice, signals, memoryless)

    def intervals(self) -> Intervals:
        """The value function with its uncertainty. It is solved for once after each change."""
        if self._intervals is None or self._intervals[0] != self.steps:
            function = self.value_function(lasting=True)
            found = intervals_of(self.state, self.settings, function, self.stack)
            self._intervals = self.steps, found
        return self._intervals[1]

    def forecaster(self) -> Forecaster:
        """The value function with its ranges."""
        function, stack = self.value_function(lasting=True), self.stack
        cost = stack.cost_of_no_history() if stack and function.memoryless is not None else 1.0
        ranges = self.state.tallies.ranges.copy(), self.state.tallies.residuals.copy()
        warnings = diagnosis.warnings(self.state, self.settings)
        return Forecaster(Visits.of(self.state, self.settings, function), *ranges, cost, warnings)

    def recent_warnings(self) -> tuple[Caveat, ...]:
        """Those that hold for every state, as they stood at most `_STALE_STEPS` steps ago."""
        if not 0 <= self.steps - self._warned[0] <= min(_STALE_STEPS, self.steps // 8):
            self._warned = self.steps, diagnosis.warnings(self.state, self.settings)
        return self._warned[1]

    def policy_value(self, level: float, over: Over | None = None) -> Estimate:
        """The policy's value, in arrays with one entry per signal."""
        self.check()
        if self.off_policy and not self.settings.method.keeps_matrix:
            raise InvalidInput(
                "TD keeps no A, which this interval needs; use the method ILSTD or LSTD"
            )
        return reporting.policy_estimate(self.state, self.settings, level, self.off_policy, over)

    def stats(self) -> stats.Stats:
        """The counters and quality figures."""
        figures = reporting.stats_of(self.state, self.settings, self.memory, self.off_policy)
        return replace(figures, lanes=self.lanes.count, missing=self.coder.missing)

    def blank_values(self, rows: int, prediction: Prediction, level: float) -> Floats:
        """Where the step is to report its rows, as `kernels.forecasting.report` takes them."""
        shape = rows, self.settings.signals * (PARTS if level else 1)
        return np.full(shape, level if prediction is Prediction.BEFORE_EACH else 0.0)

    def complete_next(self, values: Floats, level: float, terminated: Array | list[int]) -> None:
        """Give next values any ranges that are asked for. After a termination, all is 0."""
        if level:
            tallies = self.state.tallies
            fill_reaches(
                tallies.ranges, tallies.residuals, self.state.traces.waiting, values, level
            )
        if len(terminated):
            values[terminated, : (PARTS - 1) * self.settings.signals] = 0.0

    def fit_lanes(self) -> None:
        """Make room for the lanes that have been numbered."""
        if self.lanes.count > self.state.traces.lanes.size:
            self.add_lanes(self.lanes.count)

    def _learn_batch(
        self, batch: Batch, numbers: Indices, prediction: Prediction, values: Floats
    ) -> None:
        """Learn, and refit the encoder when that is due."""
        if not self.steps and self.settings.method.stacks and (layout := self.coder.layout()):
            self.stack = Stack(self.settings, layout)
            self.stack.fit(self.state)
        refitter, start, answered, signals = self.refitter, 0, 0, self.settings.signals
        pieces: list[Piece] = []  # For NEXT, the rows that are not yet `answered`.
        while start < len(batch):
            most, kept = refitter.before_rows(self) if refitter else (None, None)
            if kept and not kept.count:  # Earlier rows will not be encoded again.
                self._next_values(pieces, values[answered:])
                pieces, answered = [], start
            rows = slice(start, start := min(start + (most or len(batch)), len(batch)))
            part = batch if rows == slice(0, len(batch)) else batch.part(rows.start, start)
            found = np.empty((len(part), signals)) if kept and not prediction else values[rows]
            pieces += self.feed(part, of_rows(numbers, rows), prediction, found)
            if refitter and kept:
                kept.put(kept.count, part, of_rows(numbers, rows), found[:, :signals])
                recent = (start - answered) * (prediction is Prediction.NEXT)
                pieces = refitter.after_rows(self, recent) or pieces
            if start < len(batch):
                pause()
        self._next_values(pieces, values[answered:])

    def _next_values(self, pieces: list[Piece], values: Floats) -> None:
        if pieces and not self.state.counters["diverged"][0]:
            found = np.concatenate(list(map(self.value_function().of_next_states, pieces)))
            values[: len(found), : found.shape[1]] = found
