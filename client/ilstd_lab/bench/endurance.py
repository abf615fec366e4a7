"""A very long session: whether μ drifts from the residual that it stands for, or memory grows."""

import numpy as np

import ilstd
from ilstd.simulators import MountainCar
from ilstd_core.solving.system import System
from ilstd_lab.bench.measuring import Figure, Figures, Scope, ratio


def measure(scope: Scope) -> Figures:
    """Hard mountain car, with fresh episodes throughout."""
    car, random, total = MountainCar(), np.random.default_rng(0), scope.size(100_000_000)
    evaluator, drift = ilstd.Evaluator(features=car.features, gamma=car.gamma), 0.0
    memory = []
    while (stats := evaluator.stats()).steps < total:
        car.episodes(scope.size(8000), random).feed(evaluator)
        drift = max(drift, _drift(evaluator))
        memory.append(evaluator.stats().memory)
    steps = f"{stats.steps:,} steps; RMSE {car.rmse(evaluator):.3g}"
    yield Figure("Greatest drift of μ", drift, "× ‖b‖", steps, at_most=1e-9)
    late, halfway = memory[-1] / 2**20, memory[len(memory) // 2] / 2**20
    yield ratio("Memory at the end, against halfway", late, halfway, 1.05, unit="MiB")


def _drift(evaluator: "ilstd.Evaluator") -> float:
    state = evaluator._learner.state
    system = System(state)
    theta, _, mu, ridge, prior_rhs = (rows[:, : system.size] for rows in state.weights[:5])
    error = mu - system.residual(theta, ridge, prior_rhs)
    return float(system.relative(error)[0])
