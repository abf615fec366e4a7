"""What a checkpoint holds, in the current format. docs/durability.md says what it all means.

These names and types are the format, whatever the kernels call them. To store something new, add
a line with a `default`, which older files then get. Any other change needs a migration.
Every float is a statistic, in the sense of `in_range`, unless its member is `exact`.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ilstd_core.kernels.arrays import in_range

# A larger number could overflow in the first step after it is loaded.
_LARGEST = 1e290


class Field(NamedTuple):
    """One field of a stored record."""

    name: str
    dtype: Any = "f8"
    default: float | None = None
    runtime: str = ""
    """Its name in the kernels' record, if that differs."""
    low: float = -_LARGEST
    high: float = _LARGEST


class Member(NamedTuple):
    """One stored array."""

    dtype: str | tuple[Field, ...]
    axes: str
    """Each axis's length: a number, or the name of a size."""
    path: str = ""
    """Where it lies in the learner's `State`. Without a path, `snapshot` converts it itself."""
    default: float | None = None
    low: float = -_LARGEST
    exact: bool = False

    def shape(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        """Its shape in a checkpoint of these sizes."""
        return tuple(int(axis) if axis.isdigit() else sizes[axis] for axis in self.axes.split())


def _zeroed(names: str, dtype: Any = "f8", **bounds: Any) -> tuple[Field, ...]:
    return tuple(Field(name, dtype, default=0, **bounds) for name in names.split())


COUNTERS = (
    Field("steps", "i8"),
    Field("forgotten", "i8", default=0),
    Field("episodes", "i8"),
    Field("seen", "i8"),
    Field("initialised", "i8"),
    Field("mean_active", low=0, high=2**62),
    *_zeroed("recent_active peak_active", low=0, high=2**62),
    Field("sample_weight", low=1, high=4),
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
    Field("refinements", "i8"),
    Field("recoveries", "i8"),
)
MOMENTS = (
    Field("count", low=0),
    Field("total"),
    Field("square", low=0),
    Field("mass", low=0),
    *_zeroed("dropped marked"),
)
SIGNAL = (
    Field("td_square", low=0),
    Field("td_absolute"),
    Field("baseline"),
    Field("dead_band"),
    Field("ridge_strength"),
    Field("prior_value"),
    Field("distrust", default=0, low=0, high=1),
    Field("trust_sums", ("f8", 4), default=0),
    Field("start_value"),
    Field("scored", ("f8", 2)),
    Field("error_square", ("f8", 2), low=0),
    Field("returns", ("f8", 2)),
    Field("return_square", ("f8", 2)),
)
LANE = (
    Field("start", "i8"),
    Field("room", "i8"),
    Field("length", "i8"),
    Field("in_order", "i8", default=0),
    Field("discount", low=0, high=1),
    Field("running", "i8"),
    Field("next_projection", default=0),
    Field("next_norm", default=1e200),  # So any state counts as following a φ′ that is not known.
    *_zeroed("fold", "i8", low=0, high=15),
    *_zeroed("block_began", "i8"),
    *_zeroed("episode_fold", "i8", low=0, high=15),
    *_zeroed("block_horizons"),
    *_zeroed("episode_weight importance follow_on", low=0, high=2.0**64),
)
COHORT = tuple(map(Field, ("count", "newest", "w", "ww", "ee", "ew", "g", "gg", "gw")))
PROGRESS = (
    *_zeroed("steps dealt ended", "i8", low=0, high=2**62),
    *_zeroed("periods", "i8", low=0, high=31),
    *_zeroed("exposure period_horizons open_horizons", low=0),
)
FOLD = (
    *_zeroed("steps steps_2 ramp ramp_2 ratios ratio_squares horizons blocks blocks_2", low=0),
    *_zeroed("starts starts_2 finished finished_2 realised stream_realised breaks", low=0),
    *_zeroed("stream_estimated"),
)
FOLD_SIGNAL = _zeroed("rewards returns stream")
RETURN_MOMENTS = (
    *_zeroed("weight weight_2 second fourth total_changes ending_changes", low=0),
    *_zeroed("mean third endings last_total last_ending open_rewards"),
)
RANGES = (
    *_zeroed("steps residuals", "i8", low=0, high=2**62),
    *_zeroed("horizons due_at fast slow usual_square last_square surprise_square", low=0),
    *_zeroed("fast_rate slow_rate usual_rate", low=0, high=1),
    *_zeroed("value_mean"),
    *_zeroed("value_variance count size", low=0),
    *_zeroed("nudges", ("f8", 2), low=-10, high=10),
    *_zeroed("knot_counts knot_sizes", ("f8", 9), low=0),
    *_zeroed("histogram", ("f8", (2, 128)), low=0),
)
WAITING = (
    *_zeroed("oldest", "i8", low=0, high=7),
    *_zeroed("count", "i8", low=0, high=8),
    *_zeroed("weights", ("f8", 8), low=0, high=1),
    *_zeroed("errors", ("f8", 8)),
    *_zeroed("places scales factors", ("f8", 8), low=0),
)
PERIOD = _zeroed("steps horizons rewards td_errors")

MEMBERS = {
    "counters": Member(COUNTERS, "1", "counters"),
    "signals": Member(SIGNAL, "signals", "signals"),
    "features": Member("u4", "slots", "seen.features"),
    "moments": Member(MOMENTS, "slots", "seen.moments"),
    "theta": Member("f8", "signals slots", "weights.theta", exact=True),
    "b": Member("f8", "signals slots", "weights.b", exact=True),
    "mu": Member("f8", "signals slots", "weights.mu"),
    "ridge": Member("f8", "signals slots", "weights.ridge", low=0),
    "prior_rhs": Member("f8", "signals slots", "weights.prior_rhs"),
    "solved_theta": Member("f8", "signals slots", "weights.solved_theta"),
    "inverse": Member("f8", "inverted inverted", "inverse"),
    "a_offsets": Member("i8", "offsets"),
    "a_rows": Member("u4", "entries"),
    "a_values": Member("f8", "entries", exact=True),
    "lane_writers": Member("u4", "lanes"),
    "lane_labels": Member("u4", "lanes"),
    "lanes": Member(LANE, "lanes", "traces.lanes"),
    "trace_slots": Member("u4", "traced", "traces.slots"),
    "trace_values": Member("f8", "traced", "traces.values"),
    "trace_cutoffs": Member("f8", "traced", "traces.cutoffs"),
    "cohorts": Member(COHORT, "lanes signals 2", "traces.cohorts"),
    "lane_returns": Member("f8", "lanes signals", "traces.returns", default=0),
    "waiting": Member(WAITING, "lanes signals", "traces.waiting", default=0),
    "ranges": Member(RANGES, "signals", "folds.ranges", default=0),
    "return_moments": Member(RETURN_MOMENTS, "2 signals", "folds.moments", default=0),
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
    """The array `name`, with any defaults. Raises unless it fits the schema."""
    member = MEMBERS[name]
    if name not in arrays and member.default is not None:
        return np.full(member.shape(sizes), member.default, _dtype(member))
    array: NDArray[Any] = arrays[name]
    require(array.shape == member.shape(sizes), f"the shape of {name}")
    if isinstance(member.dtype, str):
        require(array.dtype == member.dtype, f"the type of {name}")
        return in_range(name, array, member.low, _LARGEST, exact=member.exact)
    complete = np.empty(array.shape, _dtype(member))
    for field in member.dtype:
        what = f"{name}.{field.name}"
        if field.default is not None and field.name not in (array.dtype.names or ()):
            complete[field.name] = field.default
        else:
            require(array.dtype[field.name] == np.dtype(field.dtype), f"the type of {what}")
            complete[field.name] = in_range(what, array[field.name], field.low, field.high)
    return complete


def _dtype(member: Member) -> np.dtype[Any]:
    fields = member.dtype
    return np.dtype(fields if isinstance(fields, str) else [(f.name, f.dtype) for f in fields])


def require(holds: object, what: str) -> None:
    """Raise the ValueError that `checkpoint.reading` reports as damage, unless `holds`."""
    if not holds:
        raise ValueError(f"{what} cannot be right")
