"""One step at a time, as agents call it. Learning may overlap the caller, so the wall clock counts.

Each run ends only once everything that it added is learnt.
"""

import copy
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ilstd
from ilstd.extras import MissingExtra
from ilstd.simulators import MountainCar
from ilstd_lab.bench import baselines, workloads
from ilstd_lab.bench.figures import Figure, Scope
from ilstd_lab.bench.workloads import Workload
from ilstd_lab.local_server import LocalServer

_CARTPOLE_STEPS, _CAR_EPISODES = 100_000, 2000
_TILES = ilstd.Tiles([-2.4, -3, -0.21, -3.5], [2.4, 3, 0.21, 3.5])


class _Cost(NamedTuple):
    """Microseconds per step. The CPU time is that of this process, on all its threads."""

    wall: float
    cpu: float


def measure(scope: Scope) -> Iterator[Figure]:
    """Attached environments, loops of `add`, and `step` and `value`."""
    cars = workloads.episodes(MountainCar(), scope.size(_CAR_EPISODES), 0)
    with (
        tempfile.TemporaryDirectory(dir=scope.directory) as directory,
        LocalServer(Path(directory)) as server,
        ilstd.connect(server.address) as client,
    ):

        def served(**settings: Any) -> ilstd.Session:
            return client.create_session(uuid.uuid4().hex, **settings)

        yield from _attached(scope, served)
        yield _adding(scope, served, cars)
    for lam in (0.0, 0.9):
        yield from _stepping(scope, cars, lam)
    yield _auto_step(scope)


def _attached(scope: Scope, served: Callable[..., ilstd.Session]) -> Iterator[Figure]:
    try:
        attach = ilstd.gym.attach
    except MissingExtra:
        return
    import gymnasium  # noqa: PLC0415 - it is optional.

    actions = np.random.default_rng(0).integers(0, 2, scope.size(_CARTPOLE_STEPS)).tolist()

    def act(make: Callable[..., Any] | None = None, **settings: Any) -> None:
        env, target = gymnasium.make("CartPole-v1"), make and make(gamma=0.99, **settings)
        with attach(env, target) if target else env as env:
            first, _ = env.reset(seed=0)
            for action in actions:
                _, _, terminated, truncated, _ = env.step(action)
                if terminated or truncated:
                    env.reset()
        if target:
            target.value(first)

    targets = {
        "an Evaluator with tiles": (partial(act, ilstd.Evaluator, encoder=_TILES), 2),
        "an Evaluator with Auto": (partial(act, ilstd.Evaluator), 4),
        "a session with tiles": (partial(act, served, encoder=_TILES), 4),
        "a session with Auto": (partial(act, served), 4),
    }
    runs = {"bare": act} | {name: run for name, (run, _) in targets.items()}
    costs = _costs(scope, runs, len(actions))
    for name, (_, most) in targets.items():
        yield _ratio(f"CartPole attached to {name}, against bare", costs[name], costs["bare"], most)


def _adding(scope: Scope, served: Callable[..., ilstd.Session], cars: Workload) -> Figure:
    rows = _rows(cars)

    def add(feed: Any) -> None:
        for phi, reward, next_phi, ended in rows:
            feed.add(phi, reward, next_phi, terminated=ended)

    def embedded() -> None:
        add(evaluator := ilstd.Evaluator(**cars.settings))
        evaluator.value(rows[0][0])

    def streamed() -> None:
        with served(**cars.settings).writer() as writer:
            add(writer)

    costs = _costs(scope, {"embedded": embedded, "streamed": streamed}, len(rows))
    return _ratio("Evaluator.add against writer.add", costs["embedded"], costs["streamed"], 1)


def _stepping(scope: Scope, cars: Workload, lam: float) -> Iterator[Figure]:
    rows, taught = _rows(cars), cars.learn(lam=lam)

    def step() -> None:
        evaluator = ilstd.Evaluator(**cars.settings, lam=lam)
        for phi, reward, next_phi, ended in rows:
            evaluator.step(phi, reward, next_phi, terminated=ended)

    def value() -> None:
        for phi, _, _, _ in rows:
            taught.value(phi)

    swift = baselines.swift_td(cars, lam)
    costs = _costs(
        scope, {"step": step, "value": value} | ({"swift": swift} if swift else {}), len(rows)
    )
    for method in ("step", "value"):
        name = f"Evaluator.{method}, λ = {lam:g}"
        if swift:
            yield _ratio(f"{name}, against SwiftTD's step", costs[method], costs["swift"], 3)
        else:
            yield Figure(name, costs[method].wall, "µs")


def _auto_step(scope: Scope) -> Figure:
    """Both go on from one session that has fitted its features."""
    rows, first = scope.size(5000), scope.size(20_000)
    x, reward, _ = workloads.wander(first + rows, 4, 0.9, 0.9, 0)
    fitted = ilstd.Evaluator(gamma=0.9, encoder=ilstd.Auto(history=True))
    fitted.add_batch(x[:first], reward[:first], x[1 : first + 1])
    later = x[first:-1], reward[first:], x[first + 1 :]
    copies = [copy.copy(fitted) for _ in range(6)]

    def step() -> None:
        evaluator = copies.pop()
        for row in zip(*later, strict=True):
            evaluator.step(*row)

    costs = _costs(scope, {"step": step, "batch": lambda: copies.pop().replay(*later)}, rows)
    name = "Evaluator.step with Auto, against a row of a batch"
    return _ratio(name, costs["step"], costs["batch"], 4)


def _rows(cars: Workload) -> list[tuple[Any, float, Any, bool]]:
    """Vectors that are made beforehand, as SwiftTD's lists are."""
    phi, next_phi = (
        [ilstd.sparse(side.indices[start:stop]) for start, stop in pairwise(side.offsets)]
        for side in (cars.phi, cars.next_phi)
    )
    ended = cars.options["terminated"].tolist()
    return list(zip(phi, cars.reward.tolist(), next_phi, ended, strict=True))


def _costs(scope: Scope, runs: Mapping[str, Callable[[], object]], steps: int) -> dict[str, _Cost]:
    """Each run's quickest time. They take turns, so that a slow spell falls on all alike."""
    best = dict.fromkeys(runs, _Cost(np.inf, np.inf))
    for _ in range(1 if scope.quick else 3):
        for name, run in runs.items():
            wall, cpu = time.perf_counter(), time.process_time()
            run()
            seconds = time.perf_counter() - wall, time.process_time() - cpu
            best[name] = min(best[name], _Cost(*(1e6 * each / steps for each in seconds)))
    return best


def _ratio(name: str, ours: _Cost, theirs: _Cost, most: float) -> Figure:
    detail = (
        f"{ours.wall:.3g} µs against {theirs.wall:.3g}; "
        f"of the caller's CPU time, {ours.cpu:.3g} against {theirs.cpu:.3g}"
    )
    return Figure(name, ours.wall / theirs.wall, "×", detail, most)
