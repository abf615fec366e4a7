"""The picture of error against CPU time."""

import time
from pathlib import Path
from typing import Any

import numpy as np

import ilstd
from ilstd.simulators import BoyanChain, MountainCar, Problem
from ilstd_lab import plotting
from ilstd_lab.bench.figures import Scope

# TD gets the step size that the thesis tuned for each problem.
_PANELS: dict[str, tuple[Problem, ilstd.Schedule]] = {
    "Boyan chain, 100 features": (BoyanChain(100), ilstd.Schedule(1, 1e6)),
    "Hard mountain car": (MountainCar(), ilstd.Schedule(0.01, 1e6)),
}
_EPISODES, _SECONDS = 20_000, 1.5


def draw(scope: Scope, path: Path) -> None:
    """Save the picture: the mean of a few runs, each for as long as episodes or time last."""
    figure = plotting.new_figure(11, 4.2)
    for axes, (title, (problem, schedule)) in zip(
        figure.subplots(1, 2), _PANELS.items(), strict=True
    ):
        methods = {
            "iLSTD, untuned": ilstd.ILSTD(),
            "TD, tuned": ilstd.TD(schedule),
            "LSTD": ilstd.LSTD(),
        }
        for label, method in methods.items():
            runs = [_curve(scope, problem, method, seed) for seed in range(scope.size(5))]
            points = np.mean([run[: min(map(len, runs))] for run in runs], axis=0)
            axes.loglog(*points.T, marker="o", markersize=3, label=label)
        axes.set(title=f"{title}, λ = 0", xlabel="CPU seconds", ylabel="RMSE against true values")
        axes.grid(alpha=0.25)
        axes.legend()
    figure.savefig(path)


def _curve(scope: Scope, problem: Problem, method: Any, seed: int) -> list[tuple[float, float]]:
    evaluator = ilstd.Evaluator(features=problem.features, gamma=problem.gamma, method=method)
    random, points, seconds, done = np.random.default_rng(seed), [], 0.0, 0
    while done < scope.size(_EPISODES) and seconds < _SECONDS:
        episodes = problem.episodes(count := max(2, done // 2), random)
        began = time.process_time()
        episodes.feed(evaluator)
        seconds, done = seconds + time.process_time() - began, done + count
        points.append((seconds, problem.rmse(evaluator)))
    return points
