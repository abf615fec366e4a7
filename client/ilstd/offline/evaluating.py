"""From a log and some policies to their values, in one call."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ilstd.logs.datasets import Dataset, read
from ilstd.offline import feeding
from ilstd.offline.asking import Candidate
from ilstd.offline.judge import FITS, Judge
from ilstd.offline.pooling import Verdict
from ilstd.offline.progress import Shown, showing
from ilstd.offline.ranking import Ranking
from ilstd.policies import Policy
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
    with read(data, acts=policy is not None, episodes=episodes, steps=steps) as log:
        if candidate and not chooses_session(settings):
            return _by_estimators(log, [candidate], level, settings, progress)[candidate.name].value
        with showing(progress, log.steps, 1) as advance:
            return feeding.by_session(log, candidate, level, settings, advance)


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
    with read(data, acts=True, episodes=episodes, steps=steps) as log:
        judged = _by_sessions if chooses_session(settings) else _by_estimators
        return judged(log, named, level, settings, progress)


def chooses_session(given: Mapping[str, Any]) -> bool:
    """Whether the settings ask for what only a session does: any but `Auto`'s columns and λ."""
    settings = Settings.of(given)
    if not isinstance(auto := settings.encoder, Auto):
        return True
    plain = {name: given[name] for name in ("gamma", "lam", "seed", "actions") if name in given}
    encoder = Auto(auto.columns, categories=auto.categories)
    return settings != Settings.of(plain | {"encoder": encoder})


def _by_estimators(
    log: Dataset, candidates: list[Candidate], level: float, settings: dict[str, Any], shown: Shown
) -> Ranking:
    with showing(shown, log.steps, 1 + FITS + len(candidates)) as advance:
        space = feeding.space_of(log, candidates, settings.get("actions"))
        sample, observations, where = feeding.gather(log, settings, space, level, advance)
        judge, verdicts = Judge(sample, advance), {}
        for each in candidates:
            policy = each.choices(observations, where, space, log.first_action)
            verdicts[each.name] = judge.verdict(policy, partial(each.at, sample), len(candidates))
    return Ranking(sample.acted, verdicts)


def _by_sessions(
    log: Dataset, candidates: list[Candidate], level: float, settings: dict[str, Any], shown: Shown
) -> Ranking:
    """Sessions cannot be paired, so these gains have wider intervals than they need."""
    with showing(shown, log.steps, 1 + len(candidates)) as advance:
        acted, verdicts = feeding.by_session(log, None, level, settings, advance), {}
        for each in candidates:
            value = feeding.by_session(log, each, level, settings, advance)
            gain = difference(value, acted, 1 - (1 - level) / len(candidates))
            verdicts[each.name] = Verdict(value, replace(gain, level=level), {"lstdq": value})
    return Ranking(acted, verdicts)
