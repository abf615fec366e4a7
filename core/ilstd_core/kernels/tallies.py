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
    "fold": "i8",  # Of the current block. For this and the rest, see `folds`.
    "block_began": "i8",
    "block_horizons": "f8",
    "episode_fold": "i8",
    "episode_weight": "f8",  # The sample weight when the episode began, or 0 if that is not known.
    "importance": "f8",  # The product of the episode's discounts and ratios so far.
    "follow_on": "f8",  # The sum of such products from every earlier state.
}
# A lane's sample of the predictions that await their return.
WAITING = _record(weight="f8")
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
    blocks="f8",
    blocks_2="f8",
    starts="f8",
    starts_2="f8",
    finished="f8",
    finished_2="f8",
    realised="f8",  # Of the share of each episode's return that has been seen.
    stream_realised="f8",
    stream_estimated="f8",  # Of the share for which V stood in, off-policy.
)
FOLD_SIGNAL = _record(
    rewards="f8",  # Times their importance.
    returns="f8",  # Of finished episodes.
    returns_2="f8",
    return_squares_2="f8",
    stream="f8",
)
# Sums over one period of the history, for one signal. Each term is multiplied by its ratio.
PERIOD = _record(steps="f8", horizons="f8", rewards="f8", td_errors="f8")


@by_reference
class Folds(NamedTuple):
    """The sums behind error bars: see `folds`."""

    progress: Array
    totals: Array  # By fold.
    by_signal: Array  # By fold and signal.
    history: Array  # By period and signal.
    errors: Array  # Σ ramp·z·δ, by signal, fold and slot. It has no signals without A.
    tails: Array  # By fold and slot: times θ, what V adds to the episodes' rewards.
    starts: Array  # Σφ over the episodes' first states.
    exposure: Array  # Σ ramp² over each slot's visits.
