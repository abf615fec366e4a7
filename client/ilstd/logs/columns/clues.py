"""Columns whose part shows in their cells, whatever their names: step counters and next states."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from ilstd.logs.columns.survey import Kind, Profile
from ilstd.logs.reading.database import block_rows
from ilstd.logs.reading.table import Table
from ilstd.logs.wording import excerpt
from ilstd_core.data.features import Floats
from ilstd_core.data.observations import MAX_LABELS
from ilstd_core.errors import InvalidInput

OF_NEXT_STEP = re.compile(
    r"^(next(?![a-z])|Next(?![a-z])|NEXT(?![A-Z])|new_(?=obs))[_. ]?|_next(?![^[.])"
)
_PRIMED = r"^new_(?=state)|((?<=^s)p|'|_prime|_tp1)(?![^[.])"
_OF_FLAGS = {
    "starts": "episode_starts?|is_first|is_init",
    "terminated": "terminated|terminations?|terminals?",
    "truncated": "truncated|truncations?|timeouts?",
    "done": "dones?",
}
_OF_EPISODES = re.compile("(episode|trajectory|traj)(s|_id|_index|_idx)?")
_OF_STATES = re.compile("states?|obs|observations?")
MACHINE_WORDS = {"machine", "device", "asset", "unit", "station", "sensor", "meter", "host", "id"}
_STEP_WORDS = {"step", "steps", "timestep", "frame", "transition", "tick", "t"}
_CALENDAR = {"second", "minute", "hour", "hr", "day", "weekday", "dow", "doy", "week", "month"}
_EARLIER = {"lag", "lagged", "prev", "previous", "last", "past"}
_HEAD, _VOTERS = 2048, 16


def step_counter(table: Table, free: list[Profile], episode: Profile | None) -> Profile | None:
    """A column that is named for steps, and counts them: in order or, with rewards, in any."""
    for each in free:
        if each.words & _STEP_WORDS and _may_count(table, each):
            ordered, ones, _ = _rises(table, each, episode)
            if (ordered and ones > 0.5) or (table.options.reward and _tallies(table, each)):
                return each
    return None


def flags(columns: Iterable[Profile], role: str) -> Profile | None:
    """A column of flags that has the name which RL libraries give to that role."""
    named = (it for it in columns if re.fullmatch(_OF_FLAGS[role], it.key.name) and it.numbers)
    binary = (it for it in named if it.whole and {it.low, it.high} <= {0, 1})
    return next((it for it in binary if it.low < it.high or role != "starts"), None)


def episode_ids(columns: Iterable[Profile]) -> Profile | None:
    """A column that is named for episodes, and keeps each of its numbers for some rows."""
    named = (it for it in columns if _OF_EPISODES.fullmatch(it.key.name) and it.numbers)
    return next((it for it in named if it.whole and it.low < it.high and it.repeats), None)


def machines(table: Table, free: list[Profile], signal: Profile) -> Profile | None:
    """A column of labels or ids within which the signal moves far less than from row to row."""
    for each in free:
        if each.kind is Kind.LABELS or (each.whole and each.words & MACHINE_WORDS):
            pairs, within, between = table.database.one(f"""
                SELECT count(own) / count(*), avg(own), avg(near) FROM (
                    SELECT abs(x - lag(x) OVER (PARTITION BY id ORDER BY n)) AS own,
                        abs(x - lag(x) OVER (ORDER BY n)) AS near
                    FROM (SELECT rowid AS n, {each.text} AS id, {signal.number} AS x FROM cells
                        WHERE rowid < {_HEAD} AND isfinite(x))
                    ) HAVING count(own) > 4 * {_VOTERS}""") or (0, 0, 0)
            if pairs > 0.75 and within < between / 2:
                return each
    return None


def state_ids(columns: Iterable[Profile]) -> list[Profile]:
    """A column that numbers a few states, as a `Discrete` space of Gymnasium does."""
    named = (it for it in columns if _OF_STATES.fullmatch(it.key.name) and it.kind is Kind.NUMBERS)
    return [it for it in named if it.whole and 0 <= it.low < it.high < MAX_LABELS / 2][:1]


def refuse_unnamed_counter(table: Table, columns: list[Profile]) -> None:
    """Refuse a log with no episodes, in which a column counts as the steps of episodes would."""
    for each in columns if columns[1:] else ():
        if not each.words & _CALENDAR and _may_count(table, each) and each.high > 9:
            ordered, ones, restarts = _rises(table, each, None)
            if ordered and ones == 1 and restarts > 2:
                name = excerpt(each.key.name)
                raise InvalidInput(
                    f"{name} counts up by 1, and starts again {restarts:,} times. If it counts the "
                    f"steps of episodes, pass --step {name}. If the log is one unbroken stream, "
                    "pass --ends truncated"
                )


def _may_count(table: Table, column: Profile) -> bool:
    full = column.numbers == table.rows and column.whole
    return full and column.low in (0, 1) and column.high > column.low


def _rises(table: Table, column: Profile, episode: Profile | None) -> tuple[bool, float, int]:
    """Whether it only rises or starts again, the share of rises that are 1, and its restarts."""
    window = f"PARTITION BY {episode.text} ORDER BY rowid" if episode else ""
    found: tuple[bool, float, int] = table.database.one(f"""
        SELECT bool_and(d > 0 OR first), coalesce(avg((d = 1)::INT) FILTER (NOT first), 0),
            count(d) FILTER (first)
        FROM (SELECT {column.number} AS x, x = {column.low} AS first,
            x - lag(x) OVER ({window}) AS d FROM cells)""")
    return found


def _tallies(table: Table, column: Profile) -> bool:
    """Whether each count occurs, and no more often than the one before it, as those of steps do."""
    counts = f"SELECT {column.number} AS x, count(*) FROM cells GROUP BY x ORDER BY x"
    steps, rows = np.diff(table.database.run(f"{counts} LIMIT {_HEAD}"), axis=0).T
    return bool((steps == 1).all() and (rows <= 0).all() and rows.any())


def next_states(
    table: Table, columns: list[Profile], roles: list[Profile | None]
) -> dict[Profile, Profile]:
    """The columns that hold another's cell of the next row, each with that other.

    `roles` are the episode, the step and the flags. Where rewards come on arrival, a column that
    is named for the past is believed.
    """
    lags = table.options.arriving
    columns = [each for each in columns if each.kind in (Kind.NUMBERS, Kind.LABELS)]
    named = {each.key.name: each for each in columns}
    marks = OF_NEXT_STEP if lags else re.compile(f"{OF_NEXT_STEP.pattern}|{_PRIMED}")
    pairs = {each: named.get(marks.sub("", name), each) for name, each in named.items()}
    pairs = {later: now for later, now in pairs.items() if later is not now}
    episode, step, *flags = roles
    ended = " OR ".join(["false", *(f"coalesce({it.number} = 1, false)" for it in flags if it)])
    query = [f"hash({episode.text if episode else 0})", ended]
    query.append(f"[{', '.join(each.code for each in columns)}]")
    orders = [f"WHERE rowid < {_HEAD} ORDER BY 1, rowid"]
    orders += [f"ORDER BY 1, {step.number}, rowid LIMIT {_HEAD}"] if episode and step else []
    found: dict[Profile, Profile] = {}
    for order in orders if columns[1:] else ():
        ids, ends, lists = table.database.arrays(query, f"cells {order}")
        cells = np.nan_to_num(np.ma.stack([*lists]).filled(np.inf)).astype(float)
        rows = np.flatnonzero((ids[1:] == ids[:-1]) & ~ends[:-1])
        for leader, follower in _leads(cells[rows], cells[rows + 1]):
            a, b = columns[follower], columns[leader]
            # The parts of one list, such as a stack of frames, are all known at once.
            one_list = a.key.parents and a.key.parents == b.key.parents
            if not (one_list or (lags and a.words & _EARLIER)):
                found.setdefault(b, a)
    if columns[1:] and not (found or pairs or lags):
        (lists,) = table.database.arrays(query[-1:], f"cells LIMIT {block_rows(len(columns))}")
        pairs = {columns[b]: columns[a] for a, b in _shared(np.ma.stack([*lists]).filled(np.nan))}
    # Columns that lead each other in a circle, as those of the days of the week do, show no future.
    for column, root in found.items():
        for _ in range(len(found)):
            root = found.get(root, root)
        if root not in found:
            pairs[column] = found[column]
    return pairs


def _shared(cells: Floats) -> Iterable[tuple[int, int]]:
    """Pairs of columns whose cells never repeat but in each other, in rows that were shuffled."""
    order = np.argsort(cells.T, axis=None, kind="stable")
    (column, row), same = np.divmod(order, len(cells)), np.diff(cells.T.ravel()[order]) == 0
    pairs, offsets = np.c_[column[:-1], column[1:]][same], np.diff(row)[same]
    counts = Counter(map(tuple, pairs.tolist()))
    for (a, b), count in counts.items():
        if count > max(len(cells) / 50, 20 * (1 + counts[a, a] + counts[b, b])):
            # Copies, and columns that lag by some rows, have one offset.
            own = offsets[(pairs == (a, b)).all(axis=1)]
            if np.mean(own == np.median(own)) < 0.5:
                yield a, b


def _leads(now: Floats, then: Floats) -> Iterable[tuple[int, int]]:
    """Each pair of columns in which the first holds what the second will."""
    moves = now != then
    for column in np.flatnonzero(moves.sum(axis=0) >= _VOTERS // 2):
        moved = np.flatnonzero(moves[:, column])
        voters = moved[:: max(1, moved.size // _VOTERS)]
        # Cells that seldom repeat agree only by design, though unmarked ends spoil some rows.
        share = 0.4 if np.unique(now[:, column]).size > max(64, len(now) / 4) else 0.9
        # One of the two may have been rounded, but then nearly all must agree.
        near = np.median(np.abs(now[voters, column] - then[voters, column])) / 50 * (share < 0.5)
        votes = (np.abs(now[voters] - then[voters, column, None]) <= near).mean(axis=0)
        for other in np.flatnonzero(votes > share / 2):
            misses = np.abs(now[:, other] - then[:, column])
            exact = min(np.mean(misses == 0), np.mean(misses[moved] == 0)) >= share
            if exact or (near and np.mean(misses[moved] <= near) >= 0.9):
                yield int(other), int(column)
