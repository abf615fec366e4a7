"""What the learner's speed is compared with."""

import importlib
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from ilstd_core.data.features import Floats
from ilstd_lab.bench.workloads import Workload

_CUTOFF = 1e-4
_njit: Any = numba.njit


def tight_td(workload: Workload, lam: float, alpha: float = 0.01) -> Floats:
    """Sparse TD(λ) on binary features, with nothing else: no checks, lanes or statistics."""
    rows, features = len(workload), workload.settings["features"]
    phi, next_phi = (each.indices.reshape(rows, -1) for each in (workload.phi, workload.next_phi))
    ended = workload.options.get("terminated", np.zeros(rows, np.bool_))
    theta, gamma = np.zeros(features), float(workload.settings["gamma"])
    if lam:
        scratch = np.zeros(features), np.zeros(features, np.uint32)
        _td_lambda(theta, phi, workload.reward, next_phi, ended, gamma, lam, alpha, *scratch)
    else:
        _td_zero(theta, phi, workload.reward, next_phi, ended, gamma, alpha)
    return theta


@_njit(inline="always")  # type: ignore[untyped-decorator]
def _error(theta: Any, phi: Any, reward: Any, next_phi: Any, discount: float, t: int) -> Any:
    value = following = 0.0
    for i in range(phi.shape[1]):
        value += theta[phi[t, i]]
        following += theta[next_phi[t, i]]
    return reward[t] + discount * following - value


@_njit  # type: ignore[untyped-decorator]
def _td_zero(
    theta: Any, phi: Any, reward: Any, next_phi: Any, ended: Any, gamma: float, alpha: float
) -> None:
    for t in range(reward.size):
        change = alpha * _error(theta, phi, reward, next_phi, 0.0 if ended[t] else gamma, t)
        for i in range(phi.shape[1]):
            theta[phi[t, i]] += change


@_njit  # type: ignore[untyped-decorator]
def _td_lambda(
    theta: Any,
    phi: Any,
    reward: Any,
    next_phi: Any,
    ended: Any,
    gamma: float,
    lam: float,
    alpha: float,
    trace: Any,
    active: Any,
) -> None:
    count = 0
    for t in range(reward.size):
        change = alpha * _error(theta, phi, reward, next_phi, 0.0 if ended[t] else gamma, t)
        for i in range(phi.shape[1]):
            if not trace[phi[t, i]]:
                active[count] = phi[t, i]
                count += 1
            trace[phi[t, i]] += 1
        kept, decay = np.uint64(0), 0.0 if ended[t] else gamma * lam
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


def numpy_ilstd(workload: Workload, lam: float) -> Floats:
    """The default rule as a NumPy loop over a dense A, as one would first write it."""
    size, gamma = workload.settings["features"], workload.settings["gamma"]
    phi, next_phi = (
        rows.indices.reshape(len(workload), -1) for rows in (workload.phi, workload.next_phi)
    )
    a, (theta, mu, mass, z) = np.zeros((size, size)), np.zeros((4, size))
    for t, ended in enumerate(workload.options["terminated"]):
        x = np.bincount(phi[t], minlength=size)
        d = x - (0 if ended else gamma) * np.bincount(next_phi[t], minlength=size)
        z = np.where(gamma * lam * z < _CUTOFF, 0, gamma * lam * z) + x
        changed = np.flatnonzero(d)
        a[changed] += np.outer(d[changed], z)  # By column.
        mass += x * x
        mu += z * (workload.reward[t] - d @ theta)
        j = np.argmax(mu * mu / np.maximum(mass, 1))
        change = mu[j] / max(mass[j], a[j, j], 1)
        theta[j] += change
        mu -= change * a[j]
        z *= not ended
    return np.array(theta)


def swift_td(workload: Workload, lam: float) -> Callable[[], None] | None:
    """A run of SwiftTD over binary features, if it is installed.

    It knows no episodes, so it gets γ = 0.99, which also shortens its traces.
    """
    try:
        swifttd = importlib.import_module("swifttd")
    except ImportError:
        return None
    active = workload.phi.indices.reshape(len(workload), -1).tolist()
    rows = list(zip(active, workload.reward.tolist(), strict=True))

    def run() -> None:
        settings = lam, 1e-2, 0.99, _CUTOFF, 0.1, 0.999, 1e-3, 1e-10
        step = swifttd.SwiftTDBinaryFeatures(workload.settings["features"], *settings).step
        for features, reward in rows:
            step(features, reward)

    return run
