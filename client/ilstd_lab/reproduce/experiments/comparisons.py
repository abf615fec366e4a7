"""iLSTD against TD and LSTD: the conference paper, and chapter 3 of the thesis."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from ilstd_lab.reproduce import domains
from ilstd_lab.reproduce.claims import CLOSE, Claim, Method, Pairs, quotient, versus
from ilstd_lab.reproduce.domains import CARS, CHAINS, HARD, LARGE, LOSS, RMSE, THESIS, Domain
from ilstd_lab.reproduce.drawing import Figure
from ilstd_lab.reproduce.figures import Report, costs, curves, points
from ilstd_lab.reproduce.study import Study
from ilstd_lab.reproduce.trials import Trial, compared, default, greedy, lstd, random, td


def boyan(study: Study) -> Report:
    """The Boyan chain (§3.5.1)."""
    rows = [curves(study, compared(each)) for each in CHAINS]
    yield Figure("boyan", "The Boyan chain, λ = 0 (Figure 3.2)", rows)

    error, rmse = partial(study.after, episodes=500), "RMSE after 500 episodes"
    claim = Claim("Fig. 3.2", "On the Boyan chain, iLSTD's error is close to LSTD's.")
    yield claim.below(CLOSE, f"{rmse}, iLSTD ÷ LSTD", versus(error, random, lstd, CHAINS))

    claim = Claim("Fig. 3.2", "On the large chain, TD is far behind.")
    yield claim.above(10, f"{rmse}, TD ÷ iLSTD", versus(error, td, random, [LARGE]))

    claim = Claim("Fig. 3.2", "TD falls further behind as the chain grows.")
    gaps = {name: quotient(*pair) for name, pair in versus(error, td, random, CHAINS).items()}
    growth = {f"{a} to {b}": (gaps[b], gaps[a]) for a, b in pairwise(gaps)}
    yield claim.above(1, "the growth of TD ÷ iLSTD from one size to the next", growth)

    claim = Claim("Fig. 3.2", "In equal CPU time, iLSTD is best on the large chain.")
    pairs = {t.name: study.in_equal_time(t, random(LARGE)) for t in (td(LARGE), lstd(LARGE))}
    yield claim.above(1, "RMSE in equal time, other ÷ iLSTD", pairs)

    claim = Claim("Ours", "The untuned default is close to LSTD on the Boyan chain.")
    yield claim.below(CLOSE, f"{rmse}, default ÷ LSTD", versus(error, default, lstd, CHAINS))


def conference(study: Study) -> Report:
    """The conference paper: greedy iLSTD, with a schedule's exponent of 1."""
    chains, longer = domains.CONFERENCE, domains.LONGER
    tds, greedies = partial(_borrowed, td), partial(_borrowed, greedy)
    methods = {d: [tds(d), greedies(d), lstd(d), default(d)] for d in (*chains, *longer)}
    rows = [curves(study, methods[each]) for each in chains]
    sizes = {str(each.problem.features): trials for each, trials in methods.items()}
    rows.append([costs(study, "Cost against size", sizes, "features")])
    yield Figure("conference", "The conference paper's Figures 2 to 5", rows)

    claim = Claim("AAAI Figs. 2–4", "Greedy iLSTD's error is close to LSTD's.")
    pairs = versus(study.final, greedies, lstd, chains)
    yield claim.below(CLOSE, "final RMSE, iLSTD ÷ LSTD", pairs)

    claim = Claim("AAAI Discussion", "In equal CPU time, greedy iLSTD beats TD at every size.")
    pairs = {each.name: study.in_equal_time(tds(each), greedies(each)) for each in chains}
    yield claim.above(1, "RMSE in equal time, TD ÷ iLSTD", pairs)

    cost, short, long = study.cost, chains[-1], longer[-1]
    growth = "time per step, 401 ÷ 101 features"
    claim = Claim("AAAI Fig. 5", "iLSTD's cost grows at most linearly with the features.")
    yield claim.below(4, growth, {"iLSTD": (cost(greedies(long)), cost(greedies(short)))})

    claim = Claim("AAAI Fig. 5", "LSTD's cost grows about quadratically.")
    yield claim.above(8, growth, {"LSTD": (cost(lstd(long)), cost(lstd(short)))})


