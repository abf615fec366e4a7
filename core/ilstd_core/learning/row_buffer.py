"""One transition at a time, with the bits of a batch but without the making of one.

The row is written into arrays that last. So the kernels that encode it, learn it and evaluate its
next state have their arguments prepared once, and run as one call that no interrupt can divide.
"""

import functools
import struct
from collections.abc import Callable
from operator import call
from typing import Any

import numpy as np

from ilstd_core.data.batch import TERMINATED, TRUNCATED, Batch
from ilstd_core.data.features import Floats, Rows
from ilstd_core.forecasts import PARTS
from ilstd_core.kernels.arrays import read_only_rows, vectors_of
from ilstd_core.kernels.index import evaluate
from ilstd_core.kernels.jit import prepared
from ilstd_core.kernels.limiting import limit
from ilstd_core.kernels.run import run
from ilstd_core.kernels.state import State, Transitions
from ilstd_core.learning.frames import UNLIMITED
from ilstd_core.learning.model import Model
from ilstd_core.learning.refitting import Refitter

# A longer vector goes as a batch, whose fixed cost it would outweigh anyway.
_MOST_ACTIVE = 2048
_ONES = np.ones(2 * _MOST_ACTIVE).tobytes()
# The lane, the discount, the ratio and the flags; the three offsets of φ and φ′; the first reward.
_HEAD = struct.Struct("qddB7x3qd")


