"""Which columns a replay takes, and how."""

import csv
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ilstd
from ilstd.logs import replay
from tests.support.replaying import run, saved, waves

TILED = {"gamma": 0.5, "tilings": 4}


@pytest.fixture
def table():
    return pd.DataFrame(waves(100), columns=["x", "y"])


def values(source, **options):
    return replay(source, **{"predict": "x", **TILED, **options}).predictions["value"]


def test_every_usable_column_is_observed_and_the_others_are_named(table, tmp_path):
    rows = np.arange(100)
    table = table.assign(
        when=pd.date_range("2024-01-01", periods=100, freq="min"),
        day=[f"{1 + row // 24:02}/03/2024" for row in rows],
        stamp=1.7e9 + 0.1 * rows + rows % 2 / 100,
        No=rows + 1,
        step=rows % 50,
        nothing=None,
        id=[f"event-{row}" for row in rows],
        mode=np.where(rows % 3, "on", "off"),
        valve=rows % 7 > 2,
        run=rows // 50,
        next_x=table.x.shift(-1),
    )
    table.to_csv(tmp_path / "log.csv")
    for source in (tmp_path / "log.csv", table):
        result = replay(source, predict="x", episode="run", gamma=0.5)
        assert result.columns == result.learner.columns == ("x", "y", "mode", "valve")
        assert result.learner.settings.encoder.categories == ("mode",)
        assert result.left_out.keys() - {"column 1"} == {
            *("when", "day", "stamp", "No", "step", "nothing", "id", "next_x")
        }
        assert all(repr(name) in " ".join(result.notes) for name in result.left_out)
    assert replay(table, reward="y", ignore=["mode", "valve,run"], **TILED).columns == ("x",)


@pytest.mark.parametrize("modes", [("fill", "drain", "=hold()"), (7, 300, 8)])
def test_labels_are_learnt_and_can_be_asked_for(modes, tmp_path):
    chosen = np.random.default_rng(0).integers(3, size=300)
    table = {"mode": [modes[at] for at in chosen], "r": np.array([5.0, 3.0, -4.0])[chosen]}
    labels = "mode" if isinstance(modes[0], int) else None
    replay(table, reward="r", gamma=0, labels=labels, save=tmp_path / "saved.npz")
    loaded = ilstd.Evaluator.load(tmp_path / "saved.npz")
    assert_allclose(loaded.values({"mode": list(modes)}), [5, 3, -4], atol=0.3)


def test_too_many_labels_are_left_out_or_refused():
    table = {"x": waves(2200)[:, 0], "tag": [f"tag {row // 2}" for row in range(2200)]}
    assert replay(table, predict="x", **TILED).left_out == {"tag": "ids or free text"}
    with pytest.raises(ilstd.LimitExceeded, match="'tag' has more labels than the limit of 1,024"):
        replay(table, predict="x", observe="x,tag", gamma=0.5)


def test_each_predicted_column_gets_its_own_prediction_score_and_plot(table, tmp_path):
    log, out, plot = (tmp_path / name for name in ("log.csv", "out.csv", "plot.svg"))
    odd = '=1+1,"$\\frac{$'
    table.rename(columns={"y": odd}).to_csv(log, index=False)
    options = "--gamma", 0.5, "--predictions", out, "--plot", plot, "--json"
    status, printed, notes = run(log, "--predict", "x", "--predict", odd, *options)
    assert status == 0, notes
    header = next(csv.reader(out.read_text().splitlines()))
    assert {"value_x", "return_x", f"value_{odd}", f"return_{odd}"} < set(header)
    assert not any(name.startswith("=") for name in header)
    assert plot.read_text().count("Error along the log") == 2
    written, result = pd.read_csv(out), json.loads(printed)
    assert result["rmse"] == result["scores"]["x"]
    for name, column in (("x", table.x), (odd, table.y)):
        assert written[f"return_{name}"][0] == pytest.approx(column[1:] @ 0.5 ** np.arange(1, 100))
        error = np.sqrt(((written[f"value_{name}"] - written[f"return_{name}"]) ** 2).mean())
        assert result["scores"][name]["all"]["prediction"] == pytest.approx(error)
    assert list(replay(table, predict="y,x", **TILED).scores) == ["y", "x"]


@pytest.mark.parametrize("write", [json.dumps, tuple, np.array])
def test_a_list_in_a_cell_becomes_columns(table, tmp_path, write):
    cells = [str(write(row)) for row in table.to_numpy().tolist()]
    pd.DataFrame({"state": cells}).to_csv(log := tmp_path / "log.csv", index=False)
    assert_array_equal(values(log, observe="state", predict="state[0]"), values(table))


def test_nested_objects_become_columns(table, tmp_path):
    records = [{"arm": {"at": {"x": x}, "ys": [y]}} for x, y in table.to_numpy().tolist()]
    log = saved(tmp_path / "log.jsonl", "\n".join(map(json.dumps, records)))
    result = replay(log, observe="arm", predict="arm.at.x", **TILED)
    assert result.columns == ("arm.at.x", "arm.ys[0]")
    assert_array_equal(result.predictions["value"], values(table))


