"""Fitting an encoder to a session's rows, and learning those rows again with its new features.

A session keeps its first rows, and refits as their number grows. Then it drops them, and watches
its errors. If those change, it keeps rows again, for a *trial*: new features are fitted to three
quarters of them, and must predict the rest better than the session did. If they do, the session
becomes the one that would have begun with those rows. All this follows step counts and data alone.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ilstd_core.data.batch import Batch, Prediction
from ilstd_core.data.features import NO_FLOATS, Floats
from ilstd_core.data.returns import look_ahead
from ilstd_core.encoders.base import Coder, Piece
from ilstd_core.kernels.arrays import checked_copy
from ilstd_core.learning.allocation import held_bytes
from ilstd_core.learning.kept_rows import KeptRows
from ilstd_core.learning.model import Model
from ilstd_core.learning.renewal import MEASURES, Verdict, Watch
from ilstd_core.pausing import borrowing
from ilstd_core.solving.stacking import Stack

# The errors are looked at after every so many steps. Fewer notice a change sooner, and cost time.
_LOOK_EVERY = 256
# A trial is judged at these numbers of rows, and at the last. From the second on it can be lost,
# which saves most of its cost, and misses features that only pay with more rows.
_TRIAL_ROWS = (1024, 4096)
# A routine trial comes this many steps after the last, for changes that the errors do not show.
_ROUTINE = 2**19
# A refit takes about this many times the learner's memory while it lasts.
_REFIT_COPIES = 6
# Up to so many rows, outliers are counted afresh: a range of a few rows makes many of sound ones.
_YOUNG = 64
# These describe the predictions that were really made. The second pass has seen the rows before.
_COUNTERS = ["discontinuities", "clipped", "scored", "refinements", "recoveries"]
_COUNTERS += ["episodes", "starts"]
_SIGNALS = ["td_square", "start_value", "scored", "error_square", "returns", "return_square"]
_HISTORY = ["periods", "period_horizons"]


class Refitter:
    """Decides when a model keeps its rows, and when it changes to new features."""

    def __init__(self, model: Model) -> None:
        self._renews = model.settings.method.stacks and not model.settings.actions
        self.kept: KeptRows | None = KeptRows(model.settings)
        self._watch, self._routine_at = Watch(), _ROUTINE

    @property
    def memory(self) -> int:
        """The bytes held."""
        return self.kept.memory if self.kept else 0

    def growth(self, model: Model, batch: Batch) -> int:
        """The most bytes that keeping `batch` adds."""
        kept = self.kept or (KeptRows(model.settings) if self._renews else None)
        return kept.growth(batch, model.coder.last_refit) if kept else 0

    def is_quiet(self, model: Model) -> bool:
        """Whether the next row can be learnt without `before_rows` and `after_rows`."""
        return not self._look(model) and (not self.kept or self.kept.has_room)

    def before_rows(self, model: Model) -> tuple[int | None, KeptRows | None]:
        """Begin a trial if one is due. Returns how many rows may come, and where to keep them."""
        if self._look(model):
            self.kept = KeptRows(model.settings, model.state.traces.lanes["running"] != 0)
        until_look = _LOOK_EVERY - model.steps % _LOOK_EVERY if self._renews else None
        kept = self.kept
        return min(kept.until_doubled, until_look or 2**62) if kept else until_look, kept

    def after_rows(self, model: Model, recent: int) -> list[Piece]:
        """Change the features if that is due. If so, return the `recent` last rows in them."""
        if not (kept := self.kept) or kept.count != kept.until_doubled:
            return []
        is_last, pieces = kept.count >= model.coder.last_refit, []
        with borrowing(_REFIT_COPIES * (held_bytes(model.state) + kept.memory)):
            before = self._winner(model, kept) if _is_on_trial(model, kept) else model
            if before and (coder := model.coder.refitted(kept.batch(model.coder.schema))):
                pieces = _relearn(model, before, coder, kept, recent)
        if is_last and self.kept:
            (self._watch.note if before else self._watch.tolerate)(model.state)
            self.kept, self._routine_at = None, model.steps + _ROUTINE
            if before and self._watch.has_woken(model.state):  # Few of its rows were of any use.
                self._watch, self._routine_at = Watch(), model.steps
        return pieces

    def capture(self) -> dict[str, Any]:
        """A copy for a checkpoint."""
        own = {"band": self._watch.band.copy(), "routine_at": np.array([self._routine_at])}
        return own | (self.kept.capture() if self.kept else {})

    def restore(self, stored: Mapping[str, Any], model: Model) -> None:
        """Reverse `capture`. Raises ValueError or KeyError if it cannot be right."""
        if "band" in stored:
            self._watch.band = checked_copy("band", stored["band"], (None, MEASURES), 0, 1e300)
            at = checked_copy("routine_at", stored["routine_at"], (1,), 0, 2**62, np.int64)
            self._routine_at = int(at[0])
        count = len(stored.get("flags", ()))
        if self.kept and ("is_open" in stored or not model.steps):
            self.kept.restore(stored, model.coder.schema, model.state.traces.lanes.size)
        else:
            self.kept = None
        is_on_trial = self.kept and _is_on_trial(model, self.kept)
        is_sound = count <= model.age and count < model.coder.last_refit
        if not is_sound or len(self._watch.band) not in ((2,) if is_on_trial else (0, 2)):
            raise ValueError("the kept rows cannot be right")

    def _look(self, model: Model) -> bool:
        """Whether a trial is to begin. Looking twice at one step does no harm."""
        if not self._renews or (steps := model.steps) % _LOOK_EVERY:
            return False
        watch, state, kept = self._watch, model.state, self.kept
        if kept:
            if 2 * kept.count > model.coder.last_refit and not _is_on_trial(model, kept):
                watch.note(state)
            return False
        if not watch.band.size:
            watch.note(state)
        if not watch.band.size:
            return False
        return (steps >= self._routine_at or watch.has_changed(state)) and not watch.is_idle(state)

    def _winner(self, model: Model, kept: KeptRows) -> Model | None:
        """A model with new features, if it has beaten this one. A trial ends once it is moot."""
        watch, is_last = self._watch, kept.count >= model.coder.last_refit
        if not (is_last or kept.count in _TRIAL_ROWS):
            return None
        rows, has_changed = kept.batch(model.coder.schema), watch.has_changed(model.state, by=1)
        is_routine = model.steps - kept.count >= self._routine_at
        if not (has_changed or is_routine) or watch.is_idle(model.state):
            self.kept = None
        # With ratios, the returns that follow are not those that are predicted.
        if not (self.kept and (has_changed or is_last)) or (rows.ratios != 1).any():
            return None
        taught = len(rows) * 3 // 4
        rival, values = _rival(model, kept, taught)
        test, old, new = rows.part(taught, len(rows)), kept.values[taught:], values[taught:]
        horizons = float((1 - test.discounts * ~test.terminated).sum())
        returns = _returns(test, (old + new) / 2)
        verdict = watch.verdict(returns, old, new, horizons, not is_routine)
        if verdict is Verdict.WON:
            self._watch = Watch()
            return rival
        if is_routine and is_last:
            watch.narrow(model.state)
        elif verdict is Verdict.LOST and kept.count == _TRIAL_ROWS[-1] and not is_routine:
            watch.tolerate(model.state)
            self.kept = None
        return None


def _rival(model: Model, kept: KeptRows, taught: int) -> tuple[Model, Floats]:
    """A model of the kept rows with features from the `taught` first, and its predictions."""
    rows = kept.batch(model.coder.schema)
    coder = model.coder.refitted(rows.part(0, taught))
    assert coder is not None
    rival, values = _beside(model, coder, kept), np.empty(rows.rewards.shape)
    rival.stack = Stack(model.settings, coder.layout())
    rival.stack.fit(rival.state)
    rival.feed(rows, rows.lanes, Prediction.BEFORE_EACH, values)
    rival.keep_lanes(kept.is_open)
    return rival, values


def _is_on_trial(model: Model, kept: KeptRows) -> bool:
    return model.age > kept.count


def _returns(rows: Batch, values: Floats) -> Floats:
    """Each row's return. Where that is cut short, the last value stands in for the rest."""
    discounts = rows.discounts * ~rows.terminated
    returns, left, last = look_ahead(rows.rewards, discounts, rows.flags != 0, rows.lanes)
    return np.asarray(returns + left[:, None] * values[last])


