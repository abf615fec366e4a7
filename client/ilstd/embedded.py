"""A learner in the caller's process, kept whole through interrupts, threads and forks."""

import threading
import time
import warnings
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ilstd import threads
from ilstd.interface.pending import FULL, Pending, size_of
from ilstd.interface.single_rows import Row
from ilstd_core.data.batch import Batch, Prediction, concatenate
from ilstd_core.data.features import NO_FLOATS, Floats, Sparse
from ilstd_core.errors import Diverged, Error
from ilstd_core.learning import memory_bound
from ilstd_core.learning.learner import Learner
from ilstd_core.limits import Limits

Result = TypeVar("Result")

WRITER = "evaluator"
# A long batch is learnt in parts of about this many seconds, and an interrupt stops it between two.
# Shorter parts would stop it sooner, and each costs some 0.1 ms.
_PART_SECONDS = 0.05
_FIRST_PART, _PART_GROWTH = 64, 8
# An interrupt is passed on after this many seconds even if the work goes on, as a compilation does.
_STOP_WITHIN = 2.0
# After a question about one state, up to this many rows are learnt as they come. Each costs about
# 1 µs more than if it were held back, and learning those that were costs some 200 µs.
_PROMPT_ROWS = 128
_FORK_WARNING = (
    "this Evaluator was made before a fork, so the parent process will never see what this copy "
    "learns: use a served session, or take copy.copy(evaluator) if you want a copy"
)


