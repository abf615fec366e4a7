"""The records in which the step keeps what inference needs: sums, scores and waiting returns."""

from typing import Annotated, Any, NamedTuple

from ilstd_core.kernels.records import SIZE, Array, Spec, Within, record
from ilstd_core.kernels.references import by_reference

# Each of the batch means costs a number per slot and signal. With 16, Student's t widens an
# interval by 9%.
BATCHES = 16
# The history has between half and all of this many periods. More would notice a drift sooner, and
# be fooled by slower cycles.
PERIODS = 32
# An episode has at most this many stages, each √2 times as long as the last: see `returns`.
STAGES = 32
# The rows of `Tallies.moments`.
STARTS, VISITS = 0, 1
# A forecast's residuals are counted in this many bins on each side, and its scale is learnt at this
# many levels of V. A lane holds this many sampled predictions. More of any take memory and time.
BINS, KNOTS, SAMPLES = 128, 9, 8
_BATCH, _PRODUCT = Within(0, BATCHES - 1, "i8"), Within(0, 2.0**64)


def sizes(names: str) -> dict[str, Any]:
    """Fields of a record that are never negative."""
    return dict.fromkeys(names.split(), SIZE)


def numbers(names: str) -> dict[str, Any]:
    """Fields of a record that may have either sign."""
    return dict.fromkeys(names.split(), "f8")


# These are part of each signal's record, and the next of each lane's.
SIGNAL_FIELDS: dict[str, Any] = {
    "start_value": "f8",
    # Sums over scored predictions: those of the window that is filling, and of the one before.
    **dict.fromkeys(["scored", "error_square", "return_square"], Within(0, dtype=("f8", 2))),
    "returns": ("f8", 2),
}
LANE_FIELDS: dict[str, Any] = {
    "batch": _BATCH,  # Of the current block: see `batch_means`.
    "block_began": "i8",
    "block_horizons": "f8",
    "episode_batch": _BATCH,
    "episode_weight": _PRODUCT,  # The sample weight when the episode began, or 0 if not known.
    "depth": "i8",  # The episode's steps so far.
    "stage": Within(0, STAGES - 1, "i8"),
    "importance": _PRODUCT,  # The product of the episode's discounts and ratios so far.
    "follow_on": _PRODUCT,  # The sum of such products from every earlier state.
}
# The size of a lane's TD errors, or of the session's, with outliers capped: two moving averages of
# |δ| times the root of the steps in a horizon, one of δ², and the last δ².
_TD_ERRORS = {"steps": "i8", **sizes("fast slow usual_square last_square")}
# That of one lane and signal, with its sampled predictions that await their return.
WAITING = record(
    **_TD_ERRORS,
    weights=Within(0, 1, ("f8", SAMPLES)),  # The discount that the next reward gets; 0 if unused.
    errors=("f8", SAMPLES),  # The return so far, less the prediction.
    places=Within(0, dtype=("f8", SAMPLES)),  # This and the next are as of the prediction.
    scales=Within(0, dtype=("f8", (SAMPLES, 2))),  # The session's, and the lane's.
)
RANGES = record(
    **_TD_ERRORS,
    **sizes("surprise_square value_variance"),
    fading=Within(0, 1),  # A moving average of 1 − g, but for the steps that terminate.
    endings="i8",  # The number of those.
    value_mean="f8",
    peak=SIZE,  # The largest |δ|.
    due_at=SIZE,  # The step at which to sample next.
    residuals="i8",  # How many sampled predictions have met their return.
)
# The distribution of those residuals' sizes over a scale.
RESIDUALS = record(
    **sizes("count size"),  # Their weight, and their weighted sum.
    knot_counts=Within(0, dtype=("f8", KNOTS)),  # The same at each level of V.
    knot_sizes=Within(0, dtype=("f8", KNOTS)),
    histogram=Within(0, dtype=("f8", (2, BINS))),  # Of their logarithms, below V and above.
    nudges=Within(-10, 10, ("f8", 2)),
)
# Of one signal's returns, each with its sample weight w: see `returns`.
RETURN_MOMENTS = record(
    **sizes("weight weight_2 second fourth"),  # `second` is Σw(G − mean)², and so on.
    **numbers("mean third"),
    endings="f8",  # Of each episode's last reward, discounted.
    # How often what was earned differed from the time before, and how often the last reward did.
    **sizes("total_changes ending_changes"),
    **numbers("last_total last_ending"),
    open_rewards="f8",  # Of the horizon that is under way.
)
# Sums over predictions that await their return G. e is G so far less the prediction, and w the
# discount that the next reward gets.
COHORT = record(**numbers("count newest w ww ee ew g gg gw"))
PROGRESS = record(
    steps="i8",  # Those that the TD errors' sums cover.
    exposure=SIZE,  # Their sum of squared ramps.
    begun="i8",  # Episodes.
    begun_when_faded="i8",
    ended="i8",  # Episodes terminated.
    periods=Within(0, PERIODS - 1, "i8"),  # Those of the history that are complete.
    period_horizons=SIZE,  # How long each is.
    open_horizons=SIZE,  # How much of a horizon is under way.
)
# Sums over one batch, each term times its sample weight, or its square if the name ends in "_2".
TOTALS = record(
    **sizes("steps steps_2 blocks blocks_2 starts starts_2 finished finished_2"),
    **sizes("ramp ramp_2 ratios ratio_squares"),  # `ramp_2` is of the squared ramp.
    horizons=SIZE,  # Of 1 − g.
    breaks=SIZE,  # Rows that did not follow their lane's last.
    **sizes("realised stream_realised"),  # Of the share of each return that has been seen.
    stream_estimated="f8",  # Of the share for which V stood in.
)
# The same for one signal: of rewards times their importance, of the returns of finished episodes,
# and of the returns from every state.
BY_SIGNAL = record(**numbers("rewards returns stream"))
# The weight of the episodes that went on past one stage, and of those that were cut in it. That
# of those `running` in it is times their importance, and stays if their writer leaves.
STAGE = record(**sizes("passed cut"), running="f8")
# Sums over one stage's steps, for one signal, of 1 − g and of δ, each times its ratio and the ramp.
STAGE_ERRORS = record(**sizes("horizons errors_2"), errors="f8")
# Sums over one period of the history, for one signal. Each term is multiplied by its ratio.
PERIOD = record(**numbers("steps horizons rewards td_errors"))


