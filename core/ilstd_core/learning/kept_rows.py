"""A stretch of a session's transitions, kept raw for an encoder that fits itself to them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ilstd_core.data.batch import COLUMNS, Batch
from ilstd_core.data.observations import Observations
from ilstd_core.data.schema import Schema
from ilstd_core.kernels.arrays import checked_copy, resized, total_bytes
from ilstd_core.kernels.state import Array
from ilstd_core.limits import UNLIMITED
from ilstd_core.settings import Settings

_SIDES = ("phi", "next_phi")


class KeptRows:
    """A lane keeps its number here after its writer has closed, while the learner reuses it."""

    def __init__(self, settings: Settings, running: Array | tuple[()] = ()) -> None:
        """`running` tells, for each lane that the learner has, whether an episode is under way."""
        self._settings, self.count = settings, 0
        self._columns: dict[str, Array] = {}
        self.was_running = np.array(running, np.bool_)
        self.is_open = np.ones(len(running), np.bool_)
        """By lane. The open ones are the learner's lanes, in order."""

    @property
    def memory(self) -> int:
        """The bytes held."""
        return total_bytes((*self._columns.values(), self.is_open))

    @property
    def values(self) -> Array:
        """What was predicted for each row before it was learnt, by signal."""
        return self._columns["values"][: self.count]

    @property
    def until_doubled(self) -> int:
        """How many more rows make their number the next power of two."""
        return (1 << self.count.bit_length()) - self.count

    def growth(self, batch: Batch, most: int) -> int:
        """The bytes that keeping `batch` adds, if no more than `most` rows are kept."""
        numbers = sum(getattr(batch, name).size for name in COLUMNS) + 2 * batch.phi.values.size
        numbers += batch.rewards.size
        rows = min(1 << (self.count + len(batch) - 1).bit_length(), most)
        return max(0, 8 * rows * (numbers // max(len(batch), 1) + len(COLUMNS)) - self.memory)

    def add_lanes(self, total: int) -> None:
        """Note that the learner now has `total` lanes."""
        self.is_open = np.append(self.is_open, np.ones(total - self.is_open.sum(), np.bool_))
        self.was_running = resized(self.was_running, self.is_open.size)

    def keep_lanes(self, kept: NDArray[np.bool_]) -> None:
        """Note which of the learner's lanes remain."""
        self.is_open[self.is_open] = kept

    def put(self, first: int, batch: Batch, lanes: Array, predicted: Array) -> None:
        """Keep rows after the `first` so many, up to the next power of two.

        `lanes` are the learner's numbers for them. Doing this twice does no harm.
        """
        given = {name: getattr(batch, name) for name in COLUMNS} | {"values": predicted}
        given["phi"], given["next_phi"] = batch.cells
        given["lanes"] = self.is_open.nonzero()[0][lanes].astype(np.uint32)
        room, rows = 1 << first.bit_length(), slice(first, first + len(batch))
        for name, values in given.items():
            held = self._columns.get(name, values[:0])
            if len(held) < room:
                held = self._columns[name] = resized(held, room, *held.shape[1:])
            held[rows] = values if len(values) else COLUMNS[name].filled(values, 1, self._settings)
        self.count = rows.stop

    @property
    def has_room(self) -> bool:
        """Whether one more row fits, and does not double their number."""
        return len(self._columns.get("flags", ())) > self.count and self.until_doubled > 1

    def batch(self, schema: Schema) -> Batch:
        """All the rows, sharing memory with these."""
        parts: dict[str, Any] = {name: held[: self.count] for name, held in self._columns.items()}
        del parts["values"]
        for name in _SIDES:
            parts[name] = Observations.of(parts[name], schema.names, schema.labels)
        return Batch(**parts)

    def capture(self) -> dict[str, Array]:
        """A copy for a checkpoint."""
        rows = {name: held[: self.count].copy() for name, held in self._columns.items()}
        return rows | {"is_open": self.is_open.copy(), "was_running": self.was_running.copy()}

    def restore(self, stored: Mapping[str, Array], schema: Schema, lanes: int) -> None:
        """Reverse `capture`. Raises ValueError or KeyError if it cannot be right."""
        self.is_open = checked_copy("is_open", stored["is_open"], (None,), 0, 1, np.bool_)
        if self.is_open.sum() != lanes:
            raise ValueError("the kept lanes cannot be right")
        running = stored.get("was_running", np.zeros(self.is_open.size, np.bool_))
        self.was_running = checked_copy("running", running, self.is_open.shape, 0, 1, np.bool_)
        if not (rows := len(stored.get("flags", ()))):
            return
        shape = rows, self._settings.signals
        values = stored.get("values", np.zeros(shape))
        self._columns["values"] = checked_copy("values", values, shape, -1e150, 1e150)
        for name, column in COLUMNS.items():
            most = self.is_open.size - 1 if name == "lanes" else np.inf
            self._columns[name] = checked_copy(
                name, stored[name], column.shape(rows, self._settings), -np.inf, most, column.dtype
            )
        for name in _SIDES:
            cells = np.array(stored[name], np.float64).reshape(rows, schema.width)
            labels = np.nan_to_num(cells[:, schema.labelled])
            checked_copy(name, labels, (rows, None), 0, len(schema.labels) - 1, exact=True)
            self._columns[name] = cells
        room, held = 1 << rows.bit_length(), self._columns.items()
        self._columns = {name: resized(each, room, *each.shape[1:]) for name, each in held}
        self.count = rows
        self.batch(schema).check(self._settings, UNLIMITED)
