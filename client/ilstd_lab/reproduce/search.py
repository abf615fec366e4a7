"""The thesis's search for α₀ and N₀ (§3.5)."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product

from ilstd_lab.reproduce.claims import CLOSE, Claim, claim
from ilstd_lab.reproduce.figures import Column, Errors, Figure
from ilstd_lab.reproduce.intervals import mean_of
from ilstd_lab.reproduce.results import Results
from ilstd_lab.reproduce.scale import Scale
from ilstd_lab.reproduce.trials import Trial, default

GRID = tuple(product((0.01, 0.1, 1.0), (1e2, 1e3, 1e6)))
_PANELS_PER_ROW = 3


@dataclass(frozen=True)
class Search:
    """Every setting of the grid, for each trial that has a schedule."""

    trials: Sequence[Trial]
    scale: Scale

    @classmethod
    def over(cls, trials: Iterable[Trial], scale: Scale) -> "Search":
        """Plan a search, on trajectories of its own."""
        tunable = [t for t in dict.fromkeys(trials) if t.schedule and not t.domain.timed_episodes]
        return cls(tunable, replace(scale, runs=scale.search_runs, stream=scale.stream + 1))

    def figures(self) -> list[Figure]:
        """One for each problem, with a panel for each trial."""
        figures = []
        for domain in dict.fromkeys(trial.domain for trial in self.trials):
            panels = [self._panel(trial) for trial in self.trials if trial.domain == domain]
            rows = [
                panels[at : at + _PANELS_PER_ROW] for at in range(0, len(panels), _PANELS_PER_ROW)
            ]
            figures.append(Figure(f"grid-{domain.name}", f"Grid search: {domain.title}", rows))
        return figures

    def winners(self, results: Results) -> dict[Trial, Trial]:
        """For each trial, the setting with the fewest divergences and then the least error."""

        def rank(candidate: Trial) -> tuple[int, float]:
            error = mean_of(results.window_mean(candidate))
            return error.diverged, math.inf if error.mean is None else error.mean

        return {t: min((t.at(*setting) for setting in GRID), key=rank) for t in self.trials}

    def claims(self, results: Results) -> list[Claim]:
        """How Appendix A's settings compare with the winners, for the methods of chapter 3."""
        winners = self.winners(results)
        return [
            claim(
                "Table A.2",
                f"The listed settings of {name} are the best of the grid, or nearly.",
                "final error, listed ÷ best",
                cases,
                below=CLOSE,
            )
            for name in ("TD", "iLSTD")
            if (
                cases := {
                    trial.domain.name: (results.window_mean(trial), results.window_mean(winner))
                    for trial, winner in winners.items()
                    if trial.label == name
                }
            )
        ]

    def _panel(self, trial: Trial) -> Errors:
        domain = trial.domain
        columns = [
            Column(
                f"{alpha0:g} 1e{math.log10(n0):.0f}",
                [trial.at(alpha0, n0), default(domain, trial.lam)],
                domain.metric,
            )
            for alpha0, n0 in GRID
        ]
        return Errors(columns, self.scale.episodes, "α₀ and N₀", trial.label)
