"""The methods that an `Evaluator` shares with a `Writer` and with a `Session`."""

import functools
import math
import threading
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ilstd.single_rows import ROW_SIZE, CellPacker, gather, suffice_for
from ilstd_core.arrays import numeric_array
from ilstd_core.batch import COLUMNS, Batch, Prediction, make_batch
from ilstd_core.errors import InvalidInput, LimitExceeded
from ilstd_core.features import (
    EMPTY,
    Features,
    Floats,
    Indices,
    Offsets,
    Rows,
    Sparse,
    as_vector,
    stack,
)
from ilstd_core.limits import MAX_INDEX, Limits, size_text
from ilstd_core.observations import Cells, Observations
from ilstd_core.schema import Schema
from ilstd_core.settings import Settings
from ilstd_core.states import as_states, is_one_state, with_history
from ilstd_core.tables import is_named

_MAX_DENSE_BYTES = 2**31
_EXTENDING = threading.Lock()
_LANE, _RATIO = 0, 1.0  # The defaults of `add`, which it need not check.
_WHOLE = frozenset({int, np.int64, np.int32})
_REAL = _WHOLE | {float, np.float64, np.float32}
_TRUTH = frozenset({bool, np.bool_})
_ARGUMENTS = ["phi", "next_phi", "terminated", "truncated"] + [
    column.keyword for name, column in COLUMNS.items() if name != "flags"
]


class _Configured(ABC):
    _limits: Limits
    _known_schema: Schema | None = None

    @property
    @abstractmethod
    def settings(self) -> Settings:
        """What the session was created with."""

    @property
    def _schema(self) -> Schema:
        """What is known here of the input's columns."""
        return self._known_schema or self.settings.encoding.schema

    def _shaped(self, values: Floats, *, single: bool = False) -> Any:
        """Drop the axes of (rows, signals) that the caller did not ask for."""
        if self.settings.signals > 1:
            return values[0] if single else values
        return float(values[0, 0]) if single else values[:, 0]


class Feeds(_Configured):
    """Takes transitions. Bad input raises `InvalidInput` and changes nothing."""

    _packer: CellPacker | None = None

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
        # Plainly good input takes this quick way. All else is for the general check to judge.
        first = phi if type(phi) is Sparse else self._quick_state(phi)
        second = next_phi if type(next_phi) is Sparse else self._quick_state(next_phi, first)
        states: Any = None
        if type(first) is Sparse is type(second):
            size = first.size + second.size
            if (
                size <= most
                and first.top < width > second.top
                and first.peak <= peak >= second.peak
            ):
                states = (
                    first.index_bytes,
                    first.value_bytes,
                    second.index_bytes,
                    second.value_bytes,
                )
        elif type(first) is Cells is type(second):
            states, size = (
                (first.data, first.schema, second.data, second.schema),
                len(first.data) // 4,
            )
        if (
            states
            and type(reward) in _REAL
            and -peak <= reward <= peak
            and (terminated is False or type(terminated) in _TRUTH)
            and (truncated is False or type(truncated) in _TRUTH)
            and (next_phi is not None or terminated)
            and (lane is _LANE or (type(lane) in _WHOLE and 0 <= lane <= MAX_INDEX))
            and (discount is None or (type(discount) in _REAL and 0 <= discount <= 1))
            and (ratio is _RATIO or (type(ratio) in _REAL and 0.0 <= ratio <= peak))
        ):
            fields = states + (terminated, truncated, reward, lane, discount, ratio)  # noqa: RUF005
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
        width, signals = self.settings.width, self.settings.signals
        several = not width and numeric_array("reward", reward).size > signals
        single = not several and is_one_state(phi, width, self._schema)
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
    ) -> Any:
        """Add a batch, and return V(phi) of each row as predicted just before learning from it."""
        batch = self._batch(locals(), single=False)
        return self._predict(batch, Prediction.BEFORE_EACH, single=False)

    @functools.cached_property
    def _quick_bounds(self) -> tuple[int, int, float]:
        most = self._limits.active_features if suffice_for(self.settings) else -1
        return self.settings.width or -1, most, self._limits.magnitude

    def _quick_state(self, given: Features, before: Any = None) -> Sparse | Cells | None:
        """An immutable copy of a plainly good state, or None to leave it to `_checked_state`.

        A φ′ may be None, if the φ `before` it is given.
        """
        width, most, peak = self._quick_bounds
        if most < 0 or (given is None and before is None):
            return None
        if width > 0:
            if given is None or is_named(given, single=True):
                return EMPTY if given is None else None
            vector = as_vector("next_phi" if before else "phi", given, width)
            return (
                vector
                if vector.top < width and vector.peak <= peak and vector.size <= most
                else None
            )
        packer, schema = self._packer, self._schema
        if type(given) is Cells and given.schema is schema:
            return given
        if packer is None or packer.schema is not schema:
            packer = self._packer = CellPacker(schema, peak)
        return packer.pack([math.nan] * schema.width if given is None else given)

    def _checked_state(self, given: Features) -> Features:
        """A checked copy of any state, which `add` takes in its place."""
        width, schema = self.settings.width, self._schema
        state, names = as_states("the observation", given, width, schema, single=True)
        state.check("the observation", width, self._limits)
        if not width:
            return state
        vector = as_vector("the observation", state, width)
        if names and not schema.names:  # The session has yet to learn them.
            return dict(zip(names, np.bincount(vector.indices, vector.values, width), strict=True))
        return vector

    def _checked_reward(self, given: object) -> Floats:
        """A checked copy of one transition's reward."""
        reward: Floats = COLUMNS["rewards"].convert(given, 1, self.settings)
        COLUMNS["rewards"].check(reward, self._limits)
        return reward if reward.size > 1 else reward[0, 0]

    def _hold(self, fields: tuple[Any, ...], size: int) -> None:
        """Take one checked row of about `size` numbers. `single_rows.gather` reads its fields."""
        self._learn(gather(list(fields), self.settings), Prediction.NONE)

    def _batch(self, arguments: dict[str, Any], *, single: bool) -> Batch:
        """The checked batch for the `locals()` of one of the methods above."""
        given = {name: arguments[name] for name in _ARGUMENTS}
        schema = self._schema
        batch = make_batch(self.settings, self._limits, single=single, schema=schema, **given)
        if (extended := schema.after(batch)) is not schema:
            self._extend_schema(batch)
        return extended.aligned(batch)

    def _extend_schema(self, batch: Batch) -> None:
        """Remember what a batch adds, so that `add` refuses what the server would."""
        with _EXTENDING:
            self._known_schema = self._schema.after(batch)

    def _predict(self, batch: Batch, prediction: Prediction, *, single: bool) -> Any:
        return self._shaped(self._learn(batch, prediction), single=single)

    @abstractmethod
    def _learn(self, batch: Batch, prediction: Prediction) -> Floats: ...


