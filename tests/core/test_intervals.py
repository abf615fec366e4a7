"""Intervals cover the truth as often as they claim, and are not much wider than they must be."""

import os
import pickle

import numpy as np
import pytest

import ilstd
from ilstd.simulators import BoyanChain
from ilstd_lab.bench import workloads
from ilstd_lab.bench.chains import Chain
from ilstd_lab.bench.intervals import coverage, width
from tests.core.release_1.record import HERE
from tests.support.streams import learnt_bits, random_stream

CHAIN = Chain()
SEEDS = range(200 if os.environ.get("ILSTD_SOAK") else 20)


def assert_calibrated(found, truth):
    """The limits allow for the chance in so few seeds. `ilstd bench` has the tight ones."""
    assert np.isfinite([each.high for each in found]).mean() > 0.9
    assert coverage(found, truth) >= 85 and 0.75 < width(found, truth) < 1.7


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.parametrize(
    ("stream", "settings"),
    [
        ({}, {}),
        ({"form": "dense"}, {"lam": 0.5}),
        ({"lanes": 4, "exploring": 0.7}, {"lam": 0.5}),
        ({}, {"half_life": 1000}),
        ({}, {"method": ilstd.LSTD()}),
    ],
    ids=["sparse", "dense", "lanes and ratios", "half_life", "LSTD"],
)
def test_states_and_the_policy_of_an_endless_chain(stream, settings):
    runs = [CHAIN.stream(3000, seed, **stream) for seed in SEEDS]
    learnt = [run.learn(**settings) for run in runs]
    assert_calibrated([each.estimates(runs[0].scored) for each in learnt], CHAIN.values)
    assert_calibrated([each.policy_value() for each in learnt], CHAIN.mean_value)
    assert np.mean([bool(each.stats().warnings) for each in learnt]) <= 0.1


@pytest.mark.long
@pytest.mark.slow
def test_raw_observations():
    states, found = np.random.default_rng(0).normal(size=(40, 2)), []
    for seed in SEEDS[::2]:
        x, reward, _ = workloads.wander(1500, 2, 0.5, 0.7, seed)
        evaluator = ilstd.Evaluator(gamma=0.7, encoder=ilstd.Auto(size=32))
        evaluator.add_batch(x[:-1], reward, x[1:])
        found.append(evaluator.estimates(states))
    assert_calibrated(found, -((states**2).sum(axis=1) - 2) / (1 - 0.25 * 0.7) - 2 / 0.3)
    assert [w.code for w in evaluator.estimate([40.0, 0.0]).warnings] == ["unseen_state"]


@pytest.mark.slow
def test_a_divergence_in_the_first_episode_does_not_widen_intervals_for_ever():
    runs = [workloads.episodes(BoyanChain(25), 60, seed) for seed in SEEDS]
    learnt = [run.learn() for run in runs]
    assert all(each.stats().recoveries for each in learnt)
    assert_calibrated([each.estimates(runs[0].scored) for each in learnt], runs[0].truth)
    policies = [each.policy_value() for each in learnt]
    differences = [ilstd.compare(a, b) for a in policies for b in policies if a is not b]
    assert coverage(differences, 0.0) >= 88


@pytest.mark.parametrize("seed", [162, 326, 385])
def test_nor_does_a_severe_one(seed):
    """These are the worst of some hundreds of seeds. The usual standard error is about 0.5."""
    run = workloads.episodes(BoyanChain(25), 100, seed)
    learnt = run.learn()
    assert learnt.stats().recoveries
    assert learnt.estimates(run.scored).standard_error.mean() < 1
    assert 0 < learnt.policy_value().standard_error < 1


def test_a_policy_s_interval_holds_when_the_features_say_nothing():
    """Of whole episodes it is Student's interval of their returns."""
    random, evaluator, returns = np.random.default_rng(0), ilstd.Evaluator(features=1, gamma=1), []
    for length in random.integers(1, 30, 200):
        rewards, ones = random.normal(1, 2, length), np.ones((length, 1))
        evaluator.add_batch(ones, rewards, ones, terminated=np.arange(length) == length - 1)
        returns.append(rewards.sum())
    estimate = evaluator.policy_value()
    assert estimate.value == pytest.approx(np.mean(returns))
    assert estimate.standard_error == pytest.approx(np.std(returns, ddof=1) / 200**0.5)


