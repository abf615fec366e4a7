"""The estimators, fitted once to a log and then asked about any number of policies."""

import warnings
from collections.abc import Callable
from functools import cached_property

import numpy as np

from ilstd.offline.estimators.counts import Counts
from ilstd.offline.estimators.dynamics import MEMBERS, Dynamics
from ilstd.offline.estimators.finding import Finding
from ilstd.offline.estimators.imitation import Imitation
from ilstd.offline.estimators.importance import weighted_importance_sampling
from ilstd.offline.estimators.lstdq import Lstdq
from ilstd.offline.estimators.network import Neighbours, drawn
from ilstd.offline.estimators.rollouts import Acting, roll_out
from ilstd.offline.pooling import Pool, Verdict
from ilstd.offline.progress import Advance
from ilstd.offline.sample import Sample
from ilstd.offline.support import lacking_in_log
from ilstd_core import blas
from ilstd_core.data.features import Floats
from ilstd_core.errors import InvalidInput

FITS = 1 + MEMBERS
"""How many fits a judge may report: the imitation, and each model."""
Ask = Callable[[Floats], Floats]
"""A policy over cells."""

# Counts generalise to nothing, and so have no bias but a hidden state's. They need no help from
# the estimators that do generalise, unless the log never tried this share of the policy's steps.
_MOST_UNTRIED = 0.1
# A back-test is of the acting policy. Its miss may double on the way from it, and errors that it
# cannot show come to this share of the gain. More would leave more gains undecided.
_PER_GAIN = 0.04
# Where both back-tests miss alike, up to this share of that is put down to the imitation, as far as
# the logged actions are worth more or less than its. More would overlook a bias that they share.
_IMITATIONS_PART = 0.7
# The log's own returns are noisy, so they show that a part of the state is hidden only beyond this
# many standard errors. Fewer would widen the intervals of sound logs.
_CLEAR = 2.0
# With learnt features, V's own errors look like that too. So it counts in full only once the
# model's residuals foretell each other this much.
_MEMORY = 0.02


