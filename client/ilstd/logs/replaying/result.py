"""What a replay gives back."""

import csv
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ilstd.logs.replaying.loading import Log
from ilstd.logs.replaying.scoring import Errors
from ilstd.logs.replaying.spool import FORECAST, Chunk, Spool
from ilstd.session import Session
from ilstd_core.estimates import Caveat, Estimate

if TYPE_CHECKING:
    from ilstd.evaluator import Evaluator


class Predictions:
    """The table of predictions, which waits in the spool."""

    def __init__(self, log: Log, spool: Spool) -> None:
        self.spool, self.signals = spool, [each.name for each in log.columns.signals]
        self._clock = log.timeline.clock if log.timeline and log.options.time else None

    def columns(self, rows: Chunk) -> dict[str, NDArray[Any]]:
        """Some rows of it. A user's text begins no name, lest a spreadsheet see a formula."""
        columns = {"row": rows["row"]}
        if (clock := self._clock) and clock.dated and not clock.unit:
            columns["time"] = np.round(rows["time"] * 1e6).astype("datetime64[us]")
        elif clock:
            columns["time"] = rows["time"] / (clock.unit or 1)
        value, margin = rows["value"], rows["margin"]
        own = {
            "value": value,
            "return": rows["return"],
            "low": value - margin,
            "high": value + margin,
        }
        own |= {name: rows[name] for name in FORECAST[1:]}
        for at, signal in enumerate(self.signals):
            suffix = f"_{signal}" if self.signals[1:] else ""
            columns |= {name + suffix: column[:, at] for name, column in own.items()}
        return {name: column.copy() for name, column in columns.items()}

    def write(self, path: Path) -> None:
        """Write it as CSV. A number that is not known is an empty cell."""
        with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(self.columns(self.spool.read(0, 0)))
            for chunk in self.spool.chunks("Writing"):
                columns = self.columns(chunk).values()
                cells = (np.where(np.isnan(each), "", each.astype(object)) for each in columns)
                writer.writerows(zip(*cells, strict=True))


@dataclass(frozen=True, kw_only=True, eq=False)
class Result:
    """The predictions and scores of one replay, with what it assumed and left out."""

    learner: "Evaluator | Session" = field(repr=False)
    """What learnt. A session can be asked only while its client is open."""
    gamma: float
    """The discount, as given or as `horizon` made it."""
    rows: int
    """How many rows the log has."""
    steps: int
    """How many transitions they made."""
    skipped_steps: int
    """Transitions that were lost to empty cells, gaps in time or missing final observations."""
    episodes: dict[str, int]
    """How many episodes were "terminated", and how many "truncated"."""
    columns: tuple[str, ...]
    """The names of the observed columns."""
    left_out: dict[str, str]
    """Why each other column was left out, where `observe` was not given."""
    empty_cells: dict[str, int]
    """How many cells were empty or missing, for each column that has any."""
    ranges: dict[str, tuple[float, float]] = field(repr=False)
    """The least and greatest value of each observed column of numbers."""
    clipped: int
    """Transitions that had an outlier, or lay outside the ranges of existing tiles."""
    scores: dict[str, dict[str, Errors]]
    """For each predicted column or reward, the errors over "all" rows and "last_20_percent"."""
    policy_value: Estimate | None
    """With `reward` or `policy`, the policy's value once the whole log is learnt."""
    warnings: tuple[Caveat, ...]
    """The learner's reasons to distrust its answers, once the whole log is learnt."""
    notes: tuple[str, ...]
    """What was assumed or left out, and what looks wrong, in sentences."""
    _log: Predictions = field(repr=False)

    @cached_property
    def predictions(self) -> dict[str, NDArray[Any]]:
        """The columns of the file of predictions, which `pandas.DataFrame` takes as they are.

        They wait on disk until they are first asked for.
        """
        parts = [self._log.columns(chunk) for chunk in self._log.spool.chunks("Collecting")]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
