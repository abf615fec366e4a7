"""Figures that need no screen."""

from typing import Any

from ilstd.extras import require


def new_figure(width: float, height: float) -> Any:
    """A matplotlib figure of that many inches. Save it with `savefig`."""
    return require("matplotlib.figure").Figure((width, height), dpi=110, layout="constrained")
