"""An encoder, and the equations that are learnt over its features."""

import time
from collections import deque

import numpy as np
from numpy.typing import NDArray

from ilstd_core.data.batch import Batch, Prediction
from ilstd_core.data.features import NO_INDICES, Floats, Indices
from ilstd_core.encoders.base import Coder, Piece
from ilstd_core.inference.off_policy import OffPolicy
from ilstd_core.kernels.arrays import only_lanes, vectors_of
from ilstd_core.kernels.candidates import Candidates
from ilstd_core.kernels.encoding import Encoded
from ilstd_core.kernels.run import run
from ilstd_core.kernels.state import Stop, Transitions
from ilstd_core.learning import allocation, lanes, maintenance
from ilstd_core.learning.parameters import params_of
from ilstd_core.pausing import pause
from ilstd_core.settings import Settings
from ilstd_core.solving import stacking

NO_PREDICTIONS = np.empty((0, 0))
# The last fields of `Transitions` whose rewards are learnt, and values reported, as they are.
_UNLIMITED = np.empty((0, 0)), np.empty((0, 0, 0, 0))


class Model:
    """Runs the step over rows with numbered lanes, and does between its calls what it cannot."""

    def __init__(self, settings: Settings, coder: Coder) -> None:
        self.settings, self.params, self.coder = settings, params_of(settings), coder
        self.state = allocation.new_state(settings)
        self.stack: stacking.Stack | None = None
        self.off_policy = OffPolicy(settings) if settings.actions else None
        self.maintenance_seconds: deque[float] = deque(maxlen=1024)
        maintenance.schedule(self.state, settings)

    @property
    def steps(self) -> int:
        """How many transitions have been learnt."""
        return self.age + int(self.state.counters["forgotten"][0])

    @property
    def age(self) -> int:
        """How many of those are in the equations: all, unless the features have been renewed."""
        return int(self.state.counters["steps"][0])

    @property
    def seen(self) -> int:
        """How many features have been seen."""
        return int(self.state.counters["seen"][0])

    @property
    def candidates(self) -> Candidates:
        """Those that the step scores."""
        return self.stack.candidates if self.stack else stacking.NO_CANDIDATES

    def add_lanes(self, total: int) -> None:
        """Have `total` lanes."""
        self.state = allocation.with_lanes(self.state, self.params, total)
        self.coder.add_lanes(total)
        if self.stack:
            self.stack.fit(self.state)
        if self.off_policy:
            self.off_policy.add_lanes(total)

    def keep_lanes(self, kept: NDArray[np.bool_]) -> None:
        """Forget the lanes that are not `kept`. The others are numbered again, in order."""
        self.state = self.state._replace(traces=lanes.repacked(only_lanes(self.state.traces, kept)))
        for part in (self.coder, self.stack, self.off_policy):
            if part:
                part.keep_lanes(kept)

    def feed(
        self, batch: Batch, numbers: Indices, prediction: Prediction, values: Floats
    ) -> list[Piece]:
        """Encode and learn with the encoder as it is. Returns the pieces, for NEXT.

        `numbers` has each row's lane, or a single one that stands for every row.
        """
        start, pieces = 0, []
        for piece in self.coder.pieces(batch, numbers) if len(batch) else ():
            rows = slice(start, start := start + len(piece.batch))
            self.state.counters["clipped"] += piece.clipped
            before = values[rows] if values.size else NO_PREDICTIONS
            if self.off_policy:
                self._learn_pairs(self.off_policy, piece, of_rows(numbers, rows), before)
            else:
                self._learn_encoded(piece, of_rows(numbers, rows), before)
            if prediction is Prediction.NEXT:
                pieces.append(piece)
            if start < len(batch):
                pause()
        return pieces

    def advance(
        self, rows: Transitions, lane: int, first: int, last: int, predictions: Floats
    ) -> None:
        """Learn encoded rows, as `kernels.run` takes them."""
        t = first
        while t < last:
            if t > first:
                pause()
            given = self.params, self.state, self.candidates, rows
            t, stop, cells = run(*given, lane, t, last, predictions[t - first :], False)
            self.attend(rows, lane, t, stop, cells)

    def attend(self, rows: Transitions, lane: int, t: int, stop: int, cells: int) -> None:
        """Do what the step stopped for, before row `t`."""
        if stop == Stop.NEEDS_ROOM:
            lane += int(rows.lanes[t]) if rows.lanes.size else 0
            self.state = allocation.grown(
                self.state, self.settings, self.params, rows, t, lane, cells
            )
            if self.stack:
                self.stack.fit(self.state)
        elif stop != Stop.DONE:
            self.maintain(unstable=stop == Stop.UNSTABLE)

    def maintain(self, *, unstable: bool) -> None:
        """Refine or forget as far as that is due, or answer the guard's alarm."""
        began = time.perf_counter()
        if self.settings.method.refines:
            self.stack = stacking.in_use(self.state, self.settings, self.stack)
        self.state = maintenance.run_due_maintenance(
            self.state, self.settings, self.stack, unstable=unstable
        )
        self.maintenance_seconds.append(time.perf_counter() - began)

    def solve_influence(self) -> None:
        """With actions, find afresh how each transition bears on the evaluated policy's value."""
        if self.off_policy:
            layout = self.stack.layout if self.stack else None
            self.off_policy.solve(self.state, layout, dense=self.stack is not None)

    def _learn_pairs(
        self, kept: OffPolicy, piece: Piece, numbers: Indices, predictions: Floats
    ) -> None:
        """Learn rows over the features of states and actions, stopping wherever y is due."""
        start, count = 0, len(piece.batch)
        while start < count:
            rows = slice(start, start := min(start + kept.due_at - self.steps, count))
            part, own = piece.part(rows.start, start), of_rows(numbers, rows)
            transitions = transitions_of(part.batch, np.broadcast_to(own, len(part.batch)))
            batch = kept.prepare(self.params, self.state, self.coder, part, transitions)
            self._learn_encoded(Piece(batch), own, predictions[rows])
            if self.steps == kept.due_at:
                self.solve_influence()

    def _learn_encoded(self, piece: Piece, numbers: Indices, predictions: Floats) -> None:
        each, lane = (numbers, 0) if numbers.size > 1 else (NO_INDICES, int(numbers[0]))
        rows = transitions_of(piece.batch, each, piece.encoded)
        self.advance(rows, lane, 0, len(piece.batch), predictions)


def transitions_of(batch: Batch, lanes: Indices, encoded: Encoded | None = None) -> Transitions:
    """A batch over features, with the learner's numbers for its `lanes`, and as its `Piece` has."""
    rewards, flags, lanes, discounts, ratios = map(
        np.ascontiguousarray, (batch.rewards, batch.flags, lanes, batch.discounts, batch.ratios)
    )
    phi, next_phi = vectors_of(batch.phi), vectors_of(batch.next_phi)
    limited = (encoded.rewards, encoded.limits) if encoded else _UNLIMITED
    return Transitions(phi, rewards, next_phi, flags, lanes, discounts, ratios, *limited)


def of_rows(numbers: Indices, rows: slice) -> Indices:
    """The lanes' numbers for some rows. A single number stands for every row."""
    return numbers[rows] if numbers.size > 1 else numbers
