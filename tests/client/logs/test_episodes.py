"""However a library lays its episodes out, the reader finds the same ones, or names the cause."""

from contextlib import nullcontext
from functools import cache

import gymnasium
import h5py
import numpy as np
import pandas as pd
import pytest

import ilstd
import ilstd.logs
from ilstd.logs import datasets

pytestmark = pytest.mark.filterwarnings("ignore:ilstd ")
D4RL = ["observations", "actions", "rewards", "terminals", "timeouts", "next_observations"]
BARE = D4RL[:4]


@cache
def played(name, episodes=40):
    """A row for each step of a random policy."""
    env, rows = gymnasium.make(name, max_episode_steps=30), []
    env.action_space.seed(0)
    for episode in range(episodes):
        seen, step, over = env.reset(seed=episode)[0], 0, False
        while not over:
            reached, reward, *flags, _ = env.step(action := env.action_space.sample())
            rows.append((episode, step, seen, action, float(reward), *flags, reached))
            seen, step, over = reached, step + 1, any(flags)
    return pd.DataFrame(rows, columns=["episodes", "steps", *D4RL])


CARTPOLE, PENDULUM, LAKE = "CartPole-v1", "Pendulum-v1", "FrozenLake-v1"
TASKS = [CARTPOLE, PENDULUM, LAKE]


def mapping(table, names=D4RL):
    return {name: np.array(table[name].tolist()) for name in names}


def found(data, **options):
    """Each episode's length, total reward and whether it terminated, in any order."""
    with datasets.read(data, acts=False, **options) as log:
        columns = pd.concat(pd.DataFrame(piece.columns) for piece in log.pieces())
    ends = columns.terminated | columns.truncated
    return summary(columns.groupby((ends.cumsum() - ends).to_numpy()), "reward", "terminated")


def summary(episodes, reward="rewards", ending="terminals"):
    return sorted((len(e), round(e[reward].sum(), 4), bool(e[ending].any())) for _, e in episodes)


def truth(table, *, whole=True):
    """Without next observations, the step at which an episode is cut has no end."""
    return summary(table[whole | table.terminals | ~table.timeouts].groupby("episodes"))


def extended(table, count, **cells):
    """With rows after each episode that stay at its last observation, for no reward."""
    parts = []
    for _, run in table.groupby("episodes"):
        last = run.iloc[[-1] * count(run)]
        parts += [run, last.assign(observations=last.next_observations, rewards=0.0, **cells)]
    return pd.concat(parts, ignore_index=True)


def interleaved(table, width):
    lanes = [table[table.episodes % width == lane] for lane in range(width)]
    size = min(map(len, lanes))
    rows = pd.concat(lane[:size].reset_index(drop=True) for lane in lanes)
    return rows.sort_index(kind="stable").reset_index(drop=True)


def replayed(source, **options):
    if isinstance(source, pd.DataFrame):
        source = mapping(source, source.columns)
    return ilstd.logs.replay(source, gamma=0.9, reward="rewards", bins=2, tilings=1, **options)


def endings(table):
    terminated = int(table.terminals.sum())
    return {"terminated": terminated, "truncated": table.episodes.nunique() - terminated}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("names", [D4RL, D4RL[:5], ["episodes", "steps", *D4RL]])
def test_a_sound_log_is_read_as_it_stands_with_no_note(task, names):
    table = played(task)
    assert found(mapping(table, names)) == truth(table, whole="next_observations" in names)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("ending", [1.0, 0.9, 0.5])
@pytest.mark.parametrize("names", [BARE, D4RL])
def test_bandits_and_episodes_of_one_step_are_no_padding(ending, names):
    random = np.random.default_rng(0)
    x, ends = random.normal(size=(601, 2)), np.r_[random.random(599) < ending, True]
    log = dict(zip(D4RL, [x[:-1], ends, x[1:, 0], ends, 0 * ends, x[1:]], strict=True))
    assert len(found({name: log[name] for name in names})) == ends.sum()


