"""How much is run, and when it is measured."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

WINDOW = 100
"""The thesis averages an error over this many episodes."""


@dataclass(frozen=True)
class Scale:
    """The size of a study."""

    runs: int
    episodes: int
    timed_runs: int
    """The first few runs are also timed. Times vary far less than errors do."""
    search_runs: int
    """Runs of each candidate in the grid search."""
    loss_episodes: int
    """Episodes behind the mountain car's A* and b*."""
    seed: int = 0
    stream: int = 0
    """Keeps the grid search's trajectories apart from those that its winners are judged on."""

    @property
    def scored_after(self) -> NDArray[np.intp]:
        """The episodes after which errors are measured: each one at first, then every tenth."""
        return np.append(np.arange(1, WINDOW), np.arange(WINDOW, self.episodes + 1, 10))

    @property
    def timed_lengths(self) -> list[int]:
        """The numbers of episodes whose learning is timed."""
        shorter = [length for length in (1, 3, 10, 30, 100, 300) if 2 * length < self.episodes]
        return [*shorter, self.episodes]


FULL = Scale(runs=30, episodes=1000, timed_runs=5, search_runs=5, loss_episodes=200_000)
QUICK = Scale(runs=4, episodes=500, timed_runs=2, search_runs=2, loss_episodes=10_000)
