"""A coder's state as named arrays for a checkpoint, and its map as bytes for a frozen `Auto`.

The names here are part of the stored format. What is read is checked, as kernels index with it.
"""

import functools
import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from ilstd_core.data.observations import MAX_LABELS
from ilstd_core.data.schema import Schema
from ilstd_core.encoders.auto import feature_map
from ilstd_core.encoders.auto.options import MAX_COMBINATIONS, Options
from ilstd_core.errors import InvalidInput
from ilstd_core.kernels.arrays import checked_copy, in_range
from ilstd_core.kernels.bounds import Bounds
from ilstd_core.kernels.encoding import FeatureMap, Memory
from ilstd_core.kernels.observing import FILLED, NEVER, Scales
from ilstd_core.kernels.state import Array

# In the order of a frozen `Auto`. Those of release 1.1.0 end with the combinations.
_PARTS = (
    *("centre", "gain", "low", "high", "from_row", "from_change", "rates", "trend_gain"),
    *("columns", "projection", "label_inputs", "reward_weights", "combinations"),
    *("periods", "largest_step", "patience", "outliers", "drifting"),
)
# Under these, features stay finite.
_LARGEST_WEIGHT, _LARGEST_SLOPE, _LARGEST = 1e60, 1e15, 1e301
# With any other map, A, b and θ would mean something else.
_exact_copy = functools.partial(checked_copy, exact=True)


def to_arrays(fitted: FeatureMap) -> dict[str, Array]:
    """Copies of the map's parts. `combinations` has no columns if it makes none."""
    combinations = fitted.combinations[: fitted.combined[0]].astype(np.int64)
    parts = fitted._asdict() | fitted.scales._asdict() | {"combinations": combinations}
    return {name: parts[name].copy() for name in _PARTS}


def from_arrays(parts: Mapping[str, Any], auto: Options, schema: Schema) -> FeatureMap:
    """Reverse `to_arrays`. Raises ValueError if it cannot be right."""
    columns = _exact_copy("columns", parts["columns"], (None,), 0, schema.width - 1, np.int64)
    count, related = columns.size, columns.size if len(parts["from_row"]) else 0
    # With these, a map of release 1.1.0 gives the features that it gave then.
    earlier = {"largest_step": NEVER, "patience": NEVER, "outliers": 0.0}
    parts = {"drifting": np.empty(0, np.int64), **parts}
    parts = {"periods": np.empty(0), **{n: np.full(count, x) for n, x in earlier.items()}, **parts}

    def weights(name: str, *shape: int | None) -> Array:
        return _exact_copy(name, parts[name], shape, -_LARGEST_WEIGHT, _LARGEST_WEIGHT)

    def slopes(name: str, *shape: int) -> Array:
        """They only fill in missing cells."""
        return checked_copy(name, parts[name], shape, -_LARGEST_SLOPE, _LARGEST_SLOPE)

    def sizes(name: str) -> Array:
        return _exact_copy(name, parts[name], (count,), 0, _LARGEST)

    labels = _exact_copy("labels", parts["label_inputs"], (None,), 0, MAX_LABELS, np.int64)
    joint = _exact_copy("joint", parts["combinations"], (None, None), 0, MAX_LABELS, np.int64)
    rates = _exact_copy("rates", parts["rates"], (None,), 0, 1)
    periods = _exact_copy("periods", parts["periods"], (None,), 1, _LARGEST)
    scales = Scales(
        not auto.fitted,
        _exact_copy("centre", parts["centre"], (count,), -1e31, 1e31),
        sizes("gain"),
        weights("low", count),
        weights("high", count),
        sizes("largest_step"),
        sizes("outliers"),
        sizes("patience"),
        slopes("from_row", related, related),
        slopes("from_change", related, 2 * related),
        rates,
        weights("trend_gain", rates.size, None),
    )
    inputs = count + scales.trend_gain.size + 2 * periods.size + labels.size
    combinations = feature_map.room_for_combinations(schema.width if joint.shape[1] else 0)
    combinations[: len(joint)] = joint
    fitted = FeatureMap(
        columns,
        scales,
        schema.clock if isinstance(schema.clock, int) else -1,
        periods,
        labels,
        weights("projection", inputs + 1, None),
        combinations,
        np.array([len(combinations[: len(joint)])]),
        weights("reward_weights", None, None),
        _exact_copy("drifting", parts["drifting"], (None,), 0, count - 1, np.int64),
    )
    fits = feature_map.dense_count(fitted) + MAX_LABELS + MAX_COMBINATIONS <= auto.feature_count
    fits &= scales.trend_gain.shape[1] <= count and fitted.reward_weights.shape[1] <= 1 + count
    if not fits or (periods.size and not 0 <= fitted.clock < schema.width):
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
