"""The speed of `Evaluator.add_batch`, checks and refinement included, in CPU time."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import ilstd
from ilstd.simulators import BoyanChain, MountainCar
from ilstd_core.data.features import Floats
from ilstd_lab.bench import baselines, workloads
from ilstd_lab.bench.figures import Figure, Scope, best_seconds
from ilstd_lab.bench.workloads import Workload

_EPISODES = 20_000
OUR_TD = ilstd.TD(ilstd.Schedule(0.01, 1e6))


def measure(scope: Scope) -> Iterator[Figure]:
    """Ratios of the cost of a step."""
    count, repeats = scope.size(_EPISODES), 2 if scope.quick else 5
    cars = workloads.episodes(MountainCar(), count, 0)
    for lam, target in ((0.0, 12), (0.9, 4)):
        yield from _against_baselines(scope, cars, lam, target, repeats)
    longer = workloads.episodes(MountainCar(), 10 * count // 4, 0)
    shorter = workloads.episodes(MountainCar(), count // 4, 0)
    cost = _costs({"longer": (longer, longer.learn), "shorter": (shorter, shorter.learn)}, 2)
    yield _ratio(
        f"{len(longer):,} steps against {len(shorter):,}", cost["longer"], cost["shorter"], 1.2
    )
    vast = workloads.episodes(MountainCar(features=2**30), count, 0)
    cost = _costs({"vast": (vast, vast.learn), "plain": (cars, cars.learn)}, repeats)
    yield _ratio("2³⁰ declared features against 10⁴", cost["vast"], cost["plain"], 1.2)
    yield from _wide(scope)
    yield _signals(scope)
    for episodes in (10, 100, 1000):
        yield _short_run(episodes, repeats)
    for features in (256, 1024)[: 1 if scope.quick else None]:
        yield _dense(scope, features)
    yield _lanes(scope)
    yield _keepaway(scope)


def _against_baselines(
    scope: Scope, cars: Workload, lam: float, target: float, repeats: int
) -> Iterator[Figure]:
    few = workloads.episodes(MountainCar(), scope.size(2000), 0)
    fewer = workloads.episodes(MountainCar(), scope.size(100), 0)
    narrow = workloads.episodes(MountainCar(features=1000), scope.size(100), 0)
    runs: dict[str, tuple[Workload, Callable[[], object]]] = {
        "default": (cars, partial(cars.learn, lam=lam)),
        "tight TD": (cars, partial(baselines.tight_td, cars, lam)),
        "our TD": (cars, partial(cars.learn, lam=lam, method=OUR_TD)),
        "our LSTD": (fewer, partial(fewer.learn, lam=lam, method=ilstd.LSTD())),
        "a NumPy iLSTD loop": (narrow, partial(baselines.numpy_ilstd, narrow, lam)),
    }
    if swift := baselines.swift_td(few, lam):
        runs["SwiftTD"] = few, swift
    costs = _costs(runs, repeats)
    ours, targets = costs.pop("default"), {"tight TD": target, "SwiftTD": 1}
    for name, cost in costs.items():
        yield _ratio(f"Against {name}, λ = {lam:g}", ours, cost, targets.get(name))


def _wide(scope: Scope) -> Iterator[Figure]:
    wide, learnt = workloads.wide(scope.size(1_000_000), 0), []
    runs: dict[str, tuple[Workload, Callable[[], object]]] = {
        "default": (wide, lambda: learnt.append(wide.learn().stats())),
        "tight TD": (wide, partial(baselines.tight_td, wide, 0)),
        "our TD": (wide, partial(wide.learn, method=OUR_TD)),
    }
    costs = _costs(runs, 2)
    for name, target in (("tight TD", 250), ("our TD", 100)):
        yield _ratio(f"Wide, against {name}", costs["default"], costs[name], target)
    stats = learnt[-1]
    detail = f"{stats.entries:,} entries over {stats.seen_features:,} features"
    yield Figure(
        "Wide, memory", stats.memory / stats.entries, "bytes per entry", detail, at_most=40
    )


def _signals(scope: Scope) -> Figure:
    sensors = workloads.wander(scope.size(5000), 24, 0.95, 0.9, 0)[0]
    settings: dict[str, Any] = {
        "encoder": ilstd.Tiles([-3] * 24, [3] * 24),
        "gamma": 0.9,
        "lam": 0.9,
    }

    def learn(rewards: Floats) -> None:
        evaluator = ilstd.Evaluator(signals=rewards.shape[1], **settings)
        evaluator.add_batch(sensors[:-1], rewards, sensors[1:])

    best = best_seconds(
        {"all": partial(learn, sensors[1:]), "one": partial(learn, sensors[1:, :1])}, 2
    )
    detail = f"{best['all']:.2g} s against 24 × {best['one']:.2g} s"
    return Figure(
        "24 signals against 24 sessions",
        best["all"] / (24 * best["one"]),
        "×",
        detail,
        at_most=0.25,
    )


def _short_run(episodes: int, repeats: int) -> Figure:
    chain = workloads.episodes(BoyanChain(4), episodes, 0)
    exact = partial(chain.learn, method=ilstd.LSTD())
    cost = _costs({"default": (chain, chain.learn), "LSTD": (chain, exact)}, 4 * repeats)
    name = f"{episodes:,} episodes of 4 features, against our LSTD"
    return _ratio(name, cost["default"], cost["LSTD"], 2)


def _dense(scope: Scope, features: int) -> Figure:
    """CPU time counts all of BLAS's threads, so NumPy does best with OPENBLAS_NUM_THREADS=1."""
    x, reward, _ = workloads.wander(scope.size(60_000), 4, 0.9, 0.9, 0)
    random = np.random.default_rng(0)
    phi = np.cos(x @ random.normal(0, 0.5, (4, features)) + random.uniform(0, 7, features))
    dense = Workload({"features": features, "gamma": 0.9}, phi[:-1], reward, phi[1:], phi, reward)

    def numpy() -> None:
        a = phi[:-1].T @ (phi[:-1] - 0.9 * phi[1:])
        np.linalg.solve(a + np.eye(features), reward @ phi[:-1])

    cost = _costs({"default": (dense, dense.learn), "NumPy": (dense, numpy)}, 2)
    name = f"{features:,} dense features, against one NumPy product and solve"
    return _ratio(name, cost["default"], cost["NumPy"], 2)


