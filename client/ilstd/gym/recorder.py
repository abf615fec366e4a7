"""From the results of `reset` and `step` to transitions."""

import itertools
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from ilstd.gym.acting import EvaluatedPolicy
from ilstd.gym.observations import check_space, general_form
from ilstd.interface import AddingMixin
from ilstd.policies import Policy
from ilstd.session import Session
from ilstd_core.data import actions
from ilstd_core.data.batch import COLUMNS
from ilstd_core.data.features import as_vector
from ilstd_core.data.states import as_states
from ilstd_core.errors import Error, InvalidInput, WriterLost

if TYPE_CHECKING:  # An agent that only streams never loads numba.
    from ilstd.evaluator import Evaluator

Target: TypeAlias = "Session | Evaluator"

_PLAIN = frozenset({float, int, np.float64, np.float32})
# An Evaluator has one set of lanes. Wrappers take theirs from here up, clear of the caller's own.
_FIRST_LANE = 2**30
# Each Evaluator's returned lanes, which are lent again so that memory stays level, and new ones.
_pools = weakref.WeakKeyDictionary[AddingMixin, tuple[list[int], Iterator[int]]]()
_lending = threading.Lock()


class Lane:
    """Follows one environment, and holds each step back until its flags are final.

    A step that is refused raises, and leaves a gap: the episode is truncated before it, and goes
    on from the next good observation. A `choice` is what the evaluated policy, if there is one,
    does at an observation.
    """

    def __init__(self, space: spaces.Space[Any], feed: AddingMixin, number: int) -> None:
        self._space, self._feed, self.number = space, feed, number
        self._settings, self._limits = settings, limits = feed.settings, feed._limits
        self._one_hot = isinstance(space, spaces.Discrete) and not settings.encoder
        self._needs_last = bool(settings.width)
        self._peak = limits.magnitude if settings.signals == 1 else -1.0
        self._now: Any = (
            None  # A state and its choice. None outside an episode, or after a refusal.
        )
        self.held: tuple[Any, ...] | None = None
        self.closed = False

    def reset(self, observation: Any, choice: Any) -> None:
        """Begin an episode, truncating the one that is running."""
        self.truncate()
        self._now = self._kept(observation, choice)

    def step(
        self, observation: Any, choice: Any, action: Any, reward: Any, terminal: Any, cut: Any
    ) -> None:
        """Record a step. After an episode's end, a step only resets, and is no transition."""
        if self.closed:
            raise WriterLost("this environment is closed: attach a new one")
        now, ended, then, step = self._now, terminal or cut, None, None
        try:
            if self._needs_last or not terminal:
                then = self._kept(observation, choice)
            if now:
                if not (type(reward) in _PLAIN and -self._peak <= reward <= self._peak):
                    reward = self._checked_reward(reward)
                keywords: dict[str, Any] = {"lane": self.number}
                if action is not None:
                    keywords |= self._acting(action, now[1], then and then[1])
                step = now[0], reward, then and then[0], keywords
        except InvalidInput:
            self.truncate()
            self._now = None if ended else then
            raise
        previous = self.held
        self.held, self._now = (None, None) if ended else (step, then)
        try:
            if previous:
                self._feed.add(previous[0], previous[1], previous[2], **previous[3])
        finally:
            if ended and step:
                self._feed.add(*step[:3], terminated=bool(terminal), truncated=bool(cut), **step[3])

    def truncate(self) -> None:
        """Cut the running episode short."""
        previous, self.held, self._now = self.held, None, None
        if previous:
            self._feed.add(*previous[:3], truncated=True, **previous[3])

    def _kept(self, observation: Any, choice: Any) -> tuple[Any, Any]:
        """Checked copies, as environments reuse their buffers. They serve two transitions."""
        if choice is not None:
            choice = actions.as_policy("policy", choice[None], 1, self._settings.actions)
            actions.check_policy("policy", choice, self._settings.actions, self._limits)
        state = None if self._one_hot else self._feed._quick_state(observation)
        return state or self._checked_state(observation), choice

    def _checked_state(self, observation: Any) -> Any:
        width, schema = self._settings.width, self._feed._schema
        given = general_form(self._space, self._settings, observation)
        state, names = as_states("the observation", given, width, schema, single=True)
        state.check("the observation", width, self._limits)
        if not width:
            return state
        vector = as_vector("the observation", state, width)
        if names and not schema.names:  # The session has yet to learn them.
            return dict(zip(names, np.bincount(vector.indices, vector.values, width), strict=True))
        return vector

    def _checked_reward(self, given: object) -> Any:
        reward = COLUMNS["rewards"].convert(given, 1, self._settings)
        COLUMNS["rewards"].check(reward, self._limits)
        return reward if reward.size > 1 else reward[0, 0]

    def _acting(self, action: Any, choice: Any, next_choice: Any) -> dict[str, Any]:
        action = actions.as_actions("action", action, 1, self._settings.actions)
        actions.check_actions("action", action, self._settings.actions, self._limits)
        return {"action": action, "policy": choice, "next_policy": next_choice}


