"""The steps that policies are judged on, in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ilstd.offline.coding import Coding, Scaler, Singles
from ilstd_core.data.actions import Continuous
from ilstd_core.data.features import Floats
from ilstd_core.data.returns import discounted
from ilstd_core.estimates import Estimate
from ilstd_core.settings import Settings

Whole = NDArray[np.intp]
Flags = NDArray[np.bool_]

# A stream is cut into this many batches. More show the noise better, and are less independent.
_STREAM_BATCHES = 24
CHUNK = 4096
"""Rows that are worked on at once. More call the policy less often, and take more memory."""


@dataclass(frozen=True)
class Sample:
    """Whole episodes, in order. The fields from `now` on have one entry per step."""

    settings: Settings
    acted: Estimate
    """The value of the policy that made the log."""
    space: int | Continuous
    first_action: int
    """What the log calls the discrete action 0."""
    coding: Coding
    cells: Floats
    """One row per observation."""
    now: Whole
    """Each step's row of `cells`, as `then` is that of its next observation."""
    then: Whole
    actions: Floats
    rewards: Floats
    terminated: Flags
    ends: Flags
    """Whether the step is its episode's last, for whatever reason."""
    rest: Floats
    """Where an episode was cut, the acting policy's value of the next observation. Elsewhere 0."""
    probabilities: Floats | None
    """The acting policy's, of the actions that it took."""

    def __len__(self) -> int:
        return self.now.size

    def only(self, rows: Flags) -> Self:
        """Some of the batches, with `acted` moved to their mean. The observations are shared."""
        names = "now", "then", "actions", "rewards", "terminated", "probabilities"
        parts = {name: getattr(self, name) for name in names}
        parts["ends"] = self.ends | ~np.append(rows[1:], False)
        parts["rest"] = np.where(parts["ends"] & ~self.ends, np.roll(self.returns, -1), self.rest)
        kept: dict[str, Any] = {k: v if v is None else v[rows] for k, v in parts.items()}
        shift = self.returns[self.starts[rows[self.starts]]].mean() - self.acted.value
        moved = {name: getattr(self.acted, name) + shift for name in ("value", "low", "high")}
        return replace(self, acted=replace(self.acted, **moved), **kept)

    @property
    def gamma(self) -> float:
        """The discount."""
        return self.settings.gamma

    @property
    def is_stream(self) -> bool:
        """Whether values are over every state visited, and not over the episodes' starts."""
        return self.acted.over == "visits"

    @property
    def states(self) -> Floats:
        """The cells of each step's observation."""
        return self.cells[self.now]

    @cached_property
    def taken(self) -> Whole:
        """The discrete actions."""
        return self.actions[:, 0].astype(np.intp)

    @cached_property
    def action_scaler(self) -> Scaler:
        """That of the continuous actions."""
        return Scaler(self.actions)

    def action_inputs(self, actions: Floats) -> Singles:
        """Indicators of discrete actions, or continuous ones standardised."""
        if isinstance(self.space, int):
            return np.asarray(actions == np.arange(self.space), np.float32)
        return self.action_scaler(actions).clip(-1e3, 1e3)

    @cached_property
    def begins(self) -> Flags:
        """Whether the step is its episode's first."""
        return np.append(True, self.ends[:-1])

    @cached_property
    def depth(self) -> Whole:
        """How many steps of its episode came before each."""
        rows = np.arange(len(self))
        return np.asarray(rows - np.maximum.accumulate(rows * self.begins))

    @cached_property
    def starts(self) -> Whole:
        """The steps over whose states a policy's value is the mean."""
        return np.flatnonzero(self.begins | self.is_stream)

    @cached_property
    def batch(self) -> Whole:
        """Each step's batch: its episode, or a stretch of a stream. Batches are independent."""
        if self.is_stream:
            return np.arange(len(self)) * min(_STREAM_BATCHES, len(self)) // len(self)
        return np.asarray(self.begins.cumsum() - 1)

    @cached_property
    def reach(self) -> Floats:
        """Each step's share of the acting policy's discounted visits."""
        weights = np.ones(len(self)) if self.is_stream else self.gamma**self.depth
        return np.asarray(weights / weights.sum())

    @cached_property
    def returns(self) -> Floats:
        """The discounted return from each step."""
        return discounted(self.rewards + self.gamma * self.rest, self.gamma * ~self.ends)

    def by_batch(self, parts: Floats, rows: Any = ...) -> Floats:
        """The sums of `parts`, which belong to these steps."""
        return np.asarray(np.bincount(self.batch[rows], parts, self.batch[-1] + 1), np.float64)

    def mean_over(self, starts: Whole, values: Floats) -> tuple[float, Floats]:
        """The mean of the values of these steps' states, and each batch's influence on it."""
        mean = float(values.mean())
        return mean, self.by_batch((values - mean) / values.size, starts)


def accumulated(values: Any, carry: Any) -> Floats:
    """zₜ = valuesₜ + carryₜ·zₜ₋₁."""
    return discounted(values[::-1], carry[::-1])[::-1]


def chunks(count: int) -> Iterator[slice]:
    """Cover so many rows."""
    return (slice(start, start + CHUNK) for start in range(0, count, CHUNK))


def in_chunks(function: Callable[[slice], NDArray[Any]], count: int) -> NDArray[Any]:
    """The results of `function` for so many rows, joined."""
    return np.concatenate([function(rows) for rows in chunks(count)])
