"""Gymnasium environments with simple policies, and logs of their steps."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ilstd_core.data.features import Floats


class Log(NamedTuple):
    """Consecutive transitions, under the names of D4RL's columns."""

    observations: Floats
    actions: NDArray[Any]
    rewards: Floats
    next_observations: Floats
    terminals: NDArray[np.bool_]
    timeouts: NDArray[np.bool_]


class Task(NamedTuple):
    """An environment, and a policy that acts at random for a share `epsilon` of its steps."""

    name: str
    gamma: float
    epsilon: float = 1.0
    act: Callable[[Any, Any], Any] = lambda env, _: env.action_space.sample()

    def make(self, **options: Any) -> Any:
        """The environment, or None if it is not installed."""
        try:
            gymnasium = importlib.import_module("gymnasium")
        except ImportError:
            return None
        try:
            return gymnasium.make(self.name, **options)
        except gymnasium.error.DependencyNotInstalled:
            return None

    def choose(self, env: Any, observation: Any, random: np.random.Generator) -> Any:
        """The policy's action."""
        explores = random.random() < self.epsilon
        return env.action_space.sample() if explores else self.act(env, observation)

    def play(self, steps: int, seed: int, **options: Any) -> Log | None:
        """A log of so many steps, or None if the environment is not installed."""
        if (env := self.make(**options)) is None:
            return None
        random, rows = np.random.default_rng(seed), []
        env.action_space.seed(seed + 1)
        with env:
            now = env.reset(seed=seed + 2)[0]
            for _ in range(steps):
                action = self.choose(env, now, random)
                then, reward, terminated, truncated, _ = env.step(action)
                rows.append((now, action, float(reward), then, terminated, truncated))
                now = env.reset()[0] if terminated or truncated else then
        return Log(*map(np.array, zip(*rows, strict=True)))


def _lander(env: Any, observation: Any) -> Any:
    lander = importlib.import_module("gymnasium.envs.box2d.lunar_lander")
    return lander.heuristic(env, observation)


def swing_up(observations: Any) -> Any:
    """Pendulum's torque: pump energy in until the pole is near the top, then hold it there."""
    height, side, speed = np.moveaxis(observations, -1, 0)
    torque = np.where(height > 0.85, -8 * side - 2 * speed, 4 * speed)
    return np.clip(torque, -1.8, 1.8).astype(np.float32)[..., None]


CARTPOLE = Task("CartPole-v1", 0.99, 0.6, lambda _, x: int(x[2] + x[3] > 0))
ACROBOT = Task("Acrobot-v1", 0.99, 0.3, lambda _, x: 2 * int(x[5] > 0))
CAR = Task("MountainCar-v0", 0.99, 0.2, lambda _, x: 2 * int(x[1] >= 0))
PENDULUM = Task("Pendulum-v1", 0.9, 0.2, lambda _, x: swing_up(x))
LANDER = Task("LunarLander-v3", 0.99, 0.3, _lander)
HOPPER = Task("Hopper-v5", 0.99)
