"""The methods that an `Evaluator` shares with a `Writer` and with a `Session`."""

import functools
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ilstd.single_rows import ROW_SIZE, gather, suffice_for
from ilstd_core.batch import COLUMNS, Batch, Prediction, make_batch
from ilstd_core.errors import LimitExceeded
from ilstd_core.features import (
    EMPTY,
    Features,
    Floats,
    Indices,
    Offsets,
    Rows,
    Sparse,
    as_rows,
    as_vector,
    is_single,
    stack,
)
from ilstd_core.limits import MAX_INDEX, Limits, size_text
from ilstd_core.settings import Settings

_MAX_DENSE_BYTES = 2**31
_LANE, _RATIO = 0, 1.0  # The defaults of `add`, which it need not check.
_WHOLE = frozenset({int, np.int64, np.int32})
_REAL = _WHOLE | {float, np.float64, np.float32}
_TRUTH = frozenset({bool, np.bool_})
_ARGUMENTS = ["phi", "next_phi", "terminated", "truncated"] + [
    column.keyword for name, column in COLUMNS.items() if name != "flags"
]


class _Configured(ABC):
    _limits: Limits

    @property
    @abstractmethod
    def settings(self) -> Settings:
        """What the session was created with."""

    def _shaped(self, values: Floats, *, single: bool = False) -> Any:
        """Drop the axes of (rows, signals) that the caller did not ask for."""
        if self.settings.signals > 1:
            return values[0] if single else values
        return float(values[0, 0]) if single else values[:, 0]


class Feeds(_Configured):
    """Takes transitions. Bad input raises `InvalidInput` and changes nothing."""

    def add(
        self,
        phi: Features,
        reward: Any,
        next_phi: Features,
        *,
        terminated: bool = False,
        truncated: bool = False,
        lane: int = _LANE,
        discount: float | None = None,
        ratio: float = _RATIO,
    ) -> None:
        """Add one transition.

        Args:
            phi: The state's features, or its observation if the session has an encoder.
            reward: A number, or one for each signal.
            next_phi: The next state's. It may be None if `terminated`.
            terminated: The episode ended, and nothing more is earned.
            truncated: The episode was cut short, so the next state's value still counts.
            lane: Which of several interleaved agents this is. Each has its own trace.
            discount: This step's discount, in place of the session's γ.
            ratio: The importance ratio ρ, to evaluate a policy other than the one that acted.
        """
        width, most, peak = self._quick_bounds
        if type(phi) is not Sparse:
            phi = as_vector("phi", phi, width)
        if type(next_phi) is not Sparse and next_phi is not None:
            next_phi = as_vector("next_phi", next_phi, width)
        following = next_phi or EMPTY
        size = phi.size + following.size
        # Plainly good input takes this quick way. All else is for the general check to judge.
        if (
            size <= most
            and phi.top < width > following.top
            and phi.peak <= peak >= following.peak
            and type(reward) in _REAL
            and -peak <= reward <= peak
            and (terminated is False or type(terminated) in _TRUTH)
            and (truncated is False or type(truncated) in _TRUTH)
            and (next_phi is not None or terminated)
            and (lane is _LANE or (type(lane) in _WHOLE and 0 <= lane <= MAX_INDEX))
            and (discount is None or (type(discount) in _REAL and 0 <= discount <= 1))
            and (ratio is _RATIO or (type(ratio) in _REAL and 0.0 <= ratio <= peak))
        ):
            fields = (
                phi.index_bytes,
                phi.value_bytes,
                following.index_bytes,
                following.value_bytes,
                terminated,
                truncated,
                reward,
                lane,
                discount,
                ratio,
            )
            self._hold(fields, size + ROW_SIZE)
        else:
            self._learn(self._batch(locals(), single=True), Prediction.NONE)

    def add_batch(
        self,
        phi: Features,
        reward: ArrayLike,
        next_phi: Features,
        *,
        terminated: ArrayLike = False,
        truncated: ArrayLike = False,
        lane: ArrayLike = 0,
        discount: ArrayLike | None = None,
        ratio: ArrayLike = 1.0,
    ) -> None:
        """Like `add`, with one row per transition. A single value stands for every row."""
        self._learn(self._batch(locals(), single=False), Prediction.NONE)

    def step(
        self,
        phi: Features,
        reward: ArrayLike,
        next_phi: Features,
        *,
        terminated: ArrayLike = False,
        truncated: ArrayLike = False,
        lane: ArrayLike = 0,
        discount: ArrayLike | None = None,
        ratio: ArrayLike = 1.0,
    ) -> Any:
        """Add a transition or a batch, then return V(next_phi), which is 0 where terminated."""
        batch = self._batch(locals(), single=(single := is_single(phi)))
        return self._shaped(self._learn(batch, Prediction.NEXT), single=single)

    def replay(
        self,
        phi: Features,
        reward: ArrayLike,
        next_phi: Features,
        *,
        terminated: ArrayLike = False,
        truncated: ArrayLike = False,
        lane: ArrayLike = 0,
        discount: ArrayLike | None = None,
        ratio: ArrayLike = 1.0,
    ) -> Any:
        """Add a batch, and return V(phi) of each row as predicted just before learning from it."""
        batch = self._batch(locals(), single=False)
        return self._shaped(self._learn(batch, Prediction.BEFORE_EACH))

    @functools.cached_property
    def _quick_bounds(self) -> tuple[int, int, float]:
        most = self._limits.active_features if suffice_for(self.settings) else -1
        return self.settings.width, most, self._limits.magnitude

    def _hold(self, fields: tuple[Any, ...], size: int) -> None:
        """Take one checked row of about `size` numbers. `single_rows.gather` reads its fields."""
        self._learn(gather(list(fields), self.settings), Prediction.NONE)

    def _batch(self, arguments: dict[str, Any], *, single: bool) -> Batch:
        """The checked batch for the `locals()` of one of the methods above."""
        given = {name: arguments[name] for name in _ARGUMENTS}
        return make_batch(self.settings, self._limits, single=single, **given)

    @abstractmethod
    def _learn(self, batch: Batch, prediction: Prediction) -> Floats: ...


