"""The mean features of the states whose value is the policy's value, in folds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ilstd_core.data.features import Rows
from ilstd_core.kernels.acting import DEALING, deal, find_slots
from ilstd_core.kernels.arrays import checked_copy, total_bytes
from ilstd_core.kernels.state import Array
from ilstd_core.kernels.tallies import FOLDS
from ilstd_core.limits import MAX_INDEX

_LARGEST = 1e250


class Starts:
    """They are kept by feature, since an action that was never taken there may have no slot yet."""

    def __init__(self, half_life: float, block: float) -> None:
        """Each fold in turn takes the states of a `block` share of the steps, or just one state."""
        self._half_life, self._block = half_life, block
        self._dealing = np.zeros(1, DEALING)
        self._features = np.empty(0, np.uint32)
        self._sums = np.zeros((1, FOLDS))  # One row per feature, then the weights.

    @property
    def count(self) -> int:
        """How many states have been added."""
        return int(self._dealing["count"][0])

    @property
    def memory(self) -> int:
        """The bytes held."""
        return total_bytes((self._features, self._sums))

    @property
    def shares(self) -> Array:
        """Each fold's share of the weight."""
        return np.asarray(self._sums[-1] / max(self._sums[-1].sum(), 1e-300))

    def add(self, rows: Rows, steps: Array) -> None:
        """Add the states that were met at these steps."""
        placed = Rows(rows.offsets, self._places(rows.indices), rows.values)
        deal(self._dealing, self._sums, placed, steps, self._half_life, self._block)

    def by_slot(self, table: Array, seen: int) -> tuple[Array, float]:
        """Each fold's part of the mean, by fold and slot; and the 1-norm of what has no slot."""
        slots, parts = np.empty(self._features.size, np.int64), np.zeros((FOLDS, seen))
        find_slots(table, self._features, slots)
        parts[:, slots[slots >= 0]] = self._sums[:-1][slots >= 0].T
        weight = max(self._sums[-1].sum(), 1e-300)
        return parts / weight, float(np.abs(self._sums[:-1][slots < 0].sum(axis=1)).sum() / weight)

    def merge(self, other: "Starts", its_steps: int, steps: int) -> None:
        """Add the states of a session of `its_steps` steps, to a merged one of `steps`."""
        fade = 2 ** ((other._dealing["base"][0] - its_steps) / self._half_life)
        places = np.append(self._places(other._features), self._features.size)
        self._sums[places] += fade * np.roll(other._sums, self.count, axis=1)
        self._dealing["count"] += other.count
        self._dealing["base"] = steps

    def capture(self) -> dict[str, Array]:
        """A copy for a checkpoint."""
        parts = {name: self._dealing[name] for name in DEALING.names or ()}
        parts |= {"features": self._features, "sums": self._sums}
        return {name: part.copy() for name, part in parts.items()}

    def restore(self, stored: Mapping[str, Any], steps: int) -> None:
        """Reverse `capture`. Raises ValueError or KeyError if it cannot be right."""
        most = {"count": steps, "base": steps, "fold": FOLDS - 1, "until": _LARGEST}
        for name, high in most.items():
            self._dealing[name] = checked_copy(name, stored[name], (1,), 0, high)
        features = checked_copy("features", stored["features"], (None,), 0, MAX_INDEX, np.uint32)
        sums = checked_copy("sums", stored["sums"], (features.size + 1, FOLDS), -_LARGEST, _LARGEST)
        if (features[1:] <= features[:-1]).any() or (sums[-1] < 0).any():
            raise ValueError("the first states cannot be right")
        self._features, self._sums = features, sums

    def _places(self, features: Array) -> Array:
        """Each feature's row of the sums, which is made if need be."""
        known, places = self._features, self._features.searchsorted(features)
        new = features[known.take(places, mode="clip") != features] if known.size else features
        if new.size:
            at = known.searchsorted(new := np.unique(new))
            self._features, self._sums = np.insert(known, at, new), np.insert(self._sums, at, 0, 0)
            places = self._features.searchsorted(features)
        return places
