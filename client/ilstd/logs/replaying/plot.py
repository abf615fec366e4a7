"""The picture of the predictions and their errors."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ilstd.extras import require
from ilstd.logs.replaying.result import Predictions
from ilstd.logs.replaying.scoring import PARTS, Scores
from ilstd.logs.replaying.spool import Chunk, Role, Spool
from ilstd_core.errors import InvalidInput

_STYLES: dict[str, dict[str, Any]] = {
    "prediction": {"color": "tab:blue", "label": "prediction", "zorder": 3},
    "constant": {"color": "tab:gray", "label": "constant", "linestyle": "--"},
    "same_as_now": {"color": "tab:orange", "label": "same as now", "linewidth": 0.8},
}
_PARTS_PER_POINT, _RECENT_ROWS, _MAX_SIGNALS = 4, 500, 24


def blank_figure(path: Path) -> Any:
    """A figure that can be saved as `path`. Ask early, to hear of a missing extra or a bad name."""
    figure = require("matplotlib.figure").Figure(dpi=110, layout="constrained")
    if path.suffix[1:].lower() not in ("png", "svg", "pdf"):
        raise InvalidInput(f"--plot: {path} must end in .png, .svg or .pdf")
    return figure


def draw(figure: Any, table: Predictions, scores: Scores, level: float, path: Path) -> list[str]:
    """Plot each signal's last predictions, and its errors over the whole log. Gives any note."""
    shown, recent = table.signals[:_MAX_SIGNALS], _recent(table.spool)
    figure.set_size_inches((10, 6.5) if len(shown) == 1 else (14, 3.2 * len(shown)))
    panels = figure.subplots(2) if len(shown) == 1 else figure.subplots(len(shown), 2)
    for signal, (left, right) in enumerate(panels.reshape(-1, 2)):
        _draw_recent(left, recent, scores, signal, level)
        _draw_errors(right, table.spool.rows, scores, signal)
        left.set_ylabel(shown[signal], parse_math=False)
    legend = panels.flat[0].get_legend_handles_labels()
    figure.legend(
        *legend, loc="outside upper center", ncols=3 if len(shown) == 1 else 6, frameon=False
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(path)
    note = f"the plot shows the first {_MAX_SIGNALS} of the {len(table.signals):,} predictions."
    return [] if shown == table.signals else [note]


def _recent(spool: Spool) -> Chunk:
    """The last scored rows, one lane after another."""
    rows = spool.read(0, 0)
    for chunk in spool.chunks("Plotting", backwards=True):
        rows = np.concatenate([chunk[~np.isnan(chunk["return"][:, 0])], rows])[-_RECENT_ROWS:]
        if len(rows) == _RECENT_ROWS:
            break
    return rows[np.argsort(rows["lane"], kind="stable")]


def _draw_recent(panel: Any, recent: Chunk, scores: Scores, signal: int, level: float) -> None:
    joined = (np.diff(recent["episode"]) == 0) & (np.diff(recent["age"]) == 1)
    breaks = np.flatnonzero(~joined | (recent["role"][:-1] != Role.STEP)) + 1
    names = "value", "return", "margin", "outcome_low", "outcome_high"
    shown = {name: recent[name][:, signal] for name in names} | {"row": recent["place"] + 1.0}
    shown["same_as_now"] = scores.same_as_now(recent)[:, signal]
    shown = {name: np.insert(each, breaks, np.nan) for name, each in shown.items()}  # Lift the pen.
    rows, values, margins = shown["row"], shown["value"], shown["margin"]
    constant = scores.mean_return(signal)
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


def _draw_errors(panel: Any, rows: int, scores: Scores, signal: int) -> None:
    starts, constant = np.arange(0, PARTS, _PARTS_PER_POINT), scores.mean_return(signal)
    errors = [scores.errors(signal, slice(at, at + _PARTS_PER_POINT), constant) for at in starts]
    middles = (starts + _PARTS_PER_POINT / 2) * rows / PARTS
    for name, style in _STYLES.items():
        curve = np.array([getattr(each, name) for each in errors], float)
        panel.plot(middles, curve, marker=".", **style)
    panel.set(title="Error along the log", xlabel="row", ylabel="RMSE", ylim=(0, None))
