"""The form in which the judges of policies get a dataset's transitions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ilstd_core.data.actions import Actions
from ilstd_core.data.features import Features
from ilstd_core.settings import Settings


class Piece(NamedTuple):
    """Consecutive transitions. An observation is held once, though two of them share it."""

    observations: Any
    """A batch, as the dataset has it and the policy takes it."""
    size: int
    """How many observations that is."""
    now: NDArray[Any]
    """Each transition's place in `observations`, as `then` is that of its next one."""
    then: NDArray[Any]
    columns: dict[str, NDArray[Any]]
    """Keywords of `add_batch`: `reward`, `terminated`, `truncated` and `action`."""
    where: Callable[[int], str]
    """How an error names a transition."""
    probabilities: NDArray[Any] | None = None
    """The acting policy's, of the actions that it took."""


class Dataset(ABC):
    """Episodes, one after another. Each ends with a flag, unless the dataset is `endless`."""

    steps: int
    episodes: int
    endless = False
    """Whether it is one stream that never terminates."""
    first_action = 0
    """The number of the first discrete action."""
    notes: tuple[str, ...] = ()
    """What was mended or left out, and on what evidence."""

    @abstractmethod
    def pieces(self) -> Iterator[Piece]:
        """The transitions in order. No piece is empty."""

    @abstractmethod
    def actions(self, answer: NDArray[Any]) -> Actions:
        """The setting that suits the data, and the policy's answer for the first piece."""

    @abstractmethod
    def states(self, observations: Any, rows: NDArray[Any], settings: Settings) -> Features:
        """Some rows of a piece's observations, as `add_batch` takes them."""
