"""The log's rows as fixed-size records on disk, with a field for what each pass works out."""

import os
import tempfile
import weakref
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ilstd_core.data.actions import Actions, action_width, policy_width

Chunk: TypeAlias = NDArray[Any]
Progress: TypeAlias = Callable[[str, int, int | None], None]
"""Told a pass's title, how many more rows it has done, and how many it has in all, if known."""

# Larger chunks spread the cost of each NumPy call, and take more memory.
CHUNK_BYTES = 2**21
FORECAST = "value", "outcome_low", "outcome_high", "surprise"
"""The fields that hold a row's `Forecast`."""


class Role(IntEnum):
    """What a row is to the learner."""

    STEP = 0
    """A transition starts from it."""
    REST = 1
    """It has a value, but no transition: its episode is cut here."""
    TERMINAL = 2
    """It is a terminal state, worth 0."""
    GAP = 3
    """It has no value: it lacks a cell that the learner needs, or is part of no episode."""


def row_type(width: int, signals: int, actions: Actions = None) -> np.dtype[Any]:
    """The fields of a row with `width` observed columns. An empty cell is NaN."""
    state, each = ("f8", (width,)), ("f8", (signals,))
    read = {"row": "i8", "time": "f8", "state": state, "signal": each, "ratio": "f8"}
    of_episodes = {"lane": "i8", "age": "i8", "elapsed": "f8", "place": "i8"}
    of_episodes |= dict.fromkeys(("gap", "last", "terminated", "dropped"), "?")
    of_steps = {"role": "u1", "next_state": state, "reward": each, "rho": "f8", "discount": "f8"}
    of_steps |= {"terminates": "?", "truncates": "?", "waits": "?"}
    if actions:
        action, policy = ("f8", (action_width(actions),)), ("f8", (policy_width(actions),))
        read |= {"action": action, "policy": policy}
        of_steps |= {"taken": action, "next_policy": policy}
    results = dict.fromkeys((*FORECAST, "margin", "return"), each)
    return np.dtype(list({**read, **of_episodes, **of_steps, **results}.items()))


class Spool:
    """Rows in a file that has no name, so that nothing is left behind however the process ends."""

    def __init__(self, dtype: np.dtype[Any], progress: Progress) -> None:
        self.dtype, self.progress, self.rows = dtype, progress, 0
        self.chunk_rows = max(1, CHUNK_BYTES // dtype.itemsize)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the result.
        self.close = weakref.finalize(self, self._file.close)

    def write(self, start: int, chunk: Chunk) -> None:
        """Store rows from that place on."""
        self._file.seek(start * self.dtype.itemsize, os.SEEK_SET)
        self._file.write(chunk.tobytes())

    def read(self, start: int, stop: int) -> Chunk:
        """A copy of those rows."""
        content = bytearray((min(stop, self.rows) - start) * self.dtype.itemsize)
        self._file.seek(start * self.dtype.itemsize, os.SEEK_SET)
        self._file.readinto(content)
        return np.frombuffer(content, self.dtype)

    def chunks(self, title: str, *, edit: bool = False, backwards: bool = False) -> Iterator[Chunk]:
        """Each chunk in turn. With `edit`, the caller's changes to it are stored."""
        for start in range(0, self.rows, self.chunk_rows)[:: -1 if backwards else 1]:
            yield (chunk := self.read(start, start + self.chunk_rows))
            if edit:
                self.write(start, chunk)
            self.progress(title, len(chunk), self.rows)
