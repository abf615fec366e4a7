"""Each warning comes where it applies, and too little data never gives a narrow interval."""

from dataclasses import replace

import numpy as np
import pytest

import ilstd
from ilstd.simulators import BoyanChain
from ilstd_lab.bench import tasks, workloads
from ilstd_lab.bench.chains import Chain

CHAIN = Chain()


def codes(answer):
    return [warning.code for warning in answer.warnings]


@pytest.mark.parametrize("episodes", [0, 1, 3])
def test_a_few_episodes_are_little_data(episodes):
    chain, evaluator = BoyanChain(4), ilstd.Evaluator(features=4, gamma=0.99)
    if episodes:
        chain.episodes(episodes).feed(evaluator)
    for answer in (evaluator.estimates(chain.reference()[0]), evaluator.policy_value()):
        assert np.isinf([answer.low, answer.high]).all() and "little_data" in codes(answer)
    assert evaluator.stats().policy_value_low is None


def test_a_reward_that_has_never_come_may_just_be_rare():
    run = CHAIN.stream(2000, 0)
    evaluator = replace(run, reward=0 * run.reward).learn()
    assert evaluator.policy_value().high == evaluator.estimate(ilstd.sparse([0])).high == np.inf


def test_only_the_unseen_state_of_a_batch_is_unbounded():
    evaluator = CHAIN.stream(2000, 0).learn(features=21)
    answer = evaluator.estimates(ilstd.sparse([[0], [20]]))
    assert np.isinf(answer.high).tolist() == [False, True] and codes(answer) == ["unseen_state"]
    assert codes(evaluator.estimate(ilstd.sparse([0]))) == codes(evaluator.stats()) == []


def test_a_state_outside_the_tiles_is_unseen():
    x, reward, _ = workloads.wander(2000, 1, 0.5, 0.5, 0)
    evaluator = ilstd.Evaluator(gamma=0.5, encoder=ilstd.Tiles([-1], [1], bins=2))
    evaluator.add_batch(np.tanh(x[:-1]), reward, np.tanh(x[1:]))
    assert codes(evaluator.estimate([0.9])) == []
    assert codes(evaluator.estimate([9])) == ["unseen_state"]


def test_with_gamma_1_time_limits_alone_define_no_value():
    run, cuts = CHAIN.stream(3000, 0), np.arange(3000) % 200 == 199
    evaluator = ilstd.Evaluator(features=20, gamma=1.0)
    with pytest.warns(UserWarning, match="no value is defined") as said:
        for _ in range(2):
            evaluator.add_batch(run.phi, run.reward, run.next_phi, truncated=cuts)
    assert len(said) == 1
    for answer in (evaluator.estimate(ilstd.sparse([0])), evaluator.policy_value()):
        assert answer.high == np.inf and codes(answer) == ["no_episode_ended"]
    evaluator.add_batch(run.phi, run.reward, run.next_phi, terminated=cuts)
    assert "no_episode_ended" not in codes(evaluator.stats())


def test_features_that_mislead_are_worse_than_a_constant():
    random, evaluator = np.random.default_rng(0), ilstd.Evaluator(features=1, gamma=0.0)
    phi = random.normal(size=(3001, 1))
    evaluator.add_batch(phi[:-1], random.normal(10, 1, 3000), phi[1:])
    assert codes(evaluator.stats()) == ["worse_than_constant"]


def test_a_change_of_rewards_is_a_drift_until_it_is_forgotten():
    before, after = CHAIN.stream(4000, 0), CHAIN.stream(4000, 1).offset(1.0)
    keeping, forgetting = before.learn(), before.learn(half_life=500)
    assert codes(keeping.stats()) == []
    for evaluator in (keeping, forgetting):
        after.feed(evaluator)
    assert "drifting" in codes(keeping.policy_value())
    assert "drifting" not in codes(forgetting.policy_value())


def test_td_errors_that_grow_late_are_a_drift_though_the_mean_reward_stays():
    evaluator, later = CHAIN.stream(6000, 0).learn(), CHAIN.stream(2000, 1)
    noise = np.random.default_rng(0).choice([-5.0, 5.0], 2000)
    replace(later, reward=later.reward + noise).feed(evaluator)
    assert "drifting" in codes(evaluator.stats())


