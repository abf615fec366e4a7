"""Forecasts: how many returns their ranges hold, and their interval score against boosting."""

import numpy as np

from ilstd_core.data.features import Floats
from ilstd_lab.bench import forecasts
from ilstd_lab.bench.forecasts import Case
from ilstd_lab.bench.measuring import Figure, Figures, Scope

_LEVEL = 0.95
_TAIL = (1 - _LEVEL) / 2


def measure(scope: Scope) -> Figures:
    """95% ranges over the last half of each log, each given before its row is learnt."""
    cases, ratios = forecasts.cases(scope), []
    changed = {
        f"Building, after its swings {change} fivefold": _with_swings(cases["Building"], factor)
        for change, factor in (("grow", 5.0), ("shrink", 0.2))
    }
    for name, case in (cases | changed).items():
        found = case.by_auto(_LEVEL)
        held, ours = _judged(case, found.low, found.high)
        yield Figure(f"Returns held, {name}", held, "%", at_most=98, at_least=92)
        if name in cases and scope.compares_with("sklearn"):
            ends = [case.by_trees(loss="quantile", quantile=q) for q in (_TAIL, 1 - _TAIL)]
            held, theirs = _judged(case, *np.sort(ends, axis=0))
            ratios.append(ours / theirs)
            yield Figure(f"Interval score, {name}", ratios[-1], "×", f"boosting held {held:.0f}%")
    if ratios:
        yield Figure("Interval score against boosting", float(np.mean(ratios)), "×", at_most=1)


def _with_swings(case: Case, factor: float) -> Case:
    """From half way on, the sensor swings `factor` times as far around its mean."""
    table = np.vstack([case.log.observations, case.log.next_observations[-1:]])
    later = table[len(table) // 2 :, 0]
    later += (factor - 1) * (later - later.mean())
    return forecasts.sensor(table, case.gamma)


def _judged(case: Case, low: Floats, high: Floats) -> tuple[float, float]:
    """The percentage held, and the mean interval score: the width, plus each miss over the tail."""
    returns = case.returns()
    scored = np.isfinite(returns) & (np.arange(returns.size) >= returns.size // 2)
    misses = np.maximum(np.maximum(low - returns, returns - high), 0)[scored]
    return 100 * float(np.mean(misses == 0)), float(np.mean((high - low)[scored] + misses / _TAIL))
