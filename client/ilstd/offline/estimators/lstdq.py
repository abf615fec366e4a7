"""LSTDQ(λ) in one solve ("Least-Squares Policy Iteration", Lagoudakis and Parr, 2003).

With the trace z, A = Σ z(φ − γφ′)ᵀ and b = Σ zr, and q the mean features of the starts under the
policy, solve (A + R)θ = b and (A + R)ᵀy = q. The value is q·θ + Σ (y·z)δ, whose second term takes
out the bias of the ridge R. Each step's influence on it is (y·z)δ.
"""

import numpy as np
from scipy.linalg import lu_factor, lu_solve

from ilstd.offline.coding import Singles
from ilstd.offline.estimators.finding import Finding
from ilstd.offline.estimators.imitation import Imitation
from ilstd.offline.sample import CHUNK, Flags, Sample, Whole, accumulated, chunks, in_chunks
from ilstd_core.data.actions import KNOTS
from ilstd_core.data.features import Floats
from ilstd_core.inference.support import effective_share
from ilstd_core.kernels.acting import capped, kernel_weight

# Each action has its own copy of the smoothest features: about this many in all, and at most this
# many each. An action's effect is smoother than the value, and A grows as the square.
_COPIED_IN_ALL, _MOST_COPIED = 256, 64
# The share of the features that every subset keeps.
_SMOOTH = 0.25
# In steps. Less takes out more bias, and adds noise.
_RIDGE = 5.0


