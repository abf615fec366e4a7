"""Which trace belongs to which (writer, lane), and room for the traces."""

from collections.abc import Callable, Collection

import numpy as np

from ilstd_core.data.features import NO_INDICES, Indices, offsets_of
from ilstd_core.kernels.arrays import resized, zeros
from ilstd_core.kernels.state import LANE, Array, Traces
from ilstd_core.kernels.tallies import COHORT, WAITING

_LANE_ZERO = np.zeros(1, np.uint32)


class Lanes:
    """Numbers the lanes of all writers from 0, in order of appearance."""

    def __init__(self) -> None:
        self.count = 0
        self._by_writer: dict[str, tuple[Indices, Indices]] = {}  # Sorted lanes, their numbers.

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

    def of(self, writer: str) -> dict[int, int]:
        """The number of each of a writer's lanes."""
        lanes, numbers = self._by_writer.get(writer, (NO_INDICES, NO_INDICES))
        return dict(zip(lanes.tolist(), numbers.tolist(), strict=True))

    def unknown(self, writer: str, lanes: Indices) -> Indices:
        """Those of a batch's lanes that have no number yet, once each."""
        lanes = lanes if lanes.size else _LANE_ZERO
        known = self._by_writer.get(writer, (NO_INDICES,))[0]
        if known.size:
            lanes = lanes[known.take(known.searchsorted(lanes), mode="clip") != lanes]
        return np.unique(lanes) if lanes.size else lanes

    def numbers(self, writer: str, lanes: Indices) -> Indices:
        """The number of each row's lane, or just that of lane 0 if `lanes` is empty."""
        known, numbers = self._by_writer.get(writer, (NO_INDICES, NO_INDICES))
        if (new := self.unknown(writer, lanes)).size:
            at = known.searchsorted(new)
            known = np.insert(known, at, new)
            numbers = np.insert(numbers, at, np.arange(self.count, self.count + new.size))
            self._by_writer[writer] = known, numbers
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
    return Traces(zeros((0,), LANE), *entries, *returns)


def with_lanes(traces: Traces, count: int) -> Traces:
    """`traces` with `count` lanes."""
    return _by_lane(traces, lambda array: resized(array, count, *array.shape[1:]))


def only(traces: Traces, kept: Array) -> Traces:
    """The traces of the lanes that are `kept`."""
    return repacked(_by_lane(traces, lambda array: array[: kept.size][kept]), 0)


def _by_lane(traces: Traces, change: Callable[[Array], Array]) -> Traces:
    names = "lanes", "cohorts", "returns", "waiting"
    return traces._replace(**{name: change(getattr(traces, name)) for name in names})


def repacked(traces: Traces, extra: int) -> Traces:
    """The traces, end to end. If `extra`, each has room for at least that many more entries.

    Every lane grows at once, so a batch over many lanes comes back for room only a few times.
    """
    lanes, lengths = traces.lanes.copy(), traces.lanes["length"]
    if extra:
        lanes["room"] = np.maximum(lanes["room"], np.maximum(2 * lengths, lengths + 2 * extra))
    else:
        lanes["room"] = lengths
    starts = offsets_of(lanes["room"])
    lanes["start"] = starts[:-1]
    within = np.arange(lengths.sum()) - np.repeat(offsets_of(lengths)[:-1], lengths)
    source = np.repeat(traces.lanes["start"], lengths) + within
    target = np.repeat(lanes["start"], lengths) + within

    def moved(old: Array) -> Array:
        new = zeros((int(starts[-1]),), old.dtype)
        new[target] = old[source]
        return new

    slots, values, cutoffs = map(moved, (traces.slots, traces.values, traces.cutoffs))
    return traces._replace(lanes=lanes, slots=slots, values=values, cutoffs=cutoffs)