def test_whole_episodes_stand_in_for_those_that_were_cut_where_the_features_say_nothing():
    """Only the late steps pay, which one constant feature cannot know."""
    found, depth = [], np.arange(40)
    for seed in SEEDS:
        random, evaluator = np.random.default_rng(seed), ilstd.Evaluator(features=1, gamma=0.95)
        lengths = np.where(random.random(200) < 0.7, random.integers(1, 20, 200), 40)
        at = np.concatenate([depth[:length] for length in lengths])
        ends, ones = np.append(at[1:] == 0, True), np.ones((at.size, 1))
        flags = {"terminated": at == 39, "truncated": ends & (at < 39)}
        evaluator.add_batch(ones, random.normal(at >= 30), ones, **flags)
        found.append(evaluator.policy_value())
    assert_calibrated(found, (0.95 ** depth[30:]).sum())


@pytest.mark.parametrize("side_by_side", [False, True])
def test_a_time_limit_that_no_episode_outlasts_where_the_features_say_nothing(side_by_side):
    """Episodes are nearly over at the limit, where one constant feature expects 30 more steps."""
    true, found = -np.mean([(0.99 ** np.arange(n)).sum() for n in range(12, 28)]), []
    for seed in range(20):
        lengths = np.random.default_rng(seed).integers(12, 28, 200)
        episode, at = np.nonzero(np.arange(18) < lengths[:, None])
        order = np.argsort(at, kind="stable") if side_by_side else slice(None)
        episode, at, ones = episode[order], at[order], np.ones((at.size, 1))
        ended, evaluator = at == lengths[episode] - 1, ilstd.Evaluator(features=1, gamma=0.99)
        rest = {"lane": episode} if side_by_side else {"truncated": ~ended & (at == 17)}
        evaluator.add_batch(ones, -1.0, ones, terminated=ended, **rest)
        found.append(evaluator.policy_value())
    assert all(each.low < true < each.high < true + 40 for each in found)
    assert np.mean([each.value for each in found]) == pytest.approx(true, abs=5)  # V gives −29.


def test_lanes_that_have_only_seen_the_short_episodes_end_say_so():
    """Half of the jobs take 4 steps and half take 40, but each lane has run for only 10."""
    random, evaluator = np.random.default_rng(0), ilstd.Evaluator(gamma=0.99)
    x = np.c_[random.random(512) < 0.5, np.zeros(512)]
    for _ in range(10):
        ended, then = x[:, 1] >= np.where(x[:, 0], 39, 3), x + np.array([0, 1])
        evaluator.add_batch(x, 1.0, then, terminated=ended, lane=np.arange(512))
        x = np.where(ended[:, None], np.c_[random.random(512) < 0.5, np.zeros(512)], then)
    found, true = evaluator.policy_value(), np.mean([(1 - 0.99**n) / 0.01 for n in (4, 40)])
    assert found.low < true < found.high
    assert "little_data" in [each.code for each in found.warnings]


@pytest.mark.parametrize("noise", [0, 1])
def test_many_lanes_of_one_task_keep_all_their_episodes(noise):
    """No return is scored in the first 20,000 rows, and without noise all errors are rounding."""
    random, evaluator, widths = np.random.default_rng(0), ilstd.Evaluator(gamma=0.99), []
    lanes, cut = np.tile(np.arange(64), 500), np.arange(500).repeat(64) == 499
    for _ in range(3):
        x = np.tanh(random.normal(size=(501, 64, 2)).cumsum(axis=0) / 20).reshape(-1, 2)
        rewards = random.normal(1, noise, lanes.size)
        evaluator.add_batch(x[:-64], rewards, x[64:], truncated=cut, lane=lanes)
        found = evaluator.policy_value()
        assert found.over == "starts" and "drifting" not in [w.code for w in found.warnings]
        widths.append(found.high - found.low)
    assert widths[-1] < 0.75 * widths[0]


def test_a_cost_that_settles_before_the_time_limit_where_the_features_say_nothing():
    at, evaluator = np.tile(np.arange(30), 60), ilstd.Evaluator(features=1, gamma=0.98)
    costs, ones = 3 * np.exp(-np.arange(2000) / 4) + 0.2, np.ones((at.size, 1))
    evaluator.add_batch(ones, np.random.default_rng(0).normal(costs[at]), ones, truncated=at == 29)
    found, true = evaluator.policy_value(), costs @ 0.98 ** np.arange(2000)
    assert found.low < true < found.high
    assert found.value == pytest.approx(true, rel=0.2)


