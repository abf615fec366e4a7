"""Evaluate a policy from the steps of a Gymnasium environment."""

from typing import Any, overload

from ilstd.extras import require

require("gymnasium")

from gymnasium import Env  # noqa: E402
from gymnasium.vector import VectorEnv  # noqa: E402

from ilstd.gym.recorder import Target  # noqa: E402
from ilstd.gym.wrappers import Attached, AttachedVector  # noqa: E402
from ilstd.interface import QueryMixin  # noqa: E402
from ilstd.policies import Policy  # noqa: E402
from ilstd_core.errors import InvalidInput  # noqa: E402

__all__ = ["attach"]


@overload
def attach(
    env: VectorEnv[Any, Any, Any], target: Target, *, policy: Policy | None = None
) -> AttachedVector: ...
@overload
def attach(env: Env[Any, Any], target: Target, *, policy: Policy | None = None) -> Attached: ...
def attach(
    env: object, target: Target, *, policy: Policy | None = None
) -> Attached | AttachedVector:
    """Wrap `env` so that `target`, a `Session` or an `Evaluator`, learns from every step.

    Each environment has its own lane. A step is passed on one call late, when it is known whether
    a `reset` or `close` cut its episode short. This process's queries reflect all earlier steps, as
    do those of others after the wrapper's `flush`. After `close`, they reflect every step.

    Observations may be Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of those, and
    `target.value` takes them as the environment gives them. `Auto` takes the discrete parts as
    labels. With `features=n`, a Discrete observation turns on feature `observation - start`.

    With `policy`, a `target` that has `actions` evaluates that policy while another one acts. It
    maps a batch of observations to a row of probabilities, or one action, for each.

    A step with a bad value raises `InvalidInput`, once every other lane's step is recorded.
    """
    if not isinstance(target, QueryMixin):
        raise InvalidInput(f"attach to a Session or an Evaluator, not {type(target).__name__}")
    if isinstance(env, VectorEnv):
        return AttachedVector(env, target, policy)
    if isinstance(env, Env):
        return Attached(env, target, policy)
    raise InvalidInput(f"env must be a Gymnasium Env or VectorEnv, not {type(env).__name__}")