@pytest.mark.long
@pytest.mark.parametrize("seed", range(3))
def test_td_errors_that_grow_as_the_values_are_learnt_are_no_drift(seed):
    log, evaluator = tasks.CARTPOLE.play(10_000, seed), ilstd.Evaluator(gamma=0.99)
    ends = {"terminated": log.terminals, "truncated": log.timeouts}
    evaluator.add_batch(log.observations, log.rewards, log.next_observations, **ends)
    assert codes(evaluator.stats()) == []


@pytest.mark.parametrize(("share", "ratio"), [(0.04, 25.0), (0.5, 1.0)])
def test_ratios_that_are_uneven_or_do_not_average_one_are_poor_support(share, ratio):
    run = CHAIN.stream(3000, 0)
    ratios = ratio * (np.random.default_rng(1).random(3000) < share)
    assert "poor_support" in codes(replace(run, options={"ratio": ratios}).learn().stats())


def test_a_drift_ends_after_a_few_half_lives_and_advises_none_to_a_session_that_has_one():
    """The half-life is short beside the periods, so the change is still among them at the end."""
    evaluator = CHAIN.stream(3000, 0).learn(half_life=100)
    CHAIN.stream(200, 1).offset(5.0).feed(evaluator)
    (warning,) = [each for each in evaluator.stats().warnings if each.code == "drifting"]
    assert "half_life" not in warning.message
    CHAIN.stream(400, 2).offset(5.0).feed(evaluator)
    assert "drifting" not in codes(evaluator.stats())


@pytest.mark.filterwarnings("ignore:a phi is not")
@pytest.mark.parametrize("lam", [0.0, 0.5])
def test_shuffled_rows_are_broken_episodes_and_a_few_gaps_are_not(lam):
    states = np.random.default_rng(0).integers(0, 20, 6001)
    phi, rows = np.eye(20)[states], np.arange(6000)
    shuffled, gaps = np.random.default_rng(1).permutation(rows), rows[rows % 1500 != 700]
    for order, expected in ((gaps, []), (shuffled, ["broken_episodes"])):
        evaluator = ilstd.Evaluator(features=20, gamma=0.9, lam=lam, half_life=400)
        evaluator.add_batch(phi[order], states[order], phi[order + 1])
        assert codes(evaluator.policy_value()) == expected
    evaluator.add_batch(phi[:-1], states[:-1], phi[1:])
    assert codes(evaluator.stats()) == []


@pytest.mark.filterwarnings("ignore:a phi is not")
@pytest.mark.parametrize("acting", [{}, {"action": 0, "policy": 0, "next_policy": 0}])
def test_a_break_cuts_the_trace_as_a_truncation_would(acting):
    phi, rows = np.eye(6)[np.arange(601) % 6], np.arange(600)
    rows, weights = rows[rows % 7 != 3], []
    for truncated in (rows % 7 == 2, False):
        settings = {"actions": 2} if acting else {}
        evaluator = ilstd.Evaluator(features=6, gamma=0.9, lam=0.9, **settings)
        evaluator.add_batch(phi[rows], rows % 5, phi[rows + 1], truncated=truncated, **acting)
        assert ("broken_episodes" in codes(evaluator.stats())) == (truncated is False)
        evaluator.solve(1e-6)
        weights.append(evaluator.weights())
    np.testing.assert_allclose(*weights, atol=1e-6)


def test_a_drift_that_has_ended_does_not_come_back():
    rewards = np.random.default_rng(0).normal(size=12_000) + 10 * (np.arange(12_000) >= 300)
    evaluator, ones, warned = ilstd.Evaluator(features=1, gamma=0.9), np.ones((100, 1)), []
    for part in np.split(rewards, 120):
        evaluator.add_batch(ones, part, ones)
        warned.append("drifting" in codes(evaluator.stats()))
    assert np.count_nonzero(np.diff(warned)) == 2 and not any(warned[40:])
