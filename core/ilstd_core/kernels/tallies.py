"""The records in which the step keeps what inference needs: sums, scores and waiting returns."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ilstd_core.kernels.references import by_reference

Array: TypeAlias = NDArray[Any]

# Each fold costs a number per slot and signal. With 16, Student's t widens an interval by 9%.
FOLDS = 16
# The history has between half and all of this many periods. More would notice a drift sooner, and
# be fooled by slower cycles.
PERIODS = 32
# The rows of `Folds.moments`.
STARTS, VISITS = 0, 1
# A forecast's residuals are counted in this many bins on each side, and its scale is learnt at this
# many levels of V. A lane holds this many sampled predictions. More of any take memory and time.
BINS, KNOTS, WAITING_SLOTS = 128, 9, 8


def _record(**fields: Any) -> np.dtype[Any]:
    return np.dtype(list(fields.items()))


# These are part of each signal's record, and the next of each lane's.
SIGNAL_FIELDS: dict[str, Any] = {
    "start_value": "f8",
    # Sums over scored predictions: those of the window that is filling, and of the one before.
    "scored": ("f8", 2),
    "error_square": ("f8", 2),
    "returns": ("f8", 2),
    "return_square": ("f8", 2),
}
LANE_FIELDS: dict[str, Any] = {
    "fold": "i8",  # Of the current block. For this and the rest, see `batch_means`.
    "block_began": "i8",
    "block_horizons": "f8",
    "episode_fold": "i8",
    "episode_weight": "f8",  # The sample weight when the episode began, or 0 if that is not known.
    "importance": "f8",  # The product of the episode's discounts and ratios so far.
    "follow_on": "f8",  # The sum of such products from every earlier state.
}
# A lane's ring of sampled predictions that await their return: see `forecasting`.
WAITING = _record(
    oldest="i8",
    count="i8",
    weights=("f8", WAITING_SLOTS),  # The discount that the next reward gets.
    errors=("f8", WAITING_SLOTS),  # The return so far, less the prediction.
    places=("f8", WAITING_SLOTS),  # This and the rest are as of the prediction.
    scales=("f8", WAITING_SLOTS),
    factors=("f8", WAITING_SLOTS),
)
# What one signal's forecasts are made from.
RANGES = _record(
    steps="i8",
    residuals="i8",
    horizons="f8",
    due_at="f8",  # The step at which to sample next.
    fast="f8",  # This and the next are moving averages of |δ|.
    slow="f8",
    usual_square="f8",  # Of δ, with outliers capped.
    last_square="f8",
    surprise_square="f8",
    fast_rate="f8",
    slow_rate="f8",
    usual_rate="f8",
    value_mean="f8",
    value_variance="f8",
    count="f8",  # The residuals' weight, and then their weighted size over the scale.
    size="f8",
    nudges=("f8", 2),
    knot_counts=("f8", KNOTS),
    knot_sizes=("f8", KNOTS),
    histogram=("f8", (2, BINS)),  # Of the logarithms of the residuals' sizes, below and above.
)
# Of one signal's returns, each with its sample weight w: see `returns`.
RETURN_MOMENTS = _record(
    weight="f8",
    weight_2="f8",
    mean="f8",
    second="f8",  # Σw(G − mean)², and so on.
    third="f8",
    fourth="f8",
    endings="f8",  # Of each episode's last reward, discounted.
    total_changes="f8",  # How often what was earned differed from the time before,
    ending_changes="f8",  # and how often the last reward did.
    last_total="f8",
    last_ending="f8",
    open_rewards="f8",  # Of the horizon that is under way.
)
# Sums over predictions that await their return G. e is G so far less the prediction, and w the
# discount that the next reward gets.
COHORT = _record(
    count="f8", newest="f8", w="f8", ww="f8", ee="f8", ew="f8", g="f8", gg="f8", gw="f8"
)
PROGRESS = _record(
    steps="i8",  # Those that the TD errors' sums cover.
    exposure="f8",  # Their sum of squared ramps.
    dealt="i8",  # Episodes begun.
    ended="i8",  # Episodes terminated.
    periods="i8",  # Those of the history that are complete.
    period_horizons="f8",  # How long each is.
    open_horizons="f8",  # How much of a horizon is under way.
)
# Sums over one fold, each term times its sample weight, or its square if the name ends in "_2".
FOLD = _record(
    steps="f8",
    steps_2="f8",
    ramp="f8",
    ramp_2="f8",  # Of the squared ramp.
    ratios="f8",
    ratio_squares="f8",
    horizons="f8",  # Of 1 − g.
    breaks="f8",  # Rows that did not follow their lane's last.
    blocks="f8",
    blocks_2="f8",
    starts="f8",
    starts_2="f8",
    finished="f8",
    finished_2="f8",
    realised="f8",  # Of the share of each episode's return that has been seen.
    stream_realised="f8",
    stream_estimated="f8",  # Of the share for which V stood in.
)
FOLD_SIGNAL = _record(
    rewards="f8",  # Times their importance.
    returns="f8",  # Of finished episodes.
    stream="f8",
)
# Sums over one period of the history, for one signal. Each term is multiplied by its ratio.
PERIOD = _record(steps="f8", horizons="f8", rewards="f8", td_errors="f8")


@by_reference
class Folds(NamedTuple):
    """The sums behind error bars: see `batch_means`."""

    progress: Array
    totals: Array  # By fold.
    by_signal: Array  # By fold and signal.
    moments: Array  # Over `STARTS` and `VISITS`, by signal.
    ranges: Array  # By signal.
    history: Array  # By period and signal.
    errors: Array  # Σ ramp·z·δ, by signal, fold and slot. It has no signals without A.
    tails: Array  # By fold and slot: times θ, what V adds to the episodes' rewards.
    starts: Array  # Σφ over the episodes' first states.
    exposure: Array  # Σ ramp² over each slot's visits.
