"""Gymnasium environments with simple policies, and logs of their steps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ilstd.extras import MissingExtra, require
from ilstd_core.data.features import Floats
from ilstd_core.data.returns import discounted

# A pool's episode is followed past its time limit until this share of its return is left.
_NEGLIGIBLE = 1e-4


class Log(NamedTuple):
    """Consecutive transitions, under the names of D4RL's columns."""

    observations: Floats
    actions: NDArray[Any]
    rewards: Floats
    next_observations: Floats
    terminals: NDArray[np.bool_]
    timeouts: NDArray[np.bool_]

    @property
    def ends(self) -> dict[str, Any]:
        """The flags, as an evaluator takes them."""
        return {"terminated": self.terminals, "truncated": self.timeouts}


class Task(NamedTuple):
    """An environment, and a policy that acts at random for a share `epsilon` of its steps."""

    name: str
    gamma: float
    epsilon: float = 1.0
    act: Callable[[Any, Any], Any] = lambda env, _: env.action_space.sample()

    def make(self, **options: Any) -> Any:
        """The environment."""
        return require("gymnasium").make(self.name, **options)

    def play(self, steps: int, seed: int, **options: Any) -> Log:
        """A log of so many steps."""
        random, rows = np.random.default_rng(seed), []
        with self.make(**options) as env:
            env.action_space.seed(seed + 1)
            now = env.reset(seed=seed + 2)[0]
            for _ in range(steps):
                explores = random.random() < self.epsilon
                action = env.action_space.sample() if explores else self.act(env, now)
                then, reward, terminated, truncated, _ = env.step(action)
                rows.append((now, action, float(reward), then, terminated, truncated))
                now = env.reset()[0] if terminated or truncated else then
        return Log(*map(np.array, zip(*rows, strict=True)))


class Pool:
    """The episodes that end within so many steps of a task, to be drawn again and again.

    A pool stands in for its environment. Draws from it are independent, and their true mean return
    is the pool's, so many runs can be checked against an exact answer for one long rollout.
    """

    def __init__(self, task: Task, steps: int) -> None:
        longest = int(np.log(_NEGLIGIBLE) / np.log(task.gamma))
        self.task, self._log = task, task.play(steps, 0, max_episode_steps=longest)
        ends = self._log.terminals | self._log.timeouts
        self._edges = np.append(0, np.flatnonzero(ends) + 1)
        returns = discounted(self._log.rewards, task.gamma * ~ends)
        self.truth = float(returns[self._edges[:-1]].mean())

    def draw(self, steps: int, seed: int, cut: float = 0.0) -> tuple[Log, Floats]:
        """A run of so many steps, and the returns that it shows whole.

        A share `cut` of its episodes stop at random within half a horizon.
        """
        random, gamma, at = np.random.default_rng(seed), self.task.gamma, np.arange(steps)
        picks, is_cut = (
            random.integers(self._edges.size - 1, size=steps),
            random.random(steps) < cut,
        )
        time_limit = require("gymnasium").spec(self.task.name).max_episode_steps
        limits = np.where(is_cut, random.integers(1, round(0.5 / (1 - gamma)), steps), time_limit)
        lengths = np.minimum(np.diff(self._edges)[picks], limits)
        ends = lengths.cumsum()
        starts, episode = ends - lengths, ends.searchsorted(at, "right")
        rows, is_last = (self._edges[picks] - starts)[episode] + at, at + 1 == ends[episode]
        log = Log(*(column[rows] for column in self._log))
        returns = discounted(log.rewards, gamma * ~is_last)[starts[(ends <= steps) & ~is_cut]]
        return log._replace(timeouts=is_last & ~log.terminals), returns


def installed(task: Task) -> bool:
    """Whether Gymnasium and the task's simulator are installed."""
    try:
        task.make().close()
    except MissingExtra:
        return False
    except require("gymnasium").error.DependencyNotInstalled:
        return False
    return True


def _lander(env: Any, observation: Any) -> Any:
    return require("gymnasium.envs.box2d.lunar_lander").heuristic(env, observation)


def _swing_up(_: Any, observation: Any) -> Any:
    """Pendulum's torque: pump energy in until the pole is near the top, then hold it there."""
    height, side, speed = observation
    torque = -8 * side - 2 * speed if height > 0.85 else 4 * speed
    return np.clip([torque], -1.8, 1.8).astype(np.float32)


CARTPOLE = Task("CartPole-v1", 0.99, 0.6, lambda _, x: int(x[2] + x[3] > 0))
ACROBOT = Task("Acrobot-v1", 0.99, 0.3, lambda _, x: 2 * int(x[5] > 0))
CAR = Task("MountainCar-v0", 0.99, 0.2, lambda _, x: 2 * int(x[1] >= 0))
PENDULUM = Task("Pendulum-v1", 0.9, 0.2, _swing_up)
LANDER = Task("LunarLander-v3", 0.99, 0.3, _lander)
HOPPER = Task("Hopper-v5", 0.99)
