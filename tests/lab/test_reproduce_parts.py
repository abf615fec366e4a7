"""The measurements behind `ilstd reproduce`, and how they become verdicts."""

import csv
from dataclasses import replace

import numpy as np
import pytest

import ilstd
from ilstd_core.data.returns import discounted
from ilstd_lab.reproduce import trials
from ilstd_lab.reproduce.claims import claim
from ilstd_lab.reproduce.domains import EASY, LARGE, SMALL, THESIS, Metric
from ilstd_lab.reproduce.drawing import FigureData
from ilstd_lab.reproduce.experiments import pick
from ilstd_lab.reproduce.figures import Column, Curves, Errors, Times
from ilstd_lab.reproduce.intervals import mean_of
from ilstd_lab.reproduce.measuring import Run, Timing
from ilstd_lab.reproduce.results import Results
from ilstd_lab.reproduce.scale import FULL, QUICK
from ilstd_lab.reproduce.scoring import Scorer, as_matrix
from tests.support.streams import inside

TINY = replace(QUICK, runs=3, episodes=200)
NOISE = np.random.default_rng(0).uniform(0.9, 1.1, (2, 30))


def measure(scored, timed=(), scale=TINY):
    domain = scored[0].domain
    scorer = Scorer.of(domain, 100)
    runs = [Run(domain, number, scale, scorer, scored, timed) for number in range(scale.runs)]
    return Results.of(scale, [run.measure() for run in runs])


@pytest.mark.soak
def test_on_the_large_chain_ilstd_is_near_lstd_and_td_is_far_behind():
    methods = [trials.td(LARGE), trials.random(LARGE), trials.lstd(LARGE)]
    results = measure(methods, scale=replace(QUICK, runs=10))
    td, incremental, exact = (results.after(method, 500).mean() for method in methods)
    assert incremental < 1.5 * exact
    assert td > 10 * max(incremental, exact)


@pytest.mark.soak
def test_methods_share_a_run_s_trajectory_and_runs_do_not():
    recursive, batch = trials.lstd(SMALL), trials.batch_lstd(SMALL, "batch", 1)
    results = measure([recursive, batch], scale=replace(TINY, episodes=100))
    errors = results.after(recursive, 100)
    np.testing.assert_allclose(results.after(batch, 100), errors, rtol=1e-5)
    assert len(set(errors)) == TINY.runs


@pytest.mark.soak
def test_the_seed_picks_the_trajectories():
    trial = trials.random(SMALL)
    first, again, other = (
        measure([trial], scale=replace(TINY, seed=seed)).curve(trial) for seed in (1, 1, 2)
    )
    assert (first == again).all()
    assert (first != other).any()


def test_the_rmse_is_the_simulator_s():
    evaluator = ilstd.Evaluator(features=EASY.problem.features, gamma=1.0)
    EASY.problem.episodes(20).feed(evaluator)
    rmse, _ = Scorer.of(EASY, 100).errors(evaluator.weights())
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
    problem, scorer = EASY.problem, Scorer.of(EASY, 6000)
    method = ilstd.ILSTD(updates=0, refine=False)
    evaluator = ilstd.Evaluator(features=problem.features, gamma=1.0, lam=1.0, method=method)
    problem.episodes(1000).feed(evaluator)
    _, before = scorer.errors(evaluator.weights())
    evaluator.solve(0.01)
    assert scorer.errors(evaluator.weights())[1] < 0.01 * before


def test_only_ilstd_s_alpha_is_divided_by_the_tilings():
    assert trials.random(EASY).setting == (1, 1000)
    assert trials.random(EASY).schedule.alpha0 == 0.1
    assert trials.td(EASY).setting[0] == trials.td(EASY).schedule.alpha0


@pytest.mark.soak
def test_a_diverged_method_is_counted_and_drawn_but_never_averaged(tmp_path):
    wild, stable = trials.td(SMALL).at(1000, 1e6), trials.lstd(SMALL)
    both = [wild, stable]
    results = measure(both, both)
    rows = [
        [Curves(both), Curves(both, by_time=True)],
        [Errors([Column("small", both)], 200), Times("Cost", {"small": both})],
    ]
    plots = [[panel.plot(results) for panel in row] for row in rows]
    assert FigureData(tmp_path / "wild", "Wild", plots).save() == ["wild.png", "wild.csv"]
    with (tmp_path / "wild.csv").open(encoding="utf-8") as file:
        points = {
            (row["method"], row["diverged"], bool(row["mean"])) for row in csv.DictReader(file)
        }
    assert points == {("TD", "3", False), ("LSTD", "0", True)}
    assert np.isinf(results.in_equal_time(wild, stable)[0]).all()


def test_a_mean_leaves_out_and_counts_the_runs_that_diverged():
    estimate = mean_of(np.array([1.0, np.inf, 3.0]))
    assert (estimate.mean, estimate.runs, estimate.diverged) == (2.0, 3, 1)


def test_intervals_cover_the_true_mean_about_95_times_in_100():
    estimates = map(mean_of, np.random.default_rng(0).normal(5, 1, (400, 30)))
    assert 0.9 < np.mean([each.low < 5 < each.high for each in estimates]) < 0.98


def test_in_equal_time_the_slower_method_has_seen_fewer_episodes():
    fast, slow = trials.td(SMALL), trials.lstd(SMALL)
    errors = [TINY.scored_after[:, None].astype(float)]
    timings = {fast: [Timing([1, 200], [1, 200], 1, 4)], slow: [Timing([1, 200], [3, 600], 1, 4)]}
    results = Results(TINY, {fast: errors, slow: errors}, timings)
    assert np.ravel(results.in_equal_time(fast, slow, Metric.RMSE)).tolist() == [200, 66]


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
    assert claim("", "", "", cases, above=1).verdict == verdict


def test_a_method_that_ever_diverges_is_the_worse():
    stable, wild = NOISE[0], np.append(NOISE[1, 1:] / 100, np.inf)
    cases = {"top": (wild, stable), "bottom": (stable, wild), "both": (wild, wild)}
    assert [case.holds for case in claim("", "", "", cases, above=1).cases] == [True, False, None]
    assert [case.holds for case in claim("", "", "", cases, below=1).cases] == [False, True, None]


@pytest.mark.parametrize("experiment", pick([], FULL), ids=lambda experiment: experiment.name)
def test_an_experiment_alone_runs_all_that_its_claims_need(experiment):
    panels = [panel for figure in experiment.figures for row in figure.rows for panel in row]
    curves = [np.full((FULL.scored_after.size, 2), level) for level in NOISE[0, :2]]
    timings = [Timing([1, 1000], [1.0, level + 1], 1000, 4) for level in NOISE[1, :2]]
    results = Results(
        FULL,
        {trial: curves for panel in panels for trial in panel.scored()},
        {trial: timings for panel in panels for trial in panel.timed()},
        episode_lengths={
            driver: np.ones((2, 100)) for figure in experiment.figures for driver in figure.drivers
        },
    )
    claims = list(experiment.claims(results))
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
