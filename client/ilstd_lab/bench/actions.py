"""`ilstd.rank` on logs of one policy, against long rollouts of the candidates."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

import ilstd
from ilstd_core.data.features import Floats
from ilstd_core.inference.support import untrusted
from ilstd_lab.bench import baselines, tasks
from ilstd_lab.bench.measuring import Figure, Figures, Scope, ratio, timed
from ilstd_lab.bench.tasks import Task

_STEPS, _TRUTH_STEPS = 30_000, 60_000
# A task, the share of random actions in its log, and that of each candidate.
_STUDIES = (
    (tasks.CARTPOLE, 0.7, (0.3, 0.5, 0.85)),
    (tasks.ACROBOT, 0.5, (0.0, 0.25, 0.75)),
    (tasks.CAR, 0.3, (0.0, 0.5)),
    (tasks.LANDER, 0.5, (0.2, 0.65)),
)


def measure(scope: Scope) -> Figures:
    """Errors are a share of the spread of a study's true values."""
    if not tasks.installed(tasks.CARTPOLE):
        return
    errors, outcomes = defaultdict(list), []
    for task, acted, wanted in (s for s in scope.some(*_STUDIES) if tasks.installed(s[0])):
        truths = {e: _truth(scope, task, e) for e in (acted, *wanted)}
        candidates, spread = {str(e): _policy(task, e) for e in wanted}, np.ptp([*truths.values()])
        for seed in scope.some(0, 10):
            log = task._replace(epsilon=acted).play(scope.size(_STEPS), seed)._asdict()
            ranking = ilstd.rank(log, candidates, gamma=task.gamma, progress=False)
            for name, found in ranking.items():
                truth, gain = truths[float(name)], found.gain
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
    yield from _costs(scope, tasks.ACROBOT)


def _truth(scope: Scope, task: Task, epsilon: float) -> float:
    return tasks.Pool(task._replace(epsilon=epsilon), scope.size(_TRUTH_STEPS)).truth


def _policy(task: Task, epsilon: float) -> Callable[[Floats], Floats]:
    env = task.make()
    rows = epsilon / env.action_space.n + (1 - epsilon) * np.eye(env.action_space.n)
    return lambda observations: rows[[task.act(env, each) for each in observations]]


def _costs(scope: Scope, task: Task) -> Figures:
    """The one policy is greedy, as d3rlpy's must be."""
    log, policy = task._replace(epsilon=0.5).play(scope.size(_STEPS), 0), _policy(task, 0.0)
    ten, clock = {str(e): _policy(task, e / 10) for e in range(10)}, time.process_time
    common: dict[str, Any] = {"gamma": task.gamma, "progress": False}
    ours, one = timed(lambda: ilstd.evaluate(log._asdict(), policy, **common).value, clock)
    _, many = timed(lambda: ilstd.rank(log._asdict(), ten, **common), clock)
    yield ratio("CPU time of ten candidates against one", many, one, 6, unit="s")
    if scope.compares_with("d3rlpy"):
        theirs, seconds = timed(lambda: baselines.fitted_q(log, policy, task.gamma), clock)
        truth = _truth(scope, task, 0.0)
        yield ratio("Error against d3rlpy's FQE", abs(ours - truth), abs(theirs - truth), 1)
        yield ratio("CPU time against d3rlpy's FQE", one, seconds, 1, unit="s")
