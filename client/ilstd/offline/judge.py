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

# Counts generalise to nothing, and so have no bias to speak of. They need no help from the
# estimators that do generalise, unless the log never tried this share of the policy's steps.
_MOST_UNTRIED = 0.1
# A back-test is of the acting policy. Its miss may double on the way from it, and errors that it
# cannot show come to this share of the gain. More would leave more gains undecided.
_PER_GAIN = 0.04
# Where both back-tests miss alike, this share of that is put down to the imitation. More would
# overlook a bias that the estimators have in common.
_IMITATIONS_PART = 0.7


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
            found["lstdq"] = self._doubted(counted, 0.0)
        if untried > _MOST_UNTRIED:
            if not self.counts:
                found["lstdq"] = self._doubted(self.lstdq.find(policy), self._biases[0])
            found["model"] = self._by_model(policy, ask)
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
    def _biases(self) -> tuple[float, float]:
        """The back-tests of LSTDQ and of the model, on an imitation of the acting policy."""
        sample, pool = self.sample, self._pool
        imitated, acting = self._acting, self._drawing(self.lstdq.imitation)
        if not isinstance(sample.space, int):
            imitated = (acting := self._scattered())(sample.cells, self._random(3))
        linear = pool.miss(self.lstdq.find(imitated))
        model = pool.miss(roll_out(sample, self._dynamics, acting))
        shared = _IMITATIONS_PART * min(abs(linear), abs(model)) * (linear * model > 0)
        unobserved = self._dynamics.memory() * pool.spread
        return abs(linear) - shared, float(np.hypot(abs(model) - shared, unobserved))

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

    def _by_model(self, policy: Floats, ask: Ask) -> Finding | None:
        if np.isinf(self._biases[1]):
            return None
        try:
            found = roll_out(self.sample, self._dynamics, self._drawing(ask))
        except InvalidInput as error:  # The policy may be a table of the logged observations.
            warnings.warn(f"The model is left out, since {error}", stacklevel=2)
            return None
        near = 0.0 if isinstance(self.sample.space, int) else self._dynamics.miss_near(policy)
        return found and self._doubted(found.doubted(near), self._biases[1])

    def _doubted(self, found: Finding, bias: float) -> Finding:
        gain = abs(found.value - self._pool.logged.value)
        growth = 1 + gain / max(self._pool.spread, gain, 1e-300)
        return found.doubted(bias * growth, _PER_GAIN * gain)

    def _drawing(self, ask: Ask) -> Acting:
        if isinstance(self.sample.space, int):
            return lambda cells, random: drawn(ask(cells), random)[:, None].astype(np.float64)
        return lambda cells, _: ask(cells)

    def _random(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.sample.settings.seed, stream])
