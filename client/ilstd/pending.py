"""Checked transitions that wait to be gathered into one message."""

from typing import Any

from ilstd.single_rows import ROW_SIZE, gather
from ilstd_core.batch import Batch, concatenate
from ilstd_core.settings import Settings


class Pending:
    """Single rows and small batches, in order. The caller holds a lock."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.fields: list[Any] = []
        """Rows end to end, as `single_rows` lays them out."""
        self.size = 0
        """About how many numbers are held; 0 only if there is no transition."""
        self._batches: list[Batch] = []

    def add_batch(self, batch: Batch) -> None:
        """Keep a copy of `batch`."""
        self._gather_rows()
        self._batches.append(concatenate([batch], self._settings))
        self.size += size_of(batch)

    def take(self) -> Batch:
        """All that is held, which must be something."""
        self._gather_rows()
        batches, self._batches, self.size = self._batches, [], 0
        return batches[0] if len(batches) == 1 else concatenate(batches, self._settings)

    def _gather_rows(self) -> None:
        if self.fields:
            self._batches.append(gather(self.fields, self._settings))
            self.fields.clear()


def size_of(batch: Batch) -> int:
    """What a batch adds to `Pending.size`."""
    return batch.phi.indices.size + batch.next_phi.indices.size + ROW_SIZE * batch.rewards.size
