"""The encoder interface, in two halves.

An `Encoder` is an immutable description. It is part of a session's settings, and loads no compiled
code until it is started. A `Coder` is an encoder at work in one learner, and may have state.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ilstd_core.features import Features, Indices, Rows, as_rows, is_single
from ilstd_core.limits import UNLIMITED, Limits

if TYPE_CHECKING:
    from ilstd_core.batch import Batch


class Encoder(ABC):
    """Describes how a session's inputs become features."""

    @property
    @abstractmethod
    def size(self) -> int:
        """How many features there are."""

    @property
    @abstractmethod
    def width(self) -> int:
        """How many columns an input has."""

    @abstractmethod
    def start(self) -> "Coder":
        """A coder that has seen no transitions."""

    def check_within(self, limits: Limits) -> None:  # noqa: B027 - by default nothing is refused.
        """Refuse an encoder whose rows `limits` would never admit."""

    def encode(self, observations: Features) -> Any:
        """The features of a batch, as a SciPy sparse array with one row per observation."""
        import scipy.sparse  # noqa: PLC0415 - slow to load, and seldom needed.

        inputs = as_rows("observations", observations, self.width, single=is_single(observations))
        inputs.check("observations", self.width, UNLIMITED)
        offsets, indices, values = self.start().features(inputs)
        parts = values if values.size else np.ones(indices.size), indices.astype(np.int64), offsets
        matrix = scipy.sparse.csr_array(parts, shape=(inputs.size, self.size), copy=True)
        matrix.sum_duplicates()
        return matrix


class Piece(NamedTuple):
    """Consecutive transitions of a batch, over features."""

    batch: "Batch"
    clipped: int = 0
    """How many of them had an observation outside the encoder's range."""


class Extent(NamedTuple):
    """Upper bounds on what a batch becomes once it is encoded."""

    longest: int
    """Active features in one φ."""
    phi: int
    """Active features over all the φ."""
    next_phi: int
    unseen: int | None
    """Features that are new to the learner, or None if the batch's own indices tell."""
    state_bytes: int = 0
    """Growth of the coder's own state."""


class Coder(ABC):
    """Encodes checked inputs for one learner. The defaults suit a coder without state."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder

    @property
    def encoder(self) -> Encoder:
        """The encoder as fitted so far."""
        return self._encoder

    @property
    def memory(self) -> int:
        """The bytes of state."""
        return 0

    @abstractmethod
    def features(self, inputs: Rows) -> Rows:
        """Encode the states of a query. This changes nothing."""

    @abstractmethod
    def pieces(self, batch: "Batch", lanes: Indices) -> Iterator[Piece]:
        """Encode a batch, in order. This is the only call that may change a coder.

        The learner learns each piece before it takes the next. `lanes` has the learner's number
        for each row's lane, or a single number if all rows share it.
        """

    @abstractmethod
    def extent(self, batch: "Batch", seen: int) -> Extent:
        """Bound a batch without encoding it. Another thread may be in `pieces` meanwhile."""

    def preview(self, batch: "Batch") -> "Batch | None":
        """The batch over features, or None if only `pieces` can tell what they will be."""
        return None

    def frozen(self) -> Self:
        """A coder whose `features` and `encoder` stay as they are now, for queries."""
        return self

    def keep_lanes(self, kept: NDArray[np.bool_]) -> None:  # noqa: B027
        """Forget the lanes that are not `kept`. The others are numbered again, in order."""

    def capture(self) -> dict[str, Any]:
        """A copy of the state for a checkpoint: arrays, or values that JSON can hold."""
        return {}

    def restore(self, state: Mapping[str, Any], lanes: int) -> None:  # noqa: B027
        """Reverse `capture` on a new coder. Raises ValueError if `state` cannot be right."""
