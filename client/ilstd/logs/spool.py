"""The log's rows, in chunks on disk, with a field for what each pass works out."""

from collections.abc import Callable, Iterator
from enum import IntEnum
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Chunk: TypeAlias = NDArray[Any]
Advance: TypeAlias = Callable[[int], None]
"""Told how many more rows a pass has done."""
Progress: TypeAlias = Callable[[str, int, int | None], None]
"""Told a pass's title, how many more rows it has done, and how many it has in all, if known."""

CHUNK_CELLS = 2**17


class Role(IntEnum):
    """What a row is to the learner."""

    STEP = 0
    """A transition starts from it."""
    REST = 1
    """It has a value, but no transition: its episode is cut here."""
    TERMINAL = 2
    """It is a terminal state, worth 0."""
    GAP = 3
    """Its observation is incomplete, so it has no value."""


def row_type(width: int) -> np.dtype[Any]:
    """The fields of a row with `width` observed columns. An empty cell is NaN."""
    read = [("state", "f8", (width,)), ("signal", "f8"), ("ratio", "f8")]
    flags = [("terminated", "?"), ("truncated", "?")]
    of_episodes = [("lane", "i8"), ("age", "i8")]
    of_steps = [("role", "u1"), ("next_state", "f8", (width,)), ("reward", "f8"), ("rho", "f8")]
    endings = [("terminates", "?"), ("truncates", "?")]
    results = [("value", "f8"), ("return", "f8")]
    return np.dtype([*read, *flags, *of_episodes, *of_steps, *endings, *results])


def chunk_rows(width: int) -> int:
    """How many rows a chunk holds. No result depends on it."""
    return max(1, CHUNK_CELLS // (width + 6))


class Spool:
    """Chunks of rows, one in memory at a time."""

    def __init__(self, directory: Path) -> None:
        self.rows = 0
        self._directory, self._count = directory, 0

    def append(self, chunk: Chunk) -> None:
        """Add rows at the end."""
        np.save(self._path(self._count), chunk)
        self._count += 1
        self.rows += len(chunk)

    def read(self, advance: Advance) -> Iterator[Chunk]:
        """Each chunk in turn."""
        for number in range(self._count):
            yield (chunk := np.load(self._path(number)))
            advance(len(chunk))

    def edit(self, advance: Advance, *, backwards: bool = False) -> Iterator[Chunk]:
        """Each chunk in turn, storing the caller's changes to it."""
        for number in range(self._count)[:: -1 if backwards else 1]:
            yield (chunk := np.load(self._path(number)))
            np.save(self._path(number), chunk)
            advance(len(chunk))

    def _path(self, number: int) -> Path:
        return self._directory / f"{number}.npy"
