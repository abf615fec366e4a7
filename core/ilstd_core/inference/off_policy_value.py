"""The evaluated policy's value in a session with actions. `off_policy` keeps what it is made of."""

from dataclasses import replace

import numpy as np

from ilstd_core import estimates
from ilstd_core.estimates import Estimate, Over
from ilstd_core.inference import diagnosis, support, tallying
from ilstd_core.inference.batch_means import variance
from ilstd_core.inference.off_policy import OffPolicy
from ilstd_core.kernels.state import Array, State
from ilstd_core.kernels.tallies import FOLDS
from ilstd_core.settings import Settings
from ilstd_core.solving.system import System

# Support is also poor if the policy does what was never done this often per return. Less would warn
# of logs that are merely thin.
_MAX_UNTRIED = 0.25
# An action counts as seldom taken, and as never, at these shares of how often the policy takes it.
_SELDOM, _NEVER = 0.1, 1e-3
# Only nearby continuous actions bear on a value, so a share this many times smaller will do.
_NEARBY = 10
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
    is_poor = bool(state.counters["steps"][0]) and _has_poor_support(kept, settings)
    if (lacks := _lacks(kept, settings, is_poor)) or is_poor:
        codes.append(estimates.POOR_SUPPORT)
    low, high = _possible(kept)
    value = np.clip(value, low, high)
    if over == "starts" and (sampled := _importance_sampling(kept)):
        apart = abs(sampled[0] - value[0])
        if apart > support.DISAGREEMENT * np.hypot(error[0], sampled[1]):
            codes.append(estimates.ESTIMATORS_DISAGREE)
            error[0] = apart / estimates.student_quantile(FOLDS - 1, level) + sampled[1]
    warnings = support.naming(estimates.caveats(*codes, forgets=bool(settings.half_life)), lacks)
    found = Estimate.of(value, error, np.full(value.size, FOLDS - 1.0), level, warnings)
    low, high = (
        np.where(np.isinf(error), end, np.clip(end, low, high)) for end in (found.low, found.high)
    )
    return replace(found, low=low, high=high, effective_share=share)


def effective_share(kept: OffPolicy) -> float:
    """That of the transitions' influences, not counting steps that are too late for any policy."""
    means = kept.summary
    share = support.effective_share(means["influence"], means["influence_square"])
    reached = support.effective_share(means["reach"], means["reach_square"]) or 1.0
    return share / (share + reached * (1 - share))


def _has_poor_support(kept: OffPolicy, settings: Settings) -> bool:
    means = kept.summary
    share = effective_share(kept) * (1 if isinstance(settings.actions, int) else _NEARBY)
    count = means["steps"] / 3  # What the running means are worth in equal samples.
    return support.is_poor(share, means["ratio"], means["ratio_square"], count)


def _lacks(kept: OffPolicy, settings: Settings, is_poor: bool) -> list[support.Lack]:
    """What the policy does that was never done or, if support is poor anyway, seldom."""
    tried = kept.tried
    if not isinstance(settings.actions, int):
        names, shares = support.action_names(tried.size), np.array([tried["under"], tried["over"]])
        return support.beyond(names, tried["low"], tried["high"], shares)
    wanted, taken = tried["wanted"], tried["taken"]
    lacks = support.untried(wanted * (taken < wanted * (_SELDOM if is_poor else _NEVER)))
    elsewhere = support.Lack("its actions in some of the states where it takes them", 0.0)
    return lacks or [elsewhere] * bool(kept.influence.untried[0] > _MAX_UNTRIED)


def _importance_sampling(kept: OffPolicy) -> tuple[float, float] | None:
    """Its value of the first signal and its standard error, if ratios were given and suffice."""
    count, w, wg, ww, wwg, wwgg, w_left = kept.sampled.tolist()
    if w == count or w * w <= support.LEAST_EPISODES * ww or w_left > w / 2:
        return None
    value = wg / w
    noise = np.sqrt(max(wwgg - 2 * value * wwg + value * value * ww, 0.0)) / w
    # What follows a cut is not seen, and weights that do not average 1 have missed some episodes.
    return value, float(np.hypot(noise, value * w_left / (w - w_left)) * max(count / w, 1.0))


def _possible(kept: OffPolicy) -> Array:
    """By signal, the least and the greatest return that the rewards so far could make."""
    left = 1 - kept.discount[0]
    if left:
        return np.asarray(kept.rewards / left)
    return np.where(kept.rewards == 0, 0.0, np.copysign(np.inf, kept.rewards))


def _value_and_error(state: State, settings: Settings, kept: OffPolicy) -> tuple[Array, Array]:
    seen, starts, totals = int(state.counters["seen"][0]), kept.starts(state), state.folds.totals
    theta = state.weights.theta[:, :seen]
    means, unplaced = starts.by_slot(state.seen.table, seen)
    parts = (theta[:, None] * means).sum(axis=2)
    value, y = parts.sum(axis=1), kept.influence.weights / max(totals["steps"].sum(), 1e-300)
    if unplaced:  # Actions never tried at the starts have no weights yet, so they take the prior's.
        value += unplaced * state.signals["prior_value"] / System(state).usual_size
    if not y.any():
        return value, np.full(value.size, np.inf)
    value += (_unexplained(state, settings)[:, : y.size] * y).sum(axis=1)
    sums = (state.folds.errors[..., : y.size] * y).sum(axis=2)
    noise = variance(sums * tallying.error_scale(state, settings), totals["ramp"])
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
