"""Every run's measurements, and the figures that are read off them.

Each query gives one value a run, on the first axis, with infinity for a run that diverged.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from ilstd_core.features import Floats
from ilstd_lab.reproduce.domains import Metric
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
        """The error at each of the scale's marks. The thesis's metric unless one is given."""
        column = list(Metric).index(metric or trial.domain.metric)
        lost = np.full(self.scale.marks.size, np.inf)
        runs = self.errors[self.tuned.get(trial, trial)]
        return np.array([lost if run is None else run[:, column] for run in runs])

    def after(self, trial: Trial, episodes: int, metric: Metric | None = None) -> Floats:
        """The error after that many episodes."""
        return self.curve(trial, metric)[:, self.scale.marks.tolist().index(episodes)]

    def recent(
        self, trial: Trial, metric: Metric | None = None, episodes: int | None = None
    ) -> Floats:
        """The mean error over the 100 episodes up to `episodes`, by default the last."""
        marks, last = self.scale.marks, episodes or self.scale.episodes
        window = (last - WINDOW < marks) & (marks <= last)
        mean: Floats = self.curve(trial, metric)[:, window].mean(axis=1)
        return mean

    def microseconds(self, trial: Trial) -> Floats:
        """The CPU time of a step."""
        runs = self.timings[self.tuned.get(trial, trial)]
        return np.array([1e6 * run.seconds[-1] / run.steps if run else np.inf for run in runs])

    def seen_features(self, trial: Trial) -> Floats:
        """How many features were ever on."""
        runs = self.timings[self.tuned.get(trial, trial)]
        return np.array([run.seen_features if run else np.inf for run in runs], np.float64)

    def clock(self, trial: Trial) -> Floats | None:
        """The mean CPU milliseconds to reach each mark, or None if every timed run diverged."""
        runs = [run for run in self.timings[self.tuned.get(trial, trial)] if run]
        if not runs:
            return None
        seconds = np.maximum.accumulate(np.mean([run.seconds for run in runs], axis=0))
        return 1e3 * np.interp(self.scale.marks, runs[0].laps, seconds)

    def in_equal_time(
        self, first: Trial, second: Trial, metric: Metric | None = None
    ) -> tuple[Floats, Floats]:
        """Two methods' errors at the moment when the faster has learnt from every episode."""
        clocks = {trial: self.clock(trial) for trial in (first, second)}
        budget = min((clock[-1] for clock in clocks.values() if clock is not None), default=0.0)

        def reached(trial: Trial) -> Floats:
            clock = clocks[trial]
            marks = 0 if clock is None else int(np.searchsorted(clock, budget, side="right"))
            return self.curve(trial, metric)[:, max(marks - 1, 0)]

        return reached(first), reached(second)
