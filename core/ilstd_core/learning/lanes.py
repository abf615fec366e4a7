"""Which trace belongs to which (writer, lane), and room for the traces."""

import math
from collections.abc import Callable, Collection

import numpy as np

from ilstd_core.data.features import NO_INDICES, Indices, offsets_of
from ilstd_core.kernels.arrays import lengthened, resized, zeros
from ilstd_core.kernels.state import LANE, Array, Traces
from ilstd_core.kernels.tallies import COHORT, WAITING

_LANE_ZERO = np.zeros(1, np.uint32)
_BY_LANE = "lanes", "cohorts", "returns", "waiting"
_ENTRIES = "slots", "values", "cutoffs"


class Lanes:
    """Numbers the lanes of all writers from 0, in order of appearance."""

    def __init__(self) -> None:
        self.count = 0
        self._by_writer: dict[str, tuple[Indices, Indices]] = {}  # Sorted lanes, their numbers.
        self._looked_up: dict[tuple[str, int], int] = {}

    @classmethod
    def from_lists(cls, writers: list[str], owners: Array, lanes: Indices) -> "Lanes":
        """Reverse `to_lists`."""
        result = cls()
        result.count = len(lanes)
        order = np.lexsort((lanes, owners)).astype(np.uint32)
        starts = np.searchsorted(owners[order], np.arange(1, len(writers)))
        for writer, numbers in zip(writers, np.split(order, starts), strict=False):
            if numbers.size:
                result._by_writer[writer] = (lanes[numbers], numbers)
        return result

    def to_lists(self) -> tuple[list[str], Indices, Indices]:
        """The writers and, by number, each lane's writer among them and its own label."""
        owners, labels = np.zeros((2, self.count), np.uint32)
        for owner, (lanes, numbers) in enumerate(self._by_writer.values()):
            owners[numbers], labels[numbers] = owner, lanes
        return list(self._by_writer), owners, labels

    @property
    def writers(self) -> Collection[str]:
        """The writers that have lanes."""
        return self._by_writer.keys()

    def count_of(self, writer: str) -> int:
        """How many lanes a writer has."""
        return self._by_writer.get(writer, (NO_INDICES,))[0].size

    def number(self, writer: str, lane: int) -> int | None:
        """The number of one of a writer's lanes, if it has one."""
        if (number := self._looked_up.get((writer, lane))) is None:
            known, numbers = self._by_writer.get(writer, (NO_INDICES, NO_INDICES))
            if (at := known.searchsorted(lane)) < known.size and known[at] == lane:
                number = self._looked_up[writer, lane] = int(numbers[at])
        return number

    def unknown(self, writer: str, lanes: Indices) -> Indices:
        """Those of a batch's lanes that have no number yet, once each."""
        lanes = lanes if lanes.size else _LANE_ZERO
        known = self._by_writer.get(writer, (NO_INDICES,))[0]
        if known.size:
            lanes = lanes[known.take(known.searchsorted(lanes), mode="clip") != lanes]
        return np.unique(lanes) if lanes.size > 1 else lanes

    def numbers(self, writer: str, lanes: Indices) -> Indices:
        """The number of each row's lane, or just that of lane 0 if `lanes` is empty."""
        known, numbers = self._by_writer.get(writer, (NO_INDICES, NO_INDICES))
        if (new := self.unknown(writer, lanes)).size:
            added = np.arange(self.count, self.count + new.size, dtype=np.uint32)
            known, numbers = np.concatenate((known, new)), np.concatenate((numbers, added))
            order = known.argsort(kind="stable")
            self._by_writer[writer] = known, numbers = known[order], numbers[order]
            self.count += new.size
        return numbers[known.searchsorted(lanes)] if lanes.size else numbers[:1]

    def without(self, writer: str) -> tuple["Lanes", Array]:
        """These lanes less one writer's, and a mask of the numbers that are kept."""
        writers, owners, labels = self.to_lists()
        kept = owners != writers.index(writer)
        return Lanes.from_lists(writers, owners[kept], labels[kept]), kept


def no_traces(signals: int) -> Traces:
    """The traces of a learner without lanes."""
    entries = zeros((0,), np.uint32), zeros((0,)), zeros((0,))
    returns = zeros((0, signals, 2), COHORT), zeros((0, signals)), zeros((0, signals), WAITING)
    return Traces(zeros((0,), LANE), *entries, zeros((1,), np.int64), *returns)


def with_lanes(traces: Traces, count: int) -> Traces:
    """`traces` with `count` lanes."""
    return _by_lane(traces, lambda array: lengthened(array, count))


def lane_bytes(traces: Traces) -> int:
    """What a lane takes beside its trace's entries."""
    arrays = [getattr(traces, name) for name in _BY_LANE]
    return sum(array.itemsize * math.prod(array.shape[1:]) for array in arrays)


def only(traces: Traces, kept: Array) -> Traces:
    """The traces of the lanes that are `kept`."""
    return repacked(_by_lane(traces, lambda array: array[: kept.size][kept]))


def _by_lane(traces: Traces, change: Callable[[Array], Array]) -> Traces:
    return traces._replace(**{name: change(getattr(traces, name)) for name in _BY_LANE})


def with_free(traces: Traces, entries: int) -> Traces:
    """`traces` with at least so many free entries. They grow by half, so that copying is rare."""
    if entries <= traces.free[0]:
        return traces
    used, rooms = traces.slots.size - int(traces.free[0]), int(traces.lanes["room"].sum())
    if 4 * rooms < 3 * used:  # Much of it is stretches that traces have moved out of.
        traces, used = repacked(traces, traces.lanes["room"]), rooms
    size = 3 * (used + entries) // 2
    grown = {name: resized(getattr(traces, name)[:used], size) for name in _ENTRIES}
    return traces._replace(free=np.array([size - used]), **grown)


def repacked(traces: Traces, rooms: Array | None = None) -> Traces:
    """The traces end to end, in stretches of these `rooms`, or else of their own lengths."""
    lanes, lengths = traces.lanes.copy(), traces.lanes["length"]
    lanes["room"] = lengths if rooms is None else rooms
    starts = offsets_of(lanes["room"])
    lanes["start"] = starts[:-1]
    within = np.arange(lengths.sum()) - np.repeat(offsets_of(lengths)[:-1], lengths)
    source = np.repeat(traces.lanes["start"], lengths) + within
    target = np.repeat(lanes["start"], lengths) + within

    def moved(old: Array) -> Array:
        new = zeros((int(starts[-1]),), old.dtype)
        new[target] = old[source]
        return new

    entries = {name: moved(getattr(traces, name)) for name in _ENTRIES}
    return traces._replace(lanes=lanes, free=zeros((1,), np.int64), **entries)
