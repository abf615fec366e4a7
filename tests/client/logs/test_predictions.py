"""The predictions of a replay with its default encoder, and their error bars."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ilstd
from ilstd.logs.replaying import plot
from ilstd_core.data.observations import Observations
from tests.support.replaying import refusal, replay, run, waves, write_log


def predicted(table, **options):
    result = ilstd.logs.replay(table, **{"predict": "x", "gamma": 0.9} | options)
    return pd.DataFrame(result.predictions)


def error(predictions, values):
    return np.sqrt(np.nanmean((values - predictions["return"]) ** 2))


def wavy(rows):
    return pd.DataFrame(waves(rows), columns=["x", "y"])


def test_auto_with_history_is_the_default_and_a_tile_option_brings_tiles():
    default, tiled = (
        ilstd.logs.replay(wavy(40), predict="x", gamma=0.9, **options).learner.settings
        for options in ({}, {"bins": 4})
    )
    assert (default.encoder, default.lam) == (ilstd.Auto(["x", "y"], history=True), 0.9)
    assert (tiled.encoder.bins, tiled.lam) == (4, 0)


def test_no_prediction_or_interval_depends_on_a_later_row():
    spoilt = wavy(700)
    spoilt.loc[650, "y"] = -9999
    clean, other = (predicted(each).drop(columns="return") for each in (wavy(700), spoilt))
    assert np.isfinite(clean["low"][600:650]).all()
    assert_array_equal(clean[:650], other[:650])


def test_an_offset_of_the_predicted_column_only_shifts_the_predictions():
    celsius, kelvin = predicted(wavy(400)), predicted(wavy(400) + np.array([273.15, 0]))
    assert error(kelvin, kelvin["value"]) < 1.05 * error(celsius, celsius["value"])
    assert_allclose(kelvin["value"][64:] - 273.15, celsius["value"][64:], atol=0.05)


def test_a_random_walk_is_predicted_about_as_well_as_by_its_last_value():
    walk = wavy(3000).assign(x=np.random.default_rng(0).normal(0, 0.2, 3000).cumsum())
    late = predicted(walk)[1500:]
    assert error(late, late["value"]) < 1.05 * error(late, walk["x"][1500:])


def test_an_interval_is_that_of_the_row_with_its_own_history():
    table, evaluator = wavy(1000), ilstd.Evaluator(gamma=0.9, encoder=ilstd.Auto(history=True))
    predicted(table, load=evaluator)
    table = table[:16].assign(machine=["a", "b"] * 8)
    own = table[table["machine"] == "b"][["x", "y"]]
    expected = [evaluator.estimate(own.iloc[at], 0.8, history=own[:at]) for at in range(1, 8)]
    found = predicted(table, load=evaluator, episode="machine", level=0.8)[3::2]
    assert_allclose(found["high"] - found["low"], [each.high - each.low for each in expected])
    assert np.isfinite(found["high"]).all()


def test_a_query_of_consecutive_rows_keeps_its_history_when_it_is_split():
    cells = np.arange(12.0).reshape(6, 2)
    part = Observations.of(cells[2:]).after(Observations.of(cells[:2])).part(2, 4)
    assert_array_equal(np.vstack([part.history.cells, part.cells]), cells)


def test_intervals_start_infinite_and_come_to_cover_the_true_value():
    covered = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        states = random.integers(2, size=1500)
        table = {"state": states, "r": states + random.normal(size=1500)}
        found = predicted(table, predict=None, reward="r", gamma=0.5, tilings=1)
        assert (found["low"][0], found["high"][0]) == (-np.inf, np.inf)
        assert (found["high"] - found["low"])[1000:].max() < 0.8
        covered.append(((found["low"] < states + 0.5) & (states + 0.5 < found["high"]))[500:])
    assert np.mean(covered) > 0.85


def test_the_report_has_the_policys_value_and_the_warnings(tmp_path):
    rewards = np.random.default_rng(0).normal(1, 1, 1200)
    log = write_log(
        tmp_path / "log.csv", "exr", [(n // 4, n % 4, r) for n, r in enumerate(rewards)]
    )
    options = "--observe x --reward r --gamma 1 --episode e"
    value = replay(log, options, "--plot", tmp_path / "plot.svg").result["policy_value"]
    assert 3.5 < value["low"] < 4 < value["high"] < 4.5
    assert "95% interval" in (tmp_path / "plot.svg").read_text()
    assert f"value: {value['value']:.2f} (95%: " in run(log, *options.split())[1]

    endless = replay(log, options, "--ends", "truncated")
    assert "no_episode_ended" in [each["code"] for each in endless.result["warnings"]]
    assert "Warning: no_episode_ended: " in endless.notes
    assert endless.result["policy_value"]["low"] is None
    assert "level must be" in refusal(log, options, "--level", "95")


def test_one_unbroken_stream_has_the_mean_value_of_its_rows():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.normal(size=2000), "r": random.normal(1, 1, 2000)})
    result = ilstd.logs.replay(table, reward="r", gamma=0.8)
    assert 4.5 < result.policy_value.low < 5 < result.policy_value.high < 5.5
    assert not result.warnings and result.episodes == {"terminated": 0, "truncated": 1}
    episode = ilstd.logs.replay(table.assign(e=0), reward="r", gamma=0.8, episode="e")
    assert episode.policy_value.high == np.inf


@pytest.mark.parametrize(("rows", "codes"), [(40, ["little_data"]), (1500, [])])
@pytest.mark.parametrize("episodes", [1, 2])
def test_predictions_have_little_data_only_if_their_intervals_are_infinite(rows, codes, episodes):
    table = wavy(rows).assign(e=np.arange(rows) * episodes // rows)
    result = ilstd.logs.replay(table, predict="x", gamma=0.9, episode="e")
    assert [warning.code for warning in result.warnings] == codes


def test_a_wild_cell_in_the_last_row_is_filled_in_as_in_any_other():
    """That row's value completes the last returns."""
    spoilt = wavy(1500)
    spoilt.loc[1499, "y"] = -9999
    assert_allclose(predicted(spoilt)["value"], predicted(wavy(1500))["value"], atol=0.02)