class Judge:
    """Each estimator is fitted when it is first needed, from a seed of its own."""

    def __init__(self, sample: Sample, advance: Advance) -> None:
        self.sample, self._advance = sample, advance
        self._pool, self.counts = Pool(sample), Counts.of(sample)

    @blas.one_thread()
    def verdict(self, policy: Floats, ask: Ask, among: int = 1) -> Verdict:
        """`policy` has a row for each observation, and `ask` gives such rows for other cells."""
        sample, untried, lacks = self.sample, 1.0, []
        found: dict[str, Finding | None] = {}
        if isinstance(sample.space, int):  # They may have been rounded.
            policy = policy / policy.sum(axis=1, keepdims=True)
        if self.counts:
            counted, untried = self.counts.find(policy)
            acting, own = self._counted
            missed = self._pool.miss(own, _CLEAR)
            found["lstdq"] = self._doubted(counted, missed, self._hidden(policy, acting, own))
        if untried > _MOST_UNTRIED:
            hidden = self._hidden(policy, self._acting, self._linear)
            hidden *= min(self._dynamics.memory / _MEMORY, 1.0)
            if not self.counts:
                found["lstdq"] = self._doubted(self.lstdq.find(policy), self._biases[0], hidden)
            found["model"] = self._by_model(policy, ask, hidden)
            lacks = lacking_in_log(sample, policy[sample.now], self._acting[sample.now])
        if sample.probabilities is not None and not sample.is_stream:
            ratios = policy[sample.now, sample.taken] / sample.probabilities
            found["importance_sampling"] = weighted_importance_sampling(sample, ratios)
        self._advance(1)
        return self._pool.verdict({name: it for name, it in found.items() if it}, lacks, among)

    @cached_property
    def lstdq(self) -> Lstdq:
        """On the features of an imitation of the acting policy."""
        imitation = Imitation(self.sample, self._random(0))
        self._advance(1)
        return Lstdq(self.sample, imitation)

    @cached_property
    def _acting(self) -> Floats:
        return self.lstdq.imitation(self.sample.cells)

    @cached_property
    def _dynamics(self) -> Dynamics:
        return Dynamics(self.sample, self._random(2), self._advance)

    @cached_property
    def _counted(self) -> tuple[Floats, Finding]:
        """The acting policy as the counts show it, and their finding of it."""
        assert self.counts
        acting = self.counts.imitation(self.sample.cells)
        return acting, self.counts.find(acting)[0]

    @cached_property
    def _imitating(self) -> Acting:
        is_discrete = isinstance(self.sample.space, int)
        return self._drawing(self.lstdq.imitation) if is_discrete else self._scattered()

    @cached_property
    def _linear(self) -> Finding:
        """LSTDQ's finding of the imitation."""
        if isinstance(self.sample.space, int):
            return self.lstdq.find(self._acting)
        return self.lstdq.find(self._imitating(self.sample.cells, self._random(3)))

    @cached_property
    def _biases(self) -> tuple[float, float]:
        """The back-tests of LSTDQ and of the model, on an imitation of the acting policy."""
        sample, pool = self.sample, self._pool
        linear = pool.miss(self._linear)
        model = pool.miss(roll_out(sample, self._dynamics, self._imitating))
        shared = _IMITATIONS_PART * min(abs(linear), abs(model)) * (linear * model > 0)
        assert self._linear.values
        advantage = self._total(self._linear.values[1] - self._linear.values[0])
        shared = min(shared, abs(advantage.value) + advantage.error)
        unobserved = self._dynamics.memory * pool.spread
        return abs(linear) - shared, float(np.hypot(abs(model) - shared, unobserved))

    def _hidden(self, policy: Floats, acting: Floats, own: Finding) -> float:
        """What the policy's actions do to later rewards that the next observation does not show.

        With ρ its probability of the action over the acting policy's, that is Σγᵗ(ρ − 1)γ(G′ − V′)
        to first order. G′ and V′ are the acting policy's return and value from the next state.
        """
        sample = self.sample
        if not (isinstance(sample.space, int) and own.values):
            return 0.0
        later = (sample.returns - sample.rewards - sample.gamma * own.values[2]) * ~sample.ends
        return self._total(self._shifts(policy, acting) * later).beyond_noise(_CLEAR)

    def _shifts(self, policy: Floats, acting: Floats) -> Floats:
        """ρ − 1 for each step's discrete action."""
        taken = self.sample.now, self.sample.taken
        return np.asarray(policy[taken] / acting[taken].clip(1e-9) - 1)

    def _total(self, by_step: Floats) -> Finding:
        """The discounted sum of something along the acting policy's way from a start."""
        sample = self.sample
        parts = by_step * sample.reach / sample.reach[sample.starts].sum()
        parts /= max(1 - sample.gamma, 1 / len(sample)) if sample.is_stream else 1
        sums = sample.by_batch(parts)
        return Finding(sums.sum(), sums - sums.mean())

    def _scattered(self) -> Acting:
        """The imitation's continuous action, plus its residual at a nearby logged state."""
        sample, inputs = self.sample, self.sample.coding.inputs
        residuals = sample.actions - self._acting[sample.now]
        neighbours = Neighbours(inputs(sample.states), self._random(1))
        low, high = sample.actions.min(axis=0), sample.actions.max(axis=0)

        def draw(cells: Floats, random: np.random.Generator) -> Floats:
            nearby = random.permuted(neighbours.of(inputs(cells), random), axis=1)[:, 0]
            return np.asarray((self.lstdq.imitation(cells) + residuals[nearby]).clip(low, high))

        return draw

    def _by_model(self, policy: Floats, ask: Ask, hidden: float) -> Finding | None:
        if np.isinf(self._biases[1]):
            return None
        try:
            found = roll_out(self.sample, self._dynamics, self._drawing(ask))
        except InvalidInput as error:  # The policy may be a table of the logged observations.
            warnings.warn(f"The model is left out, since {error}", stacklevel=2)
            return None
        if isinstance(self.sample.space, int):
            misses = self._dynamics.reward_misses
            near = self._total(self._shifts(policy, self._acting) * misses).beyond_noise(1)
        else:
            near = self._dynamics.miss_near(policy)
        return found and self._doubted(found.doubted(near), self._biases[1], hidden)

    def _doubted(self, found: Finding, bias: float, hidden: float) -> Finding:
        gain = abs(found.value - self._pool.logged.value)
        growth = 1 + gain / max(self._pool.spread, gain, 1e-300)
        return found.doubted(bias * growth, hidden * growth, _PER_GAIN * gain)

    def _drawing(self, ask: Ask) -> Acting:
        if isinstance(self.sample.space, int):
            return lambda cells, random: drawn(ask(cells), random)[:, None].astype(np.float64)
        return lambda cells, _: ask(cells)

    def _random(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.sample.settings.seed, stream])
