"""What `Auto` learns from raw observations, and what it must not depend on."""

import functools
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ilstd
from ilstd_core.encoders.auto import coder
from ilstd_lab.bench import workloads
from tests.support import oracle
from tests.support.streams import inside, learnt_bits

SMALL = 32


def rms(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


@functools.cache
def wander():
    """A walk whose values are known, and a third column that follows the first."""
    x, reward, value = workloads.wander(5000, 2, 0.9, 0.9, 0)
    return np.column_stack([x, x[:, 0] + 0.1 * np.sin(np.arange(len(x)))]), reward, value[:-1]


def predictions(x, reward, gamma=0.9, **encoder):
    evaluator = ilstd.Evaluator(gamma=gamma, encoder=ilstd.Auto(**{"size": SMALL, **encoder}))
    return evaluator.replay(x[:-1], reward, x[1:])


def error_on(x):
    _, reward, value = wander()
    return rms((predictions(x, reward) - value)[2500:])


@functools.cache
def clean_error():
    return error_on(wander()[0])


def messy(seed, rows):
    """Three lanes of numbers and labels, with gaps and episodes, as keywords of `add_batch`."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows + 3, 3)).astype(object)
    x[:, 2] = [f"mode {random.integers(1 + t // 40)}" for t in range(rows + 3)]
    x[random.random(x.shape) < 0.05] = None
    flags = {name: random.random(rows) < 0.03 for name in ("terminated", "truncated")}
    reward = random.normal(size=(rows, 2))
    return {
        "phi": x[:-3],
        "reward": reward,
        "next_phi": x[3:],
        "lane": 7 - np.arange(rows) % 3,
        **flags,
    }


def test_it_learns_a_curved_value_function_with_nothing_set():
    x, reward, value = wander()
    evaluator = ilstd.Evaluator(gamma=0.9)
    evaluator.add_batch(x[:-1], reward, x[1:])
    assert rms(evaluator.values(x[:-1]) - value) < 0.35 * value.std()  # A line's error is 1.
    encoded = evaluator.encoder.encode(x[:50]) @ evaluator.weights()
    np.testing.assert_allclose(encoded, evaluator.values(x[:50]), rtol=1e-9)


@pytest.mark.parametrize("method", [ilstd.ILSTD(), ilstd.ILSTD(ridge=1.0), ilstd.LSTD(1.0)])
def test_after_a_refit_the_sums_are_those_of_the_new_features(method):
    x, reward, _ = wander()
    evaluator = ilstd.Evaluator(
        gamma=0.9, encoder=ilstd.Auto(size=8), method=method, trace_cutoff=0
    )
    evaluator.add_batch(x[:256], reward[:256], x[1:257])
    phi = evaluator.encoder.encode(x[:257]).toarray()[:, :12]
    reference, found = oracle.Oracle(12, 0.9, 0.9), inside(evaluator)
    for t in range(256):
        reference.add(phi[t], reward[t], phi[t + 1], False, False, 0, 0.9, 1.0, lambda *_: None)
    np.testing.assert_allclose(found.a[:12, :12], reference.a, atol=1e-8)
    np.testing.assert_allclose(found.b[:, :12], reference.b, atol=1e-8)


@settings(max_examples=6)
@given(st.integers(0, 2**32), st.booleans(), st.sampled_from([None, 40]))
def test_batches_and_restarts_change_no_bit(tmp_path_factory, seed, history, half_life):
    encoder, rows = ilstd.Auto(history=history, size=8), messy(seed, 330)
    shared = {"gamma": 0.9, "signals": 2, "encoder": encoder, "half_life": half_life}
    path = tmp_path_factory.mktemp("auto") / "saved.npz"
    edges = [0, 1, 2, 3, *np.unique(np.random.default_rng(seed).integers(4, 330, 5)), 330]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(coder, "_MOST_KEPT", 256)  # So that the last refit is passed too.
        whole, parts = ilstd.Evaluator(**shared), ilstd.Evaluator(**shared)
        predicted = whole.replay(**rows)
        for start, stop in itertools.pairwise(edges):
            part = {name: column[start:stop] for name, column in rows.items()}
            assert (parts.replay(**part) == predicted[start:stop]).all()
            parts.save(path)
            parts = ilstd.Evaluator.load(path)
        assert parts.encoder == whole.encoder
        assert (parts.weights() == whole.weights()).all()
        assert learnt_bits(parts)["batch_errors"] == learnt_bits(whole)["batch_errors"]


def test_step_answers_with_the_features_of_a_refit_within_its_batch():
    x, reward, _ = wander()
    evaluator = ilstd.Evaluator(gamma=0.9, encoder=ilstd.Auto(size=8))
    evaluator.add_batch(x[:200], reward[:200], x[1:201])
    stepped = evaluator.step(x[200:300], reward[200:300], x[201:301])
    np.testing.assert_allclose(stepped, evaluator.values(x[201:301]), rtol=1e-9)


def test_units_and_offsets_change_nothing():
    x, reward, _ = wander()
    plain = predictions(x[:601], reward[:600])
    converted = predictions(x[:601] * [1e-9, 1e9, 1] + [0, -5e10, 273.15], 100 * reward[:600] + 50)
    assert rms((converted[1:] - 500) / 100 - plain[1:]) < 0.01 * plain.std()


@pytest.mark.parametrize("row", [0, 100, 3000])
def test_one_wild_value_changes_little(row):
    x = wander()[0].copy()
    x[row, 1] = -1e12
    assert error_on(x) < 1.2 * clean_error()


def test_a_state_far_from_the_data_or_with_an_unseen_label_is_said_to_be_unseen():
    x, evaluator = np.sin(0.1 * np.arange(601)), ilstd.Evaluator(gamma=0.5)
    rows = list(zip(x, itertools.cycle("ab")))
    evaluator.add_batch(rows[:-1], x[1:], rows[1:])
    for state, is_unseen in [((1.1, "a"), False), ((100, "a"), True), ((0, "typo"), True)]:
        estimate = evaluator.estimate(state)
        assert ("unseen_state" in [each.code for each in estimate.warnings]) == is_unseen
        assert np.isinf(estimate.high) == is_unseen


def test_a_column_may_start_constant():
    x = wander()[0]
    late = np.where((np.arange(len(x)) < 300)[:, None] & [False, True, False], 0.0, x)
    assert error_on(late) < 1.5 * clean_error()


def test_missing_cells_are_filled_in_from_related_ones():
    x = wander()[0].copy()
    x[np.random.default_rng(0).random(len(x)) < 0.2, 0] = np.nan
    assert error_on(x) < 1.2 * clean_error()


def test_columns_of_noise_do_little_harm():
    x = wander()[0]
    assert error_on(np.hstack([x, np.random.default_rng(0).normal(size=(len(x), 20))])) < (
        0.5 * wander()[2].std()
    )


def test_no_prediction_depends_on_a_later_row():
    x, reward, _ = wander()
    spoilt = x[:401].copy()
    spoilt[300:] *= 1e6
    first, second = (predictions(rows, reward[:400], history=True) for rows in (x[:401], spoilt))
    assert (first[:300] == second[:300]).all()


def test_on_a_random_walk_it_is_as_good_as_same_as_now():
    random = np.random.default_rng(0)
    x = np.column_stack([random.normal(size=4000).cumsum(), random.normal(size=4000)])
    predicted = predictions(x, 0.1 * x[1:, 0], history=True)
    noise = rms(0.9 ** np.arange(200)) * 200**0.5  # The error of "same as now", which is exact.
    assert rms((predicted - x[:-1, 0])[2000:]) < 0.32 * noise  # That adds 5% to it.


def test_history_shows_what_the_observation_hides():
    level = np.sin(0.2 * np.arange(3000))[:, None]
    weights = 0.1 * 0.9 ** np.arange(200)
    truth = np.array([level[t + 1 : t + 201, 0] @ weights for t in (2700, 2708)])
    evaluator = ilstd.Evaluator(gamma=0.9, encoder=ilstd.Auto(history=True, size=SMALL))
    evaluator.add_batch(level[:2000], 0.1 * level[1:2001, 0], level[1:2001])
    told = [evaluator.value(level[t], history=level[t - 300 : t]) for t in (2700, 2708)]
    assert told == pytest.approx(truth, abs=0.01)
    # Without its history a level may be rising or falling, and the answer is the mean of the two.
    in_phase = weights @ np.cos(0.2 * np.arange(1, 201))
    assert evaluator.value([0.5]) == pytest.approx(0.5 * in_phase, abs=0.1)


def test_a_state_gets_a_finite_interval_with_its_history_or_without():
    random = np.random.default_rng(0)
    level = np.sin(0.2 * np.arange(3000))[:, None] + random.normal(0, 0.05, (3000, 1))
    evaluator = ilstd.Evaluator(gamma=0.9, encoder=ilstd.Auto(history=True, size=SMALL))
    evaluator.add_batch(level[:2048], 0.1 * level[1:2049, 0], level[1:2049])  # Ends at a refit.
    told, bare = (evaluator.estimate(level[2700], history=h) for h in (level[2400:2700], None))
    truth = 0.1 * 0.9 ** np.arange(200) @ np.sin(0.2 * np.arange(2701, 2901))
    assert told.value == pytest.approx(truth, abs=0.06)
    assert bare.value == evaluator.value(level[2700])
    assert told.standard_error < min(bare.standard_error, 0.05)
    assert bare.standard_error < 0.3
