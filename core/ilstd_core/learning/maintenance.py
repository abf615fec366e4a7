"""What happens between steps: refinement, forgetting, and giving up on a diverged method."""

import numpy as np

from ilstd_core.inference import tallying
from ilstd_core.kernels.guard import MIN_INTERVAL
from ilstd_core.kernels.state import NEVER, State
from ilstd_core.learning.allocation import update_inverse_mass
from ilstd_core.pausing import borrowing
from ilstd_core.settings import Settings
from ilstd_core.solving import guard, refinement, storage
from ilstd_core.solving.stacking import Stack
from ilstd_core.solving.system import System

# Forgetting drops what has faded under this, relative to the features' mean squares. Larger frees
# memory sooner, and perturbs the equations of rare features more.
_NEGLIGIBLE = 1e-10
# A feature's mean square starts afresh when at least this many visits in one half-life show it to
# be this many times too large. Lower values would restart it on ordinary swings; higher ones would
# let an outlier distort the damping for longer.
_RECENT_VISITS, _STALE_SCALE = 10, 1e3
_RESCALING_BYTES = 64  # For each entry of A, while it lasts.


def schedule(state: State, settings: Settings) -> None:
    """Plan the first maintenance of a new or merged learner."""
    counters = state.counters[0]
    steps = counters["solved_at"] = counters["steps"]
    counters["refine_at"] = steps + MIN_INTERVAL if settings.method.refines else NEVER
    counters["rescale_at"] = steps + int(settings.half_life) if settings.half_life else NEVER
    counters["due_at"] = min(counters["refine_at"], counters["rescale_at"])


def run_due_maintenance(
    state: State, settings: Settings, stack: Stack | None, *, unstable: bool
) -> State:
    """Do what is due after this step, or what the kernel's alarm calls for."""
    counters = state.counters[0]
    refines = settings.method.refines
    if unstable and not refines:
        guard.move(counters, guard.Event.OVERFLOW)
        state.weights.theta[:] = state.inverse[:] = 0.0
        state.weights.mu[:] = state.weights.b
    if settings.half_life and counters["steps"] >= counters["rescale_at"]:
        with borrowing(_RESCALING_BYTES * storage.stored_entries(state.matrix, counters["seen"])):
            state = _rescaled(state, settings)
        counters["rescale_at"] = counters["steps"] + int(settings.half_life)
        if not refines:
            System(state).adopt(state.weights.theta)
        elif counters["steps"] - counters["solved_at"] >= refinement.least_interval(state, stack):
            counters["refine_at"] = counters["steps"]
    if refines:
        recoveries = counters["recoveries"]
        with np.errstate(over="ignore", invalid="ignore"):  # Diverged weights are replaced here.
            residual = refinement.refine(state, settings, stack)
        if counters["recoveries"] > recoveries:
            tallying.after_recovery(state.tallies, residual)
    counters["due_at"] = min(counters["refine_at"], counters["rescale_at"])
    return state


def _drop_forgotten_outliers(system: System) -> None:
    """Restart the mean and mean square of features whose huge values C has forgotten."""
    moments, unit = system.moments, system.unit
    count, mass = moments["count"], moments["mass"]
    recent = count - moments["marked"]
    stale = (recent >= _RECENT_VISITS) & (mass > 0) & (_STALE_SCALE * mass < unit * recent)
    moments["dropped"][stale], moments["total"][stale] = count[stale] - 1, 0.0
    moments["square"][stale] = mass[stale] / recent[stale]
    moments["marked"] = count


def _rescaled(state: State, settings: Settings) -> State:
    """Bring the newest sample's weight back to 1, and drop what has faded away. θ stays."""
    counters, system = state.counters[0], System(state)
    _drop_forgotten_outliers(system)
    fade, counters["sample_weight"] = 1 / counters["sample_weight"], 1.0
    mass = system.moments["mass"]
    mass *= fade
    mass[mass < _NEGLIGIBLE * system.unit] = 0.0
    update_inverse_mass(state)
    system.b[:] *= np.where(mass > 0, fade, 0.0)
    state.weights.mu[:] *= fade
    tallying.fade(state, fade)
    if not settings.method.given_ridge:  # A ridge that the user gave does not fade.
        state.weights.ridge[:] *= fade
        state.weights.prior_rhs[:] *= fade

    offsets, rows, values = whole = storage.to_columns(state.matrix, system.size)
    values, size = values * fade, np.sqrt(system.unit)
    row_size = mass / np.maximum(size, 1e-300)  # So a faint equation stays whole until it goes.
    least = _NEGLIGIBLE * row_size[rows] * size[whole.column_numbers()]
    kept = (np.abs(values) > least) & (mass[rows] > 0)
    offsets = np.append(0, kept.cumsum())[offsets]
    return storage.with_columns(state, storage.CompressedColumns(offsets, rows[kept], values[kept]))
