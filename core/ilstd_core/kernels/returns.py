"""Returns, found online as their rewards come. docs/error-bars.md derives what is made of them.

A return that is under way is a total G and the weight w that its next reward gets. Each step does

    G ← G + wρ·r + w(1 − ρ)·V(φ),    w ← wρg,

with the importance ratio ρ and the discount g. If it is cut there, w·V(φ′) stands in for the rest.
That is linear, so the same step serves one episode, or the sum over all the states visited.

V errs where the features fall short, so the episodes that outlast a stage also stand in for those
that were cut in it: ρ is divided by the share that was not. This is inverse probability of
censoring weighting, with Kaplan and Meier's estimate of that share.
"""

import math
from typing import Any

import numpy as np

from ilstd_core.kernels.jit import primitive
from ilstd_core.kernels.state import Params, Scalars, State
from ilstd_core.kernels.tallies import STAGES, STARTS, VISITS

# An episode's return is followed until this share of it is left: time per step against how much
# the estimate must stand in for.
_NEGLIGIBLE = 1e-4
# A product of importance ratios is capped at the root of the sample size (Ionides, "Truncated
# Importance Sampling"), but no lower than this. Lower leaves more to θ; higher is noisier.
_MIN_CAP = 10.0
# The fourth power of a larger return could overflow.
_LARGEST = 1e60
_STAGE_ENDS = np.append(np.unique(np.ceil(2 ** (np.arange(STAGES) / 2))), np.inf)


@primitive
def _earned(before: float, after: float, reward: float, value: float) -> float:
    """What a step adds to G, given w `before` and `after` its ratio."""
    return after * reward + (before - after) * value


@primitive
def _following(state: State, row: Scalars, k: int) -> float:
    """g·V(φ′) of signal `k`."""
    return float(row.discount * state.scratch.next_value[k])


@primitive
def add_to_episode(state: State, row: Scalars) -> float:
    """Step the return from the episode's start. Returns wρ times the episode's sample weight."""
    lane, returns = state.traces.lanes[row.lane], state.traces.returns[row.lane]
    before = after = lane.importance
    state.tallies.stages[lane.stage].running -= lane.episode_weight * before * (lane.depth > 0)
    ratio = row.ratio * _censoring_weight(state, lane, row)
    if ratio != 1:
        after = min(before * ratio, max(_MIN_CAP, math.sqrt(state.tallies.progress[0].begun)))
    weight: float = lane.episode_weight * after
    if before:
        state.tallies.totals[lane.episode_batch].realised += weight * (1 - row.discount)
        for k in range(returns.size):
            state.tallies.by_signal[lane.episode_batch, k].rewards += weight * row.rewards[k]
            returns[k] += _earned(before, after, row.rewards[k], state.scratch.value[k])
    if row.ends and lane.episode_weight:
        _finish_episode(state, row, after)
    after *= row.discount
    lane.importance = after if after > _NEGLIGIBLE else 0.0
    if not row.ends:
        state.tallies.stages[lane.stage].running += lane.episode_weight * lane.importance
    return weight


@primitive
def _censoring_weight(state: State, lane: Any, row: Scalars) -> float:
    """1, but for a stage's first step. The step is counted."""
    stages, sample_weight, weight = state.tallies.stages, state.counters[0].sample_weight, 1.0
    if lane.depth >= _STAGE_ENDS[lane.stage]:
        stages[lane.stage].passed += sample_weight
        weight += stages[lane.stage].cut / stages[lane.stage].passed
        lane.stage += 1
    lane.depth += 1
    if row.ends and not row.terminated:
        stages[lane.stage].cut += sample_weight
    return weight


@primitive
def _finish_episode(state: State, row: Scalars, left: float) -> None:
    lane = state.traces.lanes[row.lane]
    weight, totals = lane.episode_weight, state.tallies.totals[lane.episode_batch]
    totals.finished += weight
    totals.finished_2 += weight * weight
    for k in range(state.signals.size):
        seen, moments = state.traces.returns[row.lane, k], state.tallies.moments[STARTS, k]
        whole = seen + left * _following(state, row, k)
        state.tallies.by_signal[lane.episode_batch, k].returns += weight * whole
        if moments.weight:
            moments.total_changes += weight * _differ(seen, moments.last_total)
            moments.ending_changes += weight * _differ(row.rewards[k], moments.last_ending)
        moments.last_total, moments.last_ending = seen, row.rewards[k]
        moments.endings += weight * left * row.rewards[k]
        _add_sample(moments, whole, weight)


@primitive
def add_to_visits(params: Params, state: State, row: Scalars, batch: int) -> None:
    """Step the sum of the returns from every state so far. Its w is the follow-on trace."""
    lane, totals = state.traces.lanes[row.lane], state.tallies.totals[batch]
    weight, progress = state.counters[0].sample_weight, state.tallies.progress[0]
    before = after = lane.follow_on + 1
    if row.ratio != 1:
        horizon = 1 / max(1 - params.gamma, _NEGLIGIBLE)
        cap = max(_MIN_CAP * horizon, math.sqrt(state.counters[0].steps * horizon), before)
        after = min(before * row.ratio, cap)
    lane.follow_on = after * row.discount
    totals.stream_realised += weight * after * (1 - row.discount)
    totals.stream_estimated += weight * (before - after + row.ends * lane.follow_on)
    progress.open_horizons += 1 - row.discount
    for k in range(state.signals.size):
        worth = _earned(before, after, row.rewards[k], state.scratch.value[k])
        worth += after * _following(state, row, k) if row.ends else 0.0
        state.tallies.by_signal[batch, k].stream += weight * worth
        state.tallies.moments[VISITS, k].open_rewards += row.ratio * row.rewards[k]
    if progress.open_horizons >= 1:
        _finish_horizon(state, weight)


@primitive
def _finish_horizon(state: State, weight: float) -> None:
    """Over visits, the mean is made of what each horizon earns, so those are its samples."""
    progress = state.tallies.progress[0]
    for k in range(state.signals.size):
        moments = state.tallies.moments[VISITS, k]
        total, moments.open_rewards = moments.open_rewards / progress.open_horizons, 0.0
        if moments.weight:
            moments.total_changes += weight * _differ(total, moments.last_total)
        moments.last_total = total
        _add_sample(moments, total, weight)
    progress.open_horizons = 0.0


@primitive
def _differ(a: float, b: float) -> bool:
    """Whether by more than rounding."""
    return abs(a - b) > 1e-9 * abs(b)


@primitive
def _add_sample(m: Any, sample: float, weight: float) -> None:
    """Move the central sums Σw(x − mean)ⁿ to the new mean, and add the sample's own terms."""
    m.weight += weight
    m.weight_2 += weight * weight
    gap = min(max(sample, -_LARGEST), _LARGEST) - m.mean
    move = gap * weight / m.weight
    own, earlier = gap - move, m.weight - weight
    m.mean += move
    m.fourth += weight * own**4 + move * (move * (earlier * move**2 + 6 * m.second) - 4 * m.third)
    m.third += weight * own**3 - move * (earlier * move**2 + 3 * m.second)
    m.second += weight * own**2 + earlier * move**2
