"""The rules that pick a coordinate (§5.4)."""

from collections.abc import Iterator

from ilstd_core.data.features import Floats
from ilstd_lab.reproduce.claims import CLOSE, Claim, claim
from ilstd_lab.reproduce.domains import (
    CHAINS,
    EASY,
    LARGE,
    THESIS,
    Domain,
)
from ilstd_lab.reproduce.figures import (
    Column,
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
    boltzmann,
    default,
    epsilon_greedy,
    greedy,
    random,
)

_EPSILONS = 0.1, 0.3, 0.5, 0.9
_TAUS = 1.0, 10.0, 100.0, 1000.0


def figures(scale: Scale) -> Iterator[Figure]:
    """Figures 5.1 to 5.3, and Table 5.1."""
    columns, ends = every_error(THESIS, _rules), (WINDOW, scale.episodes)
    rows: list[list[Panel]] = [[Errors(columns, episodes)] for episodes in ends]
    rows.append([Times("Cost", {domain.name: _rules(domain) for domain in THESIS})])
    title = "Selection rules; plain iLSTD is random (Figures 5.1 and 5.3, Table 5.1)"
    yield Figure("selection", title, rows)

    others = random(LARGE), greedy(LARGE), default(LARGE)
    sweeps = {
        "ε": [Column(f"{e:g}", [*others, epsilon_greedy(LARGE, e)]) for e in _EPSILONS],
        "τ": [Column(f"{tau:g}", [*others, boltzmann(LARGE, tau)]) for tau in _TAUS],
    }
    rows = [[Errors(swept, n, name, name) for name, swept in sweeps.items()] for n in ends]
    yield Figure("selection-sweeps", "ε and τ on the large Boyan chain (Figure 5.2)", rows)


def claims(results: Results) -> Iterator[Claim]:
    """What §5.4 reads from them."""

    def against_random(trial: Trial) -> tuple[Floats, Floats]:
        return results.window_mean(trial), results.window_mean(random(trial.domain))

    yield claim(
        "Fig. 5.1",
        "Greedy selection beats random, the hard car apart.",
        "final error, greedy ÷ random",
        {d.name: against_random(greedy(d)) for d in (*CHAINS, EASY)},
        below=1,
    )
    for name, rule in (("ε-greedy", epsilon_greedy), ("Boltzmann", boltzmann)):
        yield claim(
            "Fig. 5.1",
            f"{name} selection is worse than random.",
            f"final error, {name} ÷ random",
            {d.name: against_random(rule(d)) for d in THESIS},
            above=1,
        )
    yield claim(
        "Fig. 5.2",
        "With enough randomness, both come close to random selection.",
        "final RMSE ÷ random's",
        {
            f"ε={_EPSILONS[-1]:g}": against_random(epsilon_greedy(LARGE, _EPSILONS[-1])),
            f"τ={_TAUS[-1]:g}": against_random(boltzmann(LARGE, _TAUS[-1])),
        },
        below=CLOSE,
    )
    cost = results.microseconds
    yield claim(
        "Table 5.1",
        "Boltzmann selection costs more than random, but not much.",
        "time per step, Boltzmann ÷ random",
        {d.name: (cost(boltzmann(d)), cost(random(d))) for d in THESIS},
        above=1,
        below=2,
    )


def _rules(domain: Domain) -> list[Trial]:
    return [rule(domain) for rule in (random, greedy, epsilon_greedy, boltzmann, default)]
