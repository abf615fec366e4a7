"""Ranges hold their share of the returns that follow, and surprise tells of what is new."""

import pickle

import numpy as np
import pytest
import scipy.signal

import ilstd
from tests.support.streams import random_stream


def codes(answer):
    return [warning.code for warning in answer.warnings]


def test_a_bandit_s_range_has_the_quantiles_of_its_rewards_in_each_state():
    random, evaluator = np.random.default_rng(0), ilstd.Evaluator(features=2, gamma=0.9)
    state = random.integers(0, 2, 40_000)
    rewards = 10 * state + (1 + 2 * state) * random.exponential(size=state.size)
    shares = []  # The scale follows the latest TD errors, so the share is a mean over time.
    for rows in np.split(np.arange(state.size), 40):
        phi = np.eye(2)[state[rows]]
        evaluator.add_batch(phi, rewards[rows], phi, terminated=True)
        for level in (0.8, 0.95):
            found = evaluator.forecasts(np.eye(2), level)
            ends = (np.array([found.low, found.high]) - [0, 10]).clip(0)
            shares.append(-np.diff(np.exp(-ends / [1, 3]), axis=0)[0] - level)
    np.testing.assert_allclose(np.reshape(shares, (40, 2, 2))[10:].mean(axis=0), 0, atol=0.04)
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


