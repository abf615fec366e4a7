"""`ilstd.evaluate` on logs of one policy, against long rollouts of another."""

import importlib.util
import itertools
import time
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

import ilstd
from ilstd_core.data.features import Floats
from ilstd_core.estimates import POOR_SUPPORT
from ilstd_lab.bench import episode_pools, rivals, tasks
from ilstd_lab.bench.figures import Figure, Scope
from ilstd_lab.bench.tasks import Log, Task

_STEPS, _TRUTH_STEPS, _SEEDS = 30_000, 200_000, 3
# A task, the share of random actions in its log and in the evaluated policy, and the target.
_CASES = (
    (tasks.CARTPOLE, 0.8, 0.6, 8),
    (tasks.CARTPOLE, 0.6, 0.8, 8),
    (tasks.ACROBOT, 0.6, 0.3, 8),
    (tasks.CAR, 0.4, 0.2, 8),
    (tasks.LANDER, 0.5, 0.2, 25),
)
_RANKED = (0.5, 0.6, 0.7, 0.8, 0.9)
_TORQUE_NOISE = 0.3


def measure(scope: Scope) -> Iterator[Figure]:
    """Errors are a share of the distance between the two policies' true values."""
    if not tasks.CARTPOLE.make():
        return
    covered: list[bool] = []
    for task, acted, wanted, target in _CASES[: 1 if scope.quick else None]:
        if task.make():
            logged, evaluated = (task._replace(epsilon=each) for each in (acted, wanted))
            yield from _discrete(scope, logged, evaluated, target, covered)
    detail = f"{sum(covered)} of {len(covered)}"
    yield Figure("True values covered", 100 * float(np.mean(covered)), "%", detail, at_least=85)
    yield _unsupported(scope)
    yield _ranking(scope)
    yield from _continuous(scope)
    if importlib.util.find_spec("d3rlpy") and not scope.quick:
        yield from _against_fitted_q(scope)


@cache
def _truth(scope: Scope, task: Task) -> float:
    pool = episode_pools.collect(task, scope.size(_TRUTH_STEPS))
    assert pool
    return pool.truth


def _log(scope: Scope, task: Task, seed: int) -> Log:
    log = task.play(scope.size(_STEPS), 10 * seed)
    assert log
    return log


def _policy(task: Task) -> Callable[[Floats], Floats]:
    env = task.make()
    rows = task.epsilon / env.action_space.n + (1 - task.epsilon) * np.eye(env.action_space.n)
    return lambda observations: rows[[task.act(env, each) for each in observations]]


def _evaluate(log: Log, task: Task, **columns: Any) -> ilstd.Estimate:
    return ilstd.evaluate(log._asdict() | columns, _policy(task), gamma=task.gamma, progress=False)


def _discrete(
    scope: Scope, logged: Task, evaluated: Task, target: float, covered: list[bool]
) -> Iterator[Figure]:
    acting, truth, found = _truth(scope, logged), _truth(scope, evaluated), []
    for seed in range(1 if scope.quick else _SEEDS):
        log = _log(scope, logged, seed)
        taken = _policy(logged)(log.observations)[np.arange(len(log.actions)), log.actions]
        found += [_evaluate(log, evaluated), _evaluate(log, evaluated, action_probabilities=taken)]
    covered += [each.low <= truth <= each.high for each in found]
    for name, part in (("without", found[::2]), ("with", found[1::2])):
        error = np.sqrt(np.mean([(each.value - truth) ** 2 for each in part]))
        reach = np.mean([(each.high - each.low) / 2 for each in part])
        yield Figure(
            f"{logged.name}, ε {logged.epsilon} → {evaluated.epsilon}, {name} ratios",
            100 * error / abs(truth - acting),
            "%",
            f"RMSE {error:.2g}, intervals ± {reach:.2g}; worth {acting:.3g} → {truth:.3g}",
            at_most=target,
        )


