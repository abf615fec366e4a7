"""Figures that need no screen."""

from typing import Any

from ilstd.extras import require


def new_figure(width: float, height: float) -> Any:
    """A matplotlib figure of that many inches. Save it with `savefig`."""
    return require("matplotlib.figure").Figure((width, height), dpi=110, layout="constrained")


def label(axes: Any, title: str, x: str, y: str) -> None:
    """Give a plot of lines its labels, grid and legend."""
    axes.set(title=title, xlabel=x, ylabel=y)
    axes.grid(alpha=0.25)
    axes.legend()
