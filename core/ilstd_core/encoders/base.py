"""The encoder interface, in two halves.

An `Encoder` is an immutable description. It is part of a session's settings, and loads no compiled
code until it is started. A `Coder` is an encoder at work in one learner, and may have state.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ilstd_core.data.batch import Batch
from ilstd_core.data.features import Features, Floats, Indices, Offsets, Rows
from ilstd_core.data.schema import Schema
from ilstd_core.data.states import as_states, is_one_state
from ilstd_core.errors import InvalidInput
from ilstd_core.limits import UNLIMITED, Limits

if TYPE_CHECKING:
    from ilstd_core.kernels.encoding import Encoded


class Encoder(ABC):
    """Describes how a session's inputs become features."""

    @property
    @abstractmethod
    def size(self) -> int:
        """How many features there are."""

    @property
    @abstractmethod
    def width(self) -> int:
        """How many columns an input has, or 0 if inputs are raw `Observations`."""

    @property
    def feature_count(self) -> int:
        """How many features there are, for an encoder whose `size` means something else."""
        return self.size

    @property
    def schema(self) -> Schema:
        """What is known of the columns before any transition."""
        return Schema(self.width)

    def start(self) -> "Coder":
        """A coder that has seen no transitions."""
        return Coder(self)

    def check_within(self, limits: Limits) -> None:  # noqa: B027 - by default nothing is refused.
        """Refuse an encoder whose rows `limits` would never admit."""

    def encode(self, observations: Features) -> Any:
        """The features of a batch, as a SciPy sparse array with one row per observation."""
        import scipy.sparse  # noqa: PLC0415 - slow to load, and seldom needed.

        single = is_one_state(observations, self.width, self.schema)
        inputs, _ = as_states("observations", observations, self.width, self.schema, single=single)
        inputs.check("observations", self.width, UNLIMITED)
        offsets, indices, values = self.start().features(inputs)
        parts = values if values.size else np.ones(indices.size), indices.astype(np.int64), offsets
        matrix = scipy.sparse.csr_array(parts, shape=(inputs.size, self.feature_count), copy=True)
        matrix.sum_duplicates()
        return matrix


class Piece(NamedTuple):
    """Consecutive transitions of a batch, over features."""

    batch: Batch
    clipped: int = 0
    """How many of them had an observation outside the encoder's range."""
    states: Batch | None = None
    """In a session with actions, the same transitions over the features of the states alone."""
    encoded: "Encoded | None" = None
    """From a `bounded` coder, the rewards to learn and the limits of the values."""

    def part(self, start: int, stop: int) -> "Piece":
        """The rows from `start` up to `stop`. The first part takes the count of clipped rows."""
        states = self.states and self.states.part(start, stop)
        return Piece(self.batch.part(start, stop), 0 if start else self.clipped, states)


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
    dense: int = 0
    """What `Coder.dense` was taken to be."""


class Layout(NamedTuple):
    """How dense features are made, so that the learner can try subsets. The first is constant."""

    has_history: bool
    nonlinear: NDArray[np.bool_]
    """By feature."""
    historical: NDArray[np.bool_]
    """By feature: whether it depends on earlier observations."""
    drifting: Offsets
    """The features that never return to an earlier level, whose weights may be spurious."""
    reward_weights: Floats
    """By signal: weights on the first features that give the reward on arriving in a state."""
    follows: NDArray[np.bool_]
    """By signal, whether that reward comes of a single column."""


