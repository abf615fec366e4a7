"""The speed of `Evaluator.add_batch`, checks and refinement included, in CPU time."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

import ilstd
from ilstd.extras import MissingExtra
from ilstd.simulators import BoyanChain
from ilstd_lab.bench import baselines, workloads
from ilstd_lab.bench.measuring import Figure, Figures, Scope, cpu_seconds, ratio, timed
from ilstd_lab.bench.workloads import Workload, cars
from ilstd_lab.reproduce import domains, drawing, figures, trials
from ilstd_lab.reproduce.measuring import WINDOW, Scale
from ilstd_lab.reproduce.study import Study

_Run = Workload | tuple[Workload, Callable[[], object]]
"""Work for an evaluator, or work and what else is to be done with it."""
_OUR_TD = ilstd.TD(ilstd.Schedule(0.01, 1e6))
_ratio = partial(ratio, unit="µs")


def measure(scope: Scope) -> Figures:
    """Ratios of the cost of a step."""
    many, few = cars(scope.size(20_000)), cars(scope.size(2000))
    for lam, target in ((0.0, 12), (0.9, 4)):
        yield from _against_baselines(scope, many, few, lam, target)
    plain, shorter, declared = _microseconds(many, few, cars(scope.size(20_000), features=2**30))
    yield _ratio(f"{len(many):,} steps against {len(few):,}", plain, shorter, 1.2)
    yield _ratio("2³⁰ declared features against 10⁴", declared, plain, 1.2)
    for episodes in (10, 100, 1000):
        chain = workloads.episodes(BoyanChain(4), episodes, 0)
        costs = _microseconds(chain, chain.using(method=ilstd.LSTD()), repeats=20)
        yield _ratio(f"{episodes:,} episodes of 4 features, against our LSTD", *costs, 2)
    yield from _wide(scope)
    for features in scope.some(256, 1024):
        yield _dense(scope, features)
    yield from _shapes(scope)
    with contextlib.suppress(MissingExtra):
        _draw(scope)


def _against_baselines(
    scope: Scope, many: Workload, few: Workload, lam: float, target: float
) -> Figures:
    fewer, narrow = cars(scope.size(100)), cars(scope.size(100), features=1000)
    runs: dict[str, _Run] = {
        "tight TD": (many, partial(baselines.tight_td, many, lam)),
        "our TD": many.using(lam=lam, method=_OUR_TD),
        "our LSTD": fewer.using(lam=lam, method=ilstd.LSTD()),
        "a NumPy iLSTD loop": (narrow, partial(baselines.numpy_ilstd, narrow, lam)),
    }
    if scope.compares_with("swifttd"):
        runs["SwiftTD"] = few, baselines.swift_td(few, lam)
    ours, *theirs = _microseconds(many.using(lam=lam), *runs.values())
    for name, cost in zip(runs, theirs, strict=True):
        most = {"tight TD": target, "SwiftTD": 1}.get(name)
        yield _ratio(f"Against {name}, λ = {lam:g}", ours, cost, most)


def _wide(scope: Scope) -> Figures:
    wide = workloads.wide(scope.size(1_000_000), 0)
    stats, seconds = timed(lambda: wide.learn().stats(), time.process_time)
    tight_td = partial(baselines.tight_td, wide, 0)
    tight, own = _microseconds((wide, tight_td), wide.using(method=_OUR_TD))
    yield _ratio("Wide, against tight TD", 1e6 * seconds / len(wide), tight, 250)
    yield _ratio("Wide, against our TD", 1e6 * seconds / len(wide), own, 100)
    detail = f"{stats.entries:,} entries over {stats.seen_features:,} features"
    yield Figure("Wide, memory", stats.memory / stats.entries, "bytes per entry", detail, 40)


def _dense(scope: Scope, features: int) -> Figure:
    """CPU time counts all of BLAS's threads, so NumPy does best with OPENBLAS_NUM_THREADS=1."""
    work = workloads.fourier(scope.size(60_000), features)

    def numpy() -> None:
        a = work.phi.T @ (work.phi - 0.9 * work.next_phi)
        np.linalg.solve(a + np.eye(features), work.reward @ work.phi)

    costs = _microseconds(work, (work, numpy), repeats=2)
    return _ratio(f"{features:,} dense features, against one NumPy product and solve", *costs, 2)


def _shapes(scope: Scope) -> Figures:
    """Many signals, many lanes, and many active features."""
    all_24, one = _microseconds(*(workloads.robot(scope.size(5000), n) for n in (24, 1)), repeats=2)
    yield _ratio("24 signals against 24 sessions", all_24, 24 * one, 0.25)

    count = scope.size(10_000)
    x = np.random.default_rng(0).normal(size=(count + 1, 4))
    raw, sizes = workloads.path(x, x[1:, 0], gamma=0.9), (count, count // 10)
    runs = (replace(raw, options={"truncated": True, "lane": np.arange(count) % n}) for n in sizes)
    yield _ratio(f"Auto on {count:,} lanes against a tenth as many", *_microseconds(*runs), 2)

    # The size of the thesis's keepaway task: 13 columns, each under 32 tilings. A fills up.
    x, reward, _ = workloads.wander(scope.size(20_000), 13, 0.98, 0.95, 0)
    tiles = ilstd.Tiles([-3] * 13, [3] * 13, tilings=32, bins=2 if scope.quick else 24)
    (cost,) = _microseconds(workloads.path(x, reward, encoder=tiles, gamma=0.95), repeats=1)
    detail = f"{tiles.active} active features of {tiles.size:,}"
    yield Figure("A step at keepaway's size", cost / 1e3, "ms", detail)


def _draw(scope: Scope) -> None:
    """Plot error against CPU time. Each method gets the episodes for a similar time."""
    panels = []
    for domain in (domains.LARGE, domains.HARD):
        series: drawing.Series = {}
        for method, count in ((trials.default, 3000), (trials.td, 5000), (trials.lstd, 200)):
            scale = Scale(runs=3, episodes=max(scope.size(count), WINDOW), loss_episodes=1)
            _, by_time = figures.curves(Study(scale), [method(domain)])
            series |= by_time.series
        panels.append(by_time._replace(series=series))
    title = "Our default, against LSTD and tuned TD, at λ = 0"
    drawing.save(drawing.Figure("error-by-cpu-time", title, [panels]), scope.directory)


def _microseconds(*runs: _Run, repeats: int = 3) -> list[float]:
    """What a step of each run costs."""
    pairs = [run if isinstance(run, tuple) else (run, run.learn) for run in runs]
    seconds = cpu_seconds(*(call for _, call in pairs), repeats=repeats)
    return [1e6 * took / len(work) for took, (work, _) in zip(seconds, pairs, strict=True)]
