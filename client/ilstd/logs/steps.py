"""The backward pass that joins each row to the next of its episode, making transitions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ilstd.logs.options import Layout
from ilstd.logs.spool import Chunk, Role, Spool
from ilstd_core.data.features import Floats

# Within these shares of the usual step, a step has its discount, and takes its next reading whole.
# The first allows for rounding, and the second for a logger's jitter.
_SAME_STEP, _JITTER = 1e-3, 0.25


@dataclass
class Census:
    """What the log's rows came to."""

    steps: int = 0
    terminated: int = 0
    """Episodes, as is `truncated`."""
    truncated: int = 0
    lanes: int = 1
    """The most episodes that were open at once."""
    skipped: int = 0
    """Steps lost to empty cells."""
    unshared: int = 0
    """Those of them that had some signals, but not all."""
    gaps: int = 0
    """Steps lost to gaps in time, or to missing rows."""
    unfinished: int = 0
    """Steps that cut an episode short, with no row for the state that they reached."""
    off_policy: int = 0
    """Steps with a ratio other than 1, or with actions."""
    unrewarded_starts: int = 0
    """Episodes of several rows whose first has no reward."""


class Rules(NamedTuple):
    """What makes a transition of two rows."""

    layout: Layout
    gamma: float
    max_gap: float
    usual_step: float
    """The time over which the discount is γ, if it goes by time. Otherwise NaN."""
    takes_missing: bool
    """Whether the learner takes an observation with empty cells."""


def make_steps(spool: Spool, rules: Rules) -> Census:
    """Set each row's `role` and, where that is STEP, its transition.

    A step `waits` if rows of other streams come before the row that it reaches.
    """
    census, waiting = Census(lanes=_lend_lanes(spool)), None
    for chunk in spool.chunks("Pairing rows", edit=True, backwards=True):
        # Rows of later chunks wait here until the row before them in their episode turns up.
        rows = chunk if waiting is None else np.concatenate([chunk, waiting])
        following = _following(rows)
        _join(rows, following[: len(chunk)], rules, census)
        claimed = np.zeros(len(rows), np.bool_)
        claimed[following[following >= 0]] = True
        chunk[:], waiting = rows[: len(chunk)], rows[~claimed & (rows["age"] > 0)]
    return census


def _lend_lanes(spool: Spool) -> int:
    """Give each episode a lane in the place of its number, and say how many were needed."""
    lent: dict[int, int] = {}
    free: list[int] = []
    for chunk in spool.chunks("Finding lanes", edit=True):
        firsts = np.flatnonzero(np.diff(chunk["lane"], prepend=-2))
        lasts, lanes = np.append(firsts[1:], len(chunk)) - 1, []
        for episode, ends in zip(
            chunk["lane"][firsts].tolist(), chunk["last"][lasts].tolist(), strict=True
        ):
            if episode >= 0 and episode not in lent:
                lent[episode] = free.pop() if free else len(lent)
            lanes.append(lent.get(episode, -1))
            free += [lent.pop(episode)] if ends else []
        chunk["lane"] = np.repeat(lanes, lasts - firsts + 1)
    return len(free)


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
    seen &= ~own["dropped"]
    if layout.action:
        seen &= ~np.isnan(own["policy"]).any(axis=1)
    # Whether an episode's last row is a step, and not just the state that the last step reached.
    last_step, terminal_end = own["last"] & rewarded & (not layout.arriving), own["terminated"]
    own["role"] = np.select([terminal_end & ~last_step, seen], [Role.TERMINAL, Role.REST], Role.GAP)

    next_role, signal = rows["role"][following], rows["signal"][following]
    span = np.maximum(rows["elapsed"][following], 0) / rules.usual_step
    span[last | ~(np.abs(span - 1) > _SAME_STEP)] = 1
    own["discount"] = np.where(span == 1, rules.gamma, rules.gamma**span)
    if layout.predict:
        own["reward"] = (1 - own["discount"][:, None]) * _held(own, signal, span, rules.gamma)
    else:
        own["reward"] = signal if layout.arriving else own["signal"]
    own["rho"] = rows["ratio"][following] if layout.reward_on_arrival else own["ratio"]
    own["terminates"] = np.where(last, terminal_end & last_step, next_role == Role.TERMINAL)
    own["next_state"] = np.where(own["terminates"][:, None], 0, rows["state"][following])
    lands = own["terminates"] | (~last & (next_role != Role.GAP))
    gap = ~last & ~own["terminates"] & (rows["gap"] | (rows["elapsed"] > rules.max_gap))[following]
    possible, empty = lands & seen & ~gap & ~np.isnan(own["rho"]), np.isnan(own["reward"])
    if layout.action:
        possible &= _join_choices(own, rows[following], layout)
    steps = possible & ~empty.any(axis=1)
    own["role"][steps] = Role.STEP
    own["truncates"] = steps & ~own["terminates"] & (rows["role"][following] != Role.STEP)
    own["waits"] = steps & ~last & (rows["place"][following] > own["place"] + 1)

    census.terminated += _count(terminal_end)
    census.truncated += _count(own["last"] & ~terminal_end)
    census.steps += _count(steps)
    census.skipped += _count(~steps & ~gap & (~last | own["terminates"]))
    census.unshared += _count(possible & ~steps & ~empty.all(axis=1))
    census.gaps += _count(gap)
    census.unfinished += _count(last_step & ~terminal_end)
    census.off_policy += _count(steps & ((own["rho"] != 1) | bool(layout.action)))
    census.unrewarded_starts += _count((own["age"] == 0) & ~last & ~rewarded)


def _held(own: Chunk, following: Floats, span: Floats, gamma: float) -> Floats:
    """The mean reading over steps that last `span` usual ones.

    A value looks ahead from one usual step after its row. So with d = γ^span, the next reading
    has the weight w = (1 − γ) d/γ, and the row's own, which holds until then, has 1 − d − w. Over
    many steps, each reading then counts for as long as it held.
    """
    odd = np.flatnonzero((np.abs(span - 1) > _JITTER) & (span > 0))
    with np.errstate(divide="ignore"):
        share = (1 - gamma) * gamma ** (span[odd] - 1) / (1 - own["discount"][odd])
    if gamma < 0.5:  # A short step would weigh its own reading far below 0.
        share = np.minimum(share, 1)
    change, mean = np.nan_to_num(own["signal"][odd] - following[odd]), following.copy()
    mean[odd] += (1 - share[:, None]) * change
    return mean


def _join_choices(own: Chunk, following: Chunk, layout: Layout) -> NDArray[np.bool_]:
    """Set each step's action and next policy, and say which have an action."""
    own["taken"] = (following if layout.reward_on_arrival else own)["action"]
    own["next_policy"] = np.where(own["terminates"][:, None], 0, following["policy"])
    if layout.probability:  # It was read in the ratio's place.
        chosen = own["taken"] == np.arange(own["policy"].shape[1])
        own["rho"] = (chosen * own["policy"]).sum(axis=1) / own["rho"]
    return np.asarray(~np.isnan(own["taken"]).any(axis=1))


def _count(mask: NDArray[np.bool_]) -> int:
    return int(np.count_nonzero(mask))
