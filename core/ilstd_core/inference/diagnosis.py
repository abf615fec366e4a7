"""Which warnings hold for a whole session."""

import numpy as np

from ilstd_core import estimates
from ilstd_core.inference import support
from ilstd_core.inference.batch_means import effective_count
from ilstd_core.kernels.state import Array, State
from ilstd_core.settings import Settings

# An interval needs this many episodes or blocks. With fewer, Student's t leans too hard on their
# being normal; more would withhold an answer from those who can afford only a few long episodes.
MIN_SAMPLES = 5
# Predictions are worse than a constant when their squared error exceeds its by this share, plus
# this much over the number of horizons scored, as the constant is fitted to those few returns in
# hindsight. Lower margins warn of sound sessions, and higher ones miss mild overfitting.
_WORSE_BY, _HINDSIGHT = 0.15, 20.0
# A drift is a difference of this many standard errors between earlier and later periods, at the
# best of all splits of at least this many periods. Lower finds smaller drifts, and more false ones.
_DRIFT_ERRORS, _MIN_PERIODS = 5.5, 12
# TD errors rise while the values spread out from 0, so this share of the periods is not judged by
# them: less warns of sound sessions, and more forgets a change sooner. After that, growth by this
# factor means that the system changed.
_LEARNING_SHARE, _TD_ERROR_GROWTH = 0.5, 1.5
# So many episodes cut and none terminated look like a mistake. Fewer may just be a slow start.
_MANY_CUTS = 10


def codes(state: State, settings: Settings) -> tuple[str, ...]:
    """The codes of the warnings that apply, but for those that depend on the question."""
    found = {
        estimates.NO_EPISODE_ENDED: is_undefined(state, settings),
        estimates.WORSE_THAN_CONSTANT: _is_worse_than_constant(state),
        estimates.DRIFTING: _is_drifting(state),
        estimates.POOR_SUPPORT: _has_poor_support(state),
    }
    return tuple(code for code, holds in found.items() if holds)


def has_enough_blocks(state: State) -> bool:
    """Whether the data has enough independent parts to show its own noise."""
    totals, counters = state.folds.totals, state.counters[0]
    if counters["episodes"] == 1 and state.folds.progress["ended"][0]:
        return False  # However long a single episode is, it has shown only one way to end.
    enough = effective_count(totals["blocks"], totals["blocks_2"]) >= MIN_SAMPLES
    return bool(enough and np.count_nonzero(totals["ramp"]) > 2)


def is_undefined(state: State, settings: Settings) -> bool:
    """Whether nothing has ever been discounted or has terminated, so that returns have no end."""
    counters, progress = state.counters[0], state.folds.progress[0]
    if counters["scored"] or _has_ends(state):
        return False
    return settings.gamma == 1 or bool(progress["steps"])


def has_only_time_limits(state: State) -> bool:
    """Whether many episodes have been cut, and no return has ever been seen to its end."""
    counters = state.counters[0]
    return not counters["scored"] and counters["episodes"] >= _MANY_CUTS and not _has_ends(state)


def _has_ends(state: State) -> bool:
    return bool(state.folds.progress["ended"][0] or state.folds.totals["horizons"].any())


def _is_worse_than_constant(state: State) -> bool:
    signals, totals = state.signals, state.folds.totals
    scored = signals["scored"][0]
    # The first window is left out, as it holds the errors of a learner that knew nothing.
    windows = slice(2 if state.counters["scored"][0] > scored.sum() else int(scored[1] > 0))
    count = scored[windows].sum()
    if not (count and totals["horizons"].any()) or state.counters["diverged"][0]:
        return False
    error, mean, square = (
        signals[sums][:, windows].sum(axis=1) / count
        for sums in ("error_square", "returns", "return_square")
    )
    horizons = count * totals["horizons"].sum() / totals["steps"].sum()
    constant = np.maximum(square - mean**2, 1e-4 * square)  # An error of 1% is no cause for alarm.
    return bool(((error > constant * (1 + _WORSE_BY + _HINDSIGHT / horizons)) & (square > 0)).any())


def _is_drifting(state: State) -> bool:
    history = state.folds.history[: state.folds.progress["periods"][0]]
    if len(history) < _MIN_PERIODS:
        return False
    # More signals give more chances of a false alarm.
    threshold = _DRIFT_ERRORS + np.log(state.signals.size) / 2
    _, _, errors = _splits(history["rewards"] / np.maximum(history["horizons"], 1e-9))
    if (np.abs(errors) > threshold).any():
        return True
    later = history[int(_LEARNING_SHARE * len(history)) :]
    before, after, errors = _splits(later["td_errors"] / np.maximum(later["steps"], 1e-9))
    return bool(((errors > threshold) & (after > _TD_ERROR_GROWTH * before)).any())


def _splits(series: Array) -> tuple[Array, Array, Array]:
    """For each split of the periods: the means before and after, and Student's t of the change."""
    count, mean = len(series), series.mean(axis=0)
    centred = series - mean
    earlier = np.arange(3, count - 1)[:, None]  # A shorter side could be a single odd stretch.
    sums = centred.cumsum(axis=0)[2:-2]
    between = sums**2 * count / (earlier * (count - earlier))
    within = ((centred**2).sum(axis=0) - between) / (count - 2)
    errors = -np.sign(sums) * np.sqrt(between / np.maximum(within, (1e-6 * mean) ** 2 + 1e-30))
    return mean + sums / earlier, mean - sums / (count - earlier), errors


def _has_poor_support(state: State) -> bool:
    totals = state.folds.totals
    steps = totals["steps"].sum()
    if not steps:
        return False
    mean, square = totals["ratios"].sum() / steps, totals["ratio_squares"].sum() / steps
    count = effective_count(totals["steps"], totals["steps_2"])
    return support.is_poor(support.effective_share(mean, square), mean, square, count)
