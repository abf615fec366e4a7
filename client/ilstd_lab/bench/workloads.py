"""Streams of transitions whose true values are known."""

import uuid
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import signal

import ilstd
from ilstd.simulators import MountainCar, Problem
from ilstd_core.data.features import Features, Floats, as_rows


@dataclass(frozen=True)
class Workload:
    """Transitions, and states to score an estimate on."""

    settings: dict[str, Any]
    phi: Features
    reward: Floats
    next_phi: Features
    scored: Features = None
    truth: Any = None
    options: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.reward)

    def using(self, **settings: Any) -> "Workload":
        """The same work, to be learnt with other settings."""
        return replace(self, settings={**self.settings, **settings})

    def part(self, start: int, stop: int) -> "Workload":
        """Some rows of sparse work that has no options."""
        phi, next_phi = self.phi.part(start, stop), self.next_phi.part(start, stop)
        return replace(self, phi=phi, reward=self.reward[start:stop], next_phi=next_phi)

    def columns(self) -> tuple[Any, Floats, Any, Any]:
        """For work with binary features: φ's indices, the rewards, those of φ′, and the ends."""
        phi, next_phi = (each.indices.reshape(len(self), -1) for each in (self.phi, self.next_phi))
        return phi, self.reward, next_phi, self.options.get("terminated", np.zeros(len(self), bool))

    def lists(self) -> list[tuple[Any, ...]]:
        """The same by row, in Python's own types."""
        return list(zip(*(column.tolist() for column in self.columns()), strict=True))

    def session(self, client: ilstd.Client) -> ilstd.Session:
        """A new session with these settings."""
        return client.create_session(uuid.uuid4().hex, **self.settings)

    def feed(self, target: Any) -> None:
        """Add every transition to a `Writer` or an `Evaluator`."""
        target.add_batch(self.phi, self.reward, self.next_phi, **self.options)

    def stream_to(self, session: "ilstd.Session") -> None:
        """Feed a writer of its own, and wait until all is learnt."""
        with session.writer() as writer:
            self.feed(writer)

    def learn(self, **settings: Any) -> "ilstd.Evaluator":
        """A new evaluator that has been fed every transition."""
        evaluator = ilstd.Evaluator(**{**self.settings, **settings})
        self.feed(evaluator)
        evaluator.stats()  # A small batch may have been held back until now.
        return evaluator

    def rmse(self, estimate: Any) -> float:
        """The error against the true values."""
        return float(np.sqrt(np.mean((estimate.values(self.scored) - self.truth) ** 2)))

    def offset(self, amount: float) -> "Workload":
        """The same continuing task, with `amount` added to every reward."""
        truth = self.truth + amount / (1 - self.settings["gamma"])
        return replace(self, reward=self.reward + amount, truth=truth)

    def rescaled(self, seed: int) -> "Workload":
        """The same dense task, with each feature multiplied by something from 1e-3 to 1e3."""
        units = np.random.default_rng(seed).permutation(np.logspace(-3, 3, self.phi.shape[1]))
        phi, next_phi, scored = (each * units for each in (self.phi, self.next_phi, self.scored))
        return replace(self, phi=phi, next_phi=next_phi, scored=scored)


def episodes(problem: Problem, count: int, seed: int) -> Workload:
    """Episodes of one of the simulators."""
    run = problem.episodes(count, seed)
    settings = {"features": problem.features, "gamma": problem.gamma}
    options = {"terminated": run.terminated}
    return Workload(settings, run.phi, run.reward, run.next_phi, *problem.reference(), options)


def cars(count: int, features: int = MountainCar.features) -> Workload:
    """Episodes of the hard mountain car."""
    return episodes(MountainCar(features=features), count, 0)


def path(states: Floats, reward: Floats, **settings: Any) -> Workload:
    """One unbroken walk through dense states."""
    return Workload(settings, states[:-1], reward, states[1:])


def interleaved_cars(lanes: int, rounds: int, seed: int) -> Workload:
    """Hard mountain cars that all start together, at γ = 1: for long, no episode has ended."""
    car = MountainCar()
    states, last = car.states(lanes * rounds, seed)
    lane = (last.cumsum() - last) // rounds
    order = np.argsort(np.arange(lane.size) - lane.searchsorted(lane), kind="stable")
    phi, next_phi = car.phi(states[order]), car.phi(np.roll(states, -1, axis=0)[order])
    settings = {"features": car.features, "gamma": 1}
    options = {"terminated": last[order], "lane": lane[order]}
    return Workload(settings, phi, np.full(lane.size, -1.0), next_phi, *car.reference(), options)


