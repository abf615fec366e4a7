"""The forward pass that gives each row its lane, and its place in its episode."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ilstd.logs.options import Layout
from ilstd.logs.reading.sorting import scratch_database
from ilstd.logs.spool import Spool


@dataclass(slots=True)
class _Stream:
    """The rows that share a cell of --episode. Flags may divide them into several episodes."""

    lane: int
    age: int = -1
    time: float = math.nan
    terminated: bool = False
    truncated: bool = False
    rewarded: bool = False

    def advance(self, rewarded: bool, terminated: bool, truncated: bool, arriving: bool) -> None:
        """Move on to a row. A final observation takes over the flags of the step before it."""
        flagged = self.terminated or self.truncated
        if flagged and self.rewarded and not rewarded and not arriving:
            terminated, truncated = terminated or self.terminated, truncated or self.truncated
        elif flagged:
            self.age, self.time = -1, math.nan
        self.age += 1
        self.terminated, self.truncated, self.rewarded = terminated, truncated, rewarded


def mark_episodes(spool: Spool, layout: Layout) -> int:
    """Set each row's `place`, `lane`, `age` and `elapsed`, and flag each episode's last row.

    `age` counts the earlier rows of the episode, and `elapsed` is the time since the last of them.
    Only streams that have rows to come are remembered, and their lanes are lent again. Returns the
    most that were open at once.
    """
    streams: dict[int, _Stream] = {}
    free: list[int] = []
    last_rows = _last_rows(spool) if layout.episode else iter(())
    upcoming, place, arriving = next(last_rows, None), 0, layout.arriving
    for chunk in spool.chunks("Finding episodes", edit=True):
        chunk["place"] = place + np.arange(len(chunk))
        marks, rewarded = [], (~np.isnan(chunk["signal"]).all(axis=1)).tolist()
        cells = chunk[["episode", "time", "ends_for_good", "ends_early"]].tolist()
        for (key, time, terminated, truncated), has_reward in zip(cells, rewarded, strict=True):
            if not (stream := streams.get(key)):
                stream = streams[key] = _Stream(free.pop() if free else len(streams))
            stream.advance(has_reward, terminated, truncated, arriving)
            elapsed, stream.time = time - stream.time, time
            marks.append((stream.lane, stream.age, elapsed, stream.terminated, stream.truncated))
            if place == upcoming:
                free.append(streams.pop(key).lane)
                upcoming = next(last_rows, None)
            place += 1
        chunk[["lane", "age", "elapsed", "terminated", "truncated"]] = marks
    return len(streams) + len(free)


def _last_rows(spool: Spool) -> Iterator[int]:
    """The place of each stream's last row, in order."""
    with scratch_database() as database:
        database.execute("CREATE TABLE ends (episode, place)")
        stop = 0
        for chunk in spool.chunks("Finding streams"):
            stop += len(chunk)
            episodes, from_end = np.unique(chunk["episode"][::-1], return_index=True)
            ends = zip(episodes.tolist(), (stop - 1 - from_end).tolist(), strict=True)
            database.executemany("INSERT INTO ends VALUES (?, ?)", ends)
        query = "SELECT max(place) AS last FROM ends GROUP BY episode ORDER BY last"
        yield from (place for (place,) in database.execute(query))
