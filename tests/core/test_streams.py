"""Predictions on streams that have rhythms, reset, glitch, jump and change."""

import itertools
import pickle

import numpy as np
import pytest
import scipy.signal

import ilstd
from ilstd_core.encoders.auto import coder
from ilstd_core.learning import refitting
from tests.support.streams import learnt_bits

GAMMA = 0.9


def rms(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


def session(size=16, half_life=None, **encoder):
    return ilstd.Evaluator(
        gamma=GAMMA, half_life=half_life, encoder=ilstd.Auto(size=size, **encoder)
    )


def drifting(rows, columns, keep=0.95):
    noise = np.random.default_rng(0).normal(size=(rows, columns))
    return scipy.signal.lfilter([np.sqrt(1 - keep**2)], [1, -keep], noise, axis=0)


def room(rows=3000):
    heater, noise = drifting(rows, 2).T
    return np.column_stack(
        [20 + scipy.signal.lfilter([0.3], [1, -0.9], heater) + noise / 5, heater]
    )


def rewards_of(table):
    return (1 - GAMMA) * table[1:, 0]


def returns_of(rewards, last=0.0):
    return scipy.signal.lfilter([1], [1, -GAMMA], rewards[::-1], zi=[GAMMA * last])[0][::-1]


def predicted(table, **encoder):
    return session(history=True, **encoder).replay(table[:-1], rewards_of(table), table[1:])


def errors(table, clean=None, **encoder):
    clean = table if clean is None else clean
    return predicted(table, **encoder) - returns_of(rewards_of(clean), clean[-1, 0])


def test_the_clock_gives_the_day_and_the_week():
    hours = np.arange(2000.0)
    loads = (hours % 24 > 8) * (hours % 168 < 120) + drifting(2000, 4).T / 10
    with_clock = [errors(np.column_stack([load, 3600 * hours]), clock=1)[1100:] for load in loads]
    assert rms(with_clock) < 0.5 * rms([errors(load[:, None])[1100:] for load in loads])


@pytest.mark.parametrize("fault", ["an early outlier", "a jump", "a meter"])
def test_a_rhythm_is_found_in_spite_of(fault):
    hours = np.arange(3000) / 2
    load = 10 + 20 * (np.abs(hours % 24 - 12) < 4.5) + 2 * drifting(3000, 1, 0)[:, 0]
    load[3] = 1e6 if fault == "an early outlier" else load[3]
    load[200:] += 300 * (fault == "a jump")
    table = np.column_stack([load.cumsum() if fault == "a meter" else load, 3600 * hours])
    with_clock, without = errors(table, clock=1)[-500:-150], errors(table[:, :1])[-500:-150]
    assert rms(with_clock) < 0.7 * rms(without)
    assert fault == "a meter" or rms(with_clock) < 1.2


def test_a_fleet_at_different_levels_starts_from_each_lanes_reading():
    readings, lanes = drifting(61, 10) + 100 * np.arange(10), np.tile(np.arange(10), 60)
    now, later = readings[:-1].ravel(), readings[1:].ravel()
    values = session(history=True).replay(now[:, None], 0.1 * later, later[:, None], lane=lanes)
    assert np.abs(values - now)[1:].max() < 8


def test_a_clock_that_says_nothing_costs_nothing():
    table = room()
    with_clock = errors(np.column_stack([table, 3600 * np.arange(3000)]), clock=2)
    assert rms(with_clock[1500:]) < 1.01 * rms(errors(table)[1500:])


def test_a_battery_is_predicted_as_well_as_by_its_reading_over_all_rows():
    t = np.arange(4000.0)
    charged, current = t % 1100 / 1100, np.where(t // 1100 % 2, -1.0, 1.0)
    volts = 3.6 + current * (0.5 * charged - 0.25 + 0.05 * np.tanh(30 * charged))
    table = np.column_stack([volts.round(4), current, charged, t])
    same_as_now = volts[:-1] - returns_of(rewards_of(table), volts[-1])
    assert rms(errors(table)) < 1.1 * rms(same_as_now)


def test_a_meter_that_resets_does_no_lasting_harm():
    table = room()
    energy = 1e5 + np.abs(table[:, 1]).cumsum()
    energy[1500:] -= energy[1500]
    after = errors(np.column_stack([table, energy]))[1500:]
    assert rms(after) < 1.3 * rms(errors(table)[1500:])


def test_a_meter_leaves_the_values_of_a_linear_plant_as_they_are():
    table = room(6000)
    with_meter = predicted(np.column_stack([table, np.abs(table[:, 1]).cumsum()]), size=64)
    apart = rms((with_meter - predicted(table, size=64))[4500:])
    assert apart < 0.15 * rms(errors(table)[4500:])  # That adds 1% to the error.


@pytest.mark.long
@pytest.mark.parametrize("row", [30, 1000, 1500])
@pytest.mark.parametrize("reading", [-9999, 60, 1e9])
def test_one_outlier_of_the_predicted_column_is_forgotten(row, reading):
    clean, spoilt = room(), room()
    spoilt[row, 0] = reading
    assert rms(errors(spoilt, clean)[1501:]) < 1.2 * rms(errors(clean)[1501:])


@pytest.mark.parametrize("row", [0, 1, 2, 3])
def test_an_outlier_in_the_first_rows_is_forgotten_by_the_fifth(row):
    clean, spoilt = room(40), room(40)
    spoilt[row, 0] = 1e9
    assert np.abs(errors(spoilt, clean)[4:]).max() < 5


@pytest.mark.parametrize("height", [4, 100])
def test_spikes_that_have_come_back_before_are_not_forecast_to_stay(height):
    clean, rows = room(6000) / [5, 1], np.arange(1500, 6000, 450)
    spiky = clean.copy()
    spiky[rows, 0] += height
    assert np.abs(predicted(spiky) - predicted(clean))[rows].max() < 0.1 * height


def test_the_first_row_of_a_followed_column_is_predicted_by_its_reading():
    table = room(3)
    assert predicted(table)[0] == table[0, 0]
    assert session().replay(table[:-1], [5.0, 7.0], table[1:])[0] == 0


def test_gaps_in_a_column_that_wraps_around_cost_little():
    hour = np.arange(6000) / 6 % 24
    table = np.column_stack([room(6000)[:, 0] / 30 + (hour > 8), hour])
    gappy = table.copy()
    gappy[np.random.default_rng(0).random(6000) < 0.1, 1] = np.nan
    assert rms(errors(gappy, table)[4200:]) < 1.15 * rms(errors(table)[4200:])


@pytest.mark.parametrize("jump", [-15, 1.5, 40, 1e4])
def test_a_jump_surprises_at_once_and_is_followed_by_its_third_reading(jump):
    table, evaluator = room() / [10, 1], session(history=True)
    table[2000:, 0] += jump
    rewards = rewards_of(table)
    evaluator.add_batch(table[:1999], rewards[:1999], table[1:2000])
    steps = [
        evaluator.step(table[t], rewards[t], table[t + 1], level=0.9) for t in range(1999, 2200)
    ]
    assert steps[0].surprise * np.sign(jump) > 5
    misses = [step.value for step in steps[2:]] - table[2002:2201, 0]
    assert np.abs(misses).max() < 0.15 * abs(jump) + 0.5


@pytest.mark.parametrize("is_a_column", [False, True])
def test_rare_large_rewards_are_learnt_in_full(is_a_column):
    x = drifting(4001, 2)
    rewards = x[1:, 1] / 100 + 50 * (np.arange(4000) % 400 == 350)
    x[1:, 0] = 10 * rewards if is_a_column else x[1:, 0]
    evaluator = session()
    evaluator.add_batch(x[:-1], rewards, x[1:])
    assert evaluator.policy_value().value == pytest.approx(10 * rewards.mean(), rel=0.05)
    assert evaluator.values(x).mean() == pytest.approx(10 * rewards.mean(), rel=0.25)


def test_a_column_that_rises_for_ever_is_predicted_ahead():
    total = np.random.default_rng(0).random((6000, 1)).cumsum(axis=0)
    assert rms(errors(total)[5000:5900]) < 1  # "Same as now" lags by 5.


def test_a_rate_stays_near_its_range_even_far_from_the_data():
    x, evaluator = drifting(2001, 2), session()
    values = evaluator.replay(x[:-1], 0.1 * (x[1:, 0] > 0), x[1:])
    values = np.append(values[100:], evaluator.values(10 * x))
    assert -0.1 < values.min() < values.max() < 1.1
    assert (evaluator.estimates(10 * x).value == evaluator.values(10 * x)).all()


def test_undiscounted_values_are_not_forced_far_away_before_the_first_ending():
    x, ends = drifting(301, 2), np.arange(300) % 100 == 99
    values = ilstd.Evaluator(gamma=1).replay(x[:-1], -1.0, x[1:], terminated=ends)
    assert np.abs(values).max() < 1e4


def test_clean_rows_count_as_no_outliers():
    x, evaluator = drifting(201, 6, 0), session()
    evaluator.add_batch(x[:-1], 0.1 * x[1:, 0], x[1:])
    assert evaluator.stats().clipped == 0


def test_a_table_with_its_history_gets_the_values_that_the_stream_would():
    table, evaluator = room(), session(history=True)
    evaluator.add_batch(table[:2000], rewards_of(table)[:2000], table[1:2001])
    together = evaluator.values(table[2000:2010], history=table[:2000])
    each = [evaluator.value(table[t], history=table[:t]) for t in range(2000, 2010)]
    streamed = evaluator.replay(table[2000:2001], rewards_of(table)[2000:2001], table[2001:2002])
    assert together == pytest.approx(each, abs=1e-6)
    assert together[0] == pytest.approx(streamed[0], abs=1e-6)


@pytest.fixture
def short_lived(monkeypatch):
    monkeypatch.setattr(coder, "_MOST_KEPT", 4096)


def changing(before, rows=14_000, at=5000):
    x = drifting(rows + 1, 8, 0.98)
    rewards = 0.1 * (np.abs(x[1:, 3] - x[1:, 4]) > 1.3)
    rewards[:at] = 0.1 * (np.abs(x[1 : at + 1, 0]) > 1) if before == "another alarm" else 0.0
    if before == "idle":
        x[:at] = x[at]
    return x[:-1], rewards, x[1:]


@pytest.mark.long
@pytest.mark.usefixtures("short_lived")
@pytest.mark.parametrize("before", ["another alarm", "idle"])
def test_after_a_change_it_is_as_good_as_a_session_that_began_then(before):
    rows, old = changing(before), session(size=48)
    returns = returns_of(rows[1])[-4000:-50]
    ours = old.replay(*rows)[-4000:-50]
    theirs = session(size=48).replay(*(part[5000:] for part in rows))[-4000:-50]
    assert rms(ours - returns) < 1.08 * rms(theirs - returns)
    assert old.stats().steps == 14_000
    assert "drifting" not in [warning.code for warning in old.policy_value().warnings]


@pytest.mark.usefixtures("short_lived")
def test_features_outlast_a_trial_on_the_same_plant_and_an_idle_spell(monkeypatch):
    monkeypatch.setattr(refitting, "_ROUTINE", 512)
    (x, rewards, next_x), evaluator = changing("another alarm", 9000, 9000), session()
    evaluator.add_batch(x[:4096], rewards[:4096], next_x[:4096])
    first, memory = evaluator.encoder.encode(x[:5]).toarray(), evaluator.stats().memory
    evaluator.add_batch(x[4096:], rewards[4096:], next_x[4096:])
    assert evaluator.stats().memory == memory
    still = np.tile(next_x[-1], (12_000, 1))
    evaluator.add_batch(still, np.zeros(12_000), still)
    assert (evaluator.encoder.encode(x[:5]).toarray() == first).all()


@pytest.mark.usefixtures("short_lived")
def test_a_frozen_encoder_is_never_renewed():
    rows, first = changing("idle", 7000), session()
    first.add_batch(*(part[:100] for part in rows))
    evaluator = ilstd.Evaluator(gamma=GAMMA, encoder=first.encoder)
    evaluator.add_batch(*rows)
    assert evaluator.encoder == first.encoder


@pytest.mark.long
@pytest.mark.parametrize("half_life", [None, 300])
def test_a_renewal_has_the_same_bits_through_steps_and_restarts(tmp_path, monkeypatch, half_life):
    monkeypatch.setattr(coder, "_MOST_KEPT", 2048)
    rows = changing("idle", 4700, 2200)
    whole, parts = (session(8, half_life, history=True) for _ in range(2))
    expected = whole.replay(*rows)
    for at, (start, stop) in enumerate(
        itertools.pairwise([0, 2048, 2100, 2400, 3300, 3400, 3900, 4400, 4700])
    ):
        if at % 2:
            assert (parts.replay(*(p[start:stop] for p in rows)) == expected[start:stop]).all()
        for t in () if at % 2 else range(start, stop):
            parts.step(*(part[t] for part in rows))
        parts.save(tmp_path / "saved.npz")
        parts = ilstd.Evaluator.load(tmp_path / "saved.npz")
    assert parts._learner.age < 4700
    assert learnt_bits(parts) == learnt_bits(whole)


def test_a_renewal_keeps_lanes_apart_and_counts_no_false_starts(monkeypatch):
    monkeypatch.setattr(coder, "_MOST_KEPT", 1024)
    x, evaluator = drifting(2000, 3), ilstd.Evaluator(gamma=GAMMA, signals=2)
    x[:401] = 0.0
    for t in range(0, 1900, 100):
        for lane in range(3 if t < 600 else 2):
            rows = x[t : t + 101, [lane, lane - 1]]
            evaluator.add_batch(rows[:-1], 0.1 * rows[1:], rows[1:], lane=lane)
        evaluator = pickle.loads(pickle.dumps(evaluator))
    stats = evaluator.stats()
    assert evaluator._learner.age < stats.steps == 4400
    assert (stats.discontinuities, stats.episodes, stats.lanes) == (0, 0, 3)
    assert evaluator.policy_value().over == "visits"
    assert np.isfinite(evaluator.estimate(x[1000, :2]).high).all()


def test_the_widest_observations_can_have_a_clock():
    rows = np.random.default_rng(0).normal(size=(65, 514))
    rows[:, 0] = 600 * np.arange(65)
    evaluator = session(size=0, clock=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(coder, "_MOST_KEPT", 64)
        evaluator.add_batch(rows[:-1], rows[1:, 1], rows[1:])
    assert (pickle.loads(pickle.dumps(evaluator)).values(rows) == evaluator.values(rows)).all()


@pytest.mark.parametrize("idle", [0, 20])
@pytest.mark.parametrize("scale", [1 - GAMMA, -1])
def test_a_column_that_starts_after_idling_is_followed_whatever_its_place(idle, scale):
    power = np.r_[np.full(1200, idle), 500 + 40 * drifting(300, 1)[:, 0]]
    table, rewards = np.column_stack([np.full(1500, idle), power]), scale * power[1:]
    levels = scale * power / (1 - GAMMA)
    returns = returns_of(rewards, levels[-1])
    found = session(history=True).replay(table[:-1], rewards, table[1:])
    assert rms((found - returns)[1250:1450]) < 2 * rms((levels[:-1] - returns)[1250:1450])
