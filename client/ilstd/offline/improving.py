"""Finding a better policy in a log, by least-squares policy iteration.

Plain LSPI jumps to the greedy policy, leaves what the log supports, and oscillates. Here each round
only tilts the last policy, π ∝ π·exp(ηQ), among the actions that the acting policy takes there, as
in "POLITEX: Regret Bounds for Policy Iteration using Expert Prediction".
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ilstd.evaluator import Evaluator
from ilstd.logs.datasets import read
from ilstd.offline import feeding
from ilstd.offline.coding import Coding, Singles
from ilstd.offline.estimators.counts import Counts
from ilstd.offline.estimators.dynamics import MEMBERS
from ilstd.offline.estimators.imitation import Imitation, softmax
from ilstd.offline.evaluating import chooses_session
from ilstd.offline.judge import Judge
from ilstd.offline.pooling import Verdict
from ilstd.offline.progress import Progress, Shown
from ilstd.offline.sample import Sample, in_chunks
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
    ticks = 2 * MEMBERS + 2 * len(_STEPS) + 4
    with (
        read(data, acts=True, episodes=episodes, steps=steps) as log,
        Progress(progress, log.steps, ticks) as work,
    ):
        space = feeding.space_of(log, [], settings.get("actions"))
        if not isinstance(space, int):
            raise InvalidInput(
                "improve needs discrete actions, and these are continuous: write some candidates "
                "and give them to ilstd.rank"
            )
        evaluator = Evaluator(**{**settings, "actions": None})
        sample, acted, *_ = feeding.gather(log, evaluator, space, level, work.read)
        if (count := sample.batch[-1] + 1) < _LEAST_BATCHES:
            raise InvalidInput(f"improve needs at least {_LEAST_BATCHES} episodes, not {count}")
        lam, seed = evaluator.settings.lam, evaluator.settings.seed
        held = (np.random.default_rng(seed).permutation(count) % 2 == 0)[sample.batch]
        finder, tester = (
            Judge(half, _acted_in(half, acted), lam, seed, work.tick)
            for half in (sample.only(~held), sample.only(held))
        )
        with blas.one_thread():
            counts = finder.counts
            rounds = _table_rounds(finder.sample, counts) if counts else _feature_rounds(finder)
            rule = max(rounds, key=lambda each: _promise(_verdict(finder, each)))
            verdict = _verdict(tester, rule)
    return Improvement(_Found(sample.coding, rule) if verdict.is_better else None, verdict.gain)


@dataclass(frozen=True, repr=False)
class _Found:
    """A policy over observations, from a `rule` over their cells."""

    coding: Coding
    rule: Callable[[Floats], Floats]

    def __call__(self, observations: Any) -> Floats:
        return self.rule(self.coding.cells(observations))

    def __repr__(self) -> str:
        return "<a policy that ilstd.improve found>"


def _feature_rounds(judge: Judge) -> Iterator[Callable[[Floats], Floats]]:
    """The acting policy's imitation, tilted by scores that are linear in its features."""
    sample, imitation, weights = judge.sample, judge.imitation, np.zeros(())
    chances = acting = imitation(sample.inputs)
    floor = _floor(acting[sample.now, sample.taken], acting.shape[1])
    yield partial(_likeliest, sample.coding, imitation)
    for step in _STEPS:
        advantages = judge.lstdq.advantages(chances)
        scores = _scores(imitation, advantages, sample.inputs)
        weights = weights + step * advantages / _usual(scores[sample.now], acting[sample.now])
        yield (rule := partial(_by_features, sample.coding, imitation, weights, floor))
        chances = rule(sample.cells)


def _likeliest(coding: Coding, imitation: Imitation, cells: Floats) -> Floats:
    """The acting policy without its exploration, which a noisy Q may not find."""
    chances = imitation(coding.inputs(cells))
    return np.asarray(np.eye(chances.shape[1])[chances.argmax(axis=1)])


def _by_features(
    coding: Coding, imitation: Imitation, weights: Floats, floor: float, cells: Floats
) -> Floats:
    inputs = coding.inputs(cells)
    return _tilted(imitation(inputs), _scores(imitation, weights, inputs), floor)


def _scores(imitation: Imitation, weights: Floats, inputs: Singles) -> Floats:
    used = slice(len(weights))
    return in_chunks(lambda rows: imitation.features(inputs[rows])[:, used] @ weights, len(inputs))


def _floor(taken: Floats, actions: int) -> float:
    """An imitation fades slowly where an action was never taken, so a usual chance is asked for."""
    return float(np.clip(_OF_RARE * np.quantile(taken, _RARE), _SUPPORTED / actions, 0.5 / actions))


def _table_rounds(sample: Sample, counts: Counts) -> Iterator[Callable[[Floats], Floats]]:
    """A row of probabilities for each logged state, and a last one for all others."""
    overall = counts.counts.sum(axis=0) / len(sample)
    visits = counts.counts.sum(axis=1, keepdims=True)
    chances = acting = np.where(visits, counts.counts / np.maximum(visits, 1), overall)
    scores, rows = np.zeros(acting.shape), visits.ravel() > 0
    places = {tuple(state): at for at, state in enumerate(counts.states.tolist())}
    for step in _STEPS:
        advantages = counts.advantages(chances)
        scores += step * advantages / _usual(advantages[rows], acting[rows])
        chances = _tilted(acting, scores, _SUPPORTED / overall.size)
        yield partial(_by_table, places, np.vstack([chances, overall]))


def _by_table(places: dict[Any, int], table: Floats, cells: Floats) -> Floats:
    return table[[places.get(tuple(state), -1) for state in cells.tolist()]]


def _tilted(acting: Floats, scores: Floats, floor: float) -> Floats:
    return softmax(np.where(acting >= floor, np.log(np.maximum(acting, 1e-300)) + scores, -np.inf))


def _usual(scores: Floats, acting: Floats) -> float:
    """The mean size of an advantage, under the acting policy."""
    advantages = scores - (acting * scores).sum(axis=1, keepdims=True)
    return max(float((acting * np.abs(advantages)).sum(axis=1).mean()), 1e-100)


def _verdict(judge: Judge, rule: Callable[[Floats], Floats]) -> Verdict:
    return judge.verdict(rule(judge.sample.cells), rule)


def _promise(verdict: Verdict) -> tuple[bool, float]:
    return not untrusted(verdict.gain), verdict.gain.low


def _acted_in(half: Sample, acted: Estimate) -> Estimate:
    """`acted`, moved to the mean return of these episodes."""
    shift = half.returns[half.starts].mean() - acted.value
    return replace(acted, value=acted.value + shift, low=acted.low + shift, high=acted.high + shift)
