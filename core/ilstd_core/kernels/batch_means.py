"""The sums for the method of batch means, kept as each transition is learnt.

Experience is cut into blocks that are nearly independent, and block i joins batch i mod `BATCHES`.
How the batches' sums differ shows the noise. They are not the `Batch` of rows that a user sends.

A step calls `account`, which updates the scalars and returns `Shares`, and then adds its vectors
with those shares. It must do so once V(φ) and δ are in `scratch`, and before `stepping.finish`.
"""

from typing import NamedTuple

from ilstd_core.kernels import returns
from ilstd_core.kernels.jit import primitive
from ilstd_core.kernels.state import Params, Scalars, State, Step, Vector
from ilstd_core.kernels.tallies import BATCHES, PERIODS
from ilstd_core.kernels.vectors import add_scaled, add_where_active

# A block ends with its episode, or once it spans this many horizons and this share of the steps so
# far. Shorter blocks give an interval sooner, but depend on each other and make it too narrow.
_BLOCK_HORIZONS, _BLOCK_SHARE = 4.0, 1 / 32
# With forgetting, the ramp and the history's reach stop growing at this many half-lives. Older data
# has all but left the estimate, and fewer would make blocks shorter than they need be.
RAMP_HALF_LIVES = 4.0


class Shares(NamedTuple):
    """Where a step's vectors go, and with what factors."""

    batch: int
    ramp: float  # errors[k, batch] += ramp · δₖ · z, with z as in A; exposure += ramp² where φ ≠ 0.
    episode_batch: int
    start: float  # starts += start · φ, and tails[episode_batch] += start · φ.
    tail: float  # tails[episode_batch] −= tail · (φ − gφ′).


@primitive
def account(params: Params, state: State, row: Scalars) -> Shares:
    """Add the step to every sum that is not indexed by slot."""
    counters, lane = state.counters[0], state.traces.lanes[row.lane]
    start = 0.0 if lane.running else _begin_episode(state, row.lane)
    # Later TD errors weigh more, because early ones mostly show how wrong θ was at the time.
    ramp = min(float(counters.steps), RAMP_HALF_LIVES * params.half_life)
    batch = lane.batch
    _add_to_block(state, row, ramp)
    returns.add_to_visits(params, state, row, batch)
    _add_to_history(params, state, row)
    tail = returns.add_to_episode(state, row)
    _add_to_stage(state, row, counters.sample_weight * ramp * row.ratio)
    return Shares(batch, ramp, lane.episode_batch, start, tail)


@primitive
def add_vectors(state: State, shares: Shares, step: Step, z: Vector, scale: float) -> None:
    """Add the step's vectors. `z` and `scale` are those that went into A."""
    tallies = state.tallies
    for k in range(len(tallies.errors)):
        add_scaled(tallies.errors[k, shares.batch], z, scale * shares.ramp * state.scratch.delta[k])
    add_where_active(tallies.exposure, step.phi, shares.ramp * shares.ramp)
    if shares.start:
        add_scaled(tallies.starts, step.phi, shares.start)
        add_scaled(tallies.tails[shares.episode_batch], step.phi, shares.start)
    if shares.tail:
        add_scaled(tallies.tails[shares.episode_batch], step.difference, -shares.tail)


@primitive
def _begin_episode(state: State, number: int) -> float:
    progress, lane = state.tallies.progress[0], state.traces.lanes[number]
    weight: float = state.counters[0].sample_weight
    lane.batch = lane.episode_batch = progress.begun % BATCHES
    progress.begun += 1
    lane.block_began, lane.block_horizons = state.counters[0].steps, 0.0
    lane.importance, lane.episode_weight, lane.follow_on = 1.0, weight, 0.0
    lane.depth = lane.stage = 0
    state.traces.returns[number, :] = 0.0
    totals = state.tallies.totals[lane.batch]
    totals.starts += weight
    totals.starts_2 += weight * weight
    return weight


@primitive
def _add_to_block(state: State, row: Scalars, ramp: float) -> None:
    counters, lane = state.counters[0], state.traces.lanes[row.lane]
    progress, totals = state.tallies.progress[0], state.tallies.totals[lane.batch]
    weight = counters.sample_weight
    progress.steps += 1
    progress.ended += row.terminated
    progress.exposure += ramp * ramp
    totals.steps += weight
    totals.steps_2 += weight * weight
    totals.ramp += weight * ramp
    totals.ramp_2 += weight * weight * ramp * ramp
    totals.ratios += weight * row.ratio
    totals.ratio_squares += weight * row.ratio * row.ratio
    totals.horizons += weight * (1 - row.discount)
    lane.block_horizons += 1 - row.discount
    long = counters.steps - lane.block_began >= _BLOCK_SHARE * ramp
    if row.ends or (long and lane.block_horizons >= _BLOCK_HORIZONS):
        totals.blocks += weight
        totals.blocks_2 += weight * weight
        lane.batch = (lane.batch + 1) % BATCHES
        lane.block_began, lane.block_horizons = counters.steps, 0.0


@primitive
def _add_to_stage(state: State, row: Scalars, weight: float) -> None:
    """Keep the TD errors by how far into its episode a step is, which the features may not tell."""
    stage = state.tallies.stage_errors[state.traces.lanes[row.lane].stage]
    for k in range(stage.size):
        sums, error = stage[k], weight * state.scratch.delta[k]
        sums.horizons += weight * (1 - row.discount)
        sums.errors += error
        sums.errors_2 += error * error


@primitive
def _add_to_history(params: Params, state: State, row: Scalars) -> None:
    """Keep the rewards and TD errors of consecutive periods, in which a drift would show."""
    counters, progress = state.counters[0], state.tallies.progress[0]
    period = state.tallies.history[progress.periods]
    for k in range(period.size):
        sums = period[k]
        sums.steps += row.ratio
        sums.horizons += row.ratio * (1 - row.discount)
        sums.rewards += row.ratio * row.rewards[k]
        sums.td_errors += row.ratio * abs(state.scratch.delta[k])
    running = max(1, counters.starts - counters.episodes)
    if period[0].horizons >= max(progress.period_horizons, _BLOCK_HORIZONS * running):
        progress.periods += 1
        if progress.periods == PERIODS:
            _make_room_in_history(params, state)


@primitive
def _make_room_in_history(params: Params, state: State) -> None:
    """Drop the oldest period if it has been forgotten, or else join the periods in pairs."""
    progress, history = state.tallies.progress[0], state.tallies.history
    steps = horizons = 0.0
    for at in range(PERIODS):
        steps, horizons = steps + history[at, 0].steps, horizons + history[at, 0].horizons
    slides = steps > RAMP_HALF_LIVES * params.half_life
    progress.periods = PERIODS - 1 if slides else PERIODS // 2
    if not slides:
        progress.period_horizons = horizons / progress.periods
    for k in range(history.shape[1]):
        for at in range(PERIODS):
            steps = horizons = rewards = td_errors = 0.0
            first, last = (at + 1, at + 2) if slides else (2 * at, 2 * at + 2)
            for part in history[first:last, k]:
                steps, horizons = steps + part.steps, horizons + part.horizons
                rewards, td_errors = rewards + part.rewards, td_errors + part.td_errors
            sums = history[at, k]
            sums.steps, sums.horizons = steps, horizons
            sums.rewards, sums.td_errors = rewards, td_errors
