"""The figures that say whether an estimate is any good."""

import numpy as np
import pytest

import ilstd
from ilstd.simulators import BoyanChain, MountainCar
from ilstd_lab.bench import workloads


def test_the_errors_are_those_of_each_prediction_against_its_return():
    run, evaluator = BoyanChain(25).episodes(1, 3), ilstd.Evaluator(features=25, gamma=0.97)
    predictions = evaluator.replay(run.phi, run.reward, run.next_phi, terminated=run.terminated)
    returns = [run.reward[t:] @ 0.97 ** np.arange(len(run) - t) for t in range(len(run))]
    stats = evaluator.stats()
    assert stats.scored == len(run)
    assert stats.prediction_error == pytest.approx(np.sqrt(np.mean((predictions - returns) ** 2)))
    assert stats.constant_error == pytest.approx(np.std(returns))


def test_a_learnt_session_beats_the_constant_and_knows_what_a_start_is_worth():
    stats = workloads.episodes(BoyanChain(25), 200, 0).learn().stats()
    assert stats.prediction_error < stats.constant_error / 5
    assert stats.start_value == pytest.approx(-192, abs=1)


def test_a_continuing_stream_is_scored_for_each_signal():
    x = workloads.wander(20_000, 2, 0.9, 0.8, 0)[0]
    evaluator = ilstd.Evaluator(features=2, gamma=0.8, signals=2)
    rewards = np.column_stack([x[:-1, 0], np.random.default_rng(1).normal(size=20_000)])
    evaluator.add_batch(x[:-1], rewards, x[1:])
    stats = evaluator.stats()
    assert stats.scored > 19_900
    assert stats.prediction_error[0] < 0.6 * stats.constant_error[0]
    assert stats.prediction_error[1] == pytest.approx(1 / np.sqrt(1 - 0.8**2), rel=0.1)


@pytest.mark.parametrize(
    "why", [{"truncated": np.arange(500) % 20 == 19}, {"ratio": 0.5}], ids=["truncated", "ratio"]
)
def test_returns_that_are_cut_short_or_off_policy_are_not_scored(why):
    evaluator = ilstd.Evaluator(features=1, gamma=0.9)
    evaluator.add_batch(np.ones((500, 1)), 1.0, np.ones((500, 1)), **why)
    assert (evaluator.stats().scored, evaluator.stats().prediction_error) == (0, None)


def test_each_signal_learns_as_it_would_alone():
    run = MountainCar().episodes(20)
    rewards = np.column_stack([run.reward, np.random.default_rng(0).random(len(run))])
    settings = {"features": 10_000, "gamma": 0.99, "lam": 0.5, "method": ilstd.ILSTD(refine=False)}
    shared = ilstd.Evaluator(signals=2, **settings)
    shared.add_batch(run.phi, rewards, run.next_phi, terminated=run.terminated)
    for signal in range(2):
        alone = ilstd.Evaluator(**settings)
        alone.add_batch(run.phi, rewards[:, signal], run.next_phi, terminated=run.terminated)
        assert np.array_equal(shared.weights()[:, signal], alone.weights())


def test_coverage_counts_the_least_seen_feature():
    evaluator = ilstd.Evaluator(features=9, gamma=0.5)
    evaluator.add_batch(ilstd.sparse([[1, 1], [1, 2], [1, 3]]), 0.0, ilstd.sparse([[4, 4]] * 3))
    queries = [ilstd.sparse(indices) for indices in ([1], [1, 2], [1, 4], [8], [])]
    assert evaluator.coverage(queries).tolist() == [3, 1, 0, 0, 0]
