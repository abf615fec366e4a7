"""From φ·θ to the value that is reported, where the encoder gives limits (see `bounds`).

    V = now + trust · (clip(φ·θ, low, high) − now)

`now` is "same as now", or NaN if there is none, and then V is only clipped. The stacking's weights
come from many ordinary rows, and do not hold while the features extrapolate. So `trust` checks the
last few rows. It is the slope of LSTD(0) on the one feature d = V − now, with forgetting:

    Σ d·(r + g·now′ − now) / Σ d·(d − g·d′)

That is 1 if the readings move as predicted, and 0 if they stay where they are.
"""

import math
from typing import Any

from ilstd_core.kernels.jit import brief_kernel, primitive
from ilstd_core.kernels.state import Array, Scalars, State

LOW, HIGH, NOW, LIMITS = 0, 1, 2, 3
"""The last axis of an array of limits."""
# The sums reach back about this many horizons. Fewer react sooner, and mistake noise for failure.
_HORIZONS = 40.0
# The slope's prior of 1 has the weight of this share of a return's variance, for a horizon of rows.
# Less falls back sooner, and also on streams whose moves come in bursts.
_PRIOR = 0.15
# A slope of this much is trusted fully. At 0.5, V is just as good as "same as now".
_ENOUGH = 0.65


@primitive
def limit_step(state: State, row: Scalars, limits: Array) -> None:
    """Put the reported values in `scratch` with their TD error, and update the trust."""
    scratch, g = state.scratch, row.discount
    for k in range(state.signals.size):
        signal, here, there = state.signals[k], limits[0, k], limits[1, k]
        value, following = _clipped(here, scratch.value[k]), _clipped(there, scratch.next_value[k])
        scratch.value[k] = _trusted(signal, here, value)
        scratch.next_value[k] = _trusted(signal, there, following)
        scratch.delta[k] = row.rewards[k] + g * scratch.next_value[k] - scratch.value[k]
        move = row.rewards[k] + g * there[NOW] - here[NOW]
        if g < 1 and not math.isnan(move):
            delta = row.rewards[k] + g * following - value
            _update_trust(signal, value - here[NOW], move, delta, g)


@brief_kernel
def limit(signals: Array, limits: Array, values: Array) -> None:
    """Turn φ·θ in `values` into what is reported. Both arrays are by row and signal."""
    for t in range(len(values)):
        for k in range(signals.size):
            values[t, k] = _trusted(signals[k], limits[t, k], _clipped(limits[t, k], values[t, k]))


@primitive
def _clipped(limits: Array, value: float) -> float:
    return float(min(max(value, limits[LOW]), limits[HIGH]))


@primitive
def _trusted(signal: Any, limits: Array, value: float) -> float:
    is_whole = not signal.distrust or math.isnan(limits[NOW])
    return value if is_whole else float(value - signal.distrust * (value - limits[NOW]))


@primitive
def _update_trust(signal: Any, d: float, move: float, delta: float, discount: float) -> None:
    kept, sums = 1 - (1 - discount) / _HORIZONS, signal.trust_sums
    sums[0] = kept * sums[0] + d * move
    sums[1] = kept * sums[1] + d * (move - delta)
    sums[2] = kept * sums[2] + delta * delta
    sums[3] = kept * sums[3] + (1 - discount) ** 2
    prior = _PRIOR * sums[2] / max(sums[3], 1e-300) + 1e-300
    slope = (max(sums[0], 0.0) + prior) / (max(sums[1], 0.0) + prior)
    signal.distrust = 1 - slope / _ENOUGH if slope < _ENOUGH else 0.0
