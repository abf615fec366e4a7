"""Writing a figure as a picture and as a table."""

import csv
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from ilstd.extras import require
from ilstd_lab.plotting import new_figure
from ilstd_lab.reproduce.figures import EPISODES, MILLISECONDS, Plot
from ilstd_lab.reproduce.intervals import MeanInterval

# A method keeps its colour and marker from figure to figure.
_STYLES = {
    "TD": ("#d55e00", "v"),
    "iLSTD": ("#0072b2", "o"),
    "LSTD": ("#009e73", "s"),
    "iLSTD greedy": ("#8e44ad", "^"),
    "iLSTD ε-greedy": ("#e69f00", "P"),
    "iLSTD Boltzmann": ("#56b4e9", "X"),
    "iLSTD steepest": ("#cc79a7", "<"),
    "SARSA": ("#d55e00", "v"),
    "iLSTD, zeroed": ("#0072b2", "o"),
    "iLSTD, decaying": ("#009e73", "s"),
    "untuned default": ("#000000", "D"),
}
_SPARE_STYLES = ("#cc79a7", ">"), ("#e69f00", "*")
_DASHED = "untuned default"  # It often lies on top of LSTD.
_PANEL_INCHES = 4.9, 3.1


@dataclass(frozen=True)
class FigureData:
    """A figure's numbers, and where they go."""

    stem: Path
    title: str
    rows: list[list[Plot]]

    def save(self) -> list[str]:
        """Write the picture and the table, and return their names."""
        picture, table = self.stem.with_suffix(".png"), self.stem.with_suffix(".csv")
        self._draw().savefig(picture)
        with table.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            names = [each.name for each in fields(MeanInterval)]
            writer.writerow(["panel", "x_label", "y_label", "method", "x", *names])
            writer.writerows(
                [plot.title, plot.x_label, plot.y_label, method, x, *astuple(estimate)]
                for row in self.rows
                for plot in row
                for method, points in plot.series.items()
                for x, estimate in points
            )
        return [picture.name, table.name]

    def _draw(self) -> Any:
        width, height = max(map(len, self.rows)), len(self.rows)
        figure = new_figure(max(width, 2) * _PANEL_INCHES[0], height * _PANEL_INCHES[1] + 0.8)
        figure.suptitle(self.title)
        methods = dict.fromkeys(name for row in self.rows for plot in row for name in plot.series)
        spare = iter(_SPARE_STYLES)
        styles = {name: _STYLES.get(name) or next(spare) for name in methods}
        grid = figure.add_gridspec(height, width)
        handles: dict[str, Any] = {}
        for i, row in enumerate(self.rows):
            for j, plot in enumerate(row):
                axes = figure.add_subplot(grid[i, j] if len(row) > 1 else grid[i, :])
                handles |= _draw_plot(axes, plot, styles)
        figure.legend(handles.values(), handles, loc="outside lower center", ncols=5, frameon=False)
        return figure


def _draw_plot(axes: Any, plot: Plot, styles: dict[str, tuple[str, str]]) -> dict[str, Any]:
    """Draw on `axes`, and return each method's handle for the legend."""
    axes.set(xlabel=plot.x_label, ylabel=plot.y_label, yscale="log")
    axes.set_title(plot.title, fontsize=10)
    axes.grid(alpha=0.25)
    draw = _draw_curve if plot.x_label in (EPISODES, MILLISECONDS) else _draw_points
    handles = {name: draw(axes, plot, name, *styles[name]) for name in plot.series}
    _plain_ticks(axes.yaxis)
    if plot.x_label == MILLISECONDS:
        axes.set_xscale("log")
        _plain_ticks(axes.xaxis)
    return handles


def _plain_ticks(axis: Any) -> None:
    """Label a logarithmic axis with ordinary numbers, and with enough of them."""
    ticker, (low, high) = require("matplotlib.ticker"), axis.get_view_interval()
    axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(ticker.NullFormatter())


def _draw_curve(axes: Any, plot: Plot, name: str, colour: str, _: str) -> Any:
    points = [(x, estimate) for x, estimate in plot.series[name] if estimate.mean is not None]
    xs, (mean, low, high) = [x for x, _ in points], _bounds([each for _, each in points])
    axes.fill_between(xs, low, high, color=colour, alpha=0.2, linewidth=0)
    last = plot.series[name][-1][1]
    if last.diverged:
        note = f"{name}: {last.diverged} of {last.runs} runs diverged"
        top = 0.97 - 0.07 * len(axes.texts)
        axes.text(0.98, top, note, color=colour, ha="right", va="top", transform=axes.transAxes)
    return axes.plot(xs, mean, "--" if name == _DASHED else "-", color=colour, linewidth=1.4)[0]


def _draw_points(axes: Any, plot: Plot, name: str, colour: str, marker: str) -> Any:
    """One method's estimates, moved sideways to clear the others'."""
    labels = list(dict.fromkeys(x for points in plot.series.values() for x, _ in points))
    axes.set_xticks(range(len(labels)), [str(x).replace(" ", "\n") for x in labels], fontsize=9)
    axes.set_xlim(-0.5, len(labels) - 0.5)
    shift = (list(plot.series).index(name) - (len(plot.series) - 1) / 2) * (
        0.06 if plot.ordered else 0.12
    )
    xs = [labels.index(x) + shift for x, _ in plot.series[name]]
    estimates = [estimate for _, estimate in plot.series[name]]
    mean, low, high = _bounds(estimates)
    axes.vlines(xs, low, high, color=colour, linewidth=1)
    for x, estimate in zip(xs, estimates, strict=True):
        if estimate.diverged:
            note = f"{estimate.diverged}/{estimate.runs} diverged"
            where = {"transform": axes.get_xaxis_transform(), "ha": "center", "va": "top"}
            axes.text(x, 0.98, note, color=colour, rotation=90, fontsize=8, **where)
    line = "none" if not plot.ordered else "--" if name == _DASHED else "-"
    return axes.plot(xs, mean, color=colour, marker=marker, ms=5, linestyle=line, linewidth=1)[0]


def _bounds(estimates: list[MeanInterval]) -> Any:
    """Means, lows and highs, with a gap where every run diverged."""
    return np.array([(e.mean, e.low, e.high) for e in estimates], np.float64).reshape(-1, 3).T
