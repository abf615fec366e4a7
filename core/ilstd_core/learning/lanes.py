"""Which trace belongs to which (writer, lane), and room for the traces."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, NamedTuple

import numpy as np

from ilstd_core import checks
from ilstd_core.data.features import Indices, offsets_of
from ilstd_core.kernels.arrays import resize, zeros
from ilstd_core.kernels.records import Spec
from ilstd_core.kernels.state import Array, Traces


class Owners(NamedTuple):
    """Each lane's writer, as a place in a list of names, and that writer's own label for it."""

    writers: Annotated[Array, Spec("lanes", "u4", "lane_writers")]
    labels: Annotated[Array, Spec("lanes", "u4", "lane_labels")]


class Lanes:
    """Numbers the lanes of all writers from 0, in order of appearance."""

    def __init__(self, lanes: Iterable[tuple[str, int]] = ()) -> None:
        """`lanes` are pairs of a writer and its own label."""
        self._numbers = {lane: number for number, lane in enumerate(lanes)}
        self.writers = Counter(writer for writer, _ in self._numbers)
        """How many lanes each writer has."""

    @classmethod
    def restored(cls, writers: list[str], owners: Owners) -> "Lanes":
        """Reverse `saved`. Raises ValueError or IndexError if it cannot be right."""
        names = [checks.identifier("writer", writer) for writer in writers]
        lanes = cls(zip([names[at] for at in owners.writers], owners.labels.tolist(), strict=True))
        if lanes.count != owners.labels.size:
            raise ValueError("a lane is listed twice")
        return lanes

    def saved(self) -> tuple[list[str], Owners]:
        """The writers' names, and whose each lane is."""
        places = {writer: place for place, writer in enumerate(self.writers)}
        pairs = np.array([(places[writer], label) for writer, label in self._numbers], np.uint32)
        return list(places), Owners(*pairs.reshape(-1, 2).T)

    @property
    def count(self) -> int:
        """How many lanes there are."""
        return len(self._numbers)

    def count_of(self, writer: str) -> int:
        """How many lanes a writer has."""
        return self.writers[writer]

    def number(self, writer: str, label: int) -> int | None:
        """The number of one of a writer's lanes, if it has one."""
        return self._numbers.get((writer, label))

    def unknown(self, writer: str, labels: Indices) -> Indices:
        """Those of a batch's lanes that have no number yet. No labels stand for lane 0."""
        distinct = set(labels.tolist() or [0])
        return np.array([n for n in distinct if (writer, n) not in self._numbers], np.uint32)

    def add(self, writer: str, label: int) -> int:
        """The number of one of a writer's lanes, which is given one if it is new."""
        self.writers[writer] += (writer, label) not in self._numbers
        return self._numbers.setdefault((writer, label), self.count)

    def numbers(self, writer: str, labels: Indices) -> Indices:
        """`add` each row's lane, or just lane 0 if `labels` is empty."""
        if not labels.size:
            return np.array([self.add(writer, 0)], np.uint32)
        distinct, first, places = np.unique(labels, return_index=True, return_inverse=True)
        numbers, order = np.empty(distinct.size, np.uint32), first.argsort()
        numbers[order] = [self.add(writer, label) for label in distinct[order].tolist()]
        return numbers[places]

    def without(self, writer: str) -> tuple["Lanes", Array]:
        """These lanes less one writer's, and a mask of the numbers that are kept."""
        kept = np.array([owner != writer for owner, _ in self._numbers], np.bool_)
        return Lanes(lane for lane in self._numbers if lane[0] != writer), kept


def with_free(traces: Traces, entries: int) -> Traces:
    """`traces` with at least so many free entries. They grow by half, so that copying is rare."""
    if entries <= traces.free[0]:
        return traces
    used, rooms = traces.slots.size - int(traces.free[0]), int(traces.lanes["room"].sum())
    if 4 * rooms < 3 * used:  # Much of it is stretches that traces have moved out of.
        traces, used = repacked(traces, traces.lanes["room"]), rooms
    size = 3 * (used + entries) // 2
    return resize(traces, {"traced": size})._replace(free=np.array([size - used]))


def repacked(traces: Traces, rooms: Array | None = None) -> Traces:
    """The traces end to end, in stretches of these `rooms`, or else of their own lengths."""
    lanes, lengths = traces.lanes.copy(), traces.lanes["length"]
    lanes["room"] = lengths if rooms is None else rooms
    starts = offsets_of(lanes["room"])
    lanes["start"] = starts[:-1]
    within = np.arange(lengths.sum()) - np.repeat(offsets_of(lengths)[:-1], lengths)
    source = np.repeat(traces.lanes["start"], lengths) + within
    target = np.repeat(lanes["start"], lengths) + within
    moved = {"lanes": lanes, "free": np.zeros(1, np.int64)}
    for name in ("slots", "values", "cutoffs"):
        moved[name] = zeros((int(starts[-1]),), getattr(traces, name).dtype)
        moved[name][target] = getattr(traces, name)[source]
    return traces._replace(**moved)
