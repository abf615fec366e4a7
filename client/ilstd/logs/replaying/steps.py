"""The pass that joins each row to the next of its episode, and spools the transitions."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ilstd.logs.columns.survey import Profile
from ilstd.logs.options import Progress
from ilstd.logs.reading.database import block_rows
from ilstd.logs.replaying.loading import Log
from ilstd.logs.replaying.spool import FORECAST, Chunk, Role, Spool
from ilstd.logs.replaying.timeline import GAP_STEPS
from ilstd.logs.wording import listing, some
from ilstd_core.data.features import Floats

Fields: TypeAlias = dict[str, NDArray[Any]]

# Within these shares of the usual step, a step has its discount, and takes its next reading whole.
# The first allows for rounding, and the second for a logger's jitter.
_SAME_STEP, _JITTER = 1e-3, 0.25
_OF_PLAN = {"row": "n + 1", "place": "turn", "episode": "rowid - age", "last": "last OR dropped"}
_OF_PLAN |= {name: name for name in ("age", "time", "ahead", "elapsed", "gap", "dropped")}
_OF_PLAN |= {"terminal": "terminated"}
_STORED: tuple[str, ...] = ("row", "place", "time", "episode", "age", "last", "role", "state")
_STORED += ("signal", "policy", "action", "reward", "ratio", "discount")
_STORED += ("terminated", "truncated", "waits")
# For what `_join` counts: the noun, and the note.
_NOTES = {
    "unrewarded": (
        "episode",
        "{} began with an empty reward. If a row's reward is for the step into it, pass "
        "--reward-on-arrival.",
    ),
    "unfinished": (
        "truncated episode",
        "skipped the last step of {}, as no row holds the state that it reached.",
    ),
    "unshared": (
        "step",
        "skipped {} in which only some of the predicted columns or rewards were empty. A replay of "
        "one column would learn from all of its own steps.",
    ),
    "off_policy": (
        "step",
        "returns through a ratio other than 1 ({}) are another policy's, and are not scored.",
    ),
}


def spool_steps(log: Log, progress: Progress, *, tiled: bool) -> tuple[Spool, Counter[str]]:
    """The spool, and how many steps and episodes of each kind it has. Tiles take no empty cell."""
    spool, census = Spool(log.table.rows, progress), Counter[str]()
    spool.fill(_paired(log, census, progress, tiled))
    if census["waits"]:
        _lend_lanes(spool)
    return spool, census


def notes(census: Counter[str], log: Log) -> Iterator[str]:
    """Which steps were lost."""
    for kind, (noun, note) in _NOTES.items():
        if census[kind]:
            yield note.format(some(census[kind], noun))
    if slow := [each.name for each in log.columns.slow]:
        yield f"{listing(slow)} is read less often than the rows come, so each reading was held."
    if log.options.long and not log.options.every and (slow or census["skipped"] > census["steps"]):
        yield (
            "many times lack a reading of the predicted sensor. If sensors report at different "
            "moments, pass --every DURATION to make one row of each period."
        )


def _paired(log: Log, census: Counter[str], progress: Progress, tiled: bool) -> Iterator[Chunk]:
    """The records of each block in turn. They are counted in `census`."""
    total, holders = log.table.rows, [_Holder(log, each) for each in log.columns.slow]
    for size, own in _blocks(log):
        for holder in holders:
            holder.fill(own, size)
        if log.columns.clock:
            for side in ("state", "reached")[: 1 + bool(log.reached)]:
                own[side] = np.column_stack([own[side], own["time"] + own["ahead"]])
        _set_outcomes(own, log)
        for kind, rows in _join(own, log, tiled).items():
            census[kind] += int(np.count_nonzero(rows[:size]))
        yield _records(own, size)
        progress("Pairing rows", size, total)


class _Holder:
    """Repeats a slow sensor's last reading in the empty cells that follow it in its episode."""

    def __init__(self, log: Log, column: Profile) -> None:
        states = [*log.columns.observed.values()]
        self._signal = log.columns.signals.index(column)
        self._states = [at for at, each in enumerate(states) if each is column]
        self._most = GAP_STEPS * log.table.rows / column.numbers
        self._last = np.nan, 0  # The reading before this block, and the rows since it.

    def fill(self, own: Fields, size: int) -> None:
        """Fill a block, of which the next begins at row `size`."""
        cells = np.append(self._last[0], own["signal"][:, self._signal])
        places = np.append(-1 - self._last[1], np.arange(len(cells) - 1))
        latest = np.maximum.accumulate(np.where(np.isnan(cells), 0, np.arange(len(cells))))[1:]
        since = places[1:] - places[latest]
        held = np.where(since <= np.minimum(own["age"], self._most), cells[latest], np.nan)
        self._last = cells[latest[size - 1]], since[size - 1]
        own["signal"][:, self._signal], own["state"][:, self._states] = held, held[:, None]


