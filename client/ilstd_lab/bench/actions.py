"""`ilstd.rank` on logs of one policy, against long rollouts of the candidates."""

import importlib.util
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

import ilstd
from ilstd_core.data.features import Floats
from ilstd_core.inference.support import untrusted
from ilstd_lab.bench import episode_pools, rivals, tasks
from ilstd_lab.bench.figures import Figure, Scope
from ilstd_lab.bench.tasks import Log, Task

_STEPS, _TRUTH_STEPS, _SEEDS = 30_000, 60_000, 2
# A task, the share of random actions in its log, and that of each candidate.
_STUDIES = (
    (tasks.CARTPOLE, 0.7, (0.3, 0.5, 0.85)),
    (tasks.ACROBOT, 0.5, (0.0, 0.25, 0.75)),
    (tasks.CAR, 0.3, (0.0, 0.5)),
    (tasks.LANDER, 0.5, (0.2, 0.65)),
)


def measure(scope: Scope) -> Iterator[Figure]:
    """Errors are a share of the spread of a study's true values."""
    if not tasks.CARTPOLE.make():
        return
    errors, outcomes = defaultdict(list), []
    for task, acted, wanted in _STUDIES[: 1 if scope.quick else None]:
        for seed in range((1 if scope.quick else _SEEDS) if task.make() else 0):
            truths = {e: _truth(scope, task._replace(epsilon=e)) for e in (acted, *wanted)}
            candidates = {str(e): _policy(task._replace(epsilon=e)) for e in wanted}
            log = _log(scope, task._replace(epsilon=acted), seed)._asdict()
            for name, found in ilstd.rank(
                log, candidates, gamma=task.gamma, progress=False
            ).items():
                truth, gain, spread = truths[float(name)], found.gain, np.ptp([*truths.values()])
                own = {f"{kind} alone": each for kind, each in found.estimators.items()}
                for kind, each in {"pooled": found.value, task.name: found.value, **own}.items():
                    errors[kind].append(abs(each.value - truth) / spread)
                decided = gain.low * gain.high > 0 and not untrusted(gain)
                wrong = decided and (gain.low > 0) != (truth > truths[acted])
                outcomes.append((decided, wrong, found.value.low <= truth <= found.value.high))
    for kind, shares in sorted(errors.items()):
        most = 10 if kind == "pooled" else None
        yield Figure(f"Mean error, {kind}", 100 * float(np.mean(shares)), "%", at_most=most)
    rates, detail = 100 * np.mean(outcomes, axis=0), f"of {len(outcomes)}"
    yield Figure("Gains decided, and well supported", rates[0], "%", detail, at_least=65)
    yield Figure("Gains decided wrongly", rates[1], "%", detail, at_most=5)
    yield Figure("True values covered", rates[2], "%", detail, at_least=90)
    yield from _costs(scope)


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


def _costs(scope: Scope) -> Iterator[Figure]:
    """The one policy is greedy, as d3rlpy's must be."""
    log, task = (
        _log(scope, tasks.ACROBOT._replace(epsilon=0.5), 0),
        tasks.ACROBOT._replace(epsilon=0.0),
    )
    data, policy = log._asdict(), _policy(task)
    ten = {str(e): _policy(task._replace(epsilon=e / 10)) for e in range(10)}
    common: dict[str, Any] = {"gamma": task.gamma, "progress": False}
    ours, one = _timed(lambda: ilstd.evaluate(data, policy, **common).value)
    many = _timed(lambda: ilstd.rank(data, ten, **common))[1]
    detail = f"{many:.3g} s against {one:.3g}"
    yield Figure("CPU time of ten candidates against one", many / one, "×", detail, at_most=6)
    if importlib.util.find_spec("d3rlpy") and not scope.quick:
        theirs, seconds = _timed(lambda: rivals.fitted_q(log, policy, task.gamma))
        truth = _truth(scope, task)
        detail, error = f"{ours:.3g} against {theirs:.3g}", abs((ours - truth) / (theirs - truth))
        yield Figure("Error against d3rlpy's FQE", error, "×", f"{detail}; worth {truth:.3g}", 1)
        yield Figure("CPU time against d3rlpy's FQE", one / seconds, "×", f"{seconds:.3g} s", 1)


def _timed(run: Callable[[], Any]) -> tuple[Any, float]:
    began = time.process_time()
    return run(), time.process_time() - began
