"""The returns of stored rows."""

import numpy as np

from ilstd_core.inference.returns import discounted


def test_a_return_stops_at_the_end_of_its_episode_whatever_follows():
    found = discounted([1, 2, 4, np.nan], [0.5, 0.5, 0, 0])
    np.testing.assert_array_equal(found, [3, 4, 4, np.nan])


def test_interleaved_lanes_in_parts_give_what_each_would_alone():
    random, following = np.random.default_rng(0), np.zeros((3, 2))
    rewards, lanes = random.normal(size=(60, 2)), random.integers(0, 3, 60)
    parts = [discounted(rewards[s], 0.9, lanes[s], following) for s in (np.s_[25:], np.s_[:25])]
    for lane in range(3):
        own = rewards[lanes == lane]
        powers = np.triu(0.9 ** (np.arange(len(own)) - np.arange(len(own))[:, None]))
        np.testing.assert_allclose(np.vstack(parts[::-1])[lanes == lane], powers @ own)
