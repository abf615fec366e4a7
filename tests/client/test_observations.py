"""Raw observations, embedded or served: their forms, names, labels and missing cells."""

import collections
import math
import warnings

import numpy as np
import pandas as pd
import pytest

import ilstd
from ilstd import Auto

ROWS = 60


def plant(rows=ROWS + 1):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "level": random.normal(5, 1, rows),
            "mode": random.choice(["idle", "fill", "07"], rows),
            "valve": random.integers(0, 4, rows),
            "late": [None] * 20 + ["on", "off"] * (rows // 2 - 10) + ["on"] * (rows % 2),
        }
    )
    table.loc[[3, 11], "level"] = math.nan
    rewards = table.level.fillna(5) + 3 * (table["mode"] == "fill") + table.valve
    return table, rewards.to_numpy()[:-1]


def records(table):
    return table.to_dict("records")


def test_auto_is_the_default_encoder_and_brings_its_own_lambda(make):
    assert make(gamma=0.9).ask().settings == ilstd.Settings.of(
        {"gamma": 0.9, "encoder": Auto(), "lam": 0.9}
    )
    assert make(gamma=0.9, lam=0).ask().settings.lam == 0
    described = Auto(["a", "b"], categories=["b", 0], history=True, size=7)
    assert make(gamma=0.9, encoder=described).ask().settings.encoder == described


def test_every_form_and_batching_of_observations_gives_the_same_bits(make):
    table, rewards = plant()
    Row = collections.namedtuple("Row", table.columns)
    settings = {"gamma": 0.3, "encoder": Auto(list(table.columns), categories=["valve"])}
    backwards = table[table.columns[::-1]].assign(when=pd.Timestamp(0))
    batches = [
        table,
        backwards,
        table.convert_dtypes(),
        table.astype({"mode": "category", "valve": str}),
        table.to_numpy(),
        records(table),
        table.to_numpy().tolist(),
        table.to_records(index=False),
    ]
    singles = [
        records(table),
        records(backwards),
        [row for _, row in backwards.iterrows()],
        [table[at : at + 1] for at in range(len(table))],
        [Row(**row) for row in records(table)],
        list(table.itertuples(index=False, name=None)),
        list(table.to_numpy()),
    ]
    ended = np.arange(ROWS) % 25 == 24
    reference = ilstd.Evaluator(**settings)
    columns = {name: column.to_numpy() for name, column in table.items()}
    reference.add_batch(
        {name: column[:-1] for name, column in columns.items()},
        rewards,
        {name: column[1:].tolist() for name, column in columns.items()},
        terminated=ended,
    )
    expected = reference.values(table)
    assert len(set(expected)) > 40
    for size, form in zip([60, 1, 7, 33] * 2, batches, strict=True):
        target = make(**settings)
        for at in range(0, ROWS, size):
            rows = slice(at, at + size)
            target.feed.add_batch(
                form[:-1][rows], rewards[rows], form[1:][rows], terminated=ended[rows]
            )
        assert np.array_equal(target.ask().values(form), expected)
    for form in singles:
        target = make(**settings)
        for at in range(ROWS):
            following = None if ended[at] else form[at + 1]
            target.feed.add(form[at], rewards[at], following, terminated=ended[at])
        assert np.array_equal(target.ask().weights(), reference.weights())
        assert target.ask().value(form[11]) == expected[11]
        assert target.ask().stats().missing == 22


def test_the_first_transition_gives_the_columns(make):
    table, rewards = plant()
    target = make(gamma=0.9)
    assert (target.ask().columns, target.ask().value(records(table)[0])) == (None, 0)
    target.feed.add_batch(table[:-1], rewards, table[table.columns[::-1]][1:])
    assert target.ask().columns == tuple(table.columns)
    assert np.array_equal(target.ask().values(table), target.ask().values(table.to_numpy()))
    assert math.isfinite(target.ask().value({**records(table)[0], "mode": "never seen"}))


