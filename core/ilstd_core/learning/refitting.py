"""Learning a session's first rows again, after its encoder has been fitted to them."""

from ilstd_core.data.batch import Prediction
from ilstd_core.data.features import NO_FLOATS, Rows
from ilstd_core.encoders.base import Coder
from ilstd_core.learning.first_rows import FirstRows
from ilstd_core.learning.model import Model

# These describe the predictions that were really made. The second pass has seen the rows before.
_COUNTERS = ["discontinuities", "clipped", "scored", "refinements", "recoveries"]
_SIGNALS = ["td_square", "start_value", "scored", "error_square", "returns", "return_square"]


def relearn(model: Model, coder: Coder, kept: FirstRows, recent: int) -> list[Rows]:
    """Have `model` change to `coder`. Returns the encoded φ′ of the `recent` last rows.

    The rows are learnt aside, so that the model can be read until the moment it changes over.
    """
    aside, rows = Model(model.settings, coder), kept.batch(coder.schema)
    if model.stack:  # Nothing is predicted, so only the error bars need solves on the way.
        aside.stack = model.stack.for_relearning(coder.layout())
        aside.params = model.params._replace(updates=0, guarded=False)
    aside.add_lanes(kept.is_open.size)
    if aside.off_policy:  # Only the later rows count towards the effective share.
        aside.off_policy.due_at = 1 + len(rows) // 2
    earlier, later = rows.part(0, len(rows) - recent), rows.part(len(rows) - recent, len(rows))
    aside.feed(earlier, earlier.lanes, Prediction.NONE, NO_FLOATS)
    next_phis = aside.feed(later, later.lanes, Prediction.NEXT, NO_FLOATS)
    aside.keep_lanes(kept.is_open)
    _carry_over(model, aside)
    if model.settings.method.refines:
        aside.state.counters["refine_at"] = model.steps
        aside.maintain(unstable=False)
    aside.solve_influence()
    model.off_policy = aside.off_policy
    model.coder, model.state, model.stack = coder, aside.state, aside.stack
    return next_phis


def _carry_over(model: Model, aside: Model) -> None:
    """Give `aside` the scores of `model`."""
    before, relearnt = model.state, aside.state
    relearnt.counters[_COUNTERS] = before.counters[_COUNTERS]
    relearnt.signals[_SIGNALS] = before.signals[_SIGNALS]
    traces = relearnt.traces._replace(cohorts=before.traces.cohorts, waiting=before.traces.waiting)
    folds = relearnt.folds._replace(history=before.folds.history, ranges=before.folds.ranges)
    aside.state = relearnt._replace(traces=traces, folds=folds, timings=before.timings)
    if model.stack and aside.stack:
        aside.stack.resume(model.stack)
