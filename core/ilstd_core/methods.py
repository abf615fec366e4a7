"""The learning methods and their parts, as values that a session stores.

Section numbers refer to Geramifard's 2007 thesis, "Incremental Least-Squares Temporal
Difference Learning".
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from ilstd_core import checks
from ilstd_core.checks import settle
from ilstd_core.errors import InvalidInput
from ilstd_core.limits import MAX_INDEX, MAX_MAGNITUDE, Limits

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

    def parameters(self) -> dict[str, Any]:
        """This rule's fields of the kernels' `Params`."""
        sizes = {"alpha0": self.alpha0, "n0": self.n0, "exponent": self.exponent}
        return {"step_rule": f"per_{self.per or 'none'}", **sizes}


@dataclass(frozen=True)
class EpsilonGreedy:
    """Pick a random non-zero μⱼ with probability `epsilon`, else the largest (§5.2)."""

    epsilon: float

    def __post_init__(self) -> None:
        settle(self, epsilon=checks.number("epsilon", self.epsilon, 0, 1))

    def parameters(self) -> dict[str, Any]:
        """This rule's fields of the kernels' `Params`."""
        return {"selection": "epsilon_greedy", "epsilon": self.epsilon}


@dataclass(frozen=True)
class Boltzmann:
    """Pick a non-zero μⱼ in proportion to exp(|μⱼ|/tau), each with at least `psi` (§5.3)."""

    tau: float
    psi: float

    def __post_init__(self) -> None:
        settle(self, tau=_positive("tau", self.tau), psi=checks.number("psi", self.psi, 0, 1))

    def parameters(self) -> dict[str, Any]:
        """This rule's fields of the kernels' `Params`."""
        return {"selection": "boltzmann", "tau": self.tau, "psi": self.psi}


class _Method(ABC):
    """What the rest of the system may ask of a method, so that nothing switches on its class."""

    keeps_matrix: ClassVar[bool] = True
    """Whether it accumulates A and b, and so can be solved and merged."""
    keeps_inverse: ClassVar[bool] = False
    """Whether it maintains (A + ridge·I)⁻¹ instead of the residual μ."""
    can_forget: ClassVar[bool] = False
    """Whether it works with `half_life`."""

    @property
    def refines(self) -> bool:
        """Whether it solves for all weights as the data grows, and guards against divergence."""
        return False

    @property
    def given_ridge(self) -> float | None:
        """The ridge that the user asked for, if any."""
        return None

    @property
    def chooses_ridge(self) -> bool:
        """Whether each refinement chooses the ridge from the data."""
        return False

    @property
    def stacks(self) -> bool:
        """Whether, on dense features, it stacks the solutions at several ridges."""
        return False

    @property
    def has_dead_band(self) -> bool:
        """Whether it skips the steps that are lost in the noise."""
        return False

    @abstractmethod
    def parameters(self) -> dict[str, Any]:
        """Its fields of the kernels' `Params`, with enumerations by name."""

    @abstractmethod
    def divergence_advice(self) -> str:
        """What to tell the user if it diverges."""

    def check_features(self, features: int) -> None:  # noqa: B027 - by default any number will do.
        """Refuse a number of features that it cannot work with."""

    def check_within(self, limits: Limits) -> None:  # noqa: B027
        """Refuse arguments that are past `limits`."""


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

    can_forget = True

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

    @property
    def refines(self) -> bool:
        """As `refine` says."""
        return bool(self.refine)

    @property
    def given_ridge(self) -> float | None:
        """As `ridge` says."""
        return self.ridge

    @property
    def chooses_ridge(self) -> bool:
        """Only with the automatic step, and no ridge given."""
        return self.refines and self.step == "auto" and self.ridge is None

    @property
    def stacks(self) -> bool:
        """Only if it chooses its ridge, and picks coordinates as by default."""
        return self.chooses_ridge and self.selection == "scaled"

    @property
    def has_dead_band(self) -> bool:
        """Only the default method does, so that any other follows the papers step for step."""
        return self == _DEFAULT

    def parameters(self) -> dict[str, Any]:
        """Its fields of the kernels' `Params`."""
        step, rule = self.step, self.selection
        return {
            "kind": "ilstd",
            "updates": self.updates,
            "relative_cutoff": step == "auto",
            **({"step_rule": step} if isinstance(step, str) else step.parameters()),
            **({"selection": rule} if isinstance(rule, str) else rule.parameters()),
        }

    def divergence_advice(self) -> str:
        """What to tell the user if it diverges."""
        smaller = "" if isinstance(self.step, str) else "a smaller alpha0, per='episode' or "
        return f"iLSTD diverged. {_RECOVER}; {smaller}the default ILSTD() avoids it"

    def check_features(self, features: int) -> None:
        """Refuse least probabilities of selection that sum to over 1."""
        if self.parameters().get("psi", 0) * features > 1:
            raise InvalidInput(f"psi must be at most 1/features, {1 / features:g}")

    def check_within(self, limits: Limits) -> None:
        """Refuse too many updates."""
        limits.check("updates", self.updates, "updates a step")


@dataclass(frozen=True)
class TD(_Method):
    """TD(λ). It keeps no A or b, so it cannot be solved or merged."""

    step: Schedule

    keeps_matrix = False

    def __post_init__(self) -> None:
        checks.choice("TD's step", self.step, (), Schedule)

    def parameters(self) -> dict[str, Any]:
        """Its fields of the kernels' `Params`."""
        return {"kind": "td", **self.step.parameters()}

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

    @property
    def given_ridge(self) -> float:
        """As `omega` says."""
        return self.omega

    def parameters(self) -> dict[str, Any]:
        """Its fields of the kernels' `Params`."""
        return {"kind": "lstd"}

    def divergence_advice(self) -> str:
        """What to tell the user if it diverges."""
        cause = "LSTD diverged, as A + omega·I became singular"
        return f"{cause}. {_RECOVER}; a larger omega avoids it"


Method = ILSTD | TD | LSTD
_DEFAULT = ILSTD()
