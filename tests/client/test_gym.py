import subprocess
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import ilstd

MODES = list(AutoresetMode)
CARTPOLE = ilstd.Tiles([-2.4, -3, -0.21, -3.5], [2.4, 3, 0.21, 3.5], bins=4)


class Corridor(gym.Env):
    """Walks right from 0, earning the number of the cell reached, until `length`."""

    observation_space = gym.spaces.Box(0, 10, (1, 2), np.float64)
    action_space = gym.spaces.Discrete(1)

    def __init__(self, length=3, cut=False, reuse=False):
        self.length, self.cut, self.reuse = length, cut, reuse
        self.buffer, self.closed = np.array([[0.0, 1.0]]), False

    def reset(self, *, seed=None, options=None):
        self.buffer = np.array([[0.0, 1.0]])
        return self.buffer if self.reuse else self.buffer.copy(), {}

    def step(self, action):
        self.buffer[0, 0] += 1
        at = self.buffer[0, 0]
        ended = bool(at >= self.length)
        seen = self.buffer if self.reuse else self.buffer.copy()
        return seen, at, ended and not self.cut, ended and self.cut, {}

    def close(self):
        self.closed = True


class Spy(ilstd.Evaluator):
    """Notes each lane's transitions as (cell, next cell, how it ended)."""

    def __init__(self):
        super().__init__(features=2, gamma=0.9, lam=0.9)
        self.by_lane = {}

    def add(self, phi, reward, next_phi, *, lane, terminated=False, truncated=False):
        super().add(phi, reward, next_phi, lane=lane, terminated=terminated, truncated=truncated)
        cell, next_cell = (sum(state.values[state.indices == 0]) for state in (phi, next_phi))
        assert reward == next_cell
        ending = "end" if terminated else "cut" if truncated else ""
        self.by_lane.setdefault(lane, []).append((cell, next_cell, ending))

    @property
    def lanes(self):
        return [self.by_lane[lane] for lane in sorted(self.by_lane)]


def walk(steps, ending):
    return [(at, at + 1, ending if at == steps - 1 else "") for at in range(steps)]


def corridors(mode, **options):
    makers = [lambda: Corridor(2), lambda: Corridor(3, cut=True)]
    return SyncVectorEnv(makers, autoreset_mode=mode, **options)


def drive(env, steps, mode=None):
    for _ in range(steps):
        _, _, terminated, truncated, _ = env.step(env.action_space.sample())
        if mode is AutoresetMode.DISABLED and (ended := terminated | truncated).any():
            env.reset(options={"reset_mask": ended})


def play(env, episodes, gamma, seed=0):
    """Act at random, and return each episode's first observation and discounted return."""
    env.action_space.seed(seed)
    starts, returns = [], []
    for episode in range(episodes):
        starts.append(env.reset(seed=None if episode else seed)[0])
        total, weight, ended = 0.0, 1.0, False
        while not ended:
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            total, weight, ended = total + weight * reward, weight * gamma, terminated or truncated
        returns.append(total)
    return np.array(starts), np.array(returns)


@pytest.fixture(scope="module")
def cartpole_truth():
    starts, returns = play(gym.make("CartPole-v1"), 1500, 0.95, seed=100)
    return starts, returns.mean()


@pytest.fixture(params=["embedded", "served"])
def make_target(request, name):
    if request.param == "embedded":
        return ilstd.Evaluator
    return partial(request.getfixturevalue("client").create_session, name)


def test_cartpole_value_matches_monte_carlo(make_target, cartpole_truth):
    target = make_target(encoder=CARTPOLE, gamma=0.95, lam=0.9)
    with ilstd.gym.attach(gym.make("CartPole-v1"), target) as env:
        play(env, 400, 0.95)
    starts, truth = cartpole_truth
    assert target.values(starts).mean() == pytest.approx(truth, rel=0.05)
    assert (target.stats().episodes, target.stats().discontinuities) == (400, 0)


@pytest.mark.long
@pytest.mark.parametrize("mode", MODES)
def test_vector_cartpole_matches_monte_carlo_in_every_mode(make_target, cartpole_truth, mode):
    target = make_target(encoder=CARTPOLE, gamma=0.95, lam=0.9)
    envs = gym.make_vec("CartPole-v1", 8, "sync", vector_kwargs={"autoreset_mode": mode})
    envs = ilstd.gym.attach(envs, target)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    drive(envs, 1200, mode)
    envs.close()
    starts, truth = cartpole_truth
    assert target.values(starts).mean() == pytest.approx(truth, rel=0.05)
    assert target.stats().discontinuities == 0


