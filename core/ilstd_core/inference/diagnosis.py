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
# A split has so many periods before it, as fewer could be one odd stretch, and this share of them.
# A larger share ends a warning sooner. With none, it could come back as the periods grow in number.
_SHORTEST, _EARLIER_SHARE = 3, 0.2
# TD errors rise while the values spread out from 0, so this share of the periods is not judged by
# them: less warns of sound sessions, and more forgets a change sooner. After that, growth by this
# factor means that the system changed.
_LEARNING_SHARE, _TD_ERROR_GROWTH = 0.5, 1.5
ROUNDING = 1e-7  # An error under this share of the value is rounding, however it changes.
# A change is over once this many half-lives have passed. The old data then has 1/16 of the weight.
_CAUGHT_UP = 4.0
# So many cuts with no termination, or so many breaks, look like a mistake. Fewer may be a slow
# start, or a few gaps in a stream. Breaks must also come in this share of the horizons or of the
# episodes. Lower shares would warn of gaps that hardly move the answer.
_MANY, _BROKEN_HORIZONS, _BROKEN_EPISODES = 10, 0.01, 0.05


def codes(state: State, settings: Settings) -> tuple[str, ...]:
    """The codes of the warnings that apply, but for those that depend on the question."""
    found = {
        estimates.NO_EPISODE_ENDED: is_undefined(state, settings),
        estimates.WORSE_THAN_CONSTANT: _is_worse_than_constant(state),
        estimates.DRIFTING: _is_drifting(state, settings),
        estimates.POOR_SUPPORT: _has_poor_support(state),
        estimates.BROKEN_EPISODES: _has_broken_episodes(state, settings),
    }
    return tuple(code for code, holds in found.items() if holds)


def warnings(state: State, settings: Settings) -> tuple[estimates.Caveat, ...]:
    """The same with their messages."""
    return estimates.caveats(*codes(state, settings), forgets=bool(settings.half_life))


def has_enough_data(state: State) -> bool:
    """Whether the data has enough independent parts to show its own noise."""
    totals, counters = state.tallies.totals, state.counters[0]
    if counters["episodes"] == 1 and state.tallies.progress["ended"][0]:
        return False  # However long a single episode is, it has shown only one way to end.
    return effective_count(totals["blocks"], totals["blocks_2"]) >= MIN_SAMPLES


def has_enough_blocks(state: State) -> bool:
    """Whether that holds of the TD errors too, of which a divergence drops the earlier ones."""
    filled = int(np.count_nonzero(state.tallies.totals["ramp"]))
    return has_enough_data(state) and filled >= MIN_SAMPLES


def is_undefined(state: State, settings: Settings) -> bool:
    """Whether nothing has ever been discounted or has terminated, so that returns have no end."""
    counters, progress = state.counters[0], state.tallies.progress[0]
    if counters["scored"] or _has_ends(state):
        return False
    return settings.gamma == 1 or bool(progress["steps"])


def has_only_time_limits(state: State) -> bool:
    """Whether many episodes have been cut, and no return has ever been seen to its end."""
    counters = state.counters[0]
    return not counters["scored"] and counters["episodes"] >= _MANY and not _has_ends(state)


def _has_ends(state: State) -> bool:
    return bool(state.tallies.progress["ended"][0] or state.tallies.totals["horizons"].any())


def _is_worse_than_constant(state: State) -> bool:
    signals, totals = state.signals, state.tallies.totals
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


def _has_broken_episodes(state: State, settings: Settings) -> bool:
    totals, counters = state.tallies.totals, state.counters[0]
    if counters["discontinuities"] < _MANY:
        return False
    breaks, finished = totals["breaks"].sum(), totals["finished"].sum()
    if settings.actions:  # Its breaks are counted outside the step, so they are taken to be even.
        breaks = counters["discontinuities"] * totals["steps"].sum() / counters["steps"]
    of_episodes = counters["episodes"] >= MIN_SAMPLES and breaks > _BROKEN_EPISODES * finished
    is_frequent = of_episodes or breaks > _BROKEN_HORIZONS * totals["horizons"].sum()
    return bool(is_frequent and breaks >= counters["sample_weight"])


def _is_drifting(state: State, settings: Settings) -> bool:
    """Whether the periods show a change point that the session has not yet caught up with."""
    periods = int(state.tallies.progress["periods"][0])
    if periods < _MIN_PERIODS:
        return False
    history = state.tallies.history[:periods]
    # More signals give more chances of a false alarm.
    threshold = _DRIFT_ERRORS + np.log(state.signals.size) / 2
    since = state.tallies.history["steps"][periods::-1, 0].cumsum()[:0:-1]  # Each period's start.
    is_recent = since < _CAUGHT_UP * (settings.half_life or np.inf)
    rates = history["rewards"] / np.maximum(history["horizons"], 1e-9)
    if _has_recent_change(rates, is_recent, threshold):
        return True
    later = slice(int(_LEARNING_SHARE * periods), None)
    sizes = history["td_errors"][later] / np.maximum(history["steps"][later], 1e-9)
    before, after, errors = _splits(sizes := np.maximum(sizes, ROUNDING * np.abs(rates[later])))
    still_high = np.minimum(after, sizes[-2:].mean(axis=0)) > _TD_ERROR_GROWTH * before
    return _is_recent(np.where(still_high, errors, 0.0), is_recent[later], threshold)


def _has_recent_change(series: Array, is_recent: Array, threshold: float) -> bool:
    """Binary segmentation: after a change that is old, what follows it is searched again."""
    if len(series) < _MIN_PERIODS // 2:
        return False
    errors = np.abs(_splits(series)[2])
    if errors.max() <= threshold:
        return False
    after = slice(_SHORTEST + int(errors.max(axis=1).argmax()), None)
    found = _is_recent(errors, is_recent, threshold)
    return found or _has_recent_change(series[after], is_recent[after], threshold)


def _is_recent(errors: Array, is_recent: Array, threshold: float) -> bool:
    """Whether some signal's best split is both clear and recent."""
    return bool(((errors.max(axis=0) > threshold) & is_recent[_SHORTEST + errors.argmax(0)]).any())


def _splits(series: Array) -> tuple[Array, Array, Array]:
    """For each split of the periods: the means before and after, and Student's t of the change."""
    count, mean = len(series), series.mean(axis=0)
    centred = series - mean
    earlier = np.arange(_SHORTEST, count - 1)[:, None]
    sums = centred.cumsum(axis=0)[_SHORTEST - 1 : -2]
    between = sums**2 * count / (earlier * (count - earlier))
    within = ((centred**2).sum(axis=0) - between) / (count - 2)
    errors = -np.sign(sums) * np.sqrt(between / np.maximum(within, (1e-6 * mean) ** 2 + 1e-30))
    errors *= earlier >= int(_EARLIER_SHARE * count)
    return mean + sums / earlier, mean - sums / (count - earlier), errors


def _has_poor_support(state: State) -> bool:
    totals = state.tallies.totals
    steps = totals["steps"].sum()
    if not steps:
        return False
    mean, square = totals["ratios"].sum() / steps, totals["ratio_squares"].sum() / steps
    count = effective_count(totals["steps"], totals["steps_2"])
    return support.is_poor(support.effective_share(mean, square), mean, square, count)
