"""The server's quick way in: a few rows for each of many sessions, learnt on its event loop."""

from collections.abc import Callable
from functools import partial

from ilstd_core.data.batch import TERMINATED, Batch, Prediction
from ilstd_core.data.features import NO_FLOATS, NO_INDICES, Floats
from ilstd_core.kernels.index import evaluate
from ilstd_core.kernels.run import run
from ilstd_core.learning.learner import Learner
from ilstd_core.learning.model import NO_PREDICTIONS, transitions_of
from ilstd_core.learning.row_buffer import RowBuffer

# From this many rows, encoding them together is quicker than one at a time.
_MANY_ROWS = 16
# Past this many lanes times signals, copying their arrays takes over a few milliseconds.
_MANY_LANES = 2**14


class Frame:
    """A checked batch of many sessions' rows, converted once. Each takes its own by `attempt`."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.transitions = batch, transitions_of(batch, NO_INDICES)
        self.lanes: list[int] = batch.lanes.tolist()
        """Each row's label, or nothing if they are all 0."""
        self.flags: list[int] = batch.flags.tolist()


def attempt(
    learner: Learner,
    frame: Frame,
    first: int,
    last: int,
    writer: str,
    prediction: Prediction = Prediction.NONE,
) -> Floats | Callable[[], Floats]:
    """Like `Learner.learn` for some rows of a frame, as far as that is brief.

    If a long solve, a refit or growth is due, this returns a function that does the rest.
    Until that has been called, the learner may be read but not changed.
    """
    level = frame.batch.level
    values = learner.blank_values(last - first, prediction, level) if prediction else NO_PREDICTIONS
    begin = _attempt_plain if learner.is_plain else _attempt_encoded
    t, unfinished = begin(learner, frame, range(first, last), writer, prediction, values)
    if t == last and not (unfinished or prediction):
        return NO_FLOATS

    def rest() -> Floats:
        if unfinished:
            unfinished()
        if t < last:
            found = learner.learn(frame.batch.part(t, last), writer, prediction)
            values[t - first :] = found if prediction else 0.0
        if not prediction:
            return NO_FLOATS
        learner.check()
        if prediction is Prediction.NEXT and learner.is_plain:
            weights, next_phi = learner.state.weights.theta, frame.transitions.next_phi
            evaluate(learner.state.seen.table, weights, next_phi, first, values)
        if prediction is Prediction.NEXT:
            flags = enumerate(frame.flags[first:last])
            learner.complete_next(values, level, [at for at, f in flags if f & TERMINATED])
        return values

    return rest if unfinished or t < last else rest()


def _attempt_plain(
    learner: Learner, frame: Frame, span: range, writer: str, wanted: Prediction, values: Floats
) -> tuple[int, Callable[[], None] | None]:
    """Returns the first row that is left for `learn`, and what must be done before that."""
    rows, t, last = frame.transitions, span.start, span.stop
    while t < last and not frame.batch.names:
        if (lane := _lane_at_once(learner, frame, t, writer)) is None:
            break
        end = t + 1 if frame.lanes else last
        before = values[t - span.start :] if wanted else NO_PREDICTIONS
        given = learner.params, learner.state, learner.candidates
        t, stop, cells = run(*given, rows, lane, t, end, before, True)
        if stop and (learner.stack or not learner.is_small):
            return t, partial(learner.attend, rows, lane, t, stop, cells)
        if stop:
            learner.attend(rows, lane, t, stop, cells)
        elif t < end:
            break
    return t, None


def _attempt_encoded(
    learner: Learner, frame: Frame, span: range, writer: str, wanted: Prediction, values: Floats
) -> tuple[int, Callable[[], None] | None]:
    """The same, a row at a time. Next values of several rows need all of their features."""
    batch, most = frame.batch, 1 if wanted is Prediction.NEXT else _MANY_ROWS
    fits = len(span) <= most and learner.coder.schema.fits(batch)
    fits &= not (batch.level and wanted is Prediction.BEFORE_EACH)

    def finish(buffer: RowBuffer, at: int) -> None:
        buffer.finish()
        if wanted:
            found = buffer.next_value if wanted is Prediction.NEXT else buffer.value
            values[at] = (buffer.forecast() if batch.level else found)[0]

    for at, t in enumerate(span):
        if not fits or (lane := _lane_at_once(learner, frame, t, writer)) is None:
            return t, None
        if not ((buffer := learner.row_buffer(brief=True)) and buffer.put_row(batch, t, lane)):
            return t, None
        if not buffer.learn():
            return t + 1, partial(finish, buffer, at)
        finish(buffer, at)
    return span.stop, None


def _lane_at_once(learner: Learner, frame: Frame, t: int, writer: str) -> int | None:
    """The number of a row's lane, unless it is new and adding it might take long."""
    label = frame.lanes[t] if frame.lanes else 0
    if (lane := learner.lanes.number(writer, label)) is not None:
        return lane
    if learner.is_small and not learner.coder.schema.started:
        learner.coder.take(frame.batch)
    elif not learner.steps or learner.lanes.count * learner.settings.signals > _MANY_LANES:
        return None
    lane = learner.lanes.add(writer, label)
    learner.fit_lanes()
    return lane
