"""The default method's error, beside exact LSTD's at whichever ridge suits it best."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

import ilstd
from ilstd.simulators import BoyanChain, MountainCar
from ilstd_lab.bench import workloads
from ilstd_lab.bench.measuring import Figure, Figures, Scope
from ilstd_lab.bench.workloads import Workload

_RIDGES = (1e-9, 1e-6, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0)
# A solve of the wide workload takes many seconds, so it gets one seed and few ridges.
_WIDE_RIDGES = (1.0, 0.3, 0.1)
_CLOSE = 1.10
_STEPS = 10_000
_CASES: dict[str, Callable[[int], Workload]] = {
    **{f"Boyan {n}": partial(workloads.episodes, BoyanChain(n), 100) for n in (4, 25, 100)},
    "Easy mountain car": partial(workloads.episodes, MountainCar(hard=False), 100),
    "Hard mountain car": partial(workloads.episodes, MountainCar(), 100),
    "80 cars at once, γ = 1": partial(workloads.interleaved_cars, 80, 2),
    "Dense correlated": partial(workloads.dense_correlated, _STEPS),
    "Dense, rescaled": lambda seed: workloads.dense_correlated(_STEPS, seed).rescaled(seed),
    "Dense, rewards + 1,000": lambda seed: workloads.dense_correlated(_STEPS, seed).offset(1000),
}


def measure(scope: Scope) -> Figures:
    """RMSE, as a mean over seeds."""
    seeds = range(scope.size(5))
    for lam in (0.0, 0.9):
        errors = {}
        for name, make in _CASES.items():
            runs = [make(seed) for seed in seeds]
            errors[name] = default_error(runs, lam)
            yield _compared(f"{name}, λ = {lam:g}", errors[name], lstd_errors(runs, lam), _CLOSE)
        moved = abs(errors["Dense, rescaled"] / errors["Dense correlated"] - 1)
        yield Figure(f"Rescaling moves the error, λ = {lam:g}", 100 * moved, "%", at_most=2)
        runs = [workloads.baird(_STEPS, seed) for seed in seeds]
        detail = f"of values of 100; LSTD {min(lstd_errors(runs, lam).values()):.2g}"
        yield Figure(f"Baird, λ = {lam:g}", default_error(runs, lam), "RMSE", detail, at_most=0.01)
    runs = [workloads.wide(5000 if scope.quick else 1_000_000, 0)]
    exact = lstd_errors(runs, 0, scope.some(*_WIDE_RIDGES))
    yield _compared("Wide, λ = 0", default_error(runs, 0), exact, 1.5)


def default_error(runs: Sequence[Workload], lam: float) -> float:
    """The mean RMSE with nothing tuned."""
    return float(np.mean([run.rmse(run.learn(lam=lam)) for run in runs]))


def lstd_errors(
    runs: Sequence[Workload], lam: float, ridges: Sequence[float] = _RIDGES
) -> dict[float, float]:
    """The mean RMSE of the exact solution, by ridge."""
    errors = dict.fromkeys(ridges, 0.0)
    for run in runs:
        sums = run.learn(lam=lam, method=ilstd.ILSTD(updates=0, refine=False))
        for ridge in ridges:
            sums.solve(ridge)
            errors[ridge] += run.rmse(sums) / len(runs)
    return errors


def _compared(name: str, error: float, exact: dict[float, float], target: float) -> Figure:
    ridge = min(exact, key=exact.__getitem__)
    detail = f"{error:.3g} against {exact[ridge]:.3g} at ridge {ridge:g}"
    return Figure(name, error / exact[ridge], "× LSTD", detail, at_most=target)
