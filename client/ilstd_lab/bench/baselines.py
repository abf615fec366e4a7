"""Other methods and libraries, to compare ours with."""

import contextlib
import importlib
import io
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from ilstd_core.data.features import Floats
from ilstd_lab.bench.tasks import Log
from ilstd_lab.bench.workloads import Workload

_ALPHA, _CUTOFF = 0.01, 1e-4
# d3rlpy has no default for this. Its estimate needs some thousands of updates to settle.
_FQE_UPDATES = 10_000


def tight_td(work: Workload, lam: float) -> Floats:
    """Sparse TD(λ) on binary features, with nothing else: no checks, lanes or statistics."""
    theta = np.zeros(work.settings["features"])
    scratch = np.zeros_like(theta), np.zeros(theta.size, np.uint32)
    _td(theta, work.columns(), float(work.settings["gamma"]), float(lam), *scratch)
    return theta


@numba.njit  # type: ignore[untyped-decorator]
def _td(theta: Any, columns: Any, gamma: float, lam: float, trace: Any, active: Any) -> None:
    (phi, reward, next_phi, ended), count = columns, 0
    for t in range(reward.size):
        value, following, discount = 0.0, 0.0, 0.0 if ended[t] else gamma
        for i in range(phi.shape[1]):
            value += theta[phi[t, i]]
            following += theta[next_phi[t, i]]
        change = _ALPHA * (reward[t] + discount * following - value)
        if not lam:
            for i in range(phi.shape[1]):
                theta[phi[t, i]] += change
            continue
        for i in range(phi.shape[1]):
            if not trace[phi[t, i]]:
                active[count] = phi[t, i]
                count += 1
            trace[phi[t, i]] += 1
        kept, decay = np.uint64(0), discount * lam
        for i in range(count):
            j = active[i]
            theta[j] += change * trace[j]
            trace[j] *= decay
            if trace[j] < _CUTOFF:
                trace[j] = 0.0
            else:
                active[kept] = j
                kept += np.uint64(1)
        count = int(np.int64(kept))


def numpy_ilstd(work: Workload, lam: float) -> Floats:
    """The default rule as a NumPy loop over a dense A, as one would first write it."""
    size, gamma = work.settings["features"], work.settings["gamma"]
    a, (theta, mu, mass, z) = np.zeros((size, size)), np.zeros((4, size))
    for phi, reward, next_phi, ended in zip(*work.columns(), strict=True):
        x = np.bincount(phi, minlength=size)
        d = x - (0 if ended else gamma) * np.bincount(next_phi, minlength=size)
        z = np.where(gamma * lam * z < _CUTOFF, 0, gamma * lam * z) + x
        changed = np.flatnonzero(d)
        a[changed] += np.outer(d[changed], z)  # By column.
        mass += x * x
        mu += z * (reward - d @ theta)
        j = np.argmax(mu * mu / np.maximum(mass, 1))
        change = mu[j] / max(mass[j], a[j, j], 1)
        theta[j] += change
        mu -= change * a[j]
        z *= not ended
    return np.array(theta)


def swift_td(work: Workload, lam: float) -> Callable[[], None]:
    """A run of SwiftTD. It knows no episodes, so it gets γ = 0.99, which shortens its traces."""
    learner, rows = importlib.import_module("swifttd").SwiftTDBinaryFeatures, work.lists()

    def run() -> None:
        settings = lam, 1e-2, 0.99, _CUTOFF, 0.1, 0.999, 1e-3, 1e-10
        step = learner(work.settings["features"], *settings).step
        for features, reward, _, _ in rows:
            step(features, reward)

    return run


def fitted_q(log: Log, policy: Callable[[Floats], Floats], gamma: float) -> float:
    """d3rlpy's `DiscreteFQE` at its defaults, for the likeliest action of `policy`."""
    d3rlpy, torch = map(importlib.import_module, ("d3rlpy", "torch"))

    def act(observations: Any) -> Any:
        return policy(np.asarray(observations)).argmax(axis=1)

    timeouts, count = log.timeouts & ~log.terminals, policy(log.observations[:1]).size
    starts = log.observations[np.append(True, (log.terminals | timeouts)[:-1])]
    with contextlib.redirect_stdout(io.StringIO()):
        columns = log.observations, log.actions, log.rewards, log.terminals, timeouts
        data = d3rlpy.dataset.MDPDataset(*columns, action_size=count)
        # FQE asks a d3rlpy algorithm for its actions, so one is made and given ours.
        actor = d3rlpy.algos.DQNConfig().create()
        actor.build_with_dataset(data)
        actor.impl.inner_predict_best_action = lambda batch: torch.as_tensor(act(batch))
        critic = d3rlpy.ope.DiscreteFQE(actor, d3rlpy.ope.FQEConfig(gamma=gamma))
        quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
        critic.fit(data, n_steps=_FQE_UPDATES, **quiet)
    return float(critic.predict_value(starts, act(starts)).mean())
