"""The picture of the predictions and their errors."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ilstd.extras import require
from ilstd.logs.scoring import PARTS, Scores
from ilstd_core.errors import InvalidInput

_STYLES: dict[str, dict[str, Any]] = {
    "prediction": {"color": "tab:blue", "label": "prediction", "zorder": 3},
    "constant": {"color": "tab:gray", "label": "constant", "linestyle": "--"},
    "same_as_now": {"color": "tab:orange", "label": "same as now", "linewidth": 0.8},
}
_PARTS_PER_POINT = 4
MAX_SIGNALS = 24
"""How many predictions one picture shows."""


def blank_figure(path: Path) -> Any:
    """A figure that can be saved as `path`. Ask early, to hear of a missing extra or a bad name."""
    figure = require("matplotlib.figure").Figure(dpi=110, layout="constrained")
    if path.suffix[1:].lower() not in ("png", "svg", "pdf"):
        raise InvalidInput(f"--plot: {path} must end in .png, .svg or .pdf")
    return figure


def draw(figure: Any, scores: dict[str, Scores], level: float, path: Path) -> None:
    """For each signal, plot the last rows' predictions, and the errors over the whole log."""
    shown = list(scores.items())[:MAX_SIGNALS]
    figure.set_size_inches((10, 6.5) if len(shown) == 1 else (14, 3.2 * len(shown)))
    panels = figure.subplots(2) if len(shown) == 1 else figure.subplots(len(shown), 2)
    for (name, each), (recent, history) in zip(shown, panels.reshape(-1, 2), strict=True):
        _draw_recent(recent, each, level)
        _draw_errors(history, each)
        recent.set_ylabel(name, parse_math=False)
    legend = panels.flat[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=5, frameon=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(path)


def _draw_recent(panel: Any, scores: Scores, level: float) -> None:
    constant = scores.mean_return()
    rows, returns, values, now, margins = scores.recent.T
    panel.plot(rows, returns, color="black", label="realised return")
    curves = values, np.full(len(rows), constant, float), now
    for curve, style in zip(curves, _STYLES.values(), strict=True):
        if not np.isnan(curve).all():
            panel.plot(rows, curve, **style)
    if (known := np.isfinite(margins)).any():
        panel.set_ylim(panel.get_ylim())  # A wide interval must not flatten the curves.
        band = {"color": "tab:blue", "alpha": 0.25, "linewidth": 0}
        label = f"{100 * level:g}% interval of the mean"
        panel.fill_between(rows, values - margins, values + margins, known, label=label, **band)
    title = "No return could be scored" if constant is None else "The last scored rows"
    panel.set(title=title, xlabel="row")


def _draw_errors(panel: Any, scores: Scores) -> None:
    starts, constant = np.arange(0, PARTS, _PARTS_PER_POINT), scores.mean_return()
    errors = [scores.errors(slice(at, at + _PARTS_PER_POINT), constant) for at in starts]
    middles = (starts + _PARTS_PER_POINT / 2) * scores.rows / PARTS
    for name, style in _STYLES.items():
        curve = np.array([getattr(each, name) for each in errors], float)
        panel.plot(middles, curve, marker=".", **style)
    panel.set(title="Error along the log", xlabel="row", ylabel="RMSE", ylim=(0, None))