def _beside(model: Model, coder: Coder, kept: KeptRows) -> Model:
    """An empty model for the kept rows. Episodes that began before them give it no starts."""
    aside = Model(model.settings, coder)
    aside.add_lanes(kept.is_open.size)
    lanes = aside.state.traces.lanes
    lanes["running"], lanes["next_norm"] = kept.was_running, 1e100  # So any φ follows on.
    return aside


def _relearn(model: Model, before: Model, coder: Coder, kept: KeptRows, recent: int) -> list[Piece]:
    """Have `model` change to `coder`, with the scores that `before` has of the kept rows.

    The rows are learnt aside, so that the model can be read until the moment it changes over.
    """
    aside, rows = _beside(model, coder, kept), kept.batch(coder.schema)
    if model.settings.method.stacks and (layout := coder.layout()):
        # Only the error bars need solves on the way. Features that were a table had no stack.
        stack = before.stack
        aside.stack = stack.for_relearning(layout) if stack else Stack(model.settings, layout)
        aside.stack.fit(aside.state)
        aside.params = model.params._replace(updates=0, guarded=False)
    if aside.off_policy:  # Only the later rows count towards the effective share.
        aside.off_policy.plan(1 + len(rows) // 2)
    earlier, later = rows.part(0, len(rows) - recent), rows.part(len(rows) - recent, len(rows))
    aside.feed(earlier, earlier.lanes, Prediction.NONE, NO_FLOATS)
    pieces = aside.feed(later, later.lanes, Prediction.NEXT, NO_FLOATS)
    aside.keep_lanes(kept.is_open)
    _carry_over(before, aside)
    counters = aside.state.counters
    clipped = counters["clipped"][0]
    counters[_COUNTERS] = model.state.counters[_COUNTERS]
    if model.steps <= _YOUNG:
        counters["clipped"] = clipped
    counters["forgotten"] = model.steps - len(rows)
    if model.settings.method.refines:
        counters["refine_at"] = len(rows)
        aside.maintain(unstable=False)
    aside.solve_influence()
    state = aside.state._replace(timings=model.state.timings)
    model.off_policy = aside.off_policy
    model.coder, model.state, model.stack = coder, state, aside.stack
    return pieces


def _carry_over(model: Model, aside: Model) -> None:
    """Give `aside` the scores of `model`."""
    before, relearnt = model.state, aside.state
    relearnt.signals[_SIGNALS] = before.signals[_SIGNALS]
    traces = relearnt.traces._replace(cohorts=before.traces.cohorts, waiting=before.traces.waiting)
    names = "history", "ranges", "residuals"
    tallies = relearnt.tallies._replace(**{name: getattr(before.tallies, name) for name in names})
    tallies.progress[_HISTORY] = before.tallies.progress[_HISTORY]
    aside.state = relearnt._replace(traces=traces, tallies=tallies)
    if model.stack and aside.stack:
        aside.stack.resume(model.stack)
