"""The picture of the predictions and their errors."""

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
_PARTS_A_POINT = 4


def blank_figure(path: Path) -> Any:
    """A figure that can be saved as `path`. Ask early, to hear of a missing extra or a bad name."""
    figure = require("matplotlib.figure").Figure((10, 6.5), dpi=110, layout="constrained")
    if path.suffix[1:].lower() not in ("png", "svg", "pdf"):
        raise InvalidInput(f"--plot: {path} must end in .png, .svg or .pdf")
    return figure


def draw(figure: Any, scores: Scores, path: Path) -> None:
    """Plot the last rows' returns and predictions, and the errors over the whole log."""
    recent, history = figure.subplots(2)
    constant = scores.mean_return()
    rows, returns, values, now = scores.recent.T
    recent.plot(rows, returns, color="black", label="realised return")
    curves = values, np.full(len(rows), constant, float), now
    for curve, style in zip(curves, _STYLES.values(), strict=True):
        if not np.isnan(curve).all():
            recent.plot(rows, curve, **style)
    title = "No return could be scored" if constant is None else "The last scored rows"
    recent.set(title=title, xlabel="row", ylabel="value")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)

    starts = np.arange(0, PARTS, _PARTS_A_POINT)
    errors = [scores.errors(slice(at, at + _PARTS_A_POINT), constant) for at in starts]
    middles = (starts + _PARTS_A_POINT / 2) * scores.rows / PARTS
    for name, style in _STYLES.items():
        curve = np.array([getattr(each, name) for each in errors], float)
        history.plot(middles, curve, marker=".", **style)
    history.set(title="Error along the log", xlabel="row", ylabel="RMSE", ylim=(0, None))
    figure.savefig(path)