def test_a_lerobot_file_is_read_as_it_is(table, tmp_path):
    rows, states = np.arange(100), table.to_numpy(np.float32)
    columns = {
        "observation.state": pa.array(states.tolist(), pa.list_(pa.float32(), 2)),
        "observation.image": [{"bytes": b"\x89PNG", "path": None}] * 100,
        "episode_index": rows // 50,
        "frame_index": rows % 50,
        "timestamp": np.float32(rows % 50 / 30),
        "next.done": rows % 50 == 49,
        "index": rows,
    }
    pq.write_table(pa.table(columns), log := tmp_path / "log.parquet")
    options = {"episode": "episode_index", "time": "timestamp", "gamma": 0.5}
    result = replay(log, predict="observation.state", **options)
    assert result.columns == (*result.scores,) == ("observation.state[0]", "observation.state[1]")
    assert result.steps == 98
    assert result.learner.value({"observation.state": states[0]}).shape == (2,)


@pytest.mark.long
def test_thousands_of_columns_work_up_to_a_limit():
    cells = np.random.default_rng(0).random((4097, 6))
    table = {f"c{at}": column for at, column in enumerate(cells)}
    options = {"predict": "c0", "gamma": 0.5, "tilings": 1, "bins": 1}
    assert len(replay(table, observe="c0,...,c1999", **options).columns) == 2000
    with pytest.raises(ilstd.LimitExceeded, match="limit of 4,096"):
        replay(table, **options)


@pytest.mark.parametrize("mark", ["-200", "-200.0", "?"])
def test_a_mark_stands_for_a_missing_cell(table, tmp_path, mark):
    holed = table.assign(y=table.y.mask(table.index % 10 == 3))
    holed.to_csv(log := tmp_path / "log.csv", index=False, na_rep=mark)
    result = replay(log, predict="x", gamma=0.5, missing=[-200, "?"])
    assert (result.empty_cells, result.steps) == ({"y": 10}, 99)
    expected = replay(holed, predict="x", gamma=0.5)
    assert_array_equal(result.predictions["value"], expected.predictions["value"])


def test_a_code_far_from_the_readings_is_a_missing_cell_but_a_reward_is_not(table):
    coded, holed = (table.assign(x=table.x.mask(table.index % 40 == 7, it)) for it in (-9999, None))
    assert_array_equal(values(coded), values(holed))
    assert "as with --missing -9999" in replay(coded, predict="x", **TILED).notes[0]
    assert not replay(coded, predict="x", missing="NA", **TILED).empty_cells
    assert not replay(coded, reward="x", **TILED).empty_cells


def test_a_far_value_that_repeats_is_pointed_out(table):
    def suggested(y):
        return "--missing" in " ".join(replay(table.assign(y=y), predict="x", **TILED).notes)

    assert suggested(table.y.mask(table.index % 10 == 3, -200))
    assert not suggested(table.y.mask(table.index == 3, -200))
    assert not suggested(table.y.clip(0, 0.5))
    assert not suggested(table.index % 3)


@pytest.mark.parametrize("encoder", [{}, {"tilings": 4}])
def test_a_saved_result_knows_its_columns(table, tmp_path, encoder):
    path, options = tmp_path / "saved.npz", {"predict": "x", "gamma": 0.5}
    replay(table, save=path, **options, **encoder)
    assert ilstd.Evaluator.load(path).columns == ("x", "y")
    shuffled = table.assign(other=table.x**2)[["other", "y", "x"]]
    assert_array_equal(
        *(replay(each, load=path, **options).predictions["value"] for each in (table, shuffled))
    )
    with pytest.raises(ilstd.InvalidInput, match="no column 'y'"):
        replay(table[["x"]], load=path, **options)


def test_tables_of_any_library_give_the_files_result(table, tmp_path):
    table.to_csv(log := tmp_path / "log.csv", index=False)
    arrow = pa.Table.from_pandas(table)
    for source in (table, table.convert_dtypes(), table.to_dict("list"), arrow, str(log), [log]):
        assert_array_equal(values(source), values(log))


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (np.eye(3), {}, "a log must be a path"),
        ({"x": [1, 2], "y": [1]}, {}, "differ in length"),
        ({"x": [1, 2]}, {"gama": 1}, "unknown option 'gama'"),
        ({"x": [1, 2]}, {"delimiter": ";"}, "only for files"),
    ],
)
def test_a_mistaken_call_is_refused(source, options, cause):
    with pytest.raises(ilstd.InvalidInput, match=cause):
        values(source, **options)


@pytest.mark.parametrize(
    "form",
    [
        "array([{}, {}], dtype=float32)",
        "tensor([{}, {}], device='cuda:0')",
        "(np.float64({}), np.float64({}))",
    ],
)
def test_arrays_may_be_as_numpy_and_pytorch_print_them(form):
    states = waves(40)
    printed = {"state": [form.format(*row) for row in states], "r": states[:, 0]}
    found, expected = (
        replay(each, reward="r", gamma=0.5, tilings=2).predictions["value"]
        for each in (printed, printed | {"state": states.tolist()})
    )
    assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("name", "cells", "option"),
    [
        ("next.done", np.arange(40) % 10 == 9, "terminated"),
        ("episode_index", np.arange(40) // 10, "episode"),
    ],
)
def test_a_column_that_seems_to_divide_episodes_is_pointed_out(name, cells, option):
    log, options = {"x": waves(40)[:, 0], name: cells}, {"predict": "x", "gamma": 0.5, "bins": 2}
    assert any(f"--{option}" in each and name in each for each in replay(log, **options).notes)
    assert "one stream" not in " ".join(replay(log, **options, **{option: name}).notes)


