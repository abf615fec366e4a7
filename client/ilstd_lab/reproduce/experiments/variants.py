"""The thesis's variations on iLSTD: its step, its traces, its selection rule, and batch LSTD."""

from functools import partial

from ilstd_lab.reproduce import trials
from ilstd_lab.reproduce.claims import CLOSE, Claim, Pairs, versus
from ilstd_lab.reproduce.domains import EASY, HARD, LARGE, LOSS, RMSE, SMALL, THESIS, Domain
from ilstd_lab.reproduce.drawing import Figure
from ilstd_lab.reproduce.figures import Report, costs, curves, errors, every_error
from ilstd_lab.reproduce.measuring import WINDOW
from ilstd_lab.reproduce.study import Study
from ilstd_lab.reproduce.trials import Trial, compared, default, greedy, lstd, random, steepest, td

_LAMBDAS = 0.0, 0.5, 0.7, 0.8, 0.9, 1.0


def steepest_descent(study: Study) -> Report:
    """Gradient descent against steepest descent (§3.6)."""
    methods = {each: [random(each), steepest(each), default(each)] for each in THESIS}
    rows = [[every_error(study, methods, n) for n in (WINDOW, study.scale.episodes)]]
    rows.append([costs(study, "Cost", {each.name: methods[each] for each in THESIS})])
    yield Figure("steepest", "Gradient and steepest descent (Figure 3.5, Table 3.2)", rows)

    final, ratio = partial(versus, study.final, steepest, random), "steepest ÷ gradient"
    claim = Claim("Fig. 3.5", "Steepest descent keeps up on the two smaller chains.")
    yield claim.below(CLOSE, f"final RMSE, {ratio}", final(THESIS[:2]))

    claim = Claim("Fig. 3.5", "Steepest descent is worse on the larger problems.")
    yield claim.above(1, f"final error, {ratio}", final(THESIS[2:]))

    claim = Claim("Table 3.2", "Steepest descent costs more.")
    yield claim.above(1, f"time per step, {ratio}", versus(study.cost, steepest, random, THESIS))


def traces(study: Study) -> Report:
    """Eligibility traces (§4.4)."""
    yield from _traces_on_the_chain(study)
    yield from _traces_on_the_car(study)


def _traces_on_the_chain(study: Study) -> Report:
    columns, final = {f"{lam:g}": compared(SMALL, lam) for lam in _LAMBDAS}, study.final
    first, second, last = (errors(study, columns, n, "λ") for n in (100, 200, study.scale.episodes))
    rows = [[first, second], [last, costs(study, "Cost", columns, "λ")]]
    yield Figure("traces-boyan", "λ on the small Boyan chain (Figure 4.1, Table 4.1)", rows)

    claim = Claim("Fig. 4.1", "By 200 episodes, iLSTD(λ) has caught up with LSTD(λ).")
    early = partial(final, episodes=200)
    pairs = {f"λ={x:g}": (early(random(SMALL, x)), early(lstd(SMALL, x))) for x in _LAMBDAS}
    yield claim.below(CLOSE, "RMSE over episodes 101 to 200, iLSTD ÷ LSTD", pairs)

    claim = Claim("Fig. 4.1", "λ hardly matters to LSTD on the small chain.")
    pairs = {f"λ={x:g}": (final(lstd(SMALL, x)), final(lstd(SMALL))) for x in _LAMBDAS[1:]}
    yield claim.between(0.8, 1.25, "final RMSE ÷ that at λ = 0", pairs)

    claim = Claim("Fig. 4.1", "Traces help iLSTD a little on the small chain.")
    pairs = {f"λ={x:g}": (final(random(SMALL, x)), final(random(SMALL))) for x in _LAMBDAS[1:]}
    yield claim.below(1, "final RMSE ÷ that at λ = 0", pairs)


