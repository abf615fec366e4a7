"""Gymnasium episodes under simple policies, to be drawn again and again.

A pool stands in for its environment. Draws from it are independent, and their true mean return is
the pool's, so many runs can be checked against an exact answer for the price of one long rollout.
"""

import importlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ilstd_core.data.features import Floats
from ilstd_lab.bench.tasks import Task

# An episode is followed past its time limit until this share of its return is left.
_NEGLIGIBLE = 1e-4


class Episode(NamedTuple):
    """Its observations, one more than its rewards."""

    observations: Floats
    rewards: Floats
    terminated: bool


class Run(NamedTuple):
    """The arguments of `add_batch`, and the returns that were seen whole."""

    columns: tuple[Floats, Floats, Floats]
    options: dict[str, Any]
    returns: Floats


@dataclass(frozen=True)
class Pool:
    """Whole episodes of one task."""

    task: Task
    episodes: list[Episode]
    time_limit: int

    @property
    def truth(self) -> float:
        """The mean return."""
        return float(np.mean([self._return(episode.rewards) for episode in self.episodes]))

    def draw(self, steps: int, seed: int, cut: float = 0.0) -> Run:
        """A run of so many steps. A share `cut` of its episodes stop at a random early step."""
        random, parts, returns, left = np.random.default_rng(seed), [], [], steps
        while left:
            x, rewards, terminated = self.episodes[random.integers(len(self.episodes))]
            early = random.integers(1, _horizon(self.task) // 2) if random.random() < cut else steps
            length = min(rewards.size, self.time_limit, int(early), left)
            ends = np.arange(length) == length - 1
            whole = terminated and length == rewards.size
            flags = ends & whole, ends & (not whole and length < left)
            parts.append((x[:length], rewards[:length], x[1 : length + 1], *flags))
            if early == steps and (whole or length == self.time_limit):
                returns.append(self._return(rewards[:length]))
            left -= length
        x, rewards, next_x, ended, truncated = map(np.concatenate, zip(*parts, strict=True))
        options = {"terminated": ended, "truncated": truncated}
        return Run((x, rewards, next_x), options, np.array(returns))

    def _return(self, rewards: Floats) -> float:
        return float((rewards * self.task.gamma ** np.arange(rewards.size)).sum())


def collect(task: Task, steps: int) -> Pool | None:
    """A pool of at least so many steps, or None if the environment is not installed."""
    if (env := task.make(max_episode_steps=-1)) is None:
        return None
    random = np.random.default_rng(0)
    episodes: list[Episode] = []
    longest = int(np.log(_NEGLIGIBLE) / np.log(task.gamma))
    env.action_space.seed(0)
    with env:
        while steps > 0:
            seen, terminated = [env.reset(seed=len(episodes))[0]], False
            rewards: list[float] = []
            while not terminated and len(rewards) < longest:
                action = task.choose(env, seen[-1], random)
                observation, reward, terminated, _, _ = env.step(action)
                seen.append(observation)
                rewards.append(reward)
            episodes.append(Episode(np.array(seen, float), np.array(rewards, float), terminated))
            steps -= len(rewards)
    return Pool(
        task, episodes, importlib.import_module("gymnasium").spec(task.name).max_episode_steps
    )


def _horizon(task: Task) -> int:
    return round(1 / (1 - task.gamma))
