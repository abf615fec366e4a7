"""Which trace belongs to which (writer, lane), and room for the traces."""

import math
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from ilstd_core.data.features import Indices, offsets_of
from ilstd_core.kernels.arrays import lengthened, resized, zeros
from ilstd_core.kernels.state import LANE, Array, Traces
from ilstd_core.kernels.tallies import COHORT, WAITING

_BY_LANE = "lanes", "cohorts", "returns", "waiting"
_ENTRIES = "slots", "values", "cutoffs"


class Lanes:
    """Numbers the lanes of all writers from 0, in order of appearance."""

    def __init__(self, lanes: Iterable[tuple[str, int]] = ()) -> None:
        """`lanes` are pairs of a writer and its own label."""
        self._numbers = {lane: number for number, lane in enumerate(lanes)}
        self.writers = Counter(writer for writer, _ in self._numbers)
        """How many lanes each writer has."""

    @classmethod
    def from_lists(cls, writers: list[str], owners: Array, labels: Indices) -> "Lanes":
        """Reverse `to_lists`."""
        return cls(zip(map(writers.__getitem__, owners), labels.tolist(), strict=True))

    def to_lists(self) -> tuple[list[str], Indices, Indices]:
        """The writers and, by number, each lane's writer among them and its own label."""
        places = {writer: place for place, writer in enumerate(self.writers)}
        pairs = np.array([(places[writer], label) for writer, label in self._numbers], np.uint32)
        owners, labels = pairs.reshape(-1, 2).T.copy()
        return list(places), owners, labels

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
        return np.array(
            [each for each in distinct if (writer, each) not in self._numbers], np.uint32
        )

    def numbers(self, writer: str, labels: Indices) -> Indices:
        """The number of each row's lane, or just that of lane 0 if `labels` is empty."""
        distinct, places = np.unique(labels, return_inverse=True) if labels.size else ([0], [0])
        known, before = self._numbers, self.count
        numbers = [known.setdefault((writer, int(label)), len(known)) for label in distinct]
        self.writers[writer] += self.count - before
        return np.array(numbers, np.uint32)[places]

    def without(self, writer: str) -> tuple["Lanes", Array]:
        """These lanes less one writer's, and a mask of the numbers that are kept."""
        kept = np.array([owner != writer for owner, _ in self._numbers], np.bool_)
        return Lanes(lane for lane in self._numbers if lane[0] != writer), kept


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