def _unsupported(scope: Scope) -> Figure:
    """A random policy never holds the pole for long, so its log cannot judge one that does."""
    logged, evaluated = (tasks.CARTPOLE._replace(epsilon=each) for each in (1.0, 0.1))
    seeds = range(1 if scope.quick else _SEEDS)
    found = [_evaluate(_log(scope, logged, seed), evaluated) for seed in seeds]
    warned = [POOR_SUPPORT in [warning.code for warning in each.warnings] for each in found]
    return Figure("Warned of poor support", 100 * float(np.mean(warned)), "%", at_least=100)


def _ranking(scope: Scope) -> Figure:
    log = _log(scope, tasks.CARTPOLE._replace(epsilon=0.7), 0)
    found = [_evaluate(log, tasks.CARTPOLE._replace(epsilon=each)) for each in _RANKED]
    # The first of each pair explores less, and is better.
    pairs = list(itertools.combinations(found, 2))
    detail = f"{sum(a.low > b.high for a, b in pairs)} of {len(pairs)} are told apart"
    wrong = sum(a.high < b.low for a, b in pairs)
    return Figure("Five policies from one log, wrong order", wrong, "pairs", detail, at_most=0)


def _continuous(scope: Scope) -> Iterator[Figure]:
    """The evaluated policy adds normal noise to its torque, so that importance sampling applies."""
    random = np.random.default_rng(0)

    def policy(observations: Floats) -> Floats:
        torque = tasks.swing_up(observations)
        return np.asarray(torque + random.normal(0, _TORQUE_NOISE, torque.shape), np.float32)

    evaluated = Task(tasks.PENDULUM.name, 0.97, 0.0, lambda _, x: policy(x))
    logged, truth = evaluated._replace(epsilon=0.4), _truth(scope, evaluated)
    errors = []
    for seed in range(1 if scope.quick else _SEEDS):
        log = _log(scope, logged, seed)
        ours = ilstd.evaluate(log._asdict(), policy, gamma=logged.gamma, progress=False)
        noise = (log.actions - tasks.swing_up(log.observations))[:, 0] / _TORQUE_NOISE
        density = np.exp(-(noise**2) / 2) / (_TORQUE_NOISE * np.sqrt(2 * np.pi))
        uniform = (np.abs(log.actions[:, 0]) <= 2) / 4
        ratios = density / (logged.epsilon * uniform + (1 - logged.epsilon) * density)
        sampled = rivals.weighted_importance_sampling(log, ratios, logged.gamma)
        errors.append([ours.value - truth, sampled - truth, _truth(scope, logged) - truth])
    ours, *others = np.sqrt(np.mean(np.square(errors), axis=0))
    for name, theirs in zip(("importance sampling", "the acting policy"), others, strict=True):
        detail = f"RMSE {ours:.3g} against {theirs:.3g}; worth {truth:.3g}"
        yield Figure(f"Pendulum's torques, against {name}", ours / theirs, "×", detail, at_most=1)


def _against_fitted_q(scope: Scope) -> Iterator[Figure]:
    """The evaluated policy is greedy, as d3rlpy's must be."""
    logged, evaluated = (tasks.ACROBOT._replace(epsilon=each) for each in (0.5, 0.0))
    log, truth, policy = _log(scope, logged, 0), _truth(scope, evaluated), _policy(evaluated)
    began = time.process_time()
    ours, seconds = _evaluate(log, evaluated).value, time.process_time() - began
    theirs = rivals.fitted_q(log, policy, logged.gamma)
    their_seconds = time.process_time() - began - seconds
    detail = f"{ours:.3g} against {theirs:.3g}; worth {truth:.3g}"
    error = abs((ours - truth) / (theirs - truth))
    yield Figure("Error against d3rlpy's FQE", error, "×", detail, at_most=1)
    detail = f"{seconds:.3g} s against {their_seconds:.3g}"
    yield Figure("CPU time against d3rlpy's FQE", seconds / their_seconds, "×", detail, at_most=0.1)
