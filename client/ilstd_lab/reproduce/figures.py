"""What figures show. A panel names its trials, which is how a study knows what to run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ilstd_lab.reproduce.domains import Domain, Metric
from ilstd_lab.reproduce.drivers import Driver
from ilstd_lab.reproduce.intervals import MeanInterval, mean_of
from ilstd_lab.reproduce.results import Results
from ilstd_lab.reproduce.scale import WINDOW
from ilstd_lab.reproduce.trials import Trial

EPISODES, MILLISECONDS = "episodes", "CPU ms"
MICROSECONDS = "CPU µs per step"
_AXES = {Metric.RMSE: "RMSE", Metric.LOSS: "loss ‖b* − A*θ‖"}


@dataclass(frozen=True)
class Plot:
    """A panel's numbers: for each method, its estimate at each x, a number or a category."""

    title: str
    x_label: str
    y_label: str
    series: dict[str, list[tuple[float | str, MeanInterval]]] = field(default_factory=dict)
    ordered: bool = True
    """Whether a line through the points means something."""

    def add(self, method: str, x: float | str, estimate: MeanInterval) -> None:
        """Add a point."""
        self.series.setdefault(method, []).append((x, estimate))


class Panel(Protocol):
    """One pair of axes."""

    def scored(self) -> Iterable[Trial]:
        """The trials whose errors it needs."""

    def timed(self) -> Iterable[Trial]:
        """The trials whose times it needs."""

    def plot(self, results: Results) -> Plot:
        """Its numbers."""


@dataclass(frozen=True)
class Figure:
    """Rows of panels, saved as `name`.png and `name`.csv."""

    name: str
    title: str
    rows: Sequence[Sequence[Panel]]
    drivers: Sequence[Driver] = ()
    """The agents that it needs run. They choose their own actions, so they share no trajectory."""


@dataclass(frozen=True)
class Curves:
    """A panel of errors on one problem, by episode or by CPU time."""

    trials: Sequence[Trial]
    metric: Metric = Metric.RMSE
    by_time: bool = False

    def scored(self) -> Iterable[Trial]:
        """Every trial."""
        return self.trials

    def timed(self) -> Iterable[Trial]:
        """Every trial, if time is on the axis."""
        return self.trials if self.by_time else ()

    def plot(self, results: Results) -> Plot:
        """A curve for each trial."""
        x_label = MILLISECONDS if self.by_time else EPISODES
        plot = Plot(self.trials[0].domain.title, x_label, _AXES[self.metric])
        for trial in self.trials:
            xs = results.cpu_milliseconds(trial) if self.by_time else results.scale.scored_after
            if xs is None:
                plot.add(trial.name, "", mean_of(results.microseconds(trial)))  # All diverged.
                continue
            for x, errors in zip(xs.tolist(), results.curve(trial, self.metric).T, strict=True):
                plot.add(trial.name, x, mean_of(errors))
        return plot


@dataclass(frozen=True)
class Column:
    """The trials at one place on a panel's axis."""

    label: str
    trials: Sequence[Trial]
    metric: Metric = Metric.RMSE


@dataclass(frozen=True)
class Errors:
    """A panel of mean errors over the 100 episodes up to `episodes`."""

    columns: Sequence[Column]
    episodes: int
    x_label: str = ""
    """The parameter that is swept, if the columns are not separate problems."""
    subject: str = ""

    def scored(self) -> Iterable[Trial]:
        """Every trial."""
        return [trial for column in self.columns for trial in column.trials]

    def timed(self) -> Iterable[Trial]:
        """None."""
        return ()

    def plot(self, results: Results) -> Plot:
        """A point for each trial of each column."""
        span = f"Episodes {self.episodes - WINDOW + 1} to {self.episodes}"
        title = f"{self.subject}: {span.lower()}" if self.subject else span
        y_label = " or ".join(dict.fromkeys(_AXES[column.metric] for column in self.columns))
        plot = Plot(title, self.x_label, y_label, ordered=bool(self.x_label))
        for column in self.columns:
            for trial in column.trials:
                errors = results.window_mean(trial, column.metric, self.episodes)
                plot.add(trial.name, column.label, mean_of(errors))
        return plot


@dataclass(frozen=True)
class Times:
    """A panel of CPU time per step."""

    title: str
    columns: Mapping[str, Sequence[Trial]]
    x_label: str = ""

    def scored(self) -> Iterable[Trial]:
        """None."""
        return ()

    def timed(self) -> Iterable[Trial]:
        """Every trial."""
        return [trial for trials in self.columns.values() for trial in trials]

    def plot(self, results: Results) -> Plot:
        """A point for each trial of each column."""
        plot = Plot(self.title, self.x_label, MICROSECONDS, ordered=bool(self.x_label))
        for label, trials in self.columns.items():
            for trial in trials:
                plot.add(trial.name, label, mean_of(results.microseconds(trial)))
        return plot


def by_episode_and_time(trials: Sequence[Trial], metric: Metric = Metric.RMSE) -> list[Panel]:
    """A row as in Figure 3.2."""
    return [Curves(trials, metric), Curves(trials, metric, by_time=True)]


def every_error(domains: Iterable[Domain], trials: Callable[[Domain], list[Trial]]) -> list[Column]:
    """A column for each problem's RMSE, then one for each loss that the thesis uses."""
    return [
        Column(f"{domain.name} {metric.value}", trials(domain), metric)
        for metric in Metric
        for domain in domains
        if metric in (Metric.RMSE, domain.metric)
    ]
