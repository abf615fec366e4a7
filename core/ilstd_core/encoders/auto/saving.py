"""A feature map as named arrays for a checkpoint, and as bytes for a frozen `Auto`.

The names here are part of the stored format. What is read is checked, as kernels index with it.
"""

import functools
import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from ilstd_core.data.observations import MAX_LABELS
from ilstd_core.encoders.auto.description import MAX_COMBINATIONS, Auto
from ilstd_core.encoders.auto.feature_map import FeatureMap
from ilstd_core.errors import InvalidInput
from ilstd_core.kernels.arrays import checked_copy, in_range
from ilstd_core.kernels.observing import FILLED, Memory, Scales
from ilstd_core.kernels.state import Array

_SCALES = ("centre", "gain", "low", "high", "from_row", "from_change", "rates", "trend_gain")
_REST = ("columns", "projection", "label_inputs", "reward_weights", "combinations")
# Under these, features stay finite.
_LARGEST_WEIGHT, _LARGEST_SLOPE = 1e60, 1e15
# With any other map, A, b and θ would mean something else.
_exact_copy = functools.partial(checked_copy, exact=True)


def to_arrays(fitted: FeatureMap) -> dict[str, Array]:
    """Copies of the map's parts. `combinations` has no columns if it makes none."""
    width = len(next(iter(fitted.combinations), range(fitted.combines)))
    combinations = np.array([*fitted.combinations], np.int64).reshape(-1 if width else 0, width)
    parts = vars(fitted) | fitted.scales._asdict() | {"combinations": combinations}
    return {name: parts[name].copy() for name in _SCALES + _REST}


def from_arrays(parts: Mapping[str, Any], auto: Auto, width: int, *, adapts: bool) -> FeatureMap:
    """Reverse `to_arrays`, for `width` columns. Raises ValueError if it cannot be right."""

    def weights(name: str, *shape: int | None) -> Array:
        return _exact_copy(name, parts[name], shape, -_LARGEST_WEIGHT, _LARGEST_WEIGHT)

    def slopes(name: str, *shape: int) -> Array:
        """They only fill in missing cells."""
        return checked_copy(name, parts[name], shape, -_LARGEST_SLOPE, _LARGEST_SLOPE)

    columns = _exact_copy("columns", parts["columns"], (None,), 0, width - 1, np.int64)
    labels = _exact_copy("labels", parts["label_inputs"], (None,), 0, MAX_LABELS, np.int64)
    joint = _exact_copy("joint", parts["combinations"], (None, None), 0, MAX_LABELS, np.int64)
    count, related = columns.size, columns.size if len(parts["from_row"]) else 0
    rates = _exact_copy("rates", parts["rates"], (None,), 0, 1)
    scales = Scales(
        adapts,
        _exact_copy("centre", parts["centre"], (count,), -1e31, 1e31),
        _exact_copy("gain", parts["gain"], (count,), 0, 1e301),
        weights("low", count),
        weights("high", count),
        slopes("from_row", related, related),
        slopes("from_change", related, 2 * related),
        rates,
        weights("trend_gain", rates.size, None),
    )
    fitted = FeatureMap(
        columns,
        scales,
        weights("projection", count + scales.trend_gain.size + labels.size + 1, None),
        labels,
        weights("reward_weights", None, None),
        bool(joint.shape[1]),
        {tuple(row): number for number, row in enumerate(joint.tolist())},
    )
    fits = fitted.dense + MAX_LABELS + MAX_COMBINATIONS <= auto.feature_count
    fits &= scales.trend_gain.shape[1] <= count and fitted.reward_weights.shape[1] <= 1 + count
    if not (fits and len(fitted.combinations) == len(joint) <= MAX_COMBINATIONS):
        raise ValueError("the features cannot be right")
    return fitted


def memory_from(running: Array, history: Array, fitted: FeatureMap, lanes: int) -> Memory:
    """The stored histories of up to `lanes` lanes."""
    shape = (min(len(running), lanes), *fitted.new_memory(0).rows.shape[1:])
    # Only the cells as they were given may be NaN.
    rows = np.array(history, np.float64, order="C").reshape(shape)
    rows[:, FILLED:] = in_range("history", rows[:, FILLED:], -1e30, 1e30)
    return Memory(np.array(running, np.bool_).reshape(shape[0]), rows)


def to_bytes(fitted: FeatureMap) -> bytes:
    """The parts as `.npy` files, end to end."""
    file = io.BytesIO()
    for part in to_arrays(fitted).values():
        np.save(file, part, allow_pickle=False)
    return file.getvalue()


def from_bytes(data: bytes, auto: Auto, width: int) -> FeatureMap:
    """Reverse `to_bytes`. The map does not adapt."""
    file = io.BytesIO(data)
    try:
        parts = {name: np.lib.format.read_array(file) for name in _SCALES + _REST}
        return from_arrays(parts, auto, width, adapts=False)
    except (ValueError, TypeError, EOFError, MemoryError, OverflowError) as error:
        raise InvalidInput(f"fitted is not the state of a frozen Auto: {error}") from None
