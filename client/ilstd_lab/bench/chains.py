"""A random Markov chain, whose values are known exactly and which its features can represent."""

from typing import Any, Literal

import numpy as np

import ilstd
from ilstd_lab.bench.workloads import Workload

_STATES, _SUCCESSORS, _GAMMA = 20, 4, 0.9
Form = Literal["sparse", "dense", "raw"]


class Chain:
    """From each state the policy moves to one of a few others, for a noisy reward."""

    def __init__(self) -> None:
        random, shape = np.random.default_rng(0), (_STATES, _SUCCESSORS)
        self._successors = random.integers(0, _STATES, shape)
        self._successors[:, 0] = np.roll(np.arange(_STATES), -1)  # So that all are visited.
        self._policy = random.dirichlet(np.full(_SUCCESSORS, 3.0), _STATES)
        self._rewards, moves = random.normal(1, 1, shape), np.zeros((_STATES, _STATES))
        np.add.at(moves, (np.arange(_STATES)[:, None], self._successors), self._policy)
        expected = (self._policy * self._rewards).sum(axis=1)
        self.values = np.linalg.solve(np.eye(_STATES) - _GAMMA * moves, expected)
        """The true value of each state."""
        self.mean_value = float(np.linalg.matrix_power(moves, 1024)[0] @ self.values)
        """The mean of those over the states that an endless stream visits."""

    def stream(
        self, steps: int, seed: int, *, lanes: int = 1, exploring: float = 0, form: Form = "sparse"
    ) -> Workload:
        """Interleaved walks that never end.

        Args:
            exploring: The share of moves that are made at random, and corrected for by ratios.
            form: Give states as indicators, as a random rotation of those, or as raw labels.
        """
        random, rounds = np.random.default_rng(seed), steps // lanes
        acting = (1 - exploring) * self._policy + exploring / _SUCCESSORS
        draws = random.random((rounds, lanes, 1, 1))
        choices = (draws > acting.cumsum(axis=1)[:, :-1]).sum(axis=3)  # For every state at once.
        following = self._successors[np.arange(_STATES), choices].tolist()
        walk = [random.integers(0, _STATES, lanes).tolist()]
        for options in following:
            walk.append([each[state] for each, state in zip(options, walk[-1], strict=True)])
        states = np.array(walk)
        taken = np.take_along_axis(choices, states[:-1, :, None], axis=2).ravel()
        here, there = states[:-1].ravel(), states[1:].ravel()
        reward = self._rewards[here, taken] + random.normal(size=here.size)
        ratios = (self._policy / acting)[here, taken]
        options = {"lane": np.tile(np.arange(lanes), rounds), "ratio": ratios}
        phi, next_phi, every = (_phi(each, form) for each in (here, there, np.arange(_STATES)))
        raw = {"encoder": ilstd.Auto(1, categories=[0])}
        settings = {"gamma": _GAMMA, **(raw if form == "raw" else {"features": _STATES})}
        return Workload(settings, phi, reward, next_phi, every, self.values, options)


def _phi(states: Any, form: Form) -> Any:
    if form == "raw":
        return states[:, None]
    if form == "dense":
        rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(_STATES, _STATES)))[0]
        return rotation[states]
    return ilstd.sparse(states[:, None])
