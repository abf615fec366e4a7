"""What `ilstd replay` learns from a log, and how it scores it."""

import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ilstd
from ilstd.logs.reading import database
from ilstd.logs.replaying import spool
from tests.support.replaying import refusal, replay, run, waves, write_log

PREDICT = "--observe x,y --predict x --gamma 0.8 --lam 0.7 --tilings 8"
REWARD = "--observe x --reward r --gamma 0.5 --lam 0.7 --tilings 8"
_ = None


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "log.csv", "xy", waves(600).tolist())


@pytest.fixture
def learnt(tmp_path, monkeypatch):
    """Replays rows. Gives the transitions, as (x, reward, next x, ending), and the result."""
    transitions = []

    def spy_on(real):
        def spy(self, phi, reward, next_phi, **rest):
            columns = phi["x"], reward[:, 0], next_phi["x"], rest["terminated"], rest["truncated"]
            for x, r, reached, ended, cut in zip(*columns, strict=True):
                transitions.append((x, r, "end" if ended else reached, *["cut"] * int(cut)))
            values = real(self, phi, reward, next_phi, **rest)
            assert self.stats().discontinuities == 0
            return values

        monkeypatch.setattr(ilstd.Evaluator, real.__name__, spy)

    def learn(header, rows, options=""):
        path = write_log(tmp_path / "rows.csv", header.split(), rows)
        return transitions, replay(path, f"{REWARD} {options}")

    spy_on(ilstd.Evaluator.replay)
    spy_on(ilstd.Evaluator.step)
    return learn


def test_each_value_is_what_an_evaluator_predicts_before_that_row(log, tmp_path):
    states = waves(600)
    options = f"{PREDICT} --half-life 300 --tilings 4 --bins 5"
    replayed = replay(log, options, "--save", tmp_path / "saved.npz")
    tiles = ilstd.Tiles(states.min(axis=0), states.max(axis=0), tilings=4, bins=5)
    evaluator = ilstd.Evaluator(encoder=tiles, gamma=0.8, lam=0.7, half_life=300)
    expected = [0.0]
    for row, (state, following) in enumerate(pairwise(states), 1):
        reward = (1 - 0.8) * following[0]
        expected.append(evaluator.step(state, reward, following, truncated=row == 599))
    assert_allclose(replayed.values, expected, atol=1e-12)
    assert_array_equal(ilstd.Evaluator.load(tmp_path / "saved.npz").weights(), evaluator.weights())


def test_errors_are_against_realised_returns_beside_both_baselines(log):
    result, values, returns, _ = replay(log, PREDICT)
    x = waves(600)[:, 0]
    scored = np.array([row for row in range(600) if 0.8 ** (599 - row) < 0.01])
    expected = np.array(
        [
            0.2 * x[row + 1 :] @ 0.8 ** np.arange(599 - row) + 0.8 ** (599 - row) * values[-1]
            for row in scored
        ]
    )
    assert_allclose(returns[scored], expected, atol=1e-12)
    assert np.isnan(returns[len(scored) :]).all()
    for span, rows in (("all", scored), ("last_20_percent", scored[480:])):
        assert result["rmse"][span] == pytest.approx(
            {
                "scored": len(rows),
                "prediction": np.sqrt(np.mean((values[rows] - expected[rows]) ** 2)),
                "constant": expected[rows].std(),
                "same_as_now": np.sqrt(np.mean((x[rows] - expected[rows]) ** 2)),
            }
        )
    late = result["rmse"]["last_20_percent"]
    assert late["prediction"] < 0.3 * min(late["constant"], late["same_as_now"])


def test_a_final_observation_row_ends_an_episode_as_terminated_by_default(learnt):
    rows = [("a", 1, 8), ("a", 2, 4), ("a", 3, _), ("b", 4, 2), ("b", 5, 6), ("b", 6, _)]
    transitions, (result, values, returns, notes) = learnt("e x r", rows, "--episode e")
    assert transitions == [(1, 8, 2), (2, 4, "end"), (4, 2, 5), (5, 6, "end")]
    assert_array_equal(returns, [10, 4, np.nan, 5, 6, np.nan])
    assert values[[2, 5]].tolist() == [0, 0]
    assert (result["empty_cells"], result["skipped_steps"]) == ({"r": 2}, 0)
    assert result["rmse"]["all"]["same_as_now"] == pytest.approx(np.sqrt((36 + 16 + 1 + 36) / 4))
    assert "pass --step-limit 2" in notes


