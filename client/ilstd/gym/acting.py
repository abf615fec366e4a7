"""Recording actions, for a session that evaluates a policy other than the one that acts."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ilstd import policies
from ilstd.gym.observations import stacked
from ilstd.gym.outlet import Target
from ilstd.gym.recorder import Lane, Recorder
from ilstd.interface import AddingMixin
from ilstd.policies import Policy
from ilstd_core.data import actions
from ilstd_core.data.arrays import numeric_array
from ilstd_core.data.features import Floats
from ilstd_core.errors import InvalidInput


def actions_of(space: spaces.Space[Any]) -> int | actions.Continuous:
    """The setting `actions` for an action space."""
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    if isinstance(space, spaces.Box):
        return actions.Continuous(math.prod(space.shape))
    raise InvalidInput(f"actions must be Discrete or Box, not {type(space).__name__}")


def first_action(space: spaces.Space[Any]) -> int:
    """What a space calls the action that a session calls 0."""
    return int(space.start) if isinstance(space, spaces.Discrete) else 0


class _Seen(NamedTuple):
    """An observation, and the policy's unchecked answer for it."""

    observation: Any
    answer: Any


@dataclass
class _Visit:
    """A checked state, what the evaluated policy does there, and then what was done."""

    state: Any
    policy: Floats
    action: Floats | None = None


class _ActingLane(Lane):
    """Its observations are `_Seen`, and its states `_Visit`."""

    def __init__(self, space: spaces.Space[Any], feed: AddingMixin, number: int) -> None:
        super().__init__(space, feed, number)
        self._add, self._actions = self._add_visits, feed.settings.actions
        self.action: Any = None
        """That of the coming step, unchecked."""

    def step(self, observation: Any, reward: Any, terminated: Any, truncated: Any) -> None:
        """Record a step. A bad action leaves a gap, like any other bad value."""
        try:
            if self._state is not None:
                self._state.action = action = actions.as_actions(
                    "action", self.action, 1, self._actions
                )
                actions.check_actions("action", action, self._actions, self._feed._limits)
        except InvalidInput:
            self.truncate()
            raise
        finally:
            super().step(observation, reward, terminated, truncated)

    def _kept(self, observation: _Seen) -> _Visit:
        policy = actions.as_policy("policy", observation.answer[None], 1, self._actions)
        actions.check_policy("policy", policy, self._actions, self._feed._limits)
        return _Visit(super()._kept(observation.observation), policy)

    def _add_visits(self, now: Any, reward: Any, then: Any, **more: Any) -> None:
        more |= {"action": now.action, "policy": now.policy, "next_policy": then and then.policy}
        self._feed.add(now.state, reward, then and then.state, **more)


class ActingRecorder(Recorder):
    """Asks the evaluated policy about each batch of observations, once for all the lanes."""

    lanes: list[Any]
    _lane_type = _ActingLane

    def __init__(
        self,
        space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        count: int,
        target: Target,
        owner: object,
        policy: Policy,
    ) -> None:
        policies.check_callable(policy)
        self._actions = actions_of(action_space)
        if (has := target.settings.actions) != self._actions:
            raise InvalidInput(f"{action_space} needs actions={self._actions}, not {has}")
        self._space, self._policy, self._first = space, policy, first_action(action_space)
        super().__init__(space, count, target, owner)

    def seen(self, observations: list[Any], taken: Any = None) -> list[Any]:
        """See `Recorder`. If the policy fails, every lane has a gap."""
        count = len(observations)
        try:
            answer = policies.ask(self._policy, stacked(self._space, observations))
            rows = policies.one_row_each(answer, count, self._actions)
        except BaseException:
            self.each(Lane.truncate)
            raise
        if taken is not None:
            for lane, action in zip(
                self.lanes, np.reshape(taken, (len(self.lanes), -1)), strict=True
            ):
                lane.action = action - self._first
        return list(map(_Seen, observations, rows - self._first if rows.shape[1] == 1 else rows))


def copied(action: Any) -> Any:
    """The actions of a step, which the environment may change in place."""
    return np.array(numeric_array("action", action))