def _lanes(scope: Scope) -> Figure:
    x = np.random.default_rng(0).normal(size=(scope.size(10_000) + 1, 4))
    rows = np.arange(len(x) - 1)

    def learn(lanes: int) -> None:
        evaluator = ilstd.Evaluator(gamma=0.9)
        evaluator.add_batch(x[:-1], x[1:, 0], x[1:], truncated=True, lane=rows % lanes)
        evaluator.stats()

    many, few = rows.size, rows.size // 10
    best = best_seconds({"many": partial(learn, many), "few": partial(learn, few)}, 2)
    name = f"Auto on {many:,} lanes against {few:,}"
    return _ratio(name, best["many"] / rows.size, best["few"] / rows.size, 2)


def _keepaway(scope: Scope) -> Figure:
    """The size of the thesis's keepaway task: 13 columns, each under 32 tilings. A fills up."""
    x, reward, _ = workloads.wander(scope.size(20_000), 13, 0.98, 0.95, 0)
    tiles = ilstd.Tiles([-3] * 13, [3] * 13, tilings=32, bins=2 if scope.quick else 24)
    task = Workload({"encoder": tiles, "gamma": 0.95}, x[:-1], reward, x[1:], x, reward)
    cost = _costs({"default": (task, task.learn)}, 1)["default"]
    detail = f"{tiles.active} active features of {tiles.size:,}"
    return Figure("A step at keepaway's size", 1e3 * cost, "ms", detail)


def _costs(
    runs: dict[str, tuple[Workload, Callable[[], object]]], repeats: int
) -> dict[str, float]:
    best = best_seconds({name: run for name, (_, run) in runs.items()}, repeats)
    return {name: best[name] / len(workload) for name, (workload, _) in runs.items()}


def _ratio(name: str, ours: float, theirs: float, target: float | None) -> Figure:
    return Figure(
        name, ours / theirs, "×", f"{1e6 * ours:.3g} µs against {1e6 * theirs:.3g}", target
    )
