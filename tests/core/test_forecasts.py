"""Ranges hold their share of the returns that follow, and surprise tells of what is new."""

import pickle

import numpy as np
import pytest

import ilstd
from tests.support.streams import random_stream


def codes(answer):
    return [warning.code for warning in answer.warnings]


def test_a_bandit_s_range_has_the_quantiles_of_its_rewards_in_each_state():
    random, evaluator = np.random.default_rng(0), ilstd.Evaluator(features=2, gamma=0.9)
    state = random.integers(0, 2, 40_000)
    rewards = 10 * state + (1 + 2 * state) * random.exponential(size=state.size)
    evaluator.add_batch(np.eye(2)[state], rewards, np.eye(2)[state], terminated=True)
    for level in (0.8, 0.95):
        found = evaluator.forecasts(np.eye(2), level)
        below, above = (
            -np.expm1(-(end - [0, 10]).clip(0) / [1, 3]) for end in (found.low, found.high)
        )
        np.testing.assert_allclose(above - below, level, atol=0.06)
    assert evaluator.forecast([0, 1]) == found[1] and found.surprise is None
    assert found.value.tolist() == evaluator.values(np.eye(2)).tolist()


def test_a_range_is_infinite_until_a_miss_could_have_been_seen():
    evaluator, ones = ilstd.Evaluator(features=2, gamma=0.9), np.eye(2)[[0] * 100]
    assert evaluator.forecast([1, 0]).high == np.inf
    evaluator.add_batch(ones, np.arange(100) % 7, ones, terminated=True)
    assert np.isfinite(evaluator.forecast([1, 0]).high) and codes(evaluator.forecast([1, 0])) == []
    rare = evaluator.forecast([1, 0], level=0.999)
    assert (rare.low, rare.high, codes(rare)) == (-np.inf, np.inf, ["little_data"])
    assert (
        codes(evaluator.forecast([0, 1])) == codes(evaluator.forecast([99, 0])) == ["unseen_state"]
    )


@pytest.mark.parametrize(
    "settings", [{"half_life": 300}, {"method": ilstd.TD(ilstd.Schedule(0.05, 1000))}]
)
def test_asking_batching_and_reopening_change_no_bit(settings):
    stream = random_stream(0, 900, 8, signals=2)
    whole, asked = (ilstd.Evaluator(features=8, gamma=0.5, signals=2, **settings) for _ in "ab")
    stream.feed(whole)
    for start in range(0, 900, 150):
        stream.feed(asked, start, start + 150)
        asked.forecasts(np.eye(8))
        asked = pickle.loads(pickle.dumps(asked))
    assert np.isfinite(whole.forecasts(np.eye(8)).high).all()
    assert asked.forecasts(np.eye(8)) == whole.forecasts(np.eye(8))
    assert asked.stats().surprise == whole.stats().surprise


def test_a_bad_level_and_a_session_with_actions_are_refused():
    with pytest.raises(ilstd.InvalidInput, match="level must be"):
        ilstd.Evaluator(features=1, gamma=0.9).forecast([1], 95)
    with pytest.raises(ilstd.InvalidInput, match="actions gives no forecasts"):
        ilstd.Evaluator(features=1, gamma=0.9, actions=2).forecast([1])
