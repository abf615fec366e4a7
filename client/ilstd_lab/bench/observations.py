"""`Auto` on raw observations: its error and its cost, beside boosted trees where installed."""

import importlib.util
import time
from collections.abc import Callable, Iterator

import numpy as np

from ilstd_core.data.features import Floats
from ilstd_lab.bench import forecasts, tasks
from ilstd_lab.bench.figures import Figure, Scope, ratio
from ilstd_lab.bench.forecasts import Case

_ROWS = 30_000


def measure(scope: Scope) -> Iterator[Figure]:
    """RMSE against realised returns, over the last half of each log."""
    rows = scope.size(_ROWS)
    cases = {"Building": forecasts.building(rows), "Convection": forecasts.convection(rows)}
    played = tasks.PENDULUM, tasks.CARTPOLE, tasks.ACROBOT, tasks.LANDER
    for task in played[: 1 if scope.quick else None]:
        if log := task.play(rows, 0):
            cases[task.name] = Case(log, task.gamma)
    errors = {}
    for name, case in cases.items():
        errors[name], seconds = _timed(case, case.by_auto)
        yield ratio(f"{name}, against the better baseline", errors[name], case.baseline(), 1)
        if importlib.util.find_spec("sklearn") and not scope.quick:
            theirs = _timed(case, case.by_trees)
            yield ratio(f"{name}, against boosted trees", errors[name], theirs[0])
            yield ratio(f"{name}, CPU seconds against boosted trees", seconds, theirs[1], 1)
    if pendulum := cases.get(tasks.PENDULUM.name):
        noisy = _spoilt(
            pendulum, lambda x, random: np.hstack([x, random.normal(size=(len(x), 30))])
        )
        clean = errors[tasks.PENDULUM.name]
        yield ratio("Pendulum with 30 columns of noise, against without", noisy, clean, 1.5)
    for name, spoil in _FAULTS.items():
        yield ratio(f"Building with {name}", _spoilt(cases["Building"], spoil), errors["Building"])


def _one_wild(table: Floats, _: np.random.Generator) -> Floats:
    table[len(table) // 4, 1] = 1e9
    return table


def _late_start(table: Floats, _: np.random.Generator) -> Floats:
    table[: len(table) // 10, 1] = 0.0
    return table


_FAULTS: dict[str, Callable[[Floats, np.random.Generator], Floats]] = {
    "other units": lambda x, _: x * [1e3, 1e-6, 1, 3600] - 273.15,
    "one wild value": _one_wild,
    "a column that starts constant": _late_start,
    "a tenth of its cells missing": lambda x, random: np.where(
        random.random(x.shape) < 0.1, np.nan, x
    ),
}


def _spoilt(case: Case, spoil: Callable[[Floats, np.random.Generator], Floats]) -> float:
    """The error once the observations are spoilt. A state is spoilt alike as φ′ and as φ."""
    log, ended = case.log, case.log.terminals | case.log.timeouts
    ended[-1] = True
    rows = len(ended)
    table = spoil(
        np.vstack([log.observations, log.next_observations[ended]]), np.random.default_rng(0)
    )
    following = np.where(ended, rows - 1 + ended.cumsum(), np.arange(1, rows + 1))
    return case.rmse(case.changed(table[:rows], table[following]).by_auto())


def _timed(case: Case, predict: Callable[[], Floats]) -> tuple[float, float]:
    began = time.process_time()
    predictions = predict()
    seconds = time.process_time() - began
    return case.rmse(predictions), seconds
