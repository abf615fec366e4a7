"""`ilstd.export`, in ONNX Runtime."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

import ilstd
from tests.support.programs import ilstd_command

ROWS = 1500


def plant(rows=ROWS, seed=0):
    """Smooth readings in unlike units, a constant and a mode, with a reward that needs them all."""
    random, time = np.random.default_rng(seed), np.arange(rows + 1)
    heat = 300 + 20 * np.sin(time / 9 + seed) + random.normal(0, 1, rows + 1)
    flow = 1e-3 * (np.cos(time / 23) + random.normal(0, 0.1, rows + 1))
    mode = np.array(["idle", "run", "düse"])[time // 40 % 3]
    table = {"heat": heat, "mode": mode, "fixed": np.full(rows + 1, 7.0), "flow": flow}
    table = {k: v if k == "mode" else v.astype(np.float32) for k, v in table.items()}
    return table, abs(heat - 300) * (mode == "run") + 3e3 * flow


def part(table, rows):
    return {name: column[rows] for name, column in table.items()}


def taught(table, reward, target=None, **settings):
    target = target or ilstd.Evaluator(gamma=0.9, **settings)
    target.add_batch(part(table, slice(-1)), reward[1:], part(table, slice(1, None)))
    return target


class Model:
    def __init__(self, path):
        onnx.checker.check_model(path, full_check=True)
        self.runtime = onnxruntime.InferenceSession(path)
        found = self.runtime.get_modelmeta().custom_metadata_map
        self.metadata = {key: json.loads(text) for key, text in found.items()}
        self.shapes = {each.name: each.shape for each in self.runtime.get_inputs()}

    def run(self, table, **more):
        rows = len(next(iter(table.values())))
        numbers = np.array([table[name] for name in self.metadata["columns"]], np.float32)
        more["observations"] = numbers.T.reshape(rows, len(numbers))
        for name, column in self.metadata.get("labels", {}).items():
            more[name] = np.asarray(table[column]).astype(str).astype(object)
        return self.runtime.run(None, more)

    def follow(self, table):
        """The values of one stream, a row at a time."""
        trends, values = np.zeros((1, self.shapes["trends"][1]), np.float32), []
        for row in range(len(table["heat"])):
            value, trends = self.run(part(table, [row]), trends=trends)
            values.append(value[0])
        return np.array(values)


@pytest.fixture
def exported(tmp_path):
    def export(source):
        ilstd.export(source, tmp_path / "value.onnx")
        return Model(tmp_path / "value.onnx")

    return export


def assert_agree(found, expected, usual=None):
    assert found.shape == expected.shape
    spread = np.std(expected if usual is None else usual, axis=0)
    assert np.all(spread > 0)
    np.testing.assert_array_less(abs(found - expected.astype(np.float32)) / spread, 1e-3)


@pytest.mark.parametrize("rows", [20, ROWS])
@pytest.mark.parametrize("method", [ilstd.ILSTD(), ilstd.LSTD()], ids=["default", "lstd"])
def test_labels_and_states_far_outside_the_data_get_the_same_values(exported, rows, method):
    evaluator = taught(*plant(rows), method=method)
    model, (asked, _) = exported(evaluator), plant(300, seed=1)
    assert model.metadata["columns"] == ["heat", "fixed", "flow"]
    assert (model.metadata["gamma"], model.metadata["labels"]) == (0.9, {"mode": "mode"})
    usual = evaluator.values(asked)
    assert_agree(model.run(asked)[0], usual)
    asked["mode"][::7] = "new"
    for name in ("heat", "fixed", "flow"):
        asked[name] *= np.random.default_rng(len(name)).choice([1, 1.2, -3, 1e6], 301)
    assert_agree(model.run(asked)[0], evaluator.values(asked), usual)


@pytest.mark.parametrize("frozen", [False, True])
def test_trends_carry_a_stream_through_glitches_and_jumps(exported, frozen):
    table, reward = plant()
    rewards = np.column_stack([0.1 * table["heat"], reward])
    evaluator = taught(table, rewards, encoder=ilstd.Auto(history=True), signals=2)
    if frozen:
        evaluator = taught(table, rewards, encoder=evaluator.encoder, signals=2)
    model, (asked, _) = exported(evaluator), plant(400, seed=1)
    usual = evaluator.values(asked, history=[])
    assert_agree(model.follow(asked), usual)
    asked["heat"][50], asked["flow"][[50, 90]] = 1e5, -1
    asked["heat"][150:200] += 35
    asked["heat"][300:] += 500
    assert_agree(model.follow(asked), evaluator.values(asked, history=[]), usual)
    alone, _ = model.run(asked, trends=np.zeros((401, model.shapes["trends"][1]), np.float32))
    assert_agree(
        alone, [evaluator.value(part(asked, row)) for row in range(401)] * np.ones(2), usual
    )


def test_a_spike_within_the_range_is_filled_in_alike(exported):
    (table, _), (asked, _) = plant(), plant(60, seed=1)
    table["heat"][100::300] += 80
    asked["heat"][[20, 40, 41]] += 70
    evaluator = taught(table, 0.1 * table["heat"], encoder=ilstd.Auto(history=True))
    expected = evaluator.values(asked, history=[])
    assert expected[20] < asked["heat"][20] - 50
    assert_agree(exported(evaluator).follow(asked), expected)


def test_a_missing_number_gives_nan_for_its_row_alone(exported):
    table, reward = plant()
    asked, _ = plant(60, seed=1)
    asked["flow"][20] = np.nan
    plain = taught(table, reward)
    following = taught(table, reward, encoder=ilstd.Auto(history=True))
    for found, expected in (
        (exported(plain).run(asked)[0], plain.values(asked)),
        (exported(following).follow(asked), following.values(asked, history=[])),
    ):
        assert np.flatnonzero(np.isnan(found)).tolist() == [20]
        assert_agree(np.delete(found, 20), np.delete(expected, 20))
    assert np.isnan(exported(following).follow(part(asked, slice(20, None)))).all()


def test_columns_of_labels_alone_keep_their_combinations_whatever_their_names(exported):
    random = np.random.default_rng(0)
    table = {"value": random.integers(0, 3, ROWS), "observations": random.choice([*"ab"], ROWS)}
    reward = 1.0 * ((table["value"] == 1) ^ (table["observations"] == "a"))
    evaluator = taught(table, np.roll(reward, 1), encoder=ilstd.Auto(categories=["value"]))
    asked = {"value": np.arange(12) % 4, "observations": np.array([*"abc"] * 4)}
    assert_agree(exported(evaluator).run(asked)[0], evaluator.values(asked))


def test_booleans_and_whole_floats_are_the_labels_that_they_were_in_python(exported):
    table = {"on": np.random.default_rng(0).random(200) < 0.5}
    evaluator = taught(table, np.roll(table["on"], 1), encoder=ilstd.Auto(categories=["on"]))
    model = exported(evaluator)
    assert sorted(model.metadata["known_labels"]["on"]) == ["0", "1"]
    for kind in (bool, int, float):
        assert_agree(model.run({"on": table["on"].astype(kind)})[0], evaluator.values(table))


def test_a_column_that_float32_cannot_resolve_is_warned_of(exported):
    wave = np.sin(0.1 * np.arange(100))
    with pytest.warns(UserWarning, match=r"too coarse for the columns \['north'\]"):
        exported(taught({"north": 5e6 + wave, "east": 100 + wave}, wave))


def test_the_clock_keeps_its_seconds(exported):
    time = 1.7e9 + 1801 * np.arange(ROWS)
    table = {"time": time, "noise": np.random.default_rng(0).normal(size=ROWS).astype(np.float32)}
    evaluator = taught(table, np.sin(2 * np.pi * time / 86_400), encoder=ilstd.Auto(clock="time"))
    model = exported(evaluator)
    assert (model.metadata["clock"], model.metadata["columns"]) == ("time", ["noise"])
    assert_agree(model.run(table, clock=time)[0], evaluator.values(table))


def test_dense_features_are_a_product(exported):
    phi = np.random.default_rng(0).normal(size=(201, 6)).astype(np.float32)
    evaluator = ilstd.Evaluator(features=6, gamma=0.5, signals=2)
    evaluator.add_batch(phi[:-1], phi[:-1, :2], phi[1:])
    assert_agree(exported(evaluator).run(dict(enumerate(phi.T)))[0], evaluator.values(phi))


def test_the_command_exports_a_session(server, client, name, tmp_path):
    session, (table, reward) = client.create_session(name, gamma=0.9), plant(300)
    with session.writer() as writer:
        taught(table, reward, writer)
    ilstd_command("sessions", "export", name, tmp_path / "v.onnx", "--server", server.address)
    assert_agree(Model(tmp_path / "v.onnx").run(table)[0], session.values(table))


@pytest.mark.parametrize(
    ("settings", "state", "cause"),
    [
        ({"encoder": ilstd.Tiles([0], [1])}, [0.5], r"weights\(\)"),
        ({"features": 100}, ilstd.sparse([3, 4]), r"weights\(\)"),
        ({}, None, "first transition"),
        ({"actions": 2}, None, "actions"),
    ],
)
def test_what_a_model_cannot_hold_is_refused(settings, state, cause, tmp_path):
    evaluator = ilstd.Evaluator(gamma=0.9, **settings)
    if state is not None:
        evaluator.add(state, 1.0, state)
    with pytest.raises(ilstd.InvalidInput, match=cause):
        ilstd.export(evaluator, tmp_path / "value.onnx")
    assert not list(tmp_path.iterdir())
