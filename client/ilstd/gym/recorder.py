"""From the results of `reset` and `step` to transitions."""

import os
import sys
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from ilstd.gym.observations import check_space, general_form
from ilstd.gym.outlet import Target, open_outlet
from ilstd.interface import AddingMixin
from ilstd.session import Session
from ilstd_core.errors import Error, InvalidInput, WriterLost

_PLAIN = frozenset({float, int, np.float64, np.float32})


class Lane:
    """Follows one environment, and holds each step back until its flags are final.

    A step that is refused raises, and leaves a gap: the episode is truncated before it, and goes
    on from the next good observation.
    """

    def __init__(self, space: spaces.Space[Any], feed: AddingMixin, number: int) -> None:
        self._feed, self._number = feed, number
        self._add: Callable[..., None] = feed.add
        settings = feed.settings
        self._general = partial(general_form, space, settings)
        self._one_hot = isinstance(space, spaces.Discrete) and not settings.encoder
        self._needs_last = bool(settings.width)
        self._peak = feed._limits.magnitude if settings.signals == 1 else -1.0
        self._state: Any = None  # None outside an episode, and after a refused observation.
        self.held: tuple[Any, Any, Any] | None = None
        self.closed = False

    def reset(self, observation: Any) -> None:
        """Begin an episode, truncating the one that is running."""
        self.truncate()
        self._state = self._kept(observation)

    def step(self, observation: Any, reward: Any, terminated: Any, truncated: Any) -> None:
        """Record a step. After an episode's end, a step only resets, and is no transition."""
        if self.closed:
            raise WriterLost("this environment is closed: attach a new one")
        state, ended, following = self._state, terminated or truncated, None
        try:
            if self._needs_last or not terminated:
                following = self._kept(observation)
            if state is not None and not (
                type(reward) in _PLAIN and -self._peak <= reward <= self._peak
            ):
                reward = self._feed._checked_reward(reward)
        except InvalidInput:
            self.truncate()
            self._state = None if ended else following
            raise
        previous, self._state = self.held, None if ended else following
        self.held = None if state is None or ended else (state, reward, following)
        try:
            if previous:
                self._add(previous[0], previous[1], previous[2], lane=self._number)
        finally:
            if ended and state is not None:
                ending = {"terminated": bool(terminated), "truncated": bool(truncated)}
                self._add(state, reward, following, lane=self._number, **ending)

    def truncate(self) -> None:
        """Cut the running episode short."""
        previous, self.held, self._state = self.held, None, None
        if previous:
            self._add(*previous, truncated=True, lane=self._number)

    def _kept(self, observation: Any) -> Any:
        """A checked copy, as environments reuse their buffers. It serves two transitions."""
        state = None if self._one_hot else self._feed._quick_state(observation)
        return state or self._feed._checked_state(self._general(observation))


class Recorder:
    """The lanes of `count` environments, and the way to their target."""

    _lane_type = Lane

    def __init__(self, space: spaces.Space[Any], count: int, target: Target, owner: object) -> None:
        check_space(space, target.settings, target._schema_for())
        self._outlet = open_outlet(target, count)
        feed = self._outlet.feed
        self.lanes = [self._lane_type(space, feed, number) for number in self._outlet.lanes]
        self._closed = False
        if isinstance(target, Session):  # An evaluator ends with its process anyway.
            weakref.finalize(owner, self._let_go, os.getpid())

    def seen(self, observations: list[Any], taken: Any = None) -> list[Any]:
        """What the lanes take for observations, which the actions `taken` may have led to."""
        return observations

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
        self._outlet.flush()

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
            self._outlet.close()

    def _let_go(self, process: int) -> None:
        """Hand the last steps to the writer of a wrapper that was never closed."""
        held = sum(lane.held is not None for lane in self.lanes)
        if held and process == os.getpid():
            try:
                self.each(Lane.truncate)
            except Error as error:
                lost = f"the last {held} steps of an attached environment were not delivered"
                print(f"ilstd: {lost}: {error}", file=sys.stderr)
