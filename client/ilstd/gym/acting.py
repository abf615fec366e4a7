"""Actions, for a session that evaluates a policy other than the one that acts."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from ilstd import policies
from ilstd.gym.observations import stacked
from ilstd_core.data.actions import Continuous
from ilstd_core.data.arrays import numeric_array
from ilstd_core.errors import InvalidInput
from ilstd_core.settings import Settings


def actions_of(space: spaces.Space[Any]) -> int | Continuous:
    """The setting `actions` for an action space."""
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    if isinstance(space, spaces.Box):
        return Continuous(math.prod(space.shape))
    raise InvalidInput(f"actions must be Discrete or Box, not {type(space).__name__}")


def first_action(space: spaces.Space[Any]) -> int:
    """What a space calls the action that a session calls 0."""
    return int(space.start) if isinstance(space, spaces.Discrete) else 0


class EvaluatedPolicy:
    """Gives its own choices and the actions taken in a session's terms, a row for each lane."""

    def __init__(
        self,
        policy: policies.Policy,
        space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        settings: Settings,
    ) -> None:
        policies.check_callable(policy)
        self._actions, has = actions_of(action_space), settings.actions
        if has != self._actions:
            raise InvalidInput(f"{action_space} needs actions={self._actions}, not {has}")
        self._policy, self._space, self._first = policy, space, first_action(action_space)

    def choices(self, observations: list[Any]) -> Any:
        """Ask the policy, once for all the observations. Its answers are not judged."""
        answer = policies.ask(self._policy, stacked(self._space, observations))
        rows = policies.one_row_each(answer, len(observations), self._actions)
        return rows - self._first if rows.shape[1] == 1 else rows

    def taken(self, actions: Any, count: int) -> Any:
        """A copy of the actions of a step, which the environment may change in place."""
        return np.reshape(numeric_array("action", actions), (count, -1)) - self._first
