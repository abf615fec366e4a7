import numpy as np
import pytest

import ilstd
from tests.support.servers import SOAK


def visit(evaluator, states, reward):
    """One-step episodes in each of `states`."""
    evaluator.add_batch(ilstd.sparse(np.asarray(states)[:, None]), reward, None, terminated=True)


def test_it_follows_a_drifting_reward_where_a_session_without_forgetting_averages():
    forgetful, plain = (ilstd.Evaluator(features=2, gamma=0.9, half_life=h) for h in (100, None))
    for evaluator in (forgetful, plain):
        visit(evaluator, [0] * 2000, 1.0)
        visit(evaluator, [0] * 2000, 5.0)
    assert forgetful.value([1, 0]) == pytest.approx(5, abs=0.01)
    assert plain.value([1, 0]) == pytest.approx(3, abs=0.05)


@pytest.mark.long
@pytest.mark.parametrize("method", [ilstd.ILSTD(), ilstd.ILSTD(refine=False)], ids=repr)
def test_a_state_left_for_thousands_of_half_lives_keeps_its_value(method):
    evaluator = ilstd.Evaluator(features=3, gamma=0.9, lam=0.5, half_life=10, method=method)
    visit(evaluator, [0] * 50, 7.0)
    steps = 100_000 if SOAK else 25_000  # A weight underflows after about 1,100 half-lives.
    visit(evaluator, [1, 2] * (steps // 2), np.random.default_rng(0).normal(-3, 0.1, steps))
    np.testing.assert_allclose(evaluator.weights(), [7, -3, -3], atol=0.1)
    evaluator.solve()
    assert evaluator.value([1, 0, 0]) == pytest.approx(7, abs=0.1)


def test_what_has_faded_is_freed():
    evaluator = ilstd.Evaluator(features=10**6, gamma=0.9, half_life=200)
    states = np.random.default_rng(0).integers(0, 10**6, (3001, 8))
    evaluator.add_batch(ilstd.sparse(states[:-1]), 1.0, ilstd.sparse(states[1:]))
    full = evaluator.stats()
    visit(evaluator, [0] * 8000, 1.0)
    faded = evaluator.stats()
    assert faded.entries < 10 < 100_000 < full.entries
    assert faded.memory < 0.6 * full.memory


def test_a_half_life_of_one_step_does_not_solve_at_every_step():
    x = np.random.default_rng(0).normal(size=(301, 2))
    evaluator = ilstd.Evaluator(gamma=0.5, half_life=1, encoder=ilstd.Auto(size=64))
    assert np.isfinite(evaluator.replay(x[:-1], x[1:, 0], x[1:])).all()
    assert evaluator.stats().refinements + evaluator.stats().recoveries < 150
