"""A long table of time, sensor and value, read as a table with a column for each sensor."""

import math
import pickle
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from ilstd.logs.reading.blocks import Block, Key, Table, from_records
from ilstd.logs.reading.cells import as_text, as_texts
from ilstd.logs.reading.nesting import unpack
from ilstd.logs.reading.sorting import sorted_on_disk
from ilstd.logs.reading.times import Clock
from ilstd.logs.wording import excerpt, listing
from ilstd_core.errors import InvalidInput


class Widened:
    """Has one row for each time and episode, in time order.

    With `every`, a row holds each sensor's last reading in a period of so many seconds.
    """

    advice, has_header = "With --long, the columns are the sensors' names", False

    def __init__(
        self,
        table: Table,
        clock: Clock,
        keys: tuple[Key, Key],
        episode: Key | None,
        every: float | None,
    ) -> None:
        self._table, self._clock, (self._sensor, self._value) = table, clock, keys
        self._episode, self._shared = episode, [*clock.keys, *([episode] if episode else [])]
        self.name, self.notes, self._every = table.name, list[str](), every

    def blocks(self) -> Iterator[Block]:
        """All the rows, with lists and objects unpacked."""
        shared = {Key(key.name): key for key in self._shared}
        for block in from_records(self._rows(), f"{self.name}, at time number"):
            columns = {shared.get(key, key): cells for key, cells in block.columns.items()}
            yield unpack(block._replace(columns=columns))

    def _rows(self) -> Iterator[tuple[int, dict[str, Any], int]]:
        names = [key.name for key in self._shared]
        moments = groupby(sorted_on_disk(self._readings()), lambda record: self._period(record[0]))
        for number, (_, records) in enumerate(moments, 1):
            rows: dict[str, dict[str, Any]] = defaultdict(dict)
            for record in records:
                episode, sensor, value, *shared = pickle.loads(record[2])
                row = rows[episode]
                row.update(zip(names, shared, strict=True))
                if sensor in row and not self._every and as_text(row[sensor]) != as_text(value):
                    raise InvalidInput(
                        f"--long: {excerpt(sensor)} is both {row[sensor]} and {value} at "
                        f"{shared[0]}: pass --episode COLUMN if they are of different machines, or "
                        "--every DURATION to keep the last reading of each period"
                    )
                row[sensor] = value
            yield from ((number, row, len(row)) for row in rows.values())

    def _period(self, time: float) -> float:
        # Without the small share, rounding would put 0.3 s in the period that began at 0.2 s.
        return math.floor(time / self._every + 1e-4) if self._every else time

    def _readings(self) -> Iterator[tuple[float, int, bytes]]:
        unused: dict[Key, Any] = {}
        for block in self._table.blocks():
            unused |= dict.fromkeys(block.columns)
            sensors = as_texts(block.cells(self._sensor))
            if "" in sensors:
                cell = block.quote(self._sensor, sensors.index(""))
                raise InvalidInput(f"{cell}, but every row needs a sensor")
            episodes = as_texts(block.cells(self._episode)) if self._episode else [""] * block.size
            cells = (block.cells(key) for key in (self._value, *self._shared))
            readings = zip(episodes, sensors, *cells, strict=True)
            times = self._clock.checked_seconds(block).tolist()
            yield from zip(times, [0] * block.size, map(pickle.dumps, readings), strict=True)
        used = self._sensor, self._value, *self._shared
        others = [key.name for key in unused if key.name and key not in used]
        self.notes = [
            *self._table.notes,
            *([f"--long left out {listing(others)}."] if others else []),
        ]
