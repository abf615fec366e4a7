"""The model of counts, for a log whose states repeat. It is also LSTDQ with a table.

Each action in each state leads where it led in the log. One that was never tried there does what
the acting policy did. With d the policy's discounted visits and n the counts, a step's influence
on the value is d(s, a)δ / n(s, a).
"""

from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ilstd.offline.estimators.finding import Finding
from ilstd.offline.sample import Sample
from ilstd.offline.support import lacking_actions
from ilstd_core.data.features import Floats
from ilstd_core.inference.support import effective_share

# States must repeat this often on average. A factorisation of more than so many may be slow.
_LEAST_VISITS, _MOST_STATES = 4, 6000
# An action is missing by more than chance where the policy would have taken it this many times.
_EXPECTED = 10


class Counts:
    """A policy has a row of probabilities for each of the sample's observations."""

    def __init__(self, sample: Sample, actions: int, firsts: Any, state: Any) -> None:
        self._sample, self._firsts, self._state = sample, firsts, state
        self._now, self._then = state[sample.now], state[sample.then]
        self._pair = self._now * actions + sample.taken
        self.states: Floats = sample.cells[firsts]
        """The cells of each state."""
        self.counts = np.bincount(self._pair, minlength=firsts.size * actions).reshape(-1, actions)
        """By state and action."""
        self._visits = self.counts.sum(axis=1)
        # A policy that never ends would make the equations singular at γ = 1.
        known = self._visits[self._then] > 0
        self._discounts = min(sample.gamma, 1 - 1e-9) * (known & ~sample.terminated)
        self._rewards = sample.rewards + sample.gamma * sample.rest * ~known

    @classmethod
    def of(cls, sample: Sample) -> Self | None:
        """None unless the actions are discrete, and the states few."""
        if not isinstance(sample.space, int):
            return None
        _, firsts, state = np.unique(sample.cells, return_index=True, return_inverse=True, axis=0)
        few = firsts.size <= min(len(sample.cells) / _LEAST_VISITS, _MOST_STATES)
        return cls(sample, sample.space, firsts, state.ravel()) if few else None

    def find(self, policy: Floats) -> tuple[Finding, float]:
        """The value, and the share of the policy's steps that the log never tried."""
        sample, now, policy = self._sample, self._now, policy[self._firsts]
        weights, values, visits = self._solve(policy)
        targets, n = self._rewards + self._discounts * values[self._then], self._count()
        # A lone step cannot show its own noise, so it is measured from its state's value.
        apart = targets - values[now]
        errors = (targets - np.bincount(self._pair, targets)[self._pair] / n) * np.sqrt(
            n / np.maximum(n - 1, 1)
        )
        errors = np.where(n > 1, errors, apart)
        value, influence = sample.mean_over(sample.starts, values[now[sample.starts]])
        weights *= visits[now]
        influence += sample.by_batch(slice(None), weights * errors)
        untried = visits[:, None] * policy * (self.counts == 0)
        # Each untried step may be off by as much as the actions of a state differ.
        doubt = untried.sum() * max(np.mean(apart**2 - errors**2), 0.0) ** 0.5
        share = effective_share(weights.mean(), (weights**2).mean())
        missed = (untried * (self._visits[:, None] * policy >= _EXPECTED)).sum(axis=0)
        lacks = lacking_actions(sample, visits @ policy / visits.sum(), missed / visits.sum())
        return Finding(value, influence, doubt, share, lacks), untried.sum() / visits.sum()

    def advantages(self, policy: Floats) -> Floats:
        """By state and action, Q − V less its standard error. `policy` has one row per state."""
        values, n = self._solve(policy)[1], self._count()
        errors = self._rewards + self._discounts * values[self._then] - values[self._now]
        means = np.bincount(self._pair, errors / n, self.counts.size)
        noise = np.sqrt(np.mean((errors - means[self._pair]) ** 2) / np.maximum(self.counts, 1))
        return np.asarray(means.reshape(self.counts.shape) - noise)

    def _count(self) -> Any:
        return self.counts.ravel()[self._pair]

    def _solve(self, policy: Floats) -> tuple[Floats, Floats, Floats]:
        """Each step's chance given its state; and each state's value and discounted visits."""
        now, size, starts = self._now, len(policy), self._now[self._sample.starts]
        untried = (policy * (self.counts == 0)).sum(axis=1)
        chances = policy.ravel()[self._pair] / self._count() + untried[now] / self._visits[now]
        chain = sparse.csc_array((chances * self._discounts, (now, self._then)), (size, size))
        solver: Any = splu(sparse.eye_array(size, format="csc") - chain)
        values = solver.solve(np.bincount(now, chances * self._rewards, size))
        return chances, values, solver.solve(np.bincount(starts, minlength=size) / starts.size, "T")
