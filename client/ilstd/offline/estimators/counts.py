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
from ilstd.offline.sample import Sample, Whole
from ilstd.offline.support import lacking_actions
from ilstd_core.data.features import Floats
from ilstd_core.inference.support import Lack, effective_share

# States must repeat this often on average. A factorisation of more than so many may be slow.
_LEAST_VISITS, _MOST_STATES = 4, 6000
# An action is missing by more than chance where the policy would have taken it this many times.
_EXPECTED = 10
# A value must rest on this many steps in effect, or this share of a short log. Fewer do not show
# their own noise, and more would leave sound gains undecided.
_LEAST_STEPS, _LEAST_SHARE = 100, 0.1


class Table:
    """What the acting policy did in each logged state. All other states share a last row."""

    def __init__(self, states: Floats, counts: Whole) -> None:
        self._places = {tuple(state): at for at, state in enumerate(states.tolist())}
        counts = np.vstack([counts, overall := counts.sum(axis=0)])
        counts[~counts.any(axis=1)] = overall
        self._chances = counts / counts.sum(axis=1, keepdims=True)

    def __call__(self, cells: Floats) -> Floats:
        """The probability of each action."""
        return self.scores(self._chances, cells)

    def scores(self, weights: Floats, cells: Floats) -> Floats:
        """Each state's row of `weights`."""
        return weights[[self._places.get(tuple(state), -1) for state in cells.tolist()]]


class Counts:
    """A policy has a row of probabilities for each of the sample's observations."""

    def __init__(self, sample: Sample, actions: int, firsts: Any, state: Any) -> None:
        self._sample, self._firsts, self._state = sample, firsts, state
        self._now, self._then = state[sample.now], state[sample.then]
        self._pair = self._now * actions + sample.taken
        self._counts = np.bincount(self._pair, None, firsts.size * actions).reshape(-1, actions)
        self._visits, self._n = self._counts.sum(axis=1), self._counts.ravel()[self._pair]
        self.imitation = Table(sample.cells[firsts], self._counts)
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
        (weights, values, visits, apart), n = self._solve(policy), self._n
        advantages = np.bincount(self._pair, apart)[self._pair] / n
        errors = (apart - advantages) * np.sqrt(n)
        # A lone step cannot show its own noise, so it is measured from its state's value.
        errors = np.where(n > 1, errors / np.sqrt(np.maximum(n - 1, 1)), apart)
        value, influence = sample.mean_over(sample.starts, values[now[sample.starts]])
        weights *= visits[now]
        influence += sample.by_batch(weights * errors)
        untried = visits[:, None] * policy * (self._counts == 0)
        # Each untried step may be off by as much as the actions of a state differ.
        doubt = untried.sum() * max(np.mean(apart**2 - errors**2), 0.0) ** 0.5
        # Errors sum to 0 for each state and action, so noise cancels where its steps share a batch.
        places = np.unique(self._pair * len(sample) + sample.batch, return_inverse=True)[1]
        hidden = (np.bincount(places)[places] - 1) / np.maximum(n - 1, 1)
        doubt = np.hypot(doubt, np.sqrt(weights**2 @ hidden * np.mean(errors**2)))
        share = effective_share(weights.mean(), (weights**2).mean())
        missed = (untried * (self._visits[:, None] * policy >= _EXPECTED)).sum(axis=0)
        lacks = lacking_actions(sample, visits @ policy / visits.sum(), missed / visits.sum())
        if share < min(_LEAST_STEPS / len(sample), _LEAST_SHARE):
            lacks = lacks or [Lack("more than a few steps like the policy's", 0.0)]
        own = values[now], values[now] + advantages, values[self._then]
        return Finding(value, influence, doubt, share, lacks, own), untried.sum() / visits.sum()

    def advantages(self, policy: Floats) -> Floats:
        """Q − V less its standard error, as weights for `Table.scores`."""
        errors = self._solve(policy[self._firsts])[-1]
        means = np.bincount(self._pair, errors / self._n, self._counts.size)
        noise = np.sqrt(np.mean((errors - means[self._pair]) ** 2) / np.maximum(self._counts, 1))
        return np.vstack([means.reshape(noise.shape) - noise, 0 * noise[0]])

    def _solve(self, policy: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Each step's chance in its state; each state's value and discounted visits; and each δ."""
        now, size, starts = self._now, len(policy), self._now[self._sample.starts]
        untried = (policy * (self._counts == 0)).sum(axis=1)
        chances = policy.ravel()[self._pair] / self._n + untried[now] / self._visits[now]
        chain = sparse.csc_array((chances * self._discounts, (now, self._then)), (size, size))
        solver: Any = splu(sparse.eye_array(size, format="csc") - chain)
        values = solver.solve(np.bincount(now, chances * self._rewards, size))
        visits = solver.solve(np.bincount(starts, minlength=size) / starts.size, "T")
        errors = self._rewards + self._discounts * values[self._then] - values[now]
        return chances, values, visits, errors
