"""Between observations as a policy takes them, and the matrices that the estimators work on."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ilstd_core.data.features import Floats
from ilstd_core.errors import InvalidInput

Singles = NDArray[np.float32]

# Whole numbers may be labels if a column has this few values, or if they occur so often on average.
# Each value then gets an input of its own. Looser bounds would take counters for labels too.
_FEW_LABELS, _LEAST_VISITS = 48, 50
# There are at most this many such inputs, and so many over all rows. More cost time and memory.
_MOST_LABELS, _MOST_INDICATORS = 512, 2**26
# Inputs are clipped one span beyond these quantiles, so that an outlier cannot set the scale.
_TAIL = 0.002


def mapped(function: Callable[..., Any], *batches: Any) -> Any:
    """Apply `function` to the matching arrays of batches, which may be nested dicts and tuples."""
    first = batches[0]
    if isinstance(first, Mapping):
        return {key: mapped(function, *(each[key] for each in batches)) for key in first}
    if isinstance(first, tuple):
        return tuple(mapped(function, *parts) for parts in zip(*batches, strict=True))
    return function(*map(np.asarray, batches))


def rows_of(batch: Any, rows: Any) -> Any:
    """Some rows of a batch of observations."""
    return mapped(lambda part: part[rows], batch)


def shape_of(batch: Any) -> tuple[int, int]:
    """How many rows and columns a batch of observations has."""
    columns = [column for _, column in _columns(mapped(np.asarray, batch))]
    return len(columns[0]), len(columns)


def _columns(batch: Any, path: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
    """Each column's name, and a view of it."""
    if isinstance(batch, Mapping | tuple) or batch.dtype.names:
        keys = range(len(batch)) if isinstance(batch, tuple) else batch
        for key in batch.dtype.names or () if isinstance(batch, np.ndarray) else keys:
            yield from _columns(batch[key], f"{path}.{key}" if path else str(key))
        return
    table = batch.reshape(len(batch), -1)
    for at, column in enumerate(table.T):
        yield (f"{path}[{at}]" if table.shape[1] > 1 else path) if path else str(at), column


class Coding:
    """Fitted to a log's observations. *Cells* are their columns as numbers, with text numbered."""

    def __init__(self, observations: Any) -> None:
        self._empty = mapped(lambda part: part[:0].copy(), observations)
        self.names = [name for name, _ in _columns(observations)]
        self._texts = {
            at: {text: number for number, text in enumerate(dict.fromkeys(column.tolist()))}
            for at, (_, column) in enumerate(_columns(observations))
            if column.dtype.kind in "OUS" and any(isinstance(c, str | bytes) for c in column)
        }
        self._fill = np.full(len(self.names), np.nan)
        cells = self.cells(observations)
        cells[:, np.isnan(cells).all(axis=0)] = 0.0
        self._fill = np.nanquantile(cells, 0.5, axis=0, method="lower")
        cells = np.where(np.isnan(cells), self._fill, cells)
        whole = (cells == cells.round()).all(axis=0)
        self.range = cells.min(axis=0), cells.max(axis=0)
        """Each column's least and greatest value."""
        self._values = {at: np.unique(cells[:, at]) for at in np.flatnonzero(whole).tolist()}
        self._labels, room = {}, min(_MOST_LABELS, _MOST_INDICATORS // len(cells))
        for at in sorted(self._values, key=lambda at: self._values[at].size):
            values, counts = np.unique(cells[:, at], return_counts=True)
            is_few = values.size <= min(max(len(cells) // _LEAST_VISITS, _FEW_LABELS), room)
            if at in self._texts or (is_few and values.size > 2):
                self._labels[at] = values[np.argsort(-counts, kind="stable")[:room]]
                room -= self._labels[at].size
        low, high = np.quantile(cells, [_TAIL, 1 - _TAIL], axis=0)
        span = np.where(high > low, high - low, np.inf)
        self.low = np.maximum(self.range[0], low - span)
        """Each column's least value but for outliers, as `high` is its greatest."""
        self.high = np.minimum(self.range[1], high + span)
        self._scaler = Scaler(cells.clip(self.low, self.high))

    def cells(self, observations: Any) -> Floats:
        """One row for each observation. A missing cell gets its column's median."""
        columns = [column for _, column in _columns(mapped(_like, self._empty, observations))]
        for at, numbers in self._texts.items():
            columns[at] = np.array([numbers.get(text, np.nan) for text in columns[at].tolist()])
        cells = np.array(columns, np.float64).T
        return np.where(np.isfinite(cells), cells, self._fill)

    def observations(self, cells: Floats) -> Any:
        """Reverse `cells`."""
        batch = mapped(
            lambda part: np.empty((len(cells), *part.shape[1:]), part.dtype), self._empty
        )
        for at, (_, column) in enumerate(_columns(batch)):
            texts = np.array([*self._texts.get(at, ())], object)
            column[:] = texts[cells[:, at].astype(int)] if texts.size else cells[:, at]
        return batch

    def snapped(self, cells: Floats) -> Floats:
        """Move each cell of a whole column to the nearest logged value, in place."""
        for at, values in self._values.items():
            cells[:, at] = values[np.searchsorted((values[1:] + values[:-1]) / 2, cells[:, at])]
        return cells

    def inputs(self, cells: Floats) -> Singles:
        """The standardised columns, then an indicator for each value that may be a label."""
        span = self.high - self.low
        numbers = self._scaler(cells.clip(self.low - span, self.high + span))
        indicators = [cells[:, [at]] == labels for at, labels in self._labels.items()]
        return np.hstack([numbers, *indicators], dtype=np.float32)


def _like(logged: NDArray[Any], given: NDArray[Any]) -> NDArray[Any]:
    if not given.ndim or np.prod(given.shape[1:]) != np.prod(logged.shape[1:]):
        wanted = f"a batch of rows of shape {logged.shape[1:]}"
        raise InvalidInput(f"the observations must be {wanted}, not of shape {given.shape}")
    return given


class Scaler:
    """Standardises columns like those of `values`. A constant column has a tiny scale."""

    def __init__(self, values: Floats) -> None:
        self.centre = values.mean(axis=0)
        self.scale = np.maximum(values.std(axis=0), 1e-7 * np.abs(self.centre) + 1e-30)

    def __call__(self, values: Floats) -> Singles:
        """(x − centre) / scale, as networks take it."""
        return np.asarray(((values - self.centre) / self.scale).clip(-1e6, 1e6), np.float32)

    def restored(self, standardised: Floats | Singles) -> Floats:
        """Reverse that."""
        return np.asarray(self.centre + self.scale * standardised)
