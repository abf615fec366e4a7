"""The log's rows as fixed-size records on disk, in the order of learning.

| Fields | Hold |
|---|---|
| `row`, `place`, `time` | Its number in the log, from 1; in the spool, from 0; and its time |
| `episode`, `lane`, `age`, `last` | Its episode, that one's lane, and its place in it |
| `role`, `state`, `signal`, `policy` | Its `Role` and its cells. An empty one is NaN. |
| `next_state`, `reward` and so on | The transition out of it, as `add_batch` takes it |
| `waits` | Whether rows of other episodes come before the row that its transition reaches |
| `value`, `outcome_low`, `outcome_high`, `surprise`, `margin`, `return` | The results, by signal |
"""

import tempfile
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ilstd.logs.options import Progress

Chunk: TypeAlias = NDArray[Any]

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


class Spool:
    """Rows in a file that has no name, so that nothing is left behind however the process ends."""

    dtype: np.dtype[Any]

    def __init__(self, rows: int, progress: Progress) -> None:
        self.rows, self.progress, self.lanes = rows, progress, 1
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the result.
        weakref.finalize(self, self._file.close)

    def fill(self, blocks: Iterable[Chunk]) -> None:
        """Store each row at its `place`, in whatever order they come.

        A write for each row would be slow. So rows are dealt out to their chunks, and each chunk
        is then sorted.
        """
        filled, is_sorted = Counter[int](), True
        for block in blocks:
            self.dtype = block.dtype
            chunks = block["place"] // self._chunk_rows
            order = np.argsort(chunks, kind="stable")
            for chosen in np.split(order, np.flatnonzero(np.diff(chunks[order])) + 1):
                chunk, rows = int(chunks[chosen[0]]), block.take(chosen)
                start = chunk * self._chunk_rows + filled[chunk]
                is_sorted &= np.array_equal(rows["place"], start + np.arange(len(rows)))
                self._put(start, rows)
                filled[chunk] += len(rows)
        for rows in () if is_sorted else self.chunks("Ordering rows"):
            self.write(rows.take(np.argsort(rows["place"])))

    def write(self, chunk: Chunk) -> None:
        """Store rows that were read."""
        self._put(int(chunk["place"][0]), chunk)

    def read(self, start: int, stop: int) -> Chunk:
        """A copy of those rows."""
        content = bytearray((min(stop, self.rows) - start) * self.dtype.itemsize)
        self._file.seek(start * self.dtype.itemsize)
        self._file.readinto(content)
        return np.frombuffer(content, self.dtype)

    def chunks(self, title: str, *, backwards: bool = False) -> Iterator[Chunk]:
        """A copy of each chunk in turn."""
        size = self._chunk_rows
        for start in range(0, self.rows, size)[:: -1 if backwards else 1]:
            yield (chunk := self.read(start, start + size))
            self.progress(title, len(chunk), self.rows)

    @property
    def _chunk_rows(self) -> int:
        return max(1, CHUNK_BYTES // self.dtype.itemsize)

    def _put(self, start: int, rows: Chunk) -> None:
        self._file.seek(start * self.dtype.itemsize)
        self._file.write(rows.view(np.uint8).data)