class Coder:
    """Encodes checked inputs for one learner. This one has no state, and leaves them as given."""

    dense = 0
    """How many of the first features are active in every state, by construction."""
    last_refit = 0
    """The learner keeps up to this many transitions for `refitted`: a power of two."""
    missing = 0
    """How many cells of observations were missing."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self.schema = encoder.schema
        """The columns as of the last batch that was taken. It is replaced whole."""

    @property
    def encoder(self) -> Encoder:
        """The encoder as fitted so far."""
        return self._encoder

    @property
    def memory(self) -> int:
        """The bytes of state."""
        return 0

    def prepare(self, gamma: float, signals: int, *, bounded: bool) -> None:
        """Hear of the session, before anything else. If it is `bounded`, it asks for `limits`."""

    def take(self, batch: Batch) -> Batch:
        """Note a batch's columns, and conform it for `pieces`. A refusal changes nothing."""
        schema = self.schema.after(batch)
        batch = schema.conform(batch)
        self.adopt(schema)
        self.missing += batch.missing_cells()
        return batch

    def adopt(self, schema: Schema) -> None:
        """Go on with these columns."""
        self.schema = schema

    def features(self, inputs: Rows) -> Rows:
        """Encode the states of a query. This changes nothing."""
        return inputs

    def limits(self, inputs: Rows) -> Floats | None:
        """The limits of each state's value, if it is `bounded`: see `kernels.limiting`."""
        return None

    def predicted(self) -> tuple[str, ...]:
        """By signal, the name of the column whose readings it predicts, or "". It may be empty."""
        return ()

    def outside(self, inputs: Rows, steps: int) -> NDArray[np.bool_] | None:
        """Which states of a query are unlike those of so many steps, if features hide that."""
        return None

    def encoding_call(self, batch: Batch, lanes: NDArray[Any]) -> tuple[tuple[Any, ...], Piece]:
        """A kernel with its arguments, if one is needed, and the piece that it fills.

        The call encodes what the arrays of `batch` and `lanes` hold at the time, and returns the
        number of clipped rows. It can be repeated until the next `take`, or change of lanes.
        """
        return (), Piece(batch)

    def pieces(self, batch: Batch, lanes: Indices) -> Iterator[Piece]:
        """Encode a batch from `take`, in order. No other call may change what is fitted.

        The learner learns each piece before it takes the next. `lanes` has the learner's number
        for each row's lane, or a single number if all rows share it.
        """
        call, piece = self.encoding_call(batch, lanes)
        yield piece._replace(clipped=call[0](*call[1:])) if call else piece

    def extent(self, batch: Batch, seen: int) -> Extent:
        """Bound a batch without encoding it. Another thread may be in `pieces` meanwhile."""
        longest = int(batch.phi.lengths().max(initial=0))
        return Extent(longest, batch.phi.indices.size, batch.next_phi.indices.size, None)

    def preview(self, batch: Batch) -> Batch | None:
        """The batch over features, or None if only `pieces` can tell what they will be."""
        if not self._encoder.width:
            return None
        return replace(batch, phi=self.features(batch.phi), next_phi=self.features(batch.next_phi))

    def refitted(self, kept: Batch) -> Self | None:
        """A new coder with better features for the `kept` transitions, if one is due.

        The learner asks whenever their number has doubled, and learns them again with the new
        coder. At any other number, one is due. In `kept`, no column is left empty and the
        lanes are numbered from 0.
        """
        return None

    def layout(self) -> Layout | None:
        """How the features are made, if they are dense. Only `refitted` changes it."""
        return None

    def frozen(self) -> Self:
        """A coder whose `features` and `encoder` stay as they are now, for queries."""
        return self

    def merge(self, sources: Sequence["Coder"]) -> None:
        """Stand for the coders of several learners, or refuse if their features differ."""
        if not (self._encoder.width or self.schema.frozen):
            raise InvalidInput(
                "each Auto fits features of its own, so these cannot be merged: create the "
                "sessions with one frozen encoder, such as encoder=earlier_session.encoder"
            )
        names = {source.schema.names for source in sources} - {()}
        if len(names) > 1:
            raise InvalidInput(f"the sources' columns differ: {' and '.join(map(str, names))}")
        self.adopt(replace(self.schema, names=max(names, default=()), started=True))
        self.missing = sum(source.missing for source in sources)

    def add_lanes(self, total: int) -> None:
        """Have `total` lanes."""

    def keep_lanes(self, kept: NDArray[np.bool_]) -> None:
        """Forget the lanes that are not `kept`. The others are numbered again, in order."""

    def capture(self) -> dict[str, Any]:
        """A copy of the state for a checkpoint: arrays, or values that JSON can hold."""
        return {}

    def restore(self, state: Mapping[str, Any], lanes: int) -> None:
        """Reverse `capture`, once it has its `schema`. Raises ValueError if that is not right."""


@dataclass(frozen=True)
class Plain(Encoder):
    """Takes each input as the feature vector itself. It is what `features=n` means."""

    features: int

    @property
    def size(self) -> int:
        """How many features there are."""
        return self.features

    width = size
