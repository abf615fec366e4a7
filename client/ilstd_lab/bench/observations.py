"""`Auto` on raw observations: its error and its cost, beside boosted trees where installed."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ilstd_core.data.features import Floats
from ilstd_lab.bench import forecasts, tasks
from ilstd_lab.bench.forecasts import Case
from ilstd_lab.bench.measuring import Figures, Scope, ratio, timed

_Spoil = Callable[[Floats, np.random.Generator], Floats]
_FAULTS: dict[str, _Spoil] = {
    "other units": lambda x, _: x * [1e3, 1e-6, 1, 3600] - 273.15,
    "one outlier": lambda x, _: _overwritten(x, len(x) // 4, 1e9),
    "a column that starts constant": lambda x, _: _overwritten(x, slice(len(x) // 10), 0.0),
    "a tenth of its cells missing": lambda x, rng: np.where(rng.random(x.shape) < 0.1, np.nan, x),
}


def measure(scope: Scope) -> Figures:
    """RMSE against realised returns, over the last half of each log."""
    cases, errors = forecasts.cases(scope), {}
    for name, case in cases.items():
        predictions, seconds = timed(case.by_auto, time.process_time)
        errors[name] = case.rmse(predictions)
        yield ratio(f"{name}, against the better baseline", errors[name], case.baseline(), 1)
        if scope.compares_with("sklearn"):
            predictions, theirs = timed(case.by_trees, time.process_time)
            yield ratio(f"{name}, against boosted trees", errors[name], case.rmse(predictions))
            yield ratio(f"{name}, CPU time against boosted trees", seconds, theirs, 1, unit="s")
    if (name := tasks.PENDULUM.name) in cases:
        noisy = _spoilt(cases[name], lambda x, rng: np.hstack([x, rng.normal(size=(len(x), 30))]))
        yield ratio("Pendulum with 30 columns of noise, against without", noisy, errors[name], 1.5)
    for name, spoil in _FAULTS.items():
        yield ratio(f"Building with {name}", _spoilt(cases["Building"], spoil), errors["Building"])


def _overwritten(table: Floats, rows: int | slice, value: float) -> Floats:
    table[rows, 1] = value
    return table


def _spoilt(case: Case, spoil: _Spoil) -> float:
    """The error once the observations are spoilt. A state is spoilt alike as φ′ and as φ."""
    log, rows = case.log, len(case.log.rewards)
    ended = np.append((log.terminals | log.timeouts)[:-1], True)
    table = np.vstack([log.observations, log.next_observations[ended]])
    table = spoil(table, np.random.default_rng(0))
    following = np.where(ended, rows - 1 + ended.cumsum(), np.arange(1, rows + 1))
    log = log._replace(observations=table[:rows], next_observations=table[following])
    return replace(case, log=log).error()