@pytest.mark.parametrize(
    "missing",
    [
        np.array([1, math.nan]),
        [1, None],
        (1, pd.NA),
        np.ma.masked_equal([1, -999], -999),
        [1, np.ma.masked],
        pd.array([1, None], "Int64"),
    ],
    ids=repr,
)
def test_a_missing_cell_is_counted_and_costs_no_transition(make, missing):
    target, reference = make(gamma=0.9), ilstd.Evaluator(gamma=0.9)
    for feed, gap in ((target.feed, missing), (reference, [1.0, math.nan])):
        feed.add([2, 3], 1.0, gap)
        feed.add(gap, 2.0, [2, 3])
        feed.add_batch([[2, 3], gap], 1.0, [gap, [4, 5]])
    assert (target.ask().stats().steps, target.ask().stats().missing) == (4, 2)
    assert target.ask().value(missing) == reference.value([1.0, math.nan])


GOOD = {"level": 1.0, "mode": "idle"}


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"level": math.inf, "mode": "idle"}, "column 'level' of .*phi is inf"),
        ({"level": 1e13, "mode": "idle"}, "'level'.*max-magnitude"),
        ({"level": 10**400, "mode": "idle"}, "'level'"),
        ({"mode": "idle"}, "no column named 'level'"),
        ({"other": 1}, "no column named 'level', 'mode'"),
        ({"level": "n/a", "mode": "idle"}, "'level'.* holds numbers, not text such as 'n/a'"),
        ({"level": 1j, "mode": "idle"}, "'level'.* real numbers"),
        ({"level": pd.Timestamp(0), "mode": "idle"}, "'level'"),
        ({"level": np.datetime64(0, "ns"), "mode": "idle"}, "'level'"),
        ({"level": 1.0, "mode": 0.5}, "'mode'.* holds labels.*0.5"),
        ({"level": 1.0, "mode": math.inf}, "'mode'"),
        ({"level": 1.0, "mode": "x" * 300}, "limit of 256"),
        ({"level": 1.0, "mode": "\ud800"}, "not valid Unicode"),
        ([1.0], "has 1 columns but the session takes 2"),
        (np.ones(3), "has 3 columns but the session takes 2"),
        (ilstd.sparse([1]), "must be an observation"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_observation_is_refused_by_name_and_changes_nothing(make, bad, cause):
    target = make(gamma=0.9)
    target.feed.add(GOOD, 1.0, GOOD)
    before = target.ask().encoder
    novel = {**GOOD, "mode": "new"}
    for refused in (
        lambda: target.feed.add(bad, 1.0, novel),
        lambda: target.feed.add(novel, 1.0, bad),
        lambda: target.ask().value(bad),
    ):
        with pytest.raises(ilstd.InvalidInput, match=cause):
            refused()
    assert target.ask().encoder == before
    target.feed.add(GOOD, 1.0, GOOD)
    assert target.ask().stats().steps == 2


@pytest.mark.parametrize(
    ("first", "cause"),
    [
        (np.zeros((84, 84, 3), np.uint8), "image.*network's features"),
        ({"camera": np.zeros((28, 28)), "speed": 1}, "'camera'.*image"),
        (np.zeros(4097), "4,097 columns, over the limit of 4,096"),
        ([], "no columns"),
    ],
    ids=["image", "nested image", "wide", "empty"],
)
def test_a_refused_first_transition_fixes_no_columns(make, first, cause):
    target = make(gamma=0.9)
    with pytest.raises(ilstd.InvalidInput, match=cause):
        target.feed.add(first, 1.0, first)
    with pytest.raises(ilstd.InvalidInput, match=cause):
        target.feed.add_batch([first], 1.0, [first])
    with pytest.raises(ilstd.InvalidInput, match="reward is nan"):
        target.feed.add([1, 2], math.nan, [1, 2])
    target.feed.add(0.5, 1.0, 0.5)
    assert target.ask().stats().steps == 1


def test_labels_past_the_limit_are_refused_with_their_column(make):
    target, ids = make(gamma=0.9, lam=0), np.array([f"user {n}" for n in range(1025)])
    with pytest.raises(ilstd.LimitExceeded, match=r"row 1024: column 'user'.*limit of 1,024"):
        target.feed.add_batch({"user": ids}, 1.0, None, terminated=True)
    target.feed.add({"user": "ann"}, 1.0, None, terminated=True)
    assert target.ask().encoder.schema.labels == ((0, "ann"),)


def test_text_stays_text_and_a_whole_number_is_its_own_text(make):
    target = make(gamma=0.9, encoder=Auto(categories=[0]))
    for label in (7, "07", 7.0, "7", 2**60 + 1, "", "nan", np.int8(-1)):
        target.feed.add([label], 1.0, None, terminated=True)
    labels = [text for _, text in target.ask().encoder.schema.labels]
    assert labels == ["7", "07", str(2**60 + 1), "", "nan", "-1"]


def test_nested_observations_are_named_by_their_paths(make):
    random, target = np.random.default_rng(0), make(gamma=0.9, lam=0)
    grids, angles = random.random((9, 2, 2)), random.random((9, 1))
    rows = [{"grid": g, "arm": {"angle": a}} for g, a in zip(grids, angles, strict=True)]
    for row in rows:
        target.feed.add(row, row["grid"][0, 1], None, terminated=True)
    assert target.ask().columns == ("grid[0]", "grid[1]", "grid[2]", "grid[3]", "arm.angle")
    expected = [target.ask().value(row) for row in rows]
    assert target.ask().values(rows).tolist() == expected
    assert target.ask().values({"arm": {"angle": angles}, "grid": grids}).tolist() == expected


def test_a_column_may_have_an_empty_name(make):
    table, target = pd.DataFrame({"": [1.0, 2, 4], "x": [0, 1, 0]}), make(gamma=0.9)
    target.feed.add_batch(table[:-1], 1.0, table[1:])
    assert target.ask().columns == ("", "x")
    assert target.ask().value(records(table)[1]) == target.ask().values(table)[1]


def test_step_tells_one_observation_from_a_batch(make):
    for one in (0.5, np.ones(3), np.ones((2, 3)), (1, np.ones(2)), {"x": np.ones(2), "y": 1}):
        target = make(gamma=0.9)
        target.feed.add(one, 1.0, one)
        assert isinstance(target.feed.step(one, 1.0, one), float)
        assert target.feed.step([one] * 2, [1, 2], [one] * 2).shape == (2,)
        assert target.ask().values([one] * 4).shape == (4,)
        assert target.ask().values(one).shape == (1,)


def test_a_frozen_encoder_gives_the_features_and_survives_a_checkpoint(make, tmp_path):
    table, rewards = plant()
    target = make(gamma=0.9)
    target.feed.add_batch(table[:-1], rewards, table[1:])
    asked = target.ask()
    assert asked.encoder.encode(table) @ asked.weights() == pytest.approx(asked.values(table))
    asked.save(tmp_path / "saved")
    loaded = ilstd.Evaluator.load(tmp_path / "saved")
    assert (loaded.encoder, loaded.stats().missing) == (asked.encoder, 22)
    assert np.array_equal(loaded.values(table), asked.values(table))
    second = make(gamma=0.9, encoder=asked.encoder)
    second.feed.add_batch(table[:-1].assign(mode="new"), rewards, table[1:].assign(mode="new"))
    assert second.ask().encoder == asked.encoder


def test_a_handle_follows_its_columns_through_another_clients_reset(client, name):
    session = client.create_session(name, gamma=0.9)
    with session.writer() as writer:
        writer.add(GOOD, 1.0, GOOD)
    assert session.value(GOOD) == session.value([1.0, "idle"])
    (other := client.session(name)).reset()
    with other.writer() as writer:
        writer.add([1, 2, 3], 1.0, None, terminated=True)
    assert (session.value([1, 2, 3]), session.columns) == (other.value([1, 2, 3]), None)


def test_a_later_writer_knows_the_columns(client, name):
    session = client.create_session(name, gamma=0.9)
    with session.writer() as writer:
        writer.add(GOOD, 1.0, GOOD)
    with client.session(name).writer() as writer:
        with pytest.raises(ilstd.InvalidInput, match="no column named 'mode'"):
            writer.add({"level": 1.0}, 1.0, None, terminated=True)
        writer.add({"when": pd.Timestamp(0), **GOOD}, 1.0, None, terminated=True)
    assert session.stats().steps == 2


def test_history_is_taken_only_where_it_is_used(make):
    target = make(gamma=0.9, encoder=Auto(history=True))
    table, rewards = plant()
    target.feed.add_batch(table[:-1], rewards, table[1:])
    now, reference = records(table)[30], ilstd.Evaluator(gamma=0.9, encoder=Auto(history=True))
    reference.add_batch(table[:-1], rewards, table[1:])
    expected = reference.value(now, history=table[:30])
    assert target.ask().value(now, history=records(table)[:30]) == expected
    assert target.ask().value(now, history=[]) == reference.value(now)
    one_by_one = [reference.value(row, history=table[:at]) for at, row in enumerate(records(table))]
    assert target.ask().values(table, history=[]).tolist() == one_by_one
    assert target.ask().values(table[9:], history=table[:9]).tolist() == one_by_one[9:]
    assert target.ask().estimates(table, history=table[:0]).value.tolist() == one_by_one
    with pytest.warns(UserWarning, match="each row of this table is valued alone"):
        assert target.ask().values(table)[30] == reference.value(now)
    with pytest.raises(ilstd.InvalidInput, match="history has no column named 'valve'"):
        target.ask().value(now, history=table.drop(columns="valve"))
    with pytest.raises(ilstd.InvalidInput, match=r"Auto\(history=True\)"):
        make(gamma=0.9).ask().value([1], history=[[2]])


@pytest.mark.parametrize(
    "settings",
    [{}, {"features": 2}, {"encoder": ilstd.Tiles([-7, -7], [7, 7])}],
    ids=["auto", "plain", "tiles"],
)
def test_named_columns_are_never_matched_by_position_in_silence(make, settings):
    angle = 0.1 * np.arange(80)
    table = pd.DataFrame({"level": 5 + np.sin(angle), "flow": np.cos(angle)})
    swapped, named, bare = table[["flow", "level"]], *(make(gamma=0.9, **settings) for _ in "ab")
    with warnings.catch_warnings(action="error"):
        named.feed.add_batch(table[:40], table.level[:40], swapped[1:41])
        for at in range(40, 79):
            named.feed.add(swapped.iloc[at], table.level[at], dict(swapped.iloc[at + 1]))
        bare.feed.add_batch(table[:-1].to_numpy(), table.level[:-1], table[1:].to_numpy())
        expected = bare.ask().values(table.to_numpy())
        assert np.array_equal(named.ask().values(swapped.assign(more=1)), expected)
        assert named.ask().value(swapped.iloc[3]) == expected[3]
    with pytest.raises(ilstd.InvalidInput, match="no column named 'flow'"):
        named.ask().values(table[["level"]])
    with pytest.warns(UserWarning, match="'level', 'flow'.* matched by position"):
        assert np.array_equal(bare.ask().values(table), expected)


def test_next_columns_under_other_names_still_go_by_position_with_a_warning(make):
    log = pd.DataFrame({"bias": 1.0, "x": [1, 2, 3], "next_x": [2, 3, 4]})
    target = make(gamma=0.9, features=2)
    with pytest.warns(UserWarning, match="'next_x'.* matched by position"):
        target.feed.add_batch(log[["bias", "x"]], 1.0, log[["bias", "next_x"]])
    assert target.ask().stats().steps == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"columns": 0}, "columns"),
        ({"columns": "level"}, "list of names"),
        ({"columns": ["a", "a"]}, "two columns are named 'a'"),
        ({"columns": 5000}, "limit of 4,096"),
        ({"columns": ["a"], "categories": ["b"]}, "categories has 'b'"),
        ({"columns": 2, "categories": [2]}, "categories has 2"),
        ({"history": 3}, "history"),
        ({"size": -1}, "size"),
        ({"fitted": b"junk"}, "frozen"),
    ],
)
def test_a_bad_description_is_refused(arguments, cause):
    with pytest.raises(ilstd.InvalidInput, match=cause):
        Auto(**arguments)
