"""The agents of `ilstd reproduce control`."""

import numpy as np
import pytest

from ilstd_lab.reproduce.experiments.control import TIME_LIMIT, episode_lengths


@pytest.mark.long
@pytest.mark.parametrize("agent", ["SARSA", "iLSTD, zeroed", "iLSTD, decaying"])
def test_an_agent_that_begins_lost_learns_to_drive(agent):
    lengths = episode_lengths(agent, 0, 0)
    assert lengths[0] == TIME_LIMIT
    assert np.median(lengths[-20:]) < 180
