"""Reading a learner's state for people."""

from dataclasses import replace

import numpy as np

from ilstd_core import estimates, stats
from ilstd_core.estimates import Estimate, Over
from ilstd_core.inference import diagnosis
from ilstd_core.inference.off_policy import OffPolicy
from ilstd_core.inference.off_policy_value import off_policy_estimate
from ilstd_core.inference.policy_value import default_over, policy_value
from ilstd_core.kernels.guard import relative_residuals
from ilstd_core.kernels.state import Array, State
from ilstd_core.settings import Settings
from ilstd_core.solving import storage
from ilstd_core.solving.system import System


def stats_of(
    state: State, settings: Settings, memory: int, off_policy: OffPolicy | None
) -> stats.Stats:
    """A learner's counters and quality figures."""
    counters, signals, ranges = state.counters[0], state.signals, state.tallies.ranges
    seen, steps = int(counters["seen"]), int(counters["steps"] + counters["forgotten"])
    count = np.maximum(signals["scored"].sum(axis=1), 1)
    error, mean, square = (
        signals[sums].sum(axis=1) / count for sums in ("error_square", "returns", "return_square")
    )

    def figure(values: Array, known: object) -> stats.BySignal:
        return stats.by_signal(values.tolist()) if known and not counters["diverged"] else None

    policy = policy_estimate(state, settings, estimates.DEFAULT_LEVEL, off_policy)
    bounded = np.isfinite(policy.standard_error).all()
    activity = stats.PAUSED if counters["steps"] < counters["paused_until"] else stats.LEARNING
    return stats.Stats(
        state=stats.DIVERGED if counters["diverged"] else activity,
        steps=steps,
        episodes=int(counters["episodes"]),
        seen_features=seen,
        entries=storage.stored_entries(state.matrix, seen),
        memory=memory,
        residual=_residual(state, settings),
        refinements=int(counters["refinements"]),
        recoveries=int(counters["recoveries"]),
        discontinuities=int(counters["discontinuities"]),
        clipped=int(counters["clipped"]),
        scored=int(counters["scored"]),
        td_error=figure(np.sqrt(signals["td_square"]), steps),
        surprise=figure(np.sqrt(ranges["surprise_square"]), ranges["steps"][0]),
        prediction_error=figure(np.sqrt(error), counters["scored"]),
        constant_error=figure(np.sqrt(np.maximum(square - mean**2, 0)), counters["scored"]),
        start_value=figure(signals["start_value"], counters["starts"] and not off_policy),
        policy_value=figure(policy.value, state.tallies.totals["horizons"].any()),
        policy_value_low=figure(policy.low, bounded),
        policy_value_high=figure(policy.high, bounded),
        warnings=policy.warnings,
    )


def policy_estimate(
    state: State,
    settings: Settings,
    level: float,
    off_policy: OffPolicy | None,
    over: Over | None = None,
) -> Estimate:
    """The policy's value, in arrays with one entry per signal."""
    over, forgets = over or default_over(state), bool(settings.half_life)
    if off_policy:
        found = off_policy_estimate(state, settings, off_policy, level, over)
    else:
        value, error, freedom, skew, has_heavy_tails, is_guessed, *_ = policy_value(state, over)
        codes = diagnosis.codes(state, settings) + (estimates.HEAVY_TAILS,) * has_heavy_tails
        if estimates.NO_EPISODE_ENDED in codes:
            error[:] = np.inf
        elif is_guessed or np.isinf(error).any():
            codes += (estimates.LITTLE_DATA,)
        warnings = estimates.caveats(*codes, forgets=forgets)
        found = Estimate.of(value, error, freedom, level, warnings, skew=skew)
    return replace(found, gamma=settings.gamma, over=over)


def _residual(state: State, settings: Settings) -> float:
    residuals, sizes = state.weights.mu, np.empty(settings.signals)
    if settings.method.keeps_inverse:  # Its steps do not maintain μ.
        system = System(state)
        residuals = system.residual(state.weights.theta[:, : system.size])
    relative_residuals(state, residuals, sizes)
    return float(sizes.max())
