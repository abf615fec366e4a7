"""The conference paper: greedy iLSTD, with a schedule's exponent of 1."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from ilstd_lab.reproduce.claims import CLOSE, Claim, claim
from ilstd_lab.reproduce.domains import (
    CHAINS,
    CONFERENCE,
    LONGER,
    Domain,
)
from ilstd_lab.reproduce.figures import (
    Figure,
    Times,
    by_episode_and_time,
)
from ilstd_lab.reproduce.results import Results
from ilstd_lab.reproduce.scale import Scale
from ilstd_lab.reproduce.trials import (
    Trial,
    default,
    greedy,
    lstd,
    td,
)

_LONGEST = LONGER[-1]


def figures(scale: Scale) -> Iterator[Figure]:
    """Its Figures 2 to 5."""
    sizes = {str(d.problem.features): _compared(d) for d in (*CONFERENCE, *LONGER)}
    rows = [by_episode_and_time(_compared(chain)) for chain in CONFERENCE]
    rows.append([Times("Cost against size", sizes, "features")])
    yield Figure("conference", "The conference paper's Figures 2 to 5", rows)


def claims(results: Results) -> Iterator[Claim]:
    """What it reads from them."""
    yield claim(
        "AAAI Figs. 2–4",
        "Greedy iLSTD's error is close to LSTD's.",
        "final RMSE, iLSTD ÷ LSTD",
        {
            d.name: (results.window_mean(_greedy(d)), results.window_mean(lstd(d)))
            for d in CONFERENCE
        },
        below=CLOSE,
    )
    yield claim(
        "AAAI Discussion",
        "In equal CPU time, greedy iLSTD beats TD at every size.",
        "RMSE in equal time, TD ÷ iLSTD",
        {d.name: results.in_equal_time(_td(d), _greedy(d)) for d in CONFERENCE},
        above=1,
    )
    short, cost = CONFERENCE[-1], results.microseconds
    growth = f"time per step, {_LONGEST.problem.features} ÷ {short.problem.features} features"
    yield claim(
        "AAAI Fig. 5",
        "iLSTD's cost grows at most linearly with the features.",
        growth,
        {"iLSTD": (cost(_greedy(_LONGEST)), cost(_greedy(short)))},
        below=4,
    )
    yield claim(
        "AAAI Fig. 5",
        "LSTD's cost grows about quadratically.",
        growth,
        {"LSTD": (cost(lstd(_LONGEST)), cost(lstd(short)))},
        above=8,
    )


def _compared(domain: Domain) -> list[Trial]:
    return [_td(domain), _greedy(domain), lstd(domain), default(domain)]


def _td(domain: Domain) -> Trial:
    return _borrowed(td, domain)


def _greedy(domain: Domain) -> Trial:
    return _borrowed(greedy, domain)


def _borrowed(method: Callable[[Domain], Trial], domain: Domain) -> Trial:
    """The paper lists no α₀ and N₀, so take the thesis's for the chain nearest in size."""
    nearest = min(CHAINS, key=lambda d: abs(d.problem.features - domain.problem.features))
    return replace(method(nearest), domain=domain).rescheduled(exponent=1)
