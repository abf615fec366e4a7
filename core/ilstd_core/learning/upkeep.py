"""What happens between steps: refinement, forgetting, and giving up on a diverged method."""

import numpy as np

from ilstd_core.kernels.state import State
from ilstd_core.learning.allocation import NEVER, derive_rarity
from ilstd_core.methods import ILSTD
from ilstd_core.settings import Settings
from ilstd_core.solving import refinement, storage
from ilstd_core.solving.system import System

# In the features' own units: forgetting drops what has faded under this.
_NEGLIGIBLE = 1e-10


def schedule(state: State, settings: Settings) -> None:
    """Plan the first upkeep of a new or merged learner."""
    tally = state.tally[0]
    refines = isinstance(settings.method, ILSTD) and settings.method.refine
    tally["refine_at"] = tally["steps"] + refinement.LEAST_INTERVAL if refines else NEVER
    tally["rescale_at"] = tally["steps"] + int(settings.half_life) if settings.half_life else NEVER
    tally["due_at"], tally["solved_at"] = (
        min(tally["refine_at"], tally["rescale_at"]),
        tally["steps"],
    )


def tend(state: State, settings: Settings, *, unstable: bool) -> State:
    """Do what is due after this step, or what the kernel's alarm calls for."""
    tally = state.tally[0]
    refines = tally["refine_at"] != NEVER
    if unstable and not refines:
        tally["diverged"] = 1
        state.weights.theta[:] = state.inverse[:] = 0.0
        state.weights.mu[:] = state.weights.b
    if settings.half_life and tally["steps"] >= tally["rescale_at"]:
        state = _rescaled(state, settings)
        tally["rescale_at"] = tally["steps"] + int(settings.half_life)
        if refines:
            tally["refine_at"] = tally["steps"]
        else:
            refinement.adopt(state, System(state), state.weights.theta[:, : tally["seen"]])
    if refines:
        with np.errstate(over="ignore", invalid="ignore"):  # Wild weights are replaced here.
            refinement.refine(state, settings)
    tally["due_at"] = min(tally["refine_at"], tally["rescale_at"])
    return state


def _rescaled(state: State, settings: Settings) -> State:
    """Bring the newest sample's weight back to 1, and drop what has faded away. θ stays."""
    tally, system = state.tally[0], System(state)
    fade, tally["weight"] = 1 / tally["weight"], 1.0
    mass = system.moments["mass"]
    mass *= fade
    mass[mass < _NEGLIGIBLE * system.unit] = 0.0
    derive_rarity(state)
    system.b[:] *= np.where(mass > 0, fade, 0.0)
    state.weights.mu[:] *= fade
    if not getattr(settings.method, "ridge", None):  # A ridge that the user gave does not fade.
        state.weights.ridge[:] *= fade
        state.weights.pull[:] *= fade

    offsets, rows, values = system.columns
    values, size = values * fade, np.sqrt(system.unit)
    row_size = mass / np.maximum(size, 1e-300)  # So a faint equation stays whole until it goes.
    least = _NEGLIGIBLE * row_size[rows] * size[system.columns.column_numbers()]
    kept = (np.abs(values) > least) & (mass[rows] > 0)
    columns = storage.Columns(np.append(0, kept.cumsum())[offsets], rows[kept], values[kept])
    return state._replace(matrix=storage.from_columns(columns, state.seen.features.size))
