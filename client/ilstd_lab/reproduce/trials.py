"""The methods that are compared, at the settings of the thesis's Appendix A."""

from dataclasses import dataclass, replace

from ilstd import ILSTD, LSTD, TD, Boltzmann, EpsilonGreedy, Schedule
from ilstd_core.methods import Method
from ilstd_lab.reproduce.domains import THESIS, Domain

PSI = 1e-9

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
    method: Method
    lam: float = 0.0
    solve_every: int | None = None
    """Steps between the solves of batch LSTD."""

    @property
    def schedule(self) -> Schedule | None:
        """The step size rule, if the method has one to tune."""
        step = getattr(self.method, "step", None)
        return step if isinstance(step, Schedule) else None

    @property
    def setting(self) -> tuple[float, float] | None:
        """(α₀, N₀) as Appendix A would print them."""
        if not self.schedule:
            return None
        return round(self.schedule.alpha0 * self._divisor, 12), self.schedule.n0

    @property
    def label(self) -> str:
        """The name, with the parameters that the experiments vary."""
        rule = getattr(self.method, "selection", None)
        parts = [self.name]
        if isinstance(rule, EpsilonGreedy):
            parts.append(f"ε = {rule.epsilon:g}")
        if isinstance(rule, Boltzmann):
            parts.append(f"τ = {rule.tau:g}")
        if self.lam:
            parts.append(f"λ = {self.lam:g}")
        if self.schedule and self.schedule.exponent == 1:
            parts.append("exponent 1")
        return ", ".join(parts)

    def at(self, alpha0: float, n0: float) -> "Trial":
        """This trial at another `setting`."""
        return self.rescheduled(alpha0=alpha0 / self._divisor, n0=n0)

    def rescheduled(self, **changes: float) -> "Trial":
        """This trial, with parts of its schedule changed."""
        assert self.schedule and not isinstance(self.method, LSTD)
        step = replace(self.schedule, **changes)  # type: ignore[arg-type]
        return replace(self, method=replace(self.method, step=step))

    @property
    def _divisor(self) -> int:
        return self.domain.alpha_divisor if isinstance(self.method, ILSTD) else 1


def td(domain: Domain, lam: float = 0.0) -> Trial:
    """TD(λ)."""
    setting = (1, 100) if lam and domain.name == "small" else _TD[THESIS.index(domain)]
    return Trial(domain, "TD", TD(Schedule(*setting)), lam)


def random(domain: Domain, lam: float = 0.0) -> Trial:
    """The thesis's iLSTD(λ). Table A.3's row for it repeats TD's, so this is Table A.2's."""
    return _scheduled(domain, "iLSTD", "random", _RANDOM[THESIS.index(domain)], lam)


def greedy(domain: Domain) -> Trial:
    """The conference paper's iLSTD, and §5.1's."""
    return _scheduled(domain, "iLSTD greedy", "greedy", _GREEDY[THESIS.index(domain)])


def epsilon_greedy(domain: Domain, epsilon: float = 0.1) -> Trial:
    """§5.2."""
    setting = _EPSILON[THESIS.index(domain)] if epsilon == 0.1 else (1, 100)
    return _scheduled(domain, "iLSTD ε-greedy", EpsilonGreedy(epsilon), setting)


def boltzmann(domain: Domain, tau: float = 1.0) -> Trial:
    """§5.3."""
    setting = _BOLTZMANN[THESIS.index(domain)] if tau < 1000 else (1, 100)
    return _scheduled(domain, "iLSTD Boltzmann", Boltzmann(tau, PSI), setting)


def steepest(domain: Domain) -> Trial:
    """§3.6."""
    return Trial(domain, "iLSTD steepest", ILSTD(selection="random", step="steepest"))


def lstd(domain: Domain, lam: float = 0.0) -> Trial:
    """Recursive LSTD(λ)."""
    return Trial(domain, "LSTD", LSTD(), lam)


def batch_lstd(domain: Domain, name: str, solve_every: int) -> Trial:
    """§6.2."""
    return Trial(domain, name, ILSTD(updates=0, refine=False), solve_every=solve_every)


def default(domain: Domain, lam: float = 0.0) -> Trial:
    """This library's default method, with nothing tuned."""
    return Trial(domain, "untuned default", ILSTD(), lam)


def compared(domain: Domain, lam: float = 0.0) -> list[Trial]:
    """The three methods of chapters 3 and 4, and the default."""
    return [method(domain, lam) for method in (td, random, lstd, default)]


def _scheduled(
    domain: Domain,
    name: str,
    selection: str | EpsilonGreedy | Boltzmann,
    setting: tuple[float, float],
    lam: float = 0.0,
) -> Trial:
    # μ is a sum that grows with the data. Dividing α by the episode number is our inference.
    method = ILSTD(selection=selection, step=Schedule(*setting, per="episode"))
    return Trial(domain, name, method, lam).at(*setting)
