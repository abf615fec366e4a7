"""Single steps and queries that skip the making of a batch, and give the bits that it would.

A shortcut holds the learner's arrays as they were when it was made. It is good until anything else
changes the learner.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import typeof, types

from ilstd_core.data.features import Rows
from ilstd_core.kernels import single
from ilstd_core.kernels.arrays import read_only, read_only_rows
from ilstd_core.kernels.index import evaluate
from ilstd_core.kernels.prepared import Prepared
from ilstd_core.kernels.state import COUNTERS, Stop, Transitions
from ilstd_core.learning import dense_rows
from ilstd_core.learning.learner import Learner
from ilstd_core.settings import Settings

_NO_PREDICTIONS = np.empty((0, 0))


def exist_for(settings: Settings) -> bool:
    """Whether a session's states are vectors, each with one value."""
    return bool(settings.width) and settings.signals == 1 and not settings.actions


class _Desk:
    """Rows of inputs, and the calls that encode them all and evaluate the last."""

    def __init__(self, learner: Learner, rows: int) -> None:
        self.record = record = np.zeros(1, single.DESK)
        self._calls: list[Prepared] = []
        inputs = Rows(record["offsets"][0, : rows + 1], record["indices"][0], record["values"][0])
        clipped = record["clipped"][0].view(np.bool_)
        call, features = learner.coder.as_call(read_only_rows(inputs), clipped)
        if call:
            self.prepare("encode", *call)
        offsets, indices, values = read_only_rows(features)
        self.rows = [Rows(offsets[at : at + 2], indices, values) for at in range(rows)]
        weights = learner.state.seen.table, learner.state.weights.theta
        self.prepare("evaluate", evaluate, *weights, *self.rows[-1], self.column("value")[:, None])

    def column(self, name: str) -> Any:
        """One number of the record, as a contiguous array."""
        kind, offset = single.DESK.fields[name][:2]  # type: ignore[index]
        return np.frombuffer(self.record, kind, 1, offset)

    def prepare(self, name: str, function: Any, *arguments: Any) -> None:
        self._calls.append(call := Prepared(function, *arguments))
        self.record[name] = call.address


class Values:
    """A shortcut for V of one state."""

    def __init__(self, learner: Learner) -> None:
        learner.value_function().check()
        self._desk = _Desk(learner, 1)
        self.of: Callable[[bytes, bytes], float | None]
        """Takes the bytes of a checked `Sparse`. See `kernels.single.value`."""
        self.of = functools.partial(_entry_to_value(), self._desk.record)


class Steps:
    """A shortcut for transitions on the lanes that a writer has used already."""

    def __init__(self, learner: Learner, writer: str) -> None:
        self._learner, self._began = learner, learner.steps
        self._desk = desk = _Desk(learner, 2)
        reward, flags, *rest = (
            read_only(desk.column(name))
            for name in ("reward", "flags", "lane", "discount", "ratio")
        )
        batch = Transitions(desk.rows[0], reward[:, None], desk.rows[1], flags, 0, *rest)
        desk.prepare("learn", *learner.kernel_call(), batch, 0, _NO_PREDICTIONS)
        self.lanes = learner.lanes.of(writer)
        """The learner's number for each lane."""
        self.take: Callable[..., float | None]
        """Takes a lane's number and a checked row. See `kernels.single.step`."""
        self.take = functools.partial(
            _entry_to_step(), desk.record, learner.state.counters, learner.settings.gamma
        )

    @staticmethod
    def suit(learner: Learner) -> bool:
        """Whether nothing but the kernel has to see the learner's next rows."""
        return learner.steps >= dense_rows.FIRST_ROWS and not learner.state.counters["diverged"][0]

    def close(self) -> None:
        """Do what the last step left undone. This must come before any other use of the learner."""
        record = self._desk.record
        record["learn"] = 0
        if self._learner.steps > self._began:
            self._learner.after_kernel(Stop(record["stop"][0]))


# These skip numba's look-up of the arguments' types, which would take longer than all the rest.
@functools.cache
def _entry_to_value() -> Any:
    return single.value.compile((_array(single.DESK), *[typeof(b"")] * 2))  # type: ignore[attr-defined]


@functools.cache
def _entry_to_step() -> Any:
    whole, real, truth = types.int64, types.float64, types.boolean
    row = *[typeof(b"")] * 4, truth, truth, real, whole, types.Optional(real), real, whole
    signature = _array(single.DESK), _array(COUNTERS), real, whole, *row
    return single.step.compile(signature)  # type: ignore[attr-defined]


def _array(kind: np.dtype[Any]) -> Any:
    return typeof(np.zeros(1, kind))
