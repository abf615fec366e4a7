"""The records in which the step keeps what inference needs: sums, scores and waiting returns."""

from typing import Annotated, Any, NamedTuple

from ilstd_core.kernels.records import SHARE, SIZE, Array, Spec, Within, record
from ilstd_core.kernels.references import by_reference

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
_FOLD, _PRODUCT = Within(0, FOLDS - 1, "i8"), Within(0, 2.0**64)

# These are part of each signal's record, and the next of each lane's.
SIGNAL_FIELDS: dict[str, Any] = {
    "start_value": "f8",
    # Sums over scored predictions: those of the window that is filling, and of the one before.
    "scored": ("f8", 2),
    "error_square": Within(0, dtype=("f8", 2)),
    "returns": ("f8", 2),
    "return_square": ("f8", 2),
}
LANE_FIELDS: dict[str, Any] = {
    "fold": _FOLD,  # Of the current block. For this and the rest, see `batch_means`.
    "block_began": "i8",
    "block_horizons": "f8",
    "episode_fold": _FOLD,
    "episode_weight": _PRODUCT,  # The sample weight when the episode began, or 0 if not known.
    "importance": _PRODUCT,  # The product of the episode's discounts and ratios so far.
    "follow_on": _PRODUCT,  # The sum of such products from every earlier state.
}
# A lane's ring of sampled predictions that await their return: see `forecasting`.
WAITING = record(
    oldest=Within(0, WAITING_SLOTS - 1, "i8"),
    count=Within(0, WAITING_SLOTS, "i8"),
    weights=Within(0, 1, ("f8", WAITING_SLOTS)),  # The discount that the next reward gets.
    errors=("f8", WAITING_SLOTS),  # The return so far, less the prediction.
    places=Within(0, dtype=("f8", WAITING_SLOTS)),  # This and the rest are as of the prediction.
    scales=Within(0, dtype=("f8", WAITING_SLOTS)),
    factors=Within(0, dtype=("f8", WAITING_SLOTS)),
)
# What one signal's forecasts are made from.
RANGES = record(
    steps="i8",
    residuals="i8",
    horizons=SIZE,
    due_at=SIZE,  # The step at which to sample next.
    fast=SIZE,  # This and the next are moving averages of |δ|.
    slow=SIZE,
    usual_square=SIZE,  # Of δ, with outliers capped.
    last_square=SIZE,
    surprise_square=SIZE,
    fast_rate=SHARE,
    slow_rate=SHARE,
    usual_rate=SHARE,
    value_mean="f8",
    value_variance=SIZE,
    count=SIZE,  # The residuals' weight, and then their weighted size over the scale.
    size=SIZE,
    nudges=Within(-10, 10, ("f8", 2)),
    knot_counts=Within(0, dtype=("f8", KNOTS)),
    knot_sizes=Within(0, dtype=("f8", KNOTS)),
    histogram=Within(0, dtype=("f8", (2, BINS))),  # Of the residuals' log sizes, below and above.
)
# Of one signal's returns, each with its sample weight w: see `returns`.
RETURN_MOMENTS = record(
    weight=SIZE,
    weight_2=SIZE,
    mean="f8",
    second=SIZE,  # Σw(G − mean)², and so on.
    third="f8",
    fourth=SIZE,
    endings="f8",  # Of each episode's last reward, discounted.
    total_changes=SIZE,  # How often what was earned differed from the time before,
    ending_changes=SIZE,  # and how often the last reward did.
    last_total="f8",
    last_ending="f8",
    open_rewards="f8",  # Of the horizon that is under way.
)
# Sums over predictions that await their return G. e is G so far less the prediction, and w the
# discount that the next reward gets.
COHORT = record(
    count="f8", newest="f8", w="f8", ww="f8", ee="f8", ew="f8", g="f8", gg="f8", gw="f8"
)
PROGRESS = record(
    steps="i8",  # Those that the TD errors' sums cover.
    exposure=SIZE,  # Their sum of squared ramps.
    dealt="i8",  # Episodes begun.
    ended="i8",  # Episodes terminated.
    periods=Within(0, PERIODS - 1, "i8"),  # Those of the history that are complete.
    period_horizons=SIZE,  # How long each is.
    open_horizons=SIZE,  # How much of a horizon is under way.
)
# Sums over one fold, each term times its sample weight, or its square if the name ends in "_2".
FOLD = record(
    steps=SIZE,
    steps_2=SIZE,
    ramp=SIZE,
    ramp_2=SIZE,  # Of the squared ramp.
    ratios=SIZE,
    ratio_squares=SIZE,
    horizons=SIZE,  # Of 1 − g.
    breaks=SIZE,  # Rows that did not follow their lane's last.
    blocks=SIZE,
    blocks_2=SIZE,
    starts=SIZE,
    starts_2=SIZE,
    finished=SIZE,
    finished_2=SIZE,
    realised=SIZE,  # Of the share of each episode's return that has been seen.
    stream_realised=SIZE,
    stream_estimated="f8",  # Of the share for which V stood in.
)
FOLD_SIGNAL = record(
    rewards="f8",  # Times their importance.
    returns="f8",  # Of finished episodes.
    stream="f8",
)
# Sums over one period of the history, for one signal. Each term is multiplied by its ratio.
PERIOD = record(steps="f8", horizons="f8", rewards="f8", td_errors="f8")


@by_reference
class Folds(NamedTuple):
    """The sums behind error bars: see `batch_means`."""

    progress: Annotated[Array, Spec("1", PROGRESS, "fold_progress")]
    totals: Annotated[Array, Spec(f"{FOLDS}", FOLD, "fold_totals")]
    by_signal: Annotated[Array, Spec(f"{FOLDS} signals", FOLD_SIGNAL, "fold_signals")]
    moments: Annotated[Array, Spec("2 signals", RETURN_MOMENTS, "return_moments")]
    ranges: Annotated[Array, Spec("signals", RANGES, "ranges")]
    history: Annotated[Array, Spec(f"{PERIODS} signals", PERIOD, "history")]
    # Σ ramp·z·δ. It has no signals without A.
    errors: Annotated[Array, Spec(f"solved {FOLDS} slots", "f8", "fold_errors")]
    # Times θ, what V adds to the episodes' rewards.
    tails: Annotated[Array, Spec(f"{FOLDS} slots", "f8", "fold_tails")]
    starts: Annotated[Array, Spec("slots", "f8", "start_sums")]  # Σφ over the first states.
    exposure: Annotated[Array, Spec("slots", "f8", "exposure")]  # Σ ramp² over each slot's visits.
