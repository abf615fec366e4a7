"""The returns of stored rows."""

import numpy as np

from ilstd_core.inference.returns import discounted
from ilstd_core.kernels.discounting import look_ahead


def test_a_return_stops_at_the_end_of_its_episode_whatever_follows():
    found = discounted([1, 2, 4, np.nan], [0.5, 0.5, 0, 0])
    np.testing.assert_array_equal(found, [3, 4, 4, np.nan])


def test_interleaved_lanes_give_what_each_would_alone():
    random = np.random.default_rng(0)
    rewards, lanes = random.normal(size=(60, 2)), random.integers(0, 3, 60)
    found = look_ahead(rewards, np.full(60, 0.9), np.zeros(60, bool), lanes)
    for rows in (np.flatnonzero(lanes == lane) for lane in range(3)):
        powers = np.triu(0.9 ** (np.arange(rows.size) - np.arange(rows.size)[:, None]))
        np.testing.assert_allclose(found.returns[rows], powers @ rewards[rows])
        np.testing.assert_allclose(found.left[rows], 0.9 * powers[:, -1])
        assert (found.last[rows] == rows[-1]).all()
