"""iLSTD(λ) in dense NumPy, written from the equations."""

import numpy as np


class Oracle:
    def __init__(self, features, gamma, lam=0.0, signals=1, half_life=None, cutoff=0.0, ridge=0.0):
        self.gamma, self.lam, self.cutoff, self.ridge = gamma, lam, cutoff, ridge
        self.fade = 2 ** (-1 / half_life) if half_life else 1.0
        self.a, self.c = np.zeros((features, features)), np.zeros(features)
        self.b, self.theta = np.zeros((2, signals, features))
        self.traces, self.steps, self.episodes = {}, 0, 0
        self.order = np.arange(features)  # Of preference among equal scores.

    @property
    def mu(self):
        return self.b - self.theta @ self.a.T - self.ridge * self.theta

    def add(self, phi, reward, next_phi, terminated, truncated, lane, discount, ratio, move):
        """Accumulate one transition, calling `move(self, z, delta)` to change θ."""
        g = 0.0 if terminated else discount
        z, last_g = self.traces.get(lane, (0 * phi, 0.0))
        z = last_g * self.lam * z
        z = ratio * (np.where(abs(z) < self.cutoff, 0, z) + phi)
        self.a = self.fade * self.a + np.outer(z, phi - g * next_phi)
        self.b = self.fade * self.b + np.outer(reward, z)
        self.c = self.fade * self.c + ratio * phi**2
        self.steps += 1
        move(self, z, reward + self.theta @ (g * next_phi - phi))
        self.traces[lane] = z, g
        if terminated or truncated:
            del self.traces[lane]
            self.episodes += 1

    def alpha(self, schedule):
        episode = self.episodes + 1
        alpha = schedule.alpha0 * (schedule.n0 + 1) / (schedule.n0 + episode**schedule.exponent)
        return alpha / {"episode": episode, "step": self.steps}.get(schedule.per, 1)

    def step_size(self, step, k, j):
        column = self.a[:, j] + self.ridge * np.eye(len(self.c))[j]
        if step == "auto":
            return self.mu[k, j] / (max(self.c[j], self.a[j, j]) + self.ridge) if self.c[j] else 0
        if step == "steepest":
            return column @ self.mu[k] / (column @ column) if column.any() else 0
        return self.alpha(step) * self.mu[k, j]

    def best(self, selection, k):
        if selection == "greedy":
            return np.argmax(abs(self.mu[k]))
        scores = (self.mu[k] ** 2 / np.where(self.c > 0, self.c, np.inf))[self.order]
        return self.order[np.argmax(scores >= scores.max() * (1 - 1e-11))]


def coordinate_steps(method):
    def move(oracle, _z, _delta):
        for k in range(len(oracle.theta)):
            for _ in range(method.updates):
                j = oracle.best(method.selection, k)
                oracle.theta[k, j] += oracle.step_size(method.step, k, j)

    return move


def td_steps(schedule):
    def move(oracle, z, delta):
        oracle.theta += oracle.alpha(schedule) * np.outer(delta, z)

    return move


def exact_solutions(omega):
    def move(oracle, _z, _delta):
        oracle.theta = np.linalg.solve(oracle.a + omega * np.eye(len(oracle.c)), oracle.b.T).T

    return move