def wandering(rows, gamma=0.9, louder=1.0):
    """A reading's features and rewards, and the returns. Its noise is `louder` from half way on."""
    noise = np.random.default_rng(0).normal(size=rows + 1)
    noise[rows // 2 :] *= louder
    x = scipy.signal.lfilter([1], [1, -0.9], noise)
    phi, rewards = np.column_stack([np.ones(rows + 1), x]), (1 - gamma) * x[1:]
    return (phi[:-1], rewards, phi[1:]), returns_of(rewards, gamma)


def returns_of(rewards, gamma):
    return scipy.signal.lfilter([1], [1, -gamma], rewards[::-1])[::-1]


def held(found, returns):
    later = slice(len(returns) // 2, -100)
    return np.mean(((found.low <= returns) & (returns <= found.high))[later])


@pytest.mark.parametrize("louder", [1, 10, 0.1])
def test_ranges_hold_their_share_of_the_returns_even_after_a_change(louder):
    columns, returns = wandering(20_000, louder=louder)
    found = ilstd.Evaluator(features=2, gamma=0.9).replay(*columns, level=0.95)
    assert 0.93 < held(found, returns) < 0.975
    assert (found.value == ilstd.Evaluator(features=2, gamma=0.9).replay(*columns)).all()
    assert found.high[0] == np.inf and "little_data" in codes(found)


@pytest.mark.parametrize("gaps", [(3.0, 0.1), (0.1, 3.0)])
def test_ranges_keep_their_width_when_a_logger_changes_its_rate(gaps):
    """The plant and the horizon stay the same, so the outcomes' spread does too."""
    seconds = np.concatenate([np.full(int(3000 / gap), gap) for gap in gaps])
    kept, random, x = np.exp(-seconds / 10), np.random.default_rng(0), [0.0]
    for share in kept:
        x.append(share * x[-1] + np.sqrt(1 - share**2) * random.normal())
    phi, discount = np.column_stack([np.ones(len(x)), x]), np.exp(-seconds / 20)
    rows = phi[:-1], (1 - discount) * phi[1:, 1], phi[1:]
    found = ilstd.Evaluator(features=2, gamma=0.9).replay(*rows, discount=discount, level=0.95)
    width, since = found.high - found.low, seconds.cumsum() - 3000
    before = width[(since > -1000) & (since < 0)].mean()
    for start in (50, 1000):
        after = width[(since > start) & (since < start + 500)].mean()
        assert after == pytest.approx(before, rel=0.3)


def test_ranges_hold_the_long_waits_between_rare_rewards():
    rewards, ones = 1.0 * (np.random.default_rng(0).random(20_000) < 0.003), np.ones((20_000, 1))
    found = ilstd.Evaluator(features=1, gamma=0.9).replay(ones, rewards, ones, level=0.95)
    assert held(found, returns_of(rewards, 0.9)) > 0.92


def test_surprise_is_the_td_error_in_its_usual_size_and_a_glitch_does_not_hide_the_next():
    (phi, rewards, next_phi), _ = wandering(6000)
    rewards[[4000, 4050]] += 100, -3
    evaluator = ilstd.Evaluator(features=2, gamma=0.9)
    evaluator.add_batch(phi[:2000], rewards[:2000], next_phi[:2000])
    calm = evaluator.replay(phi[2000:4000], rewards[2000:4000], next_phi[2000:4000], level=0.9)
    assert calm.surprise.std() == pytest.approx(1, abs=0.05)
    assert evaluator.stats().surprise == pytest.approx(1, abs=0.25)
    loud = evaluator.step(phi[4000:4051], rewards[4000:4051], next_phi[4000:4051], level=0.9)
    assert loud.surprise[0] > 100 and loud.surprise[-1] < -3 and evaluator.stats().surprise > 5


@pytest.mark.parametrize("settings", [{"features": 2}, {"encoder": ilstd.Auto(size=16)}])
def test_a_step_gives_its_next_state_s_forecast_and_the_surprise_that_a_replay_would(settings):
    (phi, rewards, next_phi), _ = wandering(300, gamma=0.5)
    rewards, ends = np.column_stack([rewards, -2 * rewards]), np.arange(300) % 50 == 49
    stepped, replayed = (ilstd.Evaluator(gamma=0.5, signals=2, **settings) for _ in "ab")
    whole = replayed.replay(phi, rewards, next_phi, terminated=ends, level=0.8)
    for t in range(299):
        found = stepped.step(phi[t], rewards[t], next_phi[t], terminated=ends[t], level=0.8)
        assert (found.surprise == whole.surprise[t]).all()
        assert not (ends[t] and np.any([found.value, found.low, found.high]))
    asked = stepped.forecast(next_phi[298], 0.8)
    np.testing.assert_allclose([found.low, found.high], [asked.low, asked.high])
    np.testing.assert_allclose([found.low, found.high], [whole.low[299], whole.high[299]])


@pytest.mark.parametrize("level", [0, 1, 95, -0.5, np.nan, "0.95", True, [0.9]])
def test_nothing_is_learnt_with_a_bad_level(level):
    evaluator = ilstd.Evaluator(features=1, gamma=0.9)
    for feed, phi in ((evaluator.step, [1]), (evaluator.replay, [[1]])):
        with pytest.raises(ilstd.InvalidInput, match="level must be"):
            feed(phi, 1.0, phi, level=level)
    assert evaluator.stats().steps == 0


def test_lanes_that_join_late_in_a_batch_change_no_earlier_range():
    rewards, ones = np.random.default_rng(0).normal(size=900), np.ones((900, 1))
    lanes = np.arange(900) % 5 * (np.arange(900) >= 600)
    whole, part = (
        ilstd.Evaluator(features=1, gamma=0.5).replay(
            ones[:end], rewards[:end], ones[:end], lane=lanes[:end], level=0.9
        )
        for end in (900, 600)
    )
    assert whole[:600] == part and np.isfinite(part.high[-1])


def test_an_idle_start_does_not_narrow_the_ranges_of_a_running_plant():
    (phi, rewards, next_phi), returns = wandering(2700)
    phi[:2000, 1] = next_phi[:1999, 1] = rewards[:1999] = 0.0
    found = ilstd.Evaluator(features=2, gamma=0.9).replay(phi, rewards, next_phi, level=0.95)
    assert np.mean(((found.low <= returns) & (returns <= found.high))[2020:2600]) > 0.88
    assert np.abs(found.surprise[2020:]).max() < 50


@pytest.mark.parametrize(("outlier", "at"), [(1e9, 1500), (1e3, 1500), (30.0, 600)])
def test_one_outlier_does_not_widen_later_ranges(outlier, at):
    (phi, rewards, next_phi), _ = wandering(at + 500)
    rewards[at], method = outlier, ilstd.TD(ilstd.Schedule(1e-15, 1))  # So that V stays as it is.
    evaluator = ilstd.Evaluator(features=2, gamma=0.9, method=method)
    found = evaluator.replay(phi, rewards, next_phi, level=0.95)
    widths = found.high - found.low
    assert widths[at + 100 :].mean() < 1.5 * widths[at - 200 : at].mean()


@pytest.mark.parametrize("in_turn", [True, False], ids=["interleaved", "one after another"])
def test_each_machine_has_ranges_and_surprises_of_its_own_size(in_turn):
    loudness, rows = np.array([1, 0.02, 1, 5]), 5000
    x = scipy.signal.lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=(4, rows + 1)))
    x *= loudness[:, None]
    returns = np.array([returns_of(0.1 * each[1:], 0.9) for each in x])
    order = np.arange(4 * rows).reshape(4, rows).ravel("F" if in_turn else "C")
    phi, next_phi = (side.ravel()[order, None] for side in (x[:, :-1], x[:, 1:]))
    evaluator = ilstd.Evaluator(features=1, gamma=0.9)
    found = evaluator.replay(phi, 0.1 * next_phi[:, 0], next_phi, lane=order // rows, level=0.95)
    for lane, own in enumerate(order.argsort().reshape(4, rows)):
        assert 0.91 < held(found[own], returns[lane]) < 0.985
        assert found.surprise[own[500:]].std() == pytest.approx(1, abs=0.1)
    last = x[:, -1:]
    stepped = evaluator.step(last, 0.1 * last[:, 0], last, lane=np.arange(4), level=0.95)
    assert np.ptp(np.log((stepped.high - stepped.low) / loudness)) < np.log(2.5)
    if in_turn:  # A query names no lane, so its range holds over all of them together.
        assert 0.91 < held(evaluator.forecasts(phi), returns.ravel()[order]) < 0.985


@pytest.mark.parametrize("idle", [0, 5])
def test_the_range_of_a_plant_that_starts_is_not_that_of_its_idling(idle):
    x = idle + np.r_[np.zeros(1000), np.sin(np.arange(700) / 20)][:, None]
    evaluator = ilstd.Evaluator(gamma=0.9, encoder=ilstd.Auto(history=True, size=16))
    found = evaluator.replay(x[:-1], 0.1 * x[1:, 0], x[1:], level=0.95)
    returns = scipy.signal.lfilter([0.1], [1, -0.9], x[:0:-1, 0])[::-1]
    held = (found.low <= returns) & (returns <= found.high)
    assert held[1002:1100].all() and held[1100:1550].mean() > 0.85
    assert np.isfinite(found.high[1400:]).all() and found.surprise[1000] > 100


def test_a_state_that_lacks_its_time_or_a_reading_is_unlike_the_data():
    hours = np.arange(3000.0)
    load = (hours % 24 > 8) + np.random.default_rng(0).normal(0, 0.1, hours.size)
    rows, evaluator = (
        np.c_[load, 3600 * hours],
        ilstd.Evaluator(gamma=0.8, encoder=ilstd.Auto(clock=1)),
    )
    rows[700, 0] = np.nan  # One hole teaches it nothing of states that lack a reading.
    evaluator.add_batch(rows[:-1], load[1:], rows[1:])
    assert codes(evaluator.forecast(rows[-1])) == []
    for state in ([1.0, np.nan], [np.nan, rows[-1, 1]]):
        assert codes(evaluator.forecast(state)) == ["unseen_state"]
