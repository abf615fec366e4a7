"""Attached environments: their observations as they come, and their bad values."""

import contextlib
import math
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import ilstd

# Each space, and how many of its columns hold labels.
SPACES = {
    "box": (spaces.Box(-1, 1, (3,)), 0),
    "scalar box": (spaces.Box(-1, 1, ()), 0),
    "grid": (spaces.Box(0, 9, (3, 2), np.int32), 0),
    "discrete": (spaces.Discrete(5, start=-2), 1),
    "multi-discrete": (spaces.MultiDiscrete([[2, 3], [4, 2]]), 4),
    "bytes": (spaces.MultiDiscrete([256] * 8), 0),
    "multi-binary": (spaces.MultiBinary(3), 3),
    "tuple": (spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (2,))]), 1),
    "nested": (
        spaces.Dict(
            arm=spaces.Dict(angle=spaces.Box(0, 1, (1,)), grip=spaces.Discrete(2)),
            pair=spaces.Tuple([spaces.MultiBinary(2), spaces.Dict(x=spaces.Box(0, 1, (2, 2)))]),
        ),
        3,
    ),
}


class Sampler(gym.Env):
    """Shows samples of a space, in episodes of six steps."""

    action_space = spaces.Discrete(1)

    def __init__(self, space):
        self.observation_space, self.shown = space, []

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.steps = 0
        return self.show(), {}

    def step(self, action):
        self.steps += 1
        return self.show(), float(self.steps), self.steps == 6, False, {}

    def show(self):
        self.shown.append(self.observation_space.sample())
        return self.shown[-1]


@pytest.mark.parametrize(("space", "labelled"), SPACES.values(), ids=SPACES)
def test_every_space_is_taken_and_asked_about_as_it_comes(client, name, space, labelled):
    session, evaluator = client.create_session(name, gamma=0.9), ilstd.Evaluator(gamma=0.9)
    sampler = Sampler(space)
    with ilstd.gym.attach(gym.wrappers.Autoreset(sampler), session) as env:
        env.reset(seed=0)
        for _ in range(45):
            env.step(0)
    envs = ilstd.gym.attach(SyncVectorEnv([lambda: Sampler(space)]), evaluator)
    envs.reset(seed=0)
    for _ in range(45):
        envs.step([0])
    envs.close()
    shown = sampler.shown[:5]
    assert (session.stats().steps, session.stats().discontinuities) == (39, 0)
    assert len(evaluator.encoder.schema.label_columns) == labelled
    assert [session.value(each) for each in shown] == evaluator.values(shown).tolist()
    assert evaluator.values(shown).all()


def test_tiles_take_a_dict_by_name():
    space = spaces.Dict(a=spaces.Box(0, 1, (1,)), b=spaces.Discrete(3))
    evaluator = ilstd.Evaluator(gamma=0.9, encoder=ilstd.Tiles([0, 0], [1, 2]))
    with ilstd.gym.attach(Sampler(space), evaluator) as env:
        first, _ = env.reset(seed=0)
        for _ in range(6):
            env.step(0)
    swapped = {"b": first["b"], "a": first["a"]}
    assert evaluator.value(swapped) == evaluator.value([first["a"][0], first["b"]]) != 0


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        (spaces.Box(0, 255, (210, 160, 3), np.uint8), "image.*network's features"),
        (spaces.Dict(view=spaces.Box(0, 1, (32, 32))), "image"),
        (spaces.Box(0, 1, (5000,)), "limit of 4,096"),
        (spaces.Sequence(spaces.Discrete(2)), "not Sequence"),
    ],
)
def test_a_space_that_auto_cannot_take_is_refused_at_once(space, cause):
    with pytest.raises(ilstd.InvalidInput, match=cause):
        ilstd.gym.attach(Sampler(space), ilstd.Evaluator(gamma=0.9))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("settings", [{}, {"features": 4}], ids=["auto", "plain"])
def test_the_wrapper_passes_gymnasiums_checks(settings):
    evaluator = ilstd.Evaluator(gamma=0.9, **settings)
    check_env(ilstd.gym.attach(gym.make("CartPole-v1"), evaluator), skip_render_check=True)
    assert evaluator.stats().steps > 0


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("settings", [{}, {"features": 3, "lam": 0.9}], ids=["auto", "plain"])
@pytest.mark.parametrize(("spoilt", "lost"), [("reward", 1), ("observation", 2)])
def test_a_bad_value_costs_only_its_own_steps(mode, settings, spoilt, lost):
    class Spoilt(Sampler):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            if len(self.shown) == 4 and spoilt == "reward":
                reward = math.nan
            elif len(self.shown) == 4:
                observation[1] = math.inf
            return observation, reward, *rest

    evaluator, box = ilstd.Evaluator(gamma=0.9, **settings), spaces.Box(-1, 1, (3,))
    makers = [lambda kind=kind: kind(box) for kind in (Sampler, Spoilt, Sampler)]
    envs = ilstd.gym.attach(SyncVectorEnv(makers, autoreset_mode=mode), evaluator)
    envs.reset(seed=0)
    for step in range(1, 7):
        refused = pytest.raises(ilstd.InvalidInput, match=f"^lane 1: .*{spoilt}")
        with refused if step == 3 else contextlib.nullcontext():
            envs.step([0] * 3)
    envs.close()
    assert (evaluator.stats().steps, evaluator.stats().discontinuities) == (18 - lost, 0)


def test_a_wrapper_that_is_never_closed_delivers_its_last_step(server, client, name):
    program = f"""
import gymnasium, ilstd
session = ilstd.connect({server.address!r}).create_session({name!r}, gamma=0.9)
env = ilstd.gym.attach(gymnasium.make("CartPole-v1"), session)
env.reset(seed=0)
for action in (0, 1, 0):
    env.step(action)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
    assert client.session(name).stats().steps == 3
