"""Raw observations to predict returns from: simulated sensor logs, and policies in Gymnasium."""

import importlib
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import signal

import ilstd
from ilstd_core.data.features import Floats
from ilstd_core.data.returns import discounted
from ilstd_lab.bench import tasks
from ilstd_lab.bench.measuring import Scope
from ilstd_lab.bench.tasks import Log

# A return counts as realised once no more than this share of it is unknown.
_REMAINDER = 0.01
_REFITS = 5
_DAY = 86_400


@dataclass(frozen=True)
class Case:
    """A log, in which each row is to be predicted before it is learnt from."""

    log: Log
    gamma: float
    now: Floats | None = None
    """For a sensor, its reading in each row."""
    times: Floats | None = None
    """The seconds of each row's state and of the last next state, if there is a clock."""

    def returns(self) -> Floats:
        """Each row's realised return, or NaN where too much of it was cut off."""
        log = self.log
        ends = np.append((log.terminals | log.timeouts)[:-1], True)
        left, going = self.gamma * (ends & ~log.terminals), self.gamma * ~ends
        found = discounted(log.rewards + left * (0 if self.now is None else self.now), going)
        return np.where(discounted(left, going) < _REMAINDER, found, np.nan)

    def rmse(self, predictions: Floats, first: int | None = None) -> float:
        """Over the rows from `first` on: by default, the last half."""
        errors = predictions - self.returns()
        return float(np.sqrt(np.nanmean(errors[first or len(errors) // 2 :] ** 2)))

    def baseline(self) -> float:
        """The error of the best constant in hindsight or of "same as now", whichever is less."""
        constant = float(np.nanstd(self.returns()[len(self.log.rewards) // 2 :]))
        return constant if self.now is None else min(constant, self.rmse(self.now))

    def by_auto(self, level: float | None = None) -> Any:
        """The predictions with nothing set but γ and, for a sensor, `history` and any clock."""
        log, encoder = self.log, ilstd.Auto(history=self.now is not None)
        states, following = log.observations, log.next_observations
        if self.times is not None:
            states = np.column_stack([self.times[:-1], states])
            following = np.column_stack([self.times[1:], following])
            encoder = replace(encoder, clock=0)
        evaluator = ilstd.Evaluator(gamma=self.gamma, encoder=encoder)
        return evaluator.replay(states, log.rewards, following, level=level, **log.ends)

    def error(self) -> float:
        """The RMSE of those over the last half."""
        return self.rmse(self.by_auto())

    def by_trees(self, **options: Any) -> Floats:
        """Those of scikit-learn's boosted trees, refitted to all earlier returns a few times.

        For a sensor they get each column's trends and the calendar, and predict the change.
        """
        trees = importlib.import_module("sklearn.ensemble").HistGradientBoostingRegressor
        inputs, rows = self.log.observations, len(self.log.rewards)
        base = np.zeros(rows) if self.now is None else self.now
        if self.now is not None:
            inputs = np.hstack([inputs, *(inputs - smoothed(inputs, n) for n in (3, 12, 48))])
        if self.times is not None:
            inputs = np.column_stack([inputs, self.times[:-1] % _DAY, self.times[:-1] // _DAY % 7])
        targets, predictions = self.returns() - base, base.copy()
        for start, stop in pairwise(np.linspace(rows // 2, rows, _REFITS + 1).astype(int)):
            known = np.flatnonzero(np.isfinite(targets[:start]))
            model = trees(random_state=0, **options).fit(inputs[known], targets[known])
            predictions[start:stop] += model.predict(inputs[start:stop])
        return predictions


@cache
def cases(scope: Scope) -> dict[str, Case]:
    """Two sensors' logs, and that of each task that is installed."""
    rows = scope.size(30_000)
    played = scope.some(tasks.PENDULUM, tasks.CARTPOLE, tasks.ACROBOT, tasks.LANDER)
    logs = {t.name: Case(t.play(rows, 0), t.gamma) for t in played if tasks.installed(t)}
    return {"Building": building(rows), "Convection": convection(rows), **logs}


def sensor(table: Floats, gamma: float) -> Case:
    """Predicting a weighted mean of the first column's coming readings."""
    never, reading = np.zeros(len(table) - 1, np.bool_), table[:, 0]
    log = Log(table[:-1], never, (1 - gamma) * reading[1:], table[1:], never, never)
    return Case(log, gamma, reading[:-1])


def building(rows: int) -> Case:
    """A room in kelvin, with a thermostat that is turned down at night, and the weather."""
    random, hour = np.random.default_rng(0), np.arange(rows + 1) / 6 % 24
    weather = 60 * smoothed(random.normal(size=(rows + 1, 1)), 200)[:, 0]
    outside = 280 - 4 * np.cos(hour * np.pi / 12) + weather
    table, room, heating = np.empty((rows + 1, 4)), 292.0, False
    for t in range(rows + 1):
        wanted = 294 if 7 < hour[t] < 22 else 289
        heating = room < wanted + (1 if heating else -1)
        table[t] = room + random.normal(0, 0.1), outside[t], heating, hour[t]
        room += 0.02 * (outside[t] - room) + 0.5 * heating + random.normal(0, 0.05)
    return sensor(table, 0.9)


def convection(rows: int) -> Case:
    """Two noisy coordinates of Lorenz's chaotic system. The third is hidden."""
    table, (x, y, z) = np.empty((rows + 1, 2)), (1.0, 1.0, 20.0)
    for t in range(rows + 1):
        for _ in range(4):
            dx, dy, dz = 10 * (y - x), x * (28 - z) - y, x * y - 2.7 * z
            x, y, z = x + dx / 200, y + dy / 200, z + dz / 200
        table[t] = x, z
    return sensor(table + np.random.default_rng(0).normal(0, 0.3, table.shape), 0.95)


def smoothed(table: Floats, rows: int) -> Floats:
    """Each column's moving average over about so many rows."""
    keep = 1 - 1 / rows
    return np.asarray(signal.lfilter([1 - keep], [1, -keep], table, axis=0), np.float64)