def test_served_asynchronous_environments_give_an_evaluators_bits(client, name):
    settings = {"encoder": CARTPOLE, "gamma": 0.95, "lam": 0.9}
    session, evaluator = client.create_session(name, **settings), ilstd.Evaluator(**settings)
    spawned = gym.make_vec("CartPole-v1", 2, "async", vector_kwargs={"context": "spawn"})
    for envs, target in ((spawned, session), (gym.make_vec("CartPole-v1", 2, "sync"), evaluator)):
        attached = ilstd.gym.attach(envs, target)
        attached.reset(seed=0)
        attached.action_space.seed(0)
        drive(attached, 200)
        attached.close()
    assert session.stats().episodes > 10
    assert session.stats().lanes == 0
    np.testing.assert_array_equal(session.weights(), evaluator.weights())


def test_attaching_does_not_load_numba():
    program = "import sys, ilstd; ilstd.gym.attach; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_frozen_lake_value_matches_monte_carlo(make_target):
    target = make_target(features=16, gamma=0.9, lam=0.5)
    lake = gym.make("FrozenLake-v1", desc=["SFFF", "FFGF", "FHFF", "FFFF"])
    with ilstd.gym.attach(lake, target) as env:
        _, returns = play(env, 1000, 0.9)
    assert target.value(ilstd.sparse([0])) == pytest.approx(returns.mean(), rel=0.1)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("copy", [True, False])
def test_every_mode_gives_only_true_transitions(mode, copy):
    spy = Spy()
    envs = ilstd.gym.attach(corridors(mode, copy=copy), spy)
    envs.reset()
    drive(envs, 7, mode)
    envs.close()
    if mode is AutoresetMode.NEXT_STEP:
        assert spy.lanes == [2 * walk(2, "end") + walk(1, "cut"), 2 * walk(3, "cut")]
    else:
        assert spy.lanes == [
            3 * walk(2, "end") + walk(1, "cut"),
            2 * walk(3, "cut") + walk(1, "cut"),
        ]


def test_final_observations_are_found_in_listed_infos():
    spy = Spy()
    envs = gym.wrappers.vector.DictInfoToList(corridors(AutoresetMode.SAME_STEP))
    envs = ilstd.gym.attach(envs, spy)
    envs.reset()
    drive(envs, 3)
    envs.close()
    assert spy.lanes[1] == walk(3, "cut")


class Undeclared(gym.vector.VectorEnv):
    """Declares no autoreset mode, and names final observations as Gymnasium 0.29 did."""

    def __init__(self, mode):
        inner = corridors(mode)
        for name in ("num_envs", "single_observation_space", "single_action_space", "action_space"):
            setattr(self, name, getattr(inner, name))
        self.metadata, self.reset, self._step = {}, inner.reset, inner.step

    def step(self, actions):
        *outcome, infos = self._step(actions)
        return *outcome, {key.replace("_obs", "_observation"): it for key, it in infos.items()}


@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.DISABLED])
def test_final_observations_or_resets_show_a_mode_that_is_not_declared(mode):
    envs = ilstd.gym.attach(Undeclared(mode), spy := Spy())
    envs.reset()
    drive(envs, 6, mode)
    envs.close()
    assert spy.lanes == [3 * walk(2, "end"), 2 * walk(3, "cut")]


def test_no_autoreset_mode_is_assumed():
    envs = ilstd.gym.attach(Undeclared(AutoresetMode.NEXT_STEP), Spy())
    envs.reset()
    with pytest.raises(ilstd.InvalidInput, match="declares no autoreset mode"):
        drive(envs, 3)


@pytest.mark.parametrize("mode", MODES)
def test_a_partial_reset_truncates_only_its_own_lanes(mode):
    spy = Spy()
    envs = ilstd.gym.attach(corridors(mode), spy)
    envs.reset()
    drive(envs, 1)
    envs.reset(options={"reset_mask": np.array([False, True])})
    drive(envs, 1)
    envs.close()
    assert spy.lanes == [walk(2, "end"), 2 * walk(1, "cut")]


def test_a_reset_in_place_of_the_autoreset_loses_no_step():
    spy = Spy()
    envs = ilstd.gym.attach(corridors(AutoresetMode.NEXT_STEP), spy)
    for _ in range(2):
        envs.reset()
        drive(envs, 2)
    assert spy.lanes[0][:2] == walk(2, "end")
    envs.close()
    assert spy.lanes == [2 * walk(2, "end"), 2 * walk(2, "cut")]


def test_an_environment_that_ignores_the_mask_has_every_lane_truncated():
    evaluator = ilstd.Evaluator(encoder=CARTPOLE, gamma=0.9, lam=0.9)
    envs = ilstd.gym.attach(gym.make_vec("CartPole-v1", 3, "vector_entry_point"), evaluator)
    envs.reset(seed=0)
    drive(envs, 2)
    envs.reset(options={"reset_mask": np.array([True, False, False])})
    drive(envs, 2)
    envs.close()
    stats = evaluator.stats()
    assert (stats.steps, stats.episodes, stats.discontinuities) == (12, 6, 0)


