"""A Minari dataset, an episode at a time. Whoever has one has Gymnasium too."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from ilstd.gym.acting import actions_of, first_action
from ilstd.gym.observations import general_form, split
from ilstd.offline.source import Piece, Source
from ilstd_core.data.actions import Actions
from ilstd_core.data.features import Features
from ilstd_core.settings import Settings


class Episodes(Source):
    """The spaces say which observations are labels, and what the actions are."""

    def __init__(self, dataset: Any, *, acts: bool) -> None:
        """The actions are read only if `acts`."""
        self._dataset, self._acts, self.steps = dataset, acts, int(dataset.total_steps)
        self._actions = actions_of(dataset.action_space) if acts else None
        self.first_action = first_action(dataset.action_space)

    def pieces(self) -> Iterator[Piece]:
        """See `Source`."""
        for episode in filter(len, self._dataset.iterate_episodes()):
            now, where = np.arange(len(episode)), partial("episode {}, row {}".format, episode.id)
            columns = {"reward": episode.rewards, "terminated": episode.terminations}
            columns["truncated"] = (now == now[-1]) & ~np.array(episode.terminations, np.bool_)
            if self._acts:
                columns["action"] = np.reshape(episode.actions, (now.size, -1)) - self.first_action
            yield Piece(episode.observations, now.size + 1, now, now + 1, columns, where)

    def actions(self, answer: NDArray[Any]) -> Actions:
        """See `Source`."""
        return self._actions

    def states(self, observations: Any, rows: NDArray[Any], settings: Settings) -> Features:
        """See `Source`."""
        space = self._dataset.observation_space
        if isinstance(space, spaces.Box):
            return observations[rows] if space.shape else observations[rows, None]
        each = split(space, observations)
        return [general_form(space, settings, each[row]) for row in rows]
