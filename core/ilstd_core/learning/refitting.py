"""What a learner keeps when its encoder is refitted and its first rows are learnt again."""

import numpy as np
from numpy.typing import NDArray

from ilstd_core.kernels.state import State
from ilstd_core.learning import lanes

# These describe the predictions that were really made. The second pass has seen the rows before.
_COUNTERS = ["discontinuities", "clipped", "scored", "refinements", "recoveries"]
_SIGNALS = ["td_square", "start_value", "scored", "error_square", "returns", "return_square"]


def carried_over(before: State, relearnt: State, is_open: NDArray[np.bool_]) -> State:
    """`relearnt`, with only the lanes that are open, and the scores of `before`."""
    relearnt.counters[_COUNTERS] = before.counters[_COUNTERS]
    relearnt.signals[_SIGNALS] = before.signals[_SIGNALS]
    traces = lanes.only(relearnt.traces, is_open)
    traces = traces._replace(cohorts=before.traces.cohorts, waiting=before.traces.waiting)
    folds = relearnt.folds._replace(history=before.folds.history, ranges=before.folds.ranges)
    return relearnt._replace(traces=traces, folds=folds, timings=before.timings)