@pytest.mark.parametrize(
    ("options", "first", "second"),
    [
        ("--step-limit 2", (2, 4, 3, "cut"), (4, 2, "end")),
        ("--ends truncated", (2, 4, 3, "cut"), (4, 2, 5, "cut")),
        ("--ends terminated", (2, 4, "end"), (4, 2, "end")),
    ],
)
def test_options_say_which_ends_are_terminal(learnt, options, first, second):
    rows = [("a", 1, 8), ("a", 2, 4), ("a", 3, _), ("b", 4, 2), ("b", 5, _)]
    transitions, replayed = learnt("e x r", rows, f"--episode e {options}")
    assert transitions == [(1, 8, 2), first, second]
    assert "counted as terminated" not in replayed.notes


def test_flags_divide_a_log_with_no_final_observations(learnt):
    rows = [(1, 8, 0, 0), (2, 4, 1, 1), (3, 2, 0, _), (4, 6, 0, 1), (5, 1, 0, 0), (6, 3, 0, 0)]
    transitions, replayed = learnt("x r end cut", rows, "--terminated end --truncated cut")
    assert transitions == [(1, 8, 2), (2, 4, "end"), (3, 2, 4, "cut"), (5, 1, 6, "cut")]
    assert replayed.result["episodes"] == {"terminated": 1, "truncated": 2}
    assert replayed.result["skipped_steps"] == 2
    assert "last step of 2 truncated episodes" in replayed.notes
    assert np.isfinite(replayed.values).all()


@pytest.mark.parametrize(("on_step", "on_final"), [(True, _), (False, True), (True, True)])
def test_a_flag_may_be_on_the_last_step_or_its_final_observation(learnt, on_step, on_final):
    rows = [(1, 8, _, on_step), (2, _, _, on_final), (3, 4, on_step, _), (4, _, on_final, _)]
    transitions, replayed = learnt("x r end cut", rows, "--terminated end --truncated cut")
    assert transitions == [(1, 8, 2, "cut"), (3, 4, "end")]
    assert replayed.result["episodes"] == {"terminated": 1, "truncated": 1}


def test_the_step_limit_overrules_a_done_flag_that_also_marks_timeouts(learnt):
    rows = [(1, 8, 0), (2, 4, 1), (3, _, _), (4, 2, 1)]
    transitions, _replayed = learnt("x r done", rows, "--terminated done --step-limit 2")
    assert transitions == [(1, 8, 2), (2, 4, 3, "cut"), (4, 2, "end")]


def test_rewards_may_belong_to_the_step_into_a_row(learnt):
    rows = [(1, _, 0, 0), (2, 8, 0, 0), (_, 4, 1, 0), (4, _, 0, 0), (5, 2, 0, 1)]
    options = "--terminated end --truncated cut"
    transitions, _replayed = learnt("x r end cut", rows, f"{options} --reward-on-arrival")
    assert transitions == [(1, 8, 2), (2, 4, "end"), (4, 2, 5, "cut")]


def test_a_log_that_looks_like_rewards_on_arrival_is_pointed_out(learnt):
    _transitions, replayed = learnt("x r", [(1, _), (2, 8), (3, 4)])
    assert "--reward-on-arrival" in replayed.notes


def test_an_interleaved_step_is_learnt_on_its_own_lane_once_the_row_it_reaches_has_come(learnt):
    rows = [("a", 1, 8), ("b", 5, 2), ("a", 2, 4), ("c", 7, 1), ("b", 6, 6), ("c", 8, 3)]
    transitions, replayed = learnt("e x r", rows, "--episode e")
    expected = [(1, 8, 2), (2, 4, "end"), (5, 2, 6), (6, 6, "end"), (7, 1, 8), (8, 3, "end")]
    assert transitions == expected
    assert replayed.returns.tolist() == [10, 5, 4, 2.5, 6, 3]


def test_an_empty_cell_cuts_the_episode_and_is_counted(learnt):
    rows = [(1, 1), (2, 1), (_, 1), (4, 1), (5, "NA"), (6, 1), (7, 1), ("nan", 1)]
    transitions, (result, values, _returns, _notes) = learnt("x r", rows)
    assert transitions == [(1, 1, 2, "cut"), (4, 1, 5, "cut"), (6, 1, 7, "cut")]
    assert np.flatnonzero(np.isnan(values)).tolist() == [2, 7]
    assert (result["empty_cells"], result["skipped_steps"]) == ({"x": 2, "r": 1}, 5)


