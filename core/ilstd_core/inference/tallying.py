"""The tallies outside the kernel: fading, discounting and merging them."""

import numpy as np

from ilstd_core.inference import tails
from ilstd_core.kernels.batch_means import RAMP_HALF_LIVES
from ilstd_core.kernels.state import Array, State
from ilstd_core.kernels.tallies import BATCHES, STARTS, Tallies
from ilstd_core.settings import Settings

# What is left of the TD errors' weight after a recovery. More lets a divergence widen intervals for
# long after; less leaves them to rest on the few blocks that have followed it.
_AFTER_TROUBLE = 1 / 16
# Past this relative residual no discount is enough, and they are dropped. Lower withholds intervals
# after milder trouble, and higher leaves some many times too wide.
_BLOWN_UP = 4.0
# Episodes have grown longer when they come this many times more rarely. Lower would take chance for
# that, and forget sooner than was asked.
_FEWER_EPISODES = 2.0
_OF_EPISODES = ["starts", "starts_2", "finished", "finished_2", "realised"]
_UNWEIGHTED = frozenset({"mean", "last_total", "last_ending", "open_rewards"})


def fade(state: State, factor: float) -> None:
    """Multiply the weight of every sample so far by `factor`."""
    _fade(state.tallies, factor)
    state.traces.lanes["episode_weight"] *= factor
    _fade_short_episodes(state)


def _fade_short_episodes(state: State) -> None:
    """Once episodes have grown longer, keep the many earlier ones from outweighing the few new.

    At a steady rate of n episodes in a half-life, all of them together weigh n/ln 2.
    """
    tallies, progress = state.tallies, state.tallies.progress[0]
    recent, weight = (
        progress["begun"] - progress["begun_when_faded"],
        tallies.totals["starts"].sum(),
    )
    progress["begun_when_faded"] = progress["begun"]
    if weight * np.log(2) > _FEWER_EPISODES * (recent + 2):
        factor = max(recent, 1) / weight
        totals, by_signal = tallies.totals[_OF_EPISODES], tallies.by_signal[["rewards", "returns"]]
        _scale(factor, totals, by_signal, tallies.moments[STARTS], tallies.stages)
        for sums in (tallies.tails, tallies.starts, state.traces.lanes["episode_weight"]):
            sums *= factor


def after_recovery(tallies: Tallies, residual: float) -> None:
    """Discount the TD errors so far: the latest came from a θ with this relative `residual`."""
    if residual > _BLOWN_UP:
        forget_errors(tallies)
    _scale_ramp(tallies, _AFTER_TROUBLE)


def forget_errors(tallies: Tallies) -> None:
    """Drop the TD errors so far, which came from a θ that had diverged."""
    for sums in (*_ramped(tallies), tallies.progress["steps"], tallies.totals["steps_2"]):
        sums[:] = 0
    tallies.stage_errors[:] = 0


def error_scale(state: State, settings: Settings) -> float:
    """The factor that gives `errors` the variance of an unramped sum over all the steps.

    That includes steps from before the sums began, as in a session stored by release 1.
    """
    counters, totals = state.counters[0], state.tallies.totals
    tracked = int(state.tallies.progress["steps"][0])
    earlier = float(max(int(counters["steps"]) - tracked, 0))
    if settings.half_life:
        decay = -2 * np.log(2) / settings.half_life
        earlier = np.exp(decay * tracked) * np.expm1(decay * earlier) / np.expm1(decay)
    ramped = totals["ramp_2"].sum()
    whole = totals["steps_2"].sum() + earlier * counters["sample_weight"] ** 2
    return float(np.sqrt(whole / ramped)) if ramped else 0.0


def add(total: State, source: State, settings: Settings, slots: Array, steps: int) -> None:
    """Merge in a source's sums, as if its ramp had stood at that of a session of `steps` steps."""
    ours, theirs, n = total.tallies, Tallies(*map(np.copy, source.tallies)), slots.size
    _fade(theirs, 1 / source.counters["sample_weight"][0])
    ramp, progress = (
        min(steps, RAMP_HALF_LIVES * (settings.half_life or np.inf)),
        theirs.progress[0],
    )
    if progress["exposure"]:
        _scale_ramp(theirs, ramp / np.sqrt(progress["exposure"] / progress["steps"]))
    # Each source goes on where the last left off, so that short ones fill different batches.
    turn = (np.arange(BATCHES) - ours.progress["begun"][0]) % BATCHES
    ours.totals.view("f8")[:] += theirs.totals[turn].view("f8")
    ours.by_signal.view("f8")[:] += theirs.by_signal[turn].view("f8")
    ours.stages.view("f8")[:] += theirs.stages.view("f8")
    ours.stage_errors.view("f8")[:] += theirs.stage_errors.view("f8")
    ours.moments[:] = tails.merged(ours.moments, theirs.moments)
    ours.errors[..., slots] += theirs.errors[:, turn, :n]
    ours.tails[:, slots] += theirs.tails[turn, :n]
    ours.starts[slots] += theirs.starts[:n]
    ours.exposure[slots] += theirs.exposure[:n]
    for name in ("begun", "steps", "ended", "exposure"):
        ours.progress[name] += progress[name]


def _fade(tallies: Tallies, factor: float) -> None:
    _scale(factor, tallies.totals, tallies.by_signal, tallies.moments)
    _scale(factor, tallies.stages, tallies.stage_errors)
    for sums in (tallies.errors, tallies.tails, tallies.starts):
        sums *= factor


def _scale(factor: float, *arrays: Array) -> None:
    for records in arrays:
        for name in set(records.dtype.names or ()) - _UNWEIGHTED:
            records[name] *= factor**2 if name.endswith("_2") else factor


def _scale_ramp(tallies: Tallies, factor: float) -> None:
    _scale(factor, tallies.stage_errors)
    for sums, power in zip(_ramped(tallies), (1, 1, 2, 2, 2), strict=True):
        sums *= factor**power


def _ramped(tallies: Tallies) -> tuple[Array, ...]:
    """The sums of the ramp, and then those of its square."""
    squares = tallies.exposure, tallies.progress["exposure"], tallies.totals["ramp_2"]
    return tallies.errors, tallies.totals["ramp"], *squares
