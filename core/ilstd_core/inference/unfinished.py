"""How far to trust V where it stands in for the *tails*: the rest of the unfinished episodes."""

import numpy as np

from ilstd_core.inference.diagnosis import MIN_SAMPLES
from ilstd_core.kernels.state import Array, State
from ilstd_core.kernels.tallies import BATCHES

# The states where episodes are cut may be worth this many standard deviations more or less than the
# others. Fewer would widen the intervals of tasks whose value changes much along an episode.
_USUAL_SPREADS = 4.0
# The square of a sum of TD errors is put down to chance up to this many times its variance. Less
# widens sound intervals, and more needs more episodes to notice that V errs.
_CHANCE = 1.5
# This share of what V is taken on trust for, or corrected by, joins the standard error.
_DOUBT = 0.75
# V is doubted once it stands in for this share of the returns, and fully at twice that. Less would
# also doubt it where a time limit cuts only the longer episodes.
_MOST_UNSEEN = 0.3


def correction(
    state: State, given: Array, share: float, episodes: float, error: Array
) -> tuple[Array, Array, bool]:
    """What to add to the mean return, a standard error for the tails, and whether they are a guess.

    Args:
        given: By signal, what V gave the tails, as a mean over the episodes.
        share: The part of the returns that they make.
        episodes: The effective number of episodes.
        error: The mean's standard error so far.
    """
    tallies = state.tallies
    running = tallies.stages["running"].clip(0) / tallies.totals["starts"].sum()
    excess = _excess(state, given, share, episodes, error)
    change = np.where(excess, -excess, _shortfall(state, share, running))
    # Where episodes do end but many have not, V alone says when they will. It is doubted as far as
    # they are still under way, or it has been seen to err.
    unseen = np.clip(share / _MOST_UNSEEN - 1, 0, 1) * bool(tallies.progress["ended"][0])
    erred = (change / np.maximum(error, 1e-300)).clip(-1, 1) ** 2
    unseen *= np.minimum(running.sum() / max(share, _MOST_UNSEEN) + erred, 1)
    guessed = unseen * _DOUBT * np.abs(given + change)
    doubt = np.hypot(guessed, np.where(excess, excess, _DOUBT * change))
    return change, doubt, bool((guessed > error).any())


def _excess(state: State, given: Array, share: float, episodes: float, error: Array) -> Array:
    """What the tails were `given` over the mean value, if implausible, as in strange states."""
    tallies, ranges = state.tallies, state.tallies.ranges
    gap = given - share * ranges["value_mean"]
    # Where some episodes stand in for others, V has both signs, and cancels only on average.
    cut, passed = (tallies.stages[name][tallies.stages["passed"] > 0] for name in ("cut", "passed"))
    noise = np.sqrt((np.prod(1 + cut / passed) - 1) / episodes)
    usual = (share + noise) * _USUAL_SPREADS * np.sqrt(ranges["value_variance"]) + 2 * error
    return np.where((ranges["residuals"] > BATCHES) & (np.abs(gap) > usual), gap, 0.0)


def _shortfall(state: State, share: float, running: Array) -> Array:
    """What V lacks in the tails, if the TD errors show that it errs late in an episode.

    From a stage on, V is too low by Σδ/(1 + Σ(1 − g)) over the steps there and later. The tails lie
    where episodes are under way, and otherwise in the last two stages that several have reached.
    """
    tallies, totals = state.tallies, state.tallies.totals
    unit = totals["starts_2"].sum() / totals["starts"].sum()  # About one episode's weight.
    last = max(int((tallies.stages["passed"] > (MIN_SAMPLES - 0.5) * unit).sum()) - 1, 0)
    shares = np.append(running[:last], max(share - running[:last].sum(), 0.0))
    horizons, errors, squares = (
        tallies.stage_errors[name][::-1].cumsum(axis=0)[::-1][: last + 1]
        for name in ("horizons", "errors", "errors_2")
    )
    clear = np.sign(errors) * np.sqrt(np.maximum(errors**2 - _CHANCE * squares, 0))
    one_ending = unit * totals["ramp"].sum() / totals["steps"].sum() + 1e-300
    return np.asarray((shares[:, None] * clear / (horizons + one_ending)).sum(axis=0))
