"""The clock among an observation's columns, embedded or served."""

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest

import ilstd
from ilstd import Auto

ROWS = 300
# The clocks of Berlin go forward within these hours.
ZONED = pd.date_range("2024-03-25", periods=ROWS + 1, freq="h", tz="Europe/Berlin")
LOCAL = ZONED.tz_localize(None)
SECONDS = (LOCAL - pd.Timestamp(0)).total_seconds().to_numpy()
NOISE = np.random.default_rng(0).normal(size=ROWS + 1)
REWARDS = np.sin(2 * np.pi * LOCAL.hour[1:] / 24).to_numpy()


def table(times):
    return pd.DataFrame({"x": NOISE, "when": times})


def values(make, rows, **encoder):
    target = make(gamma=0.5, encoder=Auto(size=8, **encoder))
    target.feed.add_batch(rows[:-1], REWARDS, rows[1:])
    return target.ask().values(rows).tolist()


def polars_table():
    return polars.from_pandas(table(ZONED))


def arrow_table():
    return pyarrow.table(table(ZONED))


@pytest.mark.parametrize(
    "form",
    [
        lambda: table(LOCAL),
        lambda: table(LOCAL.as_unit("ns")).to_records(index=False),
        lambda: table(ZONED),
        lambda: table(ZONED).to_dict("records"),
        lambda: list(zip(NOISE, ZONED.to_pydatetime(), strict=True)),
        lambda: list(zip(NOISE, LOCAL.as_unit("ns").to_numpy(), strict=True)),
        polars_table,
        arrow_table,
    ],
)
def test_datetimes_are_the_clock_unasked_and_in_their_own_zone(make, form):
    assert values(make, form()) == values(make, np.column_stack([NOISE, SECONDS]), clock=1)


def test_the_clock_is_never_a_number_to_extrapolate(make):
    target = make(gamma=0.5, encoder=Auto(clock="when", size=8))
    rows = table(SECONDS)
    target.feed.add_batch(rows[:-1], np.arange(ROWS), rows[1:])
    later = table(LOCAL + pd.Timedelta(weeks=1000))
    assert target.ask().values(later) == pytest.approx(target.ask().values(rows))


def test_the_clock_lasts_through_single_steps_a_file_and_a_frozen_encoder(tmp_path):
    rows, evaluator = table(ZONED).to_dict("records"), ilstd.Evaluator(gamma=0.5)
    rows[5]["when"] = pd.NaT
    for t in range(ROWS):
        evaluator.add(rows[t], REWARDS[t], rows[t + 1])
    whole = ilstd.Evaluator(gamma=0.5)
    whole.add_batch(pd.DataFrame(rows[:-1]), REWARDS, pd.DataFrame(rows[1:]))
    evaluator.save(tmp_path / "saved.npz")
    loaded = ilstd.Evaluator.load(tmp_path / "saved.npz")
    assert (loaded.values(rows) == whole.values(rows)).all()
    assert (loaded.encoder.clock, loaded.stats().missing) == ("when", 1)
    assert loaded.encoder.encode(rows) @ loaded.weights() == pytest.approx(loaded.values(rows))


@pytest.mark.parametrize("bad", ["noon", True, 1.7e12, 5e11, np.inf, pd.Timedelta("1h")])
def test_a_clock_that_is_not_a_time_is_refused_by_name(make, bad):
    target, good = make(gamma=0.5, encoder=Auto(clock="when")), {"x": 1.0, "when": 0}
    for learnt in (0, 1):
        with pytest.raises(ilstd.InvalidInput, match=r"'when'.* is the clock"):
            target.feed.add_batch([good, {"x": 1.0, "when": bad}], 1.0, [good, good])
        with pytest.raises(ilstd.InvalidInput, match=r"'when'.* is the clock"):
            target.feed.add({"x": 1.0, "when": bad}, 1.0, good)
        assert target.ask().stats().steps == learnt
        target.feed.add(good, 1.0, good)


def test_a_clock_must_be_one_column_and_no_category(make):
    rows = table(LOCAL)
    with pytest.raises(ilstd.InvalidInput, match="the clock is 'time', which is not among"):
        make(gamma=0.5, encoder=Auto(clock="time")).feed.add_batch(rows, 1.0, rows)
    with pytest.raises(ilstd.InvalidInput, match="'when' cannot be the clock and a category"):
        Auto(["x", "when"], categories=["when"], clock=1)
    with pytest.raises(ilstd.InvalidInput, match="'due' of phi holds datetimes"):
        make(gamma=0.5).feed.add_batch(rows.assign(due=LOCAL), 1.0, rows.assign(due=LOCAL))
    with pytest.raises(ilstd.InvalidInput, match="clock must be"):
        Auto(clock=1.5)
