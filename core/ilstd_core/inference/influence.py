"""Solving Aᵀy = q, which says how much each transition bears on the evaluated policy's value."""

import numpy as np

from ilstd_core.encoders.base import Layout
from ilstd_core.inference.intervals import ITERATIONS, TOLERANCE, ridge_and_damping
from ilstd_core.kernels.state import Array, State
from ilstd_core.settings import Settings
from ilstd_core.solving.candidates import Equations
from ilstd_core.solving.solve import solve
from ilstd_core.solving.system import System, zero_if_diverged

# The ridge of y on dense rows, in transitions. Less takes out more of θ's bias, and adds noise.
_RIDGE = 5.0


def influence_of(
    state: State,
    settings: Settings,
    q: Array,
    unplaced: float,
    layout: Layout | None,
    *,
    dense: bool,
) -> tuple[Array, Array, Array]:
    """Solve for y. `unplaced` is the size of what `q` lacks. This changes nothing.

    Returns:
        y by slot, times the weight of the data now, so that it holds as the data grows.
        By signal, how far the value moves without half of the non-linear features. That stands in
        for how far it would move with more of them.
        How often per return the policy does what the data has never done.
    """
    system, spread, q = System(state), np.zeros(settings.signals), q[None]
    if not system.live.any():
        return np.zeros(system.size), spread, np.zeros(1)
    adjoint = system.transposed()
    if dense:
        equations = Equations(state, layout)
        ridge = (_RIDGE * equations.penalty + equations.least_ridge)[None]

        def among(used: Array | None) -> Array:
            return zero_if_diverged(solve(adjoint, ridge, q, used=used))

        y = among(None)
        if layout:
            nonlinear = layout.nonlinear[state.seen.features[: system.size]]
            # Neighbouring units are of different kinds, so they are dealt out in pairs.
            first = nonlinear.cumsum() % 4 < 2
            others = np.vstack([among(~nonlinear | half) for half in (first, ~first)])
            moves = ((others - y) * system.b[:, None]).sum(axis=2)
            spread = np.sqrt((moves**2).mean(axis=1))
    else:
        diagonal = ridge_and_damping(state, settings, system, 0)
        y = solve(adjoint, diagonal, q, ITERATIONS, TOLERANCE)
    y = zero_if_diverged(y)
    # What flows into features that have no equation, against the size of a usual φ, half of which
    # depends on the action.
    stranded = np.abs(q - adjoint.product(y))[0, ~system.live].sum() + unplaced
    usual = (np.sqrt(system.unit) * system.moments["count"]).sum() / state.counters["steps"]
    weight = state.tallies.totals["steps"].sum()
    return y[0] * weight, spread, np.minimum(2 * stranded / usual, 1e100)