def _traces_on_the_car(study: Study) -> Report:
    columns, metrics = {"0": compared(HARD), "0.9": compared(HARD, 0.9)}, (LOSS, RMSE)
    rows = [curves(study, columns["0.9"], metric) for metric in metrics]
    yield Figure("traces-mountain-car", "The hard mountain car, λ = 0.9 (Figure 4.2)", rows)

    ends = WINDOW, study.scale.episodes
    rows = [[errors(study, columns, n, "λ", metric) for n in ends] for metric in metrics]
    yield Figure("traces-compared", "λ on the hard mountain car (Figure 4.3)", rows)

    def final(name: str, top: Trial, bottom: Trial, episodes: int | None = None) -> Pairs:
        error = partial(study.final, episodes=episodes)
        return {f"{name} {m}": (error(top, m), error(bottom, m)) for m in metrics}

    traced_td, traced_ilstd, traced_lstd, _ = columns["0.9"]
    claim = Claim("Fig. 4.2", "At λ = 0.9 on the hard car, iLSTD ends close to LSTD.")
    yield claim.below(CLOSE, "final error, iLSTD ÷ LSTD", final("hard", traced_ilstd, traced_lstd))

    claim = Claim("Fig. 4.2", "There iLSTD learns from less data than LSTD.")
    pairs = final("hard", traced_ilstd, traced_lstd, 200)
    yield claim.below(1, "error over episodes 101 to 200, iLSTD ÷ LSTD", pairs)

    claim = Claim("Fig. 4.2", "There LSTD is last in equal CPU time.")
    pairs = {t.name: study.in_equal_time(traced_lstd, t) for t in (traced_td, traced_ilstd)}
    yield claim.above(1, "loss in equal time, LSTD ÷ other", pairs)

    claim = Claim("Fig. 4.3", "There iLSTD still beats TD.")
    yield claim.above(1, "final error, TD ÷ iLSTD", final("hard", traced_td, traced_ilstd))

    claim = Claim("Fig. 4.3", "Traces help TD on the hard car.")
    yield claim.below(1, "final error, λ = 0.9 ÷ λ = 0", final("TD", traced_td, td(HARD)))

    claim = Claim("Fig. 4.3", "Traces hurt the least-squares methods on the hard car.")
    pairs = final("iLSTD", traced_ilstd, random(HARD)) | final("LSTD", traced_lstd, lstd(HARD))
    yield claim.above(1, "final error, λ = 0.9 ÷ λ = 0", pairs)


def selection(study: Study) -> Report:
    """The rules that pick a coordinate (§5.4)."""
    noisy = {"ε-greedy": trials.epsilon_greedy, "Boltzmann": trials.boltzmann}
    methods = {d: [rule(d) for rule in (random, greedy, *noisy.values(), default)] for d in THESIS}
    ends, final = (WINDOW, study.scale.episodes), study.final
    rows = [[every_error(study, methods, n)] for n in ends]
    rows.append([costs(study, "Cost", {each.name: methods[each] for each in THESIS})])
    title = "Selection rules; plain iLSTD is random (Figures 5.1 and 5.3, Table 5.1)"
    yield Figure("selection", title, rows)

    others = random(LARGE), greedy(LARGE), default(LARGE)
    sweeps = {
        "ε": {f"{x:g}": [*others, trials.epsilon_greedy(LARGE, x)] for x in (0.1, 0.3, 0.5, 0.9)},
        "τ": {f"{x:g}": [*others, trials.boltzmann(LARGE, x)] for x in (1.0, 10.0, 100.0, 1000.0)},
    }
    rows = [[errors(study, sweeps[x], n, x, subject=x) for x in sweeps] for n in ends]
    yield Figure("selection-sweeps", "ε and τ on the large Boyan chain (Figure 5.2)", rows)

    claim = Claim("Fig. 5.1", "Greedy selection beats random, the hard car apart.")
    yield claim.below(1, "final error, greedy ÷ random", versus(final, greedy, random, THESIS[:-1]))

    for name, rule in noisy.items():
        claim = Claim("Fig. 5.1", f"{name} selection is worse than random.")
        yield claim.above(1, f"final error, {name} ÷ random", versus(final, rule, random, THESIS))

    claim = Claim("Fig. 5.2", "With enough randomness, both come close to random selection.")
    noisiest = {"ε=0.9": trials.epsilon_greedy(LARGE, 0.9), "τ=1000": trials.boltzmann(LARGE, 1000)}
    pairs = {name: (final(trial), final(random(LARGE))) for name, trial in noisiest.items()}
    yield claim.below(CLOSE, "final RMSE ÷ random's", pairs)

    claim = Claim("Table 5.1", "Boltzmann selection costs more than random, but not much.")
    pairs = versus(study.cost, trials.boltzmann, random, THESIS)
    yield claim.between(1, 2, "time per step, Boltzmann ÷ random", pairs)


def batch(study: Study) -> Report:
    """Batch LSTD, which §6.2 discusses but does not run: as seldom as it allows, and more often."""
    sizes = {LARGE: 100, EASY: 400}  # The features in use, from Table 4.2.

    def seldom(domain: Domain) -> Trial:
        return trials.batch_lstd(domain, "batch LSTD, every n² steps", sizes[domain] ** 2)

    often = partial(trials.batch_lstd, name="batch LSTD, every 2,000 steps", solve_every=2000)
    rows = [curves(study, [random(d), seldom(d), often(d), default(d)]) for d in sizes]
    yield Figure("batch", "Batch LSTD (§6.2)", rows)

    claim = Claim("§6.2", "Batch LSTD costs about what iLSTD does if it solves every n² steps.")
    pairs = versus(study.cost, seldom, random, [LARGE])  # The car's runs are too short for it.
    yield claim.between(0.5, 2, "time per step, batch ÷ iLSTD", pairs)

    claim = Claim("§6.2", "Solving so rarely hurts as problems grow.")
    pairs = versus(partial(study.final, metric=RMSE), seldom, random, sizes)
    yield claim.above(1, "final RMSE, batch ÷ iLSTD", pairs)
