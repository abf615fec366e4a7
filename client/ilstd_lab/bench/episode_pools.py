"""Gymnasium episodes under simple policies, to be drawn again and again.

A pool stands in for its environment. Draws from it are independent, and their true mean return is
the pool's, so many runs can be checked against an exact answer for the price of one long rollout.
"""

import importlib
from dataclasses import dataclass

import numpy as np

from ilstd_core.data.features import Floats, Offsets
from ilstd_core.data.returns import discounted
from ilstd_lab.bench.tasks import Log, Task

# An episode is followed past its time limit until this share of its return is left.
_NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class Pool:
    """Whole episodes of one task."""

    task: Task
    log: Log
    edges: Offsets
    """The row at which each episode starts, and the one after the last's end."""
    truth: float
    """The mean return."""

    def draw(self, steps: int, seed: int, cut: float = 0.0) -> tuple[Log, Floats]:
        """A run of so many steps, and the returns that it shows whole.

        A share `cut` of its episodes stop at random within half a horizon.
        """
        random, gamma, at = np.random.default_rng(seed), self.task.gamma, np.arange(steps)
        picks, is_cut = random.integers(self.edges.size - 1, size=steps), random.random(steps) < cut
        time_limit = importlib.import_module("gymnasium").spec(self.task.name).max_episode_steps
        limits = np.where(is_cut, random.integers(1, round(0.5 / (1 - gamma)), steps), time_limit)
        lengths = np.minimum(np.diff(self.edges)[picks], limits)
        ends = lengths.cumsum()
        starts, episode = ends - lengths, ends.searchsorted(at, "right")
        rows, is_last = (self.edges[picks] - starts)[episode] + at, at + 1 == ends[episode]
        log = Log(*(column[rows] for column in self.log))
        returns = discounted(log.rewards, gamma * ~is_last)[starts[(ends <= steps) & ~is_cut]]
        return log._replace(timeouts=is_last & ~log.terminals), returns


def collect(task: Task, steps: int) -> Pool | None:
    """The episodes that end within so many steps, or None if the environment is not installed."""
    longest = int(np.log(_NEGLIGIBLE) / np.log(task.gamma))
    if (log := task.play(steps, 0, max_episode_steps=longest)) is None:
        return None
    ends = log.terminals | log.timeouts
    edges = np.append(0, np.flatnonzero(ends) + 1)
    returns = discounted(log.rewards, task.gamma * ~ends)[edges[:-1]]
    return Pool(task, log, edges, float(returns.mean()))
