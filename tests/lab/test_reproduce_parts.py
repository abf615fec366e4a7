"""The measurements behind `ilstd reproduce`, and how they become verdicts."""

import csv
from dataclasses import replace

import numpy as np
import pytest

import ilstd
from ilstd_core.data.returns import discounted
from ilstd_lab.reproduce import drawing, figures, trials
from ilstd_lab.reproduce.claims import Claim, mean_of
from ilstd_lab.reproduce.domains import EASY, LARGE, RMSE, SMALL, THESIS
from ilstd_lab.reproduce.experiments import EXPERIMENTS
from ilstd_lab.reproduce.measuring import QUICK, Timing, as_matrix, score, systems
from ilstd_lab.reproduce.study import Study
from tests.support.streams import inside

TINY = replace(QUICK, runs=3, few_runs=3, episodes=200)
NOISE = np.random.default_rng(0).uniform(0.9, 1.1, (2, 30))


@pytest.mark.soak
def test_on_the_large_chain_ilstd_is_near_lstd_and_td_is_far_behind():
    methods = [trials.td(LARGE), trials.random(LARGE), trials.lstd(LARGE)]
    study = Study(replace(QUICK, runs=10))
    td, incremental, exact = (study.after(method, 500).mean() for method in methods)
    assert incremental < 1.5 * exact
    assert td > 10 * max(incremental, exact)


@pytest.mark.soak
def test_methods_share_a_run_s_trajectory_and_runs_do_not():
    recursive, batch = trials.lstd(SMALL), trials.batch_lstd(SMALL, "batch", 1)
    study = Study(replace(TINY, episodes=100))
    errors = study.after(recursive, 100)
    np.testing.assert_allclose(study.after(batch, 100), errors, rtol=1e-5)
    assert len(set(errors)) == TINY.runs