def test_a_manual_reset_and_close_truncate_even_with_a_reused_buffer():
    spy, corridor = Spy(), Corridor(5, reuse=True)
    env = ilstd.gym.attach(corridor, spy)
    for steps in (3, 0, 5, 2):
        env.reset()
        drive(env, steps)
    env.close()
    env.close()
    assert spy.lanes == [walk(3, "cut") + walk(5, "end") + walk(2, "cut")]
    assert corridor.closed
    with pytest.raises(ilstd.WriterLost, match="closed"):
        env.step(0)


def test_a_single_environment_that_resets_itself_gives_no_false_row():
    spy = Spy()
    env = ilstd.gym.attach(gym.wrappers.Autoreset(Corridor(2)), spy)
    env.reset()
    drive(env, 5)
    assert spy.lanes == [2 * walk(2, "end")]


def test_attaching_in_mid_episode_starts_from_the_next_observation():
    spy, corridor = Spy(), Corridor(3)
    corridor.reset()
    drive(ilstd.gym.attach(corridor, spy), 3)
    assert spy.lanes == [walk(3, "end")[1:]]


def test_wrappers_of_one_target_never_share_a_trace(make_target):
    target = make_target(features=2, gamma=0.9, lam=0.9)
    envs = [ilstd.gym.attach(Corridor(9), target) for _ in range(3)]
    for env in envs:
        env.reset()
    for _ in range(4):
        for env in envs:
            env.step(0)
    for env in envs:
        env.close()
    assert (target.stats().steps, target.stats().discontinuities) == (12, 0)


def test_wrappers_keep_clear_of_the_callers_lanes_and_reuse_their_own():
    evaluator = ilstd.Evaluator(features=2, gamma=0.9, lam=0.9)
    evaluator.add([7, 1], 0, [8, 1])
    for _ in range(3):
        with ilstd.gym.attach(Corridor(), evaluator) as env:
            env.reset()
            drive(env, 2)
    assert (evaluator.stats().lanes, evaluator.stats().discontinuities) == (2, 0)


def test_an_evaluator_saved_in_mid_episode_lends_fresh_lanes(tmp_path):
    evaluator = ilstd.Evaluator(features=2, gamma=0.9, lam=0.9)
    for _ in range(2):
        env = ilstd.gym.attach(Corridor(9), evaluator)
        env.reset()
        drive(env, 4)
        evaluator.save(tmp_path / "saved.npz")
        evaluator = ilstd.Evaluator.load(tmp_path / "saved.npz")
    assert (evaluator.stats().steps, evaluator.stats().discontinuities) == (6, 0)


@pytest.mark.parametrize("vector", [False, True])
def test_discrete_states_count_from_the_spaces_start(vector):
    def make():
        space = gym.spaces.Discrete(4, start=-2)
        return gym.wrappers.TransformObservation(Corridor(), lambda at: int(at[0, 0]) - 2, space)

    evaluator = ilstd.Evaluator(features=4, gamma=1)
    env = ilstd.gym.attach(SyncVectorEnv([make, make]) if vector else make(), evaluator)
    env.reset()
    drive(env, 3)
    env.close()
    evaluator.solve(ridge=1e-9)
    assert evaluator.weights() == pytest.approx([6, 5, 3, 0], abs=1e-6)


def test_a_vector_reward_feeds_several_signals():
    evaluator = ilstd.Evaluator(features=2, gamma=0, signals=2)
    env = gym.wrappers.TransformReward(Corridor(), lambda reward: np.array([reward, -reward]))
    play_once = ilstd.gym.attach(env, evaluator)
    play_once.reset()
    drive(play_once, 3)
    evaluator.solve(ridge=1e-9)
    assert evaluator.value([2, 1]) == pytest.approx([3, -3], abs=1e-6)


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("CartPole-v1", {"features": 100}, "4 columns but the session has 100 features"),
        ("MountainCar-v0", {"encoder": CARTPOLE}, "2 columns but the encoder takes 4"),
        ("FrozenLake-v1", {"features": 4}, "needs features=16"),
        ("Blackjack-v1", {"features": 4}, "3 columns but the session has 4 features"),
        ("CartPole-v1", {"encoder": ilstd.Auto(3)}, "4 columns but the session takes 3"),
    ],
)
def test_a_space_that_does_not_fit_is_refused(name, settings, cause):
    with pytest.raises(ilstd.InvalidInput, match=cause):
        ilstd.gym.attach(gym.make(name), ilstd.Evaluator(gamma=0.9, **settings))


def test_arguments_of_the_wrong_kind_are_refused():
    evaluator = ilstd.Evaluator(features=2, gamma=0.9)
    with pytest.raises(ilstd.InvalidInput, match="Session or an Evaluator, not Corridor"):
        ilstd.gym.attach(evaluator, Corridor())
    with pytest.raises(ilstd.InvalidInput, match="Env or VectorEnv, not str"):
        ilstd.gym.attach("CartPole-v1", evaluator)
