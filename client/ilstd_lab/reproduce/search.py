"""The thesis's search for α₀ and N₀ (§3.5)."""

import math
from dataclasses import replace
from itertools import product

from ilstd_lab.reproduce import figures
from ilstd_lab.reproduce.claims import CLOSE, Claim, mean_of
from ilstd_lab.reproduce.drawing import Figure, Panel
from ilstd_lab.reproduce.study import Study
from ilstd_lab.reproduce.trials import Trial, default

_GRID = {f"{alpha0:g} 1e{n}": (alpha0, 10.0**n) for alpha0, n in product((0.01, 0.1, 1), (2, 3, 6))}
_PANELS_PER_ROW = 3


class Search:
    """Tries every setting of the grid, on trajectories of its own."""

    def __init__(self, study: Study) -> None:
        scale = replace(study.scale, runs=study.scale.few_runs, stream=study.scale.stream + 1)
        self._study, self._winners = Study(scale, study.map_runs), dict[Trial, Trial]()

    def best(self, trial: Trial) -> Trial:
        """The trial at the setting with the fewest divergences, and then the least error."""

        def rank(candidate: Trial) -> tuple[int, float]:
            error = mean_of(self._study.final(candidate))
            return error.diverged, math.inf if error.mean is None else error.mean

        if not trial.setting or trial.domain.timed_episodes:
            return trial
        self._study.score(candidates := [replace(trial, setting=at) for at in _GRID.values()])
        return self._winners.setdefault(trial, min(candidates, key=rank))

    def report(self) -> figures.Report:
        """A figure for each problem searched so far, and how Appendix A's settings compare."""
        for domain in dict.fromkeys(trial.domain for trial in self._winners):
            panels = [self._panel(trial) for trial in self._winners if trial.domain == domain]
            rows = [panels[n : n + _PANELS_PER_ROW] for n in range(0, len(panels), _PANELS_PER_ROW)]
            yield Figure(f"grid-{domain.name}", f"Grid search: {domain.title}", rows)
        for name in ("TD", "iLSTD"):
            claim = Claim("Table A.2", f"The listed settings of {name} are the best, or nearly.")
            if pairs := {
                trial.domain.name: (self._study.final(trial), self._study.final(winner))
                for trial, winner in self._winners.items()
                if trial.label == name
            }:
                yield claim.below(CLOSE, "final error, listed ÷ best", pairs)

    def _panel(self, trial: Trial) -> Panel:
        untuned, metric = default(trial.domain, trial.lam), trial.domain.metric
        columns = {x: [replace(trial, setting=at), untuned] for x, at in _GRID.items()}
        episodes = self._study.scale.episodes
        return figures.errors(self._study, columns, episodes, "α₀ and N₀", metric, trial.label)
