"""From a choice of experiments to files on disk."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ilstd_lab.reproduce import summary, workers
from ilstd_lab.reproduce.claims import Claim
from ilstd_lab.reproduce.drawing import FigureData
from ilstd_lab.reproduce.experiments import Experiment
from ilstd_lab.reproduce.figures import Figure
from ilstd_lab.reproduce.results import Results
from ilstd_lab.reproduce.scale import Scale
from ilstd_lab.reproduce.search import Search
from ilstd_lab.reproduce.trials import Trial
from ilstd_lab.terminal import progress


def run(
    experiments: Sequence[Experiment], scale: Scale, out: Path, *, search: bool, jobs: int
) -> dict[str, Any]:
    """Run the experiments, write their figures and summary into `out`, and return the summary."""
    began = time.monotonic()
    figures = [figure for experiment in experiments for figure in experiment.figures]
    scored, timed = _trials(figures)
    tuned: dict[Trial, Trial] = {}
    drawn: list[FigureData] = []
    claims: dict[str, list[Claim]] = {}
    with progress() as bars, workers.started(jobs, bars) as pool:
        if search:
            grid = Search.over(scored + timed, scale)
            found = pool.measure("Grid search", *_trials(grid.figures()), grid.scale)
            tuned, claims["grid"] = grid.winners(found), grid.claims(found)
            drawn += _figure_data(grid.figures(), found, out)
        scored, timed = ([tuned.get(t, t) for t in trials] for trials in (scored, timed))
        lengths = {
            driver: pool.drive(driver, scale) for figure in figures for driver in figure.drivers
        }
        results = pool.measure("Runs", scored, timed, scale)
        results = replace(results, tuned=tuned, episode_lengths=lengths)
        drawn += _figure_data(figures, results, out)
        files = [name for names in pool.map("Plots", FigureData.save, drawn) for name in names]
    claims |= {experiment.name: list(experiment.claims(results)) for experiment in experiments}
    result = summary.build(
        results, claims, files, searched=search, seconds=time.monotonic() - began
    )
    summary.save(result, out)
    return result


def _trials(figures: Iterable[Figure]) -> tuple[list[Trial], list[Trial]]:
    """What the figures need scored, and what timed."""
    panels = [panel for figure in figures for row in figure.rows for panel in row]
    return (
        [trial for panel in panels for trial in panel.scored()],
        [trial for panel in panels for trial in panel.timed()],
    )


def _figure_data(figures: Iterable[Figure], results: Results, out: Path) -> list[FigureData]:
    return [
        FigureData(
            out / each.name, each.title, [[p.plot(results) for p in row] for row in each.rows]
        )
        for each in figures
    ]
