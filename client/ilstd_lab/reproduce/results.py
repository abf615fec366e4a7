"""Every run's measurements, and the figures that are read off them.

Each query gives one value per run, on the first axis, with infinity for a run that diverged.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from ilstd_core.data.features import Floats
from ilstd_lab.reproduce.domains import Metric
from ilstd_lab.reproduce.drivers import Driver
from ilstd_lab.reproduce.measuring import Outcome, Timing
from ilstd_lab.reproduce.scale import WINDOW, Scale
from ilstd_lab.reproduce.trials import Trial


@dataclass(frozen=True)
class Results:
    """Measurements by trial, in the order of the runs."""

    scale: Scale
    errors: Mapping[Trial, list[Floats | None]]
    timings: Mapping[Trial, list[Timing | None]]
    tuned: Mapping[Trial, Trial] = field(default_factory=dict)
    """What the grid search ran in a trial's place."""
    episode_lengths: Mapping[Driver, Floats] = field(default_factory=dict)
    """By run and episode."""

    @classmethod
    def of(cls, scale: Scale, outcomes: Iterable[Outcome]) -> "Results":
        """Gather the outcomes of runs."""
        errors, timings = defaultdict(list), defaultdict(list)
        for outcome in outcomes:
            for trial, curve in outcome.errors.items():
                errors[trial].append(curve)
            for trial, timing in outcome.timings.items():
                timings[trial].append(timing)
        return cls(scale, dict(errors), dict(timings))

    def curve(self, trial: Trial, metric: Metric | None = None) -> Floats:
        """The error at each scored episode. The thesis's metric unless one is given."""
        column = list(Metric).index(metric or trial.domain.metric)
        diverged = np.full(self.scale.scored_after.size, np.inf)
        runs = self.errors[self.tuned.get(trial, trial)]
        return np.array([diverged if run is None else run[:, column] for run in runs])

    def after(self, trial: Trial, episodes: int, metric: Metric | None = None) -> Floats:
        """The error after that many episodes."""
        return self.curve(trial, metric)[:, self.scale.scored_after.tolist().index(episodes)]

    def window_mean(
        self, trial: Trial, metric: Metric | None = None, episodes: int | None = None
    ) -> Floats:
        """The mean error over the 100 episodes up to `episodes`, by default the last."""
        episodes_done, last = self.scale.scored_after, episodes or self.scale.episodes
        window = (last - WINDOW < episodes_done) & (episodes_done <= last)
        mean: Floats = self.curve(trial, metric)[:, window].mean(axis=1)
        return mean

    def microseconds(self, trial: Trial) -> Floats:
        """The CPU time of a step."""
        runs = self.timings[self.tuned.get(trial, trial)]
        return np.array([1e6 * run.seconds[-1] / run.steps if run else np.inf for run in runs])

    def seen_features(self, trial: Trial) -> Floats:
        """How many features were ever active."""
        runs = self.timings[self.tuned.get(trial, trial)]
        return np.array([run.seen_features if run else np.inf for run in runs], np.float64)

    def cpu_milliseconds(self, trial: Trial) -> Floats | None:
        """The mean CPU milliseconds to reach each scored episode, or None if all runs diverged."""
        runs = [run for run in self.timings[self.tuned.get(trial, trial)] if run]
        if not runs:
            return None
        seconds = np.maximum.accumulate(np.mean([run.seconds for run in runs], axis=0))
        return 1e3 * np.interp(self.scale.scored_after, runs[0].timed_lengths, seconds)

    def in_equal_time(
        self, first: Trial, second: Trial, metric: Metric | None = None
    ) -> tuple[Floats, Floats]:
        """Two methods' errors at the moment when the faster has learnt from every episode."""
        clocks = {trial: self.cpu_milliseconds(trial) for trial in (first, second)}
        budget = min((clock[-1] for clock in clocks.values() if clock is not None), default=0.0)

        def reached(trial: Trial) -> Floats:
            clock = clocks[trial]
            episodes_done = (
                0 if clock is None else int(np.searchsorted(clock, budget, side="right"))
            )
            return self.curve(trial, metric)[:, max(episodes_done - 1, 0)]

        return reached(first), reached(second)
