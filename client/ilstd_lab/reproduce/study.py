"""Measurements over many runs, made when they are first asked for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ilstd_core.data.features import Floats
from ilstd_lab.reproduce import measuring
from ilstd_lab.reproduce.domains import Domain
from ilstd_lab.reproduce.measuring import WINDOW, Scale, Timing
from ilstd_lab.reproduce.trials import Trial


@dataclass
class Study:
    """Each query gives one value per run, on the first axis, and infinity where a run diverged.

    An error is by the thesis's metric for the problem, unless another is named.
    """

    scale: Scale
    map_runs: Callable[[Callable[[int], Any], range], Iterable[Any]] = map
    """Calls a function with the number of each run, perhaps in other processes."""
    tune: Callable[[Trial], Trial] = lambda trial: trial
    """Gives what is run in a trial's place."""
    errors: dict[Trial, Sequence[dict[str, Floats]]] = field(default_factory=dict)
    timings: dict[Trial, Sequence[Timing]] = field(default_factory=dict)

    def score(self, trials: Iterable[Trial]) -> None:
        """Measure the errors of several trials at once, which simulates each run only once."""
        for domain, new in _by_domain(t for t in trials if t not in self.errors).items():
            scoring = measuring.systems(domain, self.scale.loss_episodes)
            job = partial(measuring.errors, [*map(self.tune, new)], self.scale, scoring)
            runs = self.map_runs(job, range(self.scale.runs))
            self.errors.update(zip(new, zip(*runs, strict=True), strict=True))

    def time(self, trials: Iterable[Trial]) -> None:
        """Time several trials. They take turns, so that a slow spell falls on all alike.

        For the same reason, if any trial of a problem is new, the others are timed again with it.
        """
        for group in _by_domain(trials).values():
            if not self.timings.keys() >= set(group):
                job = partial(measuring.timings, [*map(self.tune, group)], self.scale)
                runs = self.map_runs(job, range(min(self.scale.runs, self.scale.few_runs)))
                self.timings.update(zip(group, zip(*runs, strict=True), strict=True))

    def curve(self, trial: Trial, metric: str | None = None) -> Floats:
        """The error after each scored episode."""
        self.score([trial])
        return np.array([run[metric or trial.domain.metric] for run in self.errors[trial]])

    def after(self, trial: Trial, episodes: int) -> Floats:
        """The error after that many episodes."""
        return self.curve(trial)[:, self.scale.scored_after.tolist().index(episodes)]

    def final(self, trial: Trial, metric: str | None = None, episodes: int | None = None) -> Floats:
        """The mean error over the 100 episodes up to `episodes`, by default the last."""
        done, last = self.scale.scored_after, episodes or self.scale.episodes
        window = (last - WINDOW < done) & (done <= last)
        return np.asarray(self.curve(trial, metric)[:, window].mean(axis=1))

    def cost(self, trial: Trial) -> Floats:
        """The CPU microseconds of a step."""
        self.time([trial])
        return np.array([run.microseconds for run in self.timings[trial]])

    def clock(self, trial: Trial) -> Floats:
        """The mean CPU milliseconds to reach each scored episode. Infinite if all runs diverged."""
        self.time([trial])
        clocks = np.array([run.milliseconds for run in self.timings[trial]])
        sound = clocks[np.isfinite(clocks[:, -1])]
        return np.maximum.accumulate((sound if sound.size else clocks).mean(axis=0))

    def in_equal_time(
        self, first: Trial, second: Trial, metric: str | None = None
    ) -> tuple[Floats, Floats]:
        """Two methods' errors at the moment when the faster has learnt from every episode."""
        budget = min(self.clock(first)[-1], self.clock(second)[-1])

        def reached(trial: Trial) -> Floats:
            scored = int(self.clock(trial).searchsorted(budget, side="right"))
            return self.curve(trial, metric)[:, max(scored - 1, 0)]

        return reached(first), reached(second)


def _by_domain(trials: Iterable[Trial]) -> dict[Domain, list[Trial]]:
    distinct = dict.fromkeys(trials)
    return {one.domain: [t for t in distinct if t.domain == one.domain] for one in distinct}
