"""The picture of the predictions and their errors."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ilstd.extras import require
from ilstd.logs.scoring import PARTS, Scores
from ilstd.logs.spool import Role
from ilstd_core.data.features import Floats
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
    figure.legend(
        *legend, loc="outside upper center", ncols=3 if len(shown) == 1 else 6, frameon=False
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(path)


def _draw_recent(panel: Any, scores: Scores, level: float) -> None:
    constant, shown = scores.mean_return(), _in_runs(scores.recent)
    rows, values, margins = shown["place"] + 1, shown["value"], shown["margin"]
    is_break = np.pad(np.isnan(rows), 1, constant_values=True)
    dots = {"marker": ".", "markersize": 3, "markevery": is_break[:-2] & is_break[2:]}
    panel.plot(rows, shown["return"], color="black", label="realised return", **dots)
    curves = values, np.full(len(rows), constant, float), shown["same_as_now"]
    for curve, style in zip(curves, _STYLES.values(), strict=True):
        if not np.isnan(curve).all():
            panel.plot(rows, curve, **style, **dots)
    bands = {
        "range of the outcome": (shown["outcome_low"], shown["outcome_high"], 0.15),
        "interval of the mean": (values - margins, values + margins, 0.35),
    }
    bottom, top = panel.get_ylim()
    for name, (low, high, alpha) in bands.items():
        if (known := np.isfinite(high - low)).any():
            band = {"color": "tab:blue", "alpha": alpha, "linewidth": 0}
            panel.fill_between(rows, low, high, known, label=f"{100 * level:g}% {name}", **band)
    # A wide band must not flatten the curves.
    panel.set_ylim(np.clip(panel.get_ylim(), 2 * bottom - top, 2 * top - bottom))
    title = "No return could be scored" if constant is None else "The last scored rows"
    panel.set(title=title, xlabel="row")


def _in_runs(recent: dict[str, Floats]) -> dict[str, Floats]:
    """One unbroken run of steps after another, with a NaN between them, which lifts the pen."""
    order = np.argsort(recent["lane"], kind="stable")
    lanes, ages, roles = (recent[name][order] for name in ("lane", "age", "role"))
    breaks = np.flatnonzero(
        (np.diff(lanes) != 0) | (np.diff(ages) != 1) | (roles[:-1] != Role.STEP)
    )
    return {name: np.insert(column[order], breaks + 1, np.nan) for name, column in recent.items()}


def _draw_errors(panel: Any, scores: Scores) -> None:
    starts, constant = np.arange(0, PARTS, _PARTS_PER_POINT), scores.mean_return()
    errors = [scores.errors(slice(at, at + _PARTS_PER_POINT), constant) for at in starts]
    middles = (starts + _PARTS_PER_POINT / 2) * scores.rows / PARTS
    for name, style in _STYLES.items():
        curve = np.array([getattr(each, name) for each in errors], float)
        panel.plot(middles, curve, marker=".", **style)
    panel.set(title="Error along the log", xlabel="row", ylabel="RMSE", ylim=(0, None))
