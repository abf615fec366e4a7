"""Whether data from one policy can speak for another."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ilstd_core import estimates
from ilstd_core.data.features import Floats
from ilstd_core.estimates import Caveat, Estimate

# Support is poor when under this share of the data is in effect, or when the importance ratios
# average clearly under this, as they do if the evaluated policy takes actions that never appear.
# Higher values would also warn of data that is merely wasteful.
_MIN_EFFECTIVE_SHARE, _MIN_MEAN_RATIO = 0.1, 0.7
# A lack counts from this share of the policy's steps, and an action that was never taken from the
# second. Less would warn of data that is merely thin, or of a softmax's tail.
OFTEN, _UNTRIED = 0.05, 0.002
# Estimators disagree when they are this many standard errors apart. Less would often warn of noise.
DISAGREEMENT = 2.5
# Importance sampling needs this many episodes in effect. With fewer, the weights that matter have
# not been seen, nor has their noise.
LEAST_EPISODES = 30
# A warning names at most this many things that the data lacks.
_LISTED = 6
_UNTRUSTED = estimates.POOR_SUPPORT, estimates.BROKEN_EPISODES, estimates.HEAVY_TAILS


class Lack(NamedTuple):
    """Something that a policy does or meets, and that the data does not hold."""

    text: str
    share: float
    """Of the policy's discounted steps."""


def effective_share(mean: float, mean_square: float) -> float:
    """Kish's E[w]² / E[w²]: the share of the data that weights with these moments leave."""
    return float(min(mean**2 / mean_square, 1.0)) if mean > 0 and mean_square > 0 else 0.0


def is_poor(share: float, mean_ratio: float, mean_square_ratio: float, count: float) -> bool:
    """Whether the effective `share` is small, or `count` ratios fall short of their mean of 1."""
    error = math.sqrt(max(mean_square_ratio - mean_ratio**2, 0.0) / max(count, 1.0))
    return bool(share < _MIN_EFFECTIVE_SHARE or mean_ratio + 3 * error < _MIN_MEAN_RATIO)


def possible_returns(rewards: Floats, discount: float) -> Floats:
    """The least and the greatest return that such `rewards`, along the first axis, could make."""
    extremes = rewards.min(axis=0, initial=0.0), rewards.max(axis=0, initial=0.0)
    return np.asarray(np.divide(extremes, max(1 - discount, 1e-100)))


def untried(shares: Floats, first: int = 0) -> list[Lack]:
    """`shares` is by action, counted from `first`: the policy's, where the data never took it."""
    places = np.flatnonzero(shares) if shares.sum() > _UNTRIED else ()
    return [Lack(f"action {at + first}", shares[at]) for at in places]


def beyond(names: Sequence[str], low: Floats, high: Floats, shares: Floats) -> list[Lack]:
    """`shares` is by side and name: how often a number is under `low`, and over `high`."""
    return [
        Lack(f"{names[at]} {('under', 'over')[side]} {(low, high)[side][at]:.4g}", shares[side, at])
        for side, at in np.argwhere(shares > OFTEN)
    ]


def action_names(dimensions: int) -> list[str]:
    """How a warning speaks of each dimension of a continuous action."""
    return [f"action[{at}]" for at in range(dimensions)] if dimensions > 1 else ["an action"]


def naming(warnings: Sequence[Caveat], lacks: Sequence[Lack]) -> tuple[Caveat, ...]:
    """The warnings, with `poor_support` naming the actions or ranges that the data lacks."""
    texts = [*dict.fromkeys(lack.text for lack in sorted(lacks, key=lambda lack: -lack.share))]
    more = f"; and {len(texts) - _LISTED} more" if len(texts) > _LISTED else ""
    named = Caveat(
        estimates.POOR_SUPPORT,
        f"The data lacks what the evaluated policy does or meets ({'; '.join(texts[:_LISTED])}"
        f"{more}), so collect some with a policy closer to it.",
    )
    return tuple(named if lacks and each.code == named.code else each for each in warnings)


def untrusted(estimate: Estimate) -> bool:
    """Whether a warning says that the interval itself may be wrong, so that it decides nothing."""
    return any(warning.code in _UNTRUSTED for warning in estimate.warnings)
