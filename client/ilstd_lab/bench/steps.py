"""One step at a time, as agents call it. Learning may overlap the caller, so the wall clock counts.

Each run ends only once everything that it added is learnt.
"""

import copy
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ilstd
from ilstd_lab.bench import baselines, tasks, workloads
from ilstd_lab.bench.measuring import Figure, Figures, Scope, ratio, wall_seconds
from ilstd_lab.bench.workloads import Workload

_TILES = ilstd.Tiles([-2.4, -3, -0.21, -3.5], [2.4, 3, 0.21, 3.5])
_ratio = partial(ratio, unit="µs")


def measure(scope: Scope) -> Figures:
    """Attached environments, loops of `add`, and `step` and `value`."""
    cars = workloads.cars(scope.size(2000))
    # The vectors are made beforehand, as SwiftTD's lists are.
    rows = [(ilstd.sparse(a), reward, ilstd.sparse(b), end) for a, reward, b, end in cars.lists()]

    def add(target: Any) -> None:
        for phi, reward, next_phi, ended in rows:
            target.add(phi, reward, next_phi, terminated=ended)

    def embedded() -> None:
        add(evaluator := ilstd.Evaluator(**cars.settings))
        evaluator.value(rows[0][0])

    def streamed() -> None:
        with cars.session(client).writer() as writer:
            add(writer)

    with scope.serving() as (_, client):
        if tasks.installed(tasks.CARTPOLE):
            yield from _attached(scope, lambda **s: client.create_session(uuid.uuid4().hex, **s))
        costs = _microseconds(len(rows), embedded, streamed)
        yield _ratio("Evaluator.add against writer.add", *costs, 1)
    for lam in (0.0, 0.9):
        yield from _stepping(scope, cars.using(lam=lam), rows)
    yield _auto_step(scope)


def _attached(scope: Scope, served: Callable[..., ilstd.Session]) -> Figures:
    actions = np.random.default_rng(0).integers(0, 2, scope.size(100_000)).tolist()

    def act(make: Callable[..., Any] | None = None, **settings: Any) -> None:
        env, target = tasks.CARTPOLE.make(), make and make(gamma=0.99, **settings)
        with ilstd.gym.attach(env, target) if target else env as env:
            first, _ = env.reset(seed=0)
            for action in actions:
                _, _, terminated, truncated, _ = env.step(action)
                if terminated or truncated:
                    env.reset()
        if target:
            target.value(first)

    runs = {
        "an Evaluator with tiles": partial(act, ilstd.Evaluator, encoder=_TILES),
        "an Evaluator with Auto": partial(act, ilstd.Evaluator),
        "a session with tiles": partial(act, served, encoder=_TILES),
        "a session with Auto": partial(act, served),
    }
    bare, *costs = _microseconds(len(actions), act, *runs.values())
    for name, cost, most in zip(runs, costs, (2, 4, 4, 4), strict=True):
        yield _ratio(f"CartPole attached to {name}, against bare", cost, bare, most)


def _stepping(scope: Scope, cars: Workload, rows: list[Any]) -> Figures:
    taught, lam = cars.learn(), cars.settings["lam"]

    def step() -> None:
        evaluator = ilstd.Evaluator(**cars.settings)
        for phi, reward, next_phi, ended in rows:
            evaluator.step(phi, reward, next_phi, terminated=ended)

    def value() -> None:
        for phi, _, _, _ in rows:
            taught.value(phi)

    swift = [baselines.swift_td(cars, lam)] if scope.compares_with("swifttd") else []
    stepping, valuing, *theirs = _microseconds(len(rows), step, value, *swift)
    for method, cost in (("step", stepping), ("value", valuing)):
        yield Figure(name := f"Evaluator.{method}, λ = {lam:g}", cost, "µs")
        if theirs:
            yield _ratio(f"{name}, against SwiftTD's step", cost, *theirs, 3)


def _auto_step(scope: Scope) -> Figure:
    """Both go on from one session that has fitted its features."""
    rows, first = scope.size(5000), scope.size(20_000)
    x, reward, _ = workloads.wander(first + rows, 4, 0.9, 0.9, 0)
    early = workloads.path(x[: first + 1], reward[:first], gamma=0.9)
    fitted, later = early.learn(encoder=ilstd.Auto(history=True)), slice(first, first + rows)
    copies, columns = [copy.copy(fitted) for _ in range(6)], (x[later], reward[later], x[1:][later])

    def step() -> None:
        evaluator = copies.pop()
        for row in zip(*columns, strict=True):
            evaluator.step(*row)

    costs = _microseconds(rows, step, lambda: copies.pop().replay(*columns))
    return _ratio("Evaluator.step with Auto, against a row of a batch", *costs, 4)


def _microseconds(steps: int, *runs: Callable[[], object]) -> list[float]:
    return [1e6 * seconds / steps for seconds in wall_seconds(*runs)]
