"""What a step costs (Tables 3.1 and 4.1, Figure 4.4)."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ilstd_core.data.features import Floats
from ilstd_lab.reproduce.claims import Claim, claim
from ilstd_lab.reproduce.domains import (
    CARS,
    HARD,
    LARGE,
    THESIS,
    Domain,
)
from ilstd_lab.reproduce.figures import (
    Figure,
    Plot,
    Times,
)
from ilstd_lab.reproduce.intervals import mean_of, quotient
from ilstd_lab.reproduce.results import Results
from ilstd_lab.reproduce.scale import Scale
from ilstd_lab.reproduce.trials import (
    Trial,
    compared,
    default,
    lstd,
    random,
    td,
)

_CASES = {**{d.name: (d, 0.0) for d in THESIS}, "hard λ=0.9": (HARD, 0.9)}


@dataclass(frozen=True)
class _Ratios:
    """A panel of how many times faster than LSTD a method is, beside the thesis's n/k."""

    def scored(self) -> Iterable[Trial]:
        return ()

    def timed(self) -> Iterable[Trial]:
        return [trial for case in _CASES.values() for trial in compared(*case)]

    def plot(self, results: Results) -> Plot:
        plot = Plot("Figure 4.4", "", "LSTD's time ÷ the method's", ordered=False)
        for name, case in _CASES.items():
            for trial in (random(*case), default(*case)):
                plot.add(trial.name, name, mean_of(_speedup(results, trial)))
            plot.add("n/k", name, mean_of(_predicted(results, *case)))
        return plot


def figures(scale: Scale) -> Iterator[Figure]:
    """The tables as a plot, and the ratios."""
    times = Times("Tables 3.1 and 4.1", {name: compared(*case) for name, case in _CASES.items()})
    yield Figure("timing", "The cost of a step", [[times, _Ratios()]])


def claims(results: Results) -> Iterator[Claim]:
    """What §3.5 and §4.4 say of them."""
    cost = results.microseconds
    yield claim(
        "Table 3.1",
        "TD has the cheapest step.",
        "time per step, iLSTD ÷ TD",
        {d.name: (cost(random(d)), cost(td(d))) for d in THESIS},
        above=1,
    )
    yield claim(
        "Table 3.1",
        "Past the medium chain, LSTD is several times slower than iLSTD.",
        "time per step, LSTD ÷ iLSTD",
        {d.name: (cost(lstd(d)), cost(random(d))) for d in (LARGE, *CARS)},
        above=3,
    )
    yield claim(
        "Table 4.1",
        "Traces slow both least-squares methods severalfold on the hard car.",
        "time per step, λ = 0.9 ÷ λ = 0",
        {m(HARD).name: (cost(m(HARD, 0.9)), cost(m(HARD))) for m in (random, lstd)},
        above=3,
    )
    yield claim(
        "Fig. 4.4",
        "iLSTD is about n/k times faster than LSTD.",
        "measured ÷ n/k",
        {k: (_speedup(results, random(*c)), _predicted(results, *c)) for k, c in _CASES.items()},
        above=0.2,
        below=5,
    )


def _speedup(results: Results, trial: Trial) -> Floats:
    slow = results.microseconds(lstd(trial.domain, trial.lam))
    return quotient(slow, results.microseconds(trial))


def _predicted(results: Results, domain: Domain, lam: float) -> Floats:
    return results.seen_features(lstd(domain, lam)) / domain.active