@pytest.mark.parametrize("names", [BARE, D4RL[:5], D4RL, ["episodes", *BARE]])
@pytest.mark.parametrize("count", [lambda _: 1, lambda run: 40 - len(run)])
@pytest.mark.parametrize("task", [CARTPOLE, LAKE])
def test_a_flag_that_stays_set_ends_one_episode(task, count, names):
    table = played(task)
    table = table[table.groupby("episodes").terminals.transform("any")]
    with pytest.warns(match="went on after an episode's flag"):
        assert found(mapping(extended(table, count), names)) == truth(table)


@pytest.mark.parametrize("extra", [1, 8])
def test_a_flag_may_stay_set_in_only_some_episodes(extra):
    table = played(CARTPOLE, 200)
    padded = extended(table, lambda run: extra * (run.terminals.any() and len(run) % 2))
    assert found(mapping(padded, D4RL[:5])) == truth(table, whole=False)


@pytest.mark.filterwarnings("error")
def test_a_calendar_or_a_meter_that_starts_again_each_day_is_no_time_limit():
    hour = np.arange(2400) % 24
    x = np.cumsum(np.random.default_rng(0).normal(size=(2400, 2)), axis=0)
    for clock in (hour, hour + np.random.default_rng(1).random(2400)):
        log = {"observations": np.c_[x, clock], "rewards": x[:, 0], "terminals": 0 * hour}
        with datasets.read(log, acts=False) as read:
            assert read.endless


def test_an_agent_that_leaves_the_goal_again_starts_no_episode():
    random = np.random.default_rng(0)
    step = np.tile(np.arange(100), 30)
    place = step + random.normal(0, 0.1, step.size)
    at_goal = ((step > 49) & (step < 60)) | ((step > 69) & (step < 80))
    log = dict(zip(D4RL, [place, step, 1.0 * at_goal, at_goal, step == 99], strict=False))
    assert found(log) == [(51, 1, True)] * 30


@pytest.mark.parametrize("task", [CARTPOLE, PENDULUM])
def test_time_limits_are_found_with_no_timeouts(task):
    table = played(task, 80)
    assert found(mapping(table, [*BARE, "next_observations"])) == truth(table)
    assert found(mapping(table, BARE)) == truth(table, whole=False)
    ends = {"episode_terminals": (table.terminals | table.timeouts).to_numpy()}
    assert found(mapping(table, BARE) | ends) == truth(table, whole=False)


def test_a_time_limit_is_found_though_some_episodes_are_cut_where_the_next_starts():
    table = played("CliffWalking-v1")
    assert found(mapping(table, [*BARE, "next_observations"])) == truth(table)


@pytest.mark.parametrize("task", [CARTPOLE, PENDULUM])
def test_a_done_flag_that_includes_the_timeouts_does_not_make_them_terminal(task):
    table = played(task)
    table = table.assign(terminals=table.terminals & ~table.timeouts)
    done = table.assign(terminals=table.terminals | table.timeouts)
    assert found(mapping(done)) == truth(table)


@pytest.mark.parametrize("task", TASKS)
def test_shuffled_rows_are_put_in_order_or_refused(task):
    table = played(task)
    shuffled = table.sample(frac=1, random_state=0)
    order = {"episodes": shuffled.episodes.map("run {}".format), "steps": shuffled.steps}
    assert found(mapping(shuffled), **order) == truth(table)
    # States that recur do not show which row comes next.
    refusal = pytest.raises(ilstd.InvalidInput, match=r"shuffled.*pass `episodes` and `steps`")
    for names in (D4RL, ["steps", *D4RL], ["episodes", *D4RL]):
        with refusal if task == LAKE else nullcontext():
            assert found(mapping(shuffled, names)) == truth(table)


@pytest.mark.parametrize("names", [D4RL, ["episodes", "steps", *D4RL]])
@pytest.mark.parametrize("replace", [False, True])
def test_a_sample_of_a_buffer_is_refused(names, replace):
    sample = played(PENDULUM).sample(frac=0.6, replace=replace, random_state=0)
    with pytest.raises(ilstd.InvalidInput, match=r"shuffled|sample"):
        found(mapping(sample, names))


