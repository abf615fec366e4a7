"""The returns of stored rows."""

import numpy as np

from ilstd_core.data.returns import discounted, look_ahead


def test_a_return_stops_at_the_end_of_its_episode_whatever_follows():
    found = discounted([1, 2, 4, 1e300], [0.5, 0.5, 0, 0])
    np.testing.assert_array_equal(found, [3, 4, 4, 1e300])


def test_interleaved_lanes_give_what_each_would_alone():
    random = np.random.default_rng(0)
    rewards, lanes = random.normal(size=(60, 2)), random.integers(0, 3, 60)
    returns, left, last = look_ahead(rewards, np.full(60, 0.9), np.zeros(60, bool), lanes)
    for rows in (np.flatnonzero(lanes == lane) for lane in range(3)):
        powers = np.triu(0.9 ** (np.arange(rows.size) - np.arange(rows.size)[:, None]))
        np.testing.assert_allclose(returns[rows], powers @ rewards[rows])
        np.testing.assert_allclose(left[rows], 0.9 * powers[:, -1])
        assert (last[rows] == rows[-1]).all()
