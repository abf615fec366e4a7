"""Gradient descent against steepest descent (§3.6)."""

from collections.abc import Iterator

from ilstd_lab.reproduce.claims import CLOSE, Claim, claim
from ilstd_lab.reproduce.domains import (
    CARS,
    LARGE,
    MEDIUM,
    SMALL,
    THESIS,
    Domain,
)
from ilstd_lab.reproduce.figures import (
    Errors,
    Figure,
    Panel,
    Times,
    every_error,
)
from ilstd_lab.reproduce.results import Results
from ilstd_lab.reproduce.scale import WINDOW, Scale
from ilstd_lab.reproduce.trials import (
    Trial,
    default,
    random,
    steepest,
)


def figures(scale: Scale) -> Iterator[Figure]:
    """Figure 3.5 and Table 3.2."""
    columns = every_error(THESIS, _compared)
    rows: list[list[Panel]] = [
        [Errors(columns, WINDOW), Errors(columns, scale.episodes)],
        [Times("Cost", {domain.name: _compared(domain) for domain in THESIS})],
    ]
    yield Figure("steepest", "Gradient and steepest descent (Figure 3.5, Table 3.2)", rows)


def claims(results: Results) -> Iterator[Claim]:
    """What §3.6 reads from them."""
    final = {
        d.name: (results.window_mean(steepest(d)), results.window_mean(random(d))) for d in THESIS
    }
    yield claim(
        "Fig. 3.5",
        "Steepest descent keeps up on the two smaller chains.",
        "final RMSE, steepest ÷ gradient",
        {d.name: final[d.name] for d in (SMALL, MEDIUM)},
        below=CLOSE,
    )
    yield claim(
        "Fig. 3.5",
        "Steepest descent is worse on the larger problems.",
        "final error, steepest ÷ gradient",
        {d.name: final[d.name] for d in (LARGE, *CARS)},
        above=1,
    )
    cost = results.microseconds
    yield claim(
        "Table 3.2",
        "Steepest descent costs more.",
        "time per step, steepest ÷ gradient",
        {d.name: (cost(steepest(d)), cost(random(d))) for d in THESIS},
        above=1,
    )


def _compared(domain: Domain) -> list[Trial]:
    return [random(domain), steepest(domain), default(domain)]
