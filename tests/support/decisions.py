"""Small Markov decision processes, whose values are known exactly, and logs of them."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Process:
    moves: np.ndarray  # By state, action and next state. The last next state is terminal.
    rewards: np.ndarray
    gamma: float

    @classmethod
    def random(cls, seed, states=6, actions=3, gamma=0.9, ending=0.08):
        random = np.random.default_rng(seed)
        moves = (1 - ending) * random.dirichlet(np.full(states, 0.5), (states, actions))
        moves = np.concatenate([moves, np.full((states, actions, 1), ending)], axis=2)
        return cls(moves, random.normal(1, 1, (states, actions)), gamma)

    def policy(self, seed, evenness=1.0):
        states, actions = self.rewards.shape
        return np.random.default_rng(seed).dirichlet(np.full(actions, evenness), states)

    def q(self, policy):
        onward = (self.moves[..., :-1, None] * policy).reshape(policy.size, policy.size)
        q = np.linalg.solve(np.eye(policy.size) - self.gamma * onward, self.rewards.ravel())
        return q.reshape(policy.shape)

    def value(self, policy):
        """Episodes start in state 0."""
        return self.q(policy)[0] @ policy[0]

    def log(self, acting, policy, steps, seed=0, *, noise=0.5):
        """The arguments of `add_batch` by name, with the states as numbers."""
        random, count = np.random.default_rng(seed), len(policy)
        acts, moves, rows, state = acting.cumsum(1), self.moves.cumsum(2), [], 0
        for u, v in (random.random((steps, 2)) * (1 - 1e-9)).tolist():
            action = acts[state].searchsorted(u, side="right")
            following = moves[state, action].searchsorted(v, side="right")
            rows.append((state, action, following))
            state = following % count
        s, a, following = np.array(rows).T
        return {
            "phi": s,
            "reward": self.rewards[s, a] + random.normal(0, noise, steps),
            "next_phi": following % count,
            "terminated": following == count,
            "action": a,
            "policy": policy[s],
            "next_policy": policy[following % count],
            "ratio": policy[s, a] / acting[s, a],
        }


def encoded(log, table):
    """The log with each state replaced by its row of `table`."""
    return log | {side: table[log[side]] for side in ("phi", "next_phi")}


def rows_of(log, rows):
    return {name: column[rows] for name, column in log.items()}


def without(log, *names):
    return {name: column for name, column in log.items() if name not in names}


def steering(steps, gain, seed=0):
    """A log of x′ = 0.8x + a with rewards −x² − a², from x = 1, to evaluate a = −gain·x."""
    random, x, rows = np.random.default_rng(seed), 1.0, []
    for t in range(steps):
        action = random.normal(-0.1 * x, 0.5)
        rows.append((x, action, 0.8 * x + action))
        x = 1.0 if t % 20 == 19 else rows[-1][2]
    x, action, following = np.array(rows).T
    return {
        "phi": x[:, None],
        "reward": -(x**2) - action**2,
        "next_phi": following[:, None],
        "truncated": np.arange(steps) % 20 == 19,
        "action": action,
        "policy": -gain * x,
        "next_policy": -gain * following,
    }


def steering_value(gain, gamma):
    return -(1 + gain**2) / (1 - gamma * (0.8 - gain) ** 2)


def columns(log):
    """The log under D4RL's names."""
    names = {"phi": "observations", "next_phi": "next_observations", "action": "actions"}
    names |= {"reward": "rewards", "terminated": "terminals", "truncated": "timeouts"}
    return {new: log.get(old, np.zeros(len(log["phi"]), bool)) for old, new in names.items()}