class EmbeddedLearner:
    """Lets one caller at a time reach a learner, which has by then learnt all that was added.

    The main thread never changes the learner in several steps, between which a signal handler could
    raise. A helper thread does that while it waits, or it makes the row buffer's one call.
    """

    def __init__(self, learner: Learner, limits: Limits | None) -> None:
        """`limits`, if given, are checked against the learner's size before each batch."""
        self.learner, self._limits = learner, limits
        self.pending = Pending(learner.settings)
        self.capacity = 0
        """The size of `pending` from which a caller must call `make_room` before it adds."""
        self._turn = threading.RLock()  # A signal handler may ask while its thread is adding.
        self._working = threading.Lock()
        self._settled = True  # False while an interrupted caller's work may be under way.
        self._part = _FIRST_PART
        self._inherited = self._torn = False
        self._last_warning = ""
        self.prompt_rows = 0
        """How many more rows of `add` to offer to `step`, since a question is likely to follow."""
        _instances.add(self)

    def step(self, row: Row, level: float = 0.0, *, asks: bool = True) -> Any:
        """Learn a row through the buffer, and return V(φ′), or its forecast as the learner has it.

        None if the row was not learnt.
        """
        learner, (terminated, truncated, _, label) = self.learner, row[4:8]
        with self._turn:
            if not self._settled or self.pending.fields or self._limits or self._inherited:
                return None
            buffer, lane = learner.row_buffer(), learner.lanes.number(WRITER, label)
            if buffer is None or lane is None or not buffer.put(row, lane):
                return None
            self._settled = False
            if buffer.learn() and not self._needs_a_look(truncated):
                self._settled = True
            else:
                self.change(Learner.check if asks else lambda _: None)
            if level:
                return learner.forecast_row(buffer, level, terminated=bool(terminated))
            if terminated:
                buffer.next_value[:] = 0.0
            return buffer.answer()

    def value(self, state: Sparse) -> Any:
        """V of a checked state through the learner's buffer, or None if that cannot tell."""
        with self._turn:
            if not self._settled or self.pending.fields:
                self.change(lambda _: None)
            self.prompt_rows = _PROMPT_ROWS
            if (buffer := self.learner.row_buffer()) is None:
                return None
            self.learner.check()
            return buffer.value_of(state.index_bytes, state.value_bytes)

    def _needs_a_look(self, truncated: bool) -> bool:
        """Whether a step may have left something to warn of, or no values."""
        learner = self.learner
        is_news = learner.has_diverged or (not self._last_warning and learner.discontinuities)
        return bool(is_news or (truncated and learner.settings.gamma == 1))

    def make_room(self) -> bool:
        """Learn what is held back, and say whether more may be."""
        self._check_process()
        if self._limits:
            return False  # The call that brings a row must be the one to refuse it.
        self.read(lambda _: None)
        # Little is held back at first, so that a wrong use of lanes is soon warned of.
        self.capacity = min(2 * self.capacity + 1, FULL)
        return True

    def learn(self, batch: Batch, prediction: Prediction) -> Floats:
        """Learn a batch or, if it is small and nothing could refuse it, hold a copy back."""
        self._check_process()
        if len(batch) > 1:
            self.prompt_rows = 0
        size, schema = size_of(batch), self.learner.coder.schema
        can_wait = not prediction and 8 * size < FULL and schema.after(batch) is schema
        if can_wait and (self.pending.size < self.capacity or self.make_room()):
            self.pending.put(concatenate([batch], self.learner.settings), size)
            return NO_FLOATS
        return self.change(lambda _: self._learn_in_parts(batch, prediction))

    def read(self, ask: Callable[[Learner], Result]) -> Result:
        """Call a function that changes nothing, and so may be interrupted."""
        with self._turn:
            if self._settled and not self.pending.fields:
                return ask(self.learner)
            return self.change(ask)

    def change(self, work: Callable[[Learner], Result]) -> Result:
        """Call a function that is either not begun or run to its end."""
        with self._turn:
            self._settled = False
            try:
                result = threads.shielded(partial(self._work, work))
            except BaseException as error:
                if not isinstance(error, Error):
                    self._note_length(error)
                raise
            self._settled = True
        if (mistake := self.learner.likely_mistake()) and mistake != self._last_warning:
            self._last_warning = mistake
            warnings.warn(mistake, stacklevel=4)
        return result

    def _work(self, work: Callable[[Learner], Result]) -> Result:
        with self._working:
            if self._torn:
                raise Error(
                    "this Evaluator was in use by another thread during a fork, so the child's "
                    "copy cannot be trusted: send workers a pickled copy, or use a served session"
                )
            threads.stop_if_abandoned()
            self.learner.finish_row()
            for batch in self.pending.take():
                self.learner.learn(batch, WRITER)
            threads.stop_if_abandoned()
            return work(self.learner)

    def _learn_in_parts(self, batch: Batch, prediction: Prediction) -> Floats:
        learner, rows = self.learner, len(batch)
        if self._limits:
            memory_bound.admit(learner, batch, WRITER, self._limits)
        if rows <= _FIRST_PART or prediction is Prediction.NEXT:  # Those values need all the rows.
            return learner.learn(batch, WRITER, prediction)
        values, start, divergence = [], 0, None
        while start < rows:
            threads.stop_if_abandoned()
            part, began = batch.part(start, min(start + self._part, rows)), time.perf_counter()
            try:
                values.append(learner.learn(part, WRITER, prediction))
            except Diverged as error:  # The rest is learnt all the same.
                divergence = error
            start += len(part)
            fitting = len(part) * _PART_SECONDS / (time.perf_counter() - began + 1e-9)
            self._part = int(min(fitting + 1, max(self._part, _PART_GROWTH * len(part))))
        if divergence:
            raise divergence
        return np.concatenate(values)

    def _note_length(self, error: BaseException) -> None:
        job = threads.Job(partial(self._work, lambda learner: learner.stats().steps))
        if job.start().wait(_STOP_WITHIN):
            error.add_note(f"The Evaluator holds the first {job.result():,} transitions added.")
        else:
            job.abandoned = True
            error.add_note("The Evaluator holds a prefix of its stream: see stats().steps.")

    def _check_process(self) -> None:
        if self._inherited:
            warnings.warn(_FORK_WARNING, RuntimeWarning, stacklevel=5)
            self._inherited = False

    def _inherit(self) -> None:
        self._torn = self._torn or self._working.locked() or not self._turn.acquire(blocking=False)
        self._turn, self._working = threading.RLock(), threading.Lock()
        self._inherited, self._settled, self.capacity = True, False, 0


def _after_fork() -> None:
    for each in _instances:
        each._inherit()


_instances: weakref.WeakSet[EmbeddedLearner] = weakref.WeakSet()
threads.register_at_fork(after_in_child=_after_fork)
