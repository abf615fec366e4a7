"""The kernel against dense NumPy, after every step."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ilstd
from ilstd import ILSTD, LSTD, TD, Schedule
from tests.support import oracle
from tests.support.streams import inside, random_stream

FEATURES = 40
seeds = st.integers(0, 2**32)
lams = st.sampled_from([0.0, 0.6, 1.0])
schedules = st.builds(
    Schedule, st.just(0.02), st.just(10), per=st.sampled_from(["none", "episode", "step"])
)
coordinate_methods = st.builds(
    ILSTD,
    updates=st.integers(0, 3),
    selection=st.sampled_from(["scaled", "greedy"]),
    step=st.sampled_from(["auto", "steepest"]) | schedules,
    refine=st.just(False),
    ridge=st.sampled_from([None, 0.3]),
)


def compare(evaluator, reference, stream, move, parts):
    for t in range(len(stream)):
        stream.feed_one(evaluator, t)
        found = inside(evaluator)
        reference.order = found.order_seen
        reference.add(*stream.dense(t), move)
        if abs(reference.theta).max() > 1e6:
            return  # The unguarded rule can blow up, and the kernel then stops stepping.
        for part in parts:
            expected = getattr(reference, part)
            tolerance = 1e-8 * (1 + abs(expected).max())
            assert abs(getattr(found, part) - expected).max() < tolerance, (part, t)
    stats = evaluator.stats()
    assert (stats.steps, stats.episodes) == (reference.steps, reference.episodes)
    assert stats.discontinuities == 0


@pytest.mark.parametrize("layout", ["dense", "hashed"])
@given(seeds, coordinate_methods, lams, st.sampled_from([1, 3]), st.booleans())
def test_ilstd_matches_the_equations(layouts, layout, seed, method, lam, signals, extras):
    shared = {"features": FEATURES, "gamma": 0.9, "lam": lam, "signals": signals}
    stream = random_stream(seed, 50, FEATURES, signals=signals, extras=extras)
    reference = oracle.Oracle(**shared, ridge=method.ridge or 0)
    with layouts[layout]():
        evaluator = ilstd.Evaluator(**shared, method=method, trace_cutoff=0)
        move = oracle.coordinate_steps(method)
        compare(evaluator, reference, stream, move, ["a", "b", "c", "mu", "theta"])
        assert evaluator._learner.state.matrix.is_dense == (layout == "dense")


@pytest.mark.long
@pytest.mark.parametrize("layout", ["dense", "hashed"])
@given(seeds, lams, st.sampled_from([3.5, 20]), st.sampled_from(["auto", "steepest"]) | schedules)
def test_forgetting_matches_the_equations(layouts, layout, seed, lam, half_life, step):
    shared = {"features": FEATURES, "gamma": 0.9, "lam": lam, "half_life": half_life}
    method, stream = ILSTD(step=step, refine=False), random_stream(seed, 50, FEATURES, extras=True)
    with layouts[layout]():
        evaluator = ilstd.Evaluator(**shared, method=method, trace_cutoff=0)
        move = oracle.coordinate_steps(method)
        compare(evaluator, oracle.Oracle(**shared), stream, move, ["a", "b", "c", "mu", "theta"])


@given(seeds, lams, schedules, st.sampled_from([0, 0.05]))
def test_td_matches_the_equations_with_a_trace_cutoff(seed, lam, schedule, cutoff):
    shared = {"features": FEATURES, "gamma": 0.9, "lam": lam, "signals": 2}
    evaluator = ilstd.Evaluator(**shared, method=TD(schedule), trace_cutoff=cutoff)
    stream = random_stream(seed, 60, FEATURES, signals=2, extras=True)
    reference = oracle.Oracle(**shared, cutoff=cutoff)
    compare(evaluator, reference, stream, oracle.td_steps(schedule), ["theta"])


@given(seeds, lams)
def test_lstd_is_exact_after_every_step(seed, lam):
    shared = {"features": FEATURES, "gamma": 0.9, "lam": lam, "signals": 2}
    evaluator = ilstd.Evaluator(**shared, method=LSTD(omega=0.5), trace_cutoff=0)
    stream = random_stream(seed, 50, FEATURES, signals=2, extras=True)
    move = oracle.exact_solutions(0.5)
    compare(evaluator, oracle.Oracle(**shared), stream, move, ["a", "b", "theta"])


@pytest.mark.parametrize(
    "selection",
    ["random", "uniform", ilstd.EpsilonGreedy(0.4), ilstd.Boltzmann(0.7, 0.01)],
    ids=str,
)
def test_random_rules_pick_and_scale_as_the_thesis_defines(selection):
    # One transition gives μ = (1, 2, 2, 0), and then one coordinate moves by α·factor·μⱼ.
    mu = np.array([1.0, 2.0, 2.0, 0.0])
    odds = np.exp(mu / 0.7) * (mu != 0)
    chances = {
        "random": (mu != 0) / 3,
        "uniform": np.full(4, 1 / 4),
        ilstd.EpsilonGreedy(0.4): 0.4 * (mu != 0) / 3 + 0.6 * (mu == 2) / 2,
        ilstd.Boltzmann(0.7, 0.01): 0.01 * (mu != 0) + 0.97 * odds / odds.sum(),
    }[selection][:3]
    method = ILSTD(selection=selection, step=Schedule(0.1, 0, per="none"))
    moved = []
    for seed in (1, 2):
        evaluator = ilstd.Evaluator(features=4, gamma=0.5, method=method, signals=750, seed=seed)
        evaluator.add(mu, np.ones(750), [0, 0, 0, 1])
        moved.append(evaluator.weights())
    moved = np.hstack(moved)[:3]
    np.testing.assert_allclose((moved != 0).mean(axis=1), chances, atol=0.04)
    factors = 1 if isinstance(selection, str) else 1 / (chances * 4)
    np.testing.assert_allclose(moved.max(axis=1), 0.1 * factors * mu[:3])


def test_a_zero_discount_still_credits_earlier_states_with_its_reward():
    evaluator = ilstd.Evaluator(features=3, gamma=1, lam=1)
    evaluator.add([1, 0, 0], 0, [0, 1, 0])
    evaluator.add([0, 1, 0], 5, [0, 0, 1], discount=0)
    evaluator.add([0, 0, 1], 7, None, terminated=True)
    assert inside(evaluator).b.tolist() == [[5, 5, 7]]
