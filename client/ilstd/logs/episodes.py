"""The forward pass that gives each row its lane, and its place in its episode."""

import math
from dataclasses import dataclass

from ilstd.logs.reading import Piece
from ilstd.logs.spool import Chunk


@dataclass(slots=True)
class _Stream:
    """The rows that share a cell of --episode. Flags may divide them into several episodes."""

    lane: int
    age: int = -1
    terminated: bool = False
    truncated: bool = False
    rewarded: bool = False


class Episodes:
    """Remembers only the streams that have rows to come, and lends their lanes again."""

    def __init__(self, *, arriving: bool) -> None:
        self._arriving = arriving
        self._open: dict[str | None, _Stream] = {}
        self._free: list[int] = []

    @property
    def lanes(self) -> int:
        """The most streams that have been open at once."""
        return len(self._open) + len(self._free)

    def mark(self, piece: Piece) -> Chunk:
        """Set `lane`, and `age`: how many rows of the same episode came before.

        A final observation after a flagged step takes over the flags, so that an episode's last
        row always has them.
        """
        rows, marks = piece.rows, []
        cells = rows[["signal", "terminated", "truncated"]].tolist()
        for key, last, row in zip(piece.episodes, piece.last, cells, strict=True):
            stream = self._open.get(key) or self._begin(key)
            self._advance(stream, *row)
            marks.append((stream.lane, stream.age, stream.terminated, stream.truncated))
            if last:
                self._free.append(self._open.pop(key).lane)
        rows[["lane", "age", "terminated", "truncated"]] = marks
        return rows

    def _begin(self, key: str | None) -> _Stream:
        stream = self._open[key] = _Stream(self._free.pop() if self._free else len(self._open))
        return stream

    def _advance(self, stream: _Stream, reward: float, terminated: bool, truncated: bool) -> None:
        rewarded = not math.isnan(reward)
        flagged = stream.terminated or stream.truncated
        if flagged and stream.rewarded and not rewarded and not self._arriving:
            terminated, truncated = terminated or stream.terminated, truncated or stream.truncated
        elif flagged:
            stream.age = -1
        stream.age += 1
        stream.terminated, stream.truncated, stream.rewarded = terminated, truncated, rewarded