class Answers(_Configured):
    """Answers queries. A method that has blown up raises `Diverged`."""

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The names of the input's columns, or None if it has none."""
        return self._current_schema().names or None

    def value(self, phi: Features, *, history: Features = None) -> Any:
        """What a state is worth: a float, or an array of one for each signal.

        Args:
            phi: The state's features, or its observation if the session has an encoder.
            history: With `Auto(history=True)`, the observations that came before, oldest first.
        """
        return self._shaped(self._values(self._row(phi, history)), single=True)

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

    def _row(self, phi: Features, history: Features = None) -> Rows:
        """One checked state of a query, with its history."""
        width, limits = self.settings.width, self._limits
        if width and history is None and not is_named(phi, single=True):
            vector = as_vector("phi", phi, width)
            if vector.fits(width, limits):
                return stack([vector])
        schema = self._schema_for(phi, single=True)
        row, names = as_states("phi", phi, width, schema, single=True)
        if history is not None:
            if not (
                isinstance(row, Observations) and getattr(self.settings.encoder, "history", False)
            ):
                raise InvalidInput("history is only for the encoder Auto(history=True)")
            row = with_history(row, history, schema.expecting(row, names))
        row.check("phi", width, limits)
        return row

    def _rows(self, phis: Features) -> Rows:
        """The checked states of a query."""
        width, schema = self.settings.width, self._schema_for(phis, single=False)
        single = is_one_state(phis, width, schema)
        rows, _ = as_states("phi", phis, width, schema, single=single)
        rows.check("phi", width, self._limits)
        return rows

    def _schema_for(self, given: Features, *, single: bool) -> Schema:
        """A schema that is recent enough to read `given` by."""
        if self.settings.width:  # The server gets bare vectors, so it cannot match their names.
            named = is_named(given, single=True) or is_named(given, single=single)
            return self._current_schema() if named else self._schema
        return self._schema if self._schema.started else self._current_schema()

    def _current_schema(self) -> Schema:
        """The session's schema as it is now."""
        return self._schema

    @abstractmethod
    def _values(self, rows: Rows) -> Floats: ...

    @abstractmethod
    def _coverage(self, rows: Rows) -> Offsets: ...

    @abstractmethod
    def _weights(self) -> tuple[Indices, Floats]: ...