@pytest.mark.parametrize("task", TASKS)
def test_interleaved_environments_are_told_apart_by_their_next_observations(task):
    table = interleaved(played(task), 4)
    assert found(mapping(table)) == truth(table)


@pytest.mark.parametrize("task", [CARTPOLE, PENDULUM])
@pytest.mark.parametrize("resets", [0, 1])
def test_interleaved_environments_are_refused_with_no_next_observations(task, resets):
    table = extended(played(task), lambda _: resets, terminals=False, timeouts=False)
    with pytest.raises(ilstd.InvalidInput, match="4 environments seem interleaved"):
        found(mapping(interleaved(table, 4), D4RL[:5]))


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("names", [D4RL, D4RL[:5]])
def test_rows_that_only_reset_are_left_out(task, names):
    table = played(task)
    logged = extended(table, lambda _: 1, terminals=False, timeouts=False)
    logged["next_observations"] = logged.next_observations.where(
        logged.episodes == logged.episodes.shift(-1), logged.observations.shift(-1)
    )
    with pytest.warns(match="only reset the environment"):
        assert found(mapping(logged[:-1], names)) == truth(table, whole=names == D4RL)


def test_a_few_lost_rows_start_no_episodes():
    table = played(PENDULUM)
    table = table.drop(table.index[[45, 400, 737]])
    for names in (D4RL, ["episodes", "steps", *D4RL]):
        assert found(mapping(table, names)) == truth(table)


def test_one_unbroken_stream_has_the_value_that_an_evaluator_gives_it():
    x = np.random.default_rng(0).normal(size=(3001, 1))
    log = {"observations": x[:-1], "next_observations": x[1:], "rewards": 1 + x[1:, 0]}
    estimate = ilstd.evaluate(log | {"terminals": np.zeros(3000)}, gamma=0.9)
    assert estimate.over == "visits"
    assert 8 < estimate.low < 10 < estimate.high < 12


def test_whole_numbers_stored_as_floats_are_discrete_actions():
    log = mapping(played(CARTPOLE))
    with datasets.read(log | {"actions": log["actions"].astype("f4")}, acts=True) as read:
        assert read.actions(np.ones(5, "f4")) == 2
        assert read.actions(np.full(5, 0.5)) == ilstd.Continuous(1)


@pytest.mark.parametrize("suffix", [".hdf5", ".npz"])
def test_a_file_of_d4rls_columns_needs_no_roles(tmp_path, suffix):
    log, path = mapping(table := played(CARTPOLE)), tmp_path / f"log{suffix}"
    if suffix == ".npz":
        np.savez_compressed(path, **log)
    else:
        with h5py.File(path, "w") as file:
            file.update(log | {"metadata/algorithm": "random", "infos/qpos": log["observations"]})
    result = ilstd.logs.replay(path, gamma=0.9, bins=2)
    assert (result.episodes, len(result.columns)) == (endings(table), 4)
    assert found(path) == truth(table)


