"""Reading a learner's state for people."""

import numpy as np

from ilstd_core import stats
from ilstd_core.kernels.guard import relative_residual
from ilstd_core.kernels.state import Array, State
from ilstd_core.methods import ILSTD, LSTD, Schedule
from ilstd_core.settings import Settings
from ilstd_core.solving import storage
from ilstd_core.solving.system import System


def stats_of(state: State, settings: Settings, memory: int) -> stats.Stats:
    """A learner's counters and quality figures."""
    tally, signals = state.tally[0], state.signals
    seen, steps = int(tally["seen"]), int(tally["steps"])
    count = np.maximum(signals["scored"].sum(axis=1), 1)
    error, mean, square = (
        signals[sums].sum(axis=1) / count for sums in ("error_square", "returns", "return_square")
    )

    def figure(values: Array, known: object) -> stats.BySignal:
        return stats.by_signal(values.tolist()) if known and not tally["diverged"] else None

    activity = stats.PAUSED if steps < tally["paused_until"] else stats.LEARNING
    return stats.Stats(
        state=stats.DIVERGED if tally["diverged"] else activity,
        steps=steps,
        episodes=int(tally["episodes"]),
        seen_features=seen,
        entries=storage.stored_entries(state.matrix, seen),
        memory=memory,
        lanes=state.traces.lanes.size,
        residual=_residual(state, settings),
        refinements=int(tally["refinements"]),
        recoveries=int(tally["recoveries"]),
        discontinuities=int(tally["discontinuities"]),
        clipped=int(tally["clipped"]),
        scored=int(tally["scored"]),
        td_error=figure(np.sqrt(signals["td_square"]), steps),
        prediction_error=figure(np.sqrt(error), tally["scored"]),
        constant_error=figure(np.sqrt(np.maximum(square - mean**2, 0)), tally["scored"]),
        start_value=figure(signals["start_value"], tally["starts"]),
    )


def divergence_advice(settings: Settings) -> str:
    """What to do about a method that has diverged."""
    method = settings.method
    recover = "A and b are intact, so solve() brings the session back"
    if isinstance(method, LSTD):
        return f"LSTD diverged, as A + omega·I became singular. {recover}; a larger omega avoids it"
    if not isinstance(method, ILSTD):
        return "TD diverged. It keeps no A to solve: start again with a smaller alpha0, or ILSTD()"
    smaller = "a smaller alpha0, per='episode' or " if isinstance(method.step, Schedule) else ""
    return f"iLSTD diverged. {recover}; {smaller}the default ILSTD() avoids it"


def _residual(state: State, settings: Settings) -> float:
    weights, seen = state.weights, int(state.tally["seen"][0])
    residuals = weights.mu
    if isinstance(settings.method, LSTD):  # Its steps do not maintain μ.
        none = np.zeros(1)
        residuals = System(state).residual(weights.theta[:, :seen], none, none)
    pairs = zip(residuals, weights.b, strict=True)
    return max(relative_residual(mu, b, state.seen.rarity, seen) for mu, b in pairs)
