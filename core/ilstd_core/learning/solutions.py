"""The exact solve that a user or a merge asks for, and going on from its result."""

import numpy as np

from ilstd_core import blas, checks
from ilstd_core.errors import InvalidInput
from ilstd_core.inference import tallying
from ilstd_core.kernels.state import Array, State
from ilstd_core.limits import MAX_MAGNITUDE
from ilstd_core.pausing import borrowing
from ilstd_core.settings import Settings
from ilstd_core.solving import guard
from ilstd_core.solving.solve import solve
from ilstd_core.solving.system import System, zero_if_diverged

# The ridge of `solve` when none is given, relative to each feature's mean square. A is often
# singular, so less would amplify rounding errors, and more would bias the solution.
_MINIMAL_RIDGE = 1e-6
# A solve with a given ridge is refused if it leaves this share of b: less would refuse usable
# answers on wide systems, and more would pass off a stalled one as the solution.
_UNSOLVED = 0.02


def exact(state: State, settings: Settings, ridge: float | None) -> Array:
    """The θ, by signal and slot, with (A + ridge·I)θ = b. This changes nothing."""
    system, own = System(state), settings.method.given_ridge
    given = own if ridge is None else checks.number("ridge", ridge, 0, MAX_MAGNITUDE)
    weight = np.full(system.size, state.counters["sample_weight"][0])
    diagonal = _MINIMAL_RIDGE * system.unit if given is None else given * weight
    start = state.weights.theta[:, : system.size]
    theta = zero_if_diverged(solve(system, diagonal[None], system.b, start=start))
    left = system.relative(system.residual(theta, diagonal)).max()
    if ridge is not None and left > _UNSOLVED:
        raise InvalidInput(
            f"solving for {system.size:,} features at ridge {ridge:g} stalled with {left:.0%} "
            "of b unexplained, so nothing was changed: give a larger ridge"
        )
    return theta


def adopt(state: State, settings: Settings, theta: Array) -> None:
    """Go on from these weights, which also ends a divergence."""
    system, counters = System(state), state.counters[0]
    if settings.half_life:  # A forgotten feature has no equation, and keeps its weight.
        theta = np.where(system.live, theta, state.weights.theta[:, : system.size])
    system.adopt(theta)
    if counters["diverged"]:
        tallying.forget_errors(state.tallies)
        if settings.method.keeps_inverse:
            invert(state, settings, system)
    guard.move(counters, guard.Event.SOLUTION_ADOPTED)


def invert(state: State, settings: Settings, system: System) -> None:
    """Compute the method's (A + ridge·I)⁻¹ afresh."""
    ridge, n = settings.method.given_ridge or 0.0, system.size
    np.fill_diagonal(state.inverse, 1 / ridge)
    with blas.one_thread(), borrowing(8 * 8 * n * n):  # An SVD takes about eight copies.
        state.inverse[:n, :n] = np.linalg.pinv(system.dense() + ridge * np.eye(n), 1e-16).T
