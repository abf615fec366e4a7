"""Intervals do not collapse when failures or rewards are rare, and warn of heavy tails."""

import numpy as np
import pytest
import scipy.stats

import ilstd
from ilstd_core.inference import tails
from ilstd_core.kernels.tallies import STARTS
from ilstd_core.learning.merging import merge
from ilstd_core.limits import Limits


def episodes(returns, **settings):
    evaluator, ones = ilstd.Evaluator(features=1, gamma=1.0, **settings), np.ones((len(returns), 1))
    evaluator.add_batch(ones, 1.0 * returns, ones, terminated=True)
    return evaluator


def stream(rewards):
    evaluator, ones = ilstd.Evaluator(features=1, gamma=0.5), np.ones((len(rewards), 1))
    evaluator.add_batch(ones, 0.5 * rewards, ones)
    return evaluator


def warns(found):
    return "heavy_tails" in [warning.code for warning in found.warnings]


def test_ten_successes_in_ten_do_not_beat_900_in_1000():
    few = episodes(np.ones(10))
    for found in (few.policy_value(), few.estimate([1.0])):
        assert found.low == pytest.approx(0.025**0.1, abs=0.05)
    many = episodes(np.random.default_rng(0).permutation(1000) < 900)
    assert ilstd.compare(few, many).low < 0 < ilstd.compare(episodes(np.ones(200)), many).low


def test_a_goal_that_was_always_reached_may_yet_be_missed():
    """The returns vary with the episodes' lengths, which says nothing of failures."""
    evaluator = ilstd.Evaluator(features=1, gamma=0.99)
    for length in np.random.default_rng(0).integers(5, 10, 20):
        ends, ones = np.arange(length) == length - 1, np.ones((length, 1))
        evaluator.add_batch(ones, 1.0 * ends, ones, terminated=ends)
    found = evaluator.policy_value()
    assert 0.8 < found.low / found.value < 0.87


def test_a_state_that_always_paid_is_not_certain_though_another_varies():
    evaluator, state = ilstd.Evaluator(features=2, gamma=1.0), np.arange(40) % 2
    rewards = np.where(state, np.arange(40) % 4 == 1, 1.0)
    evaluator.add_batch(np.eye(2)[state], rewards, np.eye(2)[state], terminated=True)
    assert evaluator.estimate([1.0, 0.0]).low < 0.95


@pytest.mark.parametrize(
    ("feed", "count", "chance"),
    [(episodes, 30, 0.95), (episodes, 500, 0.006), (stream, 500, 0.006)],
)
def test_few_failures_and_rare_rewards_are_covered(feed, count, chance):
    random = np.random.default_rng(0)
    found = [feed(random.random(count) < chance).policy_value() for _ in range(100)]
    assert np.mean([each.low <= chance <= each.high for each in found]) >= 0.93


@pytest.mark.parametrize("feed", [episodes, stream])
def test_lognormal_returns_are_covered_or_warned_of_and_normal_ones_left_alone(feed):
    draws = np.random.default_rng(0).normal(size=(60, 300))
    heavy = [feed(np.exp(2 * row)).policy_value() for row in draws]
    assert np.mean([each.low <= np.exp(2) <= each.high or warns(each) for each in heavy]) >= 0.95
    usual = [feed(row).policy_value() for row in draws]
    assert not any(map(warns, usual))
    reaches = [e.standard_error * scipy.stats.t.ppf(0.975, e.degrees_of_freedom) for e in usual]
    assert np.mean([each.high - each.low for each in usual]) < 1.06 * 2 * np.mean(reaches)


def test_the_moments_are_exact_far_from_zero_and_after_merging():
    returns = 1e6 + np.random.default_rng(0).exponential(size=200)
    parts = [episodes(part)._learner for part in (returns[:30], returns[30:])]
    for learner in (episodes(returns)._learner, merge(parts, Limits())):
        moments = learner.state.tallies.moments[STARTS]
        assert tails.skew(moments)[0] == pytest.approx(scipy.stats.skew(returns) / 200**0.5)
        assert moments["fourth"][0] == pytest.approx(((returns - returns.mean()) ** 4).sum())


def test_neither_a_truncation_nor_a_little_jitter_makes_successes_certain():
    evaluator, at = ilstd.Evaluator(features=5, gamma=1.0), np.arange(50) % 5
    cut = np.arange(50) == 14
    ends = (at == 4) & ~cut
    evaluator.add_batch(
        np.eye(5)[at], 1.0 * ends, np.eye(5)[np.minimum(at + 1, 4)], terminated=ends, truncated=cut
    )
    jittered = episodes(np.random.default_rng(0).normal(1, 1e-3, 10))
    for found in (evaluator.policy_value(), jittered.policy_value(), jittered.estimate([1.0])):
        assert found.low < 0.75


def test_a_state_s_interval_allows_for_its_rare_successes():
    draws = np.random.default_rng(0).random((100, 200)) < 0.02
    found = [episodes(row).estimate([1.0]) for row in draws]
    assert np.mean([each.low <= 0.02 <= each.high for each in found]) >= 0.94


def test_bounded_returns_with_a_few_poor_episodes_have_no_heavy_tails():
    random = np.random.default_rng(0)
    returns = random.normal(100, 5, (40, 300)) - 50 * (random.random((40, 300)) < 0.015)
    assert np.mean([warns(episodes(row).policy_value()) for row in returns]) <= 0.15


def test_a_stream_s_interval_does_not_depend_on_how_far_its_rewards_lie_from_zero():
    noise = np.random.default_rng(0).normal(size=1000)
    near, far = (stream(offset + noise).policy_value() for offset in (0, 1e6))
    assert far.high - far.low < 2 * (near.high - near.low)
