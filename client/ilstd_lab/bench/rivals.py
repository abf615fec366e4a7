"""Another way to judge a policy from the log of another."""

import contextlib
import importlib
import io
from collections.abc import Callable
from typing import Any

import numpy as np

from ilstd_core.data.features import Floats
from ilstd_lab.bench.tasks import Log

# d3rlpy has no default for this. Its estimate needs some thousands of updates to settle.
_UPDATES = 10_000


def fitted_q(log: Log, policy: Callable[[Floats], Floats], gamma: float) -> float:
    """d3rlpy's `DiscreteFQE` at its defaults, for the likeliest action of `policy`."""
    d3rlpy, torch = map(importlib.import_module, ("d3rlpy", "torch"))

    def act(observations: Any) -> Any:
        return policy(np.asarray(observations)).argmax(axis=1)

    timeouts, count = log.timeouts & ~log.terminals, policy(log.observations[:1]).size
    starts = log.observations[np.append(True, (log.terminals | timeouts)[:-1])]
    with contextlib.redirect_stdout(io.StringIO()):
        columns = log.observations, log.actions, log.rewards, log.terminals, timeouts
        data = d3rlpy.dataset.MDPDataset(*columns, action_size=count)
        # FQE asks a d3rlpy algorithm for its actions, so one is made and given ours.
        actor = d3rlpy.algos.DQNConfig().create()
        actor.build_with_dataset(data)
        actor.impl.inner_predict_best_action = lambda batch: torch.as_tensor(act(batch))
        critic = d3rlpy.ope.DiscreteFQE(actor, d3rlpy.ope.FQEConfig(gamma=gamma))
        quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
        critic.fit(data, n_steps=_UPDATES, **quiet)
    return float(critic.predict_value(starts, act(starts)).mean())
