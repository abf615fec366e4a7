"""Eligibility traces (§4.4)."""

from collections.abc import Callable, Iterator

from ilstd_core.data.features import Floats
from ilstd_lab.reproduce.claims import CLOSE, Claim, claim
from ilstd_lab.reproduce.domains import (
    HARD,
    SMALL,
    Domain,
    Metric,
)
from ilstd_lab.reproduce.figures import (
    Column,
    Errors,
    Figure,
    Panel,
    Times,
    by_episode_and_time,
)
from ilstd_lab.reproduce.results import Results
from ilstd_lab.reproduce.scale import WINDOW, Scale
from ilstd_lab.reproduce.trials import (
    Trial,
    compared,
    lstd,
    random,
    td,
)

_LAMBDAS = 0.0, 0.5, 0.7, 0.8, 0.9, 1.0
_CAR_LAMBDA = 0.9
_METRICS = Metric.LOSS, Metric.RMSE


def figures(scale: Scale) -> Iterator[Figure]:
    """Figures 4.1 to 4.3, and Table 4.1's column for the chain."""
    trials = {f"{lam:g}": compared(SMALL, lam) for lam in _LAMBDAS}
    columns = [Column(*column) for column in trials.items()]
    panels: list[Panel] = [Errors(columns, n, "λ") for n in (WINDOW, 2 * WINDOW, scale.episodes)]
    panels.append(Times("Cost", trials, "λ"))
    title = "λ on the small Boyan chain (Figure 4.1, Table 4.1)"
    yield Figure("traces-boyan", title, [panels[:2], panels[2:]])

    rows = [by_episode_and_time(compared(HARD, _CAR_LAMBDA), metric) for metric in _METRICS]
    yield Figure("traces-mountain-car", "The hard mountain car, λ = 0.9 (Figure 4.2)", rows)

    rows = []
    for metric in _METRICS:
        columns = [Column(f"{lam:g}", compared(HARD, lam), metric) for lam in (0.0, _CAR_LAMBDA)]
        rows.append([Errors(columns, episodes, "λ") for episodes in (WINDOW, scale.episodes)])
    yield Figure("traces-compared", "λ on the hard mountain car (Figure 4.3)", rows)


def claims(results: Results) -> Iterator[Claim]:
    """What §4.4 reads from them."""
    yield from _on_the_chain(results)
    yield from _on_the_car(results)


def _on_the_chain(results: Results) -> Iterator[Claim]:
    def early(trial: Trial) -> Floats:
        return results.window_mean(trial, episodes=2 * WINDOW)

    def with_traces(method: Callable[[Domain, float], Trial]) -> dict[str, tuple[Floats, Floats]]:
        plain = results.window_mean(method(SMALL, 0))
        return {
            f"λ={lam:g}": (results.window_mean(method(SMALL, lam)), plain) for lam in _LAMBDAS[1:]
        }

    yield claim(
        "Fig. 4.1",
        "By 200 episodes, iLSTD(λ) has caught up with LSTD(λ).",
        "RMSE over episodes 101 to 200, iLSTD ÷ LSTD",
        {f"λ={lam:g}": (early(random(SMALL, lam)), early(lstd(SMALL, lam))) for lam in _LAMBDAS},
        below=CLOSE,
    )
    yield claim(
        "Fig. 4.1",
        "λ hardly matters to LSTD on the small chain.",
        "final RMSE ÷ that at λ = 0",
        with_traces(lstd),
        above=0.8,
        below=1.25,
    )
    yield claim(
        "Fig. 4.1",
        "Traces help iLSTD a little on the small chain.",
        "final RMSE ÷ that at λ = 0",
        with_traces(random),
        below=1,
    )


def _on_the_car(results: Results) -> Iterator[Claim]:
    def final(*pairs: tuple[str, Trial, Trial]) -> dict[str, tuple[Floats, Floats]]:
        return {
            f"{name} {m.value}": (results.window_mean(top, m), results.window_mean(bottom, m))
            for m in _METRICS
            for name, top, bottom in pairs
        }

    traced_td, traced_ilstd, traced_lstd, _ = compared(HARD, _CAR_LAMBDA)
    yield claim(
        "Fig. 4.2",
        "At λ = 0.9 on the hard car, iLSTD ends close to LSTD.",
        "final error, iLSTD ÷ LSTD",
        final(("hard", traced_ilstd, traced_lstd)),
        below=CLOSE,
    )
    yield claim(
        "Fig. 4.2",
        "There iLSTD learns from less data than LSTD.",
        "error over episodes 101 to 200, iLSTD ÷ LSTD",
        {
            m.value: (
                results.window_mean(traced_ilstd, m, 2 * WINDOW),
                results.window_mean(traced_lstd, m, 2 * WINDOW),
            )
            for m in _METRICS
        },
        below=1,
    )
    yield claim(
        "Fig. 4.2",
        "There LSTD is last in equal CPU time.",
        "loss in equal time, LSTD ÷ other",
        {t.name: results.in_equal_time(traced_lstd, t) for t in (traced_td, traced_ilstd)},
        above=1,
    )
    yield claim(
        "Fig. 4.3",
        "There iLSTD still beats TD.",
        "final error, TD ÷ iLSTD",
        final(("hard", traced_td, traced_ilstd)),
        above=1,
    )
    yield claim(
        "Fig. 4.3",
        "Traces help TD on the hard car.",
        "final error, λ = 0.9 ÷ λ = 0",
        final(("TD", traced_td, td(HARD))),
        below=1,
    )
    yield claim(
        "Fig. 4.3",
        "Traces hurt the least-squares methods on the hard car.",
        "final error, λ = 0.9 ÷ λ = 0",
        final(("iLSTD", traced_ilstd, random(HARD)), ("LSTD", traced_lstd, lstd(HARD))),
        above=1,
    )
