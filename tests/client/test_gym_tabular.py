"""Small discrete spaces get a value for each state, with nothing set but γ."""

import functools

import gymnasium as gym
import numpy as np
import pytest

import ilstd

pytestmark = pytest.mark.slow


def make(name, **options):
    return gym.make(max(each for each in gym.registry if each.startswith(f"{name}-v")), **options)


def run(env, policy, gamma, episodes, seed=0):
    """An evaluator that was attached, and the states that it was shown."""
    evaluator, states = ilstd.Evaluator(gamma=gamma), []
    with ilstd.gym.attach(env, evaluator) as attached:
        for episode in range(episodes):
            state, ended = attached.reset(seed=None if episode else seed)[0], False
            while not ended:
                states.append(state)
                state, _, terminated, truncated, _ = attached.step(policy(state))
                ended = terminated or truncated
    return evaluator, states


def optimal(env, gamma):
    """The best policy and its values, by value iteration on the environment's own table."""
    table = env.unwrapped.P
    chance, following, reward, ended = np.zeros((4, len(table), env.action_space.n, 3))
    for state, action in np.ndindex(chance.shape[:2]):
        for at, outcome in enumerate(table[state][action]):
            for column, cell in zip((chance, following, reward, ended), outcome, strict=True):
                column[state, action, at] = cell
    values = np.zeros(len(table))
    for _ in range(300):
        q = (chance * (reward + gamma * (1 - ended) * values[following.astype(int)])).sum(axis=2)
        values = q.max(axis=1)
    return q.argmax(axis=1).tolist(), values


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "episodes", "share"), [("FrozenLake", 500, 0.1), ("Taxi", 800, 0.02)]
)
def test_a_discrete_space_gets_its_true_values(name, episodes, share):
    env = make(name)
    policy, truth = optimal(env, 0.95)
    evaluator, states = run(env, policy.__getitem__, 0.95, episodes)
    error = np.sqrt(np.mean((evaluator.values(states) - truth[states]) ** 2))
    assert error < share * truth[states].std()


def drawn(total, soft):
    """The 13 equally likely hands after one more card. A soft hand counts an ace as 11."""
    hard = total - 10 * soft
    for card in (*range(1, 10), 10, 10, 10, 10):
        stays_soft = (soft or card == 1) and hard + card <= 11
        yield hard + card + 10 * stays_soft, stays_soft


@functools.cache
def showdown(player, total, soft):
    if total < 17:
        return np.mean([showdown(player, *hand) for hand in drawn(total, soft)])
    return 1 if total > 21 else np.sign(player - total)


@functools.cache
def worth(total, showing, soft):
    """Of drawing until 20."""
    if total < 20:
        return np.mean([worth(more, showing, still) for more, still in drawn(total, soft)])
    return -1 if total > 21 else showdown(total, 11 if showing == 1 else showing, showing == 1)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(3))
def test_blackjack_is_not_a_sum_of_its_three_parts(seed):
    """The worst error is the rarest hand's, which takes this many episodes to settle."""
    env = make("Blackjack", sab=False)
    evaluator, states = run(env, lambda state: int(state[0] < 20), 1.0, 12_000, seed)
    truth = np.array([worth(*state) for state in states])
    parts = np.hstack([part[:, None] == np.unique(part) for part in np.array(states).T]) * 1.0
    additive = parts @ np.linalg.lstsq(parts, truth, rcond=None)[0]
    assert abs(evaluator.values(states) - truth).max() < 0.7 * abs(additive - truth).max()
