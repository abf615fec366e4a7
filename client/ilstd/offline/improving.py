"""Finding a better policy in a log, by least-squares policy iteration.

Plain LSPI jumps to the greedy policy, leaves what the log supports, and oscillates. Here each round
only tilts the last policy, π ∝ π·exp(ηQ), among the actions that the acting policy takes there, as
in "POLITEX: Regret Bounds for Policy Iteration using Expert Prediction".
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import softmax

from ilstd.logs.datasets import read
from ilstd.offline import feeding
from ilstd.offline.coding import Coding
from ilstd.offline.estimators.counts import Table
from ilstd.offline.estimators.imitation import Imitation
from ilstd.offline.evaluating import chooses_session
from ilstd.offline.judge import FITS, Judge
from ilstd.offline.progress import Shown, showing
from ilstd.offline.sample import Sample
from ilstd.policies import Policy
from ilstd_core import blas
from ilstd_core.data.features import Floats
from ilstd_core.errors import InvalidInput
from ilstd_core.estimates import DEFAULT_LEVEL, Estimate, checked_level
from ilstd_core.inference.support import untrusted

# Each round's η, over the usual size of an advantage. Late rounds come near the greedy policy.
_STEPS = 1.0, 2.0, 4.0, 8.0, 16.0
# An action is open in a state if the acting policy gives it this share of an even chance.
_SUPPORTED = 0.05
# It also needs this share of the chance that this rarest part of the logged actions had. More keeps
# further from the edge of what was tried, and gives up more of the gain.
_OF_RARE, _RARE = 0.6, 0.03
# It is closed outside a column's range in which it was logged, if it would have been taken this
# often beyond that by chance. Fewer would close rare actions in much of a wide observation.
_EXPECTED = 10
_LEAST_BATCHES = 10


@dataclass(frozen=True)
class Improvement:
    """What `improve` found."""

    policy: Policy | None
    """It gives each action's probability, and can be pickled. None if none is clearly better."""
    gain: Estimate
    """Of the most promising policy over the acting one, from episodes that were held out."""


def improve(
    data: Any,
    *,
    gamma: float,
    level: float = DEFAULT_LEVEL,
    episodes: Any = None,
    steps: Any = None,
    progress: Shown = None,
    **settings: Any,
) -> Improvement:
    """Look for a policy over discrete actions that is better than the one that made the log.

    Half of the episodes find it, and the other half judge it. The arguments are those of
    `evaluate`, but the settings cannot choose the features or the method.
    """
    level, settings = checked_level(level), settings | {"gamma": gamma}
    if chooses_session(settings):
        raise InvalidInput("improve takes only the settings actions, lam, seed and encoder=Auto(…)")
    with (
        read(data, acts=True, episodes=episodes, steps=steps) as log,
        showing(progress, log.steps, 2 * FITS + len(_STEPS) + 3) as advance,
    ):
        space = feeding.space_of(log, [], settings.get("actions"))
        if not isinstance(space, int):
            raise InvalidInput(
                "improve needs discrete actions, and these are continuous: write some candidates "
                "and give them to ilstd.rank"
            )
        sample = feeding.gather(log, settings, space, level, advance)[0]
        if (count := sample.batch[-1] + 1) < _LEAST_BATCHES:
            raise InvalidInput(f"improve needs at least {_LEAST_BATCHES} episodes, not {count}")
        held = (np.random.default_rng(sample.settings.seed).permutation(count) % 2)[sample.batch]
        finder, tester = (Judge(sample.only(held == half), advance) for half in (1, 0))

        def promise(policy: _Tilted) -> tuple[bool, float]:
            gain = finder.verdict(policy.at(sample.cells), policy.at).gain
            return not untrusted(gain), gain.low

        with blas.one_thread():
            best = max(_rounds(finder), key=promise)
            verdict = tester.verdict(best.at(sample.cells), best.at)
    return Improvement(best if verdict.is_better else None, verdict.gain)


@dataclass(frozen=True, repr=False)
class _Tilted:
    """The acting policy's imitation, times exp(its scores), among the actions that are open."""

    coding: Coding
    imitation: Imitation | Table
    floor: float
    ranges: list[Floats]
    """By action, the least and the greatest cells at which it is open."""
    weights: Floats | None = None
    """Those of the scores. With none, the likeliest action is taken."""

    def __call__(self, observations: Any) -> Floats:
        return self.at(self.coding.cells(observations))

    def __repr__(self) -> str:
        return "<a policy that ilstd.improve found>"

    def at(self, cells: Floats) -> Floats:
        """Each action's probability."""
        acting = self.imitation(cells)
        beyond = np.transpose(
            [((cells < low) | (cells > high)).any(1) for low, high in self.ranges]
        )
        # A finite penalty leaves a choice where every action is closed.
        scores = np.log(np.maximum(acting, 1e-300)) - 1e9 * (beyond | (acting < self.floor))
        if self.weights is None:
            return np.asarray(np.eye(len(self.ranges))[scores.argmax(axis=1)])
        return np.asarray(softmax(scores + self.imitation.scores(self.weights, cells), axis=1))


def _rounds(judge: Judge) -> Iterator[_Tilted]:
    """First comes the acting policy without its exploration, which a noisy Q may not find."""
    sample, critic, weights = judge.sample, judge.counts or judge.lstdq, np.zeros(())
    chances = critic.imitation(sample.cells)
    acting, actions = chances[sample.now], chances.shape[1]
    # An imitation fades slowly where an action was never taken, so a usual chance is asked for.
    rare = np.quantile(chances[sample.now, sample.taken], _RARE)
    floor = np.clip(_OF_RARE * rare, _SUPPORTED / actions, 0.5 / actions)
    ranges = [_logged_range(sample, action) for action in range(actions)]
    yield (policy := _Tilted(sample.coding, critic.imitation, floor, ranges))
    for step in _STEPS:
        advantages = critic.advantages(chances)
        scores = critic.imitation.scores(advantages, sample.states)
        scores -= (acting * scores).sum(axis=1, keepdims=True)
        usual = max((acting * np.abs(scores)).sum(axis=1).mean(), 1e-100)
        yield (policy := replace(policy, weights=(weights := weights + step * advantages / usual)))
        chances = policy.at(sample.cells)


def _logged_range(sample: Sample, action: int) -> Floats:
    """Each column's range where the action was taken. An end that may be chance is infinite."""
    states, taken = sample.states, sample.taken == action
    low, high = states[taken].min(0, initial=np.inf), states[taken].max(0, initial=-np.inf)
    expected = taken.mean() * np.sum([states < low, states > high], axis=1)
    return np.where(expected >= _EXPECTED, [low, high], [[-np.inf], [np.inf]])