def wander(
    steps: int, columns: int, memory: float, gamma: float, seed: int
) -> tuple[Floats, Floats, Floats]:
    """States of x′ = memory·x + noise with unit variance, their rewards −‖x‖², and their values."""
    noise = np.random.default_rng(seed).normal(size=(steps + 1, columns))
    noise[1:] *= np.sqrt(1 - memory**2)
    x = np.ascontiguousarray(signal.lfilter([1.0], [1.0, -memory], noise, axis=0), np.float64)
    square = (x**2).sum(axis=1)
    return x, -square[:-1], -(square - columns) / (1 - memory**2 * gamma) - columns / (1 - gamma)


def wide(steps: int, seed: int) -> Workload:
    """A walk in four dimensions, under 8 tilings of width 0.5 hashed into 2²⁰ features."""
    x, reward, value = wander(steps, 4, 0.98, 0.95, seed)
    tiles = ilstd.Tiles([-8] * 4, [8] * 4, tilings=8, bins=32, features=2**20)
    coder, scored = tiles.start(), np.random.default_rng(seed).integers(0, steps, 20_000)
    phi, visited = (coder.features(as_rows("x", points, 4)) for points in (x, x[scored]))
    settings = {"features": tiles.size, "gamma": 0.95}
    return Workload(
        settings, phi.part(0, steps), reward, phi.part(1, steps + 1), visited, value[scored]
    )


def dense_correlated(steps: int, seed: int) -> Workload:
    """A walk in two dimensions, under a constant and 49 broad radial bases that overlap heavily."""
    x, reward, value = wander(steps, 2, 0.9, 0.9, seed)
    centres = np.stack(np.meshgrid(*[np.linspace(-3, 3, 7)] * 2), axis=-1).reshape(-1, 2)
    bases = np.exp(-((x[:, None] - centres) ** 2).sum(axis=2) / (2 * 1.5**2))
    phi = np.column_stack([np.ones(len(x)), bases])
    return Workload({"features": 50, "gamma": 0.9}, phi[:-1], reward, phi[1:], phi[::5], value[::5])


def fourier(steps: int, features: int) -> Workload:
    """A walk in four dimensions, under random Fourier features."""
    (x, reward, _), random = wander(steps, 4, 0.9, 0.9, 0), np.random.default_rng(0)
    phi = np.cos(x @ random.normal(0, 0.5, (4, features)) + random.uniform(0, 7, features))
    return path(phi, reward, features=features, gamma=0.9)


def robot(steps: int, signals: int) -> Workload:
    """24 sensors under tiles, of which the first few are predicted."""
    x, tiles = wander(steps, 24, 0.95, 0.9, 0)[0], ilstd.Tiles([-3] * 24, [3] * 24)
    return path(x, x[1:, :signals], encoder=tiles, gamma=0.9, lam=0.9, signals=signals)


def baird(steps: int, seed: int) -> Workload:
    """Baird's off-policy counterexample, with a reward of 1, so that θ = 0 is not the answer."""
    table = np.column_stack([np.diag([2.0] * 6 + [1.0]), [1.0] * 6 + [2.0]])
    states = np.random.default_rng(seed).integers(0, 7, steps + 1)
    options = {"ratio": 7.0 * (states[1:] == 6)}  # The evaluated policy always goes to the last.
    phi, settings = table[states], {"features": 8, "gamma": 0.99}
    return Workload(settings, phi[:-1], np.ones(steps), phi[1:], table, np.full(7, 100.0), options)


def scattered(steps: int, features: int, active: int, seed: int, signals: int = 1) -> Workload:
    """States that are drawn afresh at every step, so that A fills up."""
    random = np.random.default_rng(seed)
    states = random.integers(0, features, (steps + 1, active))
    return _with_noisy_rewards(states, features, signals, random)


def gridworld(steps: int, side: int, signals: int, seed: int) -> Workload:
    """A random walk on a grid that wraps around, with one feature per cell."""
    random = np.random.default_rng(seed)
    moves = random.choice([[0, 1], [1, 0], [0, -1], [-1, 0]], steps + 1)
    cells = moves.cumsum(axis=0) % side @ [[side], [1]]
    return _with_noisy_rewards(cells, side**2, signals, random)


def _with_noisy_rewards(
    active: NDArray[Any], features: int, signals: int, random: np.random.Generator
) -> Workload:
    """Rewards of mean 1 at γ = 0.9, so that every value is 10."""
    reward = random.normal(1, 1, (len(active) - 1, signals))
    phi, next_phi = ilstd.sparse(active[:-1]), ilstd.sparse(active[1:])
    settings = {"features": features, "gamma": 0.9, "signals": signals}
    reward = reward[:, 0] if signals == 1 else reward
    return Workload(settings, phi, reward, next_phi, phi, np.full(reward.shape, 10.0))
