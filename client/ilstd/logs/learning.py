"""The forward pass that predicts each row's value, then learns from the row."""

from itertools import pairwise

import numpy as np

from ilstd.interface import Answers, Feeds
from ilstd.logs.spool import Advance, Chunk, Role, Spool

# A saved Evaluator may be in mid-episode on its owner's lanes, which count from 0.
_FIRST_LANE = 2**29
# Few enough rows that a slow learner still shows progress, and heeds an interrupt.
_BATCH_ROWS = 2048


def learn(spool: Spool, answers: Answers, feed: Feeds, advance: Advance) -> None:
    """Set each row's `value`, from an estimate that has learnt the steps out of earlier rows."""
    for chunk in spool.edit(lambda _: None):
        for start in range(0, len(chunk), _BATCH_ROWS):
            rows = chunk[start : start + _BATCH_ROWS]
            _learn_rows(rows, answers, feed)
            advance(len(rows))


def _learn_rows(rows: Chunk, answers: Answers, feed: Feeds) -> None:
    rows["value"] = np.where(rows["role"] == Role.TERMINAL, 0, np.nan)
    valued = np.flatnonzero(np.isin(rows["role"], (Role.STEP, Role.REST)))
    roles = rows["role"][valued]
    # A row with no step is queried in its turn, so its value does not depend on the batches.
    changes = np.flatnonzero(np.diff(roles, prepend=-1, append=-1))
    for start, stop in pairwise(changes):
        run = rows[valued[start:stop]]
        if roles[start] == Role.REST:
            values = answers.values(run["state"])
        else:
            values = feed.replay(
                run["state"],
                run["reward"],
                run["next_state"],
                terminated=run["terminates"],
                truncated=run["truncates"],
                lane=run["lane"] + _FIRST_LANE,
                ratio=run["rho"],
            )
        rows["value"][valued[start:stop]] = values
