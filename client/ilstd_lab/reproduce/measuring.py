"""One run: a trajectory, and every method's errors and times on it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import ilstd
from ilstd.simulators import Trajectory
from ilstd_core.data.features import Floats
from ilstd_core.stats import DIVERGED
from ilstd_lab.reproduce.domains import Domain
from ilstd_lab.reproduce.scale import Scale
from ilstd_lab.reproduce.scoring import Scorer
from ilstd_lab.reproduce.trials import Trial


@dataclass(frozen=True)
class Timing:
    """What learning cost in one run."""

    timed_lengths: list[int]
    seconds: list[float]
    """The CPU time to learn from the first `timed_lengths` episodes."""
    steps: int
    seen_features: int


@dataclass(frozen=True)
class Outcome:
    """One run's measurements. A method that diverged has None."""

    errors: dict[Trial, Floats | None]
    """Of shape (scored episodes, metrics)."""
    timings: dict[Trial, Timing | None]


@dataclass(frozen=True)
class Run:
    """A worker's task."""

    domain: Domain
    number: int
    scale: Scale
    scorer: Scorer
    scored: Sequence[Trial]
    timed: Sequence[Trial]

    def measure(self) -> Outcome:
        """Give the same trajectory to every trial."""
        random = np.random.default_rng([self.scale.seed, self.scale.stream, self.number])
        trajectory = self.domain.problem.episodes(self.scale.episodes, random)
        return Outcome(
            {trial: self._errors(trial, trajectory) for trial in self.scored},
            {trial: self._timing(trial, trajectory) for trial in self.timed},
        )

    def _errors(self, trial: Trial, trajectory: Trajectory) -> Floats | None:
        evaluator, start, errors = self._evaluator(trial), 0, []
        for stop in trajectory.episode_ends()[self.scale.scored_after - 1]:
            _learn(evaluator, trial, trajectory, start, stop)
            try:
                errors.append(self.scorer.errors(evaluator.weights()))
            except ilstd.Diverged:
                return None
            start = stop
        return np.array(errors)

    def _timing(self, trial: Trial, trajectory: Trajectory) -> Timing | None:
        """Time each length from scratch in one call, which costs as much as hundreds of steps."""
        most = self.domain.timed_episodes or self.scale.episodes
        lengths, seconds = [length for length in self.scale.timed_lengths if length <= most], []
        # The first length is run twice, to keep cold caches out of the time.
        for stop in trajectory.episode_ends()[np.array([lengths[0], *lengths]) - 1]:
            evaluator, began = self._evaluator(trial), time.process_time()
            _learn(evaluator, trial, trajectory, 0, stop)
            seconds.append(time.process_time() - began)
        stats = evaluator.stats()
        if stats.state == DIVERGED:  # It has stopped stepping, so its time means nothing.
            return None
        return Timing(lengths, seconds[1:], stats.steps, stats.seen_features)

    def _evaluator(self, trial: Trial) -> ilstd.Evaluator:
        problem = self.domain.problem
        return ilstd.Evaluator(
            features=problem.features,
            gamma=problem.gamma,
            lam=trial.lam,
            method=trial.method,
            seed=self.number,
        )


def _learn(
    evaluator: ilstd.Evaluator, trial: Trial, trajectory: Trajectory, start: int, stop: int
) -> None:
    if period := trial.solve_every:
        for due in range((start // period + 1) * period, stop + 1, period):
            trajectory.part(start, due).feed(evaluator)
            evaluator.solve(ilstd.LSTD().omega)
            start = due
    if start < stop:
        trajectory.part(start, stop).feed(evaluator)
