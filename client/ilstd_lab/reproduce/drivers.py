"""Agents that learn to drive the mountain car: the thesis's two proposals (§6.3.3), and SARSA.

Each is greedy in Q(s, a) = θ·φ(s, a), and starts from θ = 0. Every reward is −1, so an action that
has not been tried looks better than one that has, and that makes it explore.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

import ilstd
from ilstd.simulators.mountain_car import HIGH, LOW, MountainCar, move
from ilstd_core.data.features import Floats

EPISODE_COUNT, TIME_LIMIT, GAMMA = 100, 500, 0.99
_ACTIONS = 3
_CELLS = 80  # Ten tilings of eight tiles cut each axis into this many parts.

Features = NDArray[np.intp]


@dataclass(frozen=True)
class Driver(ABC):
    """A way to improve a greedy policy while following it."""

    name: str

    def episode_lengths(self, seed: Sequence[int]) -> Floats:
        """Learn from nothing, and return the steps that each episode took."""
        theta = np.zeros(_features().max() + 1)
        lengths = self._lengths(theta, np.random.default_rng(seed))
        return np.fromiter(lengths, np.float64, EPISODE_COUNT)

    @abstractmethod
    def _lengths(self, theta: Floats, random: np.random.Generator) -> Iterator[int]:
        """Drive one episode after another, changing `theta` in place."""


@dataclass(frozen=True)
class Sarsa(Driver):
    """SARSA(λ) with replacing traces, which changes its policy at every step."""

    alpha: float
    lam: float

    def _lengths(self, theta: Floats, random: np.random.Generator) -> Iterator[int]:
        while True:
            trace, steps = np.zeros_like(theta), 0
            for (phi, _), (next_phi, arrived) in itertools.pairwise(_episode(theta, random)):
                delta = -1 + GAMMA * theta[next_phi].sum() * (not arrived) - theta[phi].sum()
                trace *= GAMMA * self.lam
                trace[phi] = 1
                theta += self.alpha / phi.size * delta * trace
                steps += 1
            yield steps


@dataclass(frozen=True)
class Decaying(Driver):
    """One evaluator, whose A and b fade, and whose weights are the next episode's policy."""

    method: ilstd.ILSTD
    half_life: float | None

    def _lengths(self, theta: Floats, random: np.random.Generator) -> Iterator[int]:
        evaluator = ilstd.Evaluator(
            features=theta.size, gamma=GAMMA, method=self.method, half_life=self.half_life
        )
        while True:
            phi, arrived = map(np.array, zip(*_episode(theta, random), strict=True))
            _add(evaluator, phi, -1.0, arrived)
            theta[:] = evaluator.weights()
            yield len(phi) - 1


@dataclass(frozen=True)
class Zeroed(Driver):
    """A and b are zeroed after each episode's improvement, and θ is kept.

    A reset evaluator starts from zero weights, so it is given θ's TD errors as its rewards. Its b
    is then b − Aθ, and its weights are the correction to θ.
    """

    method: ilstd.ILSTD

    def _lengths(self, theta: Floats, random: np.random.Generator) -> Iterator[int]:
        evaluator = ilstd.Evaluator(features=theta.size, gamma=GAMMA, method=self.method)
        while True:
            phi, arrived = map(np.array, zip(*_episode(theta, random), strict=True))
            q = theta[phi].sum(axis=1) * ~arrived
            _add(evaluator, phi, -1 + GAMMA * q[1:] - q[:-1], arrived)
            theta += evaluator.weights()
            evaluator.reset()
            yield len(phi) - 1


def _episode(theta: Floats, random: np.random.Generator) -> Iterator[tuple[Features, bool]]:
    """The active features of each state with its greedy action, and whether it is the goal."""
    table, position, velocity = _features(), random.uniform(-0.6, -0.4), 0.0
    for _ in range(TIME_LIMIT + 1):
        choices = table[_cell(position, 0), _cell(velocity, 1)]
        q = theta[choices].sum(axis=1).tolist()
        best = [action for action in range(_ACTIONS) if q[action] == max(q)]
        action, arrived = best[int(random.random() * len(best))], position >= HIGH[0]
        yield choices[action], arrived
        if arrived:
            return
        position, velocity = move(position, velocity, action - 1)


def _add(
    evaluator: ilstd.Evaluator, phi: Features, rewards: float | Floats, arrived: NDArray[np.bool_]
) -> None:
    last = np.arange(1, len(phi)) == len(phi) - 1
    evaluator.add_batch(
        ilstd.sparse(phi[:-1]),
        rewards,
        ilstd.sparse(phi[1:]),
        terminated=arrived[1:],
        truncated=last & ~arrived[1:],
    )


def _cell(value: float, axis: int) -> int:
    return min(int(_CELLS * (value - LOW[axis]) / (HIGH[axis] - LOW[axis])), _CELLS - 1)


@cache
def _features() -> Features:
    """The car's tiles, with a copy for each action, by position, velocity and action."""
    centres = np.linspace(LOW, HIGH, 2 * _CELLS + 1)[1::2]
    states = np.array(list(itertools.product(*centres.T)))
    _, tiles = np.unique(MountainCar().phi(states).indices, return_inverse=True)
    return _ACTIONS * tiles.reshape(_CELLS, _CELLS, 1, -1) + np.arange(_ACTIONS)[:, None]
