"""Compiling every kernel, or loading it from the cache, ahead of its first real use."""

import functools

import numpy as np

from ilstd_core.data.conversion import make_batch
from ilstd_core.encoders.auto import Auto
from ilstd_core.encoders.tiles import Tiles
from ilstd_core.learning.learner import Learner
from ilstd_core.limits import Limits
from ilstd_core.settings import Settings
from ilstd_core.solving.gmres import gmres
from ilstd_core.solving.system import System
from ilstd_core.stored import snapshot


@functools.cache
def warm_up() -> None:
    """Run tiny sessions through everything that is compiled, once per process."""
    for encoder in (Tiles([0], [1]), Auto(size=16)):
        _run(Settings.of({"gamma": 0.5, "encoder": encoder}))
    gmres(lambda _, v: v.copy(), np.ones((1, 1)), np.zeros((1, 1)), 1, 0.5, 0)
    _run(
        Settings.of({"gamma": 0.5, "features": 1, "actions": 2}), action=0, policy=0, next_policy=0
    )


def _run(settings: Settings, **choices: int) -> None:
    learner, points = Learner(settings), np.linspace(0, 1, 65)[:, None]
    given = (points, 1.0, points, points[:, 0] > 0.9, False, 0, None, 1.0)
    batch = make_batch(settings, Limits(), *given, single=False, schema=None, **choices)
    learner.learn(batch, "warm")
    learner.adopt(learner.solution(1.0))
    system = System(learner.state)
    _ = system.extent, system.product(system.b), system.sparse()
    learner.value_function().values(batch.phi)
    learner.value_function().coverage(batch.phi)
    learner.intervals().estimates(batch.phi, 0.95)
    for over in ("starts", "visits"):
        learner.policy_value(0.95, over)
    if not settings.actions:
        learner.forecaster().forecasts(batch.phi, 0.95)
    snapshot.restore(snapshot.capture(learner), "a fresh snapshot").stats()
