"""Streams that run for months: rhythms, resets, outliers, jumps and changes of the plant."""

import time
from dataclasses import replace

import numpy as np

import ilstd
from ilstd_core.data.features import Floats
from ilstd_lab.bench.forecasts import Case, sensor, smoothed
from ilstd_lab.bench.measuring import Figure, Figures, Scope, ratio

_HOUR = 3600.0
_GAMMA = 0.9


def measure(scope: Scope) -> Figures:
    """RMSE against realised returns, with each row predicted before it is learnt from."""
    rows = scope.size(20_000)
    yield from _clocks(scope, rows)
    for name, table in _hard_to_beat(rows // 2).items():
        case = sensor(table, _GAMMA)
        errors = case.rmse(case.by_auto(), first=1), case.rmse(table[:-1, 0], first=1)
        yield ratio(f"{name}, all rows, against same as now", *errors, 1.1)
    yield from _faults(rows // 2)
    yield from _renewals(rows)
    yield from _long_life(scope.size(2_000_000))


def _clocks(scope: Scope, rows: int) -> Figures:
    random, hours = np.random.default_rng(0), np.arange(rows + 1.0)
    peaks = sum(np.exp(-0.2 * (hours % 24 - peak) ** 2) for peak in (8, 17))
    weather = 5 * smoothed(random.normal(size=(rows + 1, 2)), 30)
    load = (2 + 3 * peaks * (hours % 168 < 120)) * np.exp(0.2 * weather[:, 0])
    table = np.column_stack([load + random.normal(0, 0.2, rows + 1), weather[:, 1]])
    case = replace(sensor(table, 5 / 6), times=_HOUR * hours)
    error = case.error()
    yield ratio("Commuters, a clock against none", error, replace(case, times=None).error())
    if scope.compares_with("sklearn"):
        yield ratio("Commuters, against boosted trees", error, case.rmse(case.by_trees()), 1.1)
    case = sensor(_room(rows // 2), _GAMMA)
    timed = replace(case, times=_HOUR * hours[: rows // 2 + 1])
    yield ratio("No rhythm, a clock against none", timed.error(), case.error(), 1.01)


def _hard_to_beat(rows: int) -> dict[str, Floats]:
    random, t = np.random.default_rng(0), np.arange(rows + 1.0)
    charged = t % (0.3 * rows) / (0.3 * rows)
    current = np.where(t // (0.3 * rows) % 2, -1.0, 1.0)
    volts = 3.6 + current * (0.5 * charged - 0.25 + 0.05 * np.tanh(30 * charged))
    levels = np.cumsum(random.normal(size=rows + 1) * (random.random(rows + 1) < 0.003))
    walks = random.normal(size=(rows + 1, 3)).cumsum(axis=0)
    return {
        "A battery whose counters reset": np.column_stack([volts.round(4), current, charged, t]),
        "A level that moves in rare steps": np.column_stack([levels, walks]),
        "A random walk": walks,
        "A total that rises for ever": np.column_stack([random.random(rows + 1).cumsum(), t]),
    }


def _faults(rows: int) -> Figures:
    table, at = _room(rows), rows // 3
    clean = sensor(table, _GAMMA)
    energy = 1e5 + np.abs(table[:, 1]).cumsum()
    energy[at:] -= energy[at]
    glitch, hot, error = table.copy(), table.copy(), clean.error()
    glitch[at, 0], hot[at:, 0] = 4000.0, hot[at:, 0] + 100
    faults = {"a meter resets": np.column_stack([table, energy]), "one outlier": glitch}
    for name, spoilt in faults.items():
        after = clean.rmse(sensor(spoilt, _GAMMA).by_auto())
        yield ratio(f"After {name}, against the clean log", after, error, 1.5)
    followed = sensor(hot[: at + 20], _GAMMA).by_auto()[at:] > hot[at, 0] - 25
    yield Figure("Readings until a jump is followed", 1.0 + followed.argmax(), "", at_most=3)


def _renewals(rows: int) -> Figures:
    x = 10 * smoothed(np.random.default_rng(0).normal(size=(3 * rows + 1, 8)), 50)
    alarms = np.abs(x[:, 0]) > 1, np.abs(x[:, 3] - x[:, 4]) > 1.4
    idle = np.where(np.arange(len(x))[:, None] < rows, x[rows], x)
    for name, states, before in (("the plant changes", x, alarms[0]), ("idle rows", idle, 0.0)):
        rewards = (1 - _GAMMA) * np.where(np.arange(len(x)) < rows, before, alarms[1])[1:]
        old, new = (
            ilstd.Evaluator(gamma=_GAMMA).replay(states[at:-1], rewards[at:], states[at + 1 :])
            for at in (0, rows)
        )
        case = Case(sensor(states[rows:], _GAMMA).log._replace(rewards=rewards[rows:]), _GAMMA)
        errors = case.rmse(old[rows:]), case.rmse(new)
        yield ratio(f"Long after {name}, against a session that began then", *errors, 1.05)
        beyond = max(-old.min(), old.max() - 1, 0.0)
        yield Figure(f"A rate's furthest from [0, 1], after {name}", beyond, "", at_most=0.1)


def _long_life(rows: int) -> Figures:
    """Memory and time per row in the last half of the rows against the first, as medians."""
    evaluator, costs = ilstd.Evaluator(gamma=_GAMMA, encoder=ilstd.Auto(history=True)), []
    table = _room(10 * (rows // 100), seed=0)
    for _ in range(10):
        began = time.process_time()
        evaluator.add_batch(table[:-1], (1 - _GAMMA) * table[1:, 0], table[1:])
        memory = evaluator.stats().memory / 2**20
        costs.append((1e6 * (time.process_time() - began) / len(table), memory))
        table = _room(len(table) - 1, seed=len(costs), start=table[-1])
    first, last = np.median(np.reshape(costs, (2, -1, 2)), axis=1).tolist()
    yield ratio(f"Late in {rows:,} rows, µs per row against early", last[0], first[0], 1.25)
    yield ratio(f"Late in {rows:,} rows, MiB against early", last[1], first[1], 1.01)


def _room(rows: int, seed: int = 0, start: Floats | None = None) -> Floats:
    """A temperature about 20 that follows a heater."""
    noise = np.random.default_rng(seed).normal(size=(rows + 1, 2))
    heater = 6 * smoothed(noise[:, 0], 20)
    table = np.column_stack([20 + smoothed(3 * heater + noise[:, 1], 10), heater])
    table[0] = table[0] if start is None else start
    return table
