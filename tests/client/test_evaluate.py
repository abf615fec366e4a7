"""`ilstd.evaluate` on D4RL's columns and Minari's datasets, and `attach` with a policy."""

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import ilstd
from ilstd.logs.datasets import d4rl
from tests.support.decisions import Process, columns, encoded, steering, steering_value, without

PROCESS = Process.random(0)
ACTING, POLICY = PROCESS.policy(1, evenness=8), PROCESS.policy(2)
ONE_HOT = np.eye(6)
SMALL = ilstd.Auto(size=8)


def tabular(steps):
    return encoded(PROCESS.log(ACTING, POLICY, steps), ONE_HOT)


def by_state(observations):
    return observations @ POLICY


def directly(log, **settings):
    evaluator = ilstd.Evaluator(gamma=0.9, **settings)
    evaluator.add_batch(**log)
    return evaluator.policy_value()


@pytest.fixture(autouse=True)
def _short_pieces(monkeypatch):
    monkeypatch.setattr(d4rl, "_ROWS", 100)


@pytest.mark.parametrize("probabilities", [False, True])
def test_columns_give_the_bits_of_add_batch_even_from_a_file(probabilities, tmp_path):
    log = tabular(501)
    data, log["truncated"] = columns(log), np.arange(501) == 500
    if probabilities:
        data["action_probabilities"] = (log["phi"] @ ACTING)[np.arange(501), log["action"]]
    expected = directly(log if probabilities else without(log, "ratio"), features=6, actions=3)
    with h5py.File(tmp_path / "data.hdf5", "w") as file:
        file.update(data)
        assert ilstd.evaluate(file, by_state, gamma=0.9, features=6) == expected


@pytest.mark.parametrize("steps", [300, 301, 302, 315])
def test_without_next_observations_the_step_at_a_cut_is_left_out(steps):
    log = steering(steps, gain=0.5)
    data = without(columns(log), "next_observations")
    found = ilstd.evaluate(data, lambda x: -0.5 * x, gamma=0.9, encoder=SMALL)
    cut = log["truncated"] | (np.arange(steps) == steps - 1)
    log = {name: column[~cut] for name, column in (log | {"truncated": np.roll(cut, -1)}).items()}
    assert found == directly(log, encoder=SMALL, actions=ilstd.Continuous(1))


@pytest.mark.slow
def test_raw_observations_and_continuous_actions_need_nothing_but_gamma():
    data = columns(steering(3000, gain=0.5))
    data |= {side: {"x": data[side][:, 0]} for side in ("observations", "next_observations")}
    found = ilstd.evaluate(data, lambda observations: -0.5 * observations["x"], gamma=0.9)
    assert found.value == pytest.approx(steering_value(0.5, 0.9), abs=0.1)


def test_without_a_policy_it_evaluates_the_one_that_acted(capsys):
    data, told = without(columns(tabular(3000)), "actions"), []
    found = ilstd.evaluate(data, gamma=0.9, features=6, progress=lambda *now: told.append(now))
    assert abs(found.value - PROCESS.value(ACTING)) < 3 * found.standard_error
    assert told == [(done, 3000) for done in range(100, 3001, 100)]
    assert ilstd.evaluate(data, gamma=0.9, features=6, progress=True) == found
    assert capsys.readouterr().err.endswith("\rEvaluating: 100% of 3,000 steps\n")


def spoilt(name, value):
    data = columns(tabular(300)) | {"action_probabilities": np.full(300, 0.5)}
    data[name] = data[name].astype(float)
    data[name][250] = value
    return data


@pytest.mark.parametrize(
    ("data", "policy", "cause"),
    [
        (spoilt("actions", 3), by_state, "row 250: action is 3"),
        (spoilt("rewards", np.nan), by_state, "row 250: reward"),
        (spoilt("terminals", 2), by_state, "row 250: terminals is 2"),
        (spoilt("action_probabilities", 0), by_state, "row 250: the probability .* is 0"),
        (spoilt("observations", 0), by_state, "row 250: the probabilities of policy sum to 0"),
        (spoilt("rewards", 0), lambda x: by_state(x)[1:], r"shape \(100, 3\) for 101 observations"),
        (spoilt("rewards", 0), lambda x: (x.argmax(axis=1), None), "returned a pair"),
        (spoilt("rewards", 0), "greedy", "policy must be a function"),
        (spoilt("rewards", 0) | {"timeouts": [False]}, by_state, "timeouts has 1 rows but"),
        (without(spoilt("rewards", 0), "terminals"), by_state, "data has no terminals"),
        ({name: [] for name in spoilt("rewards", 0)}, by_state, "no transition"),
        ("CartPole-v1", by_state, "must be a Minari dataset or a mapping"),
    ],
)
def test_bad_data_and_bad_policies_are_refused_with_the_row(data, policy, cause):
    with pytest.raises(ilstd.InvalidInput, match=cause):
        ilstd.evaluate(data, policy, gamma=0.9, features=6)


