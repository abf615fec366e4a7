"""A coder's state as named arrays for a checkpoint, and its map as bytes for a frozen `Auto`.

The names here are part of the stored format. What is read is checked, as kernels index with it.
"""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from ilstd_core.data.observations import MAX_LABELS
from ilstd_core.data.schema import Schema
from ilstd_core.encoders.auto.options import MAX_COMBINATIONS, Options
from ilstd_core.errors import InvalidInput
from ilstd_core.kernels.arrays import checked_copy, in_range
from ilstd_core.kernels.bounds import Bounds
from ilstd_core.kernels.encoding import FeatureMap, Memory
from ilstd_core.kernels.observing import FILLED, NEVER, Scales
from ilstd_core.kernels.state import Array

# Under these, features stay finite.
_WEIGHT, _SLOPE, _LARGEST = 1e60, 1e15, 1e301
_WHOLE = {"columns", "label_inputs", "combinations", "drifting"}
# These only fill in missing cells. A change to any other would change what A, b and θ mean.
_INEXACT = {"from_row", "from_change"}
# Each part's axes and range, in the order of a frozen `Auto`. The axis "." may have any length.
_PARTS = {
    "centre": ("c", -1e31, 1e31),
    "gain": ("c", 0, _LARGEST),
    "low": ("c", -_WEIGHT, _WEIGHT),
    "high": ("c", -_WEIGHT, _WEIGHT),
    "from_row": ("rr", -_SLOPE, _SLOPE),
    "from_change": ("rR", -_SLOPE, _SLOPE),
    "rates": (".", 0, 1),
    "trend_gain": ("t.", -_WEIGHT, _WEIGHT),
    "columns": ("c", 0, _LARGEST),
    "projection": ("..", -_WEIGHT, _WEIGHT),
    "label_inputs": (".", 0, MAX_LABELS),
    "reward_weights": ("..", -_WEIGHT, _WEIGHT),
    "combinations": ("..", 0, MAX_LABELS),
    "periods": (".", 1, _LARGEST),
    "largest_step": ("c", 0, _LARGEST),
    "patience": ("c", 0, _LARGEST),
    "outliers": ("c", 0, _LARGEST),
    "drifting": (".", 0, _LARGEST),
    "spikes": ("c", 0, 1),
}


def to_arrays(fitted: FeatureMap) -> dict[str, Array]:
    """Copies of the map's parts. `combinations` has no columns if it makes none."""
    combinations = fitted.combinations[: fitted.combined[0]].astype(np.int64)
    parts = fitted._asdict() | fitted.scales._asdict() | {"combinations": combinations}
    return {name: parts[name].copy() for name in _PARTS}


def from_arrays(stored: Mapping[str, Any], auto: Options, schema: Schema) -> FeatureMap:
    """Reverse `to_arrays`. Raises ValueError if it cannot be right."""
    count = len(stored["columns"])
    related = count if len(stored["from_row"]) else 0
    lengths = {"c": count, "r": related, "R": 2 * related, "t": len(stored["rates"])}
    # A map of release 1.1.0 lacks these. With them, it gives the features that it gave then.
    later = dict.fromkeys(["largest_step", "patience"], np.full(count, NEVER))
    later |= dict.fromkeys(["outliers", "spikes"], np.zeros(count))
    parts: dict[str, Any] = {"periods": np.empty(0), "drifting": np.empty(0, np.int64), **later}
    parts |= {name: stored[name] for name in _PARTS if name in stored}
    for name, (axes, low, high) in _PARTS.items():
        shape, dtype = tuple(map(lengths.get, axes)), np.int64 if name in _WHOLE else np.float64
        exact = name not in _INEXACT
        parts[name] = checked_copy(name, parts[name], shape, low, high, dtype, exact=exact)
    used, clock = parts["combinations"], schema.clock if isinstance(schema.clock, int) else -1
    room = np.zeros((MAX_COMBINATIONS, schema.width) if used.shape[1] else (0, 0), np.int16)
    room[: len(used)] = used
    parts |= {"combinations": room, "combined": np.array([len(room[: len(used)])])}
    parts["scales"] = scales = Scales(not auto.fitted, *map(parts.pop, Scales._fields[1:]))
    fitted = FeatureMap(clock=clock, **parts)
    waves = fitted.units.start - 1 - fitted.trends.stop
    if not (
        waves == 2 * fitted.periods.size
        and (0 <= clock < schema.width or not waves)
        and fitted.units.stop + MAX_LABELS + MAX_COMBINATIONS <= auto.feature_count
        and fitted.columns.max(initial=-1) < schema.width
        and fitted.drifting.max(initial=-1) < count
        and max(scales.trend_gain.shape[1], fitted.reward_weights.shape[1] - 1) <= count
    ):
        raise ValueError("the features cannot be right")
    return fitted


def bounds_from(parts: Mapping[str, Any], new: Bounds, columns: int) -> Bounds:
    """The stored bounds, shaped like the `new` ones. Release 1.1.0 kept none, so any value goes."""
    if "bounds.column" not in parts:
        return new._replace(extremes=np.full(new.extremes.shape, _LARGEST))
    ranges = {"column": (-1, columns - 1), "extremes": (-np.inf, _LARGEST)}
    return Bounds._make(
        checked_copy(
            n, parts[f"bounds.{n}"], a.shape, *ranges.get(n, (-_LARGEST, _LARGEST)), a.dtype
        )
        for n, a in new._asdict().items()
    )


def memory_from(parts: Mapping[str, Any], new: Memory, lanes: int) -> Memory:
    """The stored memory of up to so many `lanes`, shaped like the `new` one."""
    count = min(len(parts["running"]), lanes)
    rows = np.array(parts["history"], np.float64, order="C").reshape(count, *new.rows.shape[1:])
    rows[:, FILLED:] = in_range("history", rows[:, FILLED:], -1e30, 1e30)  # Given cells may be NaN.
    shape = count, new.means.shape[1]
    means = checked_copy("means", parts.get("means", np.zeros(shape)), shape, -_LARGEST, _LARGEST)
    return Memory(np.array(parts["running"], np.bool_).reshape(count), rows, means)


def to_bytes(fitted: FeatureMap) -> bytes:
    """The parts as `.npy` files, end to end."""
    file = io.BytesIO()
    for part in to_arrays(fitted).values():
        np.save(file, part, allow_pickle=False)
    return file.getvalue()


def from_bytes(auto: Options) -> FeatureMap:
    """The map of a frozen `Auto`, which does not adapt."""
    file, size = io.BytesIO(auto.fitted_features), len(auto.fitted_features)
    try:
        parts = {name: np.lib.format.read_array(file) for name in _PARTS if file.tell() < size}
        return from_arrays(parts, auto, auto.schema)
    except (ValueError, TypeError, KeyError, EOFError, MemoryError, OverflowError) as error:
        raise InvalidInput(f"fitted is not the state of a frozen Auto: {error}") from None