class Answers(_Configured):
    """Answers queries. A method that has blown up raises `Diverged`."""

    def value(self, phi: Features) -> Any:
        """What a state is worth: a float, or an array of one for each signal."""
        vector = as_vector("phi", phi, self.settings.width)
        rows = stack([vector])
        if not vector.fits(self.settings.width, self._limits):
            rows.check("phi", self.settings.width, self._limits)
        return self._shaped(self._values(rows), single=True)

    def values(self, phis: Features) -> Any:
        """What each state of a batch is worth, as an array."""
        return self._shaped(self._values(self._rows(phis)))

    def coverage(self, phis: Features) -> Offsets:
        """For each state of a batch, in how many transitions its least seen feature was active."""
        return self._coverage(self._rows(phis))

    def weights(self, *, sparse: bool = False) -> Any:
        """θ, of shape (features,) or (features, signals).

        With `sparse=True` it is a SciPy COO array of that shape, over the features seen.
        """
        features, weights = self._weights()
        shape = (self.settings.features, self.settings.signals)[: 1 + (weights.shape[1] > 1)]
        if sparse:
            import scipy.sparse  # noqa: PLC0415 - slow to load, and seldom needed.

            rows, signals = np.indices(weights.shape).reshape(2, -1)
            places: Any = (features[rows].astype(np.int64), signals)[: len(shape)]
            return scipy.sparse.coo_array((weights.ravel(), places), shape=shape)
        size = 8 * self.settings.features * self.settings.signals
        if size > _MAX_DENSE_BYTES:
            raise LimitExceeded(f"dense weights would take {size_text(size)}: pass sparse=True")
        dense = np.zeros(shape)
        dense[features] = self._shaped(weights)
        return dense

    def _rows(self, phis: Features) -> Rows:
        rows = as_rows("phi", phis, self.settings.width, single=is_single(phis))
        rows.check("phi", self.settings.width, self._limits)
        return rows

    @abstractmethod
    def _values(self, rows: Rows) -> Floats: ...

    @abstractmethod
    def _coverage(self, rows: Rows) -> Offsets: ...

    @abstractmethod
    def _weights(self) -> tuple[Indices, Floats]: ...
