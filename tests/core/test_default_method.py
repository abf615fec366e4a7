"""With nothing tuned, the default method is about as accurate as exact LSTD."""

import numpy as np
import pytest

import ilstd
from ilstd.simulators import BoyanChain, MountainCar
from ilstd_lab.bench import accuracy, workloads
from tests.support.streams import inside

lams = pytest.mark.parametrize("lam", [0.0, 0.9])


def against_lstd(runs, lam):
    return accuracy.default_error(runs, lam) / min(accuracy.lstd_errors(runs, lam).values())


@lams
@pytest.mark.parametrize(
    "problem", [*map(BoyanChain, (4, 25, 100)), MountainCar(hard=False), MountainCar()], ids=repr
)
def test_it_is_close_to_lstd_at_its_best_ridge_after_100_episodes(problem, lam):
    assert against_lstd([workloads.episodes(problem, 100, seed) for seed in range(5)], lam) < 1.15


@pytest.mark.long
@lams
def test_values_reach_the_far_end_of_a_very_long_chain(lam):
    runs = [workloads.episodes(BoyanChain(600), 50, seed) for seed in range(10)]
    assert against_lstd(runs, lam) < 1.15


@pytest.mark.long
@lams
def test_it_ends_at_lstd_though_for_long_no_lane_has_ended_an_episode(lam):
    runs = [workloads.interleaved_cars(80, rounds, seed) for rounds in (1, 2) for seed in range(2)]
    assert against_lstd(runs, lam) < 1.15
    assert runs[0].learn(lam=lam).stats().recoveries > 0


@lams
def test_it_solves_bairds_counterexample_where_unguarded_steps_diverge(lam):
    for steps in (3000, 4321, 10_000):
        assert (
            accuracy.default_error([workloads.baird(steps, seed) for seed in range(3)], lam) < 0.05
        )
    unguarded = workloads.baird(10_000, 0).learn(method=ilstd.ILSTD(refine=False))
    assert unguarded.stats().state == "diverged"


@lams
def test_the_units_of_features_do_not_matter(lam):
    run = workloads.dense_correlated(3000, 0)
    rescaled = run.rescaled(1)
    assert rescaled.rmse(rescaled.learn(lam=lam)) == pytest.approx(
        run.rmse(run.learn(lam=lam)), rel=0.02
    )


@pytest.mark.long
@lams
def test_an_offset_in_the_rewards_does_no_harm(lam):
    assert (
        against_lstd(
            [workloads.dense_correlated(5000, seed).offset(1000) for seed in range(15)], lam
        )
        < 1.15
    )


@pytest.mark.long
def test_it_beats_lstd_with_a_token_ridge_where_many_features_are_rare():
    run = workloads.wide(8000, 0)
    evaluator = run.learn()
    learnt = run.rmse(evaluator)
    evaluator.solve(1e-3)
    assert learnt < run.rmse(evaluator)


def test_clean_data_is_fitted_without_bias():
    evaluator, states = ilstd.Evaluator(features=5, gamma=1), np.tile(np.eye(5), (100, 1))
    evaluator.add_batch(states, 1.0, np.roll(states, -1, axis=0), terminated=states[:, 4] == 1)
    np.testing.assert_allclose(evaluator.weights(), [5, 4, 3, 2, 1], atol=1e-6)


def test_news_moves_the_weights_at_once_however_long_the_session():
    run = workloads.episodes(MountainCar(), 1000, 0)
    evaluator, state = run.learn(), run.phi.part(0, 1)
    before = evaluator.value(state)
    evaluator.add(state, 1000.0, None, terminated=True)
    assert evaluator.value(state) > before


def test_mu_stays_the_residual_between_solves():
    evaluator = workloads.episodes(MountainCar(features=700), 300, 0).learn(
        method=ilstd.ILSTD(ridge=0.5)
    )
    found = inside(evaluator)
    residual = found.b - found.theta @ found.a.T - 0.5 * found.theta
    assert abs(found.mu - residual).max() < 1e-9 * abs(found.b).max()


def test_solve_gives_the_solution_for_the_ridge():
    evaluator = workloads.episodes(BoyanChain(25), 20, 0).learn(lam=0.5)
    found = inside(evaluator)
    for ridge in (0, 1e-3, 5):
        evaluator.solve(ridge)
        expected = np.linalg.solve(found.a + ridge * np.eye(25), found.b[0])
        np.testing.assert_allclose(evaluator.weights(), expected, atol=1e-8)


def test_solve_converges_when_there_are_too_many_features_to_factorise():
    run = workloads.wide(3000, 0)
    evaluator = run.learn(method=ilstd.ILSTD(updates=0, refine=False, ridge=0.1))
    evaluator.solve()
    assert evaluator.stats().seen_features > 4096
    assert evaluator.stats().residual < 1e-6
