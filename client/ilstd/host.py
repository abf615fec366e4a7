"""A learner in the caller's process, kept whole through interrupts, threads and forks."""

import os
import threading
import time
import warnings
import weakref
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from ilstd import threads
from ilstd.pending import FULL, Pending, size_of
from ilstd.single_rows import LANE_FIELD, Row
from ilstd_core.data.batch import Batch, Prediction, concatenate
from ilstd_core.data.features import NO_FLOATS, Floats, Sparse
from ilstd_core.errors import Diverged, Error
from ilstd_core.learning import room, shortcuts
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
# Shortcuts are taken once a caller has asked about this many single states. They are compiled on
# first use, which a program that asks once or twice should not wait for.
_ASKED_FOR_SHORTCUTS = 64
# Such a caller has up to this many rows learnt as they come after each question. Each costs about
# 1 µs more than if it were held back, and learning those that were costs some 200 µs.
_PROMPT_ROWS = 128
_FORK_WARNING = (
    "this Evaluator was made before a fork, so the parent process will never see what this copy "
    "learns: use a served session, or take copy.copy(evaluator) if you want a copy"
)


class Host:
    """Lets one caller at a time reach a learner, which has by then learnt all that was added.

    The main thread never changes the learner in several steps, between which a signal handler could
    raise. It has a helper thread do that, and waits, or it takes a shortcut that is one call.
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
        self._asked, self._has_shortcuts = 0, shortcuts.exist_for(learner.settings)
        self._steps: shortcuts.Steps | None = None
        self._values: shortcuts.Values | None = None
        self.prompt_rows = 0
        """How many more rows of `add` to offer to `step`, since a question is likely to follow."""
        _hosts.add(self)

    def step(self, row: Row) -> float | None:
        """Learn a row by the shortcut, and return V(φ′), or NaN if `read` must tell that.

        None means that the row was not learnt.
        """
        with self._turn:
            steps = self._steps
            if not (steps and self._settled) or self.pending.fields:
                return None
            if (lane := steps.lanes.get(row[LANE_FIELD])) is None:
                return None
            self._settled = False
            value = steps.take(lane, *row)
            if value == value:
                self._settled = True
            else:
                self.change(lambda _: None)
            return value

    def value(self, state: Sparse) -> float | None:
        """V of a checked state by the shortcut, or None if there is none."""
        with self._turn:
            values = self._values
            if not (values and self._settled) or self.pending.fields:
                if not self.note_question():
                    return None
                values = self.read(self._open_values)
            self.prompt_rows = _PROMPT_ROWS
            return values.of(state.index_bytes, state.value_bytes)

    def note_question(self) -> bool:
        """Count a question about one state, and say whether shortcuts are worth making."""
        self._asked += 1
        if worth := self._has_shortcuts and self._asked > _ASKED_FOR_SHORTCUTS:
            self.prompt_rows = _PROMPT_ROWS
        return worth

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
            steps, self._steps, self._values = self._steps, None, None
            if steps:
                steps.close()
            for batch in self.pending.take():
                self.learner.learn(batch, WRITER)
            threads.stop_if_abandoned()
            result = work(self.learner)
            checks_rows = self._limits or self._inherited
            if self.prompt_rows > 0 and not checks_rows and shortcuts.Steps.suit(self.learner):
                self._steps = shortcuts.Steps(self.learner, WRITER)
            return result

    def _open_values(self, learner: Learner) -> shortcuts.Values:
        self._values = shortcuts.Values(learner)
        return self._values

    def _learn_in_parts(self, batch: Batch, prediction: Prediction) -> Floats:
        learner, rows = self.learner, len(batch)
        if self._limits:
            room.admit(learner, batch, WRITER, self._limits)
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
        counted = threads.Latch()
        job = threads.Job(partial(self._work, lambda learner: learner.stats().steps), counted.set)
        threads.start(job)
        if counted.wait(_STOP_WITHIN):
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
    for host in _hosts:
        host._inherit()


_hosts: weakref.WeakSet[Host] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