def test_a_half_life_counts_steps_when_episodes_grow_longer():
    """After four half-lives the old steps weigh a sixteenth, though they make most episodes."""
    evaluator = ilstd.Evaluator(features=1, gamma=1, half_life=4000)
    for length, steps in ((20, 20_000), (500, 16_000)):
        ones, ends = np.ones((steps, 1)), np.arange(1, steps + 1) % length == 0
        evaluator.add_batch(ones, 1.0, ones, terminated=ends)
    assert evaluator.policy_value().value == pytest.approx(500, rel=0.12)


def test_each_signal_has_the_interval_of_its_own_units():
    run = CHAIN.stream(2000, 0)
    evaluator = ilstd.Evaluator(**run.settings, signals=2)
    evaluator.add_batch(run.phi, run.reward[:, None] * [1, -1000], run.next_phi)
    for found in (evaluator.estimates(run.scored), evaluator.policy_value()):
        error = found.standard_error
        np.testing.assert_allclose(error[..., 1], 1000 * error[..., 0], rtol=1e-3)


@pytest.mark.parametrize("settings", [{"lam": 0.7}, {"half_life": 150}])
def test_asking_batching_and_reopening_change_no_bit(settings):
    stream = random_stream(0, 600, 8, signals=2, extras=True)
    whole, asked = (ilstd.Evaluator(features=8, gamma=0.9, signals=2, **settings) for _ in "ab")
    stream.feed(whole)
    for start in range(0, 600, 75):
        stream.feed(asked, start, start + 75)
        asked.estimates(np.eye(8))
        asked.policy_value()
        asked = pickle.loads(pickle.dumps(asked))
    assert learnt_bits(asked) == learnt_bits(whole)
    assert np.isfinite(whole.estimates(np.eye(8)).high).all()
    assert asked.estimates(np.eye(8)) == whole.estimates(np.eye(8))
    assert asked.policy_value() == whole.policy_value()


def test_a_session_of_release_1_gives_intervals_once_it_has_learnt_more():
    evaluator = ilstd.Evaluator.load(HERE / "default.npz")
    for unknown in (evaluator.estimates(np.eye(14)), evaluator.policy_value()):
        assert np.isinf(unknown.high).all()
        assert "little_data" in [warning.code for warning in unknown.warnings]
    random_stream(0, 1500, 14, signals=2).feed(evaluator)
    for known in (evaluator.estimates(np.eye(14)), evaluator.policy_value()):
        assert np.isfinite(known.high).all()


def test_an_estimate_prints_converts_and_widens_with_its_level():
    estimate = ilstd.Estimate(-61.234, -62.93, -59.53, 0.85)
    assert (str(estimate), float(estimate)) == ("-61.2 (95%: -62.9 to -59.5)", -61.234)
    evaluator, state = CHAIN.stream(1500, 0).learn(), ilstd.sparse([3])
    narrow, wide = (evaluator.estimate(state, level) for level in (0.5, 0.99))
    assert wide.low < narrow.low < evaluator.value(state) == narrow.value < narrow.high < wide.high


def test_a_stream_that_was_paused_is_still_judged_over_its_visits():
    run = CHAIN.stream(6000, 0)
    evaluator = ilstd.Evaluator(**run.settings)
    evaluator.add_batch(run.phi, run.reward, run.next_phi, truncated=np.arange(6000) == 100)
    found = evaluator.policy_value()
    assert (found.gamma, found.over, found.warnings) == (0.9, "visits", ())
    assert found.low < CHAIN.mean_value < found.high < found.low + 2
    starts = evaluator.policy_value(over="starts")
    assert (starts.over, starts.high) == ("starts", np.inf)
    with pytest.raises(ilstd.InvalidInput, match="over visits with one over starts"):
        ilstd.compare(found, starts)
    with pytest.raises(ilstd.InvalidInput, match="over must be"):
        evaluator.policy_value(over="episodes")


def test_a_bad_level_and_what_cannot_be_compared_are_refused():
    a, b = (ilstd.Evaluator(features=2, gamma=gamma) for gamma in (0.9, 0.5))
    for level in (0, 1, 95, -0.5, np.nan, "0.95", None, True):
        with pytest.raises(ilstd.InvalidInput, match="level must be"):
            a.policy_value(level)
    for other, cause in (
        (a, "itself"),
        (b, "gamma 0.9 and 0.5"),
        (b.policy_value(), "gamma"),
        (3.0, "float"),
    ):
        with pytest.raises(ilstd.InvalidInput, match=cause):
            ilstd.compare(a, other)
