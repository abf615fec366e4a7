"""A policy's mean return in a learnt model, from the logged starts."""

import math
from collections.abc import Callable

import numpy as np

from ilstd.offline.estimators.dynamics import MEMBERS, Dynamics
from ilstd.offline.estimators.finding import Finding
from ilstd.offline.sample import Sample
from ilstd.offline.support import outside
from ilstd_core.data.features import Floats
from ilstd_core.inference.support import beyond

Acting = Callable[[Floats, np.random.Generator], Floats]
"""Draws an action for each row of cells."""

# Rollouts take about this many steps in all, or so many for each logged one, from at least so many
# starts. More take out more of their own noise.
_BUDGET, _PER_STEP, _LEAST_STARTS = 100_000, 8, 80
# They last this many horizons, but at most so many steps. The rest is taken to be like the end.
_HORIZONS, _LONGEST = 4, 3000
# With γ = 1 there is no answer if more than this share of them never end.
_UNENDED = 0.01


def roll_out(sample: Sample, dynamics: Dynamics, acting: Acting) -> Finding | None:
    """Every member runs from the same starts, and their spread is the doubt."""
    random, coding, gamma = np.random.default_rng(sample.settings.seed), sample.coding, sample.gamma
    length = min(math.ceil(_HORIZONS / max(1 - gamma, 1e-9)), _LONGEST)
    usual = min(len(sample) / max(sample.terminated.sum(), 1), length)
    count = max(int(min(_BUDGET, _PER_STEP * len(sample)) / (MEMBERS * usual)), _LEAST_STARTS)
    count = count - count % sample.starts.size or count
    starts = np.resize(random.permutation(sample.starts), count)
    cells = np.tile(sample.cells[sample.now[starts]], (MEMBERS, 1))
    alive, (returns, recent) = np.arange(len(cells)), np.zeros((2, len(cells)))
    strays, visits = np.zeros((2, cells.shape[1])), 0.0
    for step in range(length):
        weight, edges = gamma**step, np.searchsorted(alive, np.arange(MEMBERS + 1) * count)
        strays += weight * outside(cells, *coding.range).sum(axis=1)
        visits += weight * alive.size
        cells, rewards, ended = dynamics.step(cells, acting(cells, random), edges, random)
        returns[alive] += weight * rewards
        recent[alive] += (rewards - recent[alive]) * max(_HORIZONS / length, 1 / (step + 1))
        cells, alive = cells[~ended], alive[~ended]
        if not alive.size:
            break
    if gamma < 1:
        returns[alive] += gamma**length / (1 - gamma) * recent[alive]
    elif alive.size > _UNENDED * returns.size:
        return None
    table = returns.reshape(MEMBERS, count)
    value, influence = sample.mean_over(starts, table.mean(axis=0))
    names = [f"column {name if name.isdigit() else repr(name)}" for name in coding.names]
    lacks = beyond(names, *coding.range, strays / visits)
    return Finding(value, influence, table.mean(axis=1).std(ddof=1), None, lacks)
