"""Errors against realised returns, for the predictions and for two baselines."""

from typing import NamedTuple

import numpy as np

from ilstd.logs.spool import FORECAST, Chunk
from ilstd_core.data.features import Floats

PARTS = 100
"""Sums are kept for each hundredth of the log's rows."""
ALL, LAST_FIFTH = slice(0, PARTS), slice(PARTS * 4 // 5, PARTS)
_RECENT_ROWS = 500
_OF_SIGNAL = *FORECAST[:3], "return", "margin", "signal", "reward"
_OF_ROW = "place", "lane", "age", "role"


class Errors(NamedTuple):
    """Root mean square errors over the same `scored` rows. None where there is no such figure."""

    scored: int
    prediction: float | None
    constant: float | None
    """That of the best constant for those rows, chosen in hindsight."""
    same_as_now: float | None


class Scores:
    """Scores one signal. Sums run row by row, so chunking changes no bit of them."""

    def __init__(self, rows: int, signal: int, gamma: float, *, predicts: bool) -> None:
        self.rows, self._signal, self._gamma, self._predicts = rows, signal, gamma, predicts
        self._sums = np.zeros((5, PARTS))
        self._origin: float | None = None  # Returns are summed from here, lest squares cancel.
        names = *_OF_SIGNAL, *_OF_ROW, "same_as_now"
        self.recent: dict[str, Floats] = dict.fromkeys(names, np.empty(0))
        """What the plot shows of the last scored rows."""

    def add(self, chunk: Chunk) -> None:
        """Score the next rows."""
        own = {name: chunk[name][:, self._signal] for name in _OF_SIGNAL}
        if not (scored := ~np.isnan(own["return"] + own["value"])).any():
            return
        own |= {name: chunk[name] for name in _OF_ROW}
        own = {name: column[scored] for name, column in own.items()}
        now = own["same_as_now"] = self._same_as_now(own["signal"], own["reward"])
        returns, values, places = own["return"], own["value"], own["place"]
        if self._origin is None:
            self._origin = float(returns[0])
        shifted = returns - self._origin
        terms = 1.0, shifted, shifted**2, (values - returns) ** 2, (now - returns) ** 2
        for sums, term in zip(self._sums, terms, strict=True):
            np.add.at(sums, places * PARTS // self.rows, term)
        for name, column in own.items():
            self.recent[name] = np.append(self.recent[name], column)[-_RECENT_ROWS:]

    def errors(self, parts: slice, constant: float | None = None) -> Errors:
        """The errors over some hundredths of the log, against `constant` if one is given."""
        count, first, second, predicted, now = self._sums[:, parts].sum(axis=1).tolist()
        if self._origin is None or not count:
            return Errors(0, None, None, None)
        mean = first / count
        bias = 0.0 if constant is None else constant - self._origin - mean
        return Errors(
            int(count),
            (predicted / count) ** 0.5,
            (max(second / count - mean**2, 0) + bias**2) ** 0.5,
            None if np.isnan(now) else (now / count) ** 0.5,
        )

    @property
    def is_unsure(self) -> bool:
        """Whether all of the latest scored predictions have infinite intervals."""
        return bool(np.isinf(self.recent["margin"]).all())

    def mean_return(self) -> float | None:
        """The best constant over the whole log."""
        count, first = self._sums[:2].sum(axis=1).tolist()
        return None if self._origin is None else self._origin + first / count

    def _same_as_now(self, signals: Floats, rewards: Floats) -> Floats:
        """The return if the row's own signal or reward went on for ever."""
        scale = np.nan if self._gamma == 1 else 1 / (1 - self._gamma)
        now = signals if self._predicts else signals * scale
        return np.where(np.isnan(signals), rewards * scale, now)