class Recorder:
    """A wrapper's lanes, one for each environment, and the way to their target."""

    def __init__(self, wrapper: Any, target: Target, policy: Policy | None) -> None:
        if isinstance(wrapper, VectorEnv):
            space, action_space = wrapper.single_observation_space, wrapper.single_action_space
            count = wrapper.num_envs
        else:
            space, action_space, count = wrapper.observation_space, wrapper.action_space, 1
        self._policy, settings = None, target.settings
        if policy is not None:
            self._policy = EvaluatedPolicy(policy, space, action_space, settings)
        elif settings.actions:
            raise InvalidInput("the target has actions, so give attach the policy to evaluate")
        check_space(space, settings, target._current_schema())
        self._writer, self._free, self._closed = None, list[int](), False
        if isinstance(target, Session):
            self._writer = target._attached_writer()
            self.lanes = [Lane(space, self._writer, number) for number in range(count)]
            weakref.finalize(wrapper, self._let_go, os.getpid())
            return
        with _lending:
            if target not in _pools:
                # One that was saved in mid-episode still has traces on the lanes that it had lent.
                _pools[target] = [], itertools.count(_FIRST_LANE + target.stats().lanes)
            self._free, new = _pools[target]
            numbers = [self._free.pop() if self._free else next(new) for _ in range(count)]
        self.lanes = [Lane(space, target, number) for number in sorted(numbers)]

    def choices(self, observations: list[Any]) -> Any:
        """The evaluated policy's, or Nones. If the policy fails, every lane has a gap."""
        if not (self._policy and observations):
            return [None] * len(observations)
        try:
            return self._policy.choices(observations)
        except BaseException:
            self.each(Lane.truncate)
            raise

    def taken(self, given: Any) -> Any:
        """The action of each lane, or Nones if the session needs none."""
        count = len(self.lanes)
        return self._policy.taken(given, count) if self._policy else [None] * count

    def each(self, act: Any, *columns: Any) -> None:
        """Call `act` on every lane, then raise the first refusal, if there was one."""
        refusals = []
        for at, arguments in enumerate(zip(self.lanes, *columns, strict=True)):
            try:
                act(*arguments)
            except InvalidInput as error:
                refusals.append((at, error))
        if refusals:
            (at, first), others = refusals[0], [at for at, _ in refusals[1:]]
            also = f" (the steps of lanes {str(others)[1:-1]} were refused too)" if others else ""
            raise type(first)(f"lane {at}: {str(first).removeprefix('row 0: ')}{also}")

    def flush(self) -> None:
        """Wait until all steps but those held back are learnt."""
        if self._writer:
            self._writer.flush()

    def close(self) -> None:
        """Cut the running episodes short, and wait until everything is learnt."""
        if self._closed:
            return
        self._closed = True
        for lane in self.lanes:
            lane.closed = True
        try:
            self.each(Lane.truncate)
        finally:
            self._free += [lane.number for lane in self.lanes]
            if self._writer:
                self._writer.close()

    def _let_go(self, process: int) -> None:
        """Hand the last steps to the writer of a wrapper that was never closed."""
        held = sum(lane.held is not None for lane in self.lanes)
        if held and process == os.getpid():
            try:
                self.each(Lane.truncate)
            except Error as error:
                lost = f"the last {held} steps of an attached environment were not delivered"
                print(f"ilstd: {lost}: {error}", file=sys.stderr)