def test_td_gives_predictions_without_intervals():
    tiles = ilstd.Tiles([-2, -2], [2, 2])
    found = predicted(
        wavy(50),
        load=ilstd.Evaluator(gamma=0.9, encoder=tiles, method=ilstd.TD(ilstd.Schedule(0.1, 100))),
    )
    assert found["value"].notna().all()
    assert found["low"].isna().all()


def test_a_server_gives_the_same_intervals(client, name):
    served = predicted(wavy(700), server=client, session=name)
    pd.testing.assert_frame_equal(served, predicted(wavy(700)), check_exact=True)


def test_outcome_ranges_hold_the_returns():
    table = wavy(4000).assign(x=np.random.default_rng(0).normal(size=4000))
    found = predicted(table, gamma=0.5, level=0.8)
    assert (found["outcome_low"][0], found["outcome_high"][0]) == (-np.inf, np.inf)
    late = found[1000:].dropna()
    assert 0.75 < late["return"].between(late["outcome_low"], late["outcome_high"]).mean() < 0.85


@pytest.mark.parametrize("machines", [1, 2])
def test_a_jump_surprises_at_its_own_row(machines):
    table = wavy(800).assign(e=np.arange(800) % machines)
    table.loc[700:, "x"] += 40
    surprise = predicted(table, episode="e")["surprise"].abs()
    assert surprise[:machines].isna().all()
    assert surprise[600:700].max() < 6 < surprise[700]


def test_a_rare_large_reward_is_learnt_whole():
    rewards = np.where(np.arange(2000) % 400 == 399, 4000.0, 0.0)
    table = {"x": np.zeros(2000), "r": rewards, "done": np.ones(2000)}
    result = ilstd.logs.replay(table, reward="r", terminated="done", gamma=0.9)
    assert result.policy_value.value == pytest.approx(10, rel=0.05)


def test_the_plot_draws_no_line_across_a_gap_or_between_machines(tmp_path, monkeypatch):
    figure = plot.blank_figure(path := tmp_path / "plot.svg")
    monkeypatch.setattr(plot, "blank_figure", lambda _: figure)
    row = np.arange(400)
    table = wavy(400).assign(e=row % 2, t=row // 2 + 1000 * (row >= 200))
    predicted(table, gamma=0.5, episode="e", time="t", plot=path)
    steps = np.diff(figure.axes[0].lines[0].get_xdata())
    assert set(steps[~np.isnan(steps)]) == {2}
    assert np.isnan(steps).sum() == 2 * 3
    assert "95% range of the outcome" in path.read_text()
