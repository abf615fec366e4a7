"""The agents of `ilstd reproduce control`."""

import numpy as np
import pytest

from ilstd_lab.reproduce.drivers import TIME_LIMIT
from ilstd_lab.reproduce.experiments import control


@pytest.mark.parametrize(
    "driver", [control.SARSA, control.ZEROED, control.DECAYING], ids=lambda driver: driver.name
)
def test_an_agent_that_begins_lost_learns_to_drive(driver):
    lengths = driver.episode_lengths([0, 0])
    assert lengths[0] == TIME_LIMIT
    assert np.median(lengths[-20:]) < 180