def test_ids_may_start_again_in_each_file(tmp_path):
    table = played(CARTPOLE)
    for worker, part in table.groupby(table.episodes // 10):
        part = part.assign(episodes=part.episodes % 10)
        part[["episodes", "observations", "rewards"]].to_csv(
            tmp_path / f"{worker}.csv", index=False
        )
    assert sum(replayed(tmp_path, episode="episodes").episodes.values()) == 40


@pytest.mark.parametrize("name", ["steps", "k"])
def test_a_counter_alone_shows_the_episodes(name):
    table = played(LAKE)[["steps", "observations", "rewards"]].rename(columns={"steps": name})
    assert sum(replayed(table, step=name).episodes.values()) == 40
    refusal = pytest.raises(ilstd.InvalidInput, match="pass --step 'k'")
    with refusal if name == "k" else nullcontext():
        assert sum(replayed(table).episodes.values()) == 40


def test_each_file_may_be_an_episode(tmp_path):
    for episode, part in played(CARTPOLE).groupby("episodes"):
        part[["observations", "rewards"]].to_csv(tmp_path / f"{episode}.csv", index=False)
    assert sum(replayed(tmp_path).episodes.values()) == 40


@pytest.mark.parametrize("names", [D4RL, BARE, ["episodes", *BARE]])
def test_flags_that_are_one_row_late_are_moved(names):
    table = played(CARTPOLE)
    table = table[table.groupby("episodes").terminals.transform("any")]
    late = pd.concat([table, table[:1]]).assign(terminals=[False, *table.terminals])
    late.iloc[-1, 0] = -1
    assert [each for each in found(mapping(late, names)) if each[2]] == truth(table)


def test_the_next_state_is_found_among_shuffled_rows():
    table = played(CARTPOLE)[["observations", "rewards", "next_observations", "terminals"]]
    shuffled = table.rename(columns={"next_observations": "sp"}).sample(frac=1, random_state=0)
    result = replayed(shuffled, terminated="terminals")
    assert (len(result.columns), result.episodes) == (4, endings(played(CARTPOLE)))


def test_flags_of_first_rows_show_the_episodes():
    table = played(CARTPOLE).assign(episode_starts=lambda table: table.steps == 0)
    result = replayed(table[["observations", "rewards", "episode_starts"]])
    assert sum(result.episodes.values()) == 40


def test_next_observations_alone_show_the_episodes():
    result = replayed(played(CARTPOLE, 80)[["observations", "rewards", "next_observations"]])
    assert result.episodes["truncated"] == played(CARTPOLE, 80).timeouts.sum()


def test_next_observations_may_have_been_rounded_apart():
    log = mapping(played(CARTPOLE))
    log["next_observations"] = log["next_observations"].astype(np.float16)
    assert found(log) == truth(played(CARTPOLE))


def test_a_counter_orders_shuffled_rows():
    table = played(CARTPOLE)[["episodes", "steps", "observations", "rewards", "terminals"]]
    options = {"episode": "episodes", "step": "steps", "terminated": "terminals"}
    shuffled = replayed(table.sample(frac=1, random_state=0), **options)
    assert shuffled.episodes == endings(table)
    assert shuffled.steps == replayed(table, **options).steps


@pytest.mark.parametrize("task", TASKS)
def test_the_next_state_is_not_observed_under_any_name(task):
    table = played(task)[["observations", "rewards", "next_observations", "terminals", "timeouts"]]
    table = table.rename(columns={"next_observations": "sp"})
    result = replayed(table, terminated="terminals", truncated="timeouts")
    assert all(name.startswith("observations") for name in result.columns)


def test_many_episodes_of_the_greatest_length_were_cut_short():
    table = played(CARTPOLE, 80)
    result = replayed(table[["episodes", "observations", "rewards"]], episode="episodes")
    assert result.episodes["truncated"] == table.timeouts.sum()
    with pytest.raises(ilstd.InvalidInput, match=r"--step-limit 30.*--ends terminated"):
        replayed(played(PENDULUM)[["episodes", "observations", "rewards"]], episode="episodes")


def terminating(task, episodes=80):
    table = played(task, episodes)
    return table[table.groupby("episodes").terminals.transform("any")].reset_index(drop=True)


@pytest.mark.parametrize("names", [D4RL, BARE, ["episodes", *BARE], ["steps", *BARE]])
@pytest.mark.parametrize("task", [CARTPOLE, LAKE])
def test_flags_that_are_one_row_early_are_moved(task, names):
    table = terminating(task).assign(rewards=-1.0)
    early = table.assign(terminals=table.terminals.shift(-1, fill_value=False))
    with pytest.warns(match="for those of the row after"):
        assert found(mapping(early, names)) == truth(table)


@pytest.mark.parametrize("task", [*TASKS, "CliffWalking-v1"])
def test_shuffled_rows_with_nothing_to_order_them_are_refused(task):
    table = played(task, 120)
    assert found(mapping(table, D4RL[:5])) == truth(table, whole=False)
    shuffled = mapping(table.sample(frac=1, random_state=0), D4RL[:5])
    with pytest.raises(ilstd.InvalidInput, match=r"as if they were shuffled.*`episodes`"):
        found(shuffled)
    assert found(shuffled, episodes=0 * shuffled["rewards"])


@pytest.mark.parametrize("ending", [0.05, 0.3, "fixed"])
def test_contexts_that_are_drawn_afresh_at_each_step_are_not_shuffled_rows(ending):
    random = np.random.default_rng(0)
    ends = np.arange(3000) % 5 == 4 if ending == "fixed" else random.random(3000) < ending
    x, ends[-1] = random.normal(size=(3000, 2)), True
    assert len(found({"observations": x, "rewards": x[:, 0], "terminals": ends})) == ends.sum()


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize(
    "count", [lambda run: 40 - len(run), lambda _: 5, lambda run: len(run) % 2]
)
def test_a_flag_that_stays_set_is_found_among_states_that_do_not_jump(count, zeros):
    table = terminating(LAKE, 200)
    padded = extended(table, count, **{"next_observations": 0})
    states = padded.observations.mask(zeros & padded.terminals.shift(fill_value=False), 0)
    log = mapping(padded, BARE) | {"observations": np.eye(16)[states]}
    assert found(log) == truth(table)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("bounces", [0.3, 0.9])
@pytest.mark.parametrize("own_state", [0, 7])
def test_discrete_episodes_of_one_step_are_no_padding(bounces, own_state):
    short = np.random.default_rng(0).random(1500) < bounces
    states = np.concatenate([[own_state] if each else [0, 1, 2] for each in short])
    ends = np.concatenate([[True] if each else [False, False, True] for each in short])
    assert len(found({"observations": states, "rewards": 1.0 + ends, "terminals": ends})) == 1500


@pytest.mark.parametrize("names", [BARE, ["episodes", *BARE], D4RL])
def test_rows_of_zeros_that_fill_episodes_up_to_one_length_are_left_out(names):
    table = terminating(CARTPOLE)
    log = mapping(padded := extended(table, lambda run: 30 - len(run), terminals=False), names)
    for name in {"observations", "next_observations", "timeouts"} & {*names}:
        log[name][padded.rewards == 0] = 0
    with pytest.warns(match="went on after an episode's flag"):
        assert found(log) == truth(table)


def with_done(table):
    return table.assign(terminals=table.terminals | table.timeouts)


@pytest.mark.parametrize("names", [BARE, [*BARE, "next_observations"], ["episodes", *BARE]])
def test_a_done_flag_that_includes_a_time_limit_that_nothing_marks_is_found(names):
    table = played(CARTPOLE, 80)
    table = table.assign(terminals=table.terminals & ~table.timeouts)
    with pytest.warns(match="found a time limit.* 30 steps"):
        episodes = found(mapping(with_done(table), names))
    assert episodes == truth(table, whole="next_observations" in names)


def test_done_flags_at_one_fixed_length_are_refused_unless_the_state_shows_the_end():
    table = with_done(played(PENDULUM))
    with pytest.raises(ilstd.InvalidInput, match=r"30 steps.*`timeouts` that are all false"):
        found(mapping(table, BARE))
    log = table[["observations", "rewards", "terminals"]]
    with pytest.raises(ilstd.InvalidInput, match=r"--step-limit 30.*--ends terminated"):
        replayed(log, terminated="terminals")
    assert replayed(log, terminated="terminals", step_limit=30).episodes["truncated"] == 40
    assert replayed(log, terminated="terminals", ends="terminated").episodes["terminated"] == 40
    timed = mapping(table, BARE)
    timed["observations"] = np.c_[timed["observations"], 1 - table.steps / 30]
    assert found(timed) == truth(table)


def test_environments_side_by_side_and_batches_on_lines_are_refused_by_name(tmp_path):
    log = {name: np.zeros((50, 4)) for name in ("observations", "rewards", "dones")}
    np.savez(tmp_path / "buffer.npz", **log)
    for read in (found, replayed):
        with pytest.raises(ilstd.InvalidInput, match=r"\(50, 4\).*Stable-Baselines3.*swapaxes"):
            read(tmp_path / "buffer.npz")
    (tmp_path / "out.json").write_text('{"type": "SampleBatch", "obs": "BCJN", "rewards": [1, 1]}')
    with pytest.raises(ilstd.InvalidInput, match="RLlib's batches"):
        replayed(tmp_path / "out.json")


@cache
def corridor(seed):
    """A walk among eight cells that mostly does as it is told, as Gymnasium's users log it."""
    random, rows = np.random.default_rng(seed), []
    for episode in range(120):
        state, step = 0, 0
        while state < 8 and step < 40:
            action = int(random.random() < 0.6)
            reached = max(0, state + (2 * action - 1) * (1 if random.random() < 0.9 else -1))
            flags = reached == 8, reached < 8 and step == 39
            rows.append((episode, state, action, 10.0 if reached == 8 else -1.0, reached, *flags))
            state, step = reached, step + 1
    names = ["episode", "state", "action", "reward", "next_state", "terminated", "truncated"]
    return pd.DataFrame(rows, columns=names)


@pytest.mark.parametrize("lacks", [[], ["truncated"]])
def test_flags_with_their_usual_names_take_their_roles(lacks):
    options = {"reward": "reward", "episode": "episode", "gamma": 0.95}
    flags = {"terminated": "terminated", "truncated": "truncated"}
    named = ilstd.logs.replay(corridor(0), **flags, **options)
    bare = ilstd.logs.replay(corridor(0).drop(columns=lacks), **options)
    assert (bare.columns, bare.policy_value) == (("state", "action"), named.policy_value)
    assert "took 'terminated' as --terminated" in " ".join(bare.notes)


@pytest.mark.parametrize("seed", [0, 6])
def test_a_column_that_is_set_only_where_episodes_are_cut_leaves_the_value_covered(seed):
    table = corridor(seed).rename(columns={"terminated": "won", "truncated": "late"})
    options = {"reward": "reward", "episode": "episode", "terminated": "won", "gamma": 0.95}
    found = ilstd.logs.replay(table, **options).policy_value
    assert found.low < -12.006 < found.high


def test_a_rare_flag_is_not_taken_for_the_future_of_a_common_one():
    table = corridor(0).rename(columns={"terminated": "won"})
    result = ilstd.logs.replay(table, reward="reward", episode="episode", gamma=0.95)
    assert "action" in result.columns


@pytest.mark.parametrize("marks", [["terminated", "truncated"], ["done"], ["episode"]])
def test_episodes_are_found_with_no_option(marks):
    table = corridor(0).assign(done=lambda log: log.terminated | log.truncated)
    result = ilstd.logs.replay(table[["state", "reward", *marks]], reward="reward", gamma=0.95)
    unclear = 0 if "truncated" in marks else 2  # They reach the goal just as their time is up.
    assert result.episodes == {"terminated": 86 - unclear, "truncated": 34 + unclear}
    assert result.policy_value.low < -12.006 < result.policy_value.high
    assert "Labels: 'state'" in " ".join(result.notes)


@pytest.mark.parametrize("is_shifted", [False, True])
def test_a_cut_step_is_learnt_if_its_row_tells_the_state_that_it_reached(is_shifted):
    x = np.random.default_rng(0).normal(size=(40, 31)).cumsum(axis=1)
    now, then, cut = x[:, :-1].ravel(), x[:, 1:].ravel(), np.arange(1200) % 30 == 29
    log = {"x": now, "next_x": np.roll(now, -1) if is_shifted else then, "truncated": cut}
    log["reward"] = 1.0 * (cut & (then > 0))
    result = ilstd.logs.replay(log, reward="reward", gamma=0.95, lam=0)
    assert result.steps == 1200 - 40 * is_shifted
    if not is_shifted:
        direct = ilstd.Evaluator(gamma=0.95, lam=0, encoder=ilstd.Auto(history=True))
        direct.add_batch(now[:, None], log["reward"], then[:, None], truncated=cut)
        assert result.policy_value.value == pytest.approx(direct.policy_value().value)


@pytest.mark.parametrize("name", ["log.csv", "log.pq"])
def test_a_table_in_place_of_a_dataset_is_refused_with_the_remedy(name, tmp_path):
    (tmp_path / name).write_text("observations,rewards,terminals")
    with pytest.raises(ilstd.InvalidInput, match=r"is a table.*ilstd\.logs\.replay"):
        found(tmp_path / name)
