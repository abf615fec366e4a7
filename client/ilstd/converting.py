"""How evaluators, writers and sessions turn a caller's states into checked ones."""

import functools
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from ilstd.single_rows import CellPacker
from ilstd_core.data.actions import asked
from ilstd_core.data.features import (
    EMPTY,
    Features,
    Floats,
    Rows,
    Sparse,
    as_vector,
    dense_vector,
    stack,
)
from ilstd_core.data.observations import Observations
from ilstd_core.data.schema import Cells, Schema
from ilstd_core.data.states import as_states, is_one_state, with_history
from ilstd_core.data.tables import is_named
from ilstd_core.errors import InvalidInput
from ilstd_core.limits import Limits
from ilstd_core.settings import Settings


class ConversionMixin(ABC):
    """Converts states by a session's settings, its limits and what is known of its columns."""

    _limits: Limits
    _known_schema: Schema | None = None
    _packer: CellPacker | None = None

    def __getstate__(self) -> Any:
        return {name: value for name, value in vars(self).items() if name != "_packer"}

    @property
    @abstractmethod
    def settings(self) -> Settings:
        """What the session was created with."""

    @property
    def _schema(self) -> Schema:
        """What is known here of the input's columns."""
        return self._known_schema or self._first_schema

    @functools.cached_property
    def _first_schema(self) -> Schema:
        return self.settings.encoding.schema

    @functools.cached_property
    def _vector_bounds(self) -> tuple[int, int, float]:
        return self.settings.width, self._limits.active_features, self._limits.magnitude

    def _current_schema(self) -> Schema:
        """The session's schema as it is now."""
        return self._schema

    def _schema_for(self, given: Features = None) -> Schema:
        """A schema that is recent enough to read `given` by."""
        if self.settings.width:  # The server gets bare vectors, so it cannot match their names.
            named = is_named(given, single=True) or is_named(given, single=False)
            return self._current_schema() if named else self._schema
        return self._schema if self._schema.started else self._current_schema()

    def _quick_state(self, given: Features, name: str = "phi") -> Sparse | Cells | None:
        """An immutable copy of a plainly good state, or None to leave it to `_checked_state`."""
        width, most, peak = self._vector_bounds
        if width:
            if type(given) is Sparse:
                vector = given
            elif (
                type(given) is np.ndarray and given.shape == (width,) and given.dtype.kind in "fiub"
            ):
                vector = dense_vector(given)
            elif is_named(given, single=True):
                return None
            else:
                vector = as_vector(name, given, width)
            fits = vector.top < width and vector.peak <= peak and vector.size <= most
            return vector if fits else None
        packer, schema = self._packer, self._schema
        if packer is None or packer.schema is not schema:
            packer = self._packer = CellPacker(schema, peak)
        return packer.pack(given)

    def _terminal_state(self) -> Sparse | Cells | None:
        """What stands for a φ′ of None."""
        return EMPTY if self.settings.width else self._quick_state([math.nan] * self._schema.width)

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

    def _row(self, phi: Features, history: Features = None) -> Rows:
        """One checked state of a query, with its history."""
        quick = self._quick_state(phi) if history is None else None
        if isinstance(quick, Sparse):
            return stack([quick])
        if quick:
            return quick.observations()
        width, schema = self.settings.width, self._schema_for(phi)
        row, _ = as_states("phi", phi, width, schema, single=True)
        row.check("phi", width, self._limits)
        return row if history is None else self._after(row, history)

    def _rows(self, phis: Features) -> Rows:
        """The checked states of a query."""
        width, schema = self.settings.width, self._schema_for(phis)
        single = is_one_state(phis, width, schema)
        if not schema.width and isinstance(phis, Mapping):  # Only the shapes can tell.
            single = not all(np.ndim(part) for part in phis.values())
        rows, _ = as_states("phi", phis, width, schema, single=single)
        rows.check("phi", width, self._limits)
        return rows

    def _rows_after(self, phis: Features, history: Features) -> Rows:
        """The checked states of a query. Given a `history`, they follow it and one another."""
        rows = self._rows(phis)
        if history is not None:
            return self._after(rows, history)
        if hasattr(phis, "columns") and rows.size > 1 and self._keeps_history:
            warnings.warn(
                "this session uses history, but each row of this table is valued alone: pass "
                "history=[] or the earlier rows if they follow one another, or a list of rows to "
                "say that this is meant",
                stacklevel=3,
            )
        return rows

    @property
    def _keeps_history(self) -> bool:
        return getattr(self.settings.encoder, "history", False)

    def _after(self, rows: Rows, history: Features) -> Rows:
        if not (self._keeps_history and isinstance(rows, Observations)):
            raise InvalidInput("history is only for the encoder Auto(history=True)")
        if not rows.size:
            return rows
        rows = with_history(rows, history, self._schema.expecting(rows, rows.names))
        rows.check("phi", 0, self._limits)
        return rows

    def _asked(self, states: Rows, action: object, policy: object) -> Rows:
        """The checked states of a query, with what is done in them if the session has actions."""
        return asked(states, action, policy, self.settings.actions, self._limits)

    def _shaped(self, values: Floats, *, single: bool = False) -> Any:
        """Drop the axes of (rows, signals) that the caller did not ask for."""
        if self.settings.signals > 1:
            return values[0] if single else values
        return float(values[0, 0]) if single else values[:, 0]