@by_reference
class Tallies(NamedTuple):
    """The sums behind error bars, forecasts and warnings."""

    progress: Annotated[Array, Spec("1", PROGRESS, "batch_progress")]
    totals: Annotated[Array, Spec(f"{BATCHES}", TOTALS, "batch_totals")]
    by_signal: Annotated[Array, Spec(f"{BATCHES} signals", BY_SIGNAL, "batch_signals")]
    moments: Annotated[Array, Spec("2 signals", RETURN_MOMENTS, "return_moments")]
    stages: Annotated[Array, Spec(f"{STAGES}", STAGE, "stages")]
    stage_errors: Annotated[Array, Spec(f"{STAGES} signals", STAGE_ERRORS, "stage_errors")]
    ranges: Annotated[Array, Spec("signals", RANGES, "ranges")]
    # Over the session's scale, and over each lane's own.
    residuals: Annotated[Array, Spec("signals 2", RESIDUALS, "residuals")]
    history: Annotated[Array, Spec(f"{PERIODS} signals", PERIOD, "history")]
    # Σ ramp·z·δ. It has no signals without A.
    errors: Annotated[Array, Spec(f"solved {BATCHES} slots", "f8", "batch_errors")]
    # Times θ, what V adds to the episodes' rewards.
    tails: Annotated[Array, Spec(f"{BATCHES} slots", "f8", "batch_tails")]
    starts: Annotated[Array, Spec("slots", "f8", "start_sums")]  # Σφ over the first states.
    exposure: Annotated[Array, Spec("slots", "f8", "exposure")]  # Σ ramp² over each slot's visits.
