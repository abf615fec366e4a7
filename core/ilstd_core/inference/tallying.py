"""The fold sums outside the kernel: making, fading and merging them."""

import numpy as np

from ilstd_core.inference import tails
from ilstd_core.kernels.batch_means import RAMP_HALF_LIVES
from ilstd_core.kernels.state import Array, State
from ilstd_core.kernels.tallies import (
    FOLDS,
    Folds,
)
from ilstd_core.settings import Settings

# What is left of the TD errors' weight after a recovery. More lets a divergence widen intervals for
# long after; less leaves them to rest on the few blocks that have followed it.
_AFTER_TROUBLE = 1 / 16
# Past this relative residual no discount is enough, and they are dropped. Lower withholds intervals
# after milder trouble, and higher leaves some many times too wide.
_BLOWN_UP = 4.0
_UNWEIGHTED = frozenset({"mean", "last_total", "last_ending", "open_rewards"})


def fade(state: State, factor: float) -> None:
    """Multiply the weight of every sample so far by `factor`."""
    folds = state.folds
    for records in (folds.totals, folds.by_signal, folds.moments):
        records[:] = _faded(records, factor)
    for array in (folds.errors, folds.tails, folds.starts, state.traces.lanes["episode_weight"]):
        array *= factor


def after_recovery(folds: Folds, residual: float) -> None:
    """Discount the TD errors so far: the latest came from a θ with this relative `residual`."""
    if residual > _BLOWN_UP:
        forget_errors(folds)
    ramps = folds.errors, folds.totals["ramp"]
    squares = folds.exposure, folds.progress["exposure"], folds.totals["ramp_2"]
    for power, arrays in ((1, ramps), (2, squares)):
        for array in arrays:
            array *= _AFTER_TROUBLE**power


def forget_errors(folds: Folds) -> None:
    """Drop the TD errors so far, which came from a θ that had diverged."""
    folds.errors[:] = folds.exposure[:] = 0.0
    folds.progress["steps"] = folds.progress["exposure"] = 0
    for name in ("steps_2", "ramp", "ramp_2"):
        folds.totals[name] = 0.0


def error_scale(state: State, settings: Settings) -> float:
    """The factor that gives `errors` the variance of an unramped sum over all the steps.

    That includes steps from before the sums began, as in a session stored by release 1.
    """
    counters, totals = state.counters[0], state.folds.totals
    tracked = int(state.folds.progress["steps"][0])
    earlier = float(max(int(counters["steps"]) - tracked, 0))
    if settings.half_life:
        decay = -2 * np.log(2) / settings.half_life
        earlier = np.exp(decay * tracked) * np.expm1(decay * earlier) / np.expm1(decay)
    ramped = totals["ramp_2"].sum()
    whole = totals["steps_2"].sum() + earlier * counters["sample_weight"] ** 2
    return float(np.sqrt(whole / ramped)) if ramped else 0.0


def add(total: State, source: State, settings: Settings, slots: Array, steps: int) -> None:
    """Merge in a source's sums, as if its ramp had stood at that of a session of `steps` steps."""
    ours, theirs, n = total.folds, source.folds, slots.size
    factor, progress = 1 / source.counters["sample_weight"][0], theirs.progress[0]
    ramp = min(steps, RAMP_HALF_LIVES * (settings.half_life or np.inf))
    stretch = (
        ramp / np.sqrt(progress["exposure"] / progress["steps"]) if progress["exposure"] else 0
    )
    # Each source goes on dealing where the last left off, so that short ones fill different folds.
    turn = (np.arange(FOLDS) - ours.progress["dealt"][0]) % FOLDS
    totals = _faded(theirs.totals, factor)
    totals["ramp"] *= stretch
    totals["ramp_2"] *= stretch**2
    for sums, added in ((ours.totals, totals), (ours.by_signal, _faded(theirs.by_signal, factor))):
        for name in sums.dtype.names or ():
            sums[name] += added[name][turn]
    ours.moments[:] = tails.merged(ours.moments, _faded(theirs.moments, factor))
    ours.errors[..., slots] += theirs.errors[:, turn, :n] * (factor * stretch)
    ours.tails[:, slots] += theirs.tails[turn, :n] * factor
    ours.starts[slots] += theirs.starts[:n] * factor
    ours.exposure[slots] += theirs.exposure[:n] * stretch**2
    for name in ("dealt", "steps", "ended"):
        ours.progress[name] += progress[name]
    ours.progress["exposure"] += progress["exposure"] * stretch**2


def _faded(records: Array, factor: float) -> Array:
    result = records.copy()
    for name in set(records.dtype.names or ()) - _UNWEIGHTED:
        result[name] *= factor**2 if name.endswith("_2") else factor
    return result