def _blocks(log: Log) -> Iterator[tuple[int, Fields]]:
    """So many rows in the order of `plan`, and the two after them, on which their steps depend."""
    columns, database, table = log.columns, log.table.database, "cells"
    ratio, policy = columns.ratio or columns.probability, [each.number for each in columns.policy]
    if isinstance(columns.actions, int) and len(policy) == 1:
        policy = [f"({policy[0]} = {action})::DOUBLE" for action in range(columns.actions)]
    roles = {"state": log.states, "signal": [each.number for each in columns.signals]}
    roles |= {"action": [each.number for each in columns.action], "policy": policy}
    roles |= {"ratio": [ratio.number if ratio else "1::DOUBLE"], "reached": log.reached}
    cells = [cell for role in roles.values() for cell in role]
    if database.count("plan", "n != rowid"):
        named = ", ".join(f"{cell} AS f{at}" for at, cell in enumerate(cells))
        database.run(f"""CREATE TABLE ordered AS SELECT {named} FROM cells
            POSITIONAL JOIN (SELECT rowid AS i FROM plan ORDER BY n) ORDER BY i""")
        table, cells = "ordered", [f"f{at}" for at in range(len(cells))]
    size, left = block_rows(len(cells)), log.table.rows
    plans = database.blocks([*_OF_PLAN.values()], "plan", size, overlap=2)
    for plan, block in zip(plans, database.blocks(cells, table, size, overlap=2), strict=True):
        parts = np.split(np.array(block, np.float64), np.cumsum([*map(len, roles.values())])[:-1])
        given = dict(zip(roles, map(np.transpose, parts), strict=True))
        yield min(size, left), given | dict(zip(_OF_PLAN, plan, strict=True))
        left -= size


def _set_outcomes(own: Fields, log: Log) -> None:
    """Set the reward, discount, ratio and action of the step out of each row."""
    options, span = log.options, np.ones(len(own["last"]))  # In usual steps.
    if log.timeline and options.horizon:
        span = np.maximum(_next(own["elapsed"]), 0) / log.timeline.usual_step
        span[own["last"] | ~(np.abs(span - 1) > _SAME_STEP)] = 1
    discount = np.power(log.gamma, span, out=np.full(len(span), log.gamma), where=span != 1)
    reward, ratio, action = own["signal"], own["ratio"][:, 0], own["action"]
    if options.predict:
        reward = (1 - discount[:, None]) * _held(own["signal"], span, discount, log.gamma)
    elif options.reward_on_arrival:
        reward, ratio, action = _next(reward), _next(ratio), _next(action)
    if options.probability:  # It was read in the ratio's place.
        ratio = ((action == np.arange(own["policy"].shape[1])) * own["policy"]).sum(axis=1) / ratio
    own.update(reward=reward, discount=discount, ratio=ratio, action=action)


