"""Writing a figure as a picture and as a table."""

import csv
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ilstd.extras import require
from ilstd_lab.plotting import new_figure
from ilstd_lab.reproduce.claims import Mean

EPISODES, MILLISECONDS = "episodes", "CPU ms"
Series = dict[str, list[tuple[Any, Mean]]]
"""For each method, its mean at each x, which is a number or a category."""

# A method keeps its colour and marker from figure to figure.
_STYLES = {
    **dict.fromkeys(("TD", "SARSA"), ("#d55e00", "v")),
    **dict.fromkeys(("iLSTD", "iLSTD, zeroed"), ("#0072b2", "o")),
    **dict.fromkeys(("LSTD", "iLSTD, decaying"), ("#009e73", "s")),
    "iLSTD greedy": ("#8e44ad", "^"),
    "iLSTD ε-greedy": ("#e69f00", "P"),
    "iLSTD Boltzmann": ("#56b4e9", "X"),
    "untuned default": ("#000000", "D"),
}
_SPARE_STYLES = ("#cc79a7", ">"), ("#e69f00", "*")
_DASHED = "untuned default"  # It often lies on top of LSTD.


class Panel(NamedTuple):
    """One pair of axes. Without an `x_label` its columns are unrelated, and no line joins them."""

    title: str
    x_label: str
    y_label: str
    series: Series


class Figure(NamedTuple):
    """Rows of panels."""

    name: str
    title: str
    rows: list[list[Panel]]


def save(figure: Figure, out: Path) -> list[str]:
    """Write the picture and the table, and return their names."""
    picture, table = out / f"{figure.name}.png", out / f"{figure.name}.csv"
    _draw(figure).savefig(picture)
    with table.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["panel", "x_label", "y_label", "method", "x", *Mean._fields])
        for *labels, series in (panel for row in figure.rows for panel in row):
            writer.writerows([*labels, name, x, *y] for name in series for x, y in series[name])
    return [picture.name, table.name]


def _draw(figure: Figure) -> Any:
    width, height = max(map(len, figure.rows)), len(figure.rows)
    picture = new_figure(4.9 * max(width, 2), 3.1 * height + 0.8)
    picture.suptitle(figure.title)
    names = dict.fromkeys(name for row in figure.rows for panel in row for name in panel.series)
    spare, grid, lines = iter(_SPARE_STYLES), picture.add_gridspec(height, width), {}
    styles = {name: _STYLES.get(name) or next(spare) for name in names}
    for i, row in enumerate(figure.rows):
        for j, panel in enumerate(row):
            axes = picture.add_subplot(grid[i, j] if len(row) > 1 else grid[i, :], yscale="log")
            axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
            axes.set_title(panel.title, fontsize=10)
            axes.grid(alpha=0.25)
            for name in panel.series:
                lines[name] = _draw_method(axes, panel, name, *styles[name])
            _plain_ticks(axes.yaxis)
            if panel.x_label == MILLISECONDS:
                axes.set_xscale("log")
                _plain_ticks(axes.xaxis)
    picture.legend(lines.values(), lines, loc="outside lower center", ncols=5, frameon=False)
    return picture


def _draw_method(axes: Any, panel: Panel, name: str, colour: str, marker: str) -> Any:
    """Draw a curve in its band, or points with their bars, and return the line for the legend."""
    xs, means = zip(*panel.series[name], strict=True)
    mean, low, high, runs, diverged = np.array(means, np.float64).T  # None leaves a gap.
    line = "none" if not panel.x_label else "--" if name == _DASHED else "-"
    if panel.x_label in (EPISODES, MILLISECONDS):
        axes.fill_between(xs, low, high, color=colour, alpha=0.2, linewidth=0)
        if diverged[-1]:
            note = f"{name}: {diverged[-1]:g} of {runs[-1]:g} runs diverged"
            top = 0.92 - 0.07 * len(axes.texts)
            axes.text(0.98, top, note, color=colour, ha="right", transform=axes.transAxes)
        return axes.plot(xs, mean, line, color=colour, linewidth=1.4)[0]
    axes.set_xticks(range(len(xs)), [x.replace(" ", "\n") for x in xs], fontsize=9)
    axes.set_xlim(-0.5, len(xs) - 0.5)
    aside = list(panel.series).index(name) - (len(panel.series) - 1) / 2  # To clear the others.
    places = np.arange(len(xs)) + aside * (0.06 if panel.x_label else 0.12)
    axes.vlines(places, low, high, color=colour, linewidth=1)
    for at in np.flatnonzero(diverged):
        note = f"{diverged[at]:g}/{runs[at]:g} diverged"
        where = {"transform": axes.get_xaxis_transform(), "ha": "center", "va": "top"}
        axes.text(places[at], 0.98, note, color=colour, rotation=90, fontsize=8, **where)
    return axes.plot(places, mean, color=colour, marker=marker, ms=5, ls=line, linewidth=1)[0]


def _plain_ticks(axis: Any) -> None:
    """Label a logarithmic axis with ordinary numbers, and with enough of them."""
    ticker, (low, high) = require("matplotlib.ticker"), axis.get_view_interval()
    axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(ticker.NullFormatter())
