"""What adding and asking have in common: the quick way in for a state, and the shape of answers."""

import functools
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ilstd.interface.single_rows import CellPacker
from ilstd_core.data.features import Features, Sparse, as_vector, dense_vector
from ilstd_core.data.schema import Cells, Schema
from ilstd_core.data.tables import is_named
from ilstd_core.limits import Limits
from ilstd_core.settings import Settings


class ConversionMixin(ABC):
    """Converts states by a session's settings, its limits and what is known of its columns."""

    _limits: Limits
    _packer: CellPacker | None = None

    @property
    @abstractmethod
    def settings(self) -> Settings:
        """What the session was created with."""

    @property
    @abstractmethod
    def _schema(self) -> Schema:
        """What is known here of the input's columns."""

    @property
    def _order_is_guessed(self) -> bool:
        """Whether the session may yet turn out to have those columns in another order."""
        return False

    @functools.cached_property
    def _vector_bounds(self) -> tuple[int, int, float]:
        return self.settings.width, self._limits.active_features, self._limits.magnitude

    def _quick_state(self, given: Features, name: str = "phi") -> Sparse | Cells | None:
        """An immutable copy of a plainly good state, or None to leave it for the general check."""
        width, most, peak = self._vector_bounds
        if not width:
            packer, schema = self._packer, self._schema
            if packer is None or packer.schema is not schema:
                if self._order_is_guessed:
                    return None
                packer = self._packer = CellPacker(schema, peak)
            return packer.pack(given)
        if type(given) is Sparse:
            vector = given
        elif type(given) is np.ndarray and given.shape == (width,) and given.dtype.kind in "fiub":
            vector = dense_vector(given)
        elif is_named(given, single=True):
            return None
        else:
            vector = as_vector(name, given, width)
        return (
            vector if vector.top < width and vector.peak <= peak and vector.size <= most else None
        )

    def _shaped(self, found: Any, *, single: bool = False) -> Any:
        """Drop those axes of (rows, signals) that were not asked for, from any kind of answer."""
        if self.settings.signals > 1:
            return found[0] if single else found
        if not single:
            return found[:, 0]
        return found.item() if type(found) is np.ndarray else found[0, 0]
