"""What every simulator offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ilstd_core.data.features import Floats, Rows


@dataclass(frozen=True)
class Trajectory:
    """Consecutive transitions of one agent, one per row."""

    phi: Rows
    reward: Floats
    next_phi: Rows
    terminated: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.reward)

    def part(self, start: int, stop: int) -> "Trajectory":
        """The rows from `start` up to `stop`, sharing memory with these."""
        stop = min(stop, len(self))
        return Trajectory(
            self.phi.part(start, stop),
            self.reward[start:stop],
            self.next_phi.part(start, stop),
            self.terminated[start:stop],
        )

    def episode_ends(self) -> NDArray[np.intp]:
        """How many rows there are up to the end of each episode."""
        return np.flatnonzero(self.terminated) + 1

    def feed(self, target: Any) -> None:
        """Add every row to a `Writer` or an `Evaluator`."""
        target.add_batch(self.phi, self.reward, self.next_phi, terminated=self.terminated)


class Problem(ABC):
    """An episodic task under a fixed policy, with its features."""

    features: int
    gamma: float = 1.0

    @abstractmethod
    def episodes(self, count: int, seed: int | np.random.Generator = 0) -> Trajectory:
        """Run `count` whole episodes."""

    @abstractmethod
    def reference(self) -> tuple[Rows, Floats]:
        """The features of the states that an estimate is scored on, and their true values."""

    def rmse(self, estimate: Any) -> float:
        """The error of a `Session` or an `Evaluator` against the true values."""
        phis, truth = self.reference()
        return float(np.sqrt(np.mean((estimate.values(phis) - truth) ** 2)))
