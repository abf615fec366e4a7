"""One transition at a time, with the bits of a batch but without the making of one.

The row is written into a batch that lasts. So the kernels that encode it, learn it and evaluate its
next state have their arguments prepared once, and run as one call that no interrupt can divide.
"""

import struct
from collections.abc import Callable
from functools import partial
from operator import call
from typing import Any

import numpy as np

from ilstd_core.data.batch import TERMINATED, TRUNCATED, Batch
from ilstd_core.data.features import Floats, Rows
from ilstd_core.data.observations import Observations
from ilstd_core.forecasts import PARTS
from ilstd_core.kernels.index import evaluate
from ilstd_core.kernels.jit import prepared
from ilstd_core.kernels.limiting import limit
from ilstd_core.kernels.run import run
from ilstd_core.learning.model import Model, transitions_of
from ilstd_core.learning.refitting import Refitter

# A longer vector goes as a batch, whose fixed cost it would outweigh anyway.
_MOST_ACTIVE = 2048
_ONES = np.ones(2 * _MOST_ACTIVE).tobytes()
# The three offsets of φ and φ′, the lane, the flags, the discount, the ratio and the first reward.
_HEAD, _OFFSETS = struct.Struct("3qqB7xddd"), struct.Struct("3q")
_LEARNT = 1, 0, 0  # What `run` returns if it has learnt the row, and nothing is due.


class RowBuffer:
    """`put` a row and `learn` it. If that is not done by then, `finish` it before all else."""

    def __init__(self, model: Model, refitter: Refitter | None, *, brief: bool) -> None:
        """It lasts until the model's encoder next takes a batch. `brief` is as in `kernels.run`."""
        self._model, self._refitter, self._brief = model, refitter, brief
        self._kept = refitter.kept if refitter else None
        settings, width = model.settings, model.coder.schema.width
        self._gamma, self._signals = settings.gamma, settings.signals
        self._most = min(width, _MOST_ACTIVE) if settings.width else width
        self._head = bytearray(_HEAD.size + 8 * (settings.signals - 1))
        self._pack = partial(_HEAD.pack_into, self._head, 0)
        words = np.frombuffer(self._head, np.int64)
        offsets, self._lane, flags = words[:3], words[3:4], words[4:].view(np.uint8)[:1]
        discount, ratio, rewards = np.split(words[5:].view(np.float64), [1, 2])
        indices, values = np.zeros(2 * self._most, np.uint32), np.ones(2 * self._most)
        self._index_bytes, self._value_bytes = indices.data.cast("B"), values.data.cast("B")
        self._cells = None if settings.width else values.reshape(2, 1, width)
        if self._cells is None:
            phi, next_phi = (Rows(offsets[at : at + 2], indices, values) for at in (0, 1))
        else:
            phi, next_phi = map(Observations.of, self._cells)
        columns = rewards[None], flags, self._lane.view(np.uint32)[:1], discount, ratio
        none = np.empty((1, 0))  # Of actions and policies.
        self._batch = Batch(phi, next_phi, *columns, none, none, none)
        encoding, piece = model.coder.encoding_call(self._batch, self._lane)
        self._encode = (prepared(*encoding),) if encoding else ()
        self._row = transitions_of(piece.batch, self._batch.lanes, piece.encoded)
        self._report = np.zeros((1, PARTS * settings.signals))
        self.value, self.next_value = self._report[:, : rewards.size], np.zeros((1, rewards.size))
        """V(φ) from before the row was learnt, and V(φ′) from after, each of shape (1, signals)."""
        self._results: list[Any] = []  # Those of the calls, until the row is finished.
        self._counts = 0, 0, 0  # The rows clipped, the cells missing and the rows kept before it.
        self._prepare()

    def put(self, row: tuple[Any, ...], lane: int) -> bool:
        """Write a checked row, as the client's `single_rows` has it. False if it cannot be."""
        state, more, then, then_more, terminated, truncated, reward, _, discount, ratio, _ = row
        middle = end = 0
        if self._cells is not None:
            if more and more is not self._model.coder.schema:  # Its labels may differ.
                return False
            self._value_bytes[:] = state + then
            if terminated:
                self._cells[1] = np.nan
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
        if self._signals > 1:
            self._batch.rewards[0], reward = reward, reward[0]
        self._pack(0, middle >> 2, end >> 2, lane, flags, discount, ratio, reward)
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
        if model.state is not self._state or model.candidates is not self._candidates:
            self._prepare()
        if self._encode:
            kept = self._kept.count if self._kept else 0
            self._counts = model.state.counters["clipped"][0], model.coder.missing, kept
        self._results.extend(map(call, self._calls))
        if self._results[len(self._encode)] != _LEARNT:
            return False
        if self._encode:
            self._count(self._results[0])
        self._results.clear()
        return True

    def finish(self) -> None:
        """Do whatever `learn` has left undone, if it returned False or was interrupted."""
        if not self._results:
            return
        results, self._results = self._results, []
        learnt, stop, cells = results[len(self._encode)]
        self._model.attend(self._row, 0, learnt, stop, cells)
        self._model.advance(self._row, 0, learnt, 1, self._report)
        self._prepare()
        for each in self._calls[len(self._encode) + 1 :]:
            each()
        if self._encode:
            self._count(results[0])

    def forecast(self) -> Floats:
        """A new row of `ilstd_core.forecasts`, with the last step's V(φ′) and surprise."""
        row = self._report.copy()
        row[:, : self._signals] = self.next_value
        return row

    def answer(self) -> Any:
        """V(φ′) as a user gets it: a float, or an array of one for each signal."""
        return self.next_value.item() if self._signals == 1 else self.next_value[0].copy()

    def value_of(self, indices: bytes, values: bytes) -> Any:
        """The `answer` for a checked `Sparse`, or None if it is too long. Nothing is learnt."""
        if (end := len(indices)) > 4 * self._most:
            return None
        self._index_bytes[:end], self._value_bytes[: 2 * end] = indices, values or _ONES[: 2 * end]
        _OFFSETS.pack_into(self._head, 0, 0, 0, end >> 2)
        if self._model.state is not self._state:
            self._prepare()
        for each in self._asking:
            each()
        return self.answer()

    def _prepare(self) -> None:
        model, state, row = self._model, self._model.state, self._row
        given = model.params, state, model.candidates, row, 0, 0, 1, self._report, self._brief
        weights = state.seen.table, state.weights.theta
        asking = [prepared(evaluate, *weights, row.next_phi, 0, self.next_value)]
        if row.limits.size:
            asking.append(prepared(limit, state.signals, row.limits[0, 1:], self.next_value))
        self._calls: list[Callable[[], Any]] = [*self._encode, prepared(run, *given), *asking]
        self._asking = [*self._encode, *asking]
        self._state, self._candidates = state, model.candidates

    def _count(self, was_clipped: int) -> None:
        """Count a row that has been encoded and learnt. Doing so twice does no harm."""
        (clipped, missing, kept), model = self._counts, self._model
        if was_clipped:
            model.state.counters["clipped"] = clipped + 1
        if (cells := self._cells) is not None:
            counted = cells if self._batch.flags[0] == TRUNCATED else cells[0]
            model.coder.missing = missing + int(np.count_nonzero(np.isnan(counted)))
        if self._kept:
            self._kept.put(kept, self._batch, self._lane, self.value)