@pytest.mark.soak
def test_the_seed_picks_the_trajectories():
    trial = trials.random(SMALL)
    first, again, other = (Study(replace(TINY, seed=seed)).curve(trial) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


def test_the_rmse_is_the_simulator_s():
    evaluator = ilstd.Evaluator(features=EASY.problem.features, gamma=1.0)
    EASY.problem.episodes(20).feed(evaluator)
    rmse, _ = score(systems(EASY, 100), evaluator.weights())
    assert rmse == pytest.approx(EASY.problem.rmse(evaluator))


def test_the_loss_s_shortcut_gives_a_and_b_at_lambda_one():
    trajectory = SMALL.problem.episodes(20)
    evaluator = ilstd.Evaluator(features=4, gamma=1.0, lam=1.0, trace_cutoff=0.0)
    trajectory.feed(evaluator)
    phi = as_matrix(trajectory.phi, 4)
    np.testing.assert_allclose((phi.T @ phi).toarray(), inside(evaluator).a, atol=1e-9)
    returns = discounted(trajectory.reward, ~trajectory.terminated)
    np.testing.assert_allclose(phi.T @ returns, inside(evaluator).b[0], atol=1e-9)


def test_the_loss_all_but_vanishes_at_the_fit_to_returns():
    problem, scoring = EASY.problem, systems(EASY, 6000)
    method = ilstd.ILSTD(updates=0, refine=False)
    evaluator = ilstd.Evaluator(features=problem.features, gamma=1.0, lam=1.0, method=method)
    problem.episodes(1000).feed(evaluator)
    _, before = score(scoring, evaluator.weights())
    evaluator.solve(0.01)
    assert score(scoring, evaluator.weights())[1] < 0.01 * before


def test_only_ilstd_s_alpha_is_divided_by_the_tilings():
    assert trials.random(EASY).setting == (1, 1000)
    assert trials.random(EASY).make_method().step.alpha0 == 0.1
    assert trials.td(EASY).setting[0] == trials.td(EASY).make_method().step.alpha0


@pytest.mark.soak
def test_a_diverged_method_is_counted_and_drawn_but_never_averaged(tmp_path):
    wild, stable = replace(trials.td(SMALL), setting=(1000, 1e6)), trials.lstd(SMALL)
    both = [wild, stable]
    study = Study(TINY)
    points = figures.errors(study, {"small": both}, 200, ""), figures.costs(study, "", {"": both})
    figure = drawing.Figure("wild", "Wild", [figures.curves(study, both), [*points]])
    assert drawing.save(figure, tmp_path) == ["wild.png", "wild.csv"]
    with (tmp_path / "wild.csv").open(encoding="utf-8") as file:
        points = {
            (row["method"], row["diverged"], bool(row["mean"])) for row in csv.DictReader(file)
        }
    assert points == {("TD", "3", False), ("LSTD", "0", True)}
    assert np.isinf(study.in_equal_time(wild, stable)[0]).all()


def test_a_mean_leaves_out_and_counts_the_runs_that_diverged():
    estimate = mean_of(np.array([1.0, np.inf, 3.0]))
    assert (estimate.mean, estimate.runs, estimate.diverged) == (2.0, 3, 1)


def test_intervals_cover_the_true_mean_about_95_times_in_100():
    estimates = map(mean_of, np.random.default_rng(0).normal(5, 1, (400, 30)))
    assert 0.9 < np.mean([each.low < 5 < each.high for each in estimates]) < 0.98


def test_in_equal_time_the_slower_method_has_seen_fewer_episodes():
    fast, slow = trials.td(SMALL), trials.lstd(SMALL)
    episodes = TINY.scored_after.astype(float)
    errors = dict.fromkeys((fast, slow), ({RMSE: episodes},))
    timings = {fast: [Timing(episodes, 1, 4)], slow: [Timing(3 * episodes, 3, 4)]}
    study = Study(TINY, errors=errors, timings=timings)
    assert np.ravel(study.in_equal_time(fast, slow)).tolist() == [200, 66]


@pytest.mark.parametrize(
    ("factors", "verdict"),
    [
        ((2, 3), "holds"),
        ((2, 1), "holds where clear"),
        ((2, 0.5), "partly"),
        ((1, 0.5), "does not hold"),
        ((1, 1), "unclear"),
    ],
)
def test_the_verdict_follows_the_data(factors, verdict):
    top, bottom = NOISE / NOISE.mean(axis=1, keepdims=True)
    cases = {str(at): (factor * top, bottom) for at, factor in enumerate(factors)}
    assert Claim("", "").above(1, "", cases).verdict == verdict


def test_a_method_that_ever_diverges_is_the_worse():
    stable, wild = NOISE[0], np.append(NOISE[1, 1:] / 100, np.inf)
    cases = {"top": (wild, stable), "bottom": (stable, wild), "both": (wild, wild)}
    claim = Claim("", "")
    assert [case.holds for case in claim.above(1, "", cases).cases] == [True, False, None]
    assert [case.holds for case in claim.below(1, "", cases).cases] == [False, True, None]


@pytest.mark.long
@pytest.mark.parametrize("experiment", [name for name in EXPERIMENTS if name != "control"])
def test_an_experiment_alone_runs_all_that_its_claims_need(experiment):
    def pretend(job, runs):
        ones = np.ones(QUICK.scored_after.size)
        made = {"errors": {RMSE: ones, "loss": ones}, "timings": Timing(ones, 1.0, 4)}
        return [[made[job.func.__name__]] * len(job.args[0]) for _ in runs]

    report = EXPERIMENTS[experiment](Study(replace(QUICK, loss_episodes=100), pretend))
    claims = [each for each in report if isinstance(each, Claim)]
    assert claims
    assert all(case.ratio > 0 for each in claims for case in each.cases)


@pytest.mark.parametrize("domain", THESIS, ids=lambda domain: domain.name)
def test_the_step_size_as_printed_diverges(domain):
    printed = ilstd.Schedule(*trials.random(domain).setting, per="none")
    method = ilstd.ILSTD(selection="random", step=printed)
    evaluator = ilstd.Evaluator(features=domain.problem.features, gamma=1.0, method=method)
    domain.problem.episodes(200).feed(evaluator)
    with pytest.raises(ilstd.Diverged):
        evaluator.weights()
