"""The backward pass that joins each row to the next of its episode, making transitions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ilstd.logs.options import Ending, Layout
from ilstd.logs.spool import Chunk, Role, Spool
from ilstd_core.errors import InvalidInput


@dataclass
class Census:
    """What the log's rows came to."""

    steps: int = 0
    terminated: int = 0
    """Episodes, as is `truncated`."""
    truncated: int = 0
    assumed: int = 0
    """Episodes whose ending neither a flag nor the step limit gave."""
    skipped: int = 0
    """Steps lost to empty cells."""
    unshared: int = 0
    """Those of them that had some signals, but not all."""
    gaps: int = 0
    """Steps lost to gaps in time."""
    unfinished: int = 0
    """Steps that cut an episode short, with no row for the state that they reached."""
    off_policy: int = 0
    """Steps with a ratio other than 1, or with actions."""
    longest: int = 0
    """The most steps in an episode of assumed ending."""
    as_long: int = 0
    """How many such episodes have that many."""
    unrewarded_starts: int = 0
    """Episodes of several rows whose first has no reward."""


class Rules(NamedTuple):
    """What makes a transition of two rows."""

    layout: Layout
    gamma: float
    max_gap: float
    takes_missing: bool
    """Whether the learner takes an observation with empty cells."""


def make_steps(spool: Spool, rules: Rules) -> Census:
    """Set each row's `role` and, where that is STEP, its transition.

    A step `waits` if rows of other streams come before the row that it reaches.
    """
    census, waiting = Census(), None
    for chunk in spool.chunks("Pairing rows", edit=True, backwards=True):
        # Rows of later chunks wait here until the row before them in their episode turns up.
        rows = chunk if waiting is None else np.concatenate([chunk, waiting])
        following = _following(rows)
        _join(rows, following[: len(chunk)], rules, census)
        claimed = np.zeros(len(rows), np.bool_)
        claimed[following[following >= 0]] = True
        chunk[:], waiting = rows[: len(chunk)], rows[~claimed & (rows["age"] > 0)]
    return census


def _following(rows: Chunk) -> NDArray[np.int64]:
    """For each row, where the next of its episode is, or −1."""
    order = np.argsort(rows["lane"], kind="stable")
    earlier, later = order[:-1], order[1:]
    joined = (rows["lane"][earlier] == rows["lane"][later]) & (rows["age"][later] > 0)
    following = np.full(len(rows), -1)
    following[earlier[joined]] = later[joined]
    return following


def _join(rows: Chunk, following: NDArray[np.int64], rules: Rules, census: Census) -> None:
    """Complete the first rows, one for each of `following`. The others are complete already."""
    own, last, layout = rows[: len(following)], following < 0, rules.layout
    rewarded = ~np.isnan(own["signal"]).all(axis=1)
    seen = ~np.isnan(own["state"]).any(axis=1) | rules.takes_missing
    if layout.action:
        seen &= ~np.isnan(own["policy"]).any(axis=1)
    # Whether an episode's last row is a step, and not just the state that the last step reached.
    last_step = last & rewarded & (not layout.arriving)
    terminal_end = np.zeros_like(last)
    terminal_end[last] = _terminates(own[last], last_step[last], layout, census)
    own["role"] = np.select([terminal_end & ~last_step, seen], [Role.TERMINAL, Role.REST], Role.GAP)

    next_role, signal = rows["role"][following], rows["signal"][following]
    if layout.predict:
        own["reward"] = (1 - rules.gamma) * signal
    else:
        own["reward"] = signal if layout.arriving else own["signal"]
    own["rho"] = rows["ratio"][following] if layout.reward_on_arrival else own["ratio"]
    own["terminates"] = np.where(last, terminal_end & last_step, next_role == Role.TERMINAL)
    own["next_state"] = np.where(own["terminates"][:, None], 0, rows["state"][following])
    lands = own["terminates"] | (~last & (next_role != Role.GAP))
    gap = ~last & ~own["terminates"] & (rows["elapsed"][following] > rules.max_gap)
    possible, empty = lands & seen & ~gap & ~np.isnan(own["rho"]), np.isnan(own["reward"])
    if layout.action:
        possible &= _join_choices(own, rows[following], layout)
    steps = possible & ~empty.any(axis=1)
    own["role"][steps] = Role.STEP
    own["truncates"] = steps & ~own["terminates"] & (rows["role"][following] != Role.STEP)
    own["waits"] = steps & ~last & (rows["place"][following] > own["place"] + 1)

    census.steps += _count(steps)
    census.skipped += _count(~steps & ~gap & (~last | own["terminates"]))
    census.unshared += _count(possible & ~steps & ~empty.all(axis=1))
    census.gaps += _count(gap)
    census.unfinished += _count(last_step & ~terminal_end)
    census.off_policy += _count(steps & ((own["rho"] != 1) | bool(layout.action)))
    census.unrewarded_starts += _count((own["age"] == 0) & ~last & ~rewarded)


def _join_choices(own: Chunk, following: Chunk, layout: Layout) -> NDArray[np.bool_]:
    """Set each step's action and next policy, and say which have an action."""
    own["taken"] = (following if layout.reward_on_arrival else own)["action"]
    own["next_policy"] = np.where(own["terminates"][:, None], 0, following["policy"])
    if layout.probability:  # It was read in the ratio's place.
        chosen = own["taken"] == np.arange(own["policy"].shape[1])
        own["rho"] = (chosen * own["policy"]).sum(axis=1) / own["rho"]
    return np.asarray(~np.isnan(own["taken"]).any(axis=1))


def _terminates(
    ends: Chunk, are_steps: NDArray[np.bool_], layout: Layout, census: Census
) -> NDArray[np.bool_]:
    """Which of these last rows end their episode for good."""
    lengths, limit = ends["age"] + are_steps, layout.step_limit or np.inf
    if (lengths > limit).any():
        raise InvalidInput(f"an episode has {lengths.max():,} steps, over --step-limit {limit}")
    assumed = ~ends["terminated"] & ~ends["truncated"] & (lengths < limit)
    by_default = assumed & (layout.unflagged_end is Ending.TERMINATED)
    terminates: NDArray[np.bool_] = (ends["terminated"] & (lengths < limit)) | by_default

    census.terminated += _count(terminates)
    census.truncated += _count(~terminates)
    census.assumed += _count(assumed)
    if (longest := int(lengths[assumed].max(initial=0))) > census.longest:
        census.longest, census.as_long = longest, 0
    census.as_long += _count(lengths[assumed] == census.longest)
    return terminates


def _count(mask: NDArray[np.bool_]) -> int:
    return int(np.count_nonzero(mask))