def mountain_car(study: Study) -> Report:
    """The mountain car (§3.5.2), by the thesis's loss and against rollouts."""
    titles = {LOSS: "the thesis's loss (Figure 3.4)", RMSE: "RMSE against rollouts"}
    for metric, title in titles.items():
        rows = [curves(study, compared(car), metric) for car in CARS]
        yield Figure(f"mountain-car-{metric.lower()}", f"Mountain car, λ = 0: {title}", rows)

    cases = {f"{car.name} {metric}": (car, metric) for metric in titles for car in CARS}

    def final(top: Method, bottom: Method) -> Pairs:
        return {
            name: (study.final(top(car), metric), study.final(bottom(car), metric))
            for name, (car, metric) in cases.items()
        }

    for name, method in (("LSTD", lstd), ("iLSTD", random)):
        claim = Claim("Fig. 3.4", f"On the mountain car, {name} gets more from the data than TD.")
        yield claim.above(1, f"final error, TD ÷ {name}", final(td, method))

    claim = Claim("Fig. 3.4", "On the mountain car, iLSTD ends close to LSTD.")
    yield claim.below(CLOSE, "final error, iLSTD ÷ LSTD", final(random, lstd))

    for name, method in (("TD", td), ("LSTD", lstd)):
        claim = Claim("Fig. 3.4", f"In equal CPU time, iLSTD beats {name} on the mountain car.")
        pairs = {k: study.in_equal_time(method(d), random(d), m) for k, (d, m) in cases.items()}
        yield claim.above(1, f"error in equal time, {name} ÷ iLSTD", pairs)

    claim = Claim("Ours", "The untuned default is close to LSTD on the mountain car.")
    yield claim.below(CLOSE, "final error, default ÷ LSTD", final(default, lstd))


def timing(study: Study) -> Report:
    """What a step costs (Tables 3.1 and 4.1), and how many times faster than LSTD (Figure 4.4)."""
    columns = {each.name: compared(each) for each in THESIS} | {"hard λ=0.9": compared(HARD, 0.9)}
    times, cost, speedups = costs(study, "Tables 3.1 and 4.1", columns), study.cost, {}
    for name, (_, incremental, exact, untuned) in columns.items():
        seen = np.array([run.seen_features for run in study.timings[exact]])
        measured = {t.name: quotient(cost(exact), cost(t)) for t in (incremental, untuned)}
        speedups[name] = {**measured, "n/k": seen / exact.domain.active}
    ratios = points("Figure 4.4", "", "LSTD's time ÷ the method's", speedups)
    yield Figure("timing", "The cost of a step", [[times, ratios]])

    claim = Claim("Table 3.1", "TD has the cheapest step.")
    yield claim.above(1, "time per step, iLSTD ÷ TD", versus(cost, random, td, THESIS))

    claim = Claim("Table 3.1", "Past the medium chain, LSTD is several times slower than iLSTD.")
    yield claim.above(3, "time per step, LSTD ÷ iLSTD", versus(cost, lstd, random, (LARGE, *CARS)))

    claim = Claim("Table 4.1", "Traces slow iLSTD and LSTD severalfold on the hard car.")
    pairs = {m(HARD).name: (cost(m(HARD, 0.9)), cost(m(HARD))) for m in (random, lstd)}
    yield claim.above(3, "time per step, λ = 0.9 ÷ λ = 0", pairs)

    claim = Claim("Fig. 4.4", "iLSTD is about n/k times faster than LSTD.")
    pairs = {name: (each["iLSTD"], each["n/k"]) for name, each in speedups.items()}
    yield claim.between(0.2, 5, "measured ÷ n/k", pairs)


def _borrowed(method: Method, domain: Domain) -> Trial:
    """The conference paper lists no α₀ and N₀, so take the thesis's for the nearest chain."""
    nearest = min(CHAINS, key=lambda each: abs(each.problem.features - domain.problem.features))
    return replace(method(nearest), domain=domain, exponent=1)