class Lstdq:
    """The state's features, shared by all actions, and then those of the action."""

    def __init__(self, sample: Sample, imitation: Imitation) -> None:
        self._sample, self.imitation, cells = sample, imitation, sample.cells
        self._states = in_chunks(lambda r: imitation.features(cells[r]).astype("f2"), len(cells))
        self._taken = sample.action_inputs(sample.actions)
        self._discounts = sample.gamma * ~sample.terminated
        self._discrete = isinstance(sample.space, int)
        self._copies = copies = self._taken.shape[1] * (1 if self._discrete else 2)
        self._copied = min(max(_COPIED_IN_ALL // copies, 2), _MOST_COPIED, self._states.shape[1])
        if (chances := sample.probabilities) is None and self._discrete:
            chances = imitation(cells)[sample.now, sample.taken]
        self._chances = chances

    def find(self, policy: Floats) -> Finding:
        """`policy` has a row for each observation."""
        sample, (done, acts), carry = self._sample, self._acts(policy), self._carry(policy)
        a, b = self._equations(done, acts, carry)
        firsts, now = sample.now[sample.starts], sample.now
        q = np.zeros(b.size)
        for rows in chunks(firsts.size):
            q += self._features(firsts[rows], acts[firsts[rows]]).sum(0, np.float64) / firsts.size
        regular = a + np.diag(np.append(1e-6, np.full(b.size - 1, _RIDGE)))

        def solve(used: Flags) -> tuple[Floats, Floats, float]:
            factors, (theta, y) = lu_factor(regular[np.ix_(used, used)]), np.zeros((2, b.size))
            theta[used], y[used] = lu_solve(factors, b[used]), lu_solve(factors, q[used], trans=1)
            return theta, y, float(q @ theta + y @ (b - a @ theta))

        theta, y, value = solve(np.ones(b.size, np.bool_))
        moves = [solve(used)[2] - value for used in self._subsets(b.size)]
        both = np.column_stack([theta, y])
        taken = in_chunks(lambda r: self._features(now[r], done[r]) @ both, now.size)
        values = in_chunks(lambda r: self._features(r, acts[r]) @ theta, len(acts))
        weights = accumulated(taken[:, 1], carry)
        parts = weights * (sample.rewards + self._discounts * values[sample.then] - taken[:, 0])
        influence = sample.mean_over(sample.starts, values[firsts])[1]
        influence += sample.by_batch(parts - parts.mean())
        share = effective_share(weights.mean(), (weights**2).mean())
        own = values[now], taken[:, 0], values[sample.then]
        return Finding(value, influence, np.sqrt(np.mean(np.square(moves))), share, (), own)

    def advantages(self, policy: Floats) -> Floats:
        """The weights of the discrete actions' own features, for `Imitation.scores`."""
        a, b = self._equations(*self._acts(policy), self._carry(policy))
        theta = np.linalg.solve(a + _RIDGE * np.eye(b.size), b)
        return np.asarray(theta[self._states.shape[1] :].reshape(-1, self._copied).T)

    def _acts(self, policy: Floats) -> tuple[Singles, Singles]:
        """What was done at each step, and what the policy does at each observation.

        A continuous action also brings its distance from the policy's, around which Q may bend.
        """
        if self._discrete:
            return self._taken, policy.astype(np.float32)
        wanted = self._sample.action_inputs(policy)
        apart = self._taken - wanted[self._sample.now]
        apart /= np.sqrt((apart**2).mean(axis=0)) + 1e-6
        return np.hstack([self._taken, apart]), np.hstack([wanted, 0 * wanted])

    def _features(self, rows: Whole | slice, acts: Singles) -> Singles:
        states, own = self._states[rows].astype(np.float32), []
        if not self._discrete:
            acts, apart = np.hsplit(acts, 2)
            first, second = np.triu_indices(acts.shape[1], 1)
            hinges = np.abs(apart[:, :, None] - KNOTS).reshape(len(acts), -1)
            own, acts = [acts[:, first] * acts[:, second], hinges], np.hstack([acts, acts**2 - 1])
        copies = acts[:, :, None] * states[:, None, : self._copied]
        return np.hstack([states, copies.reshape(len(acts), -1), *own], dtype=np.float32)

    def _subsets(self, size: int) -> list[Flags]:
        """Smaller sets of features. How far they move the value shows what larger ones might."""
        shared, own = self._states.shape[1], np.arange(self._copied)
        smooth = np.zeros(size, np.bool_)
        copies = np.tile(own < _SMOOTH * own.size, self._copies)
        smooth[: shared + copies.size] = np.append(np.arange(shared) < _SMOOTH * shared, copies)
        even = np.arange(size) % 2 == 0
        return [smooth, smooth | even, smooth | ~even]

    def _equations(self, done: Singles, acts: Singles, carry: Floats) -> tuple[Floats, Floats]:
        sample, a, b = self._sample, np.zeros(()), np.zeros(())
        for rows in chunks(len(sample)):
            phi = self._features(sample.now[rows], done[rows])
            change = self._features(sample.then[rows], acts[sample.then[rows]])
            change *= -self._discounts[rows, None].astype(np.float32)
            change += phi
            traces = phi
            for z, earlier, kept in zip(traces[1:], traces, carry[rows][1:].tolist(), strict=False):
                z += kept * earlier
            a, b = a + (traces.T @ change).astype(np.float64), b + sample.rewards[rows] @ traces
        return a, b

    def _carry(self, policy: Floats) -> Floats:
        """γλc for each step, with c as in a session: see `kernels.acting`."""
        sample = self._sample
        if self._chances is not None:
            ratios = policy[sample.now, sample.taken] / np.maximum(self._chances, 1e-9)
        else:
            squares = (sample.actions - policy[sample.now]) ** 2
            ratios = kernel_weight((squares / np.maximum(squares.mean(0), 1e-300)).mean(axis=1))
            ratios /= ratios.mean()
        decays = sample.gamma * sample.settings.lam * ~sample.begins
        decays[::CHUNK], carry, usual, weight = 0, [], 0.0, 0.0
        for decay, ratio in zip(decays.tolist(), ratios.tolist(), strict=True):
            cut, weight, usual = capped(ratio, decay, weight, usual)
            carry.append(decay * cut)
        return np.array(carry)
