"""The evaluated policy's value in a session with actions.

With q the mean features of the first states under that policy, the value is q·θ. The y with
Aᵀy = q gives each transition's influence on it, y·z. That yields the standard error, the effective
share, and a correction y·(b − Aθ), which takes out the bias of θ's ridge.
"""

from dataclasses import replace

import numpy as np

from ilstd_core import estimates
from ilstd_core.estimates import Estimate, Over
from ilstd_core.inference import diagnosis, support, tallying
from ilstd_core.inference.batch_means import variance
from ilstd_core.inference.off_policy import OffPolicy
from ilstd_core.inference.policy_value import default_over
from ilstd_core.kernels.acting import Acting
from ilstd_core.kernels.state import Array, State
from ilstd_core.kernels.tallies import BATCHES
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
    acting, codes = kept.acting, list(diagnosis.codes(state, settings))
    enough = diagnosis.has_enough_blocks(state) and over == default_over(state)
    error[:] = error if enough and estimates.NO_EPISODE_ENDED not in codes else np.inf
    if np.isinf(error).any() and estimates.NO_EPISODE_ENDED not in codes:
        codes.append(estimates.LITTLE_DATA)
    # The effective share of the influences leaves out steps that are too late for any policy.
    means, is_discrete = acting.summary[0], isinstance(settings.actions, int)
    share = support.effective_share(means["influence"], means["influence_square"])
    share /= share + (1 - share) * (
        support.effective_share(means["reach"], means["reach_square"]) or 1
    )
    ratios = (
        means["ratio"],
        means["ratio_square"],
        means["steps"] / 3,
    )  # Their worth in equal samples.
    is_poor = bool(means["steps"]) and support.is_poor(
        share * (1 if is_discrete else _NEARBY), *ratios
    )
    if (lacks := _lacks(acting, is_poor, is_discrete)) or is_poor:
        codes.append(estimates.POOR_SUPPORT)
    low, high = support.possible_returns(acting.rewards, acting.discount[0])
    value = np.clip(value, low, high)
    if over == "starts" and (sampled := _importance_sampling(acting)):
        apart = abs(sampled[0] - value[0])
        if apart > support.DISAGREEMENT * np.hypot(error[0], sampled[1]):
            codes.append(estimates.ESTIMATORS_DISAGREE)
            error[0] = apart / estimates.student_quantile(BATCHES - 1, level) + sampled[1]
    warnings = support.naming(estimates.caveats(*codes, forgets=bool(settings.half_life)), lacks)
    found = Estimate.of(value, error, np.full(value.size, BATCHES - 1.0), level, warnings)
    low, high = (
        np.where(np.isinf(error), end, np.clip(end, low, high)) for end in (found.low, found.high)
    )
    return replace(found, low=low, high=high, effective_share=share)


def _lacks(acting: Acting, is_poor: bool, is_discrete: bool) -> list[support.Lack]:
    """What the policy does that was never done or, if support is poor anyway, seldom."""
    tried = acting.tried
    if not is_discrete:
        names, shares = support.action_names(tried.size), np.array([tried["under"], tried["over"]])
        return support.beyond(names, tried["low"], tried["high"], shares)
    wanted, taken = tried["wanted"], tried["taken"]
    lacks = support.untried(wanted * (taken < wanted * (_SELDOM if is_poor else _NEVER)))
    elsewhere = support.Lack("its actions in some of the states where it takes them", 0.0)
    return lacks or [elsewhere] * bool(acting.untried[0] > _MAX_UNTRIED)


def _importance_sampling(acting: Acting) -> tuple[float, float] | None:
    """Its value of the first signal and its standard error, if ratios were given and suffice."""
    count, w, wg, ww, wwg, wwgg, w_left = acting.sampled[0].tolist()
    if w == count or w * w <= support.LEAST_EPISODES * ww or w_left > w / 2:
        return None
    value = wg / w
    noise = np.sqrt(max(wwgg - 2 * value * wwg + value * value * ww, 0.0)) / w
    # What follows a cut is not seen, and weights that do not average 1 have missed some episodes.
    return value, float(np.hypot(noise, value * w_left / (w - w_left)) * max(count / w, 1.0))


def _value_and_error(state: State, settings: Settings, kept: OffPolicy) -> tuple[Array, Array]:
    (means, weights, unplaced), acting, totals = (
        kept.mean_features(state),
        kept.acting,
        state.tallies.totals,
    )
    parts = np.einsum("ks,bs->kb", state.weights.theta[:, : means.shape[1]], means)
    value, y = parts.sum(axis=1), acting.influence / max(totals["steps"].sum(), 1e-300)
    if unplaced:  # Actions never tried at the starts have no weights yet, so they take the prior's.
        value += unplaced * state.signals["prior_value"] / System(state).usual_size
    if not y.any():
        return value, np.full(value.size, np.inf)
    value += (_unexplained(state, settings)[:, : y.size] * y).sum(axis=1)
    sums = (state.tallies.errors[..., : y.size] * y).sum(axis=2)
    noise = variance(sums * tallying.error_scale(state, settings), totals["ramp"])
    error = np.sqrt(noise + variance(parts, weights) + acting.spread**2)
    # Until some reward has been seen, it may just be rare.
    known = np.isfinite(error) & acting.rewards.any(axis=0) & (np.count_nonzero(weights) > 1)
    return value, np.where(known, np.maximum(error, _ROUNDING * np.abs(value)), np.inf)


def _unexplained(state: State, settings: Settings) -> Array:
    """b − Aθ."""
    weights = state.weights
    if settings.method.keeps_inverse:  # Its steps do not maintain μ.
        return (system := System(state)).residual(weights.theta[:, : system.size])
    return np.asarray(weights.mu - weights.prior_rhs + weights.ridge * weights.theta)
