"""One session's learner. It does no I/O and takes no locks: its owner calls it from one thread."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ilstd_core import stats
from ilstd_core.data.batch import Batch, Prediction
from ilstd_core.data.features import NO_FLOATS, NO_INDICES, Floats, Indices, Rows
from ilstd_core.encoders.base import Coder, Piece
from ilstd_core.encoders.pairs import PairCoder
from ilstd_core.errors import InvalidInput
from ilstd_core.estimates import MESSAGES, NO_EPISODE_ENDED, Estimate, Over
from ilstd_core.inference import diagnosis
from ilstd_core.inference.forecaster import Forecaster
from ilstd_core.inference.intervals import Intervals, intervals_of
from ilstd_core.inference.off_policy import OffPolicy
from ilstd_core.kernels.arrays import read_only, read_only_rows
from ilstd_core.kernels.candidates import Candidates
from ilstd_core.kernels.dense import Held, new_held, run_dense
from ilstd_core.kernels.index import list_unseen
from ilstd_core.kernels.run import run
from ilstd_core.kernels.state import Array, State, Stop, Transitions
from ilstd_core.learning import (
    allocation,
    dense_rows,
    growing,
    lanes,
    maintenance,
    refitting,
    reporting,
    solutions,
)
from ilstd_core.learning.first_rows import FirstRows
from ilstd_core.learning.frames import Frame
from ilstd_core.learning.parameters import params_of
from ilstd_core.learning.value_function import ValueFunction
from ilstd_core.pausing import borrowing, pause
from ilstd_core.settings import Settings
from ilstd_core.solving import storage
from ilstd_core.solving.blending import Blend

# A refit takes about this many times the learner's memory while it lasts.
_REFIT_COPIES = 6
_NO_PREDICTIONS = np.empty((0, 0))


class Learner:
    """Encodes checked batches and learns from them."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._maintenance_seconds: deque[float] = deque(maxlen=1024)
        self._params = params_of(settings)
        self.reset()

    def reset(self) -> None:
        """Forget everything but the settings."""
        self._intervals: Intervals | None = None
        encoder, actions = self.settings.encoding, self.settings.actions
        self.coder = PairCoder(encoder, actions) if actions else encoder.start()
        self.off_policy = OffPolicy(self.settings) if actions else None
        self.first_rows = FirstRows(self.settings) if self.coder.last_refit else None
        self.blend: Blend | None = None
        """Only in a session of dense rows: see `dense_rows`."""
        self._held: Held | None = None
        self.lanes = lanes.Lanes()
        self.state = allocation.empty_state(self.settings)
        maintenance.schedule(self.state, self.settings)

    @property
    def steps(self) -> int:
        """How many transitions have been learnt."""
        return int(self.state.counters["steps"][0])

    @property
    def seen(self) -> int:
        """How many features have been seen."""
        return int(self.state.counters["seen"][0])

    @property
    def discontinuities(self) -> int:
        """How often, with λ > 0, a φ was not its lane's previous φ′."""
        return int(self.state.counters["discontinuities"][0])

    @property
    def memory(self) -> int:
        """The bytes of state."""
        parts = (self.coder, self.first_rows, self.blend, self.off_policy)
        return allocation.held_bytes(self.state) + sum(part.memory for part in parts if part)

    def likely_mistake(self) -> str:
        """What to warn the caller of, if the transitions so far look wrongly marked."""
        if self.discontinuities:
            return stats.DISCONTINUITY_WARNING
        only_cut = self.settings.gamma == 1 and diagnosis.has_only_time_limits(self.state)
        return MESSAGES[NO_EPISODE_ENDED] if only_cut else ""

    def learn(self, batch: Batch, writer: str, prediction: Prediction = Prediction.NONE) -> Floats:
        """Encode and learn each row in turn, and return the values that `prediction` asks for.

        Raises `Diverged`, once the batch is learnt, if values are asked for and mean nothing.
        """
        batch = self.coder.take(batch)
        self._intervals = None
        values = np.zeros(batch.rewards.shape) if prediction else NO_FLOATS
        numbers = self._lane_numbers(batch, writer) if len(batch) else NO_INDICES
        next_phis = self._learn_batch(batch, numbers, prediction, values) if len(batch) else []
        if prediction:
            function = self.value_function()
            function.check()
            if next_phis:
                values = np.concatenate([function.of_features(each) for each in next_phis])
                values[batch.terminated] = 0.0
        return values

    def attempt(
        self,
        frame: Frame,
        first: int,
        last: int,
        writer: str,
        prediction: Prediction = Prediction.NONE,
    ) -> Floats | Callable[[], Floats]:
        """Like `learn` for some rows of a frame, as far as that is brief and takes no memory.

        If a long solve, a refit or growth is due, this returns a function that does the rest.
        Nothing else may use the learner until that has been called.
        """
        return partial(self.learn, frame.batch.part(first, last), writer, prediction)

    def kernel_call(self) -> tuple[Any, ...]:
        """The kernel that learns rows of features, and its arguments before the rows."""
        if self.blend:
            return run_dense, self._params, *self._dense_parts(self.blend)
        return run, self._params, self.state

    def after_kernel(self, stop: int) -> None:
        """Do what that kernel returned for, once it has learnt some rows."""
        self._intervals = None
        if stop != Stop.DONE:
            self._maintain(unstable=stop == Stop.UNSTABLE)

    def unseen(self, batch: Batch) -> Indices:
        """The features of an encoded batch that are new. Safe while another thread learns."""
        table, parts = self.state.seen.table, []
        for rows in (batch.phi, batch.next_phi):
            found = np.empty(rows.indices.size, np.uint32)
            parts.append(found[: list_unseen(table, read_only(rows.indices), found)])
        unseen = np.concatenate(parts)
        return np.unique(unseen) if unseen.size else unseen

    def drop_writer(self, writer: str) -> None:
        """Free a writer's traces."""
        if writer in self.lanes.writers:
            self.lanes, kept = self.lanes.without(writer)
            self.state = self.state._replace(traces=lanes.only(self.state.traces, kept))
            for part in (self.coder, self.first_rows, self.blend, self.off_policy):
                if part:
                    part.keep_lanes(kept)

    def solution(self, ridge: float | None) -> Array:
        """The θ, by signal and slot, with (A + ridge·I)θ = b. Nothing changes until `adopt`."""
        if not self.settings.method.keeps_matrix:
            raise InvalidInput("TD keeps no A and b to solve; use the method ILSTD or LSTD")
        if ridge is None and self.blend and self.blend.layout:
            return self.blend.solution(self.state).theta
        return solutions.exact(self.state, self.settings, ridge)

    def adopt(self, theta: Array) -> None:
        """Go on from a `solution`, which also ends a divergence."""
        self._intervals = None
        solutions.adopt(self.state, self.settings, theta)

    def solve_influence(self) -> None:
        """With actions, find afresh how each transition bears on the evaluated policy's value."""
        if self.off_policy:
            layout = self.blend.layout if self.blend else None
            self.off_policy.solve(self.state, layout, dense=self.blend is not None)

    def drain_timings(self) -> tuple[Array, list[float]]:
        """The histogram of `kernels.stepping`, and the refinements' seconds, since last asked."""
        steps, refinements = self.state.timings.copy(), list(self._maintenance_seconds)
        self.state.timings[:] = 0
        self._maintenance_seconds.clear()
        return steps, refinements

    def value_function(self, *, lasting: bool = False) -> ValueFunction:
        """The value function. Unless `lasting`, it is good only until the learner next changes."""
        coder, index, theta = self.coder, self.state.seen, self.state.weights.theta
        counts = index.moments["count"]
        if lasting:
            coder, theta, counts = coder.frozen(), theta.copy(), counts.copy()
        advice = (
            self.settings.method.divergence_advice() if self.state.counters["diverged"][0] else ""
        )
        memoryless = self.blend.memoryless() if self.blend else None
        return ValueFunction(coder, index, theta, counts, self.seen, advice, memoryless)

    def intervals(self) -> Intervals:
        """The value function with its uncertainty. It is solved for once after each change."""
        if self._intervals is None:
            function = self.value_function(lasting=True)
            self._intervals = intervals_of(self.state, self.settings, function, self.blend)
        return self._intervals

    def forecaster(self) -> Forecaster:
        """The value function with its ranges."""
        cost = self.blend.cost_of_no_history() if self.blend and self.blend.layout else 1.0
        return Forecaster.of(self.state, self.settings, self.value_function(lasting=True), cost)

    def policy_value(self, level: float, over: Over | None = None) -> Estimate:
        """The policy's value, in arrays with one entry per signal."""
        self.value_function().check()
        if self.off_policy and not self.settings.method.keeps_matrix:
            raise InvalidInput(
                "TD keeps no A, which this interval needs; use the method ILSTD or LSTD"
            )
        return reporting.policy_estimate(self.state, self.settings, level, self.off_policy, over)

    def stats(self) -> stats.Stats:
        """The counters and quality figures."""
        figures = reporting.stats_of(self.state, self.settings, self.memory, self.off_policy)
        return replace(figures, missing=self.coder.missing) if self.coder.missing else figures

    def _lane_numbers(self, batch: Batch, writer: str) -> Indices:
        numbers = self.lanes.numbers(writer, batch.lanes)
        if self.lanes.count > self.state.traces.lanes.size:
            self._add_lanes(self.lanes.count)
        return numbers

    def _add_lanes(self, total: int) -> None:
        self.state = self.state._replace(traces=lanes.with_lanes(self.state.traces, total))
        for part in (self.first_rows, self.off_policy):
            if part:
                part.add_lanes(total)

    def _learn_batch(
        self, batch: Batch, numbers: Indices, prediction: Prediction, values: Floats
    ) -> list[Rows]:
        """Learn, and refit the encoder when that is due. Returns each encoded φ′, for NEXT."""
        if not self.steps and self.settings.method.blends and (layout := self.coder.layout()):
            self.blend = Blend(self.settings, layout)
        start = 0
        next_phis: list[Rows] = []
        while kept := self.first_rows:
            rows = slice(start, start := min(start + kept.until_doubled, len(batch)))
            if rows.start == start:
                return next_phis
            part, lane_numbers = batch.part(rows.start, start), _of_rows(numbers, rows)
            due = len(part) == kept.until_doubled
            kept.add(part, lane_numbers)
            next_phis += self._feed(part, lane_numbers, prediction, values[rows])
            with borrowing(_REFIT_COPIES * self.memory if due else 0):
                if due and (coder := self.coder.refitted(kept.batch(self.coder.schema))):
                    next_phis = self._relearn(coder, kept, start * (prediction is Prediction.NEXT))
            if kept.count >= self.coder.last_refit:
                self.first_rows = None
        rows = slice(start, len(batch))
        rest = batch.part(start, len(batch)) if start else batch
        return next_phis + self._feed(rest, _of_rows(numbers, rows), prediction, values[rows])

    def _relearn(self, coder: Coder, kept: FirstRows, recent: int) -> list[Rows]:
        """Learn the kept rows again with `coder`. Returns the φ′ of the `recent` last ones.

        That is done aside, so that this learner can be read until the moment it changes over.
        """
        aside, rows = Learner(self.settings), kept.batch(coder.schema)
        aside.coder, aside.first_rows = coder, None
        aside._add_lanes(kept.is_open.size)
        if self.blend:  # Nothing is predicted, so only the error bars need solves on the way.
            aside.blend = self.blend.for_relearning(coder.layout())
            aside._params = self._params._replace(updates=0, guarded=False)
        if aside.off_policy:  # Only the later rows count towards the effective share.
            aside.off_policy.due_at = 1 + len(rows) // 2
        earlier, later = rows.part(0, len(rows) - recent), rows.part(len(rows) - recent, len(rows))
        aside._feed(earlier, earlier.lanes, Prediction.NONE, NO_FLOATS)
        next_phis = aside._feed(later, later.lanes, Prediction.NEXT, NO_FLOATS)
        aside.state = refitting.carried_over(self.state, aside.state, kept.is_open)
        coder.keep_lanes(kept.is_open)
        if self.blend and aside.blend:
            aside.blend.resume(self.blend)
        if self.settings.method.refines:
            aside.state.counters["refine_at"] = self.steps
            aside._maintain(unstable=False)
        if aside.off_policy:
            aside.off_policy.keep_lanes(kept.is_open)
            aside.solve_influence()
        self.off_policy = aside.off_policy
        self.coder, self.state, self.blend, self._held = coder, aside.state, aside.blend, None
        return next_phis

    def _feed(
        self, batch: Batch, numbers: Indices, prediction: Prediction, values: Floats
    ) -> list[Rows]:
        """Encode and learn with the encoder as it is. Returns each encoded φ′, for NEXT."""
        start, next_phis = 0, []
        for piece in self.coder.pieces(batch, numbers) if len(batch) else ():
            rows = slice(start, start := start + len(piece.batch))
            self.state.counters["clipped"] += piece.clipped
            before = values[rows] if prediction is Prediction.BEFORE_EACH else _NO_PREDICTIONS
            if self.off_policy:
                self._learn_pairs(self.off_policy, piece, _of_rows(numbers, rows), before)
            else:
                self._learn_encoded(piece.batch, _of_rows(numbers, rows), before)
            if prediction is Prediction.NEXT:
                next_phis.append(piece.batch.next_phi)
            if start < len(batch):
                pause()
        return next_phis

    def _learn_pairs(
        self, kept: OffPolicy, piece: Piece, numbers: Indices, predictions: Floats
    ) -> None:
        """Learn rows over the features of states and actions, stopping wherever y is due."""
        start, count = 0, len(piece.batch)
        while start < count:
            rows = slice(start, start := min(start + kept.due_at - self.steps, count))
            part, own = piece.part(rows.start, start), _of_rows(numbers, rows)
            given = self._params, self.state, self.coder, part, _transitions(part.batch, own)
            self._learn_encoded(kept.prepare(*given), own, predictions[rows])
            if self.steps == kept.due_at:
                self.solve_influence()

    def _learn_encoded(self, batch: Batch, numbers: Indices, predictions: Floats) -> None:
        """Run a kernel over rows of features, doing between its calls what it cannot."""
        row = None if self.blend else dense_rows.first_dense(batch.phi, self.settings, self.steps)
        if row:
            self._learn_encoded(batch.part(0, row), numbers, predictions)
        if row is not None:
            traces = dense_rows.in_slot_order(self.state.traces, self.seen)
            self.state, self.blend = self.state._replace(traces=traces), Blend(self.settings, None)
        transitions, row = _transitions(batch, numbers), row or 0
        while row < len(batch):
            if row:
                pause()
            kernel, *given = self.kernel_call()
            row, stop, cells = kernel(*given, transitions, row, predictions)
            if stop == Stop.NEEDS_ROOM:
                one, lane = batch.part(row, row + 1), numbers[row % numbers.size]
                need = growing.Need(one, lane, self.unseen(one).size, cells)
                self.state = growing.grown(self.state, self.settings, need, dense=bool(self.blend))
            else:
                self.after_kernel(stop)

    def _dense_parts(self, blend: Blend) -> tuple[State, Candidates, Held]:
        """What `run_dense` works on, laid out for the slots and lanes that there are now."""
        state, capacity = self.state, self.state.seen.features.size
        if (matrix := storage.as_block(state.matrix, self.seen, capacity)) is not state.matrix:
            self.state = state._replace(matrix=matrix)
        if not self._held or self._held.directions.size != capacity:
            self._held = new_held(self.settings.weight_count, capacity)
        blend.fit(state)
        return self.state, blend.candidates, self._held

    def _maintain(self, *, unstable: bool) -> None:
        began = time.perf_counter()
        self.state = maintenance.run_due_maintenance(
            self.state, self.settings, self.blend, unstable=unstable
        )
        self._maintenance_seconds.append(time.perf_counter() - began)


def _transitions(batch: Batch, numbers: Indices) -> Transitions:
    return Transitions(
        read_only_rows(batch.phi),
        read_only(batch.rewards),
        read_only_rows(batch.next_phi),
        read_only(batch.flags),
        int(numbers[0]),
        read_only(numbers if batch.lanes.size else NO_INDICES),
        read_only(batch.discounts),
        read_only(batch.ratios),
    )


def _of_rows(numbers: Indices, rows: slice) -> Indices:
    """The lanes' numbers for some rows. A single number stands for every row."""
    return numbers[rows] if numbers.size > 1 else numbers
