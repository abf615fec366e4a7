"""The default method on dense rows: its sums, its bits, and its choice of ridge."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ilstd
from ilstd_lab.bench import workloads
from tests.support import oracle
from tests.support.streams import inside, learnt_bits, random_stream

FEATURES = 40
seeds = st.integers(0, 2**32)


def dense_stream(seed, rows, **options):
    return random_stream(seed, rows, FEATURES, active=60, extras=True, **options)


@settings(max_examples=12)
@given(seeds, st.sampled_from([0.0, 0.6, 1.0]), st.sampled_from([1, 3]), st.sampled_from([None, 9]))
def test_sums_and_residual_match_the_equations(layouts, seed, lam, signals, half_life):
    shared = {"features": FEATURES, "gamma": 0.9, "lam": lam, "signals": signals}
    stream = dense_stream(seed, 150, signals=signals)
    reference = oracle.Oracle(**shared, half_life=half_life)
    for t in range(len(stream)):
        reference.add(*stream.dense(t), lambda *_: None)
    with layouts["hashed"]():  # Dense rows must not depend on what suits sparse ones.
        evaluator = ilstd.Evaluator(**shared, half_life=half_life, trace_cutoff=0)
        stream.feed(evaluator)
        found, state = inside(evaluator), evaluator._learner.state
    assert evaluator._learner.stack
    for part in "abc":
        np.testing.assert_allclose(getattr(found, part), getattr(reference, part), atol=1e-7)
    weights, order = state.weights, found.order_seen.argsort()
    prior = (weights.prior_rhs - weights.ridge * weights.theta)[:, order]
    mu = found.b - found.theta @ found.a.T + prior / state.counters["sample_weight"]
    np.testing.assert_allclose(found.mu, mu, atol=1e-6)
    assert evaluator.stats().discontinuities == 0


@settings(max_examples=8)
@given(seeds, st.sampled_from([0.0, 0.9]), st.sampled_from([None, 50]))
def test_batches_and_restarts_change_no_bit(tmp_path_factory, seed, lam, half_life):
    shared = {"features": FEATURES, "gamma": 0.9, "lam": lam, "half_life": half_life}
    stream, path = dense_stream(seed, 400), tmp_path_factory.mktemp("dense") / "saved.npz"
    whole, parts = ilstd.Evaluator(**shared), ilstd.Evaluator(**shared)
    predicted = stream.feed(whole, method="replay")
    edges = [0, 1, 2, *np.sort(np.random.default_rng(seed).integers(3, 400, 6)), 400]
    for start, stop in itertools.pairwise(edges):
        assert (stream.feed(parts, start, stop, method="replay") == predicted[start:stop]).all()
        parts.save(path)
        parts = ilstd.Evaluator.load(path)
    assert learnt_bits(parts) == learnt_bits(whole)


def test_indicators_and_rows_of_few_features_are_not_stacked():
    graded, binary = np.random.default_rng(0).random((2, 101, FEATURES))
    for phi in (graded * (np.arange(FEATURES) < 7), (binary < 0.5) * 2.0):
        evaluator = ilstd.Evaluator(features=FEATURES, gamma=0.9)
        evaluator.add_batch(phi[:-1], 1.0, phi[1:])
        assert evaluator.stats().steps == 100
        assert not evaluator._learner.stack


@pytest.mark.parametrize("noise", [0.0, 300.0])
def test_the_ridge_follows_the_noise(noise):
    work, random = workloads.dense_correlated(8000, 0), np.random.default_rng(1)
    reward = work.reward + noise * random.normal(size=len(work))
    chosen, sums = (
        ilstd.Evaluator(**work.settings, method=method)
        for method in (ilstd.ILSTD(), ilstd.ILSTD(updates=0, refine=False))
    )
    errors = []
    for evaluator in (chosen, sums):
        evaluator.add_batch(work.phi, reward, work.next_phi)
    for ridge in 10.0 ** np.arange(-4, 4):
        sums.solve(ridge)
        errors.append(work.rmse(sums))
    assert work.rmse(chosen) < 1.4 * min(errors) < max(errors)


def test_merged_dense_sessions_go_on_stacking(client, name):
    work = workloads.dense_correlated(3000, 0)
    for part, rows in enumerate((slice(1000), slice(1000, 2000))):
        with client.create_session(f"{name}-{part}", **work.settings).writer() as writer:
            writer.add_batch(work.phi[rows], work.reward[rows], work.next_phi[rows])
    merged = client.merge_sessions(name, [f"{name}-0", f"{name}-1"])
    with merged.writer() as writer:
        writer.add_batch(work.phi[2000:], work.reward[2000:], work.next_phi[2000:])
    assert work.rmse(merged) == pytest.approx(work.rmse(work.learn()), rel=0.25)


@pytest.mark.parametrize("idle", [np.eye(200)[0], np.ones(200)], ids=["sparse", "constant"])
@pytest.mark.parametrize("declared", [200, 10**6])
def test_how_a_session_learns_does_not_hang_on_its_first_rows(idle, declared):
    random = np.random.default_rng(0)
    x, weights = random.normal(size=(2001, 200)), np.r_[0, random.normal(0, 0.02, 199)]
    x[:, 0], rewards = 1, x[:1500] @ weights + random.normal(size=1500)

    def rows(dense):
        return ilstd.sparse(np.broadcast_to(np.arange(200), dense.shape), dense)

    def error(count):
        evaluator, still = ilstd.Evaluator(features=declared, gamma=0.5), np.tile(idle, (count, 1))
        evaluator.add_batch(rows(still), 0.0, rows(still), terminated=True)
        evaluator.add_batch(rows(x[:1500]), rewards, rows(x[1:1501]))
        return np.std(evaluator.values(rows(x[1501:])) - x[1501:] @ weights)

    assert max(error(100), error(20_000)) < 1.15 * error(0)


@pytest.mark.parametrize("method", [ilstd.ILSTD(refine=False), ilstd.ILSTD(ridge=0.5)], ids=repr)
def test_dense_vectors_change_nothing_but_rounding(method):
    """Features that were seen once, long ago, keep the same rows from counting as dense."""
    stream, weights = dense_stream(0, 200), []
    for unused in (100, 1000):
        evaluator = ilstd.Evaluator(features=2000, gamma=0.9, lam=0.8, method=method)
        evaluator.add(ilstd.sparse([]), 0.0, ilstd.sparse(100 + np.arange(unused)), truncated=True)
        stream.feed(evaluator)
        weights.append(evaluator.weights())
        assert bool(evaluator._learner.state.matrix.held.size) == (unused == 100)
    np.testing.assert_allclose(*weights, rtol=1e-3, atol=1e-3)


def test_a_large_table_is_read_in_place_with_the_bits_of_a_copy():
    x = np.maximum(np.random.default_rng(0).normal(size=(601, FEATURES)), 0)
    viewed, copied = (ilstd.Evaluator(features=FEATURES, gamma=0.9, lam=0.5) for _ in range(2))
    copied.add_batch(np.asfortranarray(x[:-1]), x[1:, 0], x[1:])
    viewed.add_batch(x[:-1], x[1:, 0], x[1:])
    x[:] = np.nan
    assert learnt_bits(viewed) == learnt_bits(copied)
