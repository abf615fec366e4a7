"""The kinds of panel that the experiments' figures are made of."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from ilstd_core.data.features import Floats
from ilstd_lab.reproduce.claims import Claim, mean_of
from ilstd_lab.reproduce.domains import CARS, LOSS, RMSE, THESIS, Domain
from ilstd_lab.reproduce.drawing import EPISODES, MILLISECONDS, Figure, Panel, Series
from ilstd_lab.reproduce.measuring import WINDOW
from ilstd_lab.reproduce.study import Study
from ilstd_lab.reproduce.trials import Trial

Report = Iterator[Figure | Claim]
"""What an experiment gives."""
Columns = Mapping[str, Sequence[Trial]]
"""The trials at each place on a panel's axis."""

_AXES = {RMSE: "RMSE", LOSS: "loss ‖b* − A*θ‖"}


def curves(study: Study, trials: Sequence[Trial], metric: str = RMSE) -> list[Panel]:
    """A row as in Figure 3.2: errors on one problem, by episode and by CPU time."""
    study.score(trials)
    study.time(trials)
    by_episode: Series = {}
    by_time: Series = {}
    for trial in trials:
        means = [mean_of(runs) for runs in study.curve(trial, metric).T]
        by_episode[trial.name] = list(zip(study.scale.scored_after.tolist(), means, strict=True))
        by_time[trial.name] = list(zip(study.clock(trial).tolist(), means, strict=True))
    title, y = trials[0].domain.title, _AXES[metric]
    return [Panel(title, EPISODES, y, by_episode), Panel(title, MILLISECONDS, y, by_time)]


def errors(
    study: Study, columns: Columns, episodes: int, swept: str, metric: str = RMSE, subject: str = ""
) -> Panel:
    """Mean errors over the 100 episodes up to `episodes`, against the parameter that is `swept`."""
    study.score(chain(*columns.values()))
    samples = {
        x: {trial.name: study.final(trial, metric, episodes) for trial in trials}
        for x, trials in columns.items()
    }
    title = f"{subject}: {_span(episodes).lower()}" if subject else _span(episodes)
    return points(title, swept, _AXES[metric], samples)


def every_error(study: Study, trials: Mapping[Domain, Sequence[Trial]], episodes: int) -> Panel:
    """The same, with a column for each problem's RMSE and one for each car's loss."""
    study.score(chain(*trials.values()))
    samples = {
        f"{each.name} {metric}": {t.name: study.final(t, metric, episodes) for t in trials[each]}
        for metric, domains in ((RMSE, THESIS), (LOSS, CARS))
        for each in domains
    }
    return points(_span(episodes), "", " or ".join(_AXES.values()), samples)


def costs(study: Study, title: str, columns: Columns, swept: str = "") -> Panel:
    """CPU time per step."""
    study.time(chain(*columns.values()))
    samples = {x: {t.name: study.cost(t) for t in trials} for x, trials in columns.items()}
    return points(title, swept, "CPU µs per step", samples)


def points(title: str, swept: str, y_label: str, samples: dict[str, dict[str, Floats]]) -> Panel:
    """A panel of the mean of each method's runs, in each column of `samples`."""
    series: Series = {}
    for x, methods in samples.items():
        for name, runs in methods.items():
            series.setdefault(name, []).append((x, mean_of(runs)))
    return Panel(title, swept, y_label, series)


def _span(episodes: int) -> str:
    return f"Episodes {episodes - WINDOW + 1} to {episodes}"
