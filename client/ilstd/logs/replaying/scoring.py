"""The return that followed each row, and the errors of the predictions and of two baselines."""

from typing import NamedTuple

import numpy as np

from ilstd.logs.replaying.spool import FORECAST, Chunk, Role, Spool
from ilstd_core.data.features import Floats
from ilstd_core.data.returns import discounted

PARTS = 100
"""Sums are kept for each hundredth of the log's rows."""
ALL, LAST_FIFTH = slice(0, PARTS), slice(PARTS * 4 // 5, PARTS)
REMAINDER = 0.01
"""As in `stats()`, a return is realised when at most this share of it lies past a cut."""


class Errors(NamedTuple):
    """Root mean square errors over the same `scored` rows. None where there is no such figure."""

    scored: int
    prediction: float | None
    constant: float | None
    """That of the best constant for those rows, chosen in hindsight."""
    same_as_now: float | None


def realise(spool: Spool, unknown: int) -> None:
    """Set each row's `return`, or NaN where the log does not hold enough of it.

    Past a cut, the value predicted there stands in for the rest. A step with a ratio other than 1,
    or an action, is a cut too, since the rewards from there on are another policy's. The first
    `unknown` rows lose their results, since an earlier run had learnt them.
    """
    # For each lane's first row in the later chunks: its returns, and their share past a cut.
    ahead = np.zeros((spool.lanes, spool.dtype["value"].shape[0] + 1))
    for rows in spool.chunks("Finding returns", backwards=True):
        cut = (
            (rows["role"] != Role.STEP)
            | (rows["last"] & rows["truncated"])
            | (rows["ratio"] != 1)
            | ("action" in (rows.dtype.names or ()))
        )
        rewards = np.where(cut[:, None], np.nan_to_num(rows["value"]), rows["reward"])
        lanes, firsts = np.unique(rows["lane"], return_index=True)
        sums = discounted(
            np.vstack([np.column_stack([rewards, cut]), ahead[lanes]]),
            np.append(np.where(cut | rows["terminated"], 0, rows["discount"]), 0 * lanes),
            np.append(rows["lane"], lanes),
        )[: len(rows)]
        ahead[lanes] = sums[firsts]
        rows["return"] = np.where(sums[:, -1:] < REMAINDER, sums[:, :-1], np.nan)
        for field in (*FORECAST, "margin", "return"):
            rows[field][rows["place"] < unknown] = np.nan
        spool.write(rows)


class Scores:
    """The errors for each signal. Sums run row by row, so chunking changes no bit of them."""

    def __init__(self, spool: Spool, gamma: float, *, predicts: bool) -> None:
        self._gamma, self._predicts, signals = gamma, predicts, spool.dtype["value"].shape[0]
        self._sums = np.zeros((5, signals, PARTS))
        self._origins = np.full(
            signals, np.nan
        )  # Returns are summed from here, lest squares cancel.
        self.has_intervals = np.zeros(signals, np.bool_)
        """Whether any of a signal's scored predictions has an interval that is not infinite."""
        for rows in spool.chunks("Scoring"):
            at, signal = np.nonzero(~np.isnan(rows["return"] + rows["value"]))
            returns, values = rows["return"][at, signal], rows["value"][at, signal]
            firsts = rows["return"][np.isnan(rows["return"]).argmin(axis=0), range(signals)]
            self._origins = np.where(np.isnan(self._origins), firsts, self._origins)
            shifted, now = returns - self._origins[signal], self.same_as_now(rows)[at, signal]
            terms = 1.0, shifted, shifted**2, (values - returns) ** 2, (now - returns) ** 2
            cells = signal * PARTS + rows["place"][at] * PARTS // spool.rows
            for sums, term in zip(self._sums, terms, strict=True):
                np.add.at(sums.reshape(-1), cells, term)
            self.has_intervals[signal[~np.isinf(rows["margin"][at, signal])]] = True

    def errors(self, signal: int, parts: slice, constant: float | None = None) -> Errors:
        """The errors over some hundredths of the log, against `constant` if one is given."""
        count, first, second, predicted, now = self._sums[:, signal, parts].sum(axis=1).tolist()
        if not count:
            return Errors(0, None, None, None)
        mean = first / count
        bias = 0.0 if constant is None else constant - float(self._origins[signal]) - mean
        spread = max(second / count - mean**2, 0) + bias**2
        naive = None if np.isnan(now) else (now / count) ** 0.5
        return Errors(int(count), (predicted / count) ** 0.5, spread**0.5, naive)

    def mean_return(self, signal: int) -> float | None:
        """The best constant over the whole log."""
        count, first = self._sums[:2, signal].sum(axis=1)
        return float(self._origins[signal] + first / count) if count else None

    def same_as_now(self, rows: Chunk) -> Floats:
        """The return if each row's own signal or reward went on for ever."""
        scale = np.nan if self._gamma == 1 else 1 / (1 - self._gamma)
        now = rows["signal"] * (1 if self._predicts else scale)
        return np.asarray(np.where(np.isnan(now), rows["reward"] * scale, now))
