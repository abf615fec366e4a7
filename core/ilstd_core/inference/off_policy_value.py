"""The evaluated policy's value in a session with actions. `off_policy` keeps what it is made of."""

from dataclasses import replace

import numpy as np

from ilstd_core import estimates
from ilstd_core.estimates import Estimate, Over
from ilstd_core.inference import diagnosis, folding, support
from ilstd_core.inference.batch_means import variance
from ilstd_core.inference.off_policy import OffPolicy
from ilstd_core.kernels.state import Array, State
from ilstd_core.kernels.tallies import FOLDS
from ilstd_core.settings import Settings
from ilstd_core.solving.system import System

# Support is also poor if the policy does what was never done this often per return. Less would warn
# of logs that are merely thin.
_MAX_UNTRIED = 0.25
# Rounding limits the precision to about this share of the value.
_ROUNDING = 1e-9


def off_policy_estimate(
    state: State, settings: Settings, kept: OffPolicy, level: float, over: Over
) -> Estimate:
    """The value, in arrays with one entry per signal."""
    value, error = _value_and_error(state, settings, kept)
    share, codes = effective_share(kept), list(diagnosis.codes(state, settings))
    enough = diagnosis.has_enough_blocks(state) and kept.starts(state).count > 1
    enough &= (over == "starts") == bool(state.counters["episodes"][0])
    if estimates.NO_EPISODE_ENDED in codes:
        error[:] = np.inf
    elif not enough or np.isinf(error).any():
        codes.append(estimates.LITTLE_DATA)
        error = error if enough else np.full(error.size, np.inf)
    if state.counters["steps"][0] and _has_poor_support(kept):
        codes.append(estimates.POOR_SUPPORT)
    low, high = _possible(kept)
    value, warnings = np.clip(value, low, high), estimates.caveats(*codes)
    found = Estimate.of(value, error, np.full(value.size, FOLDS - 1.0), level, warnings)
    low, high = (
        np.where(np.isinf(error), end, np.clip(end, low, high)) for end in (found.low, found.high)
    )
    return replace(found, low=low, high=high, effective_share=share)


def effective_share(kept: OffPolicy) -> float:
    """That of the transitions' influences."""
    return support.effective_share(kept.summary["influence"], kept.summary["influence_square"])


def _has_poor_support(kept: OffPolicy) -> bool:
    means = kept.summary
    # Late steps of long episodes bear on no policy's value, so the share is of what γ leaves.
    reached = support.effective_share(means["reach"], means["reach_square"])
    share = effective_share(kept) / reached if reached else 1.0
    count = means["steps"] / 3  # What the running means are worth in equal samples.
    is_poor = support.is_poor(share, means["ratio"], means["ratio_square"], count)
    return bool(is_poor or kept.influence.untried[0] > _MAX_UNTRIED)


def _possible(kept: OffPolicy) -> Array:
    """By signal, the least and the greatest return that the rewards so far could make."""
    left = 1 - kept.discount[0]
    if left:
        return np.asarray(kept.rewards / left)
    return np.where(kept.rewards == 0, 0.0, np.copysign(np.inf, kept.rewards))


def _value_and_error(state: State, settings: Settings, kept: OffPolicy) -> tuple[Array, Array]:
    seen, starts, totals = int(state.counters["seen"][0]), kept.starts(state), state.folds.totals
    theta = state.weights.theta[:, :seen]
    parts = (theta[:, None] * starts.by_slot(state.seen.table, seen)[0]).sum(axis=2)
    value, y = parts.sum(axis=1), kept.influence.weights / max(totals["steps"].sum(), 1e-300)
    if not y.any():
        return value, np.full(value.size, np.inf)
    value += (_unexplained(state, settings)[:, : y.size] * y).sum(axis=1)
    sums = (state.folds.errors[..., : y.size] * y).sum(axis=2)
    noise = variance(sums * folding.error_scale(state, settings), totals["ramp"])
    error = np.sqrt(noise + variance(parts, starts.shares) + kept.influence.spread**2)
    known = np.isfinite(error) & kept.rewards.any(axis=0)  # Or a reward may just be rare.
    return value, np.where(known, np.maximum(error, _ROUNDING * np.abs(value)), np.inf)


def _unexplained(state: State, settings: Settings) -> Array:
    """b − Aθ."""
    weights, none = state.weights, np.zeros(1)
    if settings.method.keeps_inverse:  # Its steps do not maintain μ.
        system = System(state)
        return system.residual(weights.theta[:, : system.size], none, none)
    return np.asarray(weights.mu - weights.prior_rhs + weights.ridge * weights.theta)
