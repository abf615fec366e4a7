"""The learning methods and their parts, as values that a session stores.

Section numbers refer to Geramifard's 2007 thesis, "Incremental Least-Squares Temporal
Difference Learning".
"""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from ilstd_core import checks
from ilstd_core.checks import settle
from ilstd_core.errors import InvalidInput
from ilstd_core.limits import MAX_INDEX, MAX_MAGNITUDE

SELECTIONS = ("scaled", "greedy", "random", "uniform")
STEPS = ("auto", "steepest")
SCALINGS = ("none", "episode", "step")

_RECOVER = "A and b are intact, so solve() brings the session back"
_positive = partial(checks.number, low=0, high=MAX_MAGNITUDE, above=True)


@dataclass(frozen=True)
class Schedule:
    """The step size α₀(N₀ + 1)/(N₀ + episode^exponent), with episodes counted from 1.

    `per="episode"` or `"step"` also divides it by that number; `"none"` does not.
    """

    alpha0: float
    n0: float
    exponent: float = 1.1
    per: str | None = None

    def __post_init__(self) -> None:
        settle(
            self,
            alpha0=_positive("alpha0", self.alpha0),
            n0=checks.number("n0", self.n0, 0, MAX_MAGNITUDE),
            exponent=checks.number("exponent", self.exponent, 0, 10),
        )
        if self.per is not None:
            checks.choice("per", self.per, SCALINGS)


@dataclass(frozen=True)
class EpsilonGreedy:
    """Pick a random non-zero μⱼ with probability `epsilon`, else the largest (§5.2)."""

    epsilon: float

    def __post_init__(self) -> None:
        settle(self, epsilon=checks.number("epsilon", self.epsilon, 0, 1))


@dataclass(frozen=True)
class Boltzmann:
    """Pick a non-zero μⱼ in proportion to exp(|μⱼ|/tau), each with at least `psi` (§5.3)."""

    tau: float
    psi: float

    def __post_init__(self) -> None:
        settle(self, tau=_positive("tau", self.tau), psi=checks.number("psi", self.psi, 0, 1))


class _Method:
    """What the rest of the system may ask of a method."""

    keeps_matrix: ClassVar[bool] = True
    """Whether it accumulates A and b, and so can be solved and merged."""
    keeps_inverse: ClassVar[bool] = False
    """Whether it maintains (A + ridge·I)⁻¹ instead of the residual μ."""

    @property
    def refines(self) -> bool:
        """Whether it solves for all weights as the data grows, and guards against divergence."""
        return isinstance(self, ILSTD) and bool(self.refine)

    @property
    def given_ridge(self) -> float | None:
        """The ridge that the user asked for, if any."""
        return getattr(self, "omega", getattr(self, "ridge", None))

    @property
    def chooses_ridge(self) -> bool:
        """Whether each refinement chooses the ridge from the data."""
        is_automatic = isinstance(self, ILSTD) and self.step == "auto" and self.ridge is None
        return is_automatic and self.refines

    @property
    def stacks(self) -> bool:
        """Whether, on dense features, it stacks the solutions at several ridges."""
        return isinstance(self, ILSTD) and self.selection == "scaled" and self.chooses_ridge


@dataclass(frozen=True)
class ILSTD(_Method):
    """Incremental LSTD(λ). With no arguments, this is the default method, with nothing to tune.

    Args:
        updates: Coordinates stepped after each transition, the papers' m. With 0 and
            `refine=False`, only `solve` changes the weights: that is batch LSTD (§6.2).
        selection: How a coordinate is picked.
        step: How far it is moved.
        refine: Whether to solve for all weights as the data grows, and to recover from
            divergence. On by default only with `step="auto"`.
        ridge: Lasting regularisation towards zero. By default it is 0, but for `step="auto"`
            with refinement, which chooses its own.
    """

    updates: int = 1
    selection: str | EpsilonGreedy | Boltzmann = "scaled"
    step: str | Schedule = "auto"
    refine: bool | None = None
    ridge: float | None = None

    def __post_init__(self) -> None:
        checks.choice("selection", self.selection, SELECTIONS, EpsilonGreedy, Boltzmann)
        checks.choice("step", self.step, STEPS, Schedule)
        if isinstance(self.step, Schedule) and self.step.per is None:
            raise InvalidInput(
                "ILSTD needs its Schedule's `per`: μ grows with the data, so use per='episode' or "
                "'step', or 'none' for the rule as the papers print it, which tends to diverge"
            )
        if self.refine not in (None, True, False):
            raise InvalidInput(f"refine must be True or False, not {self.refine!r}")
        settle(
            self,
            updates=checks.whole("updates", self.updates, 0, MAX_INDEX),
            refine=self.step == "auto" if self.refine is None else bool(self.refine),
        )
        if self.ridge is not None:
            settle(self, ridge=checks.number("ridge", self.ridge, 0, MAX_MAGNITUDE))

    def divergence_advice(self) -> str:
        """What to tell the user if it diverges."""
        smaller = "" if isinstance(self.step, str) else "a smaller alpha0, per='episode' or "
        return f"iLSTD diverged. {_RECOVER}; {smaller}the default ILSTD() avoids it"


@dataclass(frozen=True)
class TD(_Method):
    """TD(λ). It keeps no A or b, so it cannot be solved or merged."""

    step: Schedule

    keeps_matrix = False

    def __post_init__(self) -> None:
        checks.choice("TD's step", self.step, (), Schedule)

    def divergence_advice(self) -> str:
        """What to tell the user if it diverges."""
        return "TD diverged. It keeps no A to solve: start again with a smaller alpha0, or ILSTD()"


@dataclass(frozen=True)
class LSTD(_Method):
    """Recursive LSTD(λ): the solution of (A + omega·I)θ = b after every step (§2.5)."""

    omega: float = 1e-6

    keeps_inverse = True

    def __post_init__(self) -> None:
        settle(self, omega=checks.number("omega", self.omega, 1 / MAX_MAGNITUDE, MAX_MAGNITUDE))

    def divergence_advice(self) -> str:
        """What to tell the user if it diverges."""
        cause = "LSTD diverged, as A + omega·I became singular"
        return f"{cause}. {_RECOVER}; a larger omega avoids it"


Method = ILSTD | TD | LSTD
