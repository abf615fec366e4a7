"""The mountain car under a fixed, slightly random policy."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ilstd.simulators.problem import Problem, Trajectory
from ilstd_core.data.features import Floats, Rows, even_offsets
from ilstd_core.encoders.tiles import Tiles

LOW, HIGH = (-1.2, -0.07), (0.5, 0.07)
_RANDOM_SHARE = 0.1
_REFERENCE_STATES, _ROLLOUTS, _REFERENCE_SEED = 1000, 200, 2006


@dataclass(frozen=True)
class MountainCar(Problem):
    """A car that pushes along its velocity nine times in ten, at a reward of −1 a step.

    It starts at rest at −0.5 if `hard`, else at −1. Ten 8 × 8 tilings are hashed into `features`.
    """

    hard: bool = True
    features: int = 10_000

    def phi(self, states: Floats) -> Rows:
        """The features of (position, velocity) pairs."""
        columns = np.tile(np.arange(2, dtype=np.uint32), len(states))
        observations = Rows(even_offsets(len(states), 2), columns, states.ravel())
        return Tiles(LOW, HIGH, tilings=10, features=self.features).start().features(observations)

    def states(
        self, count: int, seed: int | np.random.Generator = 0
    ) -> tuple[Floats, NDArray[np.bool_]]:
        """The (position, velocity) before each step of `count` episodes, and which end one."""
        starts = np.tile([-0.5 if self.hard else -1.0, 0.0], (count, 1))
        moments = list(_drive(starts, np.random.default_rng(seed)))
        lengths = np.bincount(np.concatenate([cars for cars, _, _ in moments]))
        firsts = lengths.cumsum() - lengths
        states, last = np.empty((lengths.sum(), 2)), np.zeros(lengths.sum(), np.bool_)
        for step, (cars, position, velocity) in enumerate(moments):
            rows = firsts[cars] + step
            states[rows, 0], states[rows, 1] = position, velocity
        last[firsts + lengths - 1] = True
        return states, last

    def episodes(self, count: int, seed: int | np.random.Generator = 0) -> Trajectory:
        """Run `count` whole episodes."""
        states, last = self.states(count, seed)
        phi = self.phi(np.concatenate([states, states[:1]]))  # A terminal φ′ is never read.
        rows = len(states)
        return Trajectory(phi.part(0, rows), np.full(rows, -1.0), phi.part(1, rows + 1), last)

    def reference(self) -> tuple[Rows, Floats]:
        """1,000 states that the policy visits, and the mean return of 200 rollouts from each."""
        states, values = _rollouts(MountainCar(self.hard))
        return self.phi(states), values


def move(position: Any, velocity: Any, push: Any) -> tuple[Any, Any]:
    """The position and velocity of one car or many, after a push of −1, 0 or 1."""
    velocity = velocity + 0.001 * push - 0.0025 * np.cos(3 * position)
    velocity = np.minimum(np.maximum(velocity, LOW[1]), HIGH[1])
    position = np.maximum(position + velocity, LOW[0])
    return position, velocity * (position > LOW[0])


def _drive(
    starts: Floats, random: np.random.Generator
) -> Iterator[tuple[NDArray[Any], Floats, Floats]]:
    """Drive many cars at once. Before each step, yield those still driving, and their states."""
    cars, (position, velocity) = np.arange(len(starts)), starts.T
    while cars.size:
        yield cars, position, velocity
        draw = random.random(cars.size) / _RANDOM_SHARE
        push = np.where(draw < 1, np.floor(3 * draw) - 1, np.where(velocity < 0, -1.0, 1.0))
        position, velocity = move(position, velocity, push)
        driving = position < HIGH[0]
        cars, position, velocity = cars[driving], position[driving], velocity[driving]


@cache
def _rollouts(problem: MountainCar) -> tuple[Floats, Floats]:
    random = np.random.default_rng(_REFERENCE_SEED)
    states = random.choice(problem.states(500, random)[0], _REFERENCE_STATES, replace=False)
    returns = np.zeros(len(states) * _ROLLOUTS)
    for cars, _, _ in _drive(states.repeat(_ROLLOUTS, axis=0), random):
        returns[cars] -= 1
    return states, returns.reshape(-1, _ROLLOUTS).mean(axis=1)
