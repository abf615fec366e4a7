"""A learnt model of the steps.

One network predicts the change in the observation. Another reads that prediction too, and gives
the reward and the chance of terminating. The residuals of a nearby logged step are added, which
supplies the noise, and corrects the networks where they are wrong. Each member of the ensemble
weights the log's batches at random ("The Bayesian Bootstrap", Rubin, 1981).
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ilstd.offline.coding import Scaler, Singles
from ilstd.offline.estimators.network import Neighbours, Network, drawn
from ilstd.offline.progress import Advance
from ilstd.offline.sample import Flags, Sample, Whole
from ilstd_core.data.features import Floats

# Each of these buys accuracy with time.
MEMBERS, _UNITS, _STEPS, _OUTCOME_UNITS, _OUTCOME_STEPS = 4, 64, 2500, 48, 1200
# Huber's loss is absolute beyond this many mean errors, so that collisions and jumps do not blur
# the smooth motion between them.
_HUBER = 1.5
# Steps this close to a termination are drawn this much more, as a share of all the draws.
_NEAR_END, _NEAR_END_SHARE = 4, 0.3
# This share of the actions count as near a policy's. Fewer show a sharper kink, through more noise.
_NEAR_ACTION = 0.05
# A simulated number may leave its logged range by twice the width of this tail of it: far where
# the log thins out, and not at all at a wall.
_TAIL = 0.005


class _Member(NamedTuple):
    motion: Network
    outcome: Network
    """It gives the reward of going on, the reward of terminating, and the odds of that."""
    odds: Floats
    """The weight of each step that went on."""
    residuals: Singles
    """For each of those, of the change and then of the reward."""


class Dynamics:
    """An ensemble of such models."""

    def __init__(self, sample: Sample, random: np.random.Generator, advance: Advance) -> None:
        self._sample, self._random, ended = sample, random, sample.terminated
        cells = sample.cells.clip(sample.coding.low, sample.coding.high)
        changes = cells[sample.then] - cells[sample.now]
        self._going = ~ended | ended.all()
        self._paid = int(ended.all())  # The output that gives the reward of those steps.
        self._change_scaler = Scaler(changes[self._going])
        self._reward_scalers = [
            Scaler(sample.rewards[r]) for r in (self._going, ended | ~ended.any())
        ]
        self._changes = self._change_scaler(changes)
        self._inputs = self._inputs_of(sample.states, sample.actions)
        self._neighbours = Neighbours(self._inputs[self._going], random)
        # Clipping a noisy reward at its very range would bias it, so there is room to spare.
        spare = np.ptp(sample.rewards) * np.array([-0.1, 0.1])
        self._bounds, self._reward_bounds = _bounds(cells), _bounds(sample.rewards) + spare
        self._log_odds = math.log((ended.sum() + 1e-6) / ((~ended).sum() + 1e-6))
        self._members: list[_Member] = []
        for _ in range(MEMBERS):
            odds = random.exponential(size=sample.batch[-1] + 1)[sample.batch]
            changes = (motion := self._fit_motion(odds))(self._inputs)
            outcome, misses = self._fit_outcome(_joined(self._inputs, changes), odds)
            residuals = np.column_stack([self._changes - changes, misses])[self._going]
            self._members.append(_Member(motion, outcome, odds[self._going], residuals))
            advance(1)

    @cached_property
    def memory(self) -> float:
        """How far each residual foretells the next, as a share of the changes' variance.

        It is near 0 if the observations hold the whole state, which the model takes for granted.
        """
        follows = ~self._sample.ends[self._going][:-1] & ~self._sample.begins[self._going][1:]
        residuals = self._members[0].residuals.clip(-3, 3)
        products = follows @ (residuals[1:] * residuals[:-1]) / max(follows.sum(), 1)
        return float(np.sqrt(np.mean(products**2)))

    @cached_property
    def reward_misses(self) -> Floats:
        """By step, the reward less the model's. It is 0 at a termination, but in a bandit's log."""
        misses = np.zeros(len(self._sample))
        misses[self._going] = np.mean([each.residuals[:, -1] for each in self._members], axis=0)
        return np.asarray(misses * self._reward_scalers[self._paid].scale)

    def miss_near(self, policy: Floats) -> float:
        """How far the rewards are missed near a policy's continuous actions, summed over a return.

        A network rounds off a kink, which the back-test's scattered actions do not show.
        """
        sample = self._sample
        apart = sample.action_inputs(sample.actions) - sample.action_inputs(policy[sample.now])
        distances = (apart[self._going] ** 2).sum(axis=1)
        near = distances <= np.quantile(distances, _NEAR_ACTION)
        misses = self.reward_misses[self._going][near]
        miss = np.sqrt(max(misses.mean() ** 2 - misses.var() / misses.size, 0.0))
        return float(miss / sample.reach[sample.starts].sum())

    def step(
        self, cells: Floats, actions: Floats, edges: Whole, random: np.random.Generator
    ) -> tuple[Floats, Floats, Flags]:
        """The next cells, the rewards and the terminations. `edges` part the rows by member."""
        inputs = self._inputs_of(cells, actions)
        nearby = self._neighbours.of(inputs, random)
        changes, outcomes = np.empty(cells.shape), np.empty((len(cells), 3))
        for member, rows in zip(self._members, map(slice, edges, edges[1:]), strict=True):
            if len(own := nearby[rows]):
                chosen = own[np.arange(len(own)), drawn(member.odds[own], random)]
                predicted, residuals = member.motion(inputs[rows]), member.residuals[chosen]
                changes[rows] = predicted + residuals[:, :-1]
                outcomes[rows] = member.outcome(_joined(inputs[rows], predicted))
                outcomes[rows, self._paid] += residuals[:, -1]
        ended = random.random(len(cells)) < self._chance(outcomes[:, 2])
        going, last = map(Scaler.restored, self._reward_scalers, outcomes.T)
        rewards = np.where(ended, last, going).clip(*self._reward_bounds)
        cells = (cells + self._change_scaler.restored(changes)).clip(*self._bounds)
        return self._sample.coding.snapped(cells), rewards, ended

    def _inputs_of(self, cells: Floats, actions: Floats) -> Singles:
        return np.hstack([self._sample.coding.inputs(cells), self._sample.action_inputs(actions)])

    def _fit_motion(self, odds: Floats) -> Network:
        changes, ended = self._changes, self._sample.terminated
        network = Network(self._random, self._inputs.shape[1], _UNITS, changes.shape[1])
        usual = np.ones(changes.shape[1], np.float32)

        def slope(outputs: Singles, rows: Whole) -> Singles:
            errors = outputs - changes[rows]
            usual[:] += 0.05 * (np.abs(errors).mean(axis=0) - usual)
            return np.asarray((errors / (_HUBER * usual + 1e-3)).clip(-1, 1))

        if not ended.all():
            network.fit(self._inputs, slope, odds * ~ended, _STEPS)
        return network

    def _fit_outcome(self, inputs: Singles, odds: Floats) -> tuple[Network, Singles]:
        ended = self._sample.terminated
        network = Network(self._random, inputs.shape[1], _OUTCOME_UNITS, 3)
        rewards = [scaler(self._sample.rewards) for scaler in self._reward_scalers]
        targets = np.column_stack([*rewards, ended]).astype(np.float32)
        near = np.convolve(ended, np.ones(_NEAR_END))[_NEAR_END - 1 :] > 0
        boost = np.where(near, max(_NEAR_END_SHARE / max(near.mean(), 1e-9), 1.0), 1.0)
        # An ending is rare and decides much, so its loss counts for more than a reward's.
        weights = np.column_stack([~ended, ended, np.full(ended.size, boost.max())])
        weights = (weights / boost[:, None]).astype(np.float32)

        def slope(outputs: Singles, rows: Whole) -> Singles:
            outputs[:, 2] = self._chance(outputs[:, 2])
            return np.asarray((outputs - targets[rows]) * weights[rows])

        # In a bandit's log this network is the whole model, so it gets the other's steps too.
        steps = _OUTCOME_STEPS + _STEPS * bool(ended.all())
        network.fit_to_noisy(inputs, slope, odds * boost, steps, slice(self._paid, self._paid + 1))
        return network, (targets - network(inputs))[:, self._paid]

    def _chance(self, outputs: Floats | Singles) -> Floats:
        """A logistic function, steep so that a sharp boundary is learnt soon."""
        return np.asarray(0.5 + 0.5 * np.tanh(2 * outputs + self._log_odds / 2))


def _joined(inputs: Singles, changes: Singles) -> Singles:
    return np.hstack([inputs, changes.clip(-10, 10)])


def _bounds(values: Floats) -> Floats:
    ends = np.array([values.min(axis=0), values.max(axis=0)])
    return np.asarray(3 * ends - 2 * np.quantile(values, [_TAIL, 1 - _TAIL], axis=0))