def test_ratios_evaluate_another_policy_and_are_not_scored(tmp_path):
    actions = np.random.default_rng(0).integers(2, size=400)
    log = write_log(tmp_path / "log.csv", ["x", "r", "rho"], [(0, a, 2 * a) for a in actions])
    result, values, _returns, notes = replay(log, f"{REWARD} --ratio rho")
    assert values[-1] == pytest.approx(2, rel=0.02)  # Always acting 1 earns 1/(1 − γ).
    assert result["rmse"]["all"] == {
        "scored": 0,
        "prediction": None,
        "constant": None,
        "same_as_now": None,
    }
    assert "ratio other than 1" in notes


def messy_log(path, count):
    """Interleaved machines that come and go, with flags and empty cells."""
    random = np.random.default_rng(1)
    machines = np.arange(count) // 40 + random.integers(3, size=count)
    cells = np.column_stack([waves(count), random.normal(size=count)])
    cells[random.random(cells.shape) < 0.02] = np.nan
    flags = (random.random((count, 2)) < 0.04).astype(int)
    rows = zip(machines, *cells.T, *flags.T, strict=True)
    return write_log(path, ["e", "x", "y", "r", "end", "cut"], rows)


@pytest.mark.long
@pytest.mark.parametrize("reward", ["--reward r", "--predict x"])
def test_no_bit_depends_on_the_chunks(tmp_path, monkeypatch, reward):
    log = messy_log(tmp_path / "log.csv", 200)
    options = f"--observe x,y {reward} --gamma 0.5 --lam 0.9 --episode e --terminated end"
    whole = replay(log, options, "--truncated", "cut")
    assert whole.result["rmse"]["all"]["scored"] > 40
    for rows in (1, 7, 64):
        monkeypatch.setattr(spool, "CHUNK_BYTES", 180 * rows)
        monkeypatch.setattr(database, "BLOCK_ROWS", rows)
        chunked = replay(log, options, "--truncated", "cut")
        np.testing.assert_equal(tuple(chunked), tuple(whole))


