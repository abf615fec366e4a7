"""Long horizons, late features and ill-scaled ones, against solutions computed here."""

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import ilstd
from ilstd_lab.bench import workloads


def one_hot(states):
    return ilstd.sparse(np.asarray(states)[:, None])


def tabular_lstd(size, states, rewards, following, discounts, ridge=1e-9):
    visits = scipy.sparse.diags_array(np.bincount(states, minlength=size) + ridge)
    moves = scipy.sparse.coo_array((discounts, (states, following)), shape=(size, size))
    return scipy.sparse.linalg.spsolve((visits - moves).tocsc(), np.bincount(states, rewards, size))


def test_values_cross_a_large_gridworld_without_discounting():
    side, random = 40, np.random.default_rng(0)
    x, y, path = 0, 0, []
    for dx, dy in np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])[
        random.integers(0, 4, 300_000)
    ].tolist():
        path.append(x * side + y)
        x, y = min(max(x + dx, 0), side - 1), min(max(y + dy, 0), side - 1)
        x, y = (0, 0) if path[-1] == side**2 - 1 else (x, y)
    states, following = np.array(path[:-1]), np.array(path[1:])
    ended = states == side**2 - 1
    evaluator = ilstd.Evaluator(features=side**2, gamma=1)
    evaluator.add_batch(one_hot(states), -1.0, one_hot(following), terminated=ended)
    exact = tabular_lstd(side**2, states, -np.ones(states.size), following, 1.0 - ended)
    assert evaluator.weights().mean() == pytest.approx(exact.mean(), rel=0.2)


def test_a_ring_too_large_to_factorise_is_learnt_from_shuffled_samples_and_solved():
    size, random = 5000, np.random.default_rng(0)
    states = random.integers(0, size, 200_000)
    following, rewards = (
        (states + random.integers(0, 3, states.size)) % size,
        1 + np.sin(states / 99),
    )
    evaluator = ilstd.Evaluator(features=size, gamma=0.999)
    evaluator.add_batch(one_hot(states), rewards, one_hot(following))
    given = size, states, rewards, following, np.full(states.size, 0.999)
    np.testing.assert_allclose(evaluator.weights(), tabular_lstd(*given), rtol=0.01)
    evaluator.solve(1e-3)
    np.testing.assert_allclose(evaluator.weights(), tabular_lstd(*given, ridge=1e-3), rtol=1e-8)


def test_a_solve_that_finds_no_solution_says_so_and_changes_nothing():
    states = np.random.default_rng(0).permutation(5000)  # One loop that earns for ever.
    evaluator = ilstd.Evaluator(features=5000, gamma=1, method=ilstd.ILSTD(updates=0, refine=False))
    evaluator.add_batch(one_hot(states), 1.0, one_hot(np.roll(states, -1)))
    with pytest.raises(ilstd.InvalidInput, match="larger ridge"):
        evaluator.solve(0)
    assert not evaluator.weights().any()


@pytest.mark.parametrize("half_life", [None, 500])
def test_the_level_of_a_long_horizon_is_found_and_kept(half_life):
    x = workloads.wander(20_000, 3, 0.98, 0.9, 0)[0]
    evaluator = ilstd.Evaluator(
        encoder=ilstd.Tiles([-3] * 3, [3] * 3), gamma=0.999, half_life=half_life
    )
    np.testing.assert_allclose(evaluator.replay(x[:-1], 1.0, x[1:])[5000:], 1000, rtol=0.01)


def test_a_sensor_that_ramps_up_from_zero_causes_no_spike():
    evaluator = ilstd.Evaluator(features=2, gamma=0.9)
    x = np.column_stack([np.ones(3021), [0] * 3000 + [1e-6, *np.linspace(0.1, 1, 20)]])
    np.testing.assert_allclose(evaluator.replay(x[:-1], 1.0, x[1:])[2990:], 10, rtol=0.01)


def test_raw_features_far_from_zero_are_learnt():
    noise = np.random.default_rng(0).normal(size=50_000)
    phi = np.vander(100 + noise, 3)
    evaluator = ilstd.Evaluator(features=3, gamma=np.float32(0))
    evaluator.add_batch(phi, noise**2, phi)
    np.testing.assert_allclose(evaluator.values(phi), noise**2, atol=0.01)