def plant(rows=600, seed=0):
    level = 50 + np.random.default_rng(seed).normal(size=rows).cumsum() / 3
    return pd.DataFrame({"time": 1.7e9 + 600.0 * np.arange(rows), "level": level})


PLANT = {"predict": "level", "time": "time", "gamma": 0.8, "intervals": False}


@pytest.mark.parametrize("block", [7, 4096])
def test_a_slow_sensor_s_reading_holds_until_the_next_but_not_through_an_outage(monkeypatch, block):
    monkeypatch.setattr("ilstd.logs.replaying.steps.block_rows", lambda _: block)
    log = plant().assign(flow=plant(seed=1).level)
    log.loc[(log.index % 3 > 0) | log.index.isin(range(300, 360)), "level"] = np.nan
    found = replay(log, **PLANT)
    filled = replay(log.ffill(limit=int(10 * len(log) / log.level.count())), **PLANT)
    assert_array_equal(found.predictions["value"], filled.predictions["value"])
    assert 20 < found.skipped_steps == filled.skipped_steps < 40
    assert any("each reading was held" in note for note in found.notes)


def test_an_empty_first_reading_is_left_out_of_the_scores():
    (log := plant()).loc[0, "level"] = np.nan
    found, whole = (replay(each, **PLANT).scores["level"]["all"] for each in (log, plant()))
    assert found.scored == whole.scored - 1
    assert found.prediction == pytest.approx(whole.prediction, rel=0.1)


@pytest.mark.long
def test_machines_that_are_polled_in_turn_are_told_apart():
    second = plant(seed=1) + np.array([7, 20])
    log = pd.concat([plant().assign(machine="A"), second.assign(machine="B")]).sort_values("time")
    found, told = replay(log, **PLANT), replay(log, episode="machine", **PLANT)
    assert_array_equal(found.predictions["value"], told.predictions["value"])
    notes = replay(log.rename(columns={"machine": "colour"}), **PLANT).notes
    assert any("pass --episode 'colour'" in note for note in notes)


@pytest.mark.parametrize("other", ["outlet,inlet", "inlet,flow"])
def test_a_learner_goes_on_only_with_the_columns_that_it_predicts(client, name, other):
    log = pd.DataFrame(
        {n: plant(seed=at).level for at, n in enumerate(("inlet", "outlet", "flow"))}
    )
    served = {"server": client, "session": name}
    learner = replay(log, predict="inlet,outlet", gamma=0.8).learner
    replay(log, predict="inlet,outlet", gamma=0.8, **served)
    for where in ({"load": learner}, served):
        with pytest.raises(ilstd.InvalidInput, match="predicts 'inlet', 'outlet', not"):
            replay(log, predict=other, gamma=0.8, **where)
        assert replay(log, predict="inlet,outlet", gamma=0.8, **where).learner.stats().steps == 1198


def test_points_between_thousands_are_refused_and_short_decimals_are_not(tmp_path):
    flows, path = (20 * plant().level).round(), tmp_path / "log.csv"
    path.write_text("flow\n" + "".join(f"{flow:,.0f}\n" for flow in flows).replace(",", "."))
    with pytest.raises(ilstd.InvalidInput, match="remove thousands separators"):
        replay(path, predict="flow", gamma=0.8)
    path.write_text("flow\n999\n" + "".join(f"{flow / 8:g}\n" for flow in flows))
    assert replay(path, predict="flow", gamma=0.8).rows == 601


def test_dates_that_may_have_a_short_year_first_are_refused():
    times = pd.date_range("2024-03-20", periods=600, freq="10min")
    with pytest.raises(ilstd.InvalidInput, match="or the year: pass --time-format"):
        replay(plant().assign(time=times.strftime("%y/%m/%d %H:%M")), **PLANT)
    found = replay(plant().assign(time=times.strftime("%d/%m/%y %H:%M")), **PLANT)
    assert_array_equal(found.predictions["time"], times)


def test_a_slow_sensor_is_held_for_each_of_several_machines():
    each = [plant(200, seed).assign(machine=seed, flow=plant(200, 9).level) for seed in range(3)]
    log = pd.concat(each).sort_values("time", kind="stable")
    log.loc[log.index % 5 > 0, "level"] = np.nan
    assert replay(log, episode="machine", **PLANT).skipped_steps == 0


def test_a_learner_goes_on_when_a_copy_of_its_predicted_column_parts_from_it():
    log = plant().assign(copy=plant().level)[["time", "copy", "level"]]
    learner = replay(log, **PLANT).learner
    assert replay(log.assign(copy=plant(seed=1).level), load=learner, **PLANT).steps == 599
