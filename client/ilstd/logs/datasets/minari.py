"""A Minari dataset."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from ilstd.gym.acting import actions_of, first_action
from ilstd.gym.observations import general_form, split
from ilstd.logs.datasets.base import Dataset, Piece
from ilstd_core.data.actions import Actions
from ilstd_core.data.features import Features
from ilstd_core.settings import Settings


class Minari(Dataset):
    """Its episodes are known, and its spaces say what the observations and actions are."""

    def __init__(self, dataset: Any, acts: bool) -> None:
        self._dataset, self.steps, self.episodes = dataset, 0, 0
        self._actions: Actions = actions_of(dataset.action_space) if acts else None
        self.first_action = first_action(dataset.action_space)
        late = 0
        for episode, steps in self._episodes():
            self.steps, self.episodes = self.steps + steps, self.episodes + 1
            self.endless = self.episodes == 1 and not any(episode.terminations)
            late += len(episode) - steps
        if late:
            self.notes = (f"left out {late:,} steps that went on after their episodes terminated.",)

    def pieces(self) -> Iterator[Piece]:
        """See `Dataset`."""
        for episode, steps in self._episodes():
            now, where = np.arange(steps), partial("episode {}, row {}".format, episode.id)
            terminated = np.array(episode.terminations, np.bool_)[now]
            columns = {"reward": episode.rewards[now], "terminated": terminated}
            columns["truncated"] = (now == now[-1]) & ~terminated & (not self.endless)
            if self._actions:
                taken = np.reshape(episode.actions, (len(episode), -1))
                columns["action"] = taken[now] - self.first_action
            yield Piece(episode.observations, len(episode) + 1, now, now + 1, columns, where)

    def actions(self, answer: NDArray[Any]) -> Actions:
        """See `Dataset`."""
        return self._actions

    def states(self, observations: Any, rows: NDArray[Any], settings: Settings) -> Features:
        """See `Dataset`."""
        space = self._dataset.observation_space
        if isinstance(space, spaces.Box):
            return observations[rows] if space.shape else observations[rows, None]
        each = split(space, observations)
        return [general_form(space, settings, each[row]) for row in rows]

    def _episodes(self) -> Iterator[tuple[Any, int]]:
        """Each episode, and how many steps it has up to its first termination."""
        for episode in filter(len, self._dataset.iterate_episodes()):
            yield episode, int(np.argmax([*episode.terminations[:-1], True])) + 1
