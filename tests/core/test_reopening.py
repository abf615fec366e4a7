"""Whatever can be learnt can be saved and opened, and no statistic can cost a session the rest."""

import copy
import itertools
from pathlib import Path

import numpy as np
import pytest

import ilstd
from ilstd_core.stored import snapshot
from tests.support.methods import METHODS
from tests.support.servers import SOAK
from tests.support.streams import learnt_bits

ROWS = 80
ENCODERS = {
    "plain": {"features": 3},
    "tiles": {"encoder": ilstd.Tiles([-1] * 3, [1] * 3, tilings=2)},
    "auto": {"encoder": ilstd.Auto(size=32)},
}
ACTIONS = {"none": None, "discrete": 2, "continuous": ilstd.Continuous(2)}
_BOLTZMANN = ilstd.ILSTD(selection=ilstd.Boltzmann(1, 1e-5))  # Its floor suits more features.
EVERY_METHOD = list((METHODS | {"boltzmann": {"method": _BOLTZMANN}}).values())
DEGENERATE = (
    lambda x: x,
    lambda x: 0 * x,
    lambda x: 0 * x + 0.1,
    lambda x: 1e-160 * x,
    lambda x: 1e11 * np.tanh(x),
    lambda x: 1e9 + 1e-6 * x,
    lambda x: x * (np.abs(x) > 2),
    lambda x: np.tanh(x) * 10.0 ** np.clip(20 * x, -200, 11),
    lambda x: np.sort(x, axis=0).round(),
)


def degenerate_rows(random, actions):
    def column(*shape):
        return random.choice(DEGENERATE)(random.normal(size=shape))

    def flags():
        return random.random(ROWS) < random.choice([0, 0.1, 1])

    x = np.column_stack([column(ROWS + 1) for _ in range(3)])
    rows = {"phi": x[:-1], "reward": column(ROWS), "next_phi": x[1:]}
    rows |= {"terminated": flags(), "truncated": flags(), "lane": flags() * np.arange(ROWS) % 7}
    if random.random() < 0.3:
        rows["discount"] = random.choice([0, 1e-300, 1], ROWS)
    if random.random() < 0.4:
        rows["ratio"] = np.abs(column(ROWS))
    if actions == 2:
        first = random.choice([0, 1e-200, 0.5, 1], ROWS + 1)
        policy, rows["action"] = np.c_[first, 1 - first], flags().astype(int)
    elif actions:
        policy, others = column(2, ROWS + 1, 2).clip(-1e6, 1e6)
        rows["action"] = np.where(flags()[:, None], others[1:], policy[:-1]).astype(np.float32)
    return rows | ({"policy": policy[:-1], "next_policy": policy[1:]} if actions else {})


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("encoder", "actions"), list(itertools.product(ENCODERS, ACTIONS)))
def test_degenerate_data_reopens_unchanged(encoder, actions, caplog):
    random = np.random.default_rng([*f"{encoder} {actions}".encode()])
    for method in EVERY_METHOD * (20 if SOAK else 1):
        settings = {"gamma": random.choice([0, 0.9, 1]), "lam": random.choice([0, 0.8, 1])}
        settings |= {"actions": ACTIONS[actions], **ENCODERS[encoder], **method}
        evaluator = ilstd.Evaluator(**settings)
        for _ in range(2):
            evaluator.add_batch(**degenerate_rows(random, ACTIONS[actions]))
            before, evaluator = learnt_bits(evaluator), copy.copy(evaluator)
            assert not caplog.messages, settings
            assert learnt_bits(evaluator) == before, settings


def explored(seed, rows=300):
    """A log in which an action is often the policy's own, but for rounding to float32."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows + 1, 2))
    policy, explores = np.tanh(x[:, :1]) / 8, np.arange(rows)[:, None] % 2 == 0
    action = np.where(explores, random.uniform(0.5, 1, (rows, 1)), policy[:-1]).astype(np.float32)
    evaluator = ilstd.Evaluator(gamma=0.9, actions=ilstd.Continuous(1), encoder=ilstd.Auto(size=8))
    given = {"action": action, "policy": policy[:-1], "next_policy": policy[1:]}
    evaluator.add_batch(x[:-1], 1 - action[:, 0] ** 2, x[1:], **given)
    return evaluator


def test_actions_rounded_to_float32_leave_every_statistic_in_range(caplog):
    for seed in range(20):
        assert copy.copy(explored(seed, 20)).stats().steps == 20
    assert not caplog.messages


def test_a_file_in_which_release_1_1_stored_nan_opens_whole():
    """That release wrote the file with `explored(0).save`."""
    path = Path(__file__).parents[1] / "release" / "1.1.0" / "not-a-number.npz"
    evaluator = ilstd.Evaluator.load(path)
    opened = snapshot.capture(evaluator._learner).arrays
    with np.load(path) as stored:
        assert np.isnan(stored["off_policy.summary.ratio"])
        for name in ("theta", "b", "a_values"):
            np.testing.assert_array_equal(np.sort(opened[name]), np.sort(stored[name]))
    assert evaluator.stats().steps == 300
    assert np.isfinite(evaluator.policy_value().value)


@pytest.mark.parametrize("wrong", [np.nan, -np.inf])
def test_no_statistic_costs_a_session_what_it_has_learnt(wrong):
    sound = snapshot.capture(explored(1)._learner)
    exact = ("theta", "b", "a_values", "encoder.", "first_rows.")
    for name, array in sound.arrays.items():
        for field in array.dtype.names or [...]:
            if array[field].dtype.kind != "f" or name in exact or name.startswith(exact[3:]):
                continue
            spoilt = copy.deepcopy(sound)
            spoilt.arrays[name][field] = wrong
            opened = snapshot.capture(snapshot.restore(spoilt, name)).arrays
            for kept in exact[:3]:
                np.testing.assert_array_equal(opened[kept], sound.arrays[kept])


def test_a_file_that_would_not_open_never_replaces_one_that_does(tmp_path):
    evaluator = explored(1)
    evaluator.save(path := tmp_path / "saved.npz")
    evaluator._learner.state.weights.b[0, 0] = np.nan
    with pytest.raises(ilstd.StorageFailed, match="would not open"):
        evaluator.save(path)
    assert ilstd.Evaluator.load(path).stats().steps == 300