class RowBuffer:
    """`put` a row and `learn` it. If that is not done by then, `finish` it before all else."""

    def __init__(self, model: Model, refitter: Refitter | None, *, brief: bool) -> None:
        """It lasts until the model's encoder next takes a batch. `brief` is as in `kernels.run`."""
        self._model, self._refitter, self._brief = model, refitter, brief
        self._kept = refitter.kept if refitter else None
        settings, width = model.settings, model.coder.schema.width
        self._gamma, self._signals = settings.gamma, settings.signals
        self._head = bytearray(_HEAD.size + 8 * (settings.signals - 1))
        head = np.frombuffer(self._head, np.uint8)
        self._lane, self._offsets = head[:8].view(np.int64), head[32:56].view(np.int64)
        self._discount, self._ratio = head[8:24].view(float).reshape(2, 1)
        self._flags, self._rewards = head[24:25], head[56:].view(float)[None]
        self._most = min(width, _MOST_ACTIVE) if settings.width else width
        self._inputs = Rows(
            self._offsets, np.zeros(2 * self._most, np.uint32), np.ones(2 * self._most)
        )
        self._index_bytes, self._value_bytes = (each.data.cast("B") for each in self._inputs[1:])
        self._report = np.zeros((1, PARTS * settings.signals))
        self.value, self.next_value = self._report[:, : settings.signals], self._rewards.copy()
        """V(φ) from before the row was learnt, and V(φ′) from after, each of shape (1, signals)."""
        self._clipped, limited = np.zeros(2, np.bool_), UNLIMITED
        self._cells = None if settings.width else self._inputs.values.reshape(2, width)
        if self._cells is None:
            encoder, both = model.coder.as_call(read_only_rows(self._inputs), self._clipped)
            phi, next_phi = (both._replace(offsets=both.offsets[at : at + 2]) for at in (0, 1))
        else:
            given = self._cells, self._rewards, self._discount, self._lane, self._flags
            encoder, phi, next_phi, encoded = model.coder.row_call(*given)
            limited = encoded.rewards, encoded.limits
        scalars = self._flags, head[:4].view(np.uint32), self._discount, self._ratio
        self._row = Transitions(
            vectors_of(phi), self._rewards, vectors_of(next_phi), *scalars, *limited
        )
        self._encode = (prepared(*encoder),) if encoder else ()
        self._calls: tuple[Callable[[], Any], ...] = ()
        self._asking: tuple[Callable[[], Any], ...] = ()
        self._prepared_for: tuple[State | None, object] = None, None
        self._outcome: list[Any] = []
        self._counts = 0, 0, 0

    def put(self, row: tuple[Any, ...], lane: int) -> bool:
        """Write a checked row, as `ilstd.single_rows` has it. False if it cannot be."""
        state, more, then, then_more, terminated, truncated, reward, _, discount, ratio, _ = row
        middle = end = 0
        if self._cells is not None:
            if more and more is not self._model.coder.schema:  # Its labels may differ.
                return False
            self._value_bytes[:] = state + then
        else:
            middle, end = len(state), len(state) + len(then)
            if not middle <= 4 * self._most >= end - middle:
                return False
            self._index_bytes[:end] = state + then
            if more or then_more:
                more = (more or _ONES[: 2 * middle]) + (then_more or _ONES[: 2 * (end - middle)])
            self._value_bytes[: 2 * end] = more or _ONES[: 2 * end]
        flags = (TERMINATED if terminated else 0) | (TRUNCATED if truncated else 0)
        discount = self._gamma if discount is None else discount
        first = reward if self._signals == 1 else 0.0
        _HEAD.pack_into(
            self._head, 0, lane, discount, ratio, flags, 0, middle >> 2, end >> 2, first
        )
        if self._signals > 1:
            self._rewards[0] = reward
        return not self._refitter or self._refitter.is_quiet(self._model)

    def put_row(self, batch: Batch, t: int, lane: int) -> bool:
        """Like `put` for a row of a batch, whose columns are the session's."""
        sides: list[Any] = []
        for offsets, indices, values in (batch.phi, batch.next_phi):
            entries = slice(offsets[t], offsets[t + 1])
            parts = (indices, values) if self._cells is None else (values, indices[:0])
            sides += parts[0][entries].tobytes(), parts[1][entries].tobytes()
        flags = batch.flags[t] & TERMINATED, batch.flags[t] & TRUNCATED
        reward = batch.rewards[t] if self._signals > 1 else batch.rewards[t, 0]
        discount = batch.discounts[t] if batch.discounts.size else None
        ratio = batch.ratios[t] if batch.ratios.size else 1.0
        return self.put((*sides, *flags, reward, 0, discount, ratio, 0), lane)

    def learn(self) -> bool:
        """Learn the row that was `put`, and say whether all is done."""
        model = self._model
        if (
            model.state is not self._prepared_for[0]
            or model.candidates is not self._prepared_for[1]
        ):
            self._prepare()
        if self._encode:
            self._before_encoding()
        outcome: list[Any] = []
        self._outcome = outcome
        outcome += map(call, self._calls)
        if outcome[len(self._encode)] != (1, 0, 0):
            return False
        if self._encode:
            self._after_encoding()
            self._keep()
        self._outcome = []
        return True

    def finish(self) -> None:
        """Do whatever `learn` has left undone, if it returned False or was interrupted."""
        if not self._outcome:
            return
        if self._encode:
            self._after_encoding()
        (learnt, stop, cells), self._outcome = self._outcome[len(self._encode)], []
        self._model.attend(self._row, 0, learnt, stop, cells)
        self._model.advance(self._row, 0, learnt, 1, self._report)
        self._prepare()
        for each in self._calls[len(self._encode) + 1 :]:
            each()
        self._keep()

    def forecast(self) -> Floats:
        """A new row of `ilstd_core.forecasts`, with the last step's V(φ′) and surprise."""
        row = self._report.copy()
        row[:, : self.next_value.size] = self.next_value
        return row

    def answer(self) -> Any:
        """V(φ′) as a user gets it: a float, or an array of one for each signal."""
        return self.next_value.item() if self._signals == 1 else self.next_value[0].copy()

    def value_of(self, indices: bytes, values: bytes) -> Any:
        """The `answer` for a checked `Sparse`, or None if it is too long. Nothing is learnt."""
        if (end := len(indices)) > 4 * self._most:
            return None
        self._index_bytes[:end], self._value_bytes[: 2 * end] = indices, values or _ONES[: 2 * end]
        _HEAD.pack_into(self._head, 0, 0, 0.0, 0.0, 0, 0, 0, end >> 2, 0.0)
        if self._model.state is not self._prepared_for[0]:
            self._prepare()
        for each in self._asking:
            each()
        return self.answer()

    def _prepare(self) -> None:
        model, row = self._model, self._row
        given = model.params, model.state, model.candidates, row, 0, 0, 1, self._report, self._brief
        weights = model.state.seen.table, model.state.weights.theta
        ask = prepared(evaluate, *weights, row.next_phi, 0, self.next_value)
        self._calls = *self._encode, prepared(run, *given), ask
        self._asking = *self._encode, ask
        if row.limits.size:
            self._calls += (
                prepared(limit, model.state.signals, row.limits[0, 1:], self.next_value),
            )
        self._prepared_for = model.state, model.candidates

    def _before_encoding(self) -> None:
        """Work out the counts that the row will leave, so that setting them twice does no harm."""
        missing, kept, flags = self._model.coder.missing, 0, int(self._flags[0])
        self._clipped[:] = False
        if (cells := self._cells) is not None:
            if flags & TERMINATED:
                cells[1] = np.nan
            missing += int(np.count_nonzero(np.isnan(cells if flags == TRUNCATED else cells[0])))
            if self._kept:
                kept = self._kept.write(cells, self._rewards, self._lane[0], self._columns)
        self._counts = int(self._model.state.counters["clipped"][0]), missing, kept

    def _after_encoding(self) -> None:
        (clipped, self._model.coder.missing, _), count = self._counts, self._outcome[0]
        if self._cells is None:
            count = self._clipped[0] or (self._clipped[1] and not self._flags[0] & TERMINATED)
        if count:
            self._model.state.counters["clipped"] = clipped + 1

    def _keep(self) -> None:
        if self._kept:
            self._kept.commit(self._counts[2], self.value)

    @functools.cached_property
    def _columns(self) -> dict[str, Any]:
        return {"flags": self._flags, "discounts": self._discount, "ratios": self._ratio}
