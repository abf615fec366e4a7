"""Learning to drive the mountain car: the thesis's two proposals (§6.3.3), and SARSA.

Each agent is greedy in Q(s, a) = θ·φ(s, a), and starts from θ = 0. Every reward is −1, so an action
that has not been tried looks better than one that has, and that makes it explore. An agent is a
generator that changes θ in place, and yields the steps that each episode took.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

import ilstd
from ilstd.simulators.mountain_car import HIGH, LOW, MountainCar, move
from ilstd_core.data.features import Floats
from ilstd_lab.reproduce.claims import CLOSE, Claim, mean_of
from ilstd_lab.reproduce.drawing import EPISODES, Figure, Panel
from ilstd_lab.reproduce.figures import Report
from ilstd_lab.reproduce.study import Study

TIME_LIMIT, _EPISODES, _LAST_EPISODES, _GAMMA, _ACTIONS = 500, 100, 20, 0.99, 3
_CELLS = 80  # Ten tilings of eight tiles cut each axis into this many parts.


def control(study: Study) -> Report:
    """Each agent's learning curve, and what §6.3.3 hopes for."""
    series, final, runs = {}, {}, range(study.scale.runs)
    for name in AGENTS:
        steps = np.array([*study.map_runs(partial(episode_lengths, name, study.scale.seed), runs)])
        series[name] = list(enumerate(map(mean_of, steps.T), 1))
        final[name.removeprefix("iLSTD, ")] = steps[:, -_LAST_EPISODES:].mean(axis=1)
    panel = Panel("Mountain car", EPISODES, f"steps to the goal, up to {TIME_LIMIT}", series)
    yield Figure("control", "Learning to drive (§6.3.3)", [[panel]])

    measure = f"steps in the last {_LAST_EPISODES} of {_EPISODES} episodes"
    claim = Claim("§6.3.3", "Either way of forgetting learns to drive about as well as SARSA.")
    pairs = {name: (final[name], final["SARSA"]) for name in ("zeroed", "decaying")}
    yield claim.below(CLOSE, f"{measure}, iLSTD ÷ SARSA", pairs)

    claim = Claim("§6.3.3", "Keeping the A and b of earlier policies is worse.")
    pairs = {name: (final["forgetting nothing"], final[name]) for name in ("zeroed", "decaying")}
    yield claim.above(1, f"{measure}, keeping ÷ forgetting", pairs)


def episode_lengths(agent: str, seed: int, run: int) -> Floats:
    """Let one of `AGENTS` learn from nothing."""
    lengths = AGENTS[agent](np.zeros(_features().max() + 1), np.random.default_rng([seed, run]))
    return np.fromiter(lengths, np.float64, _EPISODES)


def _sarsa(theta: Floats, random: np.random.Generator, alpha: float, lam: float) -> Iterator[int]:
    """SARSA(λ) with replacing traces, which changes its policy at every step."""
    while True:
        trace, steps = np.zeros_like(theta), 0
        for (phi, _), (next_phi, arrived) in itertools.pairwise(_episode(theta, random)):
            delta = -1 + _GAMMA * theta[next_phi].sum() * (not arrived) - theta[phi].sum()
            trace *= _GAMMA * lam
            trace[phi] = 1
            theta += alpha / phi.size * delta * trace
            steps += 1
        yield steps


def _decaying(theta: Floats, random: np.random.Generator, **settings: Any) -> Iterator[int]:
    """One evaluator, whose A and b fade, and whose weights are the next episode's policy."""
    evaluator = ilstd.Evaluator(features=theta.size, gamma=_GAMMA, **settings)
    while True:
        phi, arrived = map(np.array, zip(*_episode(theta, random), strict=True))
        _add(evaluator, phi, -1.0, arrived)
        theta[:] = evaluator.weights()
        yield len(phi) - 1


def _zeroed(theta: Floats, random: np.random.Generator, **settings: Any) -> Iterator[int]:
    """A and b are zeroed after each episode's improvement, and θ is kept.

    A reset evaluator starts from zero weights, so it is given θ's TD errors as its rewards. Its b
    is then b − Aθ, and its weights are the correction to θ.
    """
    evaluator = ilstd.Evaluator(features=theta.size, gamma=_GAMMA, **settings)
    while True:
        phi, arrived = map(np.array, zip(*_episode(theta, random), strict=True))
        q = theta[phi].sum(axis=1) * ~arrived
        _add(evaluator, phi, -1 + _GAMMA * q[1:] - q[:-1], arrived)
        theta += evaluator.weights()
        evaluator.reset()
        yield len(phi) - 1


# A ridge holds the zeroed agent's corrections small, and keeps the others' untried actions near 0.
# The default method gives an untried action the common level, so it does not explore.
AGENTS: dict[str, Callable[[Floats, np.random.Generator], Iterator[int]]] = {
    "SARSA": partial(_sarsa, alpha=0.5, lam=0.9),
    "iLSTD, zeroed": partial(_zeroed, method=ilstd.ILSTD(ridge=3.0)),
    "iLSTD, decaying": partial(_decaying, method=ilstd.ILSTD(ridge=0.1), half_life=2000),
    "iLSTD, forgetting nothing": partial(_decaying, method=ilstd.ILSTD(ridge=0.1)),
    "untuned default": partial(_decaying, half_life=2000),
}


def _episode(theta: Floats, random: np.random.Generator) -> Iterator[tuple[Any, bool]]:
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


def _add(evaluator: "ilstd.Evaluator", phi: Any, rewards: float | Floats, arrived: Any) -> None:
    cut = (np.arange(1, len(phi)) == len(phi) - 1) & ~arrived[1:]
    here, there = ilstd.sparse(phi[:-1]), ilstd.sparse(phi[1:])
    evaluator.add_batch(here, rewards, there, terminated=arrived[1:], truncated=cut)


def _cell(value: float, axis: int) -> int:
    return min(int(_CELLS * (value - LOW[axis]) / (HIGH[axis] - LOW[axis])), _CELLS - 1)


@cache
def _features() -> Any:
    """The car's tiles, with a copy for each action, by position, velocity and action."""
    centres = np.linspace(LOW, HIGH, 2 * _CELLS + 1)[1::2]
    states = np.array(list(itertools.product(*centres.T)))
    _, tiles = np.unique(MountainCar().phi(states).indices, return_inverse=True)
    return _ACTIONS * tiles.reshape(_CELLS, _CELLS, 1, -1) + np.arange(_ACTIONS)[:, None]
