"""Checked transitions that wait to be gathered into batches."""

import itertools
from typing import Any

from ilstd.single_rows import FIELDS, ROW_SIZE, gather
from ilstd_core.data.batch import Batch, concatenate
from ilstd_core.settings import Settings

# Pending transitions move on once they hold this many numbers: some 2,000 rows of ten features.
# More would spread a batch's fixed costs further, and leave the learner idle for longer.
FULL = 2**16
_ENTRY = object()  # In place of a row's first field, it marks something other than a row.


class Pending:
    """Single rows, small batches and other entries, in order. Any thread adds, and one takes.

    Adding is one operation on one list. It therefore needs no lock, and an interrupt finds it
    either done or not begun.
    """

    __slots__ = ("_joins", "_settings", "fields", "size")

    def __init__(self, settings: Settings, *, joins: bool = True) -> None:
        """Unless it `joins`, each row and batch stays apart, so timing changes no batch."""
        self._settings, self._joins = settings, joins
        self.fields: list[Any] = []
        """Rows end to end, as `single_rows` lays them out. Add one with `+=`."""
        self.size = 0
        """Roughly how many numbers are held."""

    def put(self, entry: object, size: int = 0) -> None:
        """Add a small batch that nothing will change, or anything else that must keep its place."""
        self.fields += (_ENTRY, entry, *_PADDING)
        self.size += size

    def take(self) -> list[Any]:
        """All that is held, with neighbouring rows and batches joined into one batch."""
        self.size = 0
        count = len(self.fields)
        fields = self.fields[:count]
        del self.fields[:count]

        if not self._joins:
            rows = (fields[at : at + FIELDS] for at in range(0, count, FIELDS))
            return [row[1] if row[0] is _ENTRY else gather(row, self._settings) for row in rows]

        entries: list[Any] = []
        start = 0
        for at in [at for at, first in enumerate(fields[::FIELDS]) if first is _ENTRY]:
            if start < at * FIELDS:
                entries.append(gather(fields[start : at * FIELDS], self._settings))
            entries.append(fields[at * FIELDS + 1])
            start = (at + 1) * FIELDS
        if start < count:
            entries.append(gather(fields[start:] if start else fields, self._settings))
        if len(entries) < 2:
            return entries

        joined: list[Any] = []
        for kind, group in itertools.groupby(entries, type):
            run = list(group)
            joined += [concatenate(run, self._settings)] if kind is Batch and run[1:] else run
        return joined


_PADDING = (None,) * (FIELDS - 2)


def size_of(batch: Batch) -> int:
    """What a batch adds to `Pending.size`."""
    return batch.phi.indices.size + batch.next_phi.indices.size + ROW_SIZE * batch.rewards.size
