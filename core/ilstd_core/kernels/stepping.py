"""The parts of a step that do not depend on how its features are laid out."""

from typing import Any, NamedTuple

import numpy as np

from ilstd_core.kernels import forecasting, guard
from ilstd_core.kernels.index import direction_of
from ilstd_core.kernels.jit import primitive
from ilstd_core.kernels.native import nanoseconds
from ilstd_core.kernels.scoring import score
from ilstd_core.kernels.state import Array, Params, Scalars, State, Stop, Transitions

_TERMINATED = 1
# One step in this many is timed: fewer would cost more clock reads, and more would blur the
# histogram. It is prime, so that it does not keep meeting the guard's check or one lane.
TIMED_EVERY = 31
# `timings` counts the steps that took up to each bound, then those that took longer, then holds
# the sum of their nanoseconds.
BUCKET_NANOSECONDS = tuple(
    mantissa * 10**exponent for exponent in range(1, 7) for mantissa in (10, 15, 22, 33, 47, 68)
)
_BUCKETS = np.array(BUCKET_NANOSECONDS)
# A kernel returns after this long, so that its caller can let other work in. Shorter slices spend
# more on re-entry. The clock is read on timed steps, and on every step while they are slow.
_SLICE_NANOSECONDS, _SLOW_NANOSECONDS = 3_000_000, 50_000
# Two vectors count as one state if their sketches differ by under this share of their 1-norm. Less
# would trip on a network's float32 rounding, and more would miss small jumps between states.
_SAME_STATE = 1e-5
_RECENT_ROWS = 16  # Those that `recent_active` is a mean of.


class Sketch(NamedTuple):
    """Enough of a vector to recognise it again, despite rounding."""

    projection: float
    norm: float


class Clock(NamedTuple):
    """A kernel's readings of the time."""

    deadline: int
    latest: int
    slow: bool


@primitive
def sketched(sketch: Sketch, feature: Any, value: float) -> Sketch:
    """`sketch` with one more entry."""
    return Sketch(sketch.projection + value * direction_of(feature), sketch.norm + abs(value))


@primitive
def scalars_of(params: Params, batch: Transitions, t: int, lane: int) -> Scalars:
    """All of row `t` but its features. `lane` is added to its own."""
    terminated = batch.flags[t] & _TERMINATED != 0
    discount = 0.0 if terminated else batch.discounts[t] if batch.discounts.size else params.gamma
    ratio = batch.ratios[t] if batch.ratios.size and not params.has_actions else 1.0
    lane += int(batch.lanes[t]) if batch.lanes.size else 0
    return Scalars(batch.rewards[t], discount, ratio, lane, terminated, batch.flags[t] != 0)


@primitive
def cut_of(params: Params, batch: Transitions, t: int) -> float:
    """With actions, the factor on the trace that row `t` finds; else 1."""
    return batch.ratios[t] if batch.ratios.size and params.has_actions else 1.0


@primitive
def begin(params: Params, counters: Any, active: int) -> None:
    """Count a step that is certain to be taken, whose φ has so many `active` features."""
    rate = 1 / _RECENT_ROWS if counters.steps else 1.0
    counters.recent_active += rate * (active - counters.recent_active)
    counters.steps += 1
    counters.sample_weight *= params.growth


@primitive
def follows_last(lane: Any, phi: Sketch, next_phi: Sketch) -> bool:
    """Whether φ starts an episode or is the lane's last φ′. Remembers this φ′ for the next call."""
    same = abs(phi.projection - lane.next_projection) <= _SAME_STATE * lane.next_norm
    lane.next_projection, lane.next_norm = next_phi
    return bool(same or not lane.running)


@primitive
def finish(params: Params, state: State, row: Scalars, follows: bool, stable: bool) -> bool:
    """Score the step, end its episode if need be, and let the guard look. False if unstable."""
    counters, lane = state.counters[0], state.traces.lanes[row.lane]
    counters.discontinuities += not follows
    if stable and not counters.diverged:
        score(state, row, not lane.running, follows, not params.has_actions)
    lane.running = not row.ends
    if row.ends:
        lane.length = 0
        counters.episodes += 1
    if params.guarded and guard.needs_solve(counters, row.ends):
        counters.refine_at = counters.due_at = counters.steps
    if stable and params.guarded and counters.steps > counters.paused_until:
        return guard.residual_is_stable(state)
    return stable


@primitive
def report(state: State, lane: int, predictions: Array, t: int) -> None:
    """Put V(φ) from before the step in row `t` of `predictions`, and a forecast if that fits."""
    for k in range(min(predictions.shape[1], state.signals.size)):
        predictions[t, k] = state.scratch.value[k]
    if predictions.shape[1] > state.signals.size:
        forecasting.report(state, lane, predictions[t])


@primitive
def start_clock(brief: bool) -> Clock:
    """The clock on entering a kernel. A `brief` call has a tenth of the time."""
    now = nanoseconds()
    return Clock(now + (_SLICE_NANOSECONDS // 10 if brief else _SLICE_NANOSECONDS), now, True)


@primitive
def start_timing(counters: Any) -> int:
    """The time, if the coming step is one of those that are timed; else 0."""
    return nanoseconds() if counters.steps % TIMED_EVERY == 0 else 0


@primitive
def tick(state: State, clock: Clock, began: int) -> Clock:
    """The clock after a step, for which `start_timing` gave `began`."""
    if not (began or clock.slow):
        return clock
    now = nanoseconds()
    if began:
        bucket = 0
        for bound in _BUCKETS:
            bucket += now - began > bound
        state.timings[bucket] += 1
        state.timings[-1] += now - began
    return Clock(clock.deadline, now, now - (began or clock.latest) > _SLOW_NANOSECONDS)


@primitive
def reason_to_stop(counters: Any, clock: Clock, stable: bool) -> int:
    """The `Stop` with which the kernel should return after this step."""
    if not stable:
        return Stop.UNSTABLE.value
    if counters.steps >= counters.due_at:
        return Stop.DUE.value
    return Stop.DONE.value if clock.latest > clock.deadline else Stop.NOT_YET.value
