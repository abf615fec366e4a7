"""One run: a trajectory, and several methods' errors or times on it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

import ilstd
from ilstd.simulators import Problem, Trajectory
from ilstd_core.data.features import Floats, Rows
from ilstd_core.data.returns import discounted
from ilstd_lab.reproduce.domains import LOSS, RMSE, Domain
from ilstd_lab.reproduce.trials import Trial

WINDOW = 100
"""The thesis averages an error over this many episodes."""
# Episodes simulated together for the loss: the speed of vectorising against memory.
_EPISODES_AT_ONCE = 5000
_LOSS_SEED = 2007

Systems = dict[str, tuple[csr_array, Floats]]
"""For each metric, the A and b for which the error is ‖b − Aθ‖."""


@dataclass(frozen=True)
class Scale:
    """The size of a study."""

    runs: int = 30
    episodes: int = 1000
    few_runs: int = 5
    """Runs that are timed, as times vary far less than errors do, and runs of the grid search."""
    loss_episodes: int = 200_000
    """Episodes behind the mountain car's A* and b*."""
    seed: int = 0
    stream: int = 0
    """Keeps the grid search's trajectories apart from those that its winners are judged on."""

    @property
    def scored_after(self) -> NDArray[np.intp]:
        """The episodes after which errors are measured: each one at first, then every tenth."""
        return np.append(np.arange(1, WINDOW), np.arange(WINDOW, self.episodes + 1, 10))

    def trajectory(self, domain: Domain, run: int) -> Trajectory:
        """What every method learns from in that run."""
        random = np.random.default_rng([self.seed, self.stream, run])
        return domain.problem.episodes(domain.timed_episodes or self.episodes, random)


QUICK = Scale(runs=4, episodes=500, few_runs=2, loss_episodes=10_000)


class Timing(NamedTuple):
    """What learning cost in one run, in CPU time. Times are infinite if the method diverged."""

    milliseconds: Floats
    """To reach each scored episode."""
    microseconds: float
    """Per step."""
    seen_features: int


@cache
def systems(domain: Domain, loss_episodes: int) -> Systems:
    """The RMSE against true values, and the thesis's loss where it uses one."""
    phis, truth = domain.problem.reference()
    share = len(truth) ** -0.5
    found = {RMSE: (as_matrix(phis, domain.problem.features) * share, truth * share)}
    if domain.metric == LOSS:
        found[LOSS] = _expected_system(domain.problem, loss_episodes)
    return found


def score(scoring: Systems, theta: Floats) -> list[float]:
    """The error of dense weights by each metric."""
    return [float(np.linalg.norm(b - a @ theta)) for a, b in scoring.values()]


def as_matrix(rows: Rows, features: int) -> csr_array:
    """Feature vectors as the rows of a sparse matrix."""
    values = rows.values if rows.values.size else np.ones(rows.indices.size)
    return csr_array((values, rows.indices.astype(np.int64), rows.offsets), (rows.size, features))


def errors(
    trials: Sequence[Trial], scale: Scale, scoring: Systems, run: int
) -> list[dict[str, Floats]]:
    """Each trial's error after each scored episode, by metric, or infinities if it diverged."""
    trajectory, found = scale.trajectory(trials[0].domain, run), []
    stops = trajectory.episode_ends()[scale.scored_after - 1]
    for trial in trials:
        evaluator, curves = _evaluator(trial, run), np.empty((len(scoring), stops.size))
        try:
            for at, stop in enumerate(stops):
                _learn(evaluator, trial, trajectory, stops[at - 1] if at else 0, stop)
                curves[:, at] = score(scoring, evaluator.weights())
        except ilstd.Diverged:
            curves[:] = np.inf
        found.append(dict(zip(scoring, curves, strict=True)))
    return found


def timings(trials: Sequence[Trial], scale: Scale, run: int) -> list[Timing]:
    """Time a few lengths, each from scratch in one call, as a call costs hundreds of steps."""
    trajectory, found = scale.trajectory(trials[0].domain, run), []
    ends = trajectory.episode_ends()
    lengths = [*(n for n in (1, 3, 10, 30, 100, 300) if 2 * n < ends.size), ends.size]
    for trial in trials:
        seconds = []
        for length in (1, *lengths):  # The first is run twice, to keep cold caches out of the time.
            evaluator, began = _evaluator(trial, run), time.process_time()
            _learn(evaluator, trial, trajectory, 0, ends[length - 1])
            try:
                evaluator.weights()  # A small batch is held back until it is needed.
                seconds.append(time.process_time() - began)
            except ilstd.Diverged:  # It has stopped stepping, so its time means nothing.
                seconds.append(np.inf)
        clock = np.full(scale.scored_after.size, np.inf)
        if np.isfinite(seconds).all():
            clock = np.interp(scale.scored_after, lengths, seconds[1:])
        seen = evaluator.stats().seen_features
        found.append(Timing(1e3 * clock, 1e6 * clock[-1] / ends[-1], seen))
    return found


def _evaluator(trial: Trial, run: int) -> "ilstd.Evaluator":
    problem, method = trial.domain.problem, trial.make_method()
    return ilstd.Evaluator(
        features=problem.features, gamma=problem.gamma, lam=trial.lam, method=method, seed=run
    )


def _learn(
    evaluator: "ilstd.Evaluator", trial: Trial, trajectory: Trajectory, start: int, stop: int
) -> None:
    if period := trial.solve_every:
        for due in range((start // period + 1) * period, stop + 1, period):
            trajectory.part(start, due).feed(evaluator)
            evaluator.solve(ilstd.LSTD().omega)
            start = due
    if start < stop:
        trajectory.part(start, stop).feed(evaluator)


def _expected_system(problem: Problem, episodes: int) -> tuple[csr_array, Floats]:
    """A* and b* of §3.5.2, as means over transitions.

    At λ = 1 the traces' sums telescope, to A = Σφφᵀ and b = Σφ·return.
    """
    random, size = np.random.default_rng(_LOSS_SEED), problem.features
    a, b, steps = csr_array((size, size)), np.zeros(size), 0
    for first in range(0, episodes, _EPISODES_AT_ONCE):
        trajectory = problem.episodes(min(_EPISODES_AT_ONCE, episodes - first), random)
        phi = as_matrix(trajectory.phi, size)
        a += phi.T @ phi
        b += phi.T @ discounted(trajectory.reward, ~trajectory.terminated)
        steps += len(trajectory)
    return csr_array(a / steps), b / steps
