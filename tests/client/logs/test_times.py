"""Times order the rows, cut the trace and set the horizon."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import ilstd
from ilstd.logs import replay
from tests.support.replaying import refusal, waves

OPTIONS = {"predict": "x", "gamma": 0.5, "tilings": 4}
TIMES = pd.date_range("2024-03-12 22:00", periods=100, freq="5min")


@pytest.fixture
def table():
    return pd.DataFrame(waves(100), columns=["x", "y"]).assign(time=TIMES)


def values(source, **options):
    return replay(source, **OPTIONS | options).predictions["value"]


def notes(source, **options):
    return " ".join(replay(source, **OPTIONS | options).notes)


WRITTEN = {
    "typed": TIMES,
    "typed with a zone": TIMES.tz_localize("Asia/Tokyo"),
    "iso": TIMES.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
    "day first": TIMES.strftime("%d/%m/%Y %H:%M"),
    "month first": TIMES.strftime("%m/%d/%Y %I:%M:%S %p"),
    "dotted": TIMES.strftime("%d.%m.%Y %H.%M.%S"),
    "month's name": TIMES.strftime("%d-%b-%Y %H:%M"),
    "digits": TIMES.strftime("%Y%m%d%H%M").astype(int),
    "seconds": 300 * np.arange(100),
    "milliseconds since 1970": 1_700_000_000_000 + 300_000 * np.arange(100),
}


@pytest.mark.parametrize("form", WRITTEN)
def test_time_orders_the_rows_and_turns_a_horizon_into_gamma(table, form):
    shuffled = table.assign(time=WRITTEN[form]).sample(frac=1, random_state=0)
    result = replay(shuffled, time="time", horizon="10min", predict="x", tilings=4)
    assert result.gamma == 0.5
    assert_array_equal(result.predictions["value"], values(table))
    assert_array_equal(shuffled.index[result.predictions["row"] - 1], table.index)


def test_a_log_that_is_newest_first_is_pointed_out_or_put_in_order(table, tmp_path):
    table[::-1].to_csv(log := tmp_path / "log.csv", index=False)
    assert "the column 'time' runs backwards" in notes(log)
    assert "time'" not in notes(table, observe="x,y")
    assert_array_equal(values(log, time="time", predictions=tmp_path / "out.csv"), values(table))
    assert_array_equal(pd.to_datetime(pd.read_csv(tmp_path / "out.csv").time), TIMES)


def test_a_date_and_a_time_of_day_may_be_two_columns(table):
    split = table.assign(date=TIMES.strftime("%d/%m/%Y"), time=TIMES.strftime("%H:%M:%S"))[::-1]
    assert_array_equal(values(split, time="date,time"), values(table))
    with pytest.raises(ilstd.InvalidInput, match="pass midnight"):
        values(split, time="time")


def test_dates_that_could_be_read_two_ways_need_their_format(table):
    earlier = table.assign(time=(TIMES - pd.Timedelta(days=5)).strftime("%d/%m/%Y %H:%M"))
    with pytest.raises(ilstd.InvalidInput, match=r"day or the month first.*--time-format"):
        values(earlier, time="time")
    assert_array_equal(values(earlier, time="time", time_format="%d/%m/%Y %H:%M"), values(table))


def test_a_gap_cuts_the_trace(table):
    late = table.index >= 60
    gapped = table.assign(time=TIMES + late.astype(int) * pd.Timedelta(hours=9))
    assert "the column 'time' jumps at 1 row" in notes(gapped)
    result = replay(gapped, time="time", lam=0.9, **OPTIONS)
    assert (result.steps, result.skipped_steps) == (98, 1)
    expected = values(table.assign(part=late), episode="part", lam=0.9)
    assert_array_equal(result.predictions["value"], expected)
    assert replay(gapped, time="time", max_gap="1d", **OPTIONS).steps == 99


def test_episodes_that_each_count_their_own_time_keep_their_order(table):
    table = table.assign(run=table.index // 25, time=table.index % 25 * 0.1)
    assert_array_equal(values(table, episode="run", time="time"), values(table, episode="run"))


def test_a_long_table_gives_the_wide_tables_result(table, tmp_path):
    long = table.melt("time", var_name="sensor")
    long.to_csv(log := tmp_path / "log.csv", index=False)
    for source in (long, log):
        assert_array_equal(values(source, time="time", long="sensor,value"), values(table))
    with pytest.raises(ilstd.InvalidInput, match="--long sensor,"):
        values(log)


def test_sensors_that_report_at_different_moments_share_a_period(table):
    long = table.melt("time", var_name="sensor")
    long.time += (long.sensor == "y").astype(int) * pd.Timedelta(seconds=20)
    options = {"time": "time", "long": "sensor,value"}
    with pytest.raises(ilstd.InvalidInput, match="--every"):
        values(long, **options)
    assert_array_equal(values(long, every="5min", **options), values(table))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"gamma": None, "horizon": "1h"}, "--horizon needs --time"),
        ({"time": "time", "horizon": "1h"}, "either --gamma"),
        ({"time": "time", "gamma": None, "horizon": "1min"}, "at least the log's usual step"),
        ({"time": "time", "gamma": None, "horizon": "soon"}, "must be a duration"),
        ({"time": "time", "time_format": "%H"}, "row 1: 'time' is .* every row needs a time"),
    ],
)
def test_a_mistake_about_time_is_refused(table, options, cause):
    with pytest.raises(ilstd.InvalidInput, match=cause):
        values(table.assign(time=WRITTEN["iso"]), **options)


@pytest.mark.parametrize("hour", ["{}", "{:02}:00"])
def test_a_time_may_be_a_date_and_an_hour(table, hour):
    days, hours = np.divmod(np.arange(100), 24)
    cells = [hour.format(each + (":" in hour)) for each in hours]  # Meters count up to 24:00.
    table = table.assign(time=[f"2024-03-{day + 1:02}" for day in days], hour=cells)
    result = replay(table[::-1], predict="x", tilings=4, time="time,hour", horizon="2h")
    assert (result.gamma, result.steps) == (0.5, 99)
    assert_array_equal(result.predictions["value"], values(table, observe="x,y"))


def test_an_unnamed_column_of_times_is_watched_and_can_be_named(table, tmp_path):
    table[::-1].set_index("time").rename_axis(None).to_csv(log := tmp_path / "log.csv")
    assert "Pass --time 'column 1'" in notes(log)
    assert_array_equal(values(log, time="column 1"), values(table))


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d %H:%M PDT", "%Y-%m-%d %H:%M:%S -0700", "%m/%d/%Y %I:%M %p PDT", "serial"]
)
def test_zone_names_and_serial_days_are_understood(table, form):
    days = 25_569 + (TIMES + pd.Timedelta(hours=7) - pd.Timestamp(0)) / pd.Timedelta(days=1)
    written = table.assign(time=days if form == "serial" else TIMES.strftime(form))
    found = replay(written, time="time", **OPTIONS).predictions["time"]
    assert_array_equal(found, TIMES + pd.Timedelta(hours=7))


@pytest.mark.parametrize(
    "times",
    [
        np.arange(100) * 13 * 10**7 % 2**32,
        pd.date_range("2024-01-01", periods=100, freq="30min").strftime("%Y-%m-%d %I:%M"),
    ],
)
def test_a_clock_that_wraps_is_neither_sorted_by_nor_advised(table, times):
    with pytest.raises(ilstd.InvalidInput, match="would shuffle the log"):
        values(table.assign(time=times), time="time")
    assert "--time" not in notes(table.assign(time=times))


def test_one_wrap_is_told_from_two_parts_in_the_wrong_order(table):
    table = table.assign(y=table.index + table.y)
    with pytest.raises(ilstd.InvalidInput, match="would shuffle the log"):
        values(table.assign(time=(table.index + 60) % 100), time="time")
    assert_array_equal(values(pd.concat([table[60:], table[:60]]), time="time"), values(table))


def test_the_time_is_autos_clock_in_its_own_zone(table, tmp_path):
    options, zoned = {"predict": "x", "gamma": 0.5}, TIMES.tz_localize("Asia/Tokyo")
    result = replay(table.assign(time=zoned), time="time", save=tmp_path / "saved.npz", **options)
    assert result.learner.settings.encoder.clock == "time"
    local, row = replay(table, time="time", **options).learner, {"x": 0.3, "y": 0.1}
    assert result.learner.value(row | {"time": str(zoned[9])}) == local.value([0.3, 0.1, TIMES[9]])
    with pytest.warns(match="lacks the clock"):
        assert result.learner.value({"x": 0.3, "y": 0.1}) == result.learner.value([0.3, 0.1])
    assert replay(table, load=tmp_path / "saved.npz", **options).learner.stats().steps == 198


@pytest.mark.parametrize("often", [1, 10, 20])
def test_a_horizon_weighs_each_reading_by_how_long_it_held(often):
    """The load is 100 for one minute in five and else 20, so its mean is 36."""
    seconds = (300 * np.arange(80)[:, None] + [*range(0, 60, often), 60, 120, 180, 240]).ravel()
    table = {"time": seconds, "load": np.where(seconds % 300 < 60, 100.0, 20.0)}
    found = replay(table, predict="load", time="time", horizon="1h", tilings=1).predictions
    assert found["return"][:10] == pytest.approx(36, abs=3.5)
    assert found["value"][-100:].mean() == pytest.approx(36, abs=4)


def test_a_logger_that_slows_down_leaves_no_gaps():
    table = {"t": np.repeat([1, 30], [1200, 100]).cumsum(), "x": waves(1300)[:, 0]}
    assert replay(table, predict="x", time="t", horizon="300s", tilings=1).steps == 1299


def test_a_horizon_discounts_rewards_by_the_time_that_passed():
    table = {"t": [0, 1, 2, 5], "x": [0, 2, 1, 3], "r": [0, 0, 0, 64], "done": [0, 0, 0, 1]}
    result = replay(table, reward="r", terminated="done", time="t", horizon=2, tilings=1)
    assert_array_equal(result.predictions["return"], [2, 4, 8, 64])


def test_a_repeated_horizon_is_refused(table, tmp_path):
    table.to_csv(log := tmp_path / "log.csv")
    assert "one value" in refusal(log, "--predict x --time time --horizon 1h --horizon 2h")


def test_a_few_rows_that_were_sent_again_are_put_in_their_place():
    times, level = 1.7e9 + 60 * np.arange(1000), np.random.default_rng(0).normal(size=1000)
    rows = np.r_[:1000, 500:505]
    log = {"time": times[rows], "level": level[rows]}
    result = ilstd.logs.replay(log, predict="level", time="time", horizon="10min")
    assert result.predictions["row"][500:504].tolist() == [501, 1001, 502, 1002]
