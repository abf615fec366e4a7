"""The Boyan chain, of any length."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ilstd.simulators.problem import Problem, Trajectory
from ilstd_core import checks
from ilstd_core.data.features import Floats, Rows, even_offsets

_SPACING = 4


@dataclass(frozen=True)
class BoyanChain(Problem):
    """States 4n − 3 down to the terminal 0, with n features that interpolate between every fourth.

    Each step goes down one or two states for a reward of −3; 2 → 1 gives −2 and 1 → 0 nothing. So
    V(s) = −2(s − 1), which the features can represent exactly.
    """

    features: int = 4

    def __post_init__(self) -> None:
        checks.whole("a Boyan chain's features", self.features, 2, 10**6)

    @property
    def start(self) -> int:
        """The state in which every episode begins."""
        return _SPACING * self.features - 3

    def phi(self, states: NDArray[Any]) -> Rows:
        """The features of `states`. Feature 0 peaks at the start, and state 0 has none."""
        lower = np.minimum((self.start - states) // _SPACING, self.features - 2)
        share = (self.start - states) / _SPACING - lower
        indices = np.stack([lower, lower + 1], axis=1).astype(np.uint32)
        values = np.stack([1 - share, share], axis=1) * (states > 0)[:, None]
        return Rows(even_offsets(*indices.shape), indices.ravel(), values.ravel())

    def episodes(self, count: int, seed: int | np.random.Generator = 0) -> Trajectory:
        """Run `count` whole episodes."""
        drops = np.random.default_rng(seed).integers(1, 3, (count, self.start), np.int32)
        drops[:, 0] = 0
        paths = np.maximum(self.start - drops.cumsum(axis=1), 0)
        # A drop of two from state 2 would skip state 1, which every episode ends with.
        paths[np.arange(count), np.argmax(paths <= 1, axis=1)] = 1
        states = paths[paths > 0]
        last = states == 1
        following = np.where(last, 0, np.roll(states, -1))
        rewards = np.array([0.0, 0.0, -2.0, -3.0])[np.minimum(states, 3)]
        return Trajectory(self.phi(states), rewards, self.phi(following), last)

    def reference(self) -> tuple[Rows, Floats]:
        """Every state but the terminal one, and its exact value."""
        states = np.arange(1, self.start + 1)
        return self.phi(states), 2 - 2 * states.astype(np.float64)
