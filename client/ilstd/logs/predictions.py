"""The table of predictions, in memory or as a CSV file."""

import csv
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ilstd.logs.loading import Log
from ilstd.logs.spool import FORECAST, Chunk


def columns_of(log: Log, rows: Chunk) -> dict[str, NDArray[Any]]:
    """The predictions for some rows.

    A user's text never begins a name, so a spreadsheet cannot take one for a formula.
    """
    columns = {"row": rows["row"]}
    if log.columns.time and log.timeline:
        if unit := log.timeline.clock.unit:
            columns["time"] = rows["time"] / unit
        elif log.timeline.clock.dated:
            columns["time"] = np.round(rows["time"] * 1e6).astype("datetime64[us]")
        else:
            columns["time"] = rows["time"]
    signals = log.columns.signals
    for at, signal in enumerate(signals):
        suffix = f"_{signal.key.name}" if len(signals) > 1 else ""
        value, realised, margin = (rows[name][:, at] for name in ("value", "return", "margin"))
        own = {"value": value, "return": realised, "low": value - margin, "high": value + margin}
        own |= {name: rows[name][:, at] for name in FORECAST[1:]}
        columns |= {name + suffix: column for name, column in own.items()}
    return {name: column.copy() for name, column in columns.items()}


def write_predictions(log: Log, path: Path) -> None:
    """Write a line for each row of the log. A number that is not known is an empty cell."""
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns_of(log, log.spool.read(0, 0)))
        for chunk in log.spool.chunks("Writing"):
            columns = (map(_cell, each.tolist()) for each in columns_of(log, chunk).values())
            writer.writerows(zip(*columns, strict=True))


def _cell(value: Any) -> Any:
    return "" if isinstance(value, float) and math.isnan(value) else value
