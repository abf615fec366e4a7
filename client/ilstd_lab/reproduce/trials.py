"""The methods that are compared, at the settings of the thesis's Appendix A."""

from dataclasses import dataclass

from ilstd import ILSTD, LSTD, TD, Boltzmann, EpsilonGreedy, Schedule
from ilstd_lab.reproduce.domains import SMALL, THESIS, Domain

_PSI = 1e-9
# (α₀, N₀) for the domains of THESIS, from Tables A.2 and A.3.
_TD = (0.1, 1e3), (1, 1e3), (1, 1e6), (0.1, 1e3), (0.01, 1e6)
_RANDOM = (0.1, 100), (1, 100), (1, 100), (1, 1e3), (1, 1e3)
_GREEDY = (0.01, 100), (1, 100), (1, 1e3), (0.1, 100), (0.1, 100)
_EPSILON = (1, 100), (0.1, 100), (0.1, 1e3), (1, 100), (0.1, 1e3)
_BOLTZMANN = (0.1, 100), (0.1, 1e3), (0.1, 1e6), (1, 1e6), (1, 1e6)


@dataclass(frozen=True)
class Trial:
    """One method on one problem. Equal trials are run once, whichever figures show them."""

    domain: Domain
    name: str
    lam: float = 0.0
    method: ILSTD | LSTD | None = None
    """A method with no step sizes to tune. The others are made from the next three fields."""
    selection: str | EpsilonGreedy | Boltzmann | None = None
    """How the papers' iLSTD picks a coordinate, or None for TD."""
    setting: tuple[float, float] | None = None
    """α₀ and N₀, as Appendix A would print them."""
    exponent: float = 1.1
    solve_every: int | None = None
    """Steps between the solves of batch LSTD."""

    def make_method(self) -> ILSTD | TD | LSTD | None:
        """What an evaluator is given."""
        if self.setting is None:
            return self.method
        alpha0, n0 = self.setting
        if self.selection is None:
            return TD(Schedule(alpha0, n0, self.exponent))
        # μ is a sum that grows with the data. Dividing α by the episode number is our inference.
        step = Schedule(alpha0 / self.domain.alpha_divisor, n0, self.exponent, per="episode")
        return ILSTD(selection=self.selection, step=step)

    @property
    def label(self) -> str:
        """The name, with the parameters that the experiments vary."""
        parts, rule = [self.name], self.selection
        if isinstance(rule, EpsilonGreedy):
            parts.append(f"ε = {rule.epsilon:g}")
        if isinstance(rule, Boltzmann):
            parts.append(f"τ = {rule.tau:g}")
        if self.lam:
            parts.append(f"λ = {self.lam:g}")
        if self.exponent == 1:
            parts.append("exponent 1")
        return ", ".join(parts)


def td(domain: Domain, lam: float = 0.0) -> Trial:
    """TD(λ)."""
    setting = (1, 100) if lam and domain == SMALL else _TD[THESIS.index(domain)]
    return Trial(domain, "TD", lam, setting=setting)


def random(domain: Domain, lam: float = 0.0) -> Trial:
    """The thesis's iLSTD(λ). Table A.3's row for it repeats TD's, so this is Table A.2's."""
    return Trial(domain, "iLSTD", lam, selection="random", setting=_RANDOM[THESIS.index(domain)])


def greedy(domain: Domain) -> Trial:
    """The conference paper's iLSTD, and §5.1's."""
    return Trial(domain, "iLSTD greedy", selection="greedy", setting=_GREEDY[THESIS.index(domain)])


def epsilon_greedy(domain: Domain, epsilon: float = 0.1) -> Trial:
    """§5.2."""
    setting = _EPSILON[THESIS.index(domain)] if epsilon == 0.1 else (1, 100)
    return Trial(domain, "iLSTD ε-greedy", selection=EpsilonGreedy(epsilon), setting=setting)


def boltzmann(domain: Domain, tau: float = 1.0) -> Trial:
    """§5.3."""
    setting = _BOLTZMANN[THESIS.index(domain)] if tau < 1000 else (1, 100)
    return Trial(domain, "iLSTD Boltzmann", selection=Boltzmann(tau, _PSI), setting=setting)


def steepest(domain: Domain) -> Trial:
    """§3.6."""
    return Trial(domain, "iLSTD steepest", method=ILSTD(selection="random", step="steepest"))


def lstd(domain: Domain, lam: float = 0.0) -> Trial:
    """Recursive LSTD(λ)."""
    return Trial(domain, "LSTD", lam, LSTD())


def batch_lstd(domain: Domain, name: str, solve_every: int) -> Trial:
    """§6.2."""
    return Trial(domain, name, method=ILSTD(updates=0, refine=False), solve_every=solve_every)


def default(domain: Domain, lam: float = 0.0) -> Trial:
    """This library's default method, with nothing tuned."""
    return Trial(domain, "untuned default", lam, ILSTD())


def compared(domain: Domain, lam: float = 0.0) -> list[Trial]:
    """The three methods of chapters 3 and 4, and the default."""
    return [method(domain, lam) for method in (td, random, lstd, default)]
