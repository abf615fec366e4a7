"""Error bars: their coverage and width, and needless warnings."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

import ilstd
from ilstd.simulators import BoyanChain
from ilstd_core.data.features import Floats
from ilstd_core.estimates import HEAVY_TAILS, MESSAGES
from ilstd_lab.bench import tasks, workloads
from ilstd_lab.bench.chains import Chain
from ilstd_lab.bench.measuring import Figure, Figures, Scope
from ilstd_lab.bench.workloads import Workload

_SEEDS, _STEPS = 200, 8000
_RAW_SEEDS = 50  # Each of these runs fits features of its own, which takes far longer.
_POOL_STEPS, _POOL_FEATURES = 50_000, 32

CHAIN = Chain()
CASES: dict[str, tuple[Callable[[int], Workload], dict[str, Any]]] = {
    "Boyan chain": (partial(workloads.episodes, BoyanChain(25), 100), {}),
    "Boyan chain, λ = 0.9": (partial(workloads.episodes, BoyanChain(25), 100), {"lam": 0.9}),
    "random chain": (partial(CHAIN.stream, _STEPS), {}),
    "dense features": (partial(CHAIN.stream, _STEPS, form="dense"), {"lam": 0.5}),
    "raw labels": (partial(CHAIN.stream, _STEPS, form="raw"), {}),
    "8 lanes": (partial(CHAIN.stream, _STEPS, lanes=8), {"lam": 0.5}),
    "ratios": (partial(CHAIN.stream, _STEPS, exploring=0.7), {"lam": 0.5}),
    "half-life": (partial(CHAIN.stream, _STEPS), {"half_life": 1000}),
}
_OUTCOMES: dict[str, tuple[int, Any]] = {
    "30 episodes, 5% fail": (30, stats.bernoulli(0.95)),
    "1,000 episodes, 0.3% pay": (1000, stats.bernoulli(0.003)),
    "200 lognormal returns, σ = 1": (200, stats.lognorm(1)),
    "100 lognormal returns, σ = 2": (100, stats.lognorm(2)),
    "100 episodes, half fail": (100, stats.bernoulli(0.5)),
    "30 normal returns": (30, stats.norm()),
}


def measure(scope: Scope) -> Figures:
    """All at the level 95%."""
    sound: list[ilstd.Estimate] = []
    for name, (make, settings) in CASES.items():
        runs, found = scope.size(_RAW_SEEDS if "raw" in name else _SEEDS), []
        for work in map(make, range(runs)):
            found.append((evaluator := work.learn(**settings)).estimates(work.scored))
            sound.append(evaluator.policy_value())
        held, wide = coverage(found, work.truth), width(found, work.truth)
        yield Figure(f"States covered, {name}", held, "%", f"{runs} runs", 98, 92)
        yield Figure(f"Width against the true spread, {name}", wide, "×", at_most=1.3)
        if name in ("Boyan chain", "random chain"):
            yield _false_differences(name, sound[-runs:])
    played = scope.some(tasks.CARTPOLE, tasks.ACROBOT, tasks.LANDER, tasks.HOPPER)
    for task in filter(tasks.installed, played):
        pool = tasks.Pool(task, scope.size(_POOL_STEPS))
        yield from _policy_values(scope, pool, 0.0, sound)
        yield from _policy_values(scope, pool, 0.7, [])
    counts = Counter(warning.code for each in sound for warning in each.warnings)
    for code in MESSAGES:
        share, detail = 100 * counts[code] / len(sound), f"of {len(sound):,} runs"
        yield Figure(f"Needless warnings, {code}", share, "%", detail, at_most=5)
    yield from _outcomes(scope)


def coverage(found: Sequence[ilstd.Estimate], truth: Any) -> float:
    """The percentage of the finite intervals that hold the true value."""
    low, high = np.array([each.low for each in found]), np.array([each.high for each in found])
    return 100 * float(np.mean((low <= truth) & (truth <= high), where=np.isfinite(high)))


def width(found: Sequence[ilstd.Estimate], truth: Any) -> float:
    """The finite intervals' width over that of a normal interval with the errors' true spread."""
    spread = np.sqrt(np.mean([(each.value - truth) ** 2 for each in found], axis=0))
    reach = np.array([(each.high - each.low) / 2 for each in found])
    finite = np.isfinite(reach)
    return float(reach[finite].sum() / (stats.norm.ppf(0.975) * (spread * finite).sum()))


def _false_differences(name: str, found: list[ilstd.Estimate]) -> Figure:
    pairs = [(a, b) for at, a in enumerate(found) for b in found[at + 1 : at + 11]]
    share = 100 - coverage([ilstd.compare(a, b) for a, b in pairs], 0.0)
    return Figure(f"False differences, {name}", share, "%", f"{len(pairs):,} pairs", at_most=8)


def _policy_values(
    scope: Scope, pool: tasks.Pool, cut: float, sound: list[ilstd.Estimate]
) -> Figures:
    """The runs share one encoder, which was fitted to a run that is not among them."""

    def learn(log: tasks.Log, encoder: Any) -> "ilstd.Evaluator":
        evaluator = ilstd.Evaluator(gamma=pool.task.gamma, encoder=encoder)
        evaluator.add_batch(log.observations, log.rewards, log.next_observations, **log.ends)
        return evaluator

    encoder = learn(pool.draw(_STEPS, _SEEDS, cut)[0], ilstd.Auto(size=_POOL_FEATURES)).encoder
    found, returns = [], []
    for log, whole in (pool.draw(_STEPS, seed, cut) for seed in range(scope.size(_SEEDS))):
        found.append(learn(log, encoder).policy_value())
        returns.append(whole)
    sound += found
    name = pool.task.name + (f", {cut:.0%} of episodes cut" if cut else "")
    share, detail = coverage(found, pool.truth), f"{len(found)} runs of {_STEPS:,} steps"
    yield Figure(f"Policy's value covered, {name}", share, "%", detail, at_least=90)
    ratio = _against_student(found, returns)
    yield Figure(f"Width against whole returns, {name}", ratio, "×", at_most=1 if cut else 1.2)


def _outcomes(scope: Scope) -> Figures:
    """Episodes of one step. An interval that warns of heavy tails is not counted as a miss."""
    for name, (count, law) in _OUTCOMES.items():
        draws, found = law.rvs((scope.size(2 * _SEEDS), count), random_state=0), []
        for returns in draws:
            evaluator, ones = ilstd.Evaluator(features=1, gamma=1.0), np.ones((count, 1))
            evaluator.add_batch(ones, returns, ones, terminated=True)
            found.append(evaluator.policy_value())
        held = np.array([each.low <= law.mean() <= each.high for each in found])
        warned = np.array([HEAVY_TAILS in [w.code for w in each.warnings] for each in found])
        share, detail = 100 * (held | warned).mean(), f"{held.mean():.0%} and {warned.mean():.0%}"
        yield Figure(f"Covered or warned of, {name}", share, "%", detail, at_least=92)
        ratio, most = _against_student(found, draws), None if law.stats("s") else 1.1
        yield Figure(f"Width against Student's, {name}", ratio, "×", at_most=most)


def _against_student(found: list[ilstd.Estimate], returns: Iterable[Floats]) -> float:
    """The finite intervals' width over that of Student's interval for each run's returns."""
    ours = np.array([each.high - each.low for each in found])
    plain = np.array([2 * stats.t.ppf(0.975, each.size - 1) * stats.sem(each) for each in returns])
    return float(ours[ours < np.inf].sum() / plain[ours < np.inf].sum())
