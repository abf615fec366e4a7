"""What a checkpoint holds, in the current format. docs/durability.md says what it all means.

These names and types are the format, whatever the kernels call them. To store something new, add
a line with a `default`, which older files then get. Any other change needs a migration.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# A larger number could overflow in the first step after it is loaded.
_LARGEST = 1e290


class Field(NamedTuple):
    """One field of a stored record."""

    name: str
    dtype: Any = "f8"
    default: float | None = None
    runtime: str = ""
    """Its name in the kernels' record, if that differs."""


class Member(NamedTuple):
    """One stored array."""

    dtype: str | tuple[Field, ...]
    axes: str
    """Each axis's length: a number, or the name of a size."""
    path: str = ""
    """Where it lies in the learner's `State`. Without a path, `snapshot` converts it itself."""
    default: float | None = None

    def shape(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        """Its shape in a checkpoint of these sizes."""
        return tuple(int(axis) if axis.isdigit() else sizes[axis] for axis in self.axes.split())


def _zeroed(names: str, dtype: str = "f8") -> tuple[Field, ...]:
    return tuple(Field(name, dtype, default=0) for name in names.split())


COUNTERS = (
    Field("steps", "i8"),
    Field("episodes", "i8"),
    Field("seen", "i8"),
    Field("initialised", "i8"),
    Field("mean_active"),
    Field("sample_weight"),
    Field("random", "u8"),
    Field("reward_peak"),
    Field("diverged", "i8"),
    Field("discontinuities", "i8"),
    Field("clipped", "i8"),
    Field("scored", "i8"),
    Field("starts", "i8"),
    Field("due_at", "i8"),
    Field("check_at", "i8"),
    Field("paused_until", "i8"),
    Field("refine_at", "i8"),
    Field("rescale_at", "i8"),
    Field("solved_at", "i8"),
    Field("relapses", "i8"),
    Field("work", "i8"),
    Field("refinements", "i8"),
    Field("recoveries", "i8"),
)
MOMENTS = (
    Field("count"),
    Field("total"),
    Field("square"),
    Field("mass"),
    *_zeroed("dropped marked"),
)
SIGNAL = (
    Field("td_square"),
    Field("td_absolute"),
    Field("baseline"),
    Field("dead_band"),
    Field("ridge_strength"),
    Field("prior_value"),
    Field("start_value"),
    Field("scored", ("f8", 2)),
    Field("error_square", ("f8", 2)),
    Field("returns", ("f8", 2)),
    Field("return_square", ("f8", 2)),
)
LANE = (
    Field("start", "i8"),
    Field("room", "i8"),
    Field("length", "i8"),
    Field("discount"),
    Field("running", "i8"),
    Field("next_projection", default=0),
    Field("next_norm", default=1e200),  # So any state counts as following a φ′ that is not known.
    *_zeroed("fold block_began episode_fold", "i8"),
    *_zeroed("block_horizons episode_weight importance follow_on"),
)
COHORT = tuple(map(Field, ("count", "newest", "w", "ww", "ee", "ew", "g", "gg", "gw")))
PROGRESS = (*_zeroed("steps dealt ended periods", "i8"), *_zeroed("exposure period_horizons"))
FOLD = _zeroed(
    "steps steps_2 ramp ramp_2 ratios ratio_squares horizons blocks blocks_2 starts starts_2 "
    "finished finished_2 realised stream_realised stream_estimated"
)
FOLD_SIGNAL = _zeroed("rewards returns returns_2 return_squares_2 stream")
PERIOD = _zeroed("steps horizons rewards td_errors")

MEMBERS = {
    "counters": Member(COUNTERS, "1", "counters"),
    "signals": Member(SIGNAL, "signals", "signals"),
    "features": Member("u4", "slots", "seen.features"),
    "moments": Member(MOMENTS, "slots", "seen.moments"),
    "theta": Member("f8", "signals slots", "weights.theta"),
    "b": Member("f8", "signals slots", "weights.b"),
    "mu": Member("f8", "signals slots", "weights.mu"),
    "ridge": Member("f8", "signals slots", "weights.ridge"),
    "prior_rhs": Member("f8", "signals slots", "weights.prior_rhs"),
    "solved_theta": Member("f8", "signals slots", "weights.solved_theta"),
    "inverse": Member("f8", "inverted inverted", "inverse"),
    "a_offsets": Member("i8", "offsets"),
    "a_rows": Member("u4", "entries"),
    "a_values": Member("f8", "entries"),
    "lane_writers": Member("u4", "lanes"),
    "lane_labels": Member("u4", "lanes"),
    "lanes": Member(LANE, "lanes", "traces.lanes"),
    "trace_slots": Member("u4", "traced", "traces.slots"),
    "trace_values": Member("f8", "traced", "traces.values"),
    "trace_cutoffs": Member("f8", "traced", "traces.cutoffs"),
    "cohorts": Member(COHORT, "lanes signals 2", "traces.cohorts"),
    "lane_returns": Member("f8", "lanes signals", "traces.returns", default=0),
    "fold_progress": Member(PROGRESS, "1", "folds.progress", default=0),
    "fold_totals": Member(FOLD, "16", "folds.totals", default=0),
    "fold_signals": Member(FOLD_SIGNAL, "16 signals", "folds.by_signal", default=0),
    "history": Member(PERIOD, "32 signals", "folds.history", default=0),
    "fold_errors": Member("f8", "solved 16 slots", "folds.errors", default=0),
    "fold_tails": Member("f8", "16 slots", "folds.tails", default=0),
    "start_sums": Member("f8", "slots", "folds.starts", default=0),
    "exposure": Member("f8", "slots", "folds.exposure", default=0),
}


def to_stored(member: Member, array: NDArray[Any]) -> NDArray[Any]:
    """A copy of one of the learner's arrays, in its stored type."""
    if isinstance(member.dtype, str):
        return array.astype(member.dtype, order="C")
    stored = np.empty(array.shape, _dtype(member))
    for field in member.dtype:
        stored[field.name] = array[field.runtime or field.name]
    return stored


def from_stored(member: Member, stored: NDArray[Any], array: NDArray[Any]) -> None:
    """Copy a checked array into the learner's."""
    if isinstance(member.dtype, str):
        array[...] = stored
        return
    for field in member.dtype:
        array[field.runtime or field.name] = stored[field.name]


def checked(name: str, arrays: Mapping[str, Any], sizes: Mapping[str, int]) -> NDArray[Any]:
    """The array `name`, with any defaults. Raises unless it is finite and fits the schema."""
    member = MEMBERS[name]
    if name not in arrays and member.default is not None:
        return np.full(member.shape(sizes), member.default, _dtype(member))
    array: NDArray[Any] = arrays[name]
    if isinstance(member.dtype, str):
        typed, columns = array.dtype == member.dtype, [array]
    else:
        names = array.dtype.names or ()
        present = [f for f in member.dtype if f.name in names or f.default is None]
        typed = all(array.dtype[f.name] == np.dtype(f.dtype) for f in present)
        columns = [array[f.name] for f in present]
    require(typed and array.shape == member.shape(sizes), f"the type or shape of {name}")
    for column in columns:
        if column.dtype.kind == "f" and column.size:
            require(column.min() > -_LARGEST and column.max() < _LARGEST, name)
    if isinstance(member.dtype, str) or len(columns) == len(member.dtype):
        return array
    complete = np.empty(array.shape, _dtype(member))
    for field in member.dtype:
        complete[field.name] = array[field.name] if field.name in names else field.default
    return complete


def _dtype(member: Member) -> np.dtype[Any]:
    fields = member.dtype
    return np.dtype(fields if isinstance(fields, str) else [(f.name, f.dtype) for f in fields])


def require(holds: object, what: str) -> None:
    """Raise the ValueError that `checkpoint.reading` reports as damage, unless `holds`."""
    if not holds:
        raise ValueError(f"{what} cannot be right")