def _join(own: Fields, log: Log, tiled: bool) -> Fields:
    """Set each row's role and its step's flags, and say which rows are of each kind."""
    options, timeline, last, terminal = log.options, log.timeline, own["last"], own["terminal"]
    rewarded = ~np.isnan(own["signal"]).all(axis=1)
    seen = ~own["dropped"] & _known(own["policy"]) & (_known(own["state"]) if tiled else True)
    # Whether an episode's last row is a step, and not just the state that the last step reached.
    last_step = last & ~own["dropped"] & rewarded & (not options.arriving)
    role = np.select([terminal & ~last_step, seen], [Role.TERMINAL, Role.REST], Role.GAP)
    terminated = np.where(last, terminal & last_step, _next(role) == Role.TERMINAL)
    max_gap = timeline.max_gap if timeline and options.time else math.inf
    gap = ~last & ~terminated & _next(own["gap"] | (own["elapsed"] > max_gap))
    told = ~np.isnan(own["reached"][:, : len(log.reached)])
    is_told = last_step & told.any(axis=1) & (told.all(axis=1) | (not tiled))
    lands = terminated | is_told | (~last & (_next(role) != Role.GAP))
    possible = lands & seen & ~gap & ~np.isnan(own["ratio"]) & _known(own["action"])
    steps = possible & _known(own["reward"])
    own["role"] = np.where(steps, Role.STEP, role).astype(np.uint8)
    own["terminated"], own["truncated"] = terminated, steps & ~terminated & (last | ~_next(steps))
    own["waits"] = steps & ~last & (_next(own["place"]) > own["place"] + 1)
    return {
        "steps": steps,
        "waits": own["waits"],
        "terminated": terminal,
        "truncated": last & ~own["dropped"] & ~terminal,
        "skipped": ~steps & ~gap & (~last | terminated),
        "gaps": gap,
        "unfinished": last_step & ~terminal & ~steps,
        "unshared": possible & ~steps & ~np.isnan(own["reward"]).all(axis=1),
        "off_policy": steps & ((own["ratio"] != 1) | bool(options.action)),
        "unrewarded": (own["age"] == 0) & ~last & ~rewarded & (not options.arriving),
    }


def _records(own: Fields, size: int) -> Chunk:
    """The first rows as the spool holds them, on lane 0 and with no results yet."""
    fields = {name: own[name] for name in _STORED} | {"lane": np.zeros(size, np.int32)}
    for name in ("state", "policy"):
        fields[f"next_{name}"] = np.where(own["terminated"][:, None], 0, _next(own[name]))
    if own["reached"].size:
        is_cut = own["last"] & own["truncated"]
        fields["next_state"][is_cut] = own["reached"][is_cut]
    unknown = np.full(own["reward"].shape, np.nan)
    worth = np.where(own["role"][:, None] == Role.TERMINAL, 0, unknown)
    fields |= dict.fromkeys((*FORECAST[:3], "margin"), worth)
    fields |= {"surprise": unknown, "return": unknown}
    fields = {name: each for name, each in fields.items() if each.size}  # There may be no actions.
    rows = np.empty(size, [(name, each.dtype, each.shape[1:]) for name, each in fields.items()])
    for name, each in fields.items():
        rows[name] = each[:size]
    return rows


def _held(signal: Floats, span: Floats, discount: Floats, gamma: float) -> Floats:
    """The mean reading over steps that last `span` usual ones.

    A value looks ahead from one usual step after its row. So with d = γ^span, the next reading
    has the weight w = (1 − γ) d/γ, and the row's own, which holds until then, has 1 − d − w. Over
    many steps, each reading then counts for as long as it held.
    """
    odd, mean = np.flatnonzero((np.abs(span - 1) > _JITTER) & (span > 0)), _next(signal)
    with np.errstate(divide="ignore"):
        share = (1 - gamma) * gamma ** (span[odd] - 1) / (1 - discount[odd])
    if gamma < 0.5:  # A short step would weigh its own reading far below 0.
        share = np.minimum(share, 1)
    mean[odd] += (1 - share[:, None]) * np.nan_to_num(signal[odd] - mean[odd])
    return mean


def _lend_lanes(spool: Spool) -> None:
    """Give each of the episodes that are open at once a lane of its own."""
    lent: dict[int, int] = {}
    free: list[int] = []
    for chunk in spool.chunks("Finding lanes"):
        lanes = chunk["lane"]
        for at, (episode, last) in enumerate(chunk[["episode", "last"]].tolist()):
            if episode not in lent:
                lent[episode] = free.pop() if free else len(lent)
            lanes[at] = lent[episode]
            if last:
                free.append(lent.pop(episode))
        spool.write(chunk)
    spool.lanes = len(free)


def _next(column: NDArray[Any]) -> NDArray[Any]:
    return np.roll(column, -1, axis=0)


def _known(cells: Floats) -> NDArray[np.bool_]:
    return np.asarray(~np.isnan(cells).any(axis=1))
