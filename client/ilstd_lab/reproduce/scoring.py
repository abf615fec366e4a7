"""What weights are scored against."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ilstd.simulators import Problem
from ilstd_core.data.features import Floats, Rows
from ilstd_core.data.returns import discounted
from ilstd_lab.reproduce.domains import Domain, Metric

# Episodes simulated together: the speed of vectorising against memory.
_EPISODES_AT_ONCE = 5000
_LOSS_SEED = 2007


@dataclass(frozen=True)
class Scorer:
    """Each error is the norm of target − matrix·θ."""

    systems: dict[Metric, tuple[csr_array, Floats]]

    @classmethod
    def of(cls, domain: Domain, loss_episodes: int) -> "Scorer":
        """Build the RMSE against true values, and the thesis's loss where it uses one."""
        phis, truth = domain.problem.reference()
        share = len(truth) ** -0.5
        systems = {Metric.RMSE: (as_matrix(phis, domain.problem.features) * share, truth * share)}
        if domain.metric is Metric.LOSS:
            systems[Metric.LOSS] = _expected_system(domain.problem, loss_episodes)
        return cls(systems)

    def errors(self, theta: Floats) -> list[float]:
        """The errors of dense weights, in the order of `systems`."""
        return [float(np.linalg.norm(b - a @ theta)) for a, b in self.systems.values()]


def as_matrix(rows: Rows, features: int) -> csr_array:
    """Feature vectors as the rows of a sparse matrix."""
    values = rows.values if rows.values.size else np.ones(rows.indices.size)
    return csr_array((values, rows.indices.astype(np.int64), rows.offsets), (rows.size, features))


def _expected_system(problem: Problem, episodes: int) -> tuple[csr_array, Floats]:
    """A* and b* of §3.5.2, as means over transitions.

    At λ = 1 the traces' sums telescope, to A = Σφφᵀ and b = Σφ·return.
    """
    random, size = np.random.default_rng(_LOSS_SEED), problem.features
    a, b, steps = csr_array((size, size)), np.zeros(size), 0
    for first in range(0, episodes, _EPISODES_AT_ONCE):
        trajectory = problem.episodes(min(_EPISODES_AT_ONCE, episodes - first), random)
        phi = as_matrix(trajectory.phi, size)
        a += phi.T @ phi
        b += phi.T @ discounted(trajectory.reward, ~trajectory.terminated)
        steps += len(trajectory)
    return csr_array(a / steps), b / steps
