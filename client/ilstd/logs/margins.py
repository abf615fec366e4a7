"""The half-widths of the predictions' confidence intervals."""

import numpy as np
from numpy.typing import NDArray

from ilstd.logs.spool import Chunk, Role, Spool
from ilstd.logs.target import Learner
from ilstd_core.data.features import Floats, Offsets
from ilstd_core.data.observations import HISTORY_ROWS

# Larger spans spread the cost of a query, and take more memory.
_SPAN = 2048


def set_margins(spool: Spool, learner: Learner, start: int, stop: int, level: float) -> None:
    """Set the `margin` of those rows from what the learner knows now, before it learns them."""
    for first in range(start, stop, _SPAN):
        before = min(first, HISTORY_ROWS) if learner.has_history else 0
        rows = spool.read(first - before, min(first + _SPAN, stop))
        rows["margin"] = np.where(rows["role"] == Role.TERMINAL, 0, np.nan)[:, None]
        for run in runs(rows) if learner.has_history else [np.flatnonzero(_valued(rows))]:
            if (asked := run[run >= before]).size:
                earlier = rows["state"][run[run < before]]
                rows["margin"][asked] = _margins(learner, rows[asked], earlier, level)
        spool.write(first, rows[before:])


def runs(rows: Chunk) -> list[Offsets]:
    """The places of each unbroken run of one lane's states."""
    order = np.flatnonzero(_valued(rows))
    order = order[np.argsort(rows["lane"][order], kind="stable")]
    lanes, ends = rows["lane"][order], (rows["role"] != Role.STEP) | rows["terminates"]
    breaks = np.flatnonzero((lanes[1:] != lanes[:-1]) | ends[order[:-1]]) + 1
    return np.split(order, breaks)


def _valued(rows: Chunk) -> NDArray[np.bool_]:
    return np.isin(rows["role"], (Role.STEP, Role.REST))


def _margins(learner: Learner, rows: Chunk, earlier: Floats, level: float) -> Floats:
    estimate = learner.answers.estimates(
        learner.states(rows["state"]),
        level,
        history=learner.states(earlier) if learner.has_history else None,
        policy=learner.policy(rows),
    )
    return np.reshape(estimate.high - estimate.value, (len(rows), -1))