def leaning(observations):
    right = observations[:, 2] + 0.5 * observations[:, 3] > 0
    return np.where(right[:, None], [0.4, 0.6], [0.6, 0.4])


PLAYED = {
    "CartPole-v1": (leaning, 2),
    "Pendulum-v1": (lambda observations: -observations[:, 2:] / 4, ilstd.Continuous(1)),
    "FrozenLake-v1": (lambda observations: observations % 4, 4),
    "Blackjack-v1": (lambda observations: observations[0] < 17, 2),
}


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning:minari")
@pytest.mark.parametrize("name", PLAYED)
def test_a_minari_dataset_gives_what_attach_gave_live(name, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    policy, actions = PLAYED[name]
    live = ilstd.Evaluator(gamma=0.9, actions=actions, encoder=SMALL)
    collector = minari.DataCollector(gymnasium.make(name, max_episode_steps=20))
    env = ilstd.gym.attach(collector, live, policy=policy)
    env.action_space.seed(0)
    for seed in range(20):
        env.reset(seed=seed)
        while not any(env.step(env.action_space.sample())[2:4]):
            pass
    dataset = collector.create_dataset("ilstd/random-v0")
    found = ilstd.evaluate(dataset, policy, gamma=0.9, encoder=SMALL)
    assert live.stats().steps == dataset.total_steps
    assert found == live.policy_value()
    assert found.effective_share > 0
    with pytest.raises(ilstd.InvalidInput, match="episode 0, row 0: the policy returned shape"):
        ilstd.evaluate(dataset, lambda _: [0], gamma=0.9)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_vector_environment_gives_what_single_ones_would(mode):
    settings = {"gamma": 0.9, "actions": 2, "features": 4, "lam": 0.9}
    attached, asked = [ilstd.Evaluator(**settings) for _ in range(2)], []

    def counted(observations):
        asked.append(len(observations))
        return leaning(observations)

    make = [lambda: gymnasium.make("CartPole-v1")] * 3
    inside = [lambda: ilstd.gym.attach(make[0](), attached[1], policy=leaning)] * 3
    outer, inner = (gymnasium.vector.SyncVectorEnv(m, autoreset_mode=mode) for m in (make, inside))
    for env in (ilstd.gym.attach(outer, attached[0], policy=counted), inner):
        env.reset(seed=0)
        for actions in np.random.default_rng(0).integers(0, 2, (100, 3)):
            env.step(actions)
        env.close()
    for evaluator in attached:
        evaluator.solve(1.0)
    np.testing.assert_allclose(*(each.weights() for each in attached), atol=1e-9)
    assert asked.count(3) >= 101
    assert attached[0].stats().discontinuities == 0


def test_a_bad_answer_leaves_a_gap_and_the_episode_goes_on():
    evaluator, answers = (
        ilstd.Evaluator(gamma=0.9, actions=2),
        [0, 0, [0.5, 0.6], 0, [[0] * 3], 0, 0],
    )
    env = ilstd.gym.attach(
        gymnasium.make("CartPole-v1"), evaluator, policy=lambda _: [answers.pop(0)]
    )
    env.reset(seed=0)
    for cause in (None, "sum to 1.1", None, "returned shape", None, None):
        if cause is None:
            env.step(0)
            continue
        with pytest.raises(ilstd.InvalidInput, match=cause):
            env.step(1)
    env.close()
    assert (evaluator.stats().steps, evaluator.stats().discontinuities) == (2, 0)


@pytest.mark.parametrize(
    ("actions", "policy", "cause"),
    [(None, leaning, "needs actions=2, not None"), (3, leaning, "not 3"), (2, None, "give attach")],
)
def test_attach_refuses_a_target_that_does_not_fit(actions, policy, cause):
    with pytest.raises(ilstd.InvalidInput, match=cause):
        ilstd.gym.attach(
            gymnasium.make("CartPole-v1"), ilstd.Evaluator(gamma=1, actions=actions), policy=policy
        )
