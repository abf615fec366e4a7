"""Random Markov chains, whose values are known exactly and which their features can represent."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from ilstd_core.data.features import Floats, Rows, even_offsets
from ilstd_core.encoders.auto import Auto
from ilstd_lab.bench.workloads import Workload

_STATES, _SUCCESSORS = 20, 4
Form = Literal["sparse", "dense", "raw"]


@dataclass(frozen=True)
class Chain:
    """From each state the policy moves to one of a few others, for a noisy reward."""

    successors: Any
    policy: Floats
    """The probability of each of a state's moves."""
    rewards: Floats
    gamma: float

    @classmethod
    def random(cls, seed: int = 0, gamma: float = 0.9) -> Self:
        """A chain in which each state leads, among others, to the next, so that all are visited."""
        random = np.random.default_rng(seed)
        successors = random.integers(0, _STATES, (_STATES, _SUCCESSORS))
        successors[:, 0] = np.roll(np.arange(_STATES), -1)
        policy = random.dirichlet(np.full(_SUCCESSORS, 3.0), _STATES)
        return cls(successors, policy, random.normal(1, 1, (_STATES, _SUCCESSORS)), gamma)

    @property
    def moves(self) -> Floats:
        """The transition matrix."""
        moves = np.zeros((_STATES, _STATES))
        np.add.at(moves, (np.arange(_STATES)[:, None], self.successors), self.policy)
        return moves

    @property
    def values(self) -> Floats:
        """The true value of each state."""
        expected = (self.policy * self.rewards).sum(axis=1)
        return np.asarray(np.linalg.solve(np.eye(_STATES) - self.gamma * self.moves, expected))

    @property
    def mean_value(self) -> float:
        """The mean of those over the states that an endless stream visits."""
        return float(np.linalg.matrix_power(self.moves, 1024)[0] @ self.values)

    def stream(
        self,
        steps: int,
        seed: int,
        *,
        lanes: int = 1,
        exploring: float = 0.0,
        form: Form = "sparse",
    ) -> Workload:
        """Interleaved walks that never end.

        Args:
            exploring: The share of moves that are made at random, and corrected for by ratios.
            form: Give states as indicators, as a random rotation of those, or as raw labels.
        """
        random, rounds = np.random.default_rng(seed), steps // lanes
        acting = (1 - exploring) * self.policy + exploring / _SUCCESSORS
        draws = random.random((rounds, lanes, 1, 1))
        choices = (draws > acting.cumsum(axis=1)[:, :-1]).sum(axis=3)  # For every state at once.
        following = self.successors[np.arange(_STATES), choices].tolist()
        walk = [random.integers(0, _STATES, lanes).tolist()]
        for options in following:
            walk.append([each[state] for each, state in zip(options, walk[-1], strict=True)])
        states = np.array(walk)
        taken = np.take_along_axis(choices, states[:-1, :, None], axis=2).ravel()
        here, there = states[:-1].ravel(), states[1:].ravel()
        reward = self.rewards[here, taken] + random.normal(size=here.size)
        options = {
            "lane": np.tile(np.arange(lanes), rounds),
            "ratio": (self.policy / acting)[here, taken],
        }
        phi, next_phi, every = (_phi(each, form) for each in (here, there, np.arange(_STATES)))
        encoding = {"encoder": Auto(1, categories=[0])} if form == "raw" else {"features": _STATES}
        settings = {"gamma": self.gamma, **encoding}
        return Workload(settings, phi, reward, next_phi, every, self.values, options)


def _phi(states: Any, form: Form) -> Rows | Floats:
    if form == "raw":
        return np.asarray(states[:, None])
    if form == "dense":
        rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(_STATES, _STATES)))[0]
        return np.asarray(rotation[states])
    return Rows(even_offsets(states.size, 1), states.astype(np.uint32), np.empty(0))