@pytest.mark.long
def test_memory_does_not_grow_with_the_log(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "CHUNK_BYTES", 2**16)
    monkeypatch.setattr(database, "BLOCK_ROWS", 512)
    peaks = []
    for count in (100, 12_000, 24_000):  # The first only loads modules.
        rows = [(row // 6, row % 3, 1) for row in range(count)]
        log = write_log(tmp_path / "log.csv", "exr", rows)
        tracemalloc.start()
        status, *_rest = run(
            log, *REWARD.split(), "--episode", "e", "--predictions", tmp_path / "o"
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert status == 0
    assert peaks[2] - peaks[1] < 32 * 12_000  # A row takes over 100 bytes, and a cache may fill.


def test_a_server_gives_the_same_bits_and_keeps_the_session(tmp_path, server, client, name):
    log, saved = messy_log(tmp_path / "log.csv", 200), tmp_path / "saved.npz"
    options = "--observe x,y --reward r --gamma 0.5 --lam 0.9 --episode e --truncated cut"
    served = "--server", server.address, "--session", name
    for embedded in (("--save", saved), ("--load", saved, "--save", saved)):
        here, there = replay(log, options, *embedded), replay(log, options, *served)
        np.testing.assert_equal(tuple(there), tuple(here))
        assert_array_equal(client.session(name).weights(), ilstd.Evaluator.load(saved).weights())
    stats = client.session(name).stats()
    assert (stats.steps, stats.discontinuities) == (2 * here.result["steps"], 0)
    assert "has gamma 0.5, not 0.8" in refusal(log, "--predict x --gamma 0.8", *served)


def test_a_bad_file_leaves_no_session_behind(tmp_path, server, client, name):
    log = write_log(tmp_path / "log.csv", "xy", [*waves(50).tolist(), (1, "oops")])
    assert "'oops'" in refusal(log, PREDICT, "--server", server.address, "--session", name)
    with pytest.raises(ilstd.NotFound):
        client.session(name)


def test_more_open_episodes_than_the_server_has_lanes_are_refused_whole(
    tmp_path, server, client, name
):
    count = ilstd.Limits().lanes + 1
    log = write_log(tmp_path / "log.csv", "exr", [(row % count, 1, 1) for row in range(2 * count)])
    served = "--server", server.address, "--session", name
    assert "open at once" in refusal(log, f"{REWARD} --episode e", *served)
    assert client.session(name).stats().steps == 0


def test_a_saved_file_goes_on_with_its_own_ranges_and_settings(log, tmp_path):
    saved = tmp_path / "saved.npz"
    first = replay(log, PREDICT, "--save", saved)
    wider = write_log(tmp_path / "wider.csv", "xy", [*waves(50).tolist(), (9, 0)])
    options = "--observe x,y --predict x --gamma 0.8"
    second = replay(wider, options, "--load", saved, "--save", saved)
    assert second.result["rmse"]["all"]["prediction"] < first.result["rmse"]["all"]["prediction"]
    assert second.result["clipped"] == 1
    stats = ilstd.Evaluator.load(saved).stats()
    assert (stats.steps, stats.discontinuities) == (649, 0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--observe x,y --gamma 0.5", "has gamma 0.8, not 0.5"),
        ("--observe x,y --gamma 0.8 --lam 0", "has lam 0.7, not 0.0"),
        ("--observe x,y --gamma 0.8 --bins 3", "has bins 8, not 3"),
        ("--observe x --gamma 0.8", "takes 2 columns, but --observe has 1"),
    ],
)
def test_options_that_contradict_a_saved_file_are_refused(log, tmp_path, options, cause):
    saved = tmp_path / "saved.npz"
    ilstd.Evaluator(encoder=ilstd.Tiles([0, 0], [1, 1]), gamma=0.8, lam=0.7).save(saved)
    assert cause in refusal(log, f"{options} --predict x", "--load", saved)


def test_groups_name_the_columns_that_are_tiled_together(tmp_path):
    log = write_log(tmp_path / "log.csv", "abcd", np.eye(4).tolist())
    saved = tmp_path / "saved.npz"
    replay(log, "--observe d,a,...,c --group c,d --predict a --gamma 0.5", "--save", saved)
    assert ilstd.Evaluator.load(saved).settings.encoder.groups == ((3, 0), (1,), (2,))


def test_the_summary_and_the_plot_show_both_baselines(log, tmp_path):
    status, printed, _notes = run(log, *PREDICT.split(), "--plot", tmp_path / "plot.svg")
    late = replay(log, PREDICT).result["rmse"]["last_20_percent"]
    [line] = [line for line in printed.splitlines() if "Last 20%" in line]
    assert status == 0
    assert [float(cell) for cell in line.split()[2:]] == pytest.approx([*late.values()], rel=0.01)
    picture = (tmp_path / "plot.svg").read_text()
    assert all(name in picture for name in ("realised return", "constant", "same as now"))


def test_a_log_with_nothing_to_score_says_so_and_still_plots(log, tmp_path):
    replayed = replay(log, "--observe x --reward y --gamma 1", "--plot", tmp_path / "plot.svg")
    assert "no return could be scored" in replayed.notes
    assert "No return could be scored" in (tmp_path / "plot.svg").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--gamma 0.9", "either --predict"),
        ("--gamma 0.9 --predict x --reward y", "either --predict"),
        ("--gamma 1 --predict x", "--gamma below 1"),
        ("--gamma nan --predict x", "--gamma must be"),
        ("--gamma 0.9 --predict x --lam 2", "lam must be"),
        ("--gamma 0.9 --predict x --session s", "--server and --session go together"),
        ("--gamma 0.9 --predict x --step-limit 5", "--step-limit needs"),
        ("--gamma 0.9 --predict x --observe X", "has 'x' twice"),
        ("--gamma 0.9 --predict x --group x,y", "'y', which --observe has not"),
        ("--gamma 0.9 --predict x --plot plot.txt", "must end in .png"),
        ("--gamma 0.9 --predict x --save nowhere/saved.npz", "no directory nowhere"),
    ],
)
def test_a_mistaken_option_gets_one_line(log, options, cause):
    assert cause in refusal(log, f"--observe x {options}")


def test_an_episode_over_the_step_limit_is_refused(tmp_path):
    log = write_log(tmp_path / "log.csv", "exr", [(0, 1, 1)] * 4)
    assert "4 steps, over --step-limit 3" in refusal(log, f"{REWARD} --episode e --step-limit 3")


def test_the_server_in_the_environment_is_not_used(log, monkeypatch):
    monkeypatch.setenv("ILSTD_SERVER", "not an address")
    assert replay(log, PREDICT).result["steps"] == 599
