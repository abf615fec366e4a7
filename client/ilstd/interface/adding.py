"""The four ways to add transitions, which an `Evaluator` and a `Writer` share."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ilstd.interface.conversion import ConversionMixin
from ilstd.interface.single_rows import ROW_SIZE, Row, plain_rewards
from ilstd_core.data.arrays import numeric_array
from ilstd_core.data.batch import COLUMNS, Batch, Prediction
from ilstd_core.data.conversion import make_batch
from ilstd_core.data.features import EMPTY, Features, Floats, Sparse
from ilstd_core.data.schema import Cells
from ilstd_core.data.states import is_one_state
from ilstd_core.estimates import Caveat
from ilstd_core.forecasts import PARTS, Forecast, checked_forecast_level
from ilstd_core.limits import MAX_INDEX, Limits
from ilstd_core.settings import Settings

_LANE, _RATIO = 0, 1.0  # The defaults of `add`, which it need not check.
_WHOLE = frozenset({int, np.int64, np.int32})
_REAL = _WHOLE | {float, np.float64, np.float32}
_CONVERTED = frozenset({Sparse, Cells})
_TRUTH = frozenset({bool, np.bool_})
_ARGUMENTS = ["phi", "next_phi", "terminated", "truncated"] + [
    column.keyword for name, column in COLUMNS.items() if name != "flags"
]


class AddingMixin(ConversionMixin):
    """Takes transitions. Bad input raises `InvalidInput` and changes nothing."""

    def __init__(self, settings: Settings, limits: Limits) -> None:
        self._settings, self._limits = settings, limits
        most = -1 if settings.actions else limits.active_features  # A single row holds no action.
        self._row_bounds = settings.width or -1, most, limits.magnitude, settings.signals

    @property
    def settings(self) -> Settings:
        """What the session or the evaluator was created with."""
        return self._settings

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
        action: ArrayLike | None = None,
        policy: ArrayLike | None = None,
        next_policy: ArrayLike | None = None,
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
                With `actions` it is optional, and sharpens the estimate.
            action: With the setting `actions`, the action that was taken.
            policy: With `actions`, what the evaluated policy does at `phi`: a row of
                probabilities, or one action.
            next_policy: The same at `next_phi`. It may be left out if `terminated`.
        """
        row = self._quick_row(phi, reward, next_phi, terminated, truncated, lane, discount, ratio)
        if row and action is policy is next_policy is None:
            self._hold(row)
        else:
            self._learn(self._batch(locals(), single=True))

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
        action: ArrayLike | None = None,
        policy: ArrayLike | None = None,
        next_policy: ArrayLike | None = None,
    ) -> None:
        """Like `add`, with one row per transition. A single value stands for every row."""
        self._learn(self._batch(locals(), single=False))

    def step(
        self,
        phi: Features,
        reward: ArrayLike,
        next_phi: Features,
        *,
        terminated: ArrayLike = False,
        truncated: ArrayLike = False,
        lane: ArrayLike = _LANE,
        discount: ArrayLike | None = None,
        ratio: ArrayLike = _RATIO,
        action: ArrayLike | None = None,
        policy: ArrayLike | None = None,
        next_policy: ArrayLike | None = None,
        level: float | None = None,
    ) -> Any:
        """Add a transition or a batch, then return V(next_phi), which is 0 where terminated.

        Given a `level` such as 0.95, it returns a `Forecast`, which also has the step's `surprise`.
        """
        level = 0.0 if level is None else checked_forecast_level(self.settings, level)
        single = type(phi) is Sparse or self._is_one_transition(phi, reward)
        if single and action is policy is next_policy is None:
            given = phi, reward, next_phi, terminated, truncated, lane, discount, ratio
            if row := self._quick_row(*given):
                return self._step(row, level)
        return self._predict(self._batch(locals(), single=single), Prediction.NEXT, single=single)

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
        action: ArrayLike | None = None,
        policy: ArrayLike | None = None,
        next_policy: ArrayLike | None = None,
        level: float | None = None,
    ) -> Any:
        """Add a batch, and return V(phi) of each row as predicted just before learning from it.

        Given a `level`, it returns a `Forecast`, as `step` does.
        """
        level = 0.0 if level is None else checked_forecast_level(self.settings, level)
        batch = self._batch(locals(), single=False)
        return self._predict(batch, Prediction.BEFORE_EACH, single=False)

    def _is_one_transition(self, phi: Features, reward: ArrayLike) -> bool:
        settings, schema = self.settings, self._schema
        if type(reward) in _REAL:
            if type(phi) is np.ndarray and schema.width and phi.shape == (schema.width,):
                return True
        elif not settings.width and numeric_array("reward", reward).size > settings.signals:
            return False
        return is_one_state(phi, settings.width, schema)

    def _quick_row(
        self,
        phi: Features,
        reward: Any,
        next_phi: Features,
        terminated: Any,
        truncated: Any,
        lane: Any,
        discount: Any,
        ratio: Any,
    ) -> Row | None:
        """A plainly good transition as a row, or None to leave it for the general check."""
        width, most, peak, signals = self._row_bounds
        now: Any = phi
        then: Any = next_phi
        if type(now) not in _CONVERTED:
            now = self._quick_state(phi)
        if type(then) not in _CONVERTED:
            then = self._terminal_state() if then is None else self._quick_state(then, "next_phi")
        states: Row = ()
        if type(now) is Sparse is type(then):
            size = now.size + then.size
            if size <= most and now.top < width > then.top and now.peak <= peak >= then.peak:
                states = now.index_bytes, now.value_bytes, then.index_bytes, then.value_bytes
        elif type(now) is Cells is type(then) and most >= 0:
            size = len(now.data) // 4
            if now.schema is then.schema is self._schema:
                states = now.data, now.schema, then.data, then.schema
        if (
            states
            and (
                type(reward) in _REAL and -peak <= reward <= peak
                if signals == 1
                else (reward := plain_rewards(reward, signals, peak))
            )
            and (terminated is False or type(terminated) in _TRUTH)
            and (truncated is False or type(truncated) in _TRUTH)
            and (next_phi is not None or terminated)
            and (lane is _LANE or (type(lane) in _WHOLE and 0 <= lane <= MAX_INDEX))
            and (discount is None or (type(discount) in _REAL and 0 <= discount <= 1))
            and (ratio is _RATIO or (type(ratio) in _REAL and 0.0 <= ratio <= peak))
        ):
            size += ROW_SIZE * signals
            return states + (terminated, truncated, reward, lane, discount, ratio, size)  # noqa: RUF005
        return None

    def _terminal_state(self) -> Sparse | Cells | None:
        """What stands for a φ′ of None."""
        return EMPTY if self._settings.width else self._quick_state([math.nan] * self._schema.width)

    def _batch(self, arguments: dict[str, Any], *, single: bool) -> Batch:
        """The checked batch for the `locals()` of one of the methods above."""
        given = {name: arguments[name] for name in _ARGUMENTS}
        schema = self._schema
        batch = make_batch(self.settings, self._limits, single=single, schema=schema, **given)
        if (extended := schema.after(batch)) is not schema:
            self._extend_schema(batch)
        batch = extended.aligned(batch)
        return replace(batch, level=level) if (level := arguments.get("level")) else batch

    def _forecast(
        self, rows: Floats, level: float, warnings: tuple[Caveat, ...], *, single: bool
    ) -> Forecast:
        """What the learner gave for transitions with a level, in the form that was asked for."""
        if single and rows.size == PARTS:
            return Forecast.of(rows.ravel().tolist(), level, warnings)
        table = rows.reshape(-1, PARTS, self._settings.signals)
        parts = [self._shaped(table[:, at], single=single) for at in range(PARTS)]
        return Forecast.of(parts, level, warnings)

    def _extend_schema(self, batch: Batch) -> None:
        """Remember what a batch adds to the schema, unless the learner is at hand to do so."""

    @abstractmethod
    def _hold(self, row: Row) -> None:
        """Take one checked row."""

    @abstractmethod
    def _learn(self, batch: Batch) -> None:
        """Take a checked batch, whose arrays may be the caller's."""

    @abstractmethod
    def _step(self, row: Row, level: float) -> Any:
        """Take one checked row, and return the value or the forecast of its next state."""

    @abstractmethod
    def _predict(self, batch: Batch, prediction: Prediction, *, single: bool) -> Any:
        """Take a checked batch, and return its values or forecasts."""
