"""From a log and some policies to their values, in one call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ilstd.evaluator import Evaluator
from ilstd.logs.datasets import Dataset, read
from ilstd.offline import feeding
from ilstd.offline.asking import Candidate
from ilstd.offline.estimators.dynamics import MEMBERS
from ilstd.offline.judge import Judge
from ilstd.offline.pooling import Verdict
from ilstd.offline.progress import Progress, Shown
from ilstd.offline.ranking import Ranking
from ilstd.policies import Policy
from ilstd_core import blas
from ilstd_core.data.features import Floats
from ilstd_core.encoders.auto import Auto
from ilstd_core.errors import InvalidInput
from ilstd_core.estimates import DEFAULT_LEVEL, Estimate, checked_level, difference
from ilstd_core.settings import Settings


def evaluate(
    data: Any,
    policy: Policy | None = None,
    *,
    gamma: float,
    level: float = DEFAULT_LEVEL,
    episodes: Any = None,
    steps: Any = None,
    progress: Shown = None,
    **settings: Any,
) -> Estimate:
    """What a policy would earn from where the data's episodes start, though another one acted.

    The data is read in pieces, so it need not fit in memory.

    Args:
        data: A Minari dataset, or D4RL's columns in a mapping, an HDF5 file or an .npz file:
            `observations`, `actions`, `rewards`, `terminals`, and optionally `timeouts` and
            `next_observations`. With discrete actions it may add `action_probabilities`: the
            acting policy's, of each action taken.
        policy: Maps a batch of observations to a row of probabilities, or one action, for each.
            Without it, the policy that acted is evaluated.
        gamma: The discount.
        level: How often such intervals should cover, between 0 and 1.
        episodes: Each row's episode, or the name of that column. By default it is `episodes`.
        steps: Likewise, each row's count of steps. With both, the rows may be in any order.
        progress: Whether to show progress on standard error, which by default is done on a
            terminal. Or a function, which is told the steps so far and the steps in all.
        **settings: Those of `Evaluator`. By default `actions` is taken from the data. If they
            choose the features or the method, the answer is that of one such session.
    """
    level, settings = checked_level(level), settings | {"gamma": gamma}
    candidate = None if policy is None else Candidate(policy)
    alone = candidate is None or chooses_session(settings)
    with (
        read(data, acts=policy is not None, episodes=episodes, steps=steps) as log,
        Progress(progress, log.steps, 0 if alone else MEMBERS + 2) as work,
    ):
        if candidate is None or alone:
            return _by_session(log, candidate, level, settings, work.read)
        return _judged(log, [candidate], level, settings, work)[1][0].value


def rank(
    data: Any,
    candidates: Mapping[str, Policy],
    *,
    gamma: float,
    level: float = DEFAULT_LEVEL,
    episodes: Any = None,
    steps: Any = None,
    progress: Shown = None,
    **settings: Any,
) -> Ranking:
    """Judge several policies, by name, against the one that made the log.

    The other arguments are those of `evaluate`. What is learnt from the log serves them all.
    """
    level, settings = checked_level(level), settings | {"gamma": gamma}
    if not isinstance(candidates, Mapping) or not candidates:
        raise InvalidInput('candidates must map names to policies, such as {"bold": bold}')
    if settings.get("signals", 1) != 1:
        raise InvalidInput("rank takes one signal: give it the rewards to rank by")
    named = [Candidate(policy, name) for name, policy in candidates.items()]
    with (
        read(data, acts=True, episodes=episodes, steps=steps) as log,
        Progress(progress, log.steps, MEMBERS + 2 * len(named)) as work,
    ):
        judged = _by_sessions if chooses_session(settings) else _judged
        acted, verdicts = judged(log, named, level, settings, work)
    return Ranking(acted, dict(zip(candidates, verdicts, strict=True)))


def chooses_session(given: Mapping[str, Any]) -> bool:
    """Whether the settings ask for what only a session does: any but `Auto`'s columns and λ."""
    settings = Settings.of(given)
    encoder = settings.encoder
    if not isinstance(encoder, Auto) or encoder != Auto(
        encoder.columns, categories=encoder.categories
    ):
        return True
    plain = {name: given[name] for name in ("gamma", "lam", "seed", "actions") if name in given}
    return settings != Settings.of(plain | {"encoder": encoder})


def _judged(
    log: Dataset,
    candidates: Sequence[Candidate],
    level: float,
    settings: Mapping[str, Any],
    work: Progress,
) -> tuple[Estimate, list[Verdict]]:
    space = feeding.space_of(log, candidates, settings.get("actions"))
    evaluator = Evaluator(**{**settings, "actions": None})
    sample, acted, observations, where = feeding.gather(log, evaluator, space, level, work.read)
    judge = Judge(sample, acted, evaluator.settings.lam, evaluator.settings.seed, work.tick)
    form = space, log.first_action

    def verdict(candidate: Candidate) -> Verdict:
        def ask(cells: Floats) -> Floats:
            simulated = sample.coding.observations(cells), np.arange(len(cells))
            return candidate.choices(*simulated, lambda at: f"at the simulated {cells[at]}", *form)

        policy = candidate.choices(observations, np.arange(len(sample.cells)), where, *form)
        with blas.one_thread():
            return judge.verdict(policy, ask, len(candidates))

    return replace(acted, effective_share=1.0), [verdict(each) for each in candidates]


def _by_session(
    log: Dataset,
    candidate: Candidate | None,
    level: float,
    settings: Mapping[str, Any],
    report: Callable[[int], None],
) -> Estimate:
    space = candidate and feeding.space_of(log, [candidate], settings.get("actions"))
    evaluator = Evaluator(**{**settings, "actions": space})
    feeding.feed(log, evaluator, candidate, report)
    estimate = evaluator.policy_value(level)
    return estimate if candidate else replace(estimate, effective_share=1.0)


def _by_sessions(
    log: Dataset,
    candidates: Sequence[Candidate],
    level: float,
    settings: Mapping[str, Any],
    work: Progress,
) -> tuple[Estimate, list[Verdict]]:
    """Sessions cannot be paired, so these gains have wider intervals than they need."""
    acted, verdicts = _by_session(log, None, level, settings, work.read), []
    for candidate in candidates:
        value = _by_session(log, candidate, level, settings, lambda _: None)
        gain = difference(value, acted, 1 - (1 - level) / len(candidates))
        verdicts.append(Verdict(value, replace(gain, level=level), {"lstdq": value}))
        work.tick()
    return acted, verdicts
