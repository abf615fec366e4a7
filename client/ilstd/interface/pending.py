"""Checked transitions that wait to be gathered into batches."""

import itertools
from collections.abc import Iterator
from typing import Any

from ilstd.interface.single_rows import FIELDS, ROW_SIZE, gather
from ilstd_core.data.batch import Batch, concatenate
from ilstd_core.settings import Settings

# Pending transitions move on once they hold this many numbers: some 2,000 rows of ten features.
# More would spread a batch's fixed costs further, and leave the learner idle for longer.
FULL = 2**16


class Pending:
    """Single rows, small batches and other entries, in order. Any thread adds, and one takes.

    Adding is one operation on one list. It therefore needs no lock, and an interrupt finds it
    either done or not begun.
    """

    __slots__ = ("_settings", "fields", "size")

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.fields: list[Any] = []
        """Rows end to end, as `single_rows` lays them out. Add one with `+=`."""
        self.size = 0
        """Roughly how many numbers are held."""

    def put(self, entry: object, size: int = 0) -> None:
        """Add a small batch that nothing will change, or anything else that must keep its place."""
        self.fields += (entry,) * FIELDS  # It takes a row's place, and is told from one by type.
        self.size += size

    def take(self, *, loose: int = 0) -> list[Any]:
        """All that is held, with neighbouring rows and batches of the same columns joined.

        A run of up to `loose` rows that has no batch to join stays a list of fields.
        """
        self.size = 0
        count = len(self.fields)
        fields = self.fields[:count]
        del self.fields[:count]

        kinds = set(map(type, fields[::FIELDS]))
        entries: list[Any] = [fields] if kinds == {bytes} else list(_entries(fields))
        if count <= loose * FIELDS and Batch not in kinds:
            return entries

        joined: list[Any] = []
        entries = [gather(e, self._settings) if type(e) is list else e for e in entries]
        for columns, group in itertools.groupby(entries, _columns_of):
            run = list(group)
            joined += [concatenate(run, self._settings)] if columns and run[1:] else run
        return joined


def _entries(fields: list[Any]) -> Iterator[Any]:
    """Each run of rows as a list of fields, and all else as it is."""
    start = 0
    for kind, group in itertools.groupby(fields[::FIELDS], type):
        firsts = list(group)
        stop = start + FIELDS * len(firsts)
        yield from [fields[start:stop]] if kind is bytes else firsts
        start = stop


def _columns_of(entry: object) -> tuple[Any, ...]:
    if type(entry) is not Batch:
        return ()
    return entry.names, getattr(entry.phi, "names", ()), getattr(entry.phi, "width", 0)


def size_of(batch: Batch) -> int:
    """What a batch adds to `Pending.size`."""
    return batch.phi.indices.size + batch.next_phi.indices.size + ROW_SIZE * batch.rewards.size
