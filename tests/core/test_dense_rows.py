"""The default method on dense rows: its sums, its bits, and its choice of ridge."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ilstd
from ilstd_core.kernels import algebra
from ilstd_lab.bench import workloads
from tests.support import oracle
from tests.support.streams import inside, learnt_bits, random_stream

FEATURES = 40
seeds = st.integers(0, 2**32)


def dense_stream(seed, rows, **options):
    return random_stream(seed, rows, FEATURES, active=30, extras=True, **options)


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
    assert evaluator._learner.blend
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


def test_indicators_and_rows_of_few_features_stay_sparse():
    graded, binary = np.random.default_rng(0).random((2, 101, FEATURES))
    for phi in (graded * (np.arange(FEATURES) < 7), (binary < 0.5) * 2.0):
        evaluator = ilstd.Evaluator(features=FEATURES, gamma=0.9)
        evaluator.add_batch(phi[:-1], 1.0, phi[1:])
        assert evaluator.stats().steps == 100
        assert not evaluator._learner.blend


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


def test_merged_dense_sessions_go_on_blending(client, name):
    work = workloads.dense_correlated(3000, 0)
    for part, rows in enumerate((slice(1000), slice(1000, 2000))):
        with client.create_session(f"{name}-{part}", **work.settings).writer() as writer:
            writer.add_batch(work.phi[rows], work.reward[rows], work.next_phi[rows])
    merged = client.merge_sessions(name, [f"{name}-0", f"{name}-1"])
    with merged.writer() as writer:
        writer.add_batch(work.phi[2000:], work.reward[2000:], work.next_phi[2000:])
    assert work.rmse(merged) == pytest.approx(work.rmse(work.learn()), rel=0.25)


@given(seeds, st.integers(1, 70), st.integers(1, 200), st.integers(1, 40))
def test_products_and_solves_match_numpy(seed, rows, depth, columns):
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(rows, depth)), random.normal(size=(depth, columns))
    np.testing.assert_allclose(algebra.matmul(a, b), a @ b, atol=1e-11)
    square, ridge = a @ a.T / depth + 0.01 * random.normal(size=(rows, rows)), np.ones(rows)
    expected = np.linalg.solve(square + np.diag(ridge), a @ b)
    np.testing.assert_allclose(algebra.solve(square, ridge, a @ b), expected, atol=1e-9)
